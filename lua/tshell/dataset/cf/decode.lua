-- The CF conventions, applied to what a file stores. What is applied moves from the attributes to the encoding.
--
-- Decoding loses some things: values outside the valid range, nanoseconds, the digits of large integers. So such a
-- lazy array keeps its `origin`, which a copy with the same packing writes: the `stored` array, the `signature` of
-- its packing, the `unwritten` element if one is masked, and the `decoded` array that it is for.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local characters = require("tshell.dataset.cf.characters")
local core = require("tshell.core")
local packings = require("tshell.dataset.cf.packing")
local ranges = require("tshell.dataset.cf.ranges")
local spans = require("tshell.dataset.cf.spans")
local text = require("tshell.base.text")
local ts = require("tshell")
local unpack = require("tshell.dataset.cf.unpack")
local variable = require("tshell.dataset.variable")

local M = {}

-- Up to this many spans of time are read at once, to see whether they can stay integers.
local FEW_SPANS = 1 << 16

-- The same for integers that have a valid range and no other way of being missing.
local FEW_INTEGERS = 1 << 20

M.plain = characters.apart

local function take(spec, name)
  attributes.move(spec.attrs, spec.encoding, name)
end

local function notice(spec, format, ...)
  local place = (spec.source and spec.source.name .. ": " or "") .. spec.path
  core.notice(text.printable(format:format(place, ...)))
end

local function siblings(group)
  local specs = {}
  for _, name in ipairs(group.names()) do
    local found = group.raw(name)
    specs[#specs + 1] = found and not found.names and found or nil
  end
  return specs
end

local function add_names(set, written, value)
  for name in (type(written) == "string" and written or ""):gmatch("%S+") do
    set[name:match("[^/]*$")] = value
  end
end

-- The set of the `coordinates` that are named in a group, and by the names of bounds, the attributes of what is
-- `bounded`. This describes every member, so it is asked for only where it matters.
local function roles_in(group)
  if not group.roles then
    local roles = { coordinates = {}, bounded = {} }
    add_names(roles.coordinates, group.attrs().coordinates, true)
    for _, other in ipairs(siblings(group)) do
      add_names(roles.coordinates, other.attrs.coordinates, true)
      add_names(roles.bounded, other.attrs.bounds or other.attrs.climatology, other.attrs)
    end
    group.roles = roles
  end
  return group.roles
end

local function is_data(spec, group)
  if variable.axis_of(spec, spec.name) then
    return false
  end
  local roles = roles_in(group)
  return not (roles.coordinates[spec.name] or roles.bounded[spec.name])
end

--- Whether attributes have units such as "days since 2000-01-01".
---@param attrs table
---@return boolean
function M.counts_time(attrs)
  return type(attrs.units) == "string" and attrs.units:lower():find("%ssince%s") ~= nil
end

-- Bounds that name no units, or no calendar, have those of the times that they bound. Gives the names so implied.
local function inherit_units(spec, group)
  local lacks = not spec.attrs.units or M.counts_time(spec.attrs) and not spec.attrs.calendar
  if not lacks or spec.array.shape[#spec.dims] ~= 2 or not variable.is_named(spec, #spec.dims) then
    return nil
  end
  local owner, implied = roles_in(group).bounded[spec.name], {}
  for _, name in ipairs(owner and M.counts_time(owner) and { "units", "calendar" } or {}) do
    if not spec.attrs[name] then
      spec.attrs[name] = owner[name]
      table.insert(implied, name)
    end
  end
  return implied[1] and implied
end

local function take_time_unit(spec, group)
  local implied = inherit_units(spec, group)
  if not M.counts_time(spec.attrs) then
    return nil
  end
  local units = spec.attrs.units
  local unit, reason = core.time_unit(units, tostring(spec.attrs.calendar or ""):match("%S+") or "standard")
  if not unit or spec.attrs.month_lengths then
    reason = reason or "its calendar has months of its own"
    packings.remove(spec.attrs, implied or {})
    return notice(spec, "%s is left as numbers, since '%s' cannot be read as times: %s", units, reason)
  end
  take(spec, "units")
  take(spec, "calendar")
  spec.encoding.implied = implied
  return unit
end

local function take_packing(spec)
  local packing = packings.of(spec.attrs, spec.array.dtype)
  local sign = tostring(spec.attrs._Unsigned):lower()
  if packings.is_integer(packing.stored) and (sign == "true" or sign == "false") then
    take(spec, "_Unsigned")
  end
  take(spec, "_FillValue")
  take(spec, "missing_value")
  for name, factor in pairs({ scale_factor = packing.scale or false, add_offset = packing.offset or false }) do
    if factor then
      take(spec, name)
    elseif spec.attrs[name] ~= nil then
      notice(spec, "%s: its %s is not one number, and is not applied", name)
    end
  end
  return packing
end

-- Ranges that count in other numbers than the values do leave the attributes, once they are applied.
local function take_limits(spec, packing, is_time, group)
  if not packings.has_any(spec.attrs, packings.RANGES) then
    return nil
  end
  local applies = group.options.valid_range ~= false and is_data(spec, group)
  if applies and (packing.scales or is_time) then
    for _, name in ipairs(packings.RANGES) do
      take(spec, name)
    end
    return ranges.limits(spec.encoding, packing)
  elseif applies then
    return ranges.limits(spec.attrs, packing)
  elseif packing.scales then
    ranges.mark_packed(spec.attrs, packing)
  end
end

-- A plain integer may be meant, whatever it is.
local function unwritten_element(spec, packing, is_time)
  local is_plain_integer = packings.is_integer(packing.stored) and not (packing.scales or is_time)
  if spec.default_fill and spec.encoding._FillValue == nil and not is_plain_integer then
    return packings.unwritten(packing)
  end
end

-- xarray writes a missing span of time as the least int64, and names no fill value.
local function may_hold_not_a_time(spec, packing)
  if packing.meant ~= "int64" or not spans.seconds(spec) then
    return false
  elseif array.size(spec.array.shape) > FEW_SPANS then
    return true
  end
  local done, counts = core.try(array.whole, spec.array)
  return not done or core.reshape(counts, { -1 }):equal(math.mininteger):any()
end

local function unpacked_dtype(packing)
  local stored = packing.meant
  if packing.offset then
    local is_narrow = packing.scale_dtype == "float32" and packing.offset_dtype == "float32"
    return is_narrow and not stored:find("int32") and "float32" or "float64"
  end
  return packing.scale_dtype or (stored == "float32" or array.width(stored) <= 2) and "float32" or "float64"
end

-- An integer with a fill value becomes a float even if no element can have that value.
local function can_be_missing(spec, packing)
  local fill = spec.encoding._FillValue or spec.encoding.missing_value
  return packing.fills[1] or packing.limits or fill ~= nil and fill == fill and packings.is_integer(packing.stored)
end

-- Indices, masks and flags often state a range that they never leave, and are of no use as floats. The range of a
-- field of bits tells which bits are in use, and leaves the others readable.
local function stays_integer(spec, packing)
  if not packings.is_integer(packing.stored) or packing.scales or packing.fills[1] then
    return false
  elseif spec.attrs.flag_masks then
    return true
  elseif array.size(spec.array.shape) > FEW_INTEGERS then
    return false
  end
  local done, is_valid = core.try(ranges.hold_for, spec.array, packing.limits)
  return done and is_valid
end

local function with_sign(stored, packing)
  if packing.meant == packing.stored then
    return stored
  end
  return array.map(stored, packing.meant, function(x)
    return core.view(x, packing.meant)
  end)
end

local function decode_numbers(spec, group)
  local stored, unit = spec.array, take_time_unit(spec, group)
  local packing = take_packing(spec)
  local unwritten = unwritten_element(spec, packing, unit)
  packing.fills[#packing.fills + 1] = unwritten
  if may_hold_not_a_time(spec, packing) then
    table.insert(packing.fills, packings.element(packing, math.mininteger))
  end
  local is_bool = spec.attrs.dtype == "bool" and not unit
  packing.limits = not is_bool and take_limits(spec, packing, unit, group) or nil
  spec.array = with_sign(stored, packing)
  spec.has_limits = packing.limits ~= nil
  if packing.limits and not unit and stays_integer(spec, packing) then
    packing.limits = nil
  end
  if unit then
    spec.array = unpack.times(spec, spec.array, packing, unit)
  elseif packing.scales or can_be_missing(spec, packing) then
    spec.array = unpack.floats(spec, spec.array, packing, unpacked_dtype(packing))
  end
  if is_bool then
    spec.attrs.dtype = nil
    spec.array = array.map(spec.array, "bool", function(x)
      return ts.tensor(x, { dtype = "bool", device = "cpu" })
    end)
  elseif spec.array ~= stored and (packings.is_integer(stored.dtype) or packing.limits) then
    local signature = packings.signature(spec.attrs, spec.encoding)
    spec.array.origin = { stored = stored, signature = signature, unwritten = unwritten, decoded = spec.array }
  end
end

---@param raw table the spec as it is stored
---@param group table its group, from node.lua
---@return table
function M.variable(raw, group)
  local spec = variable.derive(raw, { is_decoded = true })
  if type(spec.attrs.coordinates) == "string" then
    take(spec, "coordinates")
  end
  if raw.characters and not characters.join(spec, siblings(group)) then
    spec = characters.apart(spec)
    characters.mask(spec)
    return spec
  end
  local kind = spec.array.dtype and not spec.note and core.dtype_info(spec.array.dtype)
  if kind == "signed" or kind == "unsigned" or kind == "float" then
    decode_numbers(spec, group)
  elseif kind and spec.array.dtype == "string" then
    characters.mask(spec)
    characters.recode(spec)
  end
  return spec
end

--- Decodes a variable whose attributes still tell how it is stored, as `decode = false` leaves them.
---@param spec table
---@param others table[] the specs beside it
---@return table
function M.late(spec, others)
  local by_name, names = {}, {}
  for i, other in ipairs(others) do
    names[i], by_name[other.name] = other.name, other
  end
  local group = {
    names = function()
      return names
    end,
    raw = function(name)
      return by_name[name]
    end,
    attrs = function()
      return {}
    end,
  }
  -- Ranges that are left on unpacked values count in the stored ones.
  group.options = { valid_range = not (spec.encoding.scale_factor or spec.encoding.add_offset) }
  local raw = variable.derive(spec, { characters = false })
  packings.remove(raw.encoding, packings.KEYS)
  raw.encoding.dtype = spec.array.dtype
  return M.variable(raw, group)
end

return M
