-- Branches that cannot take the shapes that a model now has. ONNX Runtime will not load a model with such a branch, or
-- crashes on it, even if no run takes it. So a node that just fails takes its place.
local core = require("tshell.core")
local proto = require("tshell.onnx.write.proto")

local M = {}

local RANKS = { Gemm = 2, GRU = 3, LSTM = 3, RNN = 3 }

--- Whether the node fails in every run.
---@param s table the sweep
---@param node table
---@return boolean
function M.always_fails(s, node)
  local shape = node.domain == "" and node.inputs[1] and s:shape(node.inputs[1])
  if not shape then
    return false
  elseif node.op == "Conv" or node.op == "ConvTranspose" then
    local weights = s:shape(node.inputs[2])
    return weights ~= nil and #weights ~= #shape
  end
  return RANKS[node.op] ~= nil and RANKS[node.op] ~= #shape
end

--- Makes one branch of an If look up a row that is not there.
---@param graph table
---@param node table
---@param which string "then_branch" or "else_branch"
---@param dtypes string[] of its outputs
function M.empty_branch(graph, node, which, dtypes)
  local branch = graph:subgraph()
  local number = branch:node("Cast", { node.inputs[1] }, { to = (proto.dtype_number("int64")) })
  local past_the_end = branch:node("Add", { number, core.tensor(1, "int64", "cpu") })
  for _, dtype in ipairs(dtypes) do
    local options = { name = "this branch cannot take the sizes of the model" }
    branch:output(branch:node("Gather", { core.zeros({ 1 }, dtype, "cpu"), past_the_end }, {}, options), dtype)
  end
  node.attributes[which] = branch
end

return M
