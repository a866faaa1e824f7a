-- Elements as text. Those of one tensor share a notation, so that their columns line up.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local LONGEST_STRING = 40

local function special(number)
  if number ~= number then
    return "nan"
  end
  if math.abs(number) == math.huge then
    return number > 0 and "inf" or "-inf"
  end
end

-- Scientific notation is for when a fixed point would be very long, or show a number as zero.
local function notation(numbers)
  for _, number in ipairs(numbers) do
    local size = math.abs(number)
    if not special(number) and (size >= 1e8 or (size > 0 and size < 1e-4)) then
      return "e"
    end
  end
  return "f"
end

-- The fewest decimals, up to `most`, that show each number as `most` would.
local function decimals(numbers, letter, most)
  local needed = 0
  for _, number in ipairs(numbers) do
    local digits = ("%." .. most .. letter):format(number):match("%.(%d-)0*%f[%D]") or ""
    needed = math.max(needed, #digits)
  end
  return needed
end

local function floats(x, most_decimals)
  local numbers, cells = core.totable(x), {}
  local letter = notation(numbers)
  most_decimals = most_decimals or (x.dtype == "float64" and 8 or 4)
  local format = "%#." .. decimals(numbers, letter, most_decimals) .. letter
  for i, number in ipairs(numbers) do
    cells[i] = special(number) or format:format(number)
  end
  return cells
end

local function complexes(x)
  local cells, imaginary = floats(core.complex_part(x, false)), floats(core.complex_part(x, true))
  for i, part in ipairs(imaginary) do
    cells[i] = cells[i] .. (part:find("^-") and "" or "+") .. part .. "i"
  end
  return cells
end

local function unsigned(bits)
  if bits >= 0 then
    return tostring(bits)
  end
  local tens = (bits >> 1) // 5
  return tens .. (bits - 10 * tens)
end

local function quoted(value)
  return text.shorten(text.quote(value), LONGEST_STRING)
end

--- The elements of a tensor in row-major order.
---@param x Tensor
---@param most_decimals? integer for floats; by default as many as suit the dtype
---@return string[]
function M.cells(x, most_decimals)
  x = core.flatten(core.to(x, "cpu"))
  if x.dtype:find("float") then
    return floats(x, most_decimals)
  elseif x.dtype:find("complex") then
    return complexes(x)
  end
  local show = ({ uint64 = unsigned, string = quoted })[x.dtype] or tostring
  local cells = core.totable(x.dtype == "uint64" and core.cast(x, "int64") or x)
  for i, value in ipairs(cells) do
    cells[i] = show(value)
  end
  return cells
end

return M
