-- What a family builds its graph with.
--
-- A family is a function that calls layers on a `net`, as a PyTorch module's forward would. Nothing is computed: each
-- call adds ONNX nodes, and gives a value that stands for their result. Values take + - * /. Weights are found in the
-- checkpoint by name, and stay mapped. `net:at("encoder.layer", 3)` is the same graph seen from within that name, both
-- for finding weights and for naming nodes. All arithmetic is float32, whatever the weights are stored as.
local builder = require("tshell.onnx.write.builder")
local copies = require("tshell.onnx.write.copies")
local core = require("tshell.core")
local json = require("tshell.base.json")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local Network = {}
Network.__index = Network

local Value = {}

for event, op in pairs({ __add = "Add", __sub = "Sub", __mul = "Mul", __div = "Div" }) do
  Value[event] = function(a, b)
    local later = a
    if type(a) == "number" or type(b) ~= "number" and b.age > a.age then
      later = b
    end
    return later.net:op(op, { a, b })
  end
end

-- `whole` is what all views of one graph share.
local function value_of(net, name)
  net.whole.age = net.whole.age + 1
  return setmetatable({ net = net, name = name, age = net.whole.age }, Value)
end

--- An empty graph.
---@param model table its `checkpoint`, its `config` and the `nulls` in that, and the sets `used` and `understood`
---@return table
function M.new(model)
  local whole = { graph = builder.new(), model = model, age = 0, weights = {}, constants = {}, renamed = {} }
  whole.caches = {} -- outputs that come after the others
  return setmetatable({ whole = whole, prefix = "", checkpoint = model.checkpoint }, Network)
end

--- Another graph over the same weights, which becomes `m.encoder`.
function Network:encoder()
  self.whole.encoder = M.new(self.whole.model)
  return self.whole.encoder
end

function Network:at(...)
  local prefix = self.prefix .. table.concat({ ... }, ".") .. "."
  return setmetatable({ whole = self.whole, prefix = prefix, checkpoint = self.checkpoint }, Network)
end

--- The same, if any weight lies within that name. A checkpoint without a head has no name for its body.
function Network:body(name)
  for weight in pairs(self.checkpoint.names) do
    if weight:sub(1, #name + 1) == name .. "." then
      return self:at(name)
    end
  end
  return self
end

-- Settings

local function fits(value, default)
  if math.type(default) == "integer" then
    return math.type(value) == "integer" and value >= 0
  end
  return default == false or type(value) == type(default)
end

--- Those settings of config.json, each with its default, whose type it must have. A default of false allows any.
function Network:settings(defaults)
  local model = self.whole.model
  local settings = {}
  for name, default in pairs(defaults) do
    local value = model.config[name]
    if value == nil then
      value = default
    elseif not fits(value, default) then
      refuse("config.json: %s cannot be %s", name, json.encode(value))
    end
    settings[name] = value
    model.understood[name] = true
  end
  return settings
end

--- Whether a setting is null, which for a few is not the same as absent.
function Network:is_null(name)
  return self.whole.model.nulls[name] == true
end

--- Refuses the model unless each of those settings is absent or has that value.
function Network:require(values)
  local model = self.whole.model
  for _, name in ipairs(text.sorted_keys(values)) do
    local value = model.config[name]
    if value ~= nil and value ~= values[name] then
      refuse("its setting %s = %s is not supported", name, text.printable(json.encode(value)))
    end
    model.understood[name] = true
  end
end

--- The entry of `heads` for the end of the model's class, such as "ForCausalLM". `usual` serves if that is not told.
function Network:head(heads, usual)
  local class = (self.whole.model.config.architectures or {})[1] or usual
  local ending = class:match("For%u%w*$") or class:match("LMHeadModel$") or class:match("Model$")
  return heads[ending] or refuse("its architecture '%s' is not supported", text.printable(class))
end

--- Says that weights whose names match those patterns are not needed.
function Network:ignore(...)
  for name in pairs(self.checkpoint.names) do
    for _, pattern in ipairs({ ... }) do
      if name:find(pattern) then
        self.whole.model.used[name] = true
      end
    end
  end
end

-- Nodes

-- A Lua number is float32, and a list is int64, as shapes and axes are.
local function name_of(net, input)
  if getmetatable(input) == Value then
    return input.name
  elseif not input then
    return input
  elseif core.is_tensor(input) then
    local name = net.whole.graph:weight(net.prefix:gsub("%.$", "/") .. "constant", input)
    copies.mark_constant(net.whole.graph, name)
    return name
  end
  local constants = net.whole.constants
  local key = type(input) == "number" and ("%.9g"):format(input) or "[" .. table.concat(input, ",") .. "]"
  constants[key] = constants[key]
    or net.whole.graph:weight(key, core.tensor(input, type(input) == "number" and "float32" or "int64", "cpu"))
  return constants[key]
end

--- A node of any operator, such as "Relu" or "com.microsoft.FastGelu". Gives `count` values, by default one.
function Network:op(op, inputs, attributes, count)
  local graph = self.whole.graph
  local domain, bare = op:match("^(.*)%.([^.]*)$")
  local names = {}
  for i, input in ipairs(inputs) do
    names[i] = name_of(self, input)
  end
  local wish = self.prefix:gsub("%.$", "/") .. (bare or op)
  local results = { graph:node(bare or op, names, attributes, { name = wish, domain = domain, outputs = count or 1 }) }
  for i, name in ipairs(results) do
    results[i] = value_of(self, name)
  end
  return table.unpack(results)
end

function Network:input(name, dtype, shape)
  self.whole.graph:input(name, dtype, shape)
  return value_of(self, name)
end

--- Gives a value a name that users can ask for.
function Network:name(name, value)
  if self.whole.renamed[value.name] then
    value = self:op("Identity", { value })
  end
  self.whole.renamed[value.name] = name
  return value
end

function Network:output(name, value, shape)
  if self.whole.renamed[value.name] ~= name then
    value = self:name(name, value)
  end
  self.whole.graph:output(value.name, "float32", shape)
  return value
end

function Network:cast(x, dtype)
  return self:op("Cast", { x }, { to = (core.onnx_dtype(dtype)) })
end

--- The length of an axis, as a vector of one.
function Network:length(x, axis)
  return self:op("Shape", { x }, { start = axis, ["end"] = axis + 1 })
end

--- 0, 1, ... up to a length.
function Network:range(length)
  local zero, one = core.tensor(0, "int64", "cpu"), core.tensor(1, "int64", "cpu")
  return self:op("Range", { zero, self:op("Squeeze", { length }), one })
end

--- The entry at a place of an axis, without that axis.
function Network:pick(x, axis, place)
  return self:op("Gather", { x, core.tensor(place, "int64", "cpu") }, { axis = axis })
end

-- Weights

-- Checkpoints that came from TensorFlow have other names for the weights of a norm.
local function stored_name(net, name)
  local full = net.prefix .. name
  for _, candidate in ipairs({ full, (full:gsub("Norm%.weight$", "Norm.gamma"):gsub("Norm%.bias$", "Norm.beta")) }) do
    if net.checkpoint.names[candidate] then
      return candidate
    end
  end
end

function Network:has(name)
  return stored_name(self, name) ~= nil
end

local FLOATS = text.set_of("float16 bfloat16 float32 float64")

-- What the checkpoint has, with its `value` in the graph.
local function stored(net, name)
  local full = stored_name(net, name) or refuse("its weights lack '%s'", text.printable(net.prefix .. name))
  local weights = net.whole.weights
  if not weights[full] then
    local entry = net.checkpoint.get(full)
    if entry.tensor and not FLOATS[entry.tensor.dtype] then
      refuse("its weight '%s' is %s, and only floats are supported", text.printable(full), entry.tensor.dtype)
    end
    entry.value = value_of(net, net.whole.graph:weight(full, entry.tensor or entry.blocks))
    weights[full] = entry
    net.whole.model.used[full] = true
  end
  return weights[full]
end

--- A weight's shape, as a list.
function Network:shape_of(name)
  return stored(self, name).shape
end

local function widened(net, x, entry)
  return entry.tensor.dtype == "float32" and x or net:cast(x, "float32")
end

function Network:weight(name)
  local entry = stored(self, name)
  if entry.blocks then
    return self:op("tshell.GatherPacked", { entry.value, self:range({ entry.shape[1] }) }, { format = entry.format })
  end
  return widened(self, entry.value, entry)
end

--- The same for one that is stored with the parameters, but is not trained.
function Network:fixed_weight(name)
  copies.mark_constant(self.whole.graph, stored(self, name).value.name)
  return self:weight(name)
end

local function bias_of(layer)
  return layer:has("bias") and layer:weight("bias")
end

-- Layers. Each takes the name that its weights lie within, and has a bias if the checkpoint has.

function Network:embedding(name, ids)
  local layer = self:at(name)
  local entry = stored(layer, "weight")
  if entry.blocks then
    return layer:op("tshell.GatherPacked", { entry.value, ids }, { format = entry.format })
  end
  return widened(layer, layer:op("Gather", { entry.value, ids }), entry)
end

-- Packed weights multiply activations that are rounded to 8 bits, as in llama.cpp.
local INT8_ACTIVATIONS = 4

--- As PyTorch's, whose weight is (out, in). With `is_transposed` that is (in, out).
function Network:linear(name, x, is_transposed)
  local layer = self:at(name)
  local entry = stored(layer, "weight")
  local y
  if entry.blocks then
    local attributes = { format = entry.format, accuracy_level = INT8_ACTIVATIONS }
    y = layer:op("tshell.MatMulPacked", { x, entry.value }, attributes)
  else
    local weight = is_transposed and entry.value or layer:op("Transpose", { entry.value }, { perm = { 1, 0 } })
    y = layer:op("MatMul", { x, widened(layer, weight, entry) })
  end
  local bias = bias_of(layer)
  return bias and layer:op("Add", { y, bias }) or y
end

function Network:layer_norm(name, x, eps)
  local layer = self:at(name)
  return layer:op("LayerNormalization", { x, layer:weight("weight"), bias_of(layer) or nil }, { epsilon = eps + 0.0 })
end

local FIRST_OPSET_WITH_RMS_NORM = 23

function Network:rms_norm(name, x, eps)
  local layer = self:at(name)
  self.whole.graph.opsets[""] = FIRST_OPSET_WITH_RMS_NORM
  return layer:op("RMSNormalization", { x, layer:weight("weight") }, { epsilon = eps + 0.0, axis = -1 })
end

function Network:batch_norm(name, x, eps)
  local layer = self:at(name)
  local inputs = { x }
  for _, part in ipairs({ "weight", "bias", "running_mean", "running_var" }) do
    table.insert(inputs, layer:weight(part))
  end
  return layer:op("BatchNormalization", inputs, { epsilon = eps + 0.0 })
end

--- Over one axis or two, as its weight tells. `stride` and `padding` are the same on each.
function Network:conv(name, x, stride, padding)
  local layer = self:at(name)
  local shape = layer:shape_of("weight")
  local attributes = { strides = {}, pads = {}, kernel_shape = { table.unpack(shape, 3) } }
  for axis = 1, #shape - 2 do
    attributes.strides[axis] = type(stride) == "table" and stride[axis] or stride
    table.insert(attributes.pads, padding)
    table.insert(attributes.pads, padding)
  end
  return layer:op("Conv", { x, layer:weight("weight"), bias_of(layer) or nil }, attributes)
end

local TANH_GELU = { "Gelu", { approximate = "tanh" } }

local ACTIVATIONS = {
  gelu = { "Gelu" }, gelu_python = { "Gelu" }, gelu_new = TANH_GELU, gelu_fast = TANH_GELU,
  gelu_pytorch_tanh = TANH_GELU, relu = { "Relu" }, tanh = { "Tanh" }, sigmoid = { "Sigmoid" }, linear = { "Identity" },
}

--- By the name that transformers has for it, which is the value of that `setting`.
function Network:activation(name, x, setting)
  if name == "silu" or name == "swish" then
    return x * self:op("Sigmoid", { x })
  elseif name == "quick_gelu" then
    return x * self:op("Sigmoid", { x * 1.702 })
  elseif not ACTIVATIONS[name] then
    refuse("its setting %s = %s is not supported", setting or "hidden_act", text.quote(name))
  end
  return self:op(ACTIVATIONS[name][1], { x }, ACTIVATIONS[name][2])
end

for name, layer in pairs(require("tshell.pretrained.attention")) do
  Network[name] = layer
end

--- The model that has been built.
---@param net table
---@param path string
---@param options table those of an ONNX file
---@return table
function M.finish(net, path, options)
  local graph = net.whole.graph
  for _, cache in ipairs(net.whole.caches) do
    net:output(table.unpack(cache))
  end
  if #graph.outputs == 0 then
    refuse("its family gives no output: call net:output")
  end
  graph:rename(net.whole.renamed)
  local m = graph:model(path, options)
  require("tshell.onnx.private").facts(m).added = nil -- they are all the files' own
  return m
end

return M
