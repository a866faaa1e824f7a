-- Static int8, in the form of QuantizeLinear and DequantizeLinear around float operators, which runtimes merge.
--
-- Activations are uint8, between the bounds that calibration finds. A layer's input is quantised for that layer. So is
-- a convolution's output, after any Relu or Clip, if a later layer is quantised: only then do runtimes have an integer
-- kernel for it. The results of matrix products, and those that lead only to the outputs, stay in float.
local bytes = require("tshell.onnx.quantize.bytes")
local calibrate = require("tshell.onnx.quantize.calibrate")
local core = require("tshell.core")
local layers = require("tshell.onnx.quantize.layers")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = { opset = 13, simplifies = true }

-- Their results are among their inputs' values, and so keep those scales.
local MOVERS = text.set_of("MaxPool Reshape Flatten Transpose Squeeze Unsqueeze")

-- Runtimes have integer kernels for these too.
local JOINERS = text.set_of("Add Concat Relu Clip")

-- A bias is int32, and must leave room for the sum of the products.
local MOST_BIAS = 2 ^ 30

--- Why a layer cannot be quantised, or nil.
---@param layer table
---@return string?
function M.refusal(layer)
  if layer.dtype ~= "float32" then
    return "its weights are " .. layer.dtype
  end
end

local function after_activation(name, readers)
  local list = readers[name]
  if list and not list[2] and (list[1].op == "Relu" or list[1].op == "Clip") and list[1].inputs[1] == name then
    return list[1].outputs[1]
  end
  return name
end

local function parameters_for(range)
  local scale = (range.most - range.least) / 255
  if scale < 1e-20 then
    return { scale = 1.0, zero = 0 }
  end
  return { scale = scale, zero = math.floor(0.5 - range.least / scale) }
end

--- Calibrates, and gives each layer the `parameters` of its values by name.
---@param job table
function M.prepare(job)
  local readers_in, names = {}, {}
  for _, layer in ipairs(job.layers) do
    local readers = readers_in[layer.graph] or select(2, layer.graph:links())
    readers_in[layer.graph] = readers
    if layer.op ~= "Gather" then
      layer.result = layer.op == "Conv" and after_activation(layer.key, readers) or nil
      names[layer.input] = true
      names[layer.result or layer.input] = true
      names[layer.key] = names[layer.key] or layer.is_inner or nil -- which tells whether it has run
    end
  end
  local ranges = calibrate.ranges(job, text.sorted_keys(names))
  job.parameters = {}
  for name, range in pairs(ranges) do
    job.parameters[name] = parameters_for(range)
  end
  for _, layer in ipairs(job.layers) do
    if layer.op ~= "Gather" and layer.is_inner and not ranges[layer.key] then
      layer.reason = "no sample reaches it"
    end
  end
end

-- The bias of a Conv or a Gemm, if it is a constant with a number for each channel.
local function bias_of(job, layer)
  local node, a = layer.node, layer.node.attributes
  local name = node.inputs[3] or ""
  local weight = not job.float.optional_inputs[name] and layer.graph:find_weight(name)
  local is_scaled = (a.alpha or 1) ~= 1 or (a.beta or 1) ~= 1
  if weight and not is_scaled and weight.shape == { layer.shape[layer.axis + 1] } then
    return layer.graph:constant(name)
  end
end

--- A layer's weights in their new form. Where those of a channel are tiny, their scale is raised so that its bias fits.
---@param job table
---@param layer table
---@return table
function M.code(job, layer)
  local bias = layer.op ~= "Gather" and bias_of(job, layer)
  local coded = bytes.of(layer, bias and bias:abs() / (MOST_BIAS * job.parameters[layer.input].scale) or nil)
  coded.zeros = core.zeros(coded.scales.shape, "int8", "cpu")
  coded.bias = bias
  return coded
end

local Writing = {}
Writing.__index = Writing

-- The name of a value once it has been quantised and dequantised.
function Writing:rounded(name)
  if not self.roundings[name] then
    local graph, parameters = self.graph, self.parameters[name]
    local scale = graph:weight(name .. "_scale", core.tensor(parameters.scale, "float32", "cpu"))
    local zero = graph:weight(name .. "_zero", core.tensor(parameters.zero, "uint8", "cpu"))
    local codes = graph:node("QuantizeLinear", { name, scale, zero }, {}, { name = name .. "_uint8" })
    self.roundings[name] = graph:node("DequantizeLinear", { codes, scale, zero }, {}, { name = name .. "_rounded" })
  end
  return self.roundings[name]
end

function Writing:add_layer(node, layer)
  local graph, coded, inputs = self.graph, layer.coded, {}
  inputs[1] = layers.weight(graph, layer, "int8", coded.codes)
  inputs[2] = layers.weight(graph, layer, "scale", coded.scales)
  inputs[3] = layers.weight(graph, layer, "zero", coded.zeros)
  node.inputs[1] = self:rounded(layer.input)
  node.inputs[2] = graph:node("DequantizeLinear", inputs, { axis = layer.axis }, { name = node.name .. "_weights" })
  if coded.bias then
    local scales, name = coded.scales * self.parameters[layer.input].scale, node.inputs[3]
    local codes = ts.rint(core.cast(coded.bias, "float64") / scales):clip(1 - 2 ^ 31, 2 ^ 31 - 1):astype("int32")
    inputs = { graph:weight(name .. "_int32", codes), graph:weight(name .. "_scale", scales) }
    node.inputs[3] = graph:node("DequantizeLinear", inputs, { axis = 0 }, { name = node.name .. "_bias" })
  end
end

-- The set of the values from which a quantised layer is reached.
function Writing:leading_to_layers()
  local leads, nodes = {}, self.graph.nodes
  for i = #nodes, 1, -1 do
    local is_on_the_way = self.chosen[nodes[i].outputs[1]]
    for _, name in ipairs(nodes[i].outputs) do
      is_on_the_way = is_on_the_way or leads[name]
    end
    for _, name in ipairs(is_on_the_way and nodes[i].inputs or {}) do
      leads[name] = true
    end
  end
  return leads
end

-- The set of the values that exist only as bytes, so that all their readers get them rounded.
function Writing:find_bytes()
  local leads, as_bytes, from_bytes = self:leading_to_layers(), {}, {}
  for _, node in ipairs(self.graph.nodes) do
    local name, layer = node.outputs[1], self.chosen[node.outputs[1]]
    local source = node.inputs[1]
    if layer and layer.result and leads[layer.result] then
      as_bytes[layer.result] = true
    elseif MOVERS[node.op] and as_bytes[source] and leads[name] then
      self.parameters[name] = self.parameters[source]
      as_bytes[name] = true
    elseif JOINERS[node.op] then
      from_bytes[name] = true
      for i = 1, node.op == "Clip" and 1 or #node.inputs do
        from_bytes[name] = from_bytes[name] and (as_bytes[node.inputs[i]] or from_bytes[node.inputs[i]])
      end
      as_bytes[name] = as_bytes[name] or from_bytes[name] and self.is_input[name]
    end
  end
  return as_bytes
end

local function start_writing(job, graph, chosen)
  local self = setmetatable({ graph = graph, roundings = {}, chosen = {}, is_input = {} }, Writing)
  self.parameters = setmetatable({}, { __index = job.parameters })
  for _, layer in ipairs(chosen) do
    self.chosen[layer.key] = layer.op ~= "Gather" and layer or nil
    self.is_input[layer.input] = true
  end
  local as_bytes = self:find_bytes()
  for i = 1, #graph.nodes do
    local node = graph.nodes[i]
    for place, name in ipairs(node.inputs) do
      node.inputs[place] = as_bytes[name] and self:rounded(name) or name
    end
  end
  return self
end

--- Changes some layers in a copy of the job's graph.
---@param job table
---@param root table
---@param chosen table[]
function M.write(job, root, chosen)
  local writings = {}
  root:each_graph(function(graph)
    writings[graph] = start_writing(job, graph, chosen)
  end)
  layers.each(root, chosen, function(graph, node, layer)
    if layer.op == "Gather" then
      bytes.write_table(graph, node, layer)
    else
      writings[graph]:add_layer(node, layer)
    end
  end)
end

return M
