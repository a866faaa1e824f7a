-- Counting elements into bins.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local op, fail = common.op, common.fail

---@class ts
local M = {}

local function tally(positions, weights, length, dtype)
  local counts = core.zeros(length, dtype, positions.device)
  return core.put_along_axis(counts, positions, weights and core.flatten(weights) or 1, 0, "add")
end

local function check_weights(x, weights)
  if weights and weights.shape ~= x.shape then
    fail("weights have shape %s, and the elements %s", weights.shape, x.shape)
  end
end

--- How often each integer from 0 up occurs, or the sum of its weights.
---@param x Tensor
---@param weights? Tensor
---@param minlength? integer
---@return Tensor
---@usage ts.bincount({0, 2, 2}) --> [1, 0, 2]
function M.bincount(x, weights, minlength)
  common.require_rank(x, 1, 1)
  check_weights(x, weights)
  if x.size > 0 and (common.is_inexact(x) or common.any(op.less(x, 0))) then
    fail("needs integers that are not negative, and got %s", common.describe(x))
  end
  x = core.cast(x, "int64")
  local length = math.max(x.size > 0 and core.totable(core.reduce.max(x)) + 1 or 0, minlength or 0)
  return tally(x, weights, length, weights and "float64" or "int64")
end

local function even_edges(x, count, range)
  local low, high = 0, 1
  if range then
    low, high = table.unpack(core.totable(core.flatten(core.tensor(range, "float64"))))
  elseif x.size > 0 then
    low, high = core.totable(core.reduce.min(x)), core.totable(core.reduce.max(x))
  end
  if count < 1 or not (high and low <= high and high - low < math.huge) then
    fail("cannot make %d bins from %s to %s", count, low, high)
  elseif low == high then
    low, high = low - 0.5, high + 0.5
  end
  return require("tshell.tensor.create").linspace(low, high, count + 1, true, x.dtype, x.device)
end

--- The counts in each bin, and the bins' edges. Only the last bin includes its right edge.
---@param x Tensor
---@param bins? integer|number[] a number of even bins, 10 by default, or their edges
---@param range? number[] the ends of even bins; the least and the most by default
---@param density? boolean scale the counts to an area of 1
---@param weights? Tensor
---@return Tensor counts
---@return Tensor edges
---@usage ts.histogram({1, 2, 2, 4}, 3) --> [1, 2, 1]
function M.histogram(x, bins, range, density, weights)
  check_weights(x, weights)
  x, bins = common.inexact(core.flatten(x)), bins or 10
  if range and math.type(bins) ~= "integer" then
    fail("range has no effect when bins are edges")
  end
  local edges = math.type(bins) == "integer" and even_edges(x, bins, range) or common.precise(bins, x.device)
  if edges.ndim ~= 1 or edges.size < 2 or common.any(op.less(edges["1:"], edges[":-1"])) then
    fail("bins must be a count, or two or more edges that rise")
  end
  local places = core.search(edges, x, true) - op.equal(x, core.index(edges, -1))
  local counts = tally(places, weights, edges.size + 1, weights and "float64" or "int64")["1:-1"]
  if density then
    local widths = core.cast(edges["1:"] - edges[":-1"], "float64")
    return counts / widths / core.reduce.sum(counts), edges
  end
  return weights and core.cast(counts, weights.dtype) or counts, edges
end

--- For each element, the number of the bin that holds it, among edges that rise or fall.
---@param x Tensor
---@param bins Tensor
---@param right? boolean whether a bin includes its right edge, not its left
---@return Value
---@usage ts.digitize({0.5, 2.5}, {1, 2, 3}) --> [0, 2]
function M.digitize(x, bins, right)
  common.require_rank(bins, 1, 1)
  if not common.any(op.less(bins["1:"], bins[":-1"])) then
    return core.search(bins, x, not right)
  elseif common.any(op.greater(bins["1:"], bins[":-1"])) then
    fail("the bins must rise or fall throughout")
  end
  return bins.size - core.search(bins["::-1"], x, not right)
end

return M
