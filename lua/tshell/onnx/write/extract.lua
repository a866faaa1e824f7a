-- A model of some of another's nodes, with other inputs and outputs.
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local naming = require("tshell.onnx.naming")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")
local types_of = require("tshell.onnx.write.types")

local M = {}

local GRAPH, NAME = proto.GRAPH, proto.PORT.NAME

-- What the file declares for its inputs and outputs, where the checker would accept that.
local function declared_ports(graph)
  local ports = {}
  for _, number in ipairs({ GRAPH.OUTPUTS, GRAPH.INPUTS }) do
    for _, port in ipairs(graph:children(number)) do
      local tensor = proto.tensor_type(port)
      local whole = port:get(proto.PORT.TYPE) and (not tensor or tensor:get(proto.TYPE.SHAPE))
      ports[port:text(NAME)] = whole and port or nil
    end
  end
  return ports
end

local function ports_for(names, declared, types)
  local ports = {}
  for i, name in ipairs(names) do
    ports[i] = declared[name] or proto.port(name, types:require(name))
  end
  return ports
end

-- A node may make a value that is now an input, beside one that is needed.
local function kept_nodes(m, graph, order, given)
  local nodes, kept, fresh = graphs.get(m).nodes, {}, proto.namer(m)
  local messages = proto.node_messages(graph, nodes)
  for i, number in ipairs(order) do
    local outputs = {}
    for k, name in ipairs(nodes[number].outputs) do
      outputs[k] = given[name] and fresh(name .. "_unused") or name
    end
    kept[i] = messages[nodes[number]]:set_all(proto.NODE.OUTPUTS, outputs)
  end
  return kept
end

local function keep_needed(graph, needs, given, ports)
  local function is_kept(tensor)
    return needs[tensor:text(proto.TENSOR.NAME)] and not given[tensor:text(proto.TENSOR.NAME)]
  end
  graph:filter(GRAPH.WEIGHTS, is_kept):filter(GRAPH.SPARSE, function(sparse)
    return is_kept(sparse:child(proto.SPARSE.VALUES))
  end)
  graph:filter(GRAPH.INNER, function(port)
    return needs[port:text(NAME)] and not given[port:text(NAME)] and not ports[port:text(NAME)]
  end)
end

--- `types` has a method `require`, as in types.lua.
---@param m table
---@param inputs string[]
---@param outputs string[]
---@param types table
---@return table
function M.between(m, inputs, outputs, types)
  local file, graph = proto.open(m)
  local given, all, declared = naming.set_of(inputs), { table.unpack(inputs) }, declared_ports(graph)
  local order, needs = graphs.needed(graphs.get(m), given, outputs[1] and outputs or text.fail("there are no outputs"))
  for _, name in ipairs(graphs.get(m).inputs) do
    all[#all + 1] = needs[name] and not given[name] and name or nil
  end
  graph:set_all(GRAPH.NODES, kept_nodes(m, graph, order, given))
  graph
    :set_all(GRAPH.INPUTS, ports_for(all, declared, types))
    :set_all(GRAPH.OUTPUTS, ports_for(outputs, declared, types))
  keep_needed(graph, needs, given, naming.set_of(outputs))
  return proto.derive(m, file:set(proto.MODEL.TRAINING))
end

---@param m table
---@param options table `inputs`, `outputs`, `sample`
---@return table
function M.extract(m, options)
  local outputs = find.values(m, options.outputs or graphs.get(m).outputs)
  return M.between(m, find.values(m, options.inputs or {}), outputs, types_of.new(m, options.sample))
end

--- Of all values, those that are no tensors are left out.
---@param m table
---@param names? any
---@param sample? table
---@return table
function M.expose(m, names, sample)
  local graph, types = graphs.get(m), types_of.new(m, sample)
  local outputs, taken = { table.unpack(graph.outputs) }, naming.set_of(graph.outputs)
  for _, name in ipairs((names or graph.nodes[1]) and find.values(m, names or "*") or {}) do
    local is_tensor = names or types:of(name) or types.seen[name] ~= false
    outputs[#outputs + 1] = is_tensor and not taken[name] and name or nil
  end
  return M.between(m, naming.of(m.inputs), outputs, types)
end

return M
