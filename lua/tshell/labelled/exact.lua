-- 64-bit integers that may be missing are float64, which holds only 53 bits. Such a lazy array also has `integers`,
-- an array of the exact values, with anything where one is missing. These functions compute with both.
local core = require("tshell.core")
local operations = require("tshell.labelled.operations")
local ts = require("tshell")

local M = {}

local CHOOSES = { mask = true, fill = true, where = true }
local GIVES_INTEGERS = { sum = true, min = true, max = true }

local function is_wide(a)
  return a.dtype == "int64" or a.dtype == "uint64"
end

local function is_integral(dtype)
  return dtype:find("int") ~= nil or dtype == "bool"
end

--- The exact values of a lazy array, if they are 64-bit integers.
---@param a table
---@return table?
function M.integers(a)
  return a.integers or is_wide(a) and a or nil
end

-- The operands, and after them the same again with exact values; or nil if one of them holds fractions.
local function doubled(operands)
  local both, has_wide, has_integers = { n = 2 * operands.n }, false, false
  for i = 1, operands.n do
    local operand = operands[i]
    both[i], both[operands.n + i] = operand, operand
    if operations.is_spec(operand) then
      local a = operand.array
      if not (a.integers or is_integral(a.dtype)) then
        return nil
      end
      has_wide, has_integers = has_wide or is_wide(a), has_integers or a.integers ~= nil
      both[operands.n + i] = { array = a.integers or a, places = operand.places }
    elseif math.type(operand) == "float" then
      both[operands.n + i] = math.tointeger(operand)
      if not both[operands.n + i] then
        return nil
      end
    end
  end
  return (has_wide or has_integers) and both or nil, has_integers
end

local function any_missing(...)
  local missing
  for i = 1, select("#", ...) do
    local x = select(i, ...)
    if core.is_tensor(x) and x.dtype == "float64" then
      missing = missing and missing:logical_or(x:isnan()) or x:isnan()
    end
  end
  return missing
end

--- The result of an elementwise operation, without the digits that floats would lose.
---@param operation table its `name`, and `f`, the function on tensors
---@param operands table with their number as `n`
---@param build fun(f: function, operands: table): table gives a lazy array
---@return table
function M.elementwise(operation, operands, build)
  local name, f, n = operation.name, operation.f, operands.n
  local plain, both, has_integers = build(f, operands), doubled(operands)
  if not both then
    return plain
  end
  local function on_integers(...)
    local all = { ... }
    if name == "fill" then
      return ts.where(all[1]:not_equal(all[1]), all[n + 2], all[n + 1])
    elseif name == "mask" then
      return f(all[n + 1], all[n + 2], all[n + 3] or 0)
    end
    return f(table.unpack(all, n + 1, 2 * n))
  end
  local function where_present(...)
    local floats = table.pack(table.unpack({ ... }, 1, n))
    local rounded = f(table.unpack(floats, 1, n))
    return ts.where(any_missing(table.unpack(floats, 1, n)), rounded, on_integers(...):astype(rounded.dtype))
  end
  local is_sum = has_integers and (name == "add" or name == "subtract")
  if has_integers and (operations.COMPARISONS[name] or name == "astype" and is_integral(plain.dtype)) then
    return build(where_present, both)
  elseif plain.dtype == "float64" and (is_sum or CHOOSES[name]) then
    local done, integers = core.try(build, on_integers, both) -- an unsigned integer takes no negative filler
    if done and (integers.dtype == "int64" or integers.dtype == "uint64" and not is_sum) then
      plain = is_sum and build(where_present, both) or plain
      plain.integers = integers
    end
  end
  return plain
end

-- The value that changes no such statistic.
local function neutral(statistic, dtype)
  local bits = 0
  if statistic == "min" then
    bits = dtype == "int64" and math.maxinteger or -1
  elseif statistic == "max" and dtype == "int64" then
    bits = math.mininteger
  end
  return core.view(core.tensor({ bits }, "int64", "cpu"), dtype)
end

--- Gives the result of a statistic its `integers`, if it is a float that stands for them.
---@param result table a lazy array
---@param a table the one that it is a statistic of
---@param statistic string
---@param reduce fun(integers: table, filler: Tensor): table the same statistic, with `filler` for what is missing
---@return table the result
function M.statistic(result, a, statistic, reduce)
  local integers = M.integers(a)
  if not integers or result.dtype ~= "float64" or not GIVES_INTEGERS[statistic] then
    return result
  end
  local filler = neutral(statistic, integers.dtype)
  local function read(slab)
    local missing = core.reshape(a.read(slab), { -1 }):isnan()
    return core.reshape(ts.where(missing, filler, core.reshape(integers.read(slab), { -1 })), slab.count)
  end
  local filled = a.integers and { shape = a.shape, dtype = integers.dtype, chunks = a.chunks, read = read } or a
  result.integers = reduce(filled, filler)
  return result
end

return M
