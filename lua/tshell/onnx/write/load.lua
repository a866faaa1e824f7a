-- From a model to the builder's tables. The engine has parsed the attributes, and the file's messages ride along.
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local private = require("tshell.onnx.private")
local proto = require("tshell.onnx.write.proto")

local M = {}

local GRAPH, ATTRIBUTE = proto.GRAPH, proto.ATTRIBUTE

local load_graph

local function ports_of(graph, number)
  local ports = {}
  for i, message in ipairs(graph.message:children(number)) do
    ports[i] = proto.read_port(message)
    graph.root.taken[ports[i].name] = true
  end
  return ports
end

local function load_weights(m, graph, number)
  local root, facts = graph.root, graphs.get(m, number).weights
  local function add(message, tensor)
    local name = tensor:text(proto.TENSOR.NAME) or ""
    local weight = { dtype = facts[name].dtype, shape = facts[name].shape, message = message }
    function weight.read()
      return core.model_weight(private.own(m).handle, name, number)
    end
    weight.is_sparse = message ~= tensor
    weight.declared = graph.inner[name]
    root.weight_count = root.weight_count + 1
    weight.place = root.weight_count
    root.taken[name] = true
    graph.weights[name] = weight
  end
  for _, message in ipairs(graph.message:children(GRAPH.WEIGHTS)) do
    local location = message:children(proto.TENSOR.EXTERNAL)[1]
    if location and (location:text(proto.ENTRY.VALUE) or ""):find(proto.IN_MEMORY, 1, true) == 1 then
      proto.bring_inside(m, message) -- the next model numbers its own locations
    end
    add(message, message)
  end
  for _, message in ipairs(graph.message:children(GRAPH.SPARSE)) do
    add(message, message:child(proto.SPARSE.VALUES))
  end
end

-- The engine lists a node's subgraphs in the order of its attributes.
local function load_bodies(m, graph, node, numbers)
  local count = 0
  for _, attribute in ipairs(node.message:children(proto.NODE.ATTRIBUTES)) do
    local message = attribute:child(ATTRIBUTE.GRAPH)
    if message then
      count = count + 1
      node.attributes[attribute:text(ATTRIBUTE.NAME)] = load_graph(m, graph:subgraph(), numbers[count], message)
    end
  end
  if count == 0 then
    node.function_body = numbers[1]
  end
end

--- Adds the nodes of the model's graph with that number.
---@param m table
---@param graph table
---@param number integer
---@param messages table[] of those nodes, in the file's order
function M.nodes(m, graph, number, messages)
  local taken = graph.root.taken
  for _, source in ipairs(graphs.get(m, number).nodes) do
    local node = {
      name = source.name,
      op = source.op,
      domain = source.domain,
      inputs = table.move(source.inputs, 1, #source.inputs, 1, {}),
      outputs = table.move(source.outputs, 1, #source.outputs, 1, {}),
      attributes = {},
      source = source,
      message = messages[source.place],
    }
    for name, value in pairs(source.attributes) do
      node.attributes[name] = value
    end
    if source.bodies then
      load_bodies(m, graph, node, source.bodies)
    end
    taken[node.name] = true
    for _, name in ipairs(node.outputs) do
      taken[name] = true
    end
    table.insert(graph.nodes, node)
  end
end

function load_graph(m, graph, number, message)
  graph.message = message
  graph.inputs = ports_of(graph, GRAPH.INPUTS)
  graph.outputs = ports_of(graph, GRAPH.OUTPUTS)
  for _, port in ipairs(message:children(GRAPH.INNER)) do
    graph.inner[port:text(proto.PORT.NAME) or ""] = port
  end
  load_weights(m, graph, number)
  M.nodes(m, graph, number, message:children(GRAPH.NODES))
  return graph
end

-- Before IR version 4 every weight had to be listed as an input, so that does not mean that it is to be fed.
local function unlist_weights(graph)
  local inputs = {}
  for _, port in ipairs(graph.inputs) do
    if not graph.weights[port.name] then
      table.insert(inputs, port)
    end
  end
  graph.inputs = inputs
end

local function mark_frozen(graph, frozen)
  for name, weight in pairs(graph.weights) do
    weight.is_frozen = frozen[name]
  end
  -- Some models have their weights in Constant nodes. A bias of one number is no parameter there, but may become one.
  local is_bias_of_frozen = {}
  for _, node in ipairs(graph.nodes) do
    if node.inputs[3] and frozen[node.inputs[2]] then
      is_bias_of_frozen[node.inputs[3]] = true
    end
  end
  for _, node in ipairs(graph.nodes) do
    local name, value = node.outputs[1], node.op == "Constant" and node.attributes.value
    node.is_frozen = frozen[name] or is_bias_of_frozen[name] and core.is_tensor(value) and value.size == 1
  end
end

--- Fills an empty graph.
---@param m table
---@param graph table
---@return table
function M.model(m, graph)
  local file, message = proto.open(m)
  graph.file = file
  graph.origin = m
  for domain, version in pairs(m.opsets) do
    graph.opsets[domain] = version
  end
  for key, value in pairs(m.metadata) do
    graph.metadata[key] = value
  end
  load_graph(m, graph, 0, message)
  if (file:get(proto.MODEL.IR_VERSION) or 0) < 4 then
    graph:each_graph(unlist_weights)
  end
  local frozen = private.frozen_names(m)
  if next(frozen) then
    graph:each_graph(function(own)
      mark_frozen(own, frozen)
    end)
  end
  return graph
end

return M
