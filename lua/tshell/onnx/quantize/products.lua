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
      if layer.op == "Gather" and not layer.coded.bits then
        bytes.write_table(graph, node, layer)
      else
        write_product(job, graph, node, layer, shared[graph])
      end
    end)
  end
end

M.dynamic = { opset = 11 }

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
    names[layer.input] = layer.op ~= "Gather" or nil
  end
  job.importance = next(names) and calibrate.energies(job.float, job.samples, text.sorted_keys(names)) or {}
  for name, energy in pairs(job.importance) do
    job.importance[name] = energy / math.max(energy:mean(), 1e-30) + 0.05
  end
end

-- A table that has the codes of a product looks up its rows in those.
local function write_shared_table(graph, node, layer)
  local coded, result, ids, name = layer.coded, node.outputs[1], node.inputs[2], node.name
  local function as_floats(codes)
    return graph:node("Cast", { codes }, { to = (proto.dtype_number("float32")) }, { name = name .. "_cast" })
  end
  local function for_blocks(role)
    local rows = graph:node("Gather", { layers.weight(graph, layer, role, coded[role]), ids }, {}, { name = name })
    return graph:node("Unsqueeze", { as_floats(rows), graph:integers({ -1 }) }, {}, { name = name .. "_" .. role })
  end
  node.inputs[1] = layers.weight(graph, layer, "codes", coded.codes)
  node.outputs[1] = graph:fresh(result .. "_codes")
  local steps = graph:node("Sub", { as_floats(node.outputs[1]), for_blocks("zeros") }, {}, { name = name .. "_steps" })
  local rows = graph:node("Mul", { steps, for_blocks("scales") }, {}, { name = name .. "_scaled" })
  local shape = graph:node("Concat", { graph:node("Shape", { ids }), graph:integers({ layer.shape[2] }) }, { axis = 0 })
  rows = graph:node("Reshape", { rows, shape }, {}, { name = name .. "_rows" })
  graph:node("Cast", { rows }, { to = (proto.dtype_number(layer.dtype)) }, { name = name, outputs = { result } })
end

local function write_blocks(job, graph, node, layer)
  if layer.op == "Gather" then
    return write_shared_table(graph, node, layer)
  end
  local coded = layer.coded
  local inputs = { layer.input, layers.weight(graph, layer, "codes", coded.codes) }
  inputs[3] = layers.weight(graph, layer, "scales", coded.scales)
  inputs[4] = layers.weight(graph, layer, "zeros", coded.zeros)
  local attributes = { K = layer.shape[2 - layer.axis], N = layer.shape[layer.axis + 1] }
  attributes.bits = coded.bits
  attributes.block_size = job.block_size
  attributes.accuracy_level = job.accuracy_level
  local result, bias = take_over(graph, node, "MatMulNBits", inputs, attributes)
  node.domain = "com.microsoft"
  graph.root.opsets[node.domain] = 1
  finish(graph, node, result, bias)
end

local function code_in_blocks(job, layer, bits)
  local rows = layer.axis == 0 and layer.read() or layer.read().T
  local codes, scales, zeros = core.code_rows(rows, bits, job.block_size, job.importance[layer.input])
  scales = core.cast(scales, layer.dtype)
  local size = codes.nbytes + scales.nbytes + zeros.nbytes
  return { codes = codes, scales = scales, zeros = zeros, bits = bits, bytes = size }
end

-- A language model's last product often has the weights of its embedding table. One copy of 8 bits for both is
-- smaller than two, and that product is the one that 4 bits harm most.
local function tie_tables(job)
  local tables = {}
  for _, layer in ipairs(job.layers) do
    local is_as_stored = not layer.is_transposed and not layer.is_reshaped
    if layer.op == "Gather" and is_as_stored and layer.shape[2] % job.block_size == 0 then
      tables[layer.stored] = layer
    end
  end
  for _, layer in ipairs(job.layers) do
    local has_those_rows = (layer.axis == 1) == (layer.is_transposed or false) and not layer.is_reshaped
    local tied = layer.op ~= "Gather" and has_those_rows and tables[layer.stored]
    if tied and not tied.coded then
      layer.coded = code_in_blocks(job, layer, 8)
      tied.coded = layer.coded
    end
  end
end

local function blocks(bits)
  local scheme = { opset = 13, has_blocks = true, write = writer_of(write_blocks) }
  function scheme.refusal(layer)
    return refusal(layer, { float32 = true, float16 = true })
  end
  function scheme.prepare(job)
    weigh_features(job)
    tie_tables(job)
  end
  function scheme.code(job, layer)
    return layer.op == "Gather" and bytes.of(layer) or code_in_blocks(job, layer, bits)
  end
  return scheme
end

M.int4 = blocks(4)
M.int8 = blocks(8)

return M
