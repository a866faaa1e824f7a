-- Which of a model's weights training changes. A file does not say, so this goes by how they are used, and by what
-- exporters are known to do.
local builder = require("tshell.onnx.write.builder")
local copies = require("tshell.onnx.write.copies")
local core = require("tshell.core")
local guesses = require("tshell.onnx.write.guesses")
local notes = require("tshell.onnx.write.notes")
local private = require("tshell.onnx.private")
local simplify = require("tshell.onnx.simplify.simplify")
local text = require("tshell.base.text")
local torch_notes = require("tshell.onnx.write.torch_notes")
local training_mode = require("tshell.onnx.write.training_mode")

local M = {}

-- Inputs, counted from 1, that hold a node's settings or statistics.
local SETTINGS = {
  BatchNormalization = { [4] = true, [5] = true },
  Clip = { [2] = true, [3] = true },
  DequantizeLinear = { [2] = true, [3] = true },
  Dropout = { [2] = true },
  GroupQueryAttention = { [8] = true, [9] = true },
  MatMulNBits = { [3] = true, [4] = true },
  NonMaxSuppression = { [4] = true, [5] = true },
  OneHot = { [2] = true, [3] = true },
  Pad = { [3] = true },
  Pow = { [2] = true },
  QuantizeLinear = { [2] = true },
  Range = { true, true, true },
  Resize = { [2] = true, [3] = true },
  Upsample = { [2] = true },
}

local TRAINABLE_DTYPES = text.set_of("float16 bfloat16 float32 float64")

local function is_setting(node, place)
  if node.op == "RotaryEmbedding" then
    return place > 1
  end
  return SETTINGS[node.op] and SETTINGS[node.op][place]
end

-- In the order in which they are used. Exporters write a model's constants, such as an epsilon, as weights of rank 0.
local function learnt_among(weights, nodes)
  local names, verdicts, sources = {}, {}, {}
  local function consider(name, is_fixed)
    name = sources[name] or name
    local weight = weights[name]
    if weight and verdicts[name] == nil then
      table.insert(names, name)
      verdicts[name] = TRAINABLE_DTYPES[weight.dtype] ~= nil and #weight.shape > 0
    end
    if weight and is_fixed then
      verdicts[name] = false
    end
  end
  for _, node in ipairs(nodes) do
    for place, name in ipairs(node.inputs) do
      consider(name, is_setting(node, place))
    end
    for _, name in ipairs(node.captures or {}) do
      consider(name, false)
    end
    if node.op == "Identity" or node.op == "Cast" then
      sources[node.outputs[1]] = sources[node.inputs[1]] or node.inputs[1]
    end
  end
  local learnt = {}
  for _, name in ipairs(names) do
    if verdicts[name] then
      table.insert(learnt, name)
    end
  end
  return learnt
end

-- Also gives, by name, those that are Constant nodes.
local function learnt_weights(own, root)
  local nodes, candidates, constants = core.model_nodes(own.handle), {}, {}
  for name, weight in pairs(root.weights) do
    if notes.role_of_weight(weight) ~= notes.CONSTANT then
      candidates[name] = weight
    end
  end
  local counts_constants = copies.has_weights_in_nodes(root) or not learnt_among(candidates, nodes)[1]
  for _, node in ipairs(counts_constants and nodes or {}) do
    local value = node.op == "Constant" and node.attributes.value
    if core.is_tensor(value) and value.size > 1 then
      constants[node.outputs[1]] = value
      candidates[node.outputs[1]] = value
    end
  end
  return learnt_among(candidates, nodes), constants
end

-- The set of the running means and variances that training moves, in a graph and those inside it.
local function statistics_in(outer)
  local names = {}
  outer:each_graph(function(graph)
    for _, node in ipairs(graph.nodes) do
      if training_mode.follows_batches(graph, node) then
        names[node.inputs[4]] = true
        names[node.inputs[5]] = true
      end
    end
  end)
  return names
end

-- By name, what a subgraph holds that training can change: weights, and with `counts_constants` Constant nodes.
local function learnt_inside(body, counts_constants)
  local held, nodes, learnt = {}, {}, {}
  for name, weight in pairs(body.weights) do
    held[name] = weight
  end
  for _, node in ipairs(counts_constants and body.nodes or {}) do
    local value = node.op == "Constant" and builder.value_of_constant(node)
    held[node.outputs[1] or ""] = value and value.size > 1 and value or nil
  end
  body:each_graph(function(graph)
    table.move(graph.nodes, 1, #graph.nodes, #nodes + 1, nodes)
  end)
  for _, name in ipairs(learnt_among(held, nodes)) do
    learnt[name] = held[name]
  end
  for name in pairs(statistics_in(body)) do
    learnt[name] = held[name]
  end
  return learnt
end

-- A run can be fed only the values of the outermost graph, so the weights of subgraphs are moved there.
local function move_weights_out(root, own)
  local has_moved = false
  simplify.separate_names(root)
  local counts_constants = not learnt_among(own.weights, core.model_nodes(own.handle))[1]
  root:each_graph(function(graph)
    local learnt = graph ~= root and learnt_inside(graph, counts_constants) or {}
    for _, name in ipairs(text.sorted_keys(learnt)) do
      local role = graph.weights[name] and notes.role_of_weight(graph.weights[name])
      root:set_weight(name, graph:constant(name))
      root.weights[name].role = role
      graph.weights[name] = nil
      has_moved = true
    end
    graph:keep_nodes(function(node)
      return not learnt[node.outputs[1] or ""]
    end)
  end)
  return has_moved
end

local function has_bodies(root)
  for _, node in ipairs(root.nodes) do
    if builder.bodies(node)[1] then
      return true
    end
  end
  return false
end

local function listed(names)
  return text.shorten("'" .. table.concat(names, "', '") .. "'", 120)
end

local function doubts_of(guessed, lost)
  local doubts = {}
  if guessed[1] then
    local doubt = "several layers read %s, whose elements are all equal. Exporters merge such weights, so each layer "
      .. "is trained with a copy of its own"
    table.insert(doubts, doubt:format(listed(guessed)))
  end
  if lost[1] then
    local doubt = "the parameters %s have been dropped or folded into others: to train as PyTorch would, export with "
      .. "optimize=False, and simplify afterwards"
    table.insert(doubts, doubt:format(listed(lost)))
  end
  return doubts
end

--- Whether `m:lora` added that weight.
---@param name string
---@return boolean
function M.is_adapter(name)
  return name:find("%.lora_[AB]$") ~= nil
end

local function has_adapters(root)
  for name in pairs(root.weights) do
    if M.is_adapter(name) then
      return true
    end
  end
  return false
end

--- What training needs to know of a model:
---   source       the facts of a model like it, in which each parameter is a weight of its own in the outermost graph
---   keys         the names of those, in the order of their use
---   constants    by name, those that are Constant nodes
---   statistics   the names of the running means and variances that follow the batches
---   transposes   name = parameter, for the weights that are now computed as the transposes of others
---   doubts       what the user should be told before training
---@param m table
---@return table
function M.survey(m)
  local _ <close> = core.on_host()
  local own = private.facts(m)
  if own.closed then
    text.fail("%s: the model has been closed", m.path)
  end
  local root = builder.from(m)
  local lost = torch_notes.of(root):lost_parameters()
  local has_moved = has_bodies(root) and move_weights_out(root, own)
  local has_untied = copies.untie(root)
  local found = { source = own, transposes = {}, doubts = {}, statistics = text.sorted_keys(statistics_in(root)) }
  local guessed = {}
  if not has_adapters(root) then
    guessed = guesses.untie_filled(root)
    found.transposes = guesses.tie_transposes(root)
    found.doubts = doubts_of(guessed, lost)
  end
  if has_moved or has_untied or guessed[1] or next(found.transposes) then
    found.source = private.facts(root:model(m.path))
  end
  found.keys, found.constants = learnt_weights(found.source, root)
  return found
end

return M
