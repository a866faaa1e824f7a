-- A model of some of another's nodes, with other inputs and outputs.
local builder = require("tshell.onnx.write.builder")
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local naming = require("tshell.onnx.naming")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")
local types_of = require("tshell.onnx.write.types")

local M = {}

-- What the file declares for its inputs and outputs, where the checker would accept that.
local function declared_ports(graph)
  local declared = {}
  for _, ports in ipairs({ graph.outputs, graph.inputs }) do
    for _, port in ipairs(ports) do
      if port.is_collection or port.dtype and port.shape then
        declared[port.name] = port
      end
    end
  end
  return declared
end

local function ports_for(names, declared, types)
  local ports = {}
  for i, name in ipairs(names) do
    ports[i] = declared[name]
    if not ports[i] then
      local dtype, lengths = types:require(name)
      ports[i] = { name = name, dtype = dtype, shape = lengths }
    end
  end
  return ports
end

-- A node may make a value that is now an input, beside one that is needed.
local function cut_at(graph, given)
  for _, node in ipairs(graph.nodes) do
    for i, name in ipairs(node.outputs) do
      if given[name] then
        node.outputs[i] = graph:fresh(name .. "_unused")
      end
    end
  end
  for name in pairs(given) do
    graph.weights[name] = nil
  end
end

--- `types` has a method `require`, as in types.lua.
---@param m table
---@param inputs string[]
---@param outputs string[]
---@param types table
---@return table
function M.between(m, inputs, outputs, types)
  if not outputs[1] then
    text.fail("there are no outputs")
  end
  local graph, given, all = builder.from(m), naming.set_of(inputs), { table.unpack(inputs) }
  local needs = select(2, graphs.needed(graphs.get(m), given, outputs))
  for _, port in ipairs(graph.inputs) do
    if needs[port.name] and not given[port.name] then
      table.insert(all, port.name)
    end
  end
  local declared = declared_ports(graph)
  graph.inputs = ports_for(all, declared, types)
  graph.outputs = ports_for(outputs, declared, types)
  cut_at(graph, given)
  graph:prune()
  graph.file:set(proto.MODEL.TRAINING)
  return graph:model()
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
  if names or graph.nodes[1] then
    for _, name in ipairs(find.values(m, names or "*")) do
      local is_tensor = names or types:of(name) or types.seen[name] ~= false
      if is_tensor and not taken[name] then
        table.insert(outputs, name)
      end
    end
  end
  return M.between(m, naming.of(m.inputs), outputs, types)
end

return M
