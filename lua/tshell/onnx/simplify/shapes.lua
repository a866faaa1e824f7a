-- What is certain about the shapes of a node's outputs, for every size of the inputs.
--
-- `m:shape_of` finds formulas by trying some sizes, which is enough to show but not to fold by. These rules only
-- deduce. Each gets the sweep and the node, and gives a list of lengths for each output, or nothing. Where shapes are
-- computed by nodes, they read those vectors' `elements`, which values.lua follows.
local lengths = require("tshell.onnx.simplify.lengths")
local text = require("tshell.base.text")

local RULES = {}

local function copy(list)
  return { table.unpack(list) }
end

local function unknown_shape(s, rank)
  local shape = {}
  for i = 1, rank do
    shape[i] = s.lengths:unknown()
  end
  return shape
end

local function broadcast(s, a, b)
  if not a or not b then
    return nil
  end
  local shape, rank = {}, math.max(#a, #b)
  for i = 1, rank do
    shape[i] = s.lengths:broadcast(a[i - rank + #a] or 1, b[i - rank + #b] or 1)
  end
  return shape
end

for op in pairs(text.set_of([[Abs Acos Asin Atan BatchNormalization Cast CastLike Ceil Celu Clip Cos Cosh CumSum
  DequantizeLinear Dropout Elu Erf Exp Floor Gelu GroupNormalization HardSigmoid HardSwish Identity
  InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LRN Mish Neg Not PRelu
  QuantizeLinear Reciprocal Relu RMSNormalization Round ScatterElements ScatterND Selu Sigmoid Sign Sin Sinh Softmax
  Softplus Softsign Sqrt Tan Tanh Trilu]])) do
  RULES[op] = function(s, node)
    return s:shape(node.inputs[1])
  end
end

for op in pairs(text.set_of([[Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub
  Sum Where Xor]])) do
  RULES[op] = function(s, node)
    local shape = {}
    for _, name in ipairs(node.inputs) do
      shape = broadcast(s, shape, s:shape(name))
    end
    return shape
  end
end

function RULES.Shape(s, node)
  local elements = s:part_of_shape(node)
  return { elements and #elements or s.lengths:unknown() }
end

function RULES.Size()
  return {}
end

function RULES.ConstantOfShape(s, node)
  return s:elements(node.inputs[1])
end

function RULES.Expand(s, node)
  return broadcast(s, s:shape(node.inputs[1]), s:elements(node.inputs[2]))
end

function RULES.Range(s, node)
  local start, stop, step = s:elements(node.inputs[1]), s:elements(node.inputs[2]), s:elements(node.inputs[3])
  local counts = start and stop and step and start[1] == 0 and step[1] == 1 and s.is_length[stop[1]]
  return { counts and stop[1] or s.lengths:unknown() }
end

function RULES.Reshape(s, node)
  local old, shape = s:shape(node.inputs[1]), s:elements(node.inputs[2])
  if not shape then
    return nil
  end
  shape = copy(shape)
  local open, is_certain = nil, true
  for i, length in ipairs(shape) do
    if length == 0 and node.attributes.allowzero ~= 1 then
      shape[i] = old and old[i] or s.lengths:unknown()
    elseif length == -1 then
      open = i
    elseif type(length) == "string" and not s.is_length[length] then
      shape[i] = s.lengths:derived("reshaped", node.outputs[1], i) -- it may be 0 or -1
      is_certain = false
    end
  end
  if open then
    shape[open] = 1
    shape[open] = old and is_certain and s.lengths:exact_quotient(s.lengths:product(old), s.lengths:product(shape))
      or s.lengths:unknown()
  end
  return shape
end

function RULES.Flatten(s, node)
  local old, axis = s:shape(node.inputs[1]), node.attributes.axis or 1
  if not old then
    return unknown_shape(s, 2)
  end
  axis = axis < 0 and axis + #old or axis
  return { s.lengths:product(old, 1, axis), s.lengths:product(old, axis + 1) }
end

function RULES.Transpose(s, node)
  local old, shape = s:shape(node.inputs[1]), {}
  for i = 1, old and #old or 0 do
    shape[i] = old[node.attributes.perm and node.attributes.perm[i] + 1 or #old + 1 - i]
  end
  return old and shape
end

local function as_set(axes, rank)
  local set = {}
  for _, axis in ipairs(axes) do
    set[axis % math.max(rank, 1) + 1] = true
  end
  return set
end

function RULES.Unsqueeze(s, node)
  local old, axes, shape = s:shape(node.inputs[1]), s:list(node, "axes", 2), {}
  if not old or not axes then
    return nil
  end
  local added, next_old = as_set(axes, #old + #axes), 1
  for i = 1, #old + #axes do
    shape[i] = added[i] and 1 or old[next_old]
    next_old = next_old + (added[i] and 0 or 1)
  end
  return shape
end

function RULES.Squeeze(s, node)
  local old, axes, shape = s:shape(node.inputs[1]), s:list(node, "axes", 2), {}
  if not old or axes == false or not axes and not lengths.are_numbers(old) then
    return nil
  end
  local dropped = axes and as_set(axes, #old)
  for i, length in ipairs(old) do
    if dropped and not dropped[i] or not dropped and length ~= 1 then
      table.insert(shape, length)
    end
  end
  return shape
end

function RULES.Concat(s, node)
  local shape
  for _, name in ipairs(node.inputs) do
    local part = s:shape(name)
    if not part or not part[1] then
      return nil
    end
    local axis = node.attributes.axis % #part + 1
    for i, length in ipairs(shape and part or {}) do
      if i == axis then
        shape[i] = s.lengths:sum(shape[i], length)
      elseif type(length) == "number" then
        shape[i] = length
      end
    end
    shape = shape or copy(part)
  end
  return shape
end

function RULES.Split(s, node)
  local old, sizes, shapes = s:shape(node.inputs[1]), s:list(node, "split", 2), {}
  for i = 1, old and #node.outputs or 0 do
    local axis = (node.attributes.axis or 0) % #old + 1
    shapes[i] = copy(old)
    local length = sizes and sizes[i]
    if sizes == nil then
      length = s.lengths:exact_quotient(old[axis], #node.outputs)
    end
    shapes[i][axis] = length or s.lengths:unknown()
  end
  return table.unpack(shapes)
end

function RULES.Gather(s, node)
  local old, places = s:shape(node.inputs[1]), s:shape(node.inputs[2])
  if not old or not places or not old[1] then
    return nil
  end
  local axis = (node.attributes.axis or 0) % #old
  local shape = table.move(places, 1, #places, axis + 1, table.move(old, 1, axis, 1, {}))
  return table.move(old, axis + 2, #old, #shape + 1, shape)
end

function RULES.GatherElements(s, node)
  return s:shape(node.inputs[2])
end

function RULES.Slice(s, node)
  local old, cuts = s:shape(node.inputs[1]), s:cuts(node)
  if not old or not cuts then
    return old and unknown_shape(s, #old)
  end
  local shape = copy(old)
  for _, cut in ipairs(cuts) do
    local axis = cut.axis % #old + 1
    shape[axis] = select(2, s:resolve(cut, old[axis]))
  end
  return shape
end

function RULES.Pad(s, node)
  local old, widths = s:shape(node.inputs[1]), s:list(node, "pads", 2)
  if not old or not widths or node.inputs[4] then
    return old and unknown_shape(s, #old)
  end
  local shape = {}
  for i, length in ipairs(old) do
    shape[i] = s.lengths:sum(length, widths[i] + widths[i + #old])
  end
  return shape
end

function RULES.Tile(s, node)
  local old, repeats, shape = s:shape(node.inputs[1]), s:elements(node.inputs[2]), {}
  for i, length in ipairs(old or {}) do
    shape[i] = repeats and s.lengths:product({ length, repeats[i] }) or s.lengths:unknown()
  end
  return old and shape
end

function RULES.MatMul(s, node)
  local a, b = s:shape(node.inputs[1]), s:shape(node.inputs[2])
  if not a or not b or #a < 2 or #b < 2 then
    return nil
  end
  local shape = broadcast(s, table.move(a, 1, #a - 2, 1, {}), table.move(b, 1, #b - 2, 1, {}))
  return table.move({ a[#a - 1], b[#b] }, 1, 2, #shape + 1, shape)
end

function RULES.Gemm(s, node)
  local a, b = s:shape(node.inputs[1]) or unknown_shape(s, 2), s:shape(node.inputs[2]) or unknown_shape(s, 2)
  return { a[node.attributes.transA == 1 and 2 or 1], b[node.attributes.transB == 1 and 1 or 2] }
end

local function windows(s, node, old, kernel)
  local a, shape = node.attributes, { old[1], old[2] }
  for i, size in ipairs(kernel) do
    local length, stride = old[i + 2], a.strides and a.strides[i] or 1
    local span = type(size) == "number" and (size - 1) * (a.dilations and a.dilations[i] or 1) + 1
    local padding = a.pads and a.pads[i] + a.pads[i + #kernel] or 0
    if span and (a.auto_pad or ""):find("^SAME") then
      padding = span - 1
    end
    if not span or a.ceil_mode == 1 and stride > 1 then
      shape[i + 2] = s.lengths:unknown()
    elseif stride == 1 then
      shape[i + 2] = s.lengths:sum(length, padding - span + 1)
    elseif type(length) == "number" then
      shape[i + 2] = (length + padding - span) // stride + 1
    else
      shape[i + 2] = s.lengths:derived("windows", length, padding - span, stride)
    end
  end
  return shape
end

function RULES.Conv(s, node)
  local weights = s:shape(node.inputs[2])
  if not weights then
    return nil
  end
  local shape = windows(s, node, s:shape(node.inputs[1]) or unknown_shape(s, #weights), { table.unpack(weights, 3) })
  shape[2] = weights[1]
  return shape
end

function RULES.MaxPool(s, node)
  local kernel = node.attributes.kernel_shape
  return windows(s, node, s:shape(node.inputs[1]) or unknown_shape(s, #kernel + 2), kernel)
end
RULES.AveragePool = RULES.MaxPool

function RULES.GlobalAveragePool(s, node)
  local shape = s:shape(node.inputs[1]) and copy(s:shape(node.inputs[1]))
  for i = 3, shape and #shape or 0 do
    shape[i] = 1
  end
  return shape
end
RULES.GlobalMaxPool = RULES.GlobalAveragePool

function RULES.Resize(s, node)
  local old, sizes = s:shape(node.inputs[1]), node.inputs[4] and s:elements(node.inputs[4])
  if node.attributes.axes or (node.attributes.keep_aspect_ratio_policy or "stretch") ~= "stretch" then
    return nil
  elseif sizes and sizes[1] or not old then
    return sizes and sizes[1] and sizes or nil
  end
  local scales, shape = s:constant(node.inputs[3] or node.inputs[2]), unknown_shape(s, #old)
  local crops = node.attributes.coordinate_transformation_mode == "tf_crop_and_resize"
  for i, scale in ipairs(scales and not crops and scales:totable() or {}) do
    shape[i] = math.tointeger(scale) and s.lengths:product({ old[i], math.tointeger(scale) }) or shape[i]
  end
  return shape
end

local function reduced(s, node, axes)
  local old, shape = s:shape(node.inputs[1]), {}
  if not old or axes == false then
    return nil
  elseif not (axes and axes[1]) and node.attributes.noop_with_empty_axes == 1 then
    return old
  end
  local set = axes and axes[1] and as_set(axes, #old)
  for i, length in ipairs(old) do
    if set and not set[i] then
      table.insert(shape, length)
    elseif node.attributes.keepdims ~= 0 then
      table.insert(shape, 1)
    end
  end
  return shape
end

for kind in pairs(text.set_of("L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare")) do
  RULES["Reduce" .. kind] = function(s, node)
    return reduced(s, node, s:list(node, "axes", 2))
  end
end

function RULES.ArgMax(s, node)
  return reduced(s, node, { node.attributes.axis or 0 })
end
RULES.ArgMin = RULES.ArgMax

function RULES.LSTM(s, node)
  local x, size = s:shape(node.inputs[1]) or unknown_shape(s, 3), node.attributes.hidden_size
  if node.attributes.layout == 1 or not size then
    return nil
  end
  local directions = node.attributes.direction == "bidirectional" and 2 or 1
  return { x[1], directions, x[2], size }, { directions, x[2], size }, { directions, x[2], size }
end
RULES.GRU = RULES.LSTM
RULES.RNN = RULES.LSTM

-- What both branches agree on.
function RULES.If(s, node)
  local shapes = {}
  for i = 1, #node.outputs do
    local a = s:shape(node.attributes.then_branch.outputs[i].name)
    local b = s:shape(node.attributes.else_branch.outputs[i].name)
    shapes[i] = a and b and #a == #b and {} or false
    for k = 1, shapes[i] and #a or 0 do
      shapes[i][k] = a[k] == b[k] and a[k] or s.lengths:unknown()
    end
  end
  return table.unpack(shapes)
end

return RULES
