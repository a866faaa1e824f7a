-- The ONNX nodes for each operation of tensor/core/operation.h. A rule gets the recording, the result, the settings and
-- the inputs. It gives the name of the result, or nil if that has no form.
local core = require("tshell.core")
local indexing = require("tshell.onnx.write.index_rules")
local maps = require("tshell.onnx.write.map_rules")

local RULES = { slice = indexing.slice, index = indexing.index }

function RULES.reshape(r, y, _, x)
  return r:reshape(x, y.shape)
end

function RULES.cast(r, y, _, x)
  return r:operand(x, y.dtype)
end

RULES.squeeze, RULES.to_device = RULES.reshape, RULES.cast

function RULES.broadcast_to(r, y, _, x)
  return r:node("Expand", { r:operand(x, y.dtype), r:integers(y.shape) })
end

RULES.full = RULES.broadcast_to

function RULES.tile(r, _, settings, x)
  return indexing.moved(r, x, function(positions)
    return core.tile(positions, settings.repeats)
  end)
end

function RULES.diagonal(r, _, settings, x)
  return indexing.moved(r, x, function(positions)
    return core.diagonal(positions, settings.offset, settings.axis1, settings.axis2)
  end)
end

function RULES.take(r, _, settings, x, indices)
  return r:node("Gather", { x, r:operand(indices, "int64") }, { axis = settings.axis })
end

function RULES.transpose(r, _, settings, x)
  for i, axis in ipairs(settings.order or {}) do
    settings.order[i] = axis % x.ndim
  end
  return r:node("Transpose", { x }, { perm = settings.order })
end

function RULES.concat(r, y, settings, ...)
  local inputs = {}
  for i, part in ipairs({ ... }) do
    inputs[i] = r:operand(part, y.dtype)
  end
  return r:node("Concat", inputs, { axis = settings.axis })
end

function RULES.matmul(r, y, _, a, b)
  return r:node("MatMul", { r:operand(a, y.dtype), r:operand(b, y.dtype) })
end

local function flag(value)
  return value and 1 or 0
end

local function reduce(r, op, input, axes, keepdims)
  local attributes = { keepdims = flag(keepdims), noop_with_empty_axes = axes and not axes[1] and 1 or nil }
  return r:node(op, { input, axes and r:integers(axes) }, attributes)
end

local REDUCTIONS = {
  sum = "ReduceSum",
  prod = "ReduceProd",
  max = "ReduceMax",
  min = "ReduceMin",
  sum_squares = "ReduceSumSquare",
  mean = "ReduceMean",
}

for name, op in pairs(REDUCTIONS) do
  RULES[name] = function(r, y, settings, x)
    return reduce(r, op, r:operand(x, y.dtype), settings.axes, settings.keepdims)
  end
end

function RULES.variance(r, y, settings, x)
  local input, count = r:operand(x, y.dtype), x.size / y.size
  local centred = r:node("Sub", { input, reduce(r, "ReduceMean", input, settings.axes, true) })
  local total = reduce(r, "ReduceSumSquare", centred, settings.axes, settings.keepdims)
  return r:node("Div", { total, r:operand(count - settings.correction, y.dtype) })
end

for name, op in pairs({ argmax = "ArgMax", argmin = "ArgMin" }) do
  RULES[name] = function(r, _, settings, x)
    return r:node(op, { x }, { axis = settings.axis, keepdims = flag(settings.keepdims) })
  end
end

for name, op in pairs({ softmax = "Softmax", log_softmax = "LogSoftmax" }) do
  RULES[name] = function(r, y, settings, x)
    return r:node(op, { r:operand(x, y.dtype) }, { axis = settings.axis })
  end
end

local function optional(r, x, dtype)
  return x and r:operand(x, dtype) or nil
end

function RULES.layer_norm(r, y, settings, x, weight, bias)
  local axis = core.axis(x, settings.axis)
  weight = weight or core.full({ table.unpack(x.shape:totable(), axis + 1) }, 1, y.dtype, "cpu")
  local inputs = { r:operand(x, y.dtype), r:operand(weight, y.dtype), optional(r, bias, y.dtype) }
  return r:node("LayerNormalization", inputs, { axis = axis, epsilon = settings.epsilon })
end

-- By the values of ts_padding.
local AUTO_PADS = { "SAME_UPPER", "SAME_LOWER" }

local function window(settings)
  local attributes = { strides = settings.stride, dilations = settings.dilation }
  attributes.auto_pad = AUTO_PADS[settings.padding]
  if not attributes.auto_pad then
    attributes.pads = settings.pads
  end
  return attributes
end

function RULES.conv(r, y, settings, x, weight, bias)
  local attributes = window(settings)
  attributes.group = settings.groups
  return r:node("Conv", { r:operand(x, y.dtype), r:operand(weight, y.dtype), optional(r, bias, y.dtype) }, attributes)
end

for name, op in pairs({ max_pool = "MaxPool", avg_pool = "AveragePool" }) do
  RULES[name] = function(r, y, settings, x)
    local attributes = window(settings)
    attributes.kernel_shape, attributes.ceil_mode = settings.size, flag(settings.ceil_mode)
    if op == "AveragePool" then
      attributes.count_include_pad = flag(settings.count_padding)
    end
    return r:node(op, { r:operand(x, y.dtype) }, attributes)
  end
end

--- An operation's rule, or nil.
---@param name string
---@return function?
return function(name)
  return RULES[name] or maps(name)
end
