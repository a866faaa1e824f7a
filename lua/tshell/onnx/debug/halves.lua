-- Lets a float32 value that float16 cannot hold stand in a float16 graph. The nodes that read it work in
-- float32, until their results fit again.
local core = require("tshell.core")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local function count_infinite(x)
  return x.size > 0 and select(3, core.summary(core.to(x, "cpu"))) or 0
end

--- `x` as float16 if it fits. Otherwise it is float32, and is added to the set `wide`.
---@param wide table
---@param x Tensor
---@return Tensor
function M.narrowed(wide, x)
  local half = x:astype("float16")
  if count_infinite(half) == count_infinite(x) then
    return half
  end
  x = x:astype("float32")
  wide[x] = true
  return x
end

---@param wide table
---@param at table a place of the walk, before its node runs
function M.widen_inputs(wide, at)
  at.widened = false
  for _, x in pairs(at.inputs) do
    at.widened = at.widened or wide[x] or false
  end
  for i, x in pairs(at.widened and at.inputs or {}) do
    at.inputs[i] = walk.is_float(x) and x.dtype == "float16" and x:astype("float32") or x
  end
end

--- A cast to float32 is the graph's own way out.
---@param wide table
---@param at table the same place, afterwards
function M.narrow_outputs(wide, at)
  for i, x in pairs(at.widened and at.node.op ~= "Cast" and at.outputs or {}) do
    at.outputs[i] = walk.is_float(x) and x.dtype == "float32" and M.narrowed(wide, x) or x
  end
  at:store()
end

return M
