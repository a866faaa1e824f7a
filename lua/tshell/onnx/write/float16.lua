-- A model that computes in float16, with casts wherever that meets float32.
--
-- A value keeps its name, so that the two models can be compared. Where something outside the nodes knows
-- it by that name (the caller, a subgraph, or the node around one), the name stays with float32.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local dtypes = require("tshell.onnx.write.dtypes")
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local proto = require("tshell.onnx.write.proto")
local ranges = require("tshell.onnx.debug.ranges")
local samples = require("tshell.onnx.samples")
local text = require("tshell.base.text")
local ts = require("tshell")
local types_of = require("tshell.onnx.write.types")

local SINGLE, HALF = "float32", "float16"
local LARGEST, SMALLEST = 65504, 2 ^ -24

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

-- Of one graph. `versions` has, for a float32 value of the source, the names under which it can be had in each dtype.
local Conversion = {}
Conversion.__index = Conversion

function Conversion:cast(input, output, dtype)
  self.graph:node("Cast", { input }, { to = (proto.dtype_number(dtype)) }, { name = output, outputs = { output } })
end

-- A lone number that would vanish is an epsilon.
function Conversion:halved(name, x)
  local finite = ts.where(x:isinf(), x, x:clip(-LARGEST, LARGEST))
  if x.size > 0 and ts.any(finite:not_equal(x):logical_and(x:greater(-1e30))) == true then
    table.insert(self.shared.clipped, name)
  end
  if x.size == 1 then
    finite = ts.where(x:abs():less(SMALLEST), x:sign() * SMALLEST, finite)
  end
  return finite:astype(HALF)
end

function Conversion:is_single(name)
  return self.dtypes[name] == SINGLE
end

-- The conversion of the graph that has this constant.
function Conversion:owner_of_constant(name)
  if self.constants[name] then
    return self
  end
  return self.outer and self.outer:owner_of_constant(name)
end

function Conversion:half_of_constant(name)
  if not self.halves[name] then
    local constant = self.constants[name]
    local x = core.is_tensor(constant) and constant or self.graph:constant(name)
    self.halves[name] = self.graph:weight(name .. "_" .. HALF, self:halved(name, x))
    self.graph.weights[self.halves[name]].is_frozen = self.graph:is_frozen(name)
  end
  return self.halves[name]
end

--- The name under which a float32 value of the source can be had in a dtype.
function Conversion:version(name, dtype)
  local owner = self:owner_of_constant(name)
  if owner then
    return dtype == HALF and owner:half_of_constant(name) or name
  end
  local versions = self.versions[name] or { [SINGLE] = name }
  self.versions[name] = versions
  if not versions[dtype] then
    versions[dtype] = self.graph:fresh(("%s_%s"):format(name, dtype))
    self:cast(versions[dtype == HALF and SINGLE or HALF], versions[dtype], dtype)
  end
  return versions[dtype]
end

-- Some say in an attribute what they make. Gives whether the node can take float16.
function Conversion:retype(node)
  local makes_single = self:is_single(node.outputs[1])
  if node.op:find("^Cast") and not makes_single then
    local versions = self.versions[node.inputs[1]] -- float32 is not rounded on its way to another dtype
    return versions and not versions[SINGLE]
  elseif node.op == "Cast" then
    node.attributes.to = proto.dtype_number(HALF)
  elseif node.op == "ConstantOfShape" and makes_single then
    local value = node.attributes.value or ts.zeros({ 1 })
    node.attributes.value = self:halved(node.name, value)
  end
  return node.op ~= "Constant"
end

-- Sizes are sometimes worked out in floats, which must stay exact.
function Conversion:note_counting(node)
  local is_counting = false
  for _, name in ipairs(node.inputs) do
    if name ~= "" and not self.counted[name] and not self:owner_of_constant(name) then
      is_counting = false
      break
    end
    is_counting = is_counting or self.counted[name]
  end
  local fills = node.op == "ConstantOfShape" or node.op == "Expand"
  if node.op == "Shape" or node.op == "Size" or is_counting and not fills then
    for _, name in ipairs(node.outputs) do
      self.counted[name] = true
    end
  end
end

function Conversion:can_convert(node)
  local measures = node.op == "Shape" or node.op == "Size"
  if node.domain ~= "" or not CONVERTS[node.op] or self.shared.kept[node.source] then
    return false
  elseif self.counted[node.outputs[1]] and not measures or node.op == "LayerNormalization" and node.outputs[2] then
    return false
  end
  for _, name in ipairs({ node.outputs[1], table.unpack(node.inputs) }) do
    if name ~= "" and not self.dtypes[name] then
      return false
    end
  end
  return true
end

local convert

function Conversion:add(node)
  self:note_counting(node)
  local converted = self:can_convert(node) and self:retype(node) and CONVERTS[node.op] or 0
  for i, name in ipairs(node.inputs) do
    if self:is_single(name) then
      node.inputs[i] = self:version(name, i <= converted and HALF or SINGLE)
    end
  end
  for _, body in ipairs(builder.bodies(node)) do
    convert(body, self, self.shared)
  end
  table.insert(self.graph.nodes, node)
  for i, name in ipairs(converted > 0 and node.outputs or {}) do
    if self:is_single(name) and self.outside[name] then
      node.outputs[i] = self.graph:fresh(name .. "_" .. HALF)
      self.versions[name] = { [HALF] = node.outputs[i], [SINGLE] = name }
      self:cast(node.outputs[i], name, SINGLE)
    elseif self:is_single(name) then
      self.versions[name] = { [HALF] = name }
    end
  end
end

local function constants_of(graph)
  local constants = {}
  for name in pairs(graph.weights) do
    constants[name] = true
  end
  for _, node in ipairs(graph.nodes) do
    if node.op == "Constant" and node.domain == "" then
      constants[node.outputs[1]] = builder.value_of_constant(node)
    end
  end
  return constants
end

local function known_outside(graph)
  local names = {}
  for _, port in ipairs(graph.outputs) do
    names[port.name] = true
  end
  for _, node in ipairs(graph.nodes) do
    local reads = builder.reads(node)
    for i = #node.inputs + 1, #reads do
      names[reads[i]] = true
    end
  end
  return names
end

-- A constant that is no longer read in float32 gives up its name, and its place among the inputs. One that stays an
-- input may be fed, so is cast.
function Conversion:drop_singles()
  local graph, renamed, dropped = self.graph, {}, {}
  local _, readers = graph:links()
  for _, port in ipairs(graph.outputs) do
    readers[port.name] = true
  end
  for name, half in pairs(self.halves) do
    if not readers[name] then
      renamed[half] = name
      dropped[name] = true
      graph.weights[name] = nil
    end
  end
  for i = #graph.inputs, 1, -1 do
    local name = graph.inputs[i].name
    if dropped[name] then
      table.remove(graph.inputs, i)
    elseif self.halves[name] then
      graph.weights[self.halves[name]] = nil
      self:cast(name, self.halves[name], HALF)
    end
  end
  graph:keep_nodes(function(node)
    return not dropped[node.outputs[1]]
  end)
  graph:rename(renamed)
end

function convert(graph, outer, shared)
  local self = { graph = graph, outer = outer, shared = shared, versions = {}, halves = {} }
  self.dtypes = shared.dtypes[graph]
  self.counted = setmetatable({}, { __index = outer and outer.counted })
  self.constants = constants_of(graph)
  self.outside = known_outside(graph)
  setmetatable(self, Conversion)
  local nodes = graph.nodes
  graph.nodes = {}
  for _, node in ipairs(nodes) do
    self:add(node)
  end
  self:drop_singles()
end

-- Long sums are the usual cause of overflow. The nodes that read one bring it down again.
local function keep_sums(m, kept)
  for _, node in ipairs(graphs.all_nodes(m)) do
    if node.op == "ReduceSum" or node.op == "ReduceSumSquare" or node.op == "ReduceL1" then
      kept[node] = true
      for _, reader in ipairs(graphs.get(m, node.graph).readers[node.outputs[1]] or {}) do
        kept[reader] = true
      end
    end
  end
end

local function is_kept(m, kept, name)
  for node in pairs(find.set_of(m, { name = name })) do
    if not kept[node] then
      return false
    end
  end
  return true
end

-- Example inputs may be nothing like real ones, so they decide nothing.
local function note_overflow(m, kept)
  local has_run, report = core.try(function()
    return ranges(m, m:example_inputs())
  end)
  for _, row in ipairs(has_run and report.overflows or {}) do
    if row.node and not is_kept(m, kept, row.node) then
      local message = "on example inputs '%s' overflows float16: give samples, and such values stay in float32"
      return core.notice(text.printable(message:format(row.value)))
    end
  end
end

local function kept_nodes(m, options)
  local kept, picks = {}, { options.keep }
  if options.samples or options.sample then
    table.insert(picks, ranges(m, options.samples and samples.new(m, options.samples):each() or options.sample).keep)
  else
    keep_sums(m, kept)
  end
  for _, pick in ipairs(picks) do
    if type(pick) ~= "table" or getmetatable(pick) or next(pick) then
      for node in pairs(find.set_of(m, pick)) do
        kept[node] = true
      end
    end
  end
  if not options.samples and not options.sample then
    note_overflow(m, kept)
  end
  return kept
end

---@param m table
---@param options table `keep`, `samples`, `sample`
---@return table
return function(m, options)
  local graph, kept = builder.from(m), kept_nodes(m, options)
  local types = types_of.new(m, options.sample or options.samples and samples.new(m, options.samples):get(1))
  local shared = { kept = kept, clipped = {} }
  shared.dtypes = dtypes.infer(graph, function(name)
    return (types:of(name))
  end)
  convert(graph, nil, shared)
  graph:forget_inner_types()
  if shared.clipped[1] then
    local names = text.shorten(table.concat(shared.clipped, ", "), 200)
    core.notice(text.printable(("constants were clipped to float16's range: %s"):format(names)))
  end
  return graph:model()
end
