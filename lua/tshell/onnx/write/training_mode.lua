-- A model as it runs in training mode.
--
-- Its Dropout nodes pass their input on, unless a third input tells them to train, so they are given one. A
-- BatchNormalization node that was a ts.nn.BatchNorm becomes an operator of tshell's own, for which parameters.lua
-- does what that layer does. ONNX's training mode would not do: its running variance is not PyTorch's.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local notes = require("tshell.onnx.write.notes")
local opsets = require("tshell.onnx.write.opsets")
local private = require("tshell.onnx.private")

local M = { DOMAIN = "tshell_training" }

local FIRST_WITH_TRAINING_MODE = 12

local function is_idle_dropout(node)
  return node.op == "Dropout" and node.domain == "" and (node.inputs[3] or "") == ""
end

local function has_idle_dropout(m)
  for _, node in ipairs(graphs.all_nodes(m)) do
    if is_idle_dropout(node) then
      return true
    end
  end
  return false
end

--- Whether a node of the builder is a batch norm whose statistics training moves.
---@param graph table
---@param node table
---@return boolean
function M.follows_batches(graph, node)
  if node.op ~= "BatchNormalization" or notes.role_of_node(node) ~= notes.FOLLOWS_BATCHES then
    return false
  end
  return graph:find_weight(node.inputs[4]) ~= nil and graph:find_weight(node.inputs[5]) ~= nil
end

--- A model like this one, in training mode; or false if that makes no difference.
---@param m table
---@param has_batch_norms boolean whether any follows batches
---@return table|false
function M.switched_on(m, has_batch_norms)
  local _ <close> = core.untraced()
  local _ <close> = core.on_host()
  if not has_batch_norms and not has_idle_dropout(m) then
    return false
  end
  local root = builder.from(m)
  opsets.inline_functions(root)
  opsets.upgrade(root, FIRST_WITH_TRAINING_MODE)
  local on = root:weight("is_training", core.tensor(true, "bool", "cpu"))
  root:each_graph(function(graph)
    for _, node in ipairs(graph.nodes) do
      if is_idle_dropout(node) then
        node.inputs = { node.inputs[1], node.inputs[2] or "", on }
      elseif M.follows_batches(graph, node) then
        node.domain = M.DOMAIN
        root.opsets[M.DOMAIN] = 1
      end
    end
  end)
  local switched = root:model(m.path)
  core.model_supply(private.facts(switched).handle, M.DOMAIN, "BatchNormalization")
  return switched
end

return M
