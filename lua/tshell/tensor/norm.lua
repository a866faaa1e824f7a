-- Norms of vectors and matrices.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local op, fail, reduce = common.op, common.fail, core.reduce

---@class ts.linalg
local M = {}

--- The `ord`-norm of the vectors along the axes, or of all elements.
---@param x Tensor
---@param axis? integer|integer[]
---@param keepdims? boolean
---@param ord? number 2 by default; 0 counts what is not zero; may be `ts.inf` or `-ts.inf`
---@return Value
---@usage ts.linalg.vector_norm({3, -4}, {ord = 1}) --> 7.0
function M.vector_norm(x, axis, keepdims, ord)
  x, ord = common.inexact(x), ord or 2
  if type(ord) ~= "number" then
    fail("ord for a vector is a number, not %s", core.type_phrase(ord))
  end
  x = (ord ~= 2 or common.kind(x) == "complex") and op.abs(x) or x
  if ord == 2 then
    return core.cast(op.sqrt(reduce.sum_squares(x, axis, keepdims, "float64")), x.dtype)
  elseif ord == 0 then
    return core.cast(reduce.count_nonzero(x, axis, keepdims), x.dtype)
  elseif ord == 1 or ord == math.huge and x.size == 0 then
    return reduce.sum(x, axis, keepdims)
  elseif math.abs(ord) == math.huge then
    return reduce[ord > 0 and "max" or "min"](x, axis, keepdims)
  end
  return reduce.sum(x ^ ord, axis, keepdims) ^ (1 / ord)
end

local function norm_of_last_two(a, ord)
  if ord == "fro" then
    return M.vector_norm(a, { -2, -1 })
  elseif ord == "nuc" then
    return reduce.sum(core.factorize("svd", a), -1)
  end
  local size = type(ord) == "number" and math.abs(ord)
  if size ~= 1 and size ~= 2 and size ~= math.huge then
    fail('ord for a matrix is "fro", "nuc", or 1, 2 or ts.inf with either sign, not %s', ord)
  end
  local values
  if size == 2 then
    values = core.factorize("svd", a)
  else
    values = M.vector_norm(a, size == 1 and -2 or -1, false, 1)
  end
  return M.vector_norm(values, -1, false, ord * math.huge)
end

local function over_axes(x, axes, keepdims, ord)
  local norm = norm_of_last_two(common.moveaxis(x, axes, { -2, -1 }), ord or "fro")
  return keepdims and core.expand_dims(norm, axes) or norm
end

--- The norm of each matrix.
---@param a Tensor
---@param keepdims? boolean
---@param ord? string|number "fro" by default; "nuc"; or 1, 2 or `ts.inf`, with either sign
---@return Value
---@usage ts.linalg.matrix_norm({{3, 0}, {0, 4}}) --> 5.0
function M.matrix_norm(a, keepdims, ord)
  common.require_rank(a, 2)
  return over_axes(a, { -2, -1 }, keepdims, ord)
end

--- A vector norm along one axis, or a matrix norm along two.
---@param x Tensor
---@param ord? string|number
---@param axis? integer|integer[]
---@param keepdims? boolean
---@return Value
---@usage ts.linalg.norm({3, 4}) --> 5.0
function M.norm(x, ord, axis, keepdims)
  local axes = common.axes(x, axis)
  if #axes == 2 then
    return over_axes(x, axes, keepdims, ord)
  elseif type(ord) == "string" or #axes ~= 1 and (ord or axis) then
    fail("ord %s is not defined over %d axes of shape %s", ord or 2, #axes, x.shape)
  end
  return M.vector_norm(x, axes, keepdims, ord)
end

return M
