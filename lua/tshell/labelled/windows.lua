-- rolling, and what coarsen shares with it. Both have their `frame`, their `windows` by dimension, and `options`.
local array = require("tshell.dataset.array")
local boxes = require("tshell.labelled.boxes")
local circular = require("tshell.labelled.circular")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local exact = require("tshell.labelled.exact")
local frames = require("tshell.labelled.frame")
local graph = require("tshell.dataset.graph")
local operations = require("tshell.labelled.operations")
local quantiles = require("tshell.labelled.quantiles")
local reduce = require("tshell.labelled.reduce")
local series = require("tshell.labelled.series")
local slabs = require("tshell.dataset.slabs")
local statistics = require("tshell.labelled.statistics")
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

local M = {}

local WINDOWS_IN_CHUNK = 16

-- For each value under a tile of the kernel of quantiles. A small block may be no more than a tile for each thread.
local RANKING_BYTES = 40
local LONG_WINDOW = 1000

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

--- The array in a dtype that has a missing value, and that value; or with a filler, both as they are.
---@param a table
---@param filler? Tensor
---@return table
---@return Tensor
function M.with_padding(a, filler)
  if filler then
    return a, core.reshape(filler, {})
  end
  a = series.cast(a, M.inexact(a.dtype))
  return a, series.missing(a)
end

-- How many of a window's entries come before the one that it is for.
local function lead_of(length, options)
  return options.center and length // 2 or length - 1
end

-- Blocks are several windows long, so that their overlaps are a small share. But if two windows' worth of whole maps
-- fit the budget, blocks are no longer than fits, and the work goes through the source and the result in their order.
local function chunk_length(a, axis, window)
  local longest = math.min(WINDOWS_IN_CHUNK * (window - 1), a.shape[axis])
  local map_bytes = 8 * array.size({ table.unpack(a.shape, axis + 1) })
  local fitting = math.floor(array.longest_run() // math.max(map_bytes * window, 1))
  if fitting >= 2 and series.chunks_of(a)[axis] <= window then
    longest = math.min(longest, fitting * window)
  end
  return math.max(longest, 1)
end

local function new_node(a, lengths)
  local made = { shape = a.shape, chunks = array.slab(a.shape).step, has_own_chunks = true }
  for axis, length in pairs(lengths) do
    made.chunks[axis] = chunk_length(a, axis, length)
  end
  made.has_wide_margins = lengths[1] and made.chunks[1] < WINDOWS_IN_CHUNK * (lengths[1] - 1)
  return made
end

local function by_kernel(a, axis, length, name, options)
  local made, lead = new_node(a, { [axis] = length }), lead_of(length, options)
  made.inputs = { series.as_floats(a) }
  made.dtype = made.inputs[1].dtype
  if (name == "median" or name == "quantile") and length > LONG_WINDOW then
    made.work = RANKING_BYTES
  end
  function made.needs(slab)
    local first = math.max(slab.start[axis] - lead, 0)
    local past = math.min(slabs.last(slab, axis) - lead + length, a.shape[axis])
    return { series.span(slab, axis, first, past - first) }
  end
  function made.compute(slab, given)
    local windows = {
      first = math.min(slab.start[axis] - lead, 0),
      window = length,
      breadth = 1,
      stride = 1,
      results = slabs.last(slab, axis) - slab.start[axis] + 1,
      least = options.min_periods,
    }
    local statistic = name == "median" and "quantile" or name
    local y <close> =
      core.series_rolling(given[1], axis - 1, statistic, windows, options.ddof, options.q, options.method)
    return core.slice(y, axis - 1, nil, nil, slab.step[axis])
  end
  return graph.node(made)
end

-- With a `filler`, integers are padded with that and stay integers.
local function by_slices(a, lengths, name, options, filler)
  local made = new_node(a, lengths)
  local padded, padding = M.with_padding(a, filler)
  for axis, length in pairs(lengths) do
    padded = series.placed(padded, axis, lead_of(length, options), a.shape[axis] + length - 1, padding)
  end
  made.inputs, made.calendar = { padded }, name ~= "count" and a.calendar or nil
  made.dtype = name == "count" and "float64" or padded.dtype
  local is_quantile = name == "median" or name == "quantile"
  local has_kernel = padded.dtype:find("float")
  made.work = 96
  if has_kernel and is_quantile then
    made.inputs = { series.as_floats(padded) }
    made.work = 24 * boxes.depth(lengths) + RANKING_BYTES
  elseif is_quantile or a.dtype == "datetime" then
    made.work = 24 * boxes.cells_in(lengths)
  end
  function made.needs(slab)
    for axis, length in pairs(lengths) do
      slab = series.span(slab, axis, slab.start[axis], slabs.last(slab, axis) - slab.start[axis] + length)
    end
    return { slab }
  end
  function made.compute(slab, given)
    local y
    if has_kernel and is_quantile then
      y = boxes.quantiles(given[1], lengths, options)
    elseif has_kernel then
      y = boxes.of_floats(given[1], lengths, name, options)
    elseif filler then
      y = boxes.of_integers(given[1], lengths, name)
    else
      y = boxes.of_others(given[1], lengths, name, options)
    end
    for axis in pairs(lengths) do
      y = core.slice(y, axis - 1, nil, nil, slab.step[axis])
    end
    return core.cast(y, made.dtype)
  end
  return graph.node(made)
end

local function rolled(a, lengths, name, options, filler)
  options = setmetatable({ min_periods = options.min_periods or boxes.cells_in(lengths) }, { __index = options })
  local axis, length = next(lengths)
  local dtype = M.inexact(a.dtype)
  if filler or next(lengths, axis) or not dtype:find("float") then
    return by_slices(a, lengths, name, options, filler)
  end
  return series.cast(by_kernel(a, axis, length, name, options), name == "count" and "float64" or dtype)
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
  function meta.__index.quantile(self, q, options)
    local _ <close> = core.on_host()
    local given = text.check_options(options, { "keep_attrs", "method", table.unpack(known) })
    return convert.wrap(reduce.quantiles(q, function(own)
      quantiles.check(own.q, given.method)
      local all = require("tshell.dataset.attributes").copy(given)
      all.q = own.q
      return compute(self, "quantile", setmetatable(all, { __index = self.options }))
    end))
  end
  function meta.__index.construct(_, _)
    text.fail("%s have no construct: join the results of shift or isel with ts.concat", kind)
  end
  function meta.__tostring(self)
    local dims = table.concat(text.sorted_keys(self.windows), ", ")
    return ("%s along %s: call mean, sum, max or the like"):format(kind, dims)
  end
  return function(frame, windows, options)
    return setmetatable({ frame = frame, windows = windows, options = options }, meta)
  end
end

-- A window with a missing value gives none, unless `min_periods` asks for one. With both options, xarray's answer
-- depends on the statistic, and on whether bottleneck is installed.
local function require_no_conflict(windows, options)
  if options.skipna == false and options.min_periods and options.min_periods < boxes.cells_in(windows) then
    text.fail("min_periods lets a window skip missing values, and skipna = false forbids that: leave one of them out")
  end
end

local new_rolling = M.class("rolling windows", { "skipna" }, function(self, name, options)
  require_no_conflict(self.windows, options)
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
