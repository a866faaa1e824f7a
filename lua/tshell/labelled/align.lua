-- The coordinates, bounds and grid mappings that several frames have together.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local longitudes = require("tshell.labelled.longitudes")
local rounding = require("tshell.dataset.rounding")
local spans = require("tshell.dataset.cf.spans")
local text = require("tshell.base.text")
local units = require("tshell.dataset.units")
local variable = require("tshell.dataset.variable")
local vectors = require("tshell.labelled.vectors")

local M = {}

-- Lead times in hours and in days are compared in one unit.
local function comparable(a, b)
  b = b.attrs.units ~= a.attrs.units and spans.convert(b, a.attrs.units) or b
  return a.array, b.array
end

-- How the values of two specs differ, or nil if they do not.
local function difference(one, other)
  local a, b = comparable(one, other)
  if not spans.seconds(one) and units.mismatch(one.attrs.units, other.attrs.units) then
    return ("the unit '%s' against '%s'"):format(text.printable(one.attrs.units), text.printable(other.attrs.units))
  elseif not array.agree(a.shape, b.shape) then
    return ("the shape %s against %s"):format(core.tuple(array.copy(a.shape)), core.tuple(array.copy(b.shape)))
  end
  local found
  vectors.each({ a, b }, function(first, x, y)
    if #a.shape > 1 then -- neighbours in a grid are not the steps of an axis
      x = core.expand_dims(x, 0)
      y = core.expand_dims(y, 0)
    end
    if not found and not rounding.same(x, y) then
      found = rounding.difference(x, y, first)
    end
  end)
  return found
end

local function same_values(a, b)
  return a.array == b.array or not difference(a, b)
end

--- Whether two coordinates have the same dimensions and labels, but for rounding.
---@param a table
---@param b table
---@return boolean
function M.same_labels(a, b)
  return a.array == b.array or table.concat(a.dims, "\0") == table.concat(b.dims, "\0") and same_values(a, b)
end

--- How the labels of two coordinates differ, in words, or nil.
M.difference = difference

local function refuse_labels(a, b)
  local detail = difference(a, b)
  if longitudes.differ_by_turns(a, b) then
    local message = "the coordinates '%s' disagree, with %s, but are the same places a whole turn apart: give b the "
      .. "labels of a first, by b:sel{%s = a.%s}:assign_coords{%s = a.%s}"
    text.fail(message, a.name, detail, a.name, a.name, a.name, a.name)
  end
  text.fail("the coordinates '%s' disagree, with %s: select the same labels from both first", a.name, detail)
end

-- Rows and stations have no labels of their own, so a coordinate along them is all that tells which is which. If one
-- that agrees shows that they are the same, a number may differ, as two surveys of a station's height do. So may a
-- label that was only the nearest to the one that was asked for.
local function require_same_entries(coords, dropped)
  local is_vouched = {}
  for name, spec in pairs(coords) do
    if #spec.dims == 1 and dropped[name] == false then
      is_vouched[spec.dims[1]] = true
    end
  end
  for _, name in ipairs(text.sorted_keys(dropped)) do
    local one, other = coords[name], dropped[name]
    local dim = other and #one.dims == 1 and #other.dims == 1 and one.dims[1] == other.dims[1] and one.dims[1]
    local has_labels = dim and coords[dim] and variable.is_index(coords[dim])
    if dim and not has_labels and not (one.is_nearest or other.is_nearest) then
      if one.array.dtype == "string" or not is_vouched[dim] then
        local message = "the coordinates '%s' disagree, with %s: to pair the entries of '%s' by them, use set_index "
          .. "and ts.align; to pair them by position, leave one out with drop_vars"
        text.fail(message, name, difference(one, other), dim)
      end
    end
  end
end

--- The coordinates of all. Those of dimensions must agree, and so must those that stand in for them. Any others that do
--- not are left out.
---@param list table[] frames
---@return table
function M.coords(list)
  local sizes, coords = {}, {}
  local dropped = {} -- for a coordinate that several have: one that disagrees with the first, or else false
  for _, frame in ipairs(list) do
    for name, spec in pairs(frame.coords) do
      local ours, theirs = coords[name] and coords[name].array.calendar, spec.array.calendar
      if ours and theirs and variable.is_index(spec) and not array.calendars_mix(ours, theirs) then
        text.fail("'%s' is in the %s calendar in one, and in the %s calendar in another", name, ours, theirs)
      end
    end
    for dim, length in pairs((frames.sizes(frame))) do
      if (sizes[dim] or length) ~= length then
        text.fail("the dimension '%s' has length %d in one, and %d in another", dim, sizes[dim], length)
      end
      sizes[dim] = length
    end
    for name, spec in pairs(frame.coords) do
      local other = coords[name]
      if other and variable.is_index(spec) == variable.is_index(other) then
        if M.same_labels(other, spec) then
          dropped[name] = dropped[name] or false
        elseif variable.is_index(spec) then
          refuse_labels(other, spec)
        else
          dropped[name] = spec
        end
      end
      if not other or variable.is_index(spec) and not variable.is_index(other) then
        coords[name] = spec
      end
    end
  end
  require_same_entries(coords, dropped)
  for name, spec in pairs(coords) do
    coords[name] = (variable.is_index(spec) or not dropped[name] and not sizes[name]) and spec or nil
  end
  return coords
end

-- Whether two grid mappings have another value for a parameter. Their texts may differ for one projection.
local function are_other_projections(a, b)
  for name, value in pairs(a.attrs) do
    local is_parameter = name == "grid_mapping_name" or type(value) == "number"
    local other = b.attrs[name]
    if is_parameter and type(other) == type(value) and other ~= value then
      if type(value) == "string" or math.abs(other - value) > 1e-6 * math.abs(value) then
        return true
      end
    end
  end
end

--- The companions of all, but for those that they disagree about and the bounds of coordinates that are left out.
---@param list table[] frames
---@param coords table those of the result
---@return table
function M.companions(list, coords)
  local all = frames.companions_of(list)
  for _, frame in ipairs(list) do
    for name, coordinate in pairs(frame.coords) do
      local bounds = frames.bounds(frame, coordinate)
      local first = bounds and all[bounds.name]
      if first and not (coords[name] and same_values(first, bounds)) then
        all[bounds.name] = nil
      end
    end
    for name, spec in pairs(frame.companions or {}) do
      if all[name] and all[name] ~= spec and are_other_projections(all[name], spec) then
        all[name] = nil
      end
    end
  end
  return all
end

return M
