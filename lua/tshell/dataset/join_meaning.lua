-- What the numbers of variables must have in common to be joined, and what is then true of the whole. It serves
-- ts.concat, ts.merge and the opening of many files.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local companions = require("tshell.dataset.companions")
local core = require("tshell.core")
local rounding = require("tshell.dataset.rounding")
local same_value = require("tshell.dataset.diff").same_value
local spans = require("tshell.dataset.cf.spans")
local text = require("tshell.base.text")
local units = require("tshell.dataset.units")
local variable = require("tshell.dataset.variable")

local M = {}

-- These are attributes only where values have not been decoded.
local CODING = { "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned" }

local VALID = { "valid_range", "valid_min", "valid_max" }

-- Each of these sets of attributes holds for the whole only if all the parts have the same.
local CLAIMS = { VALID, { "actual_range" }, { "flag_values", "flag_masks", "flag_meanings" }, { "GeoTransform" } }

--- The first of the specs that has a dimension. The whole has its dimensions in that one's order.
---@param specs table[]
---@param dim string
---@return table?
function M.first_along(specs, dim)
  for _, spec in ipairs(specs) do
    if variable.axis_of(spec, dim) then
      return spec
    end
  end
end

-- A fill value of NaN says nothing that the values do not.
local function stated(spec, name)
  local value = spec.attrs[name]
  return value == value and value or nil
end

local function is_coded(spec)
  for _, name in ipairs(CODING) do
    if stated(spec, name) then
      return true
    end
  end
  return false
end

-- Whole numbers stay exact.
local function in_finer_unit(spec, finest)
  local made = spans.convert(spec, finest.attrs.units)
  local ratio = math.floor(spans.seconds(spec) / spans.seconds(finest) + 0.5)
  made.attrs.dtype = finest.attrs.dtype
  if spec.array.dtype:find("int") then
    made.array = array.map(spec.array, "int64", function(x)
      local flat, most = core.flatten(x), math.maxinteger // ratio
      if flat:greater(most):any() or flat:less(-most):any() then
        variable.fail(spec, "it is too long to count in %s", finest.attrs.units)
      end
      return core.reshape(flat:astype("int64") * ratio, x.shape)
    end)
  end
  if spec.array.tensor then
    made.array = array.of_tensor(array.whole(made.array))
  end
  return made
end

-- Bounds that name no units have those of their coordinate.
local function convert_bounds(members, coordinate, finest, converted)
  local name = companions.bounds_name(coordinate.attrs)
  local bounds = members[name]
  if bounds and bounds.array and bounds.attrs.units == nil then
    bounds = variable.derive(bounds, {})
    bounds.attrs.units = coordinate.attrs.units
    if spans.seconds(bounds) then
      converted[name] = in_finer_unit(bounds, finest)
      converted[name].attrs.units, converted[name].attrs.dtype = nil, nil
    end
  end
end

local function is_span(member)
  return member.array ~= nil and not member.note and spans.seconds(member) ~= nil and not is_coded(member)
end

--- For each table of specs by name, a table of the spans of time that must be replaced, so that those of one name
--- all have the finest of their units.
---@param list table[]
---@return table[]
function M.converted_spans(list)
  local finest, converted = {}, {}
  for _, members in ipairs(list) do
    for name, spec in pairs(members) do
      if is_span(spec) and (not finest[name] or spans.seconds(spec) < spans.seconds(finest[name])) then
        finest[name] = spec
      end
    end
  end
  for i, members in ipairs(list) do
    converted[i] = {}
    for name, goal in pairs(finest) do
      local spec = members[name]
      if spec and is_span(spec) and spans.seconds(spec) > spans.seconds(goal) then
        converted[i][name] = in_finer_unit(spec, goal)
        convert_bounds(members, spec, goal, converted[i])
      end
    end
  end
  return converted
end

local function shown(value)
  if value == nil then
    return "none"
  end
  return math.type(value) and rounding.show(value) or text.shorten(text.printable(tostring(value)), 60)
end

local function units_of(spec)
  local written = spec.attrs.units
  return written ~= nil and written ~= "" and tostring(written) or nil
end

local function calendar_of(spec)
  return (tostring(spec.attrs.calendar or "standard"):lower():gsub("^gregorian$", "standard"))
end

--- Raises unless the numbers of all the specs mean the same. One that states no units is taken to have the others'.
---@param specs table[]
---@param place fun(i: integer): string where each is from
function M.check(specs, place)
  local function refuse(name, one, other, advice)
    local a, b = shown(specs[one].attrs[name]), shown(specs[other].attrs[name])
    local message = "cannot join '%s': it has the %s %s in %s, and %s in %s: %s"
    text.fail(message, text.printable(specs[1].name), name, a, place(one), b, place(other), advice)
  end
  local first_with_units
  for i, spec in ipairs(specs) do
    if units_of(spec) then
      first_with_units = first_with_units or i
      if not units.same(units_of(specs[first_with_units]), units_of(spec)) then
        refuse("units", first_with_units, i, "convert one, and set its attrs.units")
      end
    end
    for _, name in ipairs(CODING) do
      if not same_value(stated(specs[1], name), stated(spec, name)) then
        refuse(name, 1, i, "join them decoded")
      end
    end
    if spec.array.dtype ~= "datetime" and calendar_of(spec) ~= calendar_of(specs[1]) then
      refuse("calendar", 1, i, "their days are not the same")
    end
  end
end

local function same_parameter(a, b)
  local x, y = attributes.numbers(a), attributes.numbers(b)
  if #x == 0 or #y == 0 then
    return same_value(a, b)
  end
  return rounding.same(core.tensor(x, "float64", "cpu"), core.tensor(y, "float64", "cpu"))
end

--- Raises unless the grid mappings describe one projection. Their values mean nothing. Libraries word the same
--- projection's text in different ways, so that counts only where there are no parameters.
---@param specs table[]
---@param place fun(i: integer): string
function M.check_mappings(specs, place)
  local first = specs[1].attrs
  for i = 2, #specs do
    for _, name in ipairs(text.sorted_keys(first)) do
      local a, b = first[name], specs[i].attrs[name]
      local is_wording = name == "crs_wkt" or name == "spatial_ref"
      local counts = type(a) ~= "string"
        or name == "grid_mapping_name"
        or name == "epsg_code"
        or is_wording and not first.grid_mapping_name
      if counts and b ~= nil and not same_value(a, b) and not same_parameter(a, b) then
        local message = "cannot join different grids: the mapping '%s' has the %s %s in %s, and %s in %s"
        text.fail(message, text.printable(specs[1].name), text.printable(name), shown(a), place(1), shown(b), place(i))
      end
    end
  end
end

local function all_agree(specs, field, names)
  for i = 2, #specs do
    for _, name in ipairs(names) do
      if not same_value(specs[1][field][name], specs[i][field][name]) then
        return false
      end
    end
  end
  return true
end

local function remove(from, names)
  for _, name in ipairs(names) do
    from[name] = nil
  end
end

--- The attributes and the encoding of the whole: those of the first, less what is not true of all.
---@param specs table[]
---@return table attrs
---@return table encoding
function M.described(specs)
  local attrs, encoding = attributes.copy(specs[1].attrs), attributes.copy(specs[1].encoding)
  local packing = { "enum", table.unpack(require("tshell.dataset.cf.encode").PACKING) }
  for _, names in ipairs(CLAIMS) do
    if not all_agree(specs, "attrs", names) then
      remove(attrs, names)
    end
  end
  if not all_agree(specs, "encoding", packing) then
    remove(encoding, packing)
  end
  if not all_agree(specs, "encoding", { "scale_factor", "add_offset" }) then
    remove(attrs, VALID) -- which count packed values
  end
  for _, spec in ipairs(specs) do
    if not units_of({ attrs = attrs }) and units_of(spec) then
      attributes.carry(spec.attrs, attrs, "units")
    end
  end
  return attrs, encoding
end

return M
