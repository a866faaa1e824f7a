-- The rules for the functions of neural networks: see rules.lua.
local core = require("tshell.core")
local dtypes = require("tshell.onnx.export.dtypes")
local notes = require("tshell.onnx.write.notes")
local sizes = require("tshell.onnx.export.sizes")

local M = {}

local function optional(w, x, dtype)
  return x and w:operand(x, dtype) or false
end

local function fill(w, number, dtype, lengths)
  return w:node("Expand", { w:number(number, dtype), w:integers(lengths) })
end

for name, op in pairs({ softmax = "Softmax", log_softmax = "LogSoftmax" }) do
  M[name] = function(w, y, settings, x)
    return w:node(op, { w:operand(x, y.dtype) }, { axis = settings.axis })
  end
end

function M.layer_norm(w, y, settings, x, weight, bias)
  local axis, row = settings.axis % #x.lengths, {}
  for at = axis, #x.lengths - 1 do
    table.insert(row, w:length_of(x, at))
  end
  local function over_row(value)
    local name = w:operand(value, y.dtype)
    for i = 1, #row do
      if value.lengths[i] ~= row[i] then
        return w:node("Expand", { name, w:integers(row) })
      end
    end
    return name
  end
  local inputs = { w:operand(x, y.dtype), weight and over_row(weight) or fill(w, 1, y.dtype, row) }
  inputs[3] = bias and over_row(bias)
  return w:node("LayerNormalization", inputs, { axis = axis - #x.lengths, epsilon = settings.epsilon })
end

local function scale_and_shift(w, name, weight, bias)
  if weight then
    name = w:node("Mul", { name, weight })
  end
  return bias and w:node("Add", { name, bias }) or name
end

-- Halves are too narrow for the squares.
function M.rms_norm(w, y, settings, x, weight, bias)
  local dtype, axes = y.dtype == "float64" and "float64" or "float32", {}
  for axis = settings.axis % #x.lengths, #x.lengths - 1 do
    table.insert(axes, axis - #x.lengths)
  end
  local input = w:operand(x, dtype)
  local mean = w:node("ReduceMean", { w:node("Pow", { input, w:number(2.0, dtype) }), w:integers(axes) })
  local name = w:node("Div", { input, w:node("Sqrt", { w:node("Add", { mean, w:number(settings.epsilon, dtype) }) }) })
  name = scale_and_shift(w, name, optional(w, weight, dtype), optional(w, bias, dtype))
  return dtype == y.dtype and name or w:cast(name, y.dtype)
end

function M.group_norm(w, y, settings, x, weight, bias)
  local groups, column = settings.groups, { -1 }
  local grouped = w:node("Reshape", { w:operand(x, y.dtype), w:integers({ 0, groups, -1 }) })
  local inputs = { grouped, fill(w, 1, y.dtype, { groups }), fill(w, 0, y.dtype, { groups }) }
  local name = w:node("InstanceNormalization", inputs, { epsilon = settings.epsilon })
  for i = 2, #x.lengths - 1 do
    column[i] = 1
  end
  local function along_channels(value)
    return value and w:node("Reshape", { w:operand(value, y.dtype), w:integers(column) })
  end
  return scale_and_shift(w, w:node("Reshape", { name, w:shape_of(x) }), along_channels(weight), along_channels(bias))
end

function M.batch_norm(w, y, settings, x, mean, variance, weight, bias)
  local inputs = {
    w:operand(x, y.dtype),
    optional(w, weight, y.dtype) or fill(w, 1, y.dtype, mean.lengths),
    optional(w, bias, y.dtype) or fill(w, 0, y.dtype, mean.lengths),
    w:operand(mean, y.dtype),
    w:operand(variance, y.dtype),
  }
  if not settings.momentum then
    return w:node("BatchNormalization", inputs, { epsilon = settings.epsilon })
  end
  -- ONNX's momentum is the share of the old value.
  local attributes = { epsilon = settings.epsilon, momentum = 1.0 - settings.momentum }
  return w:node("BatchNormalization", inputs, attributes, { role = notes.FOLLOWS_BATCHES })
end

-- By the values of ts_padding.
local AUTO_PADS = { "SAME_UPPER", "SAME_LOWER" }

local function is_all(list, number)
  for _, item in ipairs(list) do
    if item ~= number then
      return false
    end
  end
  return true
end

-- With a stride of 1, automatic padding does not depend on the lengths. Runtimes refuse it beside a dilation.
local function window(settings)
  local attributes = { strides = settings.stride, dilations = settings.dilation, kernel_shape = settings.size }
  if not AUTO_PADS[settings.padding] then
    attributes.pads = settings.pads
  elseif is_all(settings.stride, 1) then
    attributes.pads = {}
    for i, size in ipairs(settings.size) do
      local total = (size - 1) * settings.dilation[i]
      attributes.pads[i] = (total + settings.padding - 1) // 2
      attributes.pads[i + #settings.size] = total - attributes.pads[i]
    end
  else
    attributes.auto_pad = AUTO_PADS[settings.padding]
  end
  return attributes
end

function M.conv(w, y, settings, x, weight, bias)
  local attributes = window(settings)
  attributes.group = settings.groups
  attributes.kernel_shape = not sizes.is_size(settings.size[1]) and attributes.kernel_shape or nil
  local inputs = { w:operand(x, y.dtype), w:operand(weight, y.dtype), optional(w, bias, y.dtype) }
  local name = w:node("Conv", inputs, attributes)
  return settings.relu and w:node("Relu", { name }) or name
end

-- Padding is cut off the result, or if negative added to it. That may change with the lengths, so Pad does it then.
function M.conv_transpose(w, y, settings, x, weight, bias)
  local attributes = { strides = settings.stride, dilations = settings.dilation, group = settings.groups }
  local is_plain, widths, rank = true, { 0, 0 }, #settings.stride
  for i, width in ipairs(settings.pads) do
    is_plain = is_plain and not sizes.is_size(width) and width >= 0
    if i == rank + 1 then
      table.move({ 0, 0 }, 1, 2, #widths + 1, widths)
    end
    table.insert(widths, -width)
  end
  local inputs = { w:operand(x, y.dtype), w:operand(weight, y.dtype) }
  if is_plain then
    attributes.pads = settings.pads
    inputs[3] = optional(w, bias, y.dtype)
    return w:node("ConvTranspose", inputs, attributes)
  end
  local name, column = w:node("Pad", { w:node("ConvTranspose", inputs, attributes), w:integers(widths) }), { -1 }
  for i = 1, rank do
    column[i + 1] = 1
  end
  return scale_and_shift(w, name, nil, bias and w:node("Reshape", { w:operand(bias, y.dtype), w:integers(column) }))
end

local function covers_all(settings, x)
  for i, size in ipairs(settings.size) do
    if size ~= x.lengths[i + 2] then
      return false
    end
  end
  return settings.padding == 0 and is_all(settings.pads, 0) and is_all(settings.dilation, 1)
end

for name, op in pairs({ max_pool = "MaxPool", avg_pool = "AveragePool" }) do
  M[name] = function(w, y, settings, x)
    local dtype = y.dtype
    if not dtypes.is_float(dtype) and not dtype:find("int8") then
      dtype = "float64"
    end
    local attributes, pooled = window(settings), nil
    attributes.ceil_mode = settings.ceil_mode and 1 or 0
    if op == "AveragePool" then
      attributes.count_include_pad = settings.count_padding and 1 or 0
    end
    if covers_all(settings, x) and dtypes.is_float(y.dtype) then
      pooled = w:node("Global" .. op, { w:operand(x, dtype) })
    end
    pooled = pooled or w:node(op, { w:operand(x, dtype) }, attributes)
    return dtype == y.dtype and pooled or w:cast(pooled, y.dtype)
  end
end

-- By the values of the enums in tensor/ops/resize.h.
local MODES = { [0] = "nearest", "linear", "cubic" }
local GRIDS = { [0] = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric" }
local ROUNDINGS = { [0] = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil" }

local function is_multiple(length, of)
  local factor = length / of
  return type(factor) == "number" and math.tointeger(factor) ~= nil
end

-- Runtimes find the nearest cell in floats, and may miss by one where it lies on a border. Integers cannot.
local function resize_by_gathers(w, settings, x)
  local name, is_needed = w:operand(x), false
  for i, length in ipairs(settings.shape) do
    is_needed = is_needed or not is_multiple(length, x.lengths[i])
  end
  for i, length in ipairs(is_needed and settings.shape or {}) do
    if length ~= x.lengths[i] then
      local count = w:number(length, "int64")
      local places = w:node("Range", { w:number(0, "int64"), count, w:number(1, "int64") })
      places = w:node("Div", { w:node("Mul", { places, w:integers({ w:length_of(x, i - 1) }) }), count })
      name = w:node("Gather", { name, places }, { axis = i - 1 })
    end
  end
  return is_needed and name
end

-- Scales that change with the free sizes can only be those of lengths that were asked for. Nil if they are not.
local function scaling_of(settings, x)
  local is_fixed, is_ratio = true, true
  for i, scale in ipairs(settings.scales or {}) do
    is_fixed = is_fixed and not sizes.is_size(scale)
    is_ratio = is_ratio and scale == settings.shape[i] / x.lengths[i]
  end
  if settings.scales and is_fixed then
    return "by scales"
  end
  return is_ratio and "by sizes" or nil
end

-- Runtimes resample the last two axes of four, and some no others. Integers are rounded, which not all of them do.
function M.resize(w, y, settings, x)
  local scaling = scaling_of(settings, x)
  if not GRIDS[settings.grid] or not scaling then
    return nil
  end
  local is_plain_nearest = settings.mode == 0 and settings.grid == 4 and settings.rounding == 2
  local gathered = is_plain_nearest and scaling == "by sizes" and resize_by_gathers(w, settings, x)
  if gathered then
    return gathered
  end
  local rounds = settings.mode ~= 0 and not dtypes.is_float(y.dtype)
  local name, shape, added = w:operand(x, rounds and "float32" or y.dtype), {}, {}
  for i = 1, 4 - #x.lengths do
    added[i] = i - 1
    shape[i] = 1
  end
  for i, length in ipairs(settings.shape) do
    table.insert(shape, length == x.lengths[i] and w:length_of(x, i - 1) or length)
  end
  local attributes = { mode = MODES[settings.mode], coordinate_transformation_mode = GRIDS[settings.grid] }
  if settings.mode == 0 then
    attributes.nearest_mode = ROUNDINGS[settings.rounding]
  else
    attributes.cubic_coeff_a = settings.cubic_coefficient
    attributes.antialias = settings.antialias and 1 or nil
    attributes.exclude_outside = settings.exclude_outside and 1 or nil
  end
  name = added[1] and w:node("Unsqueeze", { name, w:integers(added) }) or name
  if scaling == "by scales" then
    local scales = table.move(settings.scales, 1, #settings.scales, #added + 1, { table.unpack(shape, 1, #added) })
    name = w:node("Resize", { name, false, core.tensor(scales, "float32", "cpu") }, attributes)
  else
    name = w:node("Resize", { name, false, false, w:integers(shape) }, attributes)
  end
  name = added[1] and w:node("Squeeze", { name, w:integers(added) }) or name
  if rounds then
    local limits = require("tshell.tensor.convert").iinfo(y.dtype)
    name = w:node("Clip", { name, w:number(limits.min, "float32"), w:number(limits.max, "float32") })
    return w:cast(w:node("Round", { name }), y.dtype)
  end
  return name
end

-- Keys and values may have fewer heads, each serving a group of queries.
local function with_heads(w, x, query, dtype)
  local own, heads = x.lengths[#x.lengths - 2], query.lengths[#query.lengths - 2]
  if not (math.type(own) and math.type(heads)) or own == 1 or own >= heads then
    return w:operand(x, dtype)
  end
  local places = core.ramp(heads, 0, 1, "int64", "cpu") // (heads // own)
  return w:node("Gather", { w:operand(x, dtype), w:integers(places:totable()) }, { axis = -3 })
end

local function earlier_keys(w, query, key)
  local shape = w:integers({ w:length_of(query, -2), w:length_of(key, -2) })
  return w:cast(w:node("Trilu", { w:node("Expand", { w:number(1.0, "float32"), shape }) }, { upper = 0 }), "bool")
end

-- A query that may see no key gives zeros.
function M.attention(w, y, settings, query, key, value, mask)
  local dtype, order = dtypes.working(y.dtype), {}
  for i = 1, #key.lengths do
    order[i] = i - 1
  end
  order[#order], order[#order - 1] = order[#order - 1], order[#order]
  local keys = w:node("Transpose", { with_heads(w, key, query, dtype) }, { perm = order })
  local scale, depth = settings.scale, query.lengths[#query.lengths]
  if scale ~= scale and sizes.is_size(depth) then
    scale = w:node("Reciprocal", { w:node("Sqrt", { w:number(depth, dtype) }) })
  else
    scale = w:number(scale == scale and scale or depth ^ -0.5, dtype)
  end
  local scores = w:node("Mul", { w:node("MatMul", { w:operand(query, dtype), keys }), scale })
  local lowest, visible = w:number(-math.huge, dtype), nil
  if mask and mask.dtype == "bool" then
    visible = w:operand(mask)
  elseif mask then
    scores = w:node("Add", { scores, w:operand(mask, dtype) })
    visible = w:node("Not", { w:node("Equal", { w:operand(mask, dtype), lowest }) })
  end
  if settings.causal then
    local earlier = earlier_keys(w, query, key)
    visible = visible and w:node("And", { visible, earlier }) or earlier
  end
  if settings.causal or mask and mask.dtype == "bool" then
    scores = w:node("Where", { visible, scores, lowest })
  end
  local weights = w:node("Softmax", { scores }, { axis = -1 })
  if mask then
    weights = w:node("Where", { visible, weights, w:number(0.0, dtype) })
  end
  return dtypes.narrowed(w, w:node("MatMul", { weights, with_heads(w, value, query, dtype) }), y.dtype)
end

-- The value of TS_SLOGDET, the only factorisation that ONNX has.
local SLOGDET = 1

-- With each row scaled to at most 1, the determinant of so many rows cannot overflow float32.
local MOST_ROWS = 40

function M.factorize(w, y, settings, a)
  local rows = a.lengths[#a.lengths]
  if settings.job ~= SLOGDET or sizes.is_size(rows) or rows > MOST_ROWS or rows == 0 then
    return nil
  end
  -- ts.linalg.det widens its operand, and ONNX Runtime has Det only for float32.
  local given = a.step and a.step.name == "cast" and a.step.inputs[1] or a
  local dtype = given.dtype == "float32" and "float32" or "float64"
  local wide, last = w:operand(given, dtype), w:integers({ -1 })
  local largest = w:node("ReduceMax", { w:node("Abs", { wide }), last })
  largest = w:node("Max", { largest, w:number(1e-37, dtype) })
  local scaled = w:node("Det", { w:node("Div", { wide, largest }) })
  local scales = w:node("ReduceSum", { w:node("Log", { largest }), w:integers({ -2, -1 }) }, { keepdims = 0 })
  local magnitude = w:node("Add", { w:node("Log", { w:node("Abs", { scaled }) }), scales })
  return w:cast(w:node("Sign", { scaled }), y.dtype), w:cast(magnitude, y.dtype)
end

-- Where each of ONNX's gates lies among PyTorch's.
local GATES = { LSTM = { 0, 3, 1, 2 }, GRU = { 1, 0, 2 } }

-- The weights keep their names and their layout, and these nodes are folded when the model is loaded.
local function in_onnx_order(w, op, weights)
  local shape = { 1, table.unpack(weights.lengths) }
  local by_gate = w:node("Reshape", { w:operand(weights, "float32"), w:integers({ #GATES[op], -1 }) })
  return w:node("Reshape", { w:node("Gather", { by_gate, w:integers(GATES[op]) }), w:integers(shape) })
end

-- One layer of ts.nn.LSTM or GRU in one direction. ONNX has time first, and an axis of directions.
function M.recurrence(w, _, settings, x, h, c, weight_ih, weight_hh, bias_ih, bias_hh)
  local op, first = c and "LSTM" or "GRU", w:integers({ 0 })
  local inputs = { w:node("Transpose", { x }, { perm = { 1, 0, 2 } }) }
  inputs[2] = in_onnx_order(w, op, weight_ih)
  inputs[3] = in_onnx_order(w, op, weight_hh)
  local biases = bias_ih and { in_onnx_order(w, op, bias_ih), in_onnx_order(w, op, bias_hh) }
  inputs[4] = biases and w:node("Concat", biases, { axis = 1 })
  inputs[5] = false
  inputs[6] = w:node("Unsqueeze", { w:operand(h, "float32"), first })
  inputs[7] = c and w:node("Unsqueeze", { w:operand(c, "float32"), first })
  local attributes = { hidden_size = h.lengths[2], direction = settings.reversed and "reverse" or nil }
  attributes.linear_before_reset = op == "GRU" and 1 or nil
  local y, last_h, last_c = w:node(op, inputs, attributes, { outputs = c and 3 or 2 })
  y = w:node("Transpose", { w:node("Squeeze", { y, w:integers({ 1 }) }) }, { perm = { 1, 0, 2 } })
  return y, w:node("Squeeze", { last_h, first }), last_c and w:node("Squeeze", { last_c, first })
end

return M
