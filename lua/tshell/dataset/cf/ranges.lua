-- valid_range, valid_min and valid_max. CF gives them in stored numbers; older files also in unpacked ones.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local packings = require("tshell.dataset.cf.packing")
local ts = require("tshell")

local M = {}

-- The relative error that float32 limits and factors bring, with room to spare.
local ROUNDING = 2 ^ -22

local function numbers_of(holder, name)
  return type(holder[name]) ~= "string" and packings.numbers(holder, name) or {}
end

-- Floats beside packed integers are unpacked values if they have the dtype of the factors, or are not whole.
local function is_unpacked(holder, name, packing)
  local dtype = packings.dtype_of(holder, name)
  if not (packing.scales and packings.is_integer(packing.stored) and dtype:find("float")) then
    return false
  end
  for _, number in ipairs(packings.numbers(holder, name)) do
    if not packings.element(packing, number) then
      return true
    end
  end
  return dtype == (packing.scale_dtype or packing.offset_dtype)
end

local function packed(packing, value)
  return (value - (packing.offset or 0)) / (packing.scale or 1)
end

-- The element nearest to a whole number, which may lie beyond the dtype.
local function clamped(packing, number)
  local least, most = packings.extremes(packing)
  if number <= core.cast(least, "float64"):item() then
    return least
  elseif number >= core.cast(most, "float64"):item() then
    return most
  end
  return core.cast(core.tensor({ number }, "float64", "cpu"), packing.meant)
end

-- The element at which valid values end, and whether it is the upper end. Nil if no element can have the number.
local function stored_limit(packing, number, is_upper, unpacked)
  local slack = 0
  if number ~= number then
    return nil
  elseif unpacked then
    local scale = packing.scale or 1
    slack = math.min(ROUNDING * (math.abs(number) + math.abs(packing.offset or 0)) / math.abs(scale), 0.5)
    number = packed(packing, number)
    is_upper = is_upper ~= (scale < 0)
  elseif math.tointeger(number) or not packings.is_integer(packing.stored) then
    return packings.element(packing, number), is_upper
  end
  return clamped(packing, is_upper and (number + slack) // 1 or -((slack - number) // 1)), is_upper
end

-- By whether they are the upper end. It is empty unless all the attribute's numbers can be used.
local function ends_of(holder, name, packing)
  local numbers = numbers_of(holder, name)
  if #numbers ~= (name == "valid_range" and 2 or 1) then
    return {}
  end
  local ends, unpacked = {}, is_unpacked(holder, name, packing)
  for i, number in ipairs(numbers) do
    local element, is_upper = stored_limit(packing, number, i == 2 or name == "valid_max", unpacked)
    if not element then
      return {}
    end
    ends[is_upper] = element
  end
  return ends
end

--- The least and the largest valid element as one tensor, or nil if nothing can lie outside them. As in
--- netCDF4-python, valid_range wins over the other two, and integers that the dtype cannot hold are not used.
---@param holder table attributes or an encoding
---@param packing table
---@return Tensor?
function M.limits(holder, packing)
  if not packings.has_any(holder, packings.RANGES) then
    return nil
  end
  local ends = ends_of(holder, "valid_range", packing)
  for _, name in ipairs(ends[true] and {} or { "valid_min", "valid_max" }) do
    for is_upper, element in pairs(ends_of(holder, name, packing)) do
      ends[is_upper] = element
    end
  end
  local least, most = packings.extremes(packing)
  local lower, upper = ends[false] or least, ends[true] or most
  local is_everything = ts.array_equal(lower, least) and ts.array_equal(upper, most)
  -- Limits in the wrong order are a slip of the writer's, and do not mean that nothing is valid.
  if is_everything or lower:greater(upper):any() then
    return nil
  end
  return core.concat({ lower, upper }, 0)
end

--- Whether all the elements of a lazy array lie within some limits.
---@param a table
---@param limits Tensor
---@return boolean
function M.hold_for(a, limits)
  local _ <close> = core.on_host()
  for slab in array.blocks(a.shape, array.width(a.dtype), a.chunks) do
    local x = core.reshape(array.peek(a, slab), { -1 })
    if x:less(limits["0:1"]):any() or x:greater(limits["1:2"]):any() then
      return false
    end
  end
  return true
end

--- An element that is not valid, or nil.
---@param packing table with its `limits`
---@return Tensor?
function M.outside(packing)
  if not packing.limits then
    return nil
  end
  local least, most = packings.extremes(packing)
  return ts.array_equal(packing.limits[{ "0:1" }], least) and most or least
end

--- Gives the stored dtype to those ranges of a packed variable that count in stored numbers. That is how `pack`
--- knows them.
---@param attrs table
---@param packing table
function M.mark_packed(attrs, packing)
  for _, name in ipairs(packings.RANGES) do
    local numbers, elements = numbers_of(attrs, name), {}
    for _, number in ipairs(is_unpacked(attrs, name, packing) and {} or numbers) do
      elements[#elements + 1] = packings.element(packing, number)
    end
    if #elements > 0 and #elements == #numbers then
      attributes.store(attrs, name, core.cast(core.concat(elements, 0), packing.stored))
    end
  end
end

-- Limits are rounded as values are, so that a valid value stays valid.
local function stored_numbers(packing, numbers)
  local elements = {}
  for i, number in ipairs(numbers) do
    number = packing.scales and packed(packing, number) or number
    if packings.is_integer(packing.stored) then
      elements[i] = clamped(packing, core.tensor({ number }, "float64", "cpu"):rint():item())
    else
      elements[i] = packings.element(packing, number)
    end
  end
  if (packing.scale or 1) < 0 and #elements == 2 then
    elements = { elements[2], elements[1] }
  end
  return core.cast(core.concat(elements, 0), packing.stored)
end

--- Turns the ranges among attributes into stored numbers. Those that have the stored dtype are such already,
--- unless the variable `was_plain`.
---@param attrs table
---@param packing table
---@param was_plain? boolean
function M.pack(attrs, packing, was_plain)
  local made = {}
  local opposite = (packing.scale or 1) < 0 and { valid_min = "valid_max", valid_max = "valid_min" } or {}
  for _, name in ipairs(packings.RANGES) do
    local numbers = numbers_of(attrs, name)
    if #numbers > 0 and (was_plain or packings.dtype_of(attrs, name) ~= packing.stored) then
      made[opposite[name] or name] = stored_numbers(packing, numbers)
      attrs[name] = nil
    end
  end
  for name, x in pairs(made) do
    attributes.store(attrs, name, x)
  end
end

return M
