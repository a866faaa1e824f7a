-- Weights as int8, with a scale for each output channel and no zero point.
--
-- On x86 processors without VNNI, other runtimes multiply bytes two at a time into 16 bits, and the sum saturates.
-- That cannot happen if each two neighbouring weights add up to at most 128, so scales are chosen for that. It costs
-- far less than the usual cure, which is to give up one bit of every weight.
local core = require("tshell.core")
local layers = require("tshell.onnx.quantize.layers")
local proto = require("tshell.onnx.write.proto")
local ts = require("tshell")

local M = {}

local LEAST_SCALE = 1e-20

local function largest_in_rows(x)
  return ts.maximum(core.reduce.max(x, 1), -core.reduce.min(x, 1))
end

-- A row for each output, in the order in which kernels sum: the input channels are innermost.
local function rows_of(layer, weights)
  local rows = ts.moveaxis(weights, layer.axis, 0)
  return core.reshape(ts.moveaxis(rows, 1, -1), { rows.shape[0], -1 }), rows.shape[1]
end

local function scales_for(layer, weights)
  local rows, channels = rows_of(layer, weights)
  local largest = largest_in_rows(rows)
  local is_depthwise = channels == 1 and (layer.node.attributes.group or 1) > 1
  if layer.op ~= "Gather" and not is_depthwise and rows.shape[1] > 1 then
    local sums = channels % 2 == 0 and rows[":, 0::2"] + rows[":, 1::2"] or rows[":, 1:"] + rows[":, :-1"]
    largest = ts.maximum(largest, largest_in_rows(sums))
  end
  return ts.maximum(largest / 127, LEAST_SCALE)
end

--- The `codes`, of the weights' shape, and the `scales`, which are at least `least` if that is given.
---@param layer table
---@param least? Tensor
---@return table
function M.of(layer, least)
  local weights = core.cast(layer.read(), "float32")
  local scales, column = scales_for(layer, weights), {}
  if least then
    scales = ts.maximum(scales, least)
  end
  for i = 1, weights.ndim do
    column[i] = i == layer.axis + 1 and -1 or 1
  end
  local codes = core.cast(ts.rint_(weights / core.reshape(scales, column)), "int8")
  return { codes = core.freeze(codes), scales = core.freeze(scales), bytes = codes.nbytes + scales.nbytes }
end

--- A table's rows are looked up as bytes, and only those are scaled.
---@param graph table
---@param node table
---@param layer table
function M.write_table(graph, node, layer)
  local coded, result, name = layer.coded, node.outputs[1], node.name
  local function cast_to(dtype)
    return { to = (proto.dtype_number(dtype)) }
  end
  coded.column = coded.column or core.reshape(coded.scales, { -1, 1 })
  node.inputs[1] = layers.weight(graph, layer, "int8", coded.codes)
  node.outputs[1] = graph:fresh(result .. "_int8")
  local rows = graph:node("Cast", node.outputs, cast_to("float32"), { name = name .. "_cast" })
  local column = layers.weight(graph, layer, "scale", coded.column)
  local scales = graph:node("Gather", { column, node.inputs[2] }, {}, { name = name .. "_scales" })
  rows = graph:node("Mul", { rows, scales }, {}, { name = name .. "_scaled" })
  if layer.dtype ~= "float32" then
    graph:node("Cast", { rows }, cast_to(layer.dtype), { name = name .. "_narrowed" })
  end
  graph.nodes[#graph.nodes].outputs[1] = result
end

return M
