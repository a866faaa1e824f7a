-- Lets a float32 value that float16 cannot hold stand in a float16 graph. The nodes that read it work in
-- float32, until their results fit again.
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local function count_infinite(x)
  return x.size > 0 and select(3, core.summary(core.to(x, "cpu"))) or 0
end

--- Whether a value is float32 in place of float16.
---@param frame table
---@param name string
---@return boolean
function M.is_wide(frame, name)
  local owner = frame:owner(name)
  return owner and owner.wide and owner.wide[name] or false
end

--- A value of that frame as float16 if it fits. Otherwise it is float32, and is noted as wide.
---@param frame table
---@param name string
---@param x Tensor
---@return Tensor
function M.narrowed(frame, name, x)
  local half = x:astype("float16")
  frame.wide = frame.wide or {}
  frame.wide[name] = count_infinite(half) ~= count_infinite(x)
  return frame.wide[name] and x:astype("float32") or half
end

---@param at table a place of the walk, before its node runs
function M.widen_inputs(at)
  at.widened = false
  for _, name in ipairs(graphs.reads(at.node)) do
    at.widened = at.widened or M.is_wide(at.frame, name)
  end
  for i, x in pairs(at.widened and at.inputs or {}) do
    if walk.is_float(x) and x.dtype == "float16" then
      at.inputs[i] = x:astype("float32")
    end
  end
end

--- A cast to float32 is the graph's own way out.
---@param at table the same place, afterwards
function M.narrow_outputs(at)
  if not at.widened or at.node.op == "Cast" then
    return
  end
  for i, x in pairs(at.outputs) do
    local name = at.node.outputs[i]
    if walk.is_float(x) and x.dtype == "float32" and not at.frame.pinned[name] then
      at.outputs[i] = M.narrowed(at.frame, name, x)
    end
  end
  at:store()
end

return M
