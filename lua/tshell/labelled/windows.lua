-- rolling and coarsen.
local array = require("tshell.io.array")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.labelled.lazy")
local statistics = require("tshell.labelled.statistics")
local text = require("tshell.text")
local ts = require("tshell")

local M = {}

local NAN = math.abs(0 / 0)

-- A table has the lengths by dimension, and may have the options among them.
local function read_windows(frame, given, options, known)
  local lengths, all = {}, require("tshell.io.attributes").copy(text.check_options(options, known))
  for name, value in pairs(type(given) == "table" and given or {}) do
    if not frames.sizes(frame)[name] and (" " .. table.concat(known, " ") .. " "):find(" " .. name .. " ", 1, true) then
      all[name] = value
    else
      lengths[frames.dim(frame, name)] = math.type(value) == "integer" and value > 0 and value
        or text.fail("the window along '%s' must be a positive integer, not %s", name, core.type_phrase(value))
    end
  end
  return next(lengths) and lengths or text.fail("expected a table of dimension = length"), all
end

local function lengths_on(spec, lengths)
  local own, size = {}, 1
  for axis, dim in ipairs(spec.dims) do
    own[axis], size = lengths[dim], size * (lengths[dim] or 1)
  end
  return next(own) and own, size
end

local function inexact(dtype)
  return (dtype:find("float") or dtype:find("complex") or dtype == "datetime") and dtype or "float64"
end

-- The cells from `first` on along each windowed axis. Those beyond the array are missing.
local function read_padded(a, slab, first, counts, dtype)
  local part, place = array.along(slab, 1, slab.start[1], slab.count[1]), array.slab(slab.count)
  local shape = array.copy(slab.count)
  for axis, start in pairs(first) do
    part.start[axis], part.step[axis], shape[axis] = math.max(start, 0), 1, counts[axis]
    part.count[axis] = math.min(start + counts[axis], a.shape[axis]) - part.start[axis]
    place.start[axis], place.count[axis] = part.start[axis] - start, part.count[axis]
  end
  local x = core.cast(a.read(part), dtype)
  if x.shape == shape then
    return x
  end
  local padded = dtype == "datetime" and array.blank(a, shape) or core.full(shape, NAN, dtype, "cpu")
  padded[array.key(place)] = x
  return padded
end

-- Joins each run of `length` cells, from runs that double, in log(length) passes.
local function slide(x, axis, length, join)
  local count, result, done, span = x.shape[axis - 1] - length + 1, nil, 0, 1
  while true do
    if length & span ~= 0 then
      local part = core.slice(x, axis - 1, done, done + count)
      result, done = result and join(result, part) or part, done + span
    end
    if done == length then
      return result
    end
    x, span = join(core.slice(x, axis - 1, nil, -span), core.slice(x, axis - 1, span)), 2 * span
  end
end

local function slide_all(x, lengths, join)
  for axis, length in pairs(lengths) do
    x = slide(x, axis, length, join)
  end
  return x
end

local function stacked(x, lengths)
  local windows = { x }
  for axis, length in pairs(lengths) do
    local shifted = {}
    for _, window in ipairs(windows) do
      for i = 0, length - 1 do
        shifted[#shifted + 1] = core.slice(window, axis - 1, i, i + x.shape[axis - 1] - length + 1)
      end
    end
    windows = shifted
  end
  return ts.stack(windows)
end

local SLIDES = { sum = "add", mean = "add", min = "fmin", max = "fmax" }

local function roll(x, lengths, name, options)
  local missing, wide = x:isnan(), x.dtype:find("complex") and "complex128" or "float64"
  local count = slide_all(missing:logical_not():astype("int32"), lengths, ts.add)
  local y = name == "count" and count:astype("float64")
    or SLIDES[name] == "add" and slide_all(ts.where(missing, 0, x):astype(wide), lengths, ts.add)
    or SLIDES[name] and slide_all(x, lengths, ts[SLIDES[name]])
    or core.squeeze(statistics[name](stacked(x, lengths), { 0 }, options), 0)
  return ts.where(count:less(options.min_periods), NAN, name == "mean" and y / count or y)
end

local function rolled(a, lengths, size, name, options)
  local dtype = name == "count" and "float64" or inexact(a.dtype)
  options = setmetatable({ min_periods = options.min_periods or size }, { __index = options })
  local function read(slab)
    local first, counts = {}, {}
    for axis, length in pairs(lengths) do
      first[axis], counts[axis] =
        slab.start[axis] - (options.center and length // 2 or length - 1),
        (slab.count[axis] - 1) * slab.step[axis] + length
    end
    local y = roll(read_padded(a, slab, first, counts, inexact(a.dtype)), lengths, name, options)
    for axis in pairs(lengths) do
      y = core.slice(y, axis - 1, nil, nil, slab.step[axis])
    end
    return y:astype(dtype)
  end
  local chunks = array.copy(a.chunks or array.slab(a.shape).step)
  for axis, length in pairs(lengths) do
    chunks[axis] = chunks[axis] * -(-4 * length // chunks[axis]) -- so that the overlaps are a small share
  end
  return lazy.in_blocks(
    { shape = a.shape, dtype = dtype, chunks = chunks, read = read },
    (SLIDES[name] or name == "count") and 16 or 8 * size
  )
end

local function coarsened(a, lengths, size, name, options)
  local shape, dtype = array.copy(a.shape), a.dtype
  for axis, length in pairs(lengths) do
    shape[axis] = options.boundary == "pad" and -(-shape[axis] // length) or shape[axis] // length
    dtype = shape[axis] * length > a.shape[axis] and inexact(dtype) or dtype
  end
  local function read(slab)
    local first, counts, split, axes = {}, {}, {}, {}
    for axis, count in ipairs(slab.count) do
      local length, span = lengths[axis], (count - 1) * slab.step[axis] + 1
      first[axis], counts[axis] = length and slab.start[axis] * length, length and span * length
      table.move({ length and span or count, length }, 1, 2, #split + 1, split)
      axes[#axes + 1] = length and #split - 1
    end
    local y = core.squeeze(
      statistics[name](core.reshape(read_padded(a, slab, first, counts, dtype), split), axes, options),
      axes
    )
    for axis in pairs(lengths) do
      y = core.slice(y, axis - 1, nil, nil, slab.step[axis])
    end
    return y
  end
  local sample = dtype == "datetime" and core.tensor({ "2000" }, dtype, "cpu", a.calendar)
    or core.zeros({ 1 }, dtype, "cpu")
  local like = statistics[name](sample, { 0 }, options)
  return lazy.in_blocks({ shape = shape, dtype = like.dtype, calendar = like.calendar, read = read }, 8 * size)
end

local function class(kind, compute, moves_coordinates)
  local meta = { __name = kind, __index = {} }
  for name in ("sum prod mean var std min max median count"):gmatch("%S+") do
    meta.__index[name] = function(self, options)
      options = setmetatable({ ddof = text.check_options(options, { "ddof" }).ddof }, { __index = self.options })
      return frames.wrap(frames.map(self.frame, function(spec, is_coordinate, is_companion)
        local lengths, size = lengths_on(spec, self.lengths)
        if not lengths or is_coordinate and not moves_coordinates then
          return spec
        elseif is_companion then
          return nil
        elseif spec.array.dtype == "string" or spec.array.dtype == "datetime" and not is_coordinate then
          return not (self.frame.is_dataset or is_coordinate) and text.fail("%s has no %s", spec.array.dtype, name)
            or nil
        end
        return frames.change(
          spec,
          { array = compute(spec.array, lengths, size, is_coordinate and "mean" or name, options), encoding = {} }
        )
      end))
    end
  end
  function meta.__tostring(self)
    return ("%s along %s: call mean, sum, max or the like"):format(
      kind,
      table.concat(text.sorted_keys(self.lengths), ", ")
    )
  end
  return meta
end

local Rolling, Coarsening = class("rolling windows", rolled), class("coarse cells", coarsened, true)

---@param frame table
---@param given table
---@param options? table
---@return table
function M.rolling(frame, given, options)
  local lengths, all = read_windows(frame, given, options, { "center", "min_periods" })
  if text.optional_count("min_periods", all.min_periods) == 0 then
    text.fail("min_periods must be at least 1")
  end
  return setmetatable({ frame = frame, lengths = lengths, options = all }, Rolling)
end

---@param frame table
---@param given table
---@param options? table
---@return table
function M.coarsen(frame, given, options)
  local lengths, all = read_windows(frame, given, options, { "boundary" })
  for dim, length in
    pairs(
      text.choose("boundary", all.boundary or "exact", { exact = true, trim = false, pad = false }) and lengths or {}
    )
  do
    if frames.sizes(frame)[dim] % length ~= 0 then
      text.fail(
        '%d entries of \'%s\' make no whole cells of %d: give boundary = "trim" or "pad"',
        frames.sizes(frame)[dim],
        dim,
        length
      )
    end
  end
  return setmetatable({ frame = frame, lengths = lengths, options = all }, Coarsening)
end

return M
