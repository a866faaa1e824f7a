-- The layers of a model: the nodes that multiply by weights, and those that look up rows of a large table.
--
-- A layer has the `name` and the `op` of its node; its `key`, which is that node's output; its `input`; the `shape`,
-- `dtype` and `bytes` of its weights, which `read()` gives; and the `axis` of those that runs over its outputs.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local LEAST_TABLE = 1 << 16

local function permuted(shape, order)
  local new = {}
  for i = 1, #shape do
    new[i] = shape[order and order[i] + 1 or #shape + 1 - i]
  end
  return new
end

local PASSING = text.set_of("Cast Identity Reshape Transpose")

local function reshaped(found, target)
  local shape, read = target and core.totable(core.flatten(target.read())), found.read
  if not shape then
    return nil
  end
  for i, length in ipairs(shape) do
    shape[i] = length == 0 and found.shape[i] or length
  end
  found.shape = core.reshape(core.zeros(found.shape, "bool", "meta"), shape).shape:totable()
  found.is_reshaped = true
  function found.read()
    return core.reshape(read(), shape)
  end
  return found
end

-- A weight may be stored transposed, or in another shape, or in another dtype. Nothing is read until it is needed.
local function weights_named(graph, name, context)
  local weight, node = graph:find_weight(name), context.makers[name]
  if weight and not context.is_fed[name] then
    local function read()
      return weight.tensor or weight.read()
    end
    local bytes = select(2, core.dtype_info(weight.dtype)) * core.zeros(weight.shape, "bool", "meta").size
    return { stored = name, shape = weight.shape:totable(), dtype = weight.dtype, read = read, bytes = bytes }
  elseif not node or node.domain ~= "" then
    return nil
  elseif node.op == "Constant" then
    local x = builder.value_of_constant(node)
    local function read()
      return x
    end
    return x and { stored = name, shape = x.shape:totable(), dtype = x.dtype, read = read, bytes = x.nbytes }
  end
  local found = PASSING[node.op] and weights_named(graph, node.inputs[1], context)
  local read = found and found.read
  if found and node.op == "Transpose" then
    found.shape = permuted(found.shape, node.attributes.perm)
    if not node.attributes.perm or node.attributes.perm[1] ~= 0 then
      found.is_transposed = not found.is_transposed
    end
    function found.read()
      return core.transpose(read(), node.attributes.perm)
    end
  elseif found and node.op == "Reshape" then
    return reshaped(found, weights_named(graph, node.inputs[2] or "", context))
  elseif found and node.op == "Cast" then
    local dtype = core.dtype_of_onnx(node.attributes.to)
    found.dtype = dtype
    function found.read()
      return core.cast(read(), dtype)
    end
  end
  return found or nil
end

local function output_axis(node, shape)
  local a = node.attributes
  if node.op == "Conv" then
    return 0
  elseif node.op == "ConvTranspose" then
    return (a.group or 1) == 1 and 1 or nil
  elseif node.op == "Gemm" then
    return a.transB == 1 and 0 or 1
  elseif #shape == 2 then
    return node.op == "Gather" and 0 or 1
  end
end

local KINDS = text.set_of("Conv ConvTranspose Gemm MatMul Gather")

local function layer_of(graph, node, context)
  local is_table = node.op == "Gather"
  local layer = node.domain == "" and KINDS[node.op] and weights_named(graph, node.inputs[is_table and 1 or 2], context)
  if not layer or not layer.dtype:find("float") or layer.bytes == 0 then
    return nil
  elseif is_table and (#layer.shape ~= 2 or (node.attributes.axis or 0) ~= 0) then
    return nil
  elseif is_table and layer.shape[1] * layer.shape[2] < LEAST_TABLE then
    return nil
  end
  layer.name = node.name
  layer.op = node.op
  layer.node = node
  layer.key = node.outputs[1]
  layer.input = node.inputs[is_table and 2 or 1]
  layer.weights = node.inputs[is_table and 1 or 2]
  layer.axis = output_axis(node, layer.shape)
  layer.graph = graph
  layer.is_inner = graph.parent ~= nil
  local read = layer.read
  function layer.read()
    local x = core.to(read(), "cpu")
    if not (x:max() < math.huge and x:min() > -math.huge) then
      text.fail("%s: the weights of node '%s' hold NaN or an infinity", graph.root.origin.path, node.name)
    end
    return x
  end
  return layer
end

--- In running order. Every name in the model must be its own.
---@param root table
---@return table[]
function M.find(root)
  local context, layers = { makers = {}, is_fed = {} }, {}
  root:each_graph(function(graph)
    for _, port in ipairs(graph.inputs) do
      context.is_fed[port.name] = true
    end
    for _, node in ipairs(graph.nodes) do
      context.makers[node.outputs[1] or ""] = node
      layers[#layers + 1] = layer_of(graph, node, context)
    end
  end)
  return layers
end

--- Calls `action(graph, node, layer)` for each of the layers in a copy of the graph that they were found in.
---@param root table
---@param layers table[]
---@param action function
function M.each(root, layers, action)
  local by_key = {}
  for _, layer in ipairs(layers) do
    by_key[layer.key] = layer
  end
  root:each_graph(function(graph)
    for i = 1, #graph.nodes do
      local layer = by_key[graph.nodes[i].outputs[1]]
      if layer then
        action(graph, graph.nodes[i], layer)
      end
    end
  end)
end

--- The name of a tensor that is made of a layer's weights. Layers that have the same ones share it.
---@param graph table
---@param layer table
---@param role string
---@param x Tensor
---@return string
function M.weight(graph, layer, role, x)
  local root = graph.root
  root.stored = root.stored or {}
  root.stored[x] = root.stored[x] or root:weight(layer.stored .. "_" .. role, x)
  return root.stored[x]
end

return M
