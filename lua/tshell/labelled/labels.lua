-- From labels to positions along a dimension.
local core = require("tshell.core")
local kinds = require("tshell.kinds")
local lazy = require("tshell.labelled.lazy")
local rounding = require("tshell.labelled.rounding")
local text = require("tshell.text")
local times = require("tshell.labelled.times")
local ts = require("tshell")

local M = {}

-- Times are compared as microseconds, and a float in the index's own precision.
local function comparable(index, label)
  if index.dtype == "datetime" then
    return times.counts_of(core.tensor(label, "datetime", "cpu", index.calendar))
  end
  local x = core.tensor(label, type(label) ~= "string" and index.dtype:find("float") and "float64" or nil, "cpu")
  if (x.dtype == "string") ~= (index.dtype == "string") and x.size > 0 then
    text.fail("its labels are %s, and %s was given", index.dtype, x.dtype)
  end
  return index.dtype:find("float") and x:astype(index.dtype)
    or x.dtype:find("float") and core.tensor(label, "float64", "cpu")
    or x
end

local function keys_of(index)
  return index.dtype == "datetime" and times.counts_of(index) or index
end

local function between(index, low, high)
  local keys = keys_of(index)
  local inside = index.dtype == "datetime" and index:isnan():logical_not()
    or ts.ones(keys.shape, { dtype = "bool", device = "cpu" })
  inside = low and inside:logical_and(keys:greater_equal(low)) or inside
  return core.flatnonzero(high and inside:logical_and(keys:less_equal(high)) or inside)
end

local function falls(index)
  return index.size > 1 and index.dtype ~= "string" and keys_of(index)[0] > keys_of(index)[-1]
end

local function is_longitude(spec)
  local units, name = tostring(spec.attrs.units):lower(), spec.name:lower()
  return units:find("^degrees?_?e") or spec.attrs.standard_name == "longitude" or name == "lon" or name == "longitude"
end

-- The cells come in the axis's direction, from one side of the range to the other.
local function around_globe(index, west, east)
  local parts, seen = {}, {}
  east = east < west and west + (east - west) % 360 or east
  for turns = 2, -2, -1 do
    local found = between(index, comparable(index, west + 360 * turns), comparable(index, east + 360 * turns))
    table.insert(parts, falls(index) and 1 or #parts + 1, found)
  end
  local once = {}
  for _, position in ipairs(core.concat(parts, 0):totable()) do
    once[#once + 1], seen[position] = not seen[position] and position or nil, true
  end
  return core.tensor(once, "int64", "cpu")
end

local function bounds_of(index, label)
  if index.dtype == "datetime" and type(label) == "string" then
    local first, after = times.period(label, index.calendar)
    return first, after - 1
  end
  local x = label ~= nil and comparable(index, label) or nil
  return x, x
end

-- Names in no order have only their places, so a range goes from the one to the other.
local function between_names(index, start, stop)
  local function places(label, otherwise)
    local found = label == nil and core.tensor({ otherwise }, "int64", "cpu")
      or core.flatnonzero(index:equal(comparable(index, label)))
    return found.size > 0 and found or text.fail("it has no label %s, and its labels are not sorted", label)
  end
  local ends = core.concat({ places(start, 0), places(stop, index.size - 1) }, 0)
  return ts.arange(ends:min(), ends:max() + 1, { device = "cpu" })
end

local function in_range(spec, index, range)
  local start, stop = range.start, range.stop
  if index.dtype == "string" and index["1:"]:less(index[":-1"]):any() then
    return between_names(index, start, stop)
  end
  local both = start ~= nil and stop ~= nil
  local reversed = both and ts.greater(bounds_of(index, start), (select(2, bounds_of(index, stop))))
  reversed = core.is_tensor(reversed) and reversed:item() or reversed == true
  if both and type(start) == "number" and is_longitude(spec) and index.size > 0 and math.abs(stop - start) <= 360 then
    local low, high = math.min(start, stop), math.max(start, stop)
    local wraps = low < index:min() and low + 360 <= index:max() or high > index:max() and high - 360 >= index:min()
    if reversed and not falls(index) or wraps then
      return around_globe(index, falls(index) and low or start, falls(index) and high or stop)
    end
  end
  if reversed or not both and falls(index) then
    start, stop = stop, start
  end
  return between(index, bounds_of(index, start), (select(2, bounds_of(index, stop))))
end

local METHODS = { nearest = "nearest", pad = "before", ffill = "before", backfill = "after", bfill = "after" }

-- The places in the sorted keys. Of two as near, the larger is taken, as in pandas.
local function search(sorted, wanted, way)
  local after = ts.searchsorted(sorted, wanted)
  if way == "before" then
    return ts.searchsorted(sorted, wanted, "right") - 1
  elseif way ~= "nearest" then
    return after
  end
  local above, below = after:minimum(sorted.size - 1), (after - 1):maximum(0)
  local function distance(places)
    return (core.take(sorted, places, 0):astype("float64") - wanted):abs()
  end
  return ts.where(distance(below):less(distance(above)), below, above)
end

local function refuse(index, label, options)
  local keys, hint = keys_of(index), ""
  if not options.method and index.dtype ~= "string" and index.size > 0 then
    local nearest = index[(keys:astype("float64") - comparable(index, label)):abs():argmin()]
    hint = (' (the nearest is %s, which {method = "nearest"} takes)'):format(
      math.type(nearest) == "float" and ("%.7g"):format(nearest) or nearest
    )
  end
  local within = options.method and options.tolerance and " within the tolerance" or ""
  text.fail("it has no label %s%s%s", label, within, hint)
end

local function look_up(index, given, options)
  local way = METHODS[options.method]
  way = falls(index) and ({ before = "after", after = "before" })[way] or way
  local wanted, order = core.flatten(comparable(index, given)), ts.argsort(keys_of(index))
  order = way and order[core.take(index:equal(index), order, 0)] or order -- nothing is near a missing label
  local sorted = core.take(keys_of(index), order, 0)
  if wanted.size == 0 or order.size == 0 then
    return wanted.size == 0 and core.zeros({ 0 }, "int64", "cpu") or text.fail("it has no labels")
  end
  local places = search(sorted, wanted, way)
  local found = core.take(sorted, places:clip(0, order.size - 1), 0)
  local good = not way and found:equal(wanted) or places:greater_equal(0):logical_and(places:less(order.size))
  local slack = way and options.tolerance and options.tolerance * (index.dtype == "datetime" and 1e6 or 1)
  good = slack and good:logical_and((found:astype("float64") - wanted):abs():less_equal(slack)) or good
  if not good:all() then
    refuse(
      index,
      core.flatten(core.tensor(given, math.type(given) == "float" and "float64" or nil, "cpu"))[good:argmin()],
      options
    )
  end
  return core.take(order, places, 0)
end

local function is_period(index, label, options)
  if index.dtype ~= "datetime" or type(label) ~= "string" or options.method then
    return false
  end
  local first, after = times.period(label, index.calendar)
  return after - first > times.resolution(core.take(keys_of(index), between(index), 0))
end

local function is_one(label)
  return type(label) ~= "table" and not core.is_tensor(label)
    or (core.is_tensor(label) or getmetatable(label)) and label.ndim == 0
end

local function positions(spec, label, options)
  local index = lazy.values(spec.array)
  if kinds.class_name(label) == "range" then
    return core.slice(in_range(spec, index, label), 0, nil, nil, label.step)
  elseif is_period(index, label, options) then
    local found = between(index, bounds_of(index, label))
    return found.size > 0 and found or text.fail("it has no time in %s", label)
  elseif is_one(label) then
    local found = look_up(index, label, options)[0]
    local all = not options.method and between(index, comparable(index, label), comparable(index, label))
    return all and all.size > 1 and all or found
  end
  local is_mask = (core.is_tensor(label) or getmetatable(label)) and label.dtype == "bool"
    or type(label[1]) == "boolean"
  return is_mask and index.dtype ~= "bool" and label or look_up(index, label, options)
end

M.is_longitude = is_longitude
M.same = rounding.same
M.difference = rounding.difference

--- What `isel` takes for the same cells.
---@param spec table the coordinate
---@param label any
---@param options table `method`, `tolerance`
---@return any
function M.positions(spec, label, options)
  if options.method then
    text.choose("method", options.method, METHODS)
  end
  local done, found = pcall(positions, spec, label, options)
  return done and found or text.fail("%s: %s", spec.name, require("tshell.io.source").reason(found))
end

return M
