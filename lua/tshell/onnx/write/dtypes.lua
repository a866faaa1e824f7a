-- The dtypes of values, also inside branches that no run has taken. They follow from the operators alone.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local GIVE_BOOL = text.set_of("And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor")
local GIVE_INT64 = text.set_of("ArgMax ArgMin NonMaxSuppression NonZero Shape Size")

-- All their outputs are like their first input.
local KEEP = text.set_of([[Abs Acos Acosh Add Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu
  Clip Compress Concat Conv ConvTranspose Cos Cosh CumSum DepthToSpace Div Einsum Elu Erf Exp Expand Flatten Floor
  Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample GroupNormalization GRU
  HardSigmoid HardSwish Identity InstanceNormalization LeakyRelu Log LogSoftmax LpNormalization LRN LSTM MatMul Max
  Mean Min Mish Mod Mul Neg Pad Pow PRelu Range Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean
  ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RMSNormalization RNN RotaryEmbedding Round
  ScatterElements ScatterND Selu Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze
  Sub Sum Tan Tanh Tile Transpose Trilu Unsqueeze Upsample]])

-- Only their first output is.
local KEEP_FIRST = text.set_of("Dropout LayerNormalization MaxPool TopK")

--- The dtype of a node's output, given those of its inputs by name; or nil.
---@param node table
---@param place integer
---@param known table
---@return string?
function M.result_of(node, place, known)
  local op = node.domain == "" and node.op
  if node.domain == "ai.onnx.ml" and node.op:find("Classifier$") then
    local label = node.attributes.classlabels_strings and "string" or "int64"
    return place == 1 and label or "float32"
  end
  if KEEP[op] or KEEP_FIRST[op] and place == 1 then
    return known[node.inputs[1]]
  elseif GIVE_BOOL[op] then
    return "bool"
  elseif GIVE_INT64[op] or op == "TopK" then
    return "int64"
  elseif op == "Where" or op == "CastLike" then
    return known[node.inputs[2]]
  elseif op == "If" then
    return known[node.attributes.then_branch.outputs[place].name]
  elseif op == "Cast" then
    return math.type(node.attributes.to) and core.dtype_of_onnx(node.attributes.to)
  elseif op == "Constant" or op == "ConstantOfShape" then
    if not next(node.attributes) then
      return "float32"
    end
    local value = builder.value_of_constant(node)
    return value and value.dtype
  end
end

local function infer(graph, outer, all, fallback)
  local known = setmetatable({}, { __index = outer })
  all[graph] = known
  for name, weight in pairs(graph.weights) do
    known[name] = weight.dtype
  end
  for _, port in ipairs(graph.inputs) do
    known[port.name] = port.dtype
  end
  for _, node in ipairs(graph.nodes) do
    local bodies = builder.bodies(node)
    for _, body in ipairs(bodies) do
      infer(body, known, all)
    end
    for i, name in ipairs(node.outputs) do
      local port = node.op == "If" and bodies[1] and bodies[1].outputs[i]
      if port then
        known[name] = port.dtype or all[bodies[1]][port.name]
      else
        known[name] = M.result_of(node, i, known)
      end
      if fallback and name ~= "" and not known[name] then
        known[name] = fallback(name)
      end
    end
  end
  known[""] = nil
end

--- By graph, and then by name. `fallback(name)` is asked about the outermost graph's other values.
---@param root table
---@param fallback? function
---@return table
function M.infer(root, fallback)
  local all = {}
  infer(root, nil, all, fallback)
  return all
end

return M
