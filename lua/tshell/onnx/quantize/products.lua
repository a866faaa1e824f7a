-- The two schemes that change only products of matrices, and tables. Each has what static.lua has.
--
--   dynamic int8   weights are int8, and each run quantises its activations by their own range
--   blocks         weights have 4 or 8 bits in blocks, for MatMulNBits, and activations stay in float
local bytes = require("tshell.onnx.quantize.bytes")
local calibrate = require("tshell.onnx.quantize.calibrate")
local core = require("tshell.core")
local layers = require("tshell.onnx.quantize.layers")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")

local M = {}

local function refusal(layer, dtypes)
  local a = layer.node.attributes
  if layer.op:find("^Conv") then
    return 'convolutions need to = "int8"'
  elseif not dtypes[layer.dtype] then
    return "its weights are " .. layer.dtype
  elseif a.transA == 1 or (a.alpha or 1) ~= 1 or (a.beta or 1) ~= 1 then
    return "it scales or transposes its input"
  end
end

-- Makes a MatMul or a Gemm another operator. Gives the name that its result must have, and its bias if it has one.
local function take_over(graph, node, op, inputs, attributes)
  local result, bias = node.outputs[1], node.inputs[3]
  node.op = op
  node.inputs = inputs
  node.attributes = attributes
  node.outputs[1] = graph:fresh(result .. "_product")
  return result, bias ~= "" and bias or nil
end

-- `last` is the node that makes the product.
local function finish(graph, last, result, bias)
  if bias then
    graph:node("Add", { last.outputs[1], bias }, {}, { name = last.name .. "_bias", outputs = { result } })
  else
    last.outputs[1] = result
  end
end

local function writer_of(write_product)
  return function(job, root, chosen)
    local shared = {}
    layers.each(root, chosen, function(graph, node, layer)
      shared[graph] = shared[graph] or {}
      if layer.op == "Gather" then
        bytes.write_table(graph, node, layer)
      else
        write_product(job, graph, node, layer, shared[graph])
      end
    end)
  end
end

M.dynamic = { dtype = "int8", opset = 11 }

function M.dynamic.refusal(layer)
  return refusal(layer, { float32 = true })
end

function M.dynamic.code(_, layer)
  local coded = bytes.of(layer)
  if layer.op ~= "Gather" and layer.axis == 0 then
    coded.codes = core.freeze(coded.codes.T)
  end
  return coded
end

-- Layers with one input quantise it once.
M.dynamic.write = writer_of(function(_, graph, node, layer, quantised)
  local input, name = layer.input, node.name
  if not quantised[input] then
    quantised[input] = { graph:node("DynamicQuantizeLinear", { input }, {}, { name = input .. "_uint8", outputs = 3 }) }
  end
  local codes, scale, zero = table.unpack(quantised[input])
  local weights = layers.weight(graph, layer, "int8", layer.coded.codes)
  local result, bias = take_over(graph, node, "MatMulInteger", { codes, weights, zero }, {})
  local scales = layers.weight(graph, layer, "scale", layer.coded.scales)
  scales = graph:node("Mul", { scale, scales }, {}, { name = name .. "_scales" })
  local sums = graph:node("Cast", node.outputs, { to = (proto.dtype_number("float32")) }, { name = name .. "_cast" })
  graph:node("Mul", { sums, scales }, {}, { name = name .. "_scaled" })
  finish(graph, graph.nodes[#graph.nodes], result, bias)
end)

-- With samples, the weights of the features that are large are rounded with more care. None is neglected, since other
-- inputs may use it.
local function weigh_features(job)
  local names = {}
  for _, layer in ipairs(job.samples and job.layers or {}) do
    names[layer.input] = layer.op ~= "Gather" and not layer.is_inner or nil
  end
  job.importance = next(names) and calibrate.energies(job.float, job.samples, text.sorted_keys(names)) or {}
  for name, energy in pairs(job.importance) do
    job.importance[name] = energy / math.max(energy:mean(), 1e-30) + 0.05
  end
end

local function write_blocks(job, graph, node, layer)
  local coded = layer.coded
  local inputs = { layer.input, layers.weight(graph, layer, "codes", coded.codes) }
  inputs[3] = layers.weight(graph, layer, "scales", coded.scales)
  inputs[4] = layers.weight(graph, layer, "zeros", coded.zeros)
  local attributes = { K = layer.shape[2 - layer.axis], N = layer.shape[layer.axis + 1] }
  attributes.bits = coded.bits
  attributes.block_size = job.block_size
  local result, bias = take_over(graph, node, "MatMulNBits", inputs, attributes)
  node.domain = "com.microsoft"
  graph.root.opsets[node.domain] = 1
  finish(graph, node, result, bias)
end

local function blocks(bits)
  local scheme = { dtype = "int" .. bits, opset = 7, has_blocks = true, prepare = weigh_features }
  scheme.write = writer_of(write_blocks)
  function scheme.refusal(layer)
    return refusal(layer, { float32 = true, float16 = true })
  end
  function scheme.code(job, layer)
    if layer.op == "Gather" then
      return bytes.of(layer)
    end
    local rows = layer.axis == 0 and layer.read() or layer.read().T
    local codes, scales, zeros = core.code_rows(rows, bits, job.block_size, job.importance[layer.input])
    scales = core.cast(scales, layer.dtype)
    local size = codes.nbytes + scales.nbytes + zeros.nbytes
    return { codes = codes, scales = scales, zeros = zeros, bits = bits, bytes = size }
  end
  return scheme
end

M.int4 = blocks(4)
M.int8 = blocks(8)

return M
