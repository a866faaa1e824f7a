-- What the tensor modules share. Inside them a tensor of rank 0 stays a tensor: only the published
-- function turns it into a Lua value.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = { fail = text.fail }

-- The op table's functions by name.
M.op = setmetatable({}, {
  __index = function(op, name)
    op[name] = assert(core.op(name))
    return op[name]
  end,
})

---@param x Tensor
---@return string
function M.kind(x)
  return (core.dtype_info(x.dtype))
end

---@param x Tensor
---@return boolean
function M.is_inexact(x)
  return M.kind(x) == "float" or M.kind(x) == "complex"
end

---@param x Tensor
---@return boolean
function M.is_integer(x)
  return M.kind(x) == "signed" or M.kind(x) == "unsigned"
end

--- Integers and booleans as float64, as NumPy's statistics take them.
---@param x Tensor
---@return Tensor
function M.inexact(x)
  return M.is_inexact(x) and x or core.cast(x, "float64")
end

--- The dtype that has room for all the digits of `x`.
---@param x Tensor
---@return string
function M.widest(x)
  return M.kind(x) == "complex" and "complex128" or "float64"
end

--- A Lua number or list as a tensor that keeps all its digits.
---@param value any
---@param device string
---@return Tensor
function M.precise(value, device)
  if core.is_tensor(value) then
    return value
  end
  local x = core.tensor(value, nil, "cpu")
  return core.to(x.dtype == "float32" and core.tensor(value, "float64", "cpu") or x, device)
end

---@param value any
---@param others? any[] a Lua value goes to the device of the first tensor among them
---@return Tensor
function M.as_tensor(value, others)
  for _, other in ipairs(not core.is_tensor(value) and others or {}) do
    if core.is_tensor(other) then
      return core.tensor(value, nil, other.device)
    end
  end
  return core.is_tensor(value) and value or core.tensor(value)
end

---@param x Tensor
---@return string
function M.describe(x)
  return x.dtype .. " " .. x.shape
end

---@param x Tensor
---@param least integer
---@param most? integer
function M.require_rank(x, least, most)
  if x.ndim < least or x.ndim > (most or x.ndim) then
    local wanted = not most and least .. " or more" or most > least and least .. " to " .. most
    M.fail("needs a tensor of rank %s, not shape %s", wanted or least, x.shape)
  end
end

--- Checked positions of an axis or a list of axes; all of them for nil.
---@param x Tensor
---@param axis? integer|integer[]
---@return integer[] positions
---@return table<integer, boolean> set
function M.axes(x, axis)
  local list, set = core.integers(axis, "axis"), {}
  for i = 1, axis == nil and x.ndim or #list do
    list[i] = core.axis(x, list[i] or i - 1)
    if set[list[i]] then
      M.fail("axis %d is given twice for shape %s", list[i], x.shape)
    end
    set[list[i]] = true
  end
  return list, set
end

--- Moves the axes `from` to the places `to`; the others keep their order.
---@param x Tensor
---@param from integer|integer[]
---@param to integer|integer[]
---@return Tensor
function M.moveaxis(x, from, to)
  local sources, moved = M.axes(x, from)
  local targets, order, next_axis = M.axes(x, to), {}, 0
  if #sources ~= #targets then
    M.fail("%d axes cannot move to %d places", #sources, #targets)
  end
  for i, target in ipairs(targets) do
    order[target + 1] = sources[i]
  end
  for i = 1, x.ndim do
    while not order[i] do
      order[i], next_axis = not moved[next_axis] and next_axis, next_axis + 1
    end
  end
  return core.transpose(x, order)
end

--- Merges the axes to reduce into one last axis. Also gives the shape of the reduction's result.
---@param x Tensor
---@param axis? integer|integer[]
---@param keepdims? boolean
---@return Tensor
---@return integer[]
function M.gather_axes(x, axis, keepdims)
  local list, reduced = M.axes(x, axis)
  local order, merged, result, length = {}, {}, {}, 1
  for at, size in pairs(x.shape) do
    if reduced[at] then
      length, result[#result + 1] = length * size, keepdims and 1 or nil
    else
      order[#order + 1], merged[#merged + 1], result[#result + 1] = at, size, size
    end
  end
  table.move(list, 1, #list, #order + 1, order)
  merged[#merged + 1] = length
  return core.reshape(core.transpose(x, order), merged), result
end

--- For functions where no axis means the flattened tensor.
---@param x Tensor
---@param axis? integer
---@return Tensor
---@return integer
function M.along(x, axis)
  if axis == nil then
    return core.flatten(x), 0
  end
  return x, core.axis(x, axis)
end

--- The shape of `x` with one axis at another length.
---@param x Tensor
---@param axis integer
---@param length integer
---@return integer[]
function M.shape_with(x, axis, length)
  local shape = x.shape:totable()
  shape[core.axis(x, axis) + 1] = length
  return shape
end

---@param count integer
---@param like Tensor
---@return Tensor
function M.positions(count, like)
  return core.ramp(count, 0, 1, "int64", like.device)
end

---@param x Tensor
---@return boolean
function M.any(x)
  return core.totable(core.reduce.any(x))
end

return M
