-- rolling, and what coarsen shares with it. Both have their `frame`, their `windows` by dimension, and `options`.
local array = require("tshell.dataset.array")
local circular = require("tshell.labelled.circular")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local exact = require("tshell.labelled.exact")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.dataset.lazy")
local operations = require("tshell.labelled.operations")
local reduce = require("tshell.labelled.reduce")
local statistics = require("tshell.labelled.statistics")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local NAN = math.abs(0 / 0)

--- The lengths by dimension, and the options, which may be among them.
---@param frame table
---@param given any
---@param options? table
---@param known string[]
---@return table
---@return table
function M.read(frame, given, options, known)
  local lengths, all = reduce.split_options(frame, given, options, known)
  for name, value in pairs(lengths) do
    frames.dim(frame, name)
    if math.type(value) ~= "integer" or value < 1 then
      text.fail("the window along '%s' must be a positive integer, not %s", name, core.type_phrase(value))
    end
  end
  return next(lengths) and lengths or text.fail("expected a table of dimension = length"), all
end

--- The windows of a spec by axis, or nil if it has none.
---@param spec table
---@param windows table
---@return table?
function M.by_axis(spec, windows)
  local own = {}
  for axis, dim in ipairs(spec.dims) do
    own[axis] = windows[dim]
  end
  return next(own) and own
end

--- A dtype that also has a missing value.
---@param dtype string
---@return string
function M.inexact(dtype)
  local can_miss = dtype:find("float") or dtype:find("complex") or dtype == "datetime" or dtype == "string"
  return can_miss and dtype or "float64"
end

--- A slab, but with `counts` cells from `first` on along each windowed axis. Those beyond the array are missing,
--- or `filler`.
---@param a table
---@param slab table
---@param first table
---@param counts table
---@param dtype string
---@param filler? Tensor
---@return Tensor
function M.read_padded(a, slab, first, counts, dtype, filler)
  local part, place = array.along(slab, 1, slab.start[1], slab.count[1]), array.slab(slab.count)
  local shape = array.copy(slab.count)
  for axis, start in pairs(first) do
    part.start[axis], part.step[axis], shape[axis] = math.max(start, 0), 1, counts[axis]
    part.count[axis] = math.min(start + counts[axis], a.shape[axis]) - part.start[axis]
    place.start[axis], place.count[axis] = part.start[axis] - start, part.count[axis]
  end
  local x = core.cast(a.read(part), dtype)
  local padded
  if x.shape == shape then
    return x
  elseif filler then
    padded = core.copy(core.broadcast_to(filler, shape))
  elseif dtype == "datetime" or dtype == "string" then
    padded = array.blank(a, shape)
  else
    padded = core.full(shape, NAN, dtype, "cpu")
  end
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
  local missing = statistics.is_missing(x)
  local y
  local count = slide_all(missing:logical_not():astype("int32"), lengths, ts.add)
  if name == "count" then
    y = count:astype("float64")
  elseif x.dtype == "datetime" or not SLIDES[name] then
    y = core.squeeze(statistics[name](stacked(x, lengths), { 0 }, options), 0)
  elseif SLIDES[name] == "add" then
    local wide = x.dtype:find("complex") and "complex128" or "float64"
    y = slide_all(ts.where(missing, 0, x):astype(wide), lengths, ts.add)
    y = name == "mean" and y / count or y
  else
    y = slide_all(x, lengths, ts[SLIDES[name]])
  end
  return ts.where(count:less(options.min_periods), y.dtype == "datetime" and "NaT" or NAN, y)
end

-- With a `filler`, integers are padded with that and stay integers.
local function rolled(a, lengths, name, options, filler)
  local read_as, size = filler and a.dtype or M.inexact(a.dtype), 1
  local dtype, chunks = name == "count" and "float64" or read_as, array.copy(a.chunks or array.slab(a.shape).step)
  for axis, length in pairs(lengths) do
    size = size * length
    chunks[axis] = chunks[axis] * -(-4 * length // chunks[axis]) -- so that the overlaps are a small share
  end
  options = setmetatable({ min_periods = options.min_periods or size }, { __index = options })
  local function read(slab)
    local first, counts = {}, {}
    for axis, length in pairs(lengths) do
      first[axis] = slab.start[axis] - (options.center and length // 2 or length - 1)
      counts[axis] = (slab.count[axis] - 1) * slab.step[axis] + length
    end
    local x = M.read_padded(a, slab, first, counts, read_as, filler)
    local y = filler and slide_all(x, lengths, ts[SLIDES[name]]) or roll(x, lengths, name, options)
    for axis in pairs(lengths) do
      y = core.slice(y, axis - 1, nil, nil, slab.step[axis])
    end
    return y:astype(dtype)
  end
  local calendar = dtype == "datetime" and a.calendar or nil
  return lazy.in_blocks(
    { shape = a.shape, dtype = dtype, calendar = calendar, chunks = chunks, read = read },
    (SLIDES[name] or name == "count") and 16 or 8 * size
  )
end

--- The lazy array of a statistic of a spec's windows.
---@param compute fun(a: table, windows: table, name: string, options: table, filler: Tensor?): table
---@param spec table
---@param windows table by axis
---@param name string
---@param options table
---@return table
function M.values(compute, spec, windows, name, options)
  if circular.applies(spec, name) then
    return circular.reduced(spec.array, name, function(a, statistic)
      return compute(a, windows, statistic, options)
    end)
  end
  return exact.statistic(compute(spec.array, windows, name, options), spec.array, name, function(integers, filler)
    return compute(integers, windows, name, options, filler)
  end)
end

--- The set of a frame's cell measures that the windows span in space alone.
---@param self table
---@return table
function M.measures(self)
  local named, found, coords = {}, {}, self.frame.coords
  frames.with_references(self.frame, function(name, attribute)
    named[name] = named[name] or attribute == "cell_measures"
    return name
  end)
  frames.map(self.frame, function(spec, is_coordinate)
    found[spec.name] = named[spec.name] and (is_coordinate or self.frame.is_dataset)
    for _, dim in ipairs(spec.dims) do
      if self.windows[dim] and coords[dim] and coords[dim].array.dtype == "datetime" then
        found[spec.name] = nil
      end
    end
  end)
  return found
end

--- The frame of a statistic of the windows. `way` has `compute`, as `M.values` takes it; a `remark` for
--- its `cell_methods`; and whether it `moves` the cells, so that what lay along them is left out.
---@param self table
---@param name string
---@param options table
---@param way table
---@return table
function M.apply(self, name, options, way)
  local is_measure = M.measures(self)
  local made = frames.map(self.frame, function(spec, is_coordinate)
    local own = M.by_axis(spec, self.windows)
    if not own or is_coordinate then
      return not (own and way.moves) and spec or nil
    elseif is_measure[spec.name] then -- a larger cell has the area of all its members
      if not way.moves then
        return spec
      end
      local attrs, encoding = operations.statistic(spec, "sum", { dims = {} })
      local sums = M.values(way.compute, spec, own, "sum", {})
      return frames.change(spec, { array = sums, attrs = attrs, encoding = encoding })
    elseif not statistics.applies(spec.array.dtype, name) then
      return not self.frame.is_dataset and variable.fail(spec, "%s has no %s", spec.array.dtype, name) or nil
    end
    local how = { dims = {}, coords = self.frame.coords, keeps_dims = true, remark = way.remark }
    for _, dim in ipairs(spec.dims) do
      how.dims[#how.dims + 1] = self.windows[dim] and dim or nil
    end
    local attrs, encoding = operations.statistic(spec, name, how)
    local values = M.values(way.compute, spec, own, name, options)
    return frames.change(spec, { array = values, attrs = attrs, encoding = encoding })
  end)
  return reduce.finish(self.frame, made, name, options)
end

--- The constructor of a class of windows whose statistics are `compute(self, name, options)`, a frame.
---@param kind string
---@param known string[] the options that all but `count` take
---@param compute function
---@return fun(frame: table, windows: table, options: table): table
function M.class(kind, known, compute)
  local meta = { __name = kind, __index = {} }
  for name in ("sum prod mean var std min max median count"):gmatch("%S+") do
    local allowed = name == "count" and {} or array.copy(known)
    table.insert(allowed, "keep_attrs")
    allowed[#allowed + 1] = (name == "var" or name == "std") and "ddof" or nil
    meta.__index[name] = function(self, options)
      local _ <close> = core.on_host()
      local all = require("tshell.dataset.attributes").copy(text.check_options(options, allowed))
      return convert.wrap(compute(self, name, setmetatable(all, { __index = self.options })))
    end
  end
  function meta.__tostring(self)
    local dims = table.concat(text.sorted_keys(self.windows), ", ")
    return ("%s along %s: call mean, sum, max or the like"):format(kind, dims)
  end
  return function(frame, windows, options)
    return setmetatable({ frame = frame, windows = windows, options = options }, meta)
  end
end

local new_rolling = M.class("rolling windows", {}, function(self, name, options)
  return M.apply(self, name, options, { compute = rolled, remark = "over a moving window" })
end)

---@param frame table
---@param given table
---@param options? table
---@return table
function M.rolling(frame, given, options)
  local lengths, all = M.read(frame, given, options, { "center", "min_periods" })
  if text.optional_count("min_periods", all.min_periods) == 0 then
    text.fail("min_periods must be at least 1")
  end
  return new_rolling(frame, lengths, all)
end

return M
