-- What a table of attributes, or an encoding, says about how numbers are stored.
--
-- A packing has the `stored` dtype, and the `meant` one, which _Unsigned can make differ; perhaps a `scale` and an
-- `offset`, with their dtypes; and `fills`, a list of the elements that mark missing cells. An element is a tensor
-- of shape (1) in the meant dtype, since no Lua number holds every uint64.
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

M.FILLS = { "_FillValue", "missing_value" }
M.RANGES = { "valid_range", "valid_min", "valid_max" }

--- The attributes without which stored numbers would be taken for other values.
M.CODING = { "scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value" }

--- The keys of an encoding that tell how values are packed.
M.KEYS = { "dtype", "units", "calendar", "implied", "char_width", "_Encoding" }
table.move(M.CODING, 1, #M.CODING, #M.KEYS + 1, M.KEYS)
table.move(M.RANGES, 1, #M.RANGES, #M.KEYS + 1, M.KEYS)

--- What netCDF leaves in cells that were never written. That of uint64 is given by its bits.
M.DEFAULT_FILLS = {
  int8 = -127,
  uint8 = 255,
  int16 = -32767,
  uint16 = 65535,
  int32 = -2147483647,
  uint32 = 4294967295,
  int64 = -9223372036854775806,
  uint64 = -2,
  float32 = 9.969209968386869e36,
  float64 = 9.969209968386869e36,
}

---@param dtype string
---@return boolean
function M.is_integer(dtype)
  return dtype:find("^u?int%d") ~= nil
end

--- The numbers under a name, with all their digits.
---@param holder table attributes or an encoding
---@param name string
---@return number[]
function M.numbers(holder, name)
  local value = holder[name]
  if value == nil or type(value) == "number" then
    return { value }
  end
  return attributes.numbers(attributes.typed(holder, name))
end

--- The dtype in which they are, or would be, saved.
---@param holder table
---@param name string
---@return string
function M.dtype_of(holder, name)
  local value = attributes.typed(holder, name)
  if core.is_tensor(value) then
    return value.dtype
  end
  for _, number in ipairs(attributes.numbers(value)) do
    if math.type(number) == "float" then
      return "float64"
    end
  end
  return "int64"
end

-- Every Lua integer has the bits of some uint64.
local function holds(dtype, as_integer)
  local kind, size = core.dtype_info(dtype)
  local least = kind == "signed" and -(1 << 8 * size - 1) or 0
  return size == 8 or as_integer >= least and as_integer < least + (1 << 8 * size)
end

--- A number as an element, or nil if none can have it. With _Unsigned, it may have been written with either sign.
---@param packing table
---@param number number
---@return Tensor?
function M.element(packing, number)
  if not M.is_integer(packing.stored) then
    return core.cast(core.tensor({ number }, "float64", "cpu"), packing.meant)
  elseif not math.tointeger(number) then
    return nil
  end
  local as_integer = math.tointeger(number)
  if holds(packing.meant, as_integer) or holds(packing.stored, as_integer) then
    return core.cast(core.tensor({ as_integer }, "int64", "cpu"), packing.meant)
  end
end

--- The least and the largest element.
---@param packing table
---@return Tensor
---@return Tensor
function M.extremes(packing)
  if not M.is_integer(packing.meant) then
    return M.element(packing, -math.huge), M.element(packing, math.huge)
  end
  local least = M.element(packing, ts.iinfo(packing.meant).min)
  return least, ~least
end

--- The element in a netCDF cell that was never written. Bytes have none, since all their values are needed.
---@param packing table
---@return Tensor?
function M.unwritten(packing)
  local number = not packing.stored:find("int8") and M.DEFAULT_FILLS[packing.stored]
  return number and M.element(packing, number) or nil
end

local function meant_dtype(holder, stored)
  local sign, bits = tostring(holder._Unsigned):lower(), stored:match("^u?int(%d+)$")
  if bits and sign == "true" then
    return "uint" .. bits
  elseif bits and sign == "false" then
    return "int" .. bits
  end
  return stored
end

local function factor(holder, name)
  local numbers = M.numbers(holder, name)
  if #numbers == 1 then
    return numbers[1], M.dtype_of(holder, name) == "float32" and "float32" or "float64"
  end
end

---@param holder table attributes or an encoding
---@param stored string the dtype in the file
---@return table
function M.of(holder, stored)
  local packing = { stored = stored, meant = meant_dtype(holder, stored), fills = {} }
  packing.scale, packing.scale_dtype = factor(holder, "scale_factor")
  packing.offset, packing.offset_dtype = factor(holder, "add_offset")
  packing.scales = (packing.scale or packing.offset) ~= nil
  for _, name in ipairs(M.FILLS) do
    for _, number in ipairs(M.numbers(holder, name)) do
      packing.fills[#packing.fills + 1] = number == number and M.element(packing, number) or nil
    end
  end
  return packing
end

--- Whether a table has any of those names.
---@param holder table
---@param names string[]
---@return boolean
function M.has_any(holder, names)
  for _, name in ipairs(names) do
    if holder[name] ~= nil then
      return true
    end
  end
  return false
end

---@param holder table
---@param names string[]
function M.remove(holder, names)
  for _, name in ipairs(names) do
    holder[name] = nil
  end
end

--- The value under a name as text, which is the same for equal numbers of any dtype.
---@param holder table
---@param name string
---@return string
function M.text_of(holder, name)
  local value = holder[name]
  if value == nil or type(value) == "string" or type(value) == "boolean" then
    return tostring(value or "")
  end
  local texts = {}
  for i, number in ipairs(M.numbers(holder, name)) do
    texts[i] = number ~= number and "nan" or ("%q"):format(math.tointeger(number) or number)
  end
  return table.concat(texts, ",")
end

--- A text that is the same for two variables only if their stored numbers mean the same.
---@param attrs table
---@param encoding table
---@return string
function M.signature(attrs, encoding)
  local parts = {}
  for _, name in ipairs(M.KEYS) do
    local says_nothing = name == "implied" or name == "calendar" and encoding.calendar == "standard"
    if encoding[name] ~= nil and not says_nothing then
      table.insert(parts, name .. "=" .. M.text_of(encoding, name))
    end
  end
  for _, name in ipairs(M.RANGES) do
    parts[#parts + 1] = attrs[name] ~= nil and name .. "=" .. M.text_of(attrs, name) or nil
  end
  return table.concat(parts, ";")
end

return M
