-- A model that computes in float16, with casts wherever that meets float32.
--
-- A value keeps its name, so that the two models can be compared. Where something outside the nodes knows
-- it by that name (the caller, or a subgraph), the name stays with float32.
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")
local ts = require("tshell")
local types_of = require("tshell.onnx.write.types")

local GRAPH, NODE, ATTRIBUTE = proto.GRAPH, proto.NODE, proto.ATTRIBUTE
local SINGLE, HALF, LARGEST, SMALLEST = "float32", "float16", 65504, 2 ^ -24

-- Operators that take float16 for all their floats, or for so many first inputs. Others stay in float32.
local CONVERTS = { Resize = 1, Upsample = 1, Dropout = 1 }
for op in
  ([[Abs Add ArgMax ArgMin Attention AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
  ConstantOfShape Conv ConvTranspose Cos DepthToSpace Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather
  GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization GRU
  HardSigmoid HardSwish Identity InstanceNormalization IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log
  LogSoftmax LRN LSTM MatMul Max MaxPool Mean Min Mish Mul Neg Pad Pow PRelu Reciprocal ReduceL1 ReduceL2 ReduceMax
  ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu Reshape RMSNormalization RNN RotaryEmbedding ScatterElements
  ScatterND Selu Shape Sigmoid Sin Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh
  Tile Transpose Trilu Unsqueeze Where]]):gmatch("%S+")
do
  CONVERTS[op] = math.huge
end

local function cast(input, output, dtype)
  return proto.node("Cast", { input }, output, { to = (proto.dtype_number(dtype)) })
end

local Conversion = {}
Conversion.__index = Conversion

-- A lone number that would vanish is an epsilon.
function Conversion:halved(name, x)
  local finite = ts.where(x:isinf(), x, x:clip(-LARGEST, LARGEST))
  if x.size > 0 and ts.any(finite:not_equal(x):logical_and(x:greater(-1e30))) == true then
    table.insert(self.clipped, name)
  end
  return (x.size == 1 and ts.where(x:abs():less(SMALLEST), x:sign() * SMALLEST, finite) or finite):astype(HALF)
end

function Conversion:is_single(name)
  return name ~= "" and self.types:of(name) == SINGLE
end

function Conversion:constant(name)
  local node = self.graph.producers[name]
  local value = node and node.op == "Constant" and node.attributes.value
  return core.is_tensor(value) and value or not self.outside[name] and self.model.weights[name] or nil
end

--- The name under which a float32 value of the source can be had in a dtype.
function Conversion:version(name, dtype)
  local versions = self.versions[name] or { [SINGLE] = name }
  self.versions[name] = versions
  if not versions[dtype] then
    versions[dtype] = self.fresh(("%s_%s"):format(name, dtype))
    if dtype == HALF and self:constant(name) then
      self.halves[name] = versions[dtype]
    else
      local source = versions[dtype == HALF and SINGLE or HALF]
      table.insert(self.nodes, cast(source, versions[dtype], dtype))
    end
  end
  self.read[versions[dtype]] = true
  return versions[dtype]
end

local function attribute_named(message, name)
  for _, attribute in ipairs(message:children(NODE.ATTRIBUTES)) do
    if attribute:text(ATTRIBUTE.NAME) == name then
      return attribute
    end
  end
end

-- Some say in an attribute what they make. Gives whether the node can make float16.
function Conversion:retype(node, message)
  if node.op:find("^Cast") and not self:is_single(node.outputs[1]) then
    local versions = self.versions[node.inputs[1]] -- float32 is not rounded on its way to another dtype
    return versions and not versions[SINGLE]
  elseif node.op == "Cast" then
    return node.attributes.to and attribute_named(message, "to"):set(ATTRIBUTE.INT, (proto.dtype_number(HALF)))
  elseif node.op == "ConstantOfShape" and self:is_single(node.outputs[1]) then
    local value = core.is_tensor(node.attributes.value) and node.attributes.value
    return value
      and attribute_named(message, "value"):set(ATTRIBUTE.TENSOR, proto.tensor(nil, self:halved(node.name, value)))
  end
  return node.op ~= "Constant"
end

-- Sizes are sometimes worked out in floats, which must stay exact.
function Conversion:counts(node)
  local counting = node.op == "Shape" or node.op == "Size"
  for _, name in ipairs(node.inputs) do
    if not counting and name ~= "" and not self.counted[name] and not self:constant(name) then
      return false
    end
  end
  for _, name in ipairs(node.inputs) do
    counting = counting or self.counted[name]
  end
  for _, name in ipairs(counting and node.op ~= "ConstantOfShape" and node.op ~= "Expand" and node.outputs or {}) do
    self.counted[name] = true
  end
  return self.counted[node.outputs[1]]
end

function Conversion:can_convert(node)
  local measures = node.op == "Shape" or node.op == "Size"
  local can = (not self:counts(node) or measures) and node.domain == "" and CONVERTS[node.op] and not self.kept[node]
  for i, name in ipairs(can and { node.outputs[1], table.unpack(node.inputs) } or {}) do
    can = can
      and (name == "" or self.types:of(name))
      and not (node.op == "LayerNormalization" and i == 1 and node.outputs[2])
  end
  return can
end

function Conversion:add(node, message)
  local converts = self:can_convert(node) and self:retype(node, message) and CONVERTS[node.op] or 0
  local inputs, outputs, casts = { table.unpack(node.inputs) }, { table.unpack(node.outputs) }, {}
  for i, name in ipairs(graphs.reads(node)) do
    local version = self:is_single(name) and self:version(name, i <= converts and HALF or SINGLE)
    inputs[i] = inputs[i] and (version or name)
  end
  for i, name in ipairs(converts > 0 and node.outputs or {}) do
    if self:is_single(name) then
      outputs[i] = self.outside[name] and self.fresh(name .. "_" .. HALF) or name
      self.versions[name] = { [HALF] = outputs[i], [SINGLE] = self.outside[name] and name }
      casts[#casts + 1] = self.outside[name]
        and cast(outputs[i], name, SINGLE):set(NODE.NAME, self.fresh(name .. "_cast"))
    end
  end
  table.insert(self.nodes, message:set_all(NODE.INPUTS, inputs):set_all(NODE.OUTPUTS, outputs))
  table.move(casts, 1, #casts, #self.nodes + 1, self.nodes)
end

-- A constant that is no longer read in float32 gives up its name. One that stays an input may be fed, so is cast.
function Conversion:add_weights(graph)
  local renamed, weights, nodes = {}, {}, {}
  for _, name in ipairs(text.sorted_keys(self.halves)) do
    renamed[self.halves[name]] = not (self.read[name] or self.outside[name]) and name or nil
    if self.can_feed_weights and self.model.optional_inputs[name] and not renamed[self.halves[name]] then
      table.insert(nodes, cast(name, self.halves[name], HALF))
    else
      local x = self:halved(name, self:constant(name))
      table.insert(weights, proto.tensor(renamed[self.halves[name]] or self.halves[name], x))
    end
  end
  local function is_replaced(name)
    return renamed[self.halves[name] or ""] ~= nil
  end
  for _, node in ipairs(self.nodes) do
    local inputs = node:all(NODE.INPUTS)
    for i, name in ipairs(inputs) do
      inputs[i] = renamed[name] or name
    end
    nodes[#nodes + 1] = not is_replaced(node:text(NODE.OUTPUTS)) and node:set_all(NODE.INPUTS, inputs) or nil
  end
  graph:set_all(GRAPH.NODES, nodes):filter(GRAPH.WEIGHTS, function(tensor)
    return not is_replaced(tensor:text(proto.TENSOR.NAME))
  end)
  graph:filter(GRAPH.SPARSE, function(sparse)
    return not is_replaced(sparse:child(proto.SPARSE.VALUES):text(proto.TENSOR.NAME))
  end)
  graph:add_all(GRAPH.WEIGHTS, weights):filter(GRAPH.INPUTS, function(port)
    return not is_replaced(port:text(proto.PORT.NAME))
  end)
end

local function known_outside(graph)
  local names = {}
  for _, node in ipairs({ { captures = graph.outputs }, table.unpack(graph.nodes) }) do
    for _, name in ipairs(node.captures) do
      names[name] = true
    end
  end
  return names
end

---@param m table
---@param options table `keep`, `sample`
---@return table
return function(m, options)
  local file, graph = proto.open(m)
  local self = { model = m, graph = graphs.get(m), types = types_of.new(m, options.sample), fresh = proto.namer(m) }
  local keeps_none = not options.keep or type(options.keep) == "table" and not next(options.keep)
  self.kept, self.outside = keeps_none and {} or find.set_of(m, options.keep), known_outside(self.graph)
  self.nodes, self.versions, self.halves, self.read, self.counted, self.clipped = {}, {}, {}, {}, {}, {}
  -- Before IR version 4, every weight had to be an input too.
  local version = file:get(proto.MODEL.IR_VERSION) or 0
  self.can_feed_weights = version >= 4
  local messages = proto.node_messages(graph, self.graph.nodes)
  for _, node in ipairs(self.graph.nodes) do
    setmetatable(self, Conversion):add(node, messages[node])
  end
  self:add_weights(graph:set(GRAPH.INNER))
  if self.clipped[1] then
    core.notice(
      text.printable(
        ("constants were clipped to float16's range: %s"):format(text.shorten(table.concat(self.clipped, ", "), 200))
      )
    )
  end
  return proto.derive(m, file:set(proto.MODEL.IR_VERSION, math.max(version, 4)))
end
