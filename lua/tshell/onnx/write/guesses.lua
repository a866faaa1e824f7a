-- Which weights are one parameter, in a file that does not say. copies.lua handles those that do.
--
-- Trained layers are never equal by chance, so a weight that several of them read is shared. But a weight with one
-- number all through, such as the ones of a new norm, is equal to all others of its kind, and many tools store those
-- once. So each layer gets its own. The reverse holds for a matrix that is exactly the transpose of an embedding table:
-- it is that table, and an exporter has computed the transpose ahead.
local copies = require("tshell.onnx.write.copies")
local core = require("tshell.core")
local notes = require("tshell.onnx.write.notes")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local LAYERS = text.set_of([[Add BatchNormalization Conv ConvTranspose Gemm GroupNormalization GRU InstanceNormalization
  LayerNormalization LSTM MatMul Mul PRelu RMSNormalization RNN SimplifiedLayerNormalization]])

-- PyTorch names the nodes of a layer's second call "/norm_1/Mul", where those of the first are "/norm/Mul".
local function is_named_as_repeat(node, first)
  for before, after in node.name:gmatch("()_%d+()/") do
    if node.name:sub(1, before - 1) .. node.name:sub(after) == first.name then
      return true
    end
  end
  return false
end

-- The names of the weights with differing numbers that a node reads; or for the Add of a bias, the node before it.
local function telling_weights(graph, producers, node)
  local names = {}
  for _, name in ipairs(node.inputs) do
    local maker = producers[name]
    if node.op == "Add" and maker and maker.op == "MatMul" then
      name = maker.inputs[2]
    end
    if copies.is_parameter(graph.weights[name]) and not copies.is_filled(graph, name) then
      table.insert(names, name)
    end
  end
  return table.concat(names, "\0")
end

local function is_same_layer(graph, producers, use, first)
  if use.place ~= first.place or use.node.op ~= first.node.op then
    return false
  end
  local weights = telling_weights(graph, producers, use.node)
  if weights ~= "" then
    return weights == telling_weights(graph, producers, first.node)
  end
  return is_named_as_repeat(use.node, first.node)
end

-- Each layer is a list of uses.
local function layers_among(graph, producers, uses)
  local layers = {}
  for _, use in ipairs(uses) do
    if not LAYERS[use.node.op] then
      return {}
    end
    local own
    for _, layer in ipairs(layers) do
      if not own and is_same_layer(graph, producers, use, layer[1]) then
        own = layer
      end
    end
    if own then
      table.insert(own, use)
    else
      table.insert(layers, { use })
    end
  end
  return layers
end

--- Gives each layer that reads a weight of one number its own. Gives the names of those weights.
---@param graph table
---@return string[]
function M.untie_filled(graph)
  local producers, untied = graph:links(), {}
  local uses = copies.uses_of_parameters(graph)
  for _, name in ipairs(text.sorted_keys(uses)) do
    local weight = graph.weights[name]
    local is_in_doubt = uses[name][2] and not notes.role_of_weight(weight) and weight.shape ~= { 1 }
    local layers = is_in_doubt and copies.is_filled(graph, name) and layers_among(graph, producers, uses[name]) or {}
    for i = 2, #layers do
      copies.give_copy(graph, name, name, layers[i])
    end
    if layers[2] then
      table.insert(untied, name)
    end
  end
  return untied
end

local function is_transpose_of(graph, name, table_name)
  local weight, other = graph.weights[name], graph.weights[table_name]
  if #other.shape ~= 2 or weight.shape ~= { other.shape[1], other.shape[0] } or weight.dtype ~= other.dtype then
    return false
  elseif name == table_name or weight.is_frozen ~= other.is_frozen or notes.role_of_weight(other) == notes.CONSTANT then
    return false
  end
  local matrix, rows = graph:constant(name), graph:constant(table_name)
  return ts.array_equal(matrix, core.transpose(rows)) and not copies.is_filled(graph, name)
end

--- Computes each matrix that is the transpose of an embedding table from that. Gives matrix = table.
---@param graph table
---@return table<string, string>
function M.tie_transposes(graph)
  local uses, tables, matrices, tied = copies.uses_of_parameters(graph), {}, {}, {}
  for _, name in ipairs(text.sorted_keys(uses)) do
    local first = uses[name][1]
    if first.node.op == "Gather" and first.place == 1 then
      table.insert(tables, name)
    elseif first.node.op == "MatMul" and first.place == 2 then
      table.insert(matrices, name)
    end
  end
  for _, name in ipairs(matrices) do
    for _, table_name in ipairs(tables) do
      if not tied[name] and is_transpose_of(graph, name, table_name) then
        tied[name] = table_name
        graph.weights[name] = nil
        graph:node("Transpose", { table_name }, {}, { name = name .. "_transposed", outputs = { name } })
      end
    end
  end
  return tied
end

return M
