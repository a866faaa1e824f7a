-- Products of vectors, matrices and tensors.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local op, fail = common.op, common.fail

---@class ts
local M = {}

--- The matrix product. A vector counts as a row or a column, and leading axes broadcast.
---@param a Tensor
---@param b Tensor
---@return Value
---@usage ts.matmul({{1, 2}, {3, 4}}, {1, 1}) --> [3, 7]
M.matmul = core.matmul

--- A sum of products, written in Einstein's notation.
---@param equation string
---@param ... Tensor
---@return Value
---@usage ts.einsum("ij,j->i", {{1, 2}, {3, 4}}, {1, 1}) --> [3, 7]
function M.einsum(equation, ...)
  return core.einsum(equation, { ... })
end

local function paired_axes(a, b, axes)
  if math.type(axes) ~= "integer" then
    if type(axes) ~= "table" then
      fail("axes must be an integer or two lists, not %s", core.type_phrase(axes))
    end
    return common.axes(a, axes[1] or {}), (common.axes(b, axes[2] or {}))
  end
  local of_a, of_b = {}, {}
  for i = 1, axes do
    of_a[i], of_b[i] = core.axis(a, i - 1 - axes), core.axis(b, i - 1)
  end
  return of_a, of_b
end

--- The sum of products over pairs of axes.
---@param a Tensor
---@param b Tensor
---@param axes? integer|integer[][] the last n of `a` and the first n of `b`, or two lists; 2 by default
---@return Value
---@usage ts.tensordot({{1, 2}}, {{3, 4}}) --> 11
function M.tensordot(a, b, axes)
  local of_a, of_b = paired_axes(a, b, axes or 2)
  for i = 1, math.max(#of_a, #of_b) do
    if not (of_a[i] and of_b[i]) or a.shape[of_a[i]] ~= b.shape[of_b[i]] then
      fail("axes %s of shape %s do not match axes %s of shape %s",
        core.tuple(of_a), a.shape, core.tuple(of_b), b.shape)
    end
  end
  local function as_matrix(x, summed)
    local rows, kept = common.gather_axes(x, summed)
    local count = 1
    for _, length in ipairs(kept) do
      count = count * length
    end
    return core.reshape(rows, { count, rows.shape[-1] }), kept
  end
  local left, shape = as_matrix(a, of_a)
  local right, rest = as_matrix(b, of_b)
  return core.reshape(core.matmul(left, right.T), table.move(rest, 1, #rest, #shape + 1, shape))
end

--- NumPy's dot: the sum of products over the last axis of `a` and the second to last of `b`.
---@param a Tensor
---@param b Tensor
---@return Value
---@usage ts.dot({1, 2}, {3, 4}) --> 11
function M.dot(a, b)
  if a.ndim == 0 or b.ndim == 0 then
    return a * b
  end
  return b.ndim <= 2 and core.matmul(a, b) or M.tensordot(a, b, { -1, -2 })
end

--- The sum of products over the last axes.
---@param a Tensor
---@param b Tensor
---@return Value
---@usage ts.inner({1, 2}, {3, 4}) --> 11
function M.inner(a, b)
  return (a.ndim == 0 or b.ndim == 0) and a * b or M.tensordot(a, b, { -1, -1 })
end

--- The dot products of vectors along an axis, with `a` conjugated. The other axes broadcast.
---@param a Tensor
---@param b Tensor
---@param axis? integer -1 by default
---@return Value
---@usage ts.vecdot({{1, 2}, {3, 4}}, {1, 1}) --> [3, 7]
function M.vecdot(a, b, axis)
  a = common.kind(a) == "complex" and op.conj(a) or a
  local rows = core.expand_dims(common.moveaxis(a, axis or -1, -1), -2)
  local columns = core.expand_dims(common.moveaxis(b, axis or -1, -1), -1)
  return core.squeeze(core.matmul(rows, columns), { -2, -1 })
end

--- The product of each element of `a` with each of `b`, as a matrix.
---@param a Tensor
---@param b Tensor
---@return Tensor
---@usage ts.outer({1, 2}, {3, 4})[1] --> [6, 8]
function M.outer(a, b)
  return core.expand_dims(core.flatten(a), 1) * core.flatten(b)
end

--- The cross products of 3-vectors along an axis.
---@param a Tensor
---@param b Tensor
---@param axis? integer -1 by default
---@return Tensor
---@usage ts.cross({1, 0, 0}, {0, 1, 0}) --> [0, 0, 1]
function M.cross(a, b, axis)
  local u, v = common.moveaxis(a, axis or -1, -1), common.moveaxis(b, axis or -1, -1)
  if u.shape[-1] ~= 3 or v.shape[-1] ~= 3 then
    fail("needs vectors of length 3, not shapes %s and %s", a.shape, b.shape)
  end
  local once, twice = { 1, 2, 0 }, { 2, 0, 1 }
  local product = core.take(u, once) * core.take(v, twice) - core.take(u, twice) * core.take(v, once)
  return common.moveaxis(product, -1, axis or -1)
end

--- The sum of a diagonal.
---@param x Tensor
---@param offset? integer
---@param axis1? integer 0 by default
---@param axis2? integer 1 by default
---@param dtype? string
---@return Value
---@usage ts.trace({{1, 2}, {3, 4}}) --> 5
function M.trace(x, offset, axis1, axis2, dtype)
  return core.reduce.sum(core.diagonal(x, offset, axis1, axis2), -1, false, dtype)
end

return M
