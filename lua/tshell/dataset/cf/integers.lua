-- 64-bit integers of which some may be missing. Their lazy array gives float64, which has NaN but rounds from 2^53
-- on. So it also has `integers`, a lazy array of the same cells as they are stored.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

--- Whether any float is so large that it may stand for several integers.
---@param x Tensor
---@return boolean
function M.may_be_rounded(x)
  return x.dtype == "float64" and core.reshape(x, { -1 }):abs():greater_equal(2.0 ^ 53):any()
end

--- A slab, for a caller that only looks at it. Where floats would not do, it is integers, and then which of them
--- are missing comes second.
---@param a table a lazy array
---@param slab table
---@return Tensor
---@return Tensor?
function M.peek(a, slab)
  local x = array.peek(a, slab)
  if a.integers and M.may_be_rounded(x) then
    return array.peek(a.integers, slab), core.reshape(core.reshape(x, { -1 }):isnan(), x.shape)
  end
  return x
end

--- What was read as floats, or else the integers, if floats have rounded any. Nil if some are also missing.
---@param floats Tensor
---@param read_integers fun(): Tensor
---@return Tensor?
function M.exact(floats, read_integers)
  if not M.may_be_rounded(floats) then
    return floats
  end
  local integers = read_integers()
  local x, whole = core.reshape(floats, { -1 }), core.reshape(integers, { -1 })
  local missing = x:isnan()
  if not missing:any() then
    return integers
  end
  local is_same = ts.logical_or(missing, core.cast(x, whole.dtype):equal(whole)):all()
  return is_same and floats or nil
end

--- For a format without fill values: an array that has the exact values, or nil if no dtype holds them.
---@param a table
---@return table?
function M.plain(a)
  local is_large, has_missing = false, false
  for slab in array.blocks(a.integers and a.shape or { 0 }, 8, a.chunks) do
    local x = core.reshape(array.peek(a, slab), { -1 })
    is_large = is_large or M.may_be_rounded(x)
    has_missing = has_missing or x:isnan():any()
  end
  if not is_large then
    return a
  end
  return not has_missing and a.integers or nil
end

return M
