-- Random numbers. Each element comes from the seed and a counter, so the number of threads never
-- changes them.
local common = require("tshell.tensor.common")
local core = require("tshell.core")

---@class ts
local M = {}

--- Restarts the random numbers from a seed.
---@param seed integer
---@usage ts.seed(1)
M.seed = core.seed

--- Numbers drawn evenly from [0, 1).
---@param shape? integer|integer[]
---@param dtype? string
---@param device? string
---@return Value
---@usage ts.rand({100}):max() < 1 --> true
M.rand = core.rand

--- Numbers drawn from the standard normal distribution.
---@param shape? integer|integer[]
---@param dtype? string
---@param device? string
---@return Value
---@usage ts.randn({2, 3}).shape --> (2, 3)
M.randn = core.randn

--- Integers drawn evenly from [low, high).
---@param low integer
---@param high integer
---@param shape? integer|integer[]
---@param dtype? string
---@param device? string
---@return Value
---@usage ts.randint(0, 10, {100}):max() < 10 --> true
M.randint = core.randint

--- The integers below `x` in random order, or a tensor with its first axis shuffled.
---@param x any
---@return Tensor
---@usage ts.permutation(4):sort() --> [0, 1, 2, 3]
function M.permutation(x)
  local items = math.type(x) == "integer" and core.ramp(x, 0, 1) or common.as_tensor(x)
  local keys = core.rand(#items, "float64", items.device)
  return core.take(items, core.sort(keys, 0, false, true), 0)
end

return M
