-- A model with other sizes, or other weights.
local core = require("tshell.core")
local example = require("tshell.onnx.example")
local nearest = require("tshell.onnx.look.nearest")
local private = require("tshell.onnx.private")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")
local values = require("tshell.onnx.values")

local M = {}

local GRAPH, TENSOR, TYPE = proto.GRAPH, proto.TENSOR, proto.TYPE

local function fix_port(port, lengths, is_input)
  local tensor = proto.tensor_type(port)
  local shape = tensor and tensor:child(TYPE.SHAPE)
  for i, dim in ipairs(shape and shape:children(TYPE.DIM) or {}) do
    local place = ("%s:%d"):format(port:text(proto.PORT.NAME), i - 1)
    local length = is_input and lengths[place] or lengths[dim:text(TYPE.SYMBOL) or ""]
    if length then
      dim:set(TYPE.SYMBOL):set(TYPE.LENGTH, length)
    end
  end
end

---@param m table
---@param sizes table
---@return table
function M.with_sizes(m, sizes)
  local lengths, open = example.sizes(m, sizes)
  for _, name in ipairs(open) do
    lengths[name] = nil
  end
  if not next(lengths) then
    text.fail("%s: none of its inputs has such a size", m.path)
  end
  local file, graph = proto.open(m)
  for _, number in ipairs({ GRAPH.INPUTS, GRAPH.OUTPUTS, GRAPH.INNER }) do
    for _, port in ipairs(graph:children(number)) do
      fix_port(port, lengths, number == GRAPH.INPUTS)
    end
  end
  return proto.derive(m, file)
end

local function like_weight(m, name, value)
  local weights = private.facts(m).weights
  local old = weights[name]
    or text.fail("%s: there is no weight '%s'%s", m.path, name, nearest(tostring(name), text.sorted_keys(weights)))
  local x = core.is_tensor(value) and value
    or getmetatable(value) and values.read(value)
    or values.in_dtype(value, old.dtype)
  if x.shape ~= old.shape or x.dtype ~= old.dtype and not (x.dtype:find("float") and old.dtype:find("float")) then
    text.fail("%s: weight '%s' is %s %s, not %s", m.path, name, old.dtype, old.shape, values.describe(x))
  end
  return x:astype(old.dtype)
end

---@param m table
---@param weights table
---@return table
function M.with_weights(m, weights)
  local file, graph = proto.open(m)
  local stored, places = graph:children(GRAPH.WEIGHTS), {}
  for i, tensor in ipairs(stored) do
    places[tensor:text(TENSOR.NAME)] = i
  end
  for _, name in
    ipairs(text.sorted_keys(type(weights) == "table" and weights or text.fail("expected a table of name = tensor")))
  do
    local tensor = proto.tensor(name, like_weight(m, name, weights[name]))
    for _, field in ipairs(stored[places[name]] or {}) do
      tensor[#tensor + 1] = (field[1] == TENSOR.NOTE or field[1] > TENSOR.LOCATION) and field or nil
    end
    stored[places[name] or #stored + 1] = tensor
  end
  graph:set_all(GRAPH.WEIGHTS, stored):filter(GRAPH.SPARSE, function(sparse)
    return weights[sparse:child(proto.SPARSE.VALUES):text(TENSOR.NAME)] == nil
  end)
  return proto.derive(m, file)
end

return M
