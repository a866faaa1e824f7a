-- A model with fewer nodes that does the same for every size of its inputs. Sweeps go over it until one finds nothing
-- to do: see sweep.lua.
local builder = require("tshell.onnx.write.builder")
local copies = require("tshell.onnx.write.copies")
local inference = require("tshell.onnx.simplify.inference")
local opsets = require("tshell.onnx.write.opsets")
local sweep = require("tshell.onnx.simplify.sweep")
local text = require("tshell.base.text")

local M = {}

local MOST_SWEEPS = 16

-- Before opset 7, attributes say how operands broadcast.
local OLDEST = 7

-- A weight that is also an input may be fed. But some exporters list all their weights so, and mean nothing by it.
local LEAST_LISTED = 4

--- Takes the weights out of the inputs, if most of them are there. An edit may have added some that are not.
---@param graph table
function M.unlist_weights(graph)
  local others = {}
  for _, port in ipairs(graph.inputs) do
    if not graph.weights[port.name] then
      table.insert(others, port)
    end
  end
  local listed = #graph.inputs - #others
  if listed >= LEAST_LISTED and 2 * listed > #text.sorted_keys(graph.weights) then
    graph.inputs = others
  end
end

--- Gives other names to values whose names another graph has too, as the branches of an If may.
---@param root table
function M.separate_names(root)
  local seen = {}
  root:each_graph(function(graph)
    local renamed = {}
    for _, name in ipairs(graph.parent and text.sorted_keys(graph:defined()) or {}) do
      renamed[name] = seen[name] and graph:fresh(name)
    end
    if next(renamed) then
      graph:rename(renamed)
    end
    for name in pairs(graph:defined()) do
      seen[name] = true
    end
  end)
end

local function count_nodes(root)
  local count = 0
  root:each_graph(function(graph)
    count = count + #graph.nodes
  end)
  return count
end

-- A layer that is called twice transposes its matrix twice. Folded apart, those would be two parameters.
local function share_transposes(root)
  local first, replaced = {}, {}
  for _, node in ipairs(root.nodes) do
    if next(replaced) then
      builder.redirect(node, replaced)
    end
    if node.op == "Transpose" and node.domain == "" and root.weights[node.inputs[1]] then
      local key = node.inputs[1] .. "\0" .. table.concat(node.attributes.perm or {}, " ")
      replaced[node.outputs[1]] = first[key]
      first[key] = first[key] or node.outputs[1]
    end
  end
end

--- Simplifies a graph that was made from a model.
---@param root table
function M.graph(root)
  if (root.opsets[""] or OLDEST) < OLDEST then
    text.fail("%s: its opset is %d, and only %d and later can be simplified", root.origin.path, root.opsets[""], OLDEST)
  end
  local engine = inference.new(root.origin)
  opsets.inline_functions(root)
  M.unlist_weights(root)
  M.separate_names(root)
  copies.untie(root)
  root.has_weights_in_nodes = copies.has_weights_in_nodes(root)
  share_transposes(root)
  root:forget_inner_types()
  root:prune()
  for _ = 1, MOST_SWEEPS do
    local before = count_nodes(root)
    local has_rewritten = sweep.run(root, engine)
    root:prune()
    if not has_rewritten and count_nodes(root) == before then
      break
    end
  end
end

---@param m table
---@return table
function M.model(m)
  local root = builder.from(m)
  M.graph(root)
  return root:model()
end

return M
