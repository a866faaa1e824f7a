-- From the builder's tables to a model in memory.
--
-- Large weights stay where they are. The new file names each as external data at a location that stands for its
-- storage, and the model is then given that storage. save.lua brings such weights inside. Locations are numbered, so
-- that the same edit gives the same bytes in every process, as a job that resumes needs.
local core = require("tshell.core")
local notes = require("tshell.onnx.write.notes")
local private = require("tshell.onnx.private")
local proto = require("tshell.onnx.write.proto")
local registry = require("tshell.base.registry")
local text = require("tshell.base.text")
local wire = require("tshell.onnx.write.wire")

local M = {}

local GRAPH, NODE, ATTRIBUTE, TENSOR, MODEL = proto.GRAPH, proto.NODE, proto.ATTRIBUTE, proto.TENSOR, proto.MODEL

local LEAST_ATTACHED = 1024

-- The first IR version that goes with each opset from there on.
local IR_VERSIONS = { { 10, 5 }, { 11, 6 }, { 12, 7 }, { 15, 8 }, { 19, 9 }, { 21, 10 }, { 23, 11 }, { 24, 12 } }

local graph_message

-- Moves the elements out of a TensorProto that may be changed, and adds them to the list.
local function detach(tensor, attached)
  local bytes = proto.take_data(tensor, LEAST_ATTACHED)
  if bytes then
    local storage = select(2, core.identity(bytes))
    if not attached.locations[storage] then
      attached.locations[storage] = proto.IN_MEMORY .. #attached
      table.insert(attached, { location = attached.locations[storage], bytes = bytes })
    end
    proto.set_external(tensor, attached.locations[storage], core.offset_in_storage(bytes), bytes.nbytes)
  end
  return tensor
end

local function weight_message(name, weight, attached)
  if weight.is_sparse then
    weight.message:child(proto.SPARSE.VALUES):set(TENSOR.NAME, name)
    return weight.message
  elseif weight.message then
    return detach(notes.add_role(weight.message:copy():set(TENSOR.NAME, name), TENSOR.NOTES, weight.role), attached)
  end
  local tensor = proto.tensor(name, weight.tensor)
  for _, field in ipairs(weight.replaced or {}) do
    if field[1] == TENSOR.NOTE or field[1] > TENSOR.LOCATION then
      table.insert(tensor, field)
    end
  end
  return detach(notes.add_role(tensor, TENSOR.NOTES, weight.role), attached)
end

local function attribute_message(name, value, attached)
  if type(value) == "table" and value.is_graph then
    local body = graph_message(value, attached)
    return wire.message():add(ATTRIBUTE.NAME, name):add(ATTRIBUTE.GRAPH, body):add(ATTRIBUTE.TYPE, ATTRIBUTE.GRAPH - 1)
  end
  return proto.attribute(name, value)
end

local function same_items(a, b)
  if #a ~= #b then
    return false
  end
  for i, item in ipairs(a) do
    if b[i] ~= item then
      return false
    end
  end
  return true
end

local function has_own_attributes(node)
  for name, value in pairs(node.attributes) do
    if not rawequal(node.source.attributes[name], value) then
      return false
    end
  end
  for name in pairs(node.source.attributes) do
    if node.attributes[name] == nil then
      return false
    end
  end
  return true
end

-- An attribute that is as the file has it keeps its message, unless that only refers to a function's attribute.
local function attribute_messages(node, attached)
  local messages, done = {}, {}
  for _, message in ipairs(node.message and node.message:children(NODE.ATTRIBUTES) or {}) do
    local name = message:text(ATTRIBUTE.NAME)
    local value = node.attributes[name]
    if value ~= nil and rawequal(value, node.source.attributes[name]) and not message:get(ATTRIBUTE.REFERENCE) then
      done[name] = true
      table.insert(messages, message)
    end
  end
  for _, name in ipairs(text.sorted_keys(node.attributes)) do
    if not done[name] then
      table.insert(messages, attribute_message(name, node.attributes[name], attached))
    end
  end
  return messages
end

local function new_node_message(node, attached)
  local message = wire.message():add_all(NODE.INPUTS, node.inputs):add_all(NODE.OUTPUTS, node.outputs)
  message:add(NODE.NAME, node.name):add(NODE.OP, node.op)
  message:add_all(NODE.ATTRIBUTES, attribute_messages(node, attached))
  message:add(NODE.DOMAIN, node.domain ~= "" and node.domain or nil)
  return notes.add_role(message, NODE.NOTES, node.role)
end

-- A node without a name is given the one that tshell knows it by, which would change with its place.
local function node_message(node, attached)
  local source = node.source
  if not source then
    return new_node_message(node, attached)
  end
  local message = node.message:copy():set(NODE.NAME, node.name)
  if not same_items(node.inputs, source.inputs) or node.is_from_function then
    message:set_all(NODE.INPUTS, node.inputs)
  end
  if not same_items(node.outputs, source.outputs) or node.is_from_function then
    message:set_all(NODE.OUTPUTS, node.outputs)
  end
  if node.op ~= source.op or node.domain ~= source.domain then
    message:set(NODE.OP, node.op):set(NODE.DOMAIN, node.domain)
  end
  if not has_own_attributes(node) or node.is_from_function then
    message:set_all(NODE.ATTRIBUTES, attribute_messages(node, attached))
  end
  return message
end

local function port_messages(ports)
  local messages = {}
  for i, port in ipairs(ports) do
    messages[i] = proto.write_port(port)
  end
  return messages
end

local function add_weights(message, graph, attached)
  local names, dense, sparse = text.sorted_keys(graph.weights), {}, {}
  table.sort(names, function(a, b)
    return graph.weights[a].place < graph.weights[b].place
  end)
  for _, name in ipairs(names) do
    local weight = graph.weights[name]
    table.insert(weight.is_sparse and sparse or dense, weight_message(name, weight, attached))
  end
  message:set_all(GRAPH.WEIGHTS, dense):set_all(GRAPH.SPARSE, sparse)
end

-- Of the values that nodes still make, and that are not outputs; and of the weights that have notes there.
local function inner_messages(graph)
  local messages, is_output = {}, {}
  for _, port in ipairs(graph.outputs) do
    is_output[port.name] = true
  end
  for _, node in ipairs(graph.nodes) do
    for _, name in ipairs(node.outputs) do
      if graph.inner[name] and not is_output[name] then
        table.insert(messages, graph.inner[name]:set(proto.PORT.NAME, name))
      end
    end
  end
  for _, name in ipairs(text.sorted_keys(graph.weights)) do
    local declared = graph.weights[name].declared
    if declared and declared:get(proto.PORT.NOTES) and not is_output[name] then
      table.insert(messages, declared:copy():set(proto.PORT.NAME, name))
    end
  end
  return messages
end

function graph_message(graph, attached)
  local message = graph.message and graph.message:copy() or wire.message():add(GRAPH.NAME, "graph")
  local nodes = {}
  for i, node in ipairs(graph.nodes) do
    nodes[i] = node_message(node, attached)
  end
  message:set_all(GRAPH.NODES, nodes)
  add_weights(message, graph, attached)
  message:set_all(GRAPH.INPUTS, port_messages(graph.inputs)):set_all(GRAPH.OUTPUTS, port_messages(graph.outputs))
  return message:set_all(GRAPH.INNER, inner_messages(graph))
end

local function set_versions(file, opsets)
  local entries, version = {}, math.max(file:get(MODEL.IR_VERSION) or 0, 4)
  for i, domain in ipairs(text.sorted_keys(opsets)) do
    entries[i] = wire.message():add(proto.OPSET.DOMAIN, domain):add(proto.OPSET.VERSION, opsets[domain])
  end
  for _, pair in ipairs(IR_VERSIONS) do
    if (opsets[""] or 0) >= pair[1] then
      version = math.max(version, pair[2])
    end
  end
  file:set(MODEL.IR_VERSION, version):set_all(MODEL.OPSETS, entries)
end

local function frozen_names(root)
  local names = {}
  root:each_graph(function(graph)
    for name, weight in pairs(graph.weights) do
      names[name] = weight.is_frozen or names[name]
    end
    for _, node in ipairs(graph.nodes) do
      if node.is_frozen then
        names[node.outputs[1]] = true
      end
    end
  end)
  return names
end

-- The set of the weights that were made in this process, and not read from the model's file.
local function added_names(graph)
  local names = {}
  local origin = graph.origin and private.facts(graph.origin) or { weights = {} }
  local before = origin.added or {}
  for name, weight in pairs(graph.weights) do
    names[name] = not weight.message or not origin.weights[name] or before[name]
  end
  return names
end

--- A model that was made of another is opened as that one was, and finds its external weights.
---@param graph table
---@param path? string
---@param options? table those of ts.open, for a graph that was not made from a model
---@return table
function M.model(graph, path, options)
  local _ <close> = core.on_host()
  local file = graph.file and graph.file:copy() or wire.message():add(MODEL.IR_VERSION, 0):add(MODEL.PRODUCER, "tshell")
  local attached = { locations = {} }
  local origin
  file:set(MODEL.GRAPH, graph_message(graph, attached))
  set_versions(file, graph.opsets)
  proto.store_metadata(file, graph.metadata)
  if graph.origin then
    local own = private.own(graph.origin)
    options = { optimize = own.optimize, device = own.device, channel_block = own.channel_block }
    origin = own.handle
    path = path or graph.origin.path:gsub(" %(changed%)$", "") .. " (changed)"
  end
  local m = registry.get("opener of a model").open(path or "(a graph)", options or {}, file:bytes(), origin)
  for _, entry in ipairs(attached) do
    core.model_attach(private.facts(m).handle, entry.location, entry.bytes)
  end
  private.facts(m).frozen_before = frozen_names(graph)
  private.facts(m).added = added_names(graph)
  private.facts(m).pretrained = graph.origin and private.facts(graph.origin).pretrained
  private.facts(m).trace = graph.origin and private.facts(graph.origin).trace
  return m
end

return M
