-- groupby and resample. A grouping has its frame, and `groups`: the `dim` that is cut, the `name` of the new
-- one with its `labels`, the `codes` of the entries, their `count` and the `largest` group's size. Periods
-- also have their `edges`, and other groups the dimensions that their `dim` `spans`.
local array = require("tshell.dataset.array")
local bins = require("tshell.labelled.bins")
local cells = require("tshell.labelled.cells")
local combine = require("tshell.labelled.combine")
local compute = require("tshell.labelled.compute")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.dataset.lazy")
local meaning = require("tshell.labelled.meaning")
local reduce = require("tshell.labelled.reduce")
local select_part = require("tshell.labelled.select")
local statistics = require("tshell.labelled.statistics")
local text = require("tshell.base.text")
local times = require("tshell.labelled.times")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local Grouping = { __name = "grouping", __index = {} }

-- The variable of a dataset that is grouped by gives way to the labels.
local function without_key(frame, name)
  return frames.map(frame, function(spec, is_coordinate)
    return (is_coordinate or not frame.is_dataset or spec.name ~= name) and spec or nil
  end)
end

local function add_labels(self, result)
  local groups = self.groups
  local old = groups.edges and self.frame.coords[groups.dim]
  local bounds = old and frames.bounds(self.frame, old)
  cells.put(result, old, groups.labels, bounds and cells.of_groups(bounds, old, groups))
  return result
end

-- Over other dimensions alone, the groups make no difference.
local function statistic(self, dims, how)
  if dims and dims ~= "..." then
    local list, set = frames.dims(self.unstacked or self.frame, dims)
    local others, lacking = {}, 0
    for _, dim in ipairs(list) do
      others[#others + 1] = not self.along[dim] and dim or nil
    end
    for dim in pairs(self.along) do
      lacking = lacking + (set[dim] and 0 or 1)
    end
    if #others == #list then
      return reduce.frame(self.unstacked or self.frame, dims, how)
    elseif lacking > 0 then
      text.fail("groups that lie along several dimensions are reduced over all of those or none")
    end
    dims = others
  end
  how.groups = self.groups
  return add_labels(self, reduce.frame(without_key(self.frame, self.groups.name), dims, how))
end

local STATISTICS = "sum prod mean var std min max median quantile count any all"

reduce.add_statistics(Grouping.__index, STATISTICS, statistic, { keepdims = true })

-- The other side has an entry for each group, which every member gets.
local function spread(self, other)
  local groups, frame = self.groups, convert.of(other)
  if not frames.sizes(frame)[groups.name] or self.unstacked or groups.codes:min() < 0 then
    text.fail("the other side must have the dimension '%s', and every entry a group along one dimension", groups.name)
  end
  local labels = core.take(lazy.values(groups.labels.array), groups.codes, 0)
  local taken = select_part.by_label(
    frame,
    { [groups.name] = frame.coords[groups.name] and labels or groups.codes },
    {}
  )
  return frames.map(taken, function(spec, is_coordinate, is_companion)
    if is_companion and variable.axis_of(spec, groups.name) then
      return nil
    end
    local dims = array.copy(spec.dims)
    dims[variable.axis_of(spec, groups.name) or #dims + 1] = variable.axis_of(spec, groups.name) and groups.dim
    return not (is_coordinate and spec.name == groups.dim) and frames.change(spec, { dims = dims }) or nil
  end)
end

for event, name in pairs({ __add = "add", __sub = "subtract", __mul = "multiply", __div = "divide" }) do
  Grouping[event] = function(a, b)
    local _ <close>, self = core.on_host(), getmetatable(a) == Grouping and a or b
    local other = spread(self, self == a and b or a)
    local sides = self == a and { self.frame, other } or { other, self.frame }
    local result = compute.on_frames({ name = name, f = core.op(name) }, { n = 2 }, sides, self.frame)
    return convert.wrap(result)
  end
end

-- Gives each label with its part.
function Grouping:__pairs()
  local groups, code = self.groups, -1
  return function()
    repeat
      code = code + 1
    until not groups.empty or code >= groups.count or not groups.empty[code]
    if code < groups.count then
      local part = select_part.by_position(self.frame, { [groups.dim] = groups.codes:equal(code) })
      return core.totable(array.index(groups.labels.array, code)), convert.wrap(part)
    end
  end
end

function Grouping:__tostring()
  local groups = self.groups
  return ("%s by %s, along %s"):format(text.count(groups.count, "group"), groups.name, groups.dim)
end

local function grouping(frame, dim, labels, codes)
  local count = labels.array.shape[1]
  local sizes = count > 0 and ts.bincount(codes + 1, nil, count + 1)["1:"] or text.fail("there is nothing to group")
  local groups = { dim = dim, name = labels.name, labels = labels, codes = codes, count = count, largest = sizes:max() }
  groups.empty = sizes:min() == 0 and sizes:equal(0) or nil
  return setmetatable({ frame = frame, groups = groups, along = { [dim] = true } }, Grouping)
end

local function member(frame, name)
  local found, names = frame.coords[name], text.sorted_keys(frame.coords)
  for _, spec in ipairs(frame.is_dataset and frame.vars or {}) do
    found, names[#names + 1] = found or spec.name == name and spec, spec.name
  end
  return found, names
end

--- A part of the dates in a spec, such as "month". It is missing where they are.
---@param spec table
---@param part string
---@return table
function M.date_part(spec, part)
  local take = text.choose("the part of a date", part, times.PARTS)
  if spec.array.dtype ~= "datetime" then
    variable.fail(spec, "it is %s, and only times have a %s", spec.array.dtype, part)
  end
  local dates = lazy.values(spec.array)
  local values = core.reshape(take(core.flatten(dates)), dates.shape)
  values = ts.any(dates:isnan())
      and ts.where(
        dates:isnan(),
        part == "season" and "" or ts.nan,
        part == "season" and values or values:astype("float64")
      )
    or values
  return frames.coordinate(part, spec.dims, values)
end

local function key_for(frame, by)
  if variable.is_variable(by) then
    local own = convert.of(by)
    return compute.align({ frame, own })
      and frames.change(own.vars[1], { name = by.name == frames.UNNAMED and "group" or nil })
  elseif type(by) ~= "string" then
    text.fail("expected a name or a variable to group by, not %s", core.type_phrase(by))
  end
  local stem, part = by:match("^(.*)%.(%a+)$")
  local found, names = member(frame, by)
  return found
    or stem and member(frame, stem) and M.date_part(member(frame, stem), part)
    or text.fail("there is no coordinate or variable '%s'%s", stem or by, text.hint(stem or by, names))
end

-- What lies along only some of the dimensions is repeated along the others, so that it is in the groups too.
local function stacked(frame, key, dim)
  local whole = frames.map(frame, function(spec, is_coordinate)
    local dims, shape, places = compute.layout({ spec, key })
    if is_coordinate or #dims == #spec.dims or #dims == #spec.dims + #key.dims then
      return spec
    end
    return frames.change(spec, { dims = dims, array = lazy.broadcast(spec.array, places[spec], shape) })
  end)
  return combine.stack(whole, key.dims, dim)
end

-- The distinct values that are not missing, and the place of each value among them.
local function labels_and_codes(a)
  local present = statistics.is_missing(core.flatten(lazy.values(a))):logical_not()
  local values = core.flatten(lazy.values(a.integers or a))[present]
  local labels, codes = ts.unique(values), core.full(present.shape, -1, "int64", "cpu")
  codes[present] = ts.searchsorted(labels, values)
  local made = array.of_tensor(labels:astype(a.dtype))
  made.integers = a.integers and array.of_tensor(labels)
  return made, codes
end

--- Entries whose key is missing are in no group.
---@param frame table
---@param by string|table
---@return table
function M.by(frame, by)
  local _ <close>, key = core.on_host(), key_for(frame, by)
  for _, name in ipairs(key.dims[1] and key.dims or text.fail("'%s' has no dimension to group along", key.name)) do
    frames.dim(frame, name)
  end
  local dim, labels, codes = table.concat(key.dims, "_"), labels_and_codes(key.array)
  local coordinate = frames.change(frames.coordinate(key.name, { key.name }, labels.tensor), {
    array = labels,
    attrs = meaning.attrs(key.attrs, { kind = "pick" }),
  })
  local made = grouping(#key.dims > 1 and stacked(frame, key, dim) or frame, dim, coordinate, codes)
  made.groups.spans = key.dims
  made.unstacked, made.along = #key.dims > 1 and frame, require("tshell.dataset.node").name_set(key.dims, "dims")
  return made
end

---@param frame table
---@param given table dimension = frequency
---@param options? table
---@return table
function M.resample(frame, given, options)
  local _ <close>, frequencies, all = core.on_host(), reduce.split_options(frame, given, options, bins.OPTIONS)
  for name in pairs(frequencies) do
    frames.dim(frame, name)
  end
  local dim, frequency = next(frequencies)
  if not dim or next(frequencies, dim) then
    text.fail('expected one dimension and its frequency, as in {time = "1MS"}')
  end
  local index = frames.index(frame, dim)
  if not index or index.dtype ~= "datetime" then
    text.fail("the dimension '%s' has no times to resample", dim)
  end
  local codes, labels, edges = bins.of(index, frequency, all)
  local made = grouping(frame, dim, cells.relabelled(frame.coords[dim], array.of_tensor(labels)), codes)
  made.groups.edges = edges
  return made
end

return M
