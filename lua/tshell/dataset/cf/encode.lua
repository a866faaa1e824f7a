-- The CF conventions in reverse: how a variable's values are stored, by its encoding.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local characters = require("tshell.dataset.cf.characters")
local core = require("tshell.core")
local integers = require("tshell.dataset.cf.integers")
local pack = require("tshell.dataset.cf.pack")
local packings = require("tshell.dataset.cf.packing")
local ranges = require("tshell.dataset.cf.ranges")
local refuse = require("tshell.dataset.source").refuse
local spans = require("tshell.dataset.cf.spans")
local times = require("tshell.dataset.cf.times")
local ts = require("tshell")

local M = {}

--- The keys of an encoding that tell how values are packed.
M.PACKING = { table.unpack(packings.KEYS) }

-- Up to this many floats are read beforehand, to see whether one is missing.
local FEW_FLOATS = 1 << 20

local function is_number(dtype)
  return packings.is_integer(dtype) or dtype:find("^float%d%d$")
end

local function require_consistent(attrs, encoding)
  for name, neutral in pairs({ scale_factor = 1, add_offset = 0 }) do
    local numbers = packings.numbers(attrs, name)
    if encoding[name] and #packings.numbers(encoding, name) ~= 1 then
      refuse("its %s must be one number", name)
    elseif (encoding.scale_factor or encoding.add_offset) and #numbers == 1 and numbers[1] ~= neutral then
      refuse("it has %s in its attrs, and would be packed twice: change it in its encoding", name)
    end
  end
  for _, name in ipairs(packings.CODING) do
    if attrs[name] and encoding[name] and packings.text_of(attrs, name) ~= packings.text_of(encoding, name) then
      refuse("it has one %s in its attrs, and another in its encoding: keep one", name)
    end
  end
end

local function holds_element(stored, element)
  for slab in array.blocks(stored.shape, array.width(stored.dtype), stored.chunks) do
    if core.reshape(array.peek(stored, slab), { -1 }):equal(core.cast(element, stored.dtype)):any() then
      return true
    end
  end
  return false
end

-- The numbers that its file has, if they would mean the same in the new one. Only netCDF knows unwritten cells
-- without a fill value, and xarray cannot open times that have any.
local function stored_as_it_was(spec, plan, target)
  local origin = spec.array.origin
  if not origin or origin.decoded ~= spec.array or origin.stored.dtype ~= plan.dtype then
    return nil
  elseif origin.signature ~= packings.signature(spec.attrs, spec.encoding) then
    return nil
  end
  local keeps_unwritten = target.netcdf and spec.array.dtype ~= "datetime"
  if origin.unwritten and not keeps_unwritten and holds_element(origin.stored, origin.unwritten) then
    return nil
  end
  return origin.stored
end

-- Whether any value is missing, and by their places in `elements`, which of those a value packs to.
local function survey(values, packing, elements)
  local has_missing, taken = false, {}
  for slab in array.blocks(values.shape, 32, values.chunks) do
    local x, missing = integers.peek(values, slab)
    x = core.reshape(x, { -1 })
    missing = missing and core.reshape(missing, { -1 }) or x:isnan()
    has_missing = has_missing or missing:any()
    local y = pack.elements(packing, x, missing)
    for i, element in ipairs(elements) do
      taken[i] = taken[i] or ts.logical_and(y:equal(element), missing:logical_not()):any()
    end
  end
  return has_missing, taken
end

-- Integers that have no fill value get one, but only if they need it: for a missing value, or because a value packs
-- to what netCDF takes for an unwritten cell. That takes a pass over the values.
local function add_fill_if_needed(spec, plan, packing, unwritten)
  local least, most = packings.extremes(packing)
  local candidates = packing.meant:find("^u") and { most, least } or { least, most }
  candidates[3] = unwritten
  local has_missing, taken = survey(spec.array, packing, candidates)
  local free
  if not taken[1] then
    free = candidates[1]
  elseif not taken[2] then
    free = candidates[2]
  end
  if free and (has_missing or taken[3]) then
    attributes.store(plan.attrs, "_FillValue", core.cast(free, plan.dtype))
    packing.fills = { free }
  end
end

local function may_need_fill(spec, plan, packing)
  local asked = spec.asked or {}
  if packing.fills[1] or asked._FillValue ~= nil or asked.missing_value ~= nil or plan.attrs._FillValue then
    return false
  elseif not packings.is_integer(plan.dtype) or spec.array.dtype == "datetime" then
    return false
  end
  local was_narrowed = spec.encoding.dtype ~= plan.dtype and packings.has_any(spec.encoding, packings.FILLS)
  local was_masked = spec.was_masked or was_narrowed or spec.array.integers or packing.limits
  return packing.scales or was_masked and spec.array.dtype:find("float")
end

-- Sets what is written in missing cells, and what no value may become.
local function choose_filler(spec, plan, packing, target)
  local masks_unwritten = target.default_fill and (packing.scales or spec.array.dtype == "datetime")
  local unwritten = masks_unwritten and packings.is_integer(plan.dtype) and packings.unwritten(packing) or nil
  local not_a_time = packing.meant == "int64" and spans.seconds(spec) and packings.element(packing, math.mininteger)
  if not target.exists and not not_a_time and may_need_fill(spec, plan, packing) then
    add_fill_if_needed(spec, plan, packing, unwritten)
  end
  if plan.attrs._FillValue or spec.encoding._FillValue and packing.fills[1] then
    unwritten = nil
  end
  packing.filler = packing.fills[1] or not_a_time or nil
  if target.exists and packings.is_integer(plan.dtype) then
    packing.filler = packing.filler or unwritten or ranges.outside(packing)
  end
  packing.reserved = array.copy(packing.fills)
  packing.reserved[#packing.reserved + 1] = unwritten
  -- Floats that the user gives together with their fill value have that in their missing cells.
  if not packings.is_integer(plan.dtype) and not packing.scales and not target.exists then
    local is_own = packings.has_any(spec.asked or {}, packings.FILLS) or spec.array.tensor and not spec.files
    packing.reserved = is_own and {} or packing.reserved
  end
end

-- Ranges in the encoding must hold for the values. Those in the attributes are the user's own, and tell which
-- values are missing; so they are put in the stored numbers, and hold only for what is added to a file.
local function plan_ranges(spec, plan, packing, target)
  if packings.has_any(plan.attrs, packings.RANGES) then
    if not target.exists and spec.array.dtype ~= "datetime" and (packing.scales or plan.dtype ~= spec.array.dtype) then
      local is_as_stored = not packing.scales and not spec.was_plain and spec.encoding.dtype == plan.dtype
      ranges.pack(is_as_stored and {} or plan.attrs, packing, spec.was_plain)
    end
    return ranges.limits(plan.attrs, packing)
  end
  for _, name in ipairs(packings.RANGES) do
    attributes.carry(spec.encoding, plan.attrs, name)
  end
  return ranges.limits(spec.encoding, packing)
end

local function changes_values(values, packing)
  local has_rules = packing.scales or packing.fills[1] or packing.limits or values.integers
  return has_rules or packing.meant ~= packing.stored or packing.stored ~= values.dtype
end

local function plan_numbers(spec, plan, target)
  local packing, encoding = packings.of(spec.encoding, plan.dtype), spec.encoding
  plan.source = stored_as_it_was(spec, plan, target)
  local has_own_ranges = packings.has_any(plan.attrs, packings.RANGES)
  packing.limits = plan_ranges(spec, plan, packing, target)
  if plan.source then
    return
  end
  choose_filler(spec, plan, packing, target)
  if has_own_ranges and not target.checks_ranges then
    packing.limits = nil
  end
  if spec.array.dtype == "datetime" then
    plan.convert = times.packer(packing, encoding.units, times.calendar(spec))
  elseif changes_values(spec.array, packing) then
    plan.convert = pack.packer(packing)
  end
end

-- A file that named no calendar meant the standard one. Other readers know only CF's names.
local function name_time_units(spec, plan)
  local encoding, calendar = spec.encoding, times.calendar(spec)
  local named = encoding.calendar and tostring(encoding.calendar)
  plan.attrs.units = encoding.units
  if named then
    plan.attrs.calendar = (named:find("^%s*%d+%s*$") or named:lower() == "no_leap") and calendar or named
  else
    plan.attrs.calendar = calendar ~= "standard" and calendar or nil
  end
  packings.remove(plan.attrs, encoding.implied or {})
end

-- Those of the numbers in an attribute that an element can have. Wrapped round, the others would mask real values.
local function as_elements(plan, name)
  local found, packing = {}, packings.of(plan.attrs, plan.dtype)
  for _, number in ipairs(packings.numbers(plan.attrs, name)) do
    local element = packings.element(packing, number)
    found[#found + 1] = element and core.reshape(core.cast(element, plan.dtype), {})
  end
  return found
end

-- CF gives what marks missing values the stored dtype, and readers unpack to the dtype of the factors.
local function set_dtypes_of_packing(plan)
  local attrs, missing = plan.attrs, as_elements(plan, "missing_value")
  plan.fill = as_elements(plan, "_FillValue")[1]
  if plan.fill then
    attributes.store(attrs, "_FillValue", plan.fill)
  elseif attributes.numbers(attrs._FillValue)[1] then
    attrs._FillValue = nil
  end
  if missing[1] then
    attributes.store(attrs, "missing_value", missing[2] and ts.stack(missing) or missing[1])
  end
  for _, name in ipairs({ "scale_factor", "add_offset" }) do
    if math.type(attributes.typed(attrs, name)) == "integer" then
      attrs[name] = attrs[name] + 0.0
    end
  end
end

local function carry_packing(spec, plan)
  for _, name in ipairs(packings.CODING) do
    if spec.encoding[name] ~= nil and plan.attrs[name] == nil then
      attributes.carry(spec.encoding, plan.attrs, name)
    end
  end
  if is_number(plan.dtype) and not plan.characters then
    set_dtypes_of_packing(plan)
  end
end

-- CF's way of naming values, which every format can hold.
local function name_values(spec, plan)
  local names, numbers = require("tshell.base.text").sorted_keys(spec.encoding.enum), {}
  table.sort(names, function(a, b)
    return spec.encoding.enum[a] < spec.encoding.enum[b]
  end)
  for i, name in ipairs(names) do
    numbers[i], names[i] = spec.encoding.enum[name], name:gsub("%s", "_")
  end
  plan.attrs.flag_values = plan.attrs.flag_values or core.cast(core.tensor(numbers, "int64", "cpu"), plan.dtype)
  plan.attrs.flag_meanings = plan.attrs.flag_meanings or table.concat(names, " ")
end

-- An enum in a file has no other numbers than those that it names, and its fill value.
local function require_members(spec, plan)
  local members, convert = packings.numbers(spec.encoding, "_FillValue"), plan.convert
  for _, number in pairs(spec.encoding.enum) do
    members[#members + 1] = number
  end
  members = core.cast(core.tensor(members, "int64", "cpu"), plan.dtype)
  function plan.convert(x, missing)
    x = convert and convert(x, missing) or x
    if not ts.isin(core.reshape(x, { -1 }), members):all() then
      refuse("a value is not among those of its enum")
    end
    return x
  end
end

local function stored_dtype(spec, target)
  local values, narrows = spec.array, target.narrows or {}
  local dtype = spec.encoding.dtype or not target.narrows and values.integers and values.integers.dtype or values.dtype
  return narrows[dtype] or dtype
end

local function has_nan(values)
  for slab in array.blocks(values.shape, array.width(values.dtype), values.chunks) do
    if core.reshape(array.peek(values, slab), { -1 }):isnan():any() then
      return true
    end
  end
  return false
end

-- Values are looked at only where that is cheap, or where they may be as stored: a fill value would then unmask
-- their unwritten cells.
local function may_have_nan(spec)
  local is_from_file = (spec.files or { spec.source })[1] ~= nil
  local is_large = array.size(spec.array.shape) > FEW_FLOATS
  if spec.is_computed or not (is_from_file or spec.array.tensor) then
    return true
  end
  return is_large and (spec.is_decoded or not is_from_file) or has_nan(spec.array)
end

--- netCDF's readers take NaN for missing only if it is the fill value. So floats that have none get that one.
---@param spec table
---@param plan table
function M.declare_nan(spec, plan)
  local is_float = plan.dtype:find("^float") and spec.array.dtype:find("float")
  local is_settled = plan.source or packings.has_any(plan.attrs, packings.FILLS) or (spec.asked or {})._FillValue ~= nil
  if is_float and not is_settled and may_have_nan(spec) then
    plan.fill = core.full({}, ts.nan, plan.dtype, "cpu")
    attributes.store(plan.attrs, "_FillValue", plan.fill)
  end
end

--- How to store a variable: its `dtype`, `attrs` and `fill`. Values go through `convert`, if there is one; or in
--- their place there is a `source` of stored numbers. Strings as `characters` gain a last axis of that length, named
--- `char_dim`. New times must have been through times.choose_units.
---@param spec table
---@param target table what the format lacks: `no_bool`, `no_strings`, and the dtypes that it `narrows`; whether it
--- is `netcdf`, and has netCDF's `default_fill`; or that the variable `exists` already, so that its encoding must be
--- kept to, and whether that `checks_ranges` among its attributes
---@return table
function M.plan(spec, target)
  local dtype = spec.array.dtype
  local plan = { dtype = stored_dtype(spec, target), attrs = attributes.copy(spec.attrs) }
  require_consistent(spec.attrs, spec.encoding)
  if dtype == "string" then
    characters.plan(spec, plan, target)
  elseif dtype == "bool" and (target.no_bool or plan.dtype ~= "bool") then
    plan.dtype, plan.attrs.dtype = plan.dtype == "bool" and "int8" or plan.dtype, "bool"
    plan.convert = pack.packer(packings.of(spec.encoding, plan.dtype))
  elseif plan.dtype == "string" or plan.dtype == "datetime" then
    function plan.convert(x)
      return pack.cast(x, plan.dtype)
    end
  else
    plan_numbers(spec, plan, target)
  end
  if dtype == "datetime" then
    name_time_units(spec, plan)
  elseif spec.encoding.enum and target.exists then
    require_members(spec, plan)
  elseif spec.encoding.enum and is_number(plan.dtype) then
    name_values(spec, plan)
  end
  carry_packing(spec, plan)
  return plan
end

return M
