-- Which of PyTorch's parameters a node reads, in a file of its newer exporter (`dynamo=True`).
--
-- That exporter makes one weight of all small tensors that are equal, be they parameters, buffers or constants. But
-- each node has a note of the call that it came from:
--
--   %layer_norm : ... = call_function[target=torch.ops.aten.layer_norm.default](args = (%x, [8], %p_n2_weight, ...
--
-- A parameter is called p_NAME there, a buffer b_NAME, and any other tensor of the module c_NAME. The graph has a note
-- with their real names. A weight's declaration says which of them it was, or what it was computed from.
local notes = require("tshell.onnx.write.notes")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")

local M = { CONSTANT = "a constant" }

local CALL, SCOPES = "pkg.torch.onnx.fx_node", "pkg.torch.onnx.name_scopes"
local SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
local ORIGINAL_NAME, FOLDED_FROM = "pkg.torch.onnx.original_node_name", "pkg.onnxscript.optimizer.folded_from"

local NORMS = text.set_of("BatchNormalization GroupNormalization InstanceNormalization LayerNormalization")
local PRODUCTS = text.set_of("Conv ConvTranspose Gemm")
local RECURRENT = text.set_of("GRU LSTM RNN")

-- Functions that take a weight and a bias, and may become several nodes.
local SPELT_OUT = text.set_of("linear group_norm layer_norm native_group_norm native_layer_norm")

-- Functions that only put elements in other places, so that training their result is training their argument.
local REARRANGING = text.set_of([[
  alias cat chunk clone concat contiguous flatten getitem numpy_t permute reshape select slice split split_with_sizes
  squeeze stack t transpose unbind unflatten unsqueeze view _unsafe_view
]])

local WEIGHT, BIAS, LAST_RECURRENT_WEIGHT = 2, 3, 4

local Notes = {}
Notes.__index = Notes

-- The `target` of a node's call, its `parameters` in order, whether it `has_buffer`, and the module that made it.
local function call_of(node)
  local note = notes.read(node.message, proto.NODE.NOTES, CALL)
  local target, arguments = (note or ""):match("%[target=([^%]]*)%](.*)")
  if not target then
    return nil
  end
  local call = { target = target:match("aten%.([%w_]+)") or target, parameters = {} }
  for name in arguments:gmatch("%%(p_[%w_]+)") do
    table.insert(call.parameters, name)
  end
  call.has_buffer = arguments:find("%%[bc]_") ~= nil
  call.module = (notes.read(node.message, proto.NODE.NOTES, SCOPES) or ""):match("^(.*),") or ""
  return call
end

-- A batch norm that is merged into the layer before it gives its note to that layer.
local function is_merged_norm(node, call)
  return call.target:find("batch_norm") ~= nil and PRODUCTS[node.op]
end

local function declaration(weight, key)
  return notes.read(weight.declared, proto.PORT.NOTES, key)
end

-- Whether the file says that no parameter went into a weight.
function Notes:is_declared_constant(name)
  local weight = self.graph.weights[name]
  local original, sources = declaration(weight, ORIGINAL_NAME), declaration(weight, FOLDED_FROM)
  if original then
    return not original:find("^p_")
  elseif not sources then
    return weight.declared ~= nil and (weight.shape == { 1 } or name:find("^val_%d+$") ~= nil)
  end
  for source in sources:gmatch("'([^']*)'") do
    if self.is_parameter[source] then
      return false
    end
  end
  return next(self.is_parameter) ~= nil
end

-- The call has no parameter itself, but may have been given a view of one, which the exporter has computed.
function Notes:owner_without_parameters(node, place, call)
  local name = node.inputs[place]
  if node.op == "InstanceNormalization" or node.op == "BatchNormalization" then
    return M.CONSTANT
  elseif call.has_buffer or self:is_declared_constant(name) then
    return M.CONSTANT
  elseif NORMS[node.op] and declaration(self.graph.weights[name], ORIGINAL_NAME) then
    return M.CONSTANT -- its ones are those of another layer
  end
  return ("%s %s %d"):format(call.module, node.op, place)
end

--- What a node reads at a place that holds a weight: p_NAME; M.CONSTANT; for a value that is computed from parameters,
--- a text that is the same for each call of the layer; or nil if the node has no note.
function Notes:owner(node, place)
  local call = self.calls[node]
  if not call then
    return nil
  end
  local parameters = call.parameters
  if is_merged_norm(node, call) then
    return ("%s %d"):format(call.module, place)
  elseif not parameters[1] then
    return self:owner_without_parameters(node, place, call)
  elseif node.op == "InstanceNormalization" and call.target:find("group_norm") then
    return M.CONSTANT -- the parameters come after it
  elseif RECURRENT[node.op] and place > LAST_RECURRENT_WEIGHT then
    return M.CONSTANT
  elseif (NORMS[node.op] or PRODUCTS[node.op]) and #parameters == 2 and place >= WEIGHT then
    return parameters[place - 1]
  end
  local own = self:own_parameter(node.inputs[place])
  local is_bias = node.op == "Add" or place == BIAS
  if SPELT_OUT[call.target] and #parameters == 2 and (is_bias or node.op == "MatMul" or node.op == "Mul") then
    return parameters[is_bias and 2 or 1]
  elseif #parameters == 1 and place ~= BIAS then
    return parameters[1]
  elseif own and text.set_of(table.concat(parameters, " "))[own] then
    return own
  end
  return ("%s %s %d"):format(table.concat(parameters, " "), node.op, place)
end

--- The p_NAME that a weight is named for, or nil.
function Notes:own_parameter(name)
  return declaration(self.graph.weights[name], ORIGINAL_NAME)
end

--- The name that PyTorch has for p_NAME, or nil.
function Notes:real_name(owner)
  return self.names[owner]
end

-- A value is named for its function, as `exp` or `view_2`. A `val_N` is a step or a setting within one function.
local function is_rearranged(name)
  local made_by = name:gsub("_%d+$", ""):lower()
  return made_by == "val" or REARRANGING[made_by] ~= nil
end

-- The real names of the parameters that a weight was computed from, as by `p.exp()`, unless it just rearranges them.
function Notes:folded_into(name)
  local weight, parameters = self.graph.weights[name], {}
  local is_computed = not is_rearranged(name)
  for source in (declaration(weight, FOLDED_FROM) or ""):gmatch("'([^']*)'") do
    if self.is_parameter[source] then
      table.insert(parameters, source)
    elseif not is_rearranged(source) then
      is_computed = true
    end
  end
  if is_computed and weight.dtype:find("float") and not self.is_parameter[name] then
    return parameters
  end
  return {}
end

--- The real names of the parameters that the exporter has left out or merged into others, as it does with a bias of
--- zeros, a batch norm, and a function of parameters alone. They would be trained otherwise in PyTorch.
function Notes:lost_parameters()
  local is_lost, is_read = {}, {}
  for node, call in pairs(self.calls) do
    local has_weights = false
    for place, name in ipairs(node.inputs) do
      local owner = self.graph.weights[name] and self:owner(node, place)
      for parameter in (owner or ""):gmatch("p_[%w_]+") do
        is_read[parameter] = true
      end
      has_weights = has_weights or self.graph.weights[name] ~= nil
    end
    for _, parameter in ipairs(has_weights and call.parameters or {}) do
      is_lost[parameter] = true
    end
  end
  local names, is_stood_for = {}, {}
  for parameter in pairs(is_read) do
    local name = self.names[parameter]
    if name and not self.graph.weights[name] then
      is_stood_for[name] = true -- its layer reads it in another layout
    end
  end
  for parameter in pairs(is_lost) do
    if not is_read[parameter] and self.names[parameter] and not self.graph.weights[self.names[parameter]] then
      names[self.names[parameter]] = true
    end
  end
  for name in pairs(self.graph.weights) do
    for _, parameter in ipairs(self:folded_into(name)) do
      if not is_stood_for[parameter] then
        names[parameter] = true
      end
    end
  end
  return text.sorted_keys(names)
end

--- The notes of the outermost graph.
---@param graph table
---@return table
function M.of(graph)
  local self = setmetatable({ graph = graph, calls = {}, names = {}, is_parameter = {} }, Notes)
  for _, node in ipairs(graph.nodes) do
    self.calls[node] = call_of(node)
  end
  local signature = notes.read(graph.message, proto.GRAPH.NOTES, SIGNATURE) or ""
  for parameter, name in signature:gmatch("\n(p_[%w_]+): PARAMETER target='([^'\n]*)'") do
    self.names[parameter] = name
    self.is_parameter[name] = true
  end
  return self
end

return M
