-- The ONNX nodes for calls of the engine. A rule gets the recording, the result and the arguments. It gives
-- the name of the result; false if that does not depend on any values; or nil if it has no form.
local core = require("tshell.core")
local maps = require("tshell.onnx.write.map_rules")
local ts = require("tshell")

local M = { DRAWS = {}, LOOKS = {} }

for _, name in ipairs({ "rand", "randn", "randint" }) do
  M.DRAWS[core[name]] = true
end

local tensor = core.tensor_metatable
for _, f in ipairs({
  core.is_tensor,
  core.is_freed,
  core.axis,
  core.result_type,
  core.compute,
  core.free,
  core.type_phrase,
  tensor.__len,
  tensor.__close,
  type,
  select,
  assert,
  pcall,
  xpcall,
  rawget,
  rawset,
  rawequal,
  rawlen,
  next,
  pairs,
  ipairs,
  ipairs({}),
  getmetatable,
  setmetatable,
  math.type,
  table.pack,
  table.unpack,
  table.insert,
  table.remove,
  table.move,
}) do
  M.LOOKS[f] = true
end

local function integers(list)
  return core.tensor(core.integers(list, "a list"), "int64", "cpu")
end

local function reshaped(r, y, x)
  return r:node("Reshape", { x, integers(y.shape) }, { allowzero = 1 })
end

local function converted(r, y, x)
  return core.is_tensor(x) and r:operand(x, y.dtype) or nil
end

local RULES = { reshape = reshaped, flatten = reshaped, squeeze = reshaped, expand_dims = reshaped }
RULES.cast, RULES.copy, RULES.to, RULES.tensor = converted, converted, converted, converted

-- Whatever only moves the elements of its first argument does the same to their positions.
local function moved_by(f)
  return function(r, y, x, ...)
    if not core.is_tensor(y) or r:depends({ ... }, 0) then
      return nil
    end
    local positions = f(ts.arange(x.size, { dtype = "int64", device = x.device }):reshape(x.shape), ...)
    return r:node("Gather", { r:node("Reshape", { x, integers({ -1 }) }), positions })
  end
end

for _, name in ipairs({ "slice", "index", "tile", "diagonal" }) do
  RULES[name] = moved_by(core[name])
end

function RULES.take(r, _, x, indices, axis)
  return r:node(
    "Gather",
    { axis and x or r:node("Reshape", { x, integers({ -1 }) }), r:operand(indices, "int64") },
    { axis = axis }
  )
end

function RULES.transpose(r, _, x, order)
  local perm = order and core.integers(order, "axes")
  for i, axis in ipairs(perm or {}) do
    perm[i] = axis % x.ndim
  end
  return r:node("Transpose", { x }, { perm = perm })
end

function RULES.broadcast_to(r, y, x)
  return r:node("Expand", { x, integers(y.shape) })
end

function RULES.concat(r, y, parts, axis)
  local inputs = {}
  for i, part in ipairs(parts) do
    inputs[i] = r:operand(part, y.dtype)
  end
  return r:node("Concat", inputs, { axis = axis or 0 })
end

function RULES.matmul(r, y, a, b)
  return r:node("MatMul", { r:operand(a, y.dtype), r:operand(b, y.dtype) })
end

local function reduction(op)
  return function(r, y, x, axes, keepdims)
    return r:node(op, { r:operand(x, y.dtype), axes and integers(axes) }, { keepdims = keepdims and 1 or 0 })
  end
end

RULES.mean = reduction("ReduceMean")

function RULES.variance(r, y, x, axes, keepdims, correction)
  local count = x.size / y.size
  local centred = r:node("Sub", { r:operand(x, y.dtype), RULES.mean(r, y, x, axes, true) })
  local total = r:node("ReduceSumSquare", { centred, axes and integers(axes) }, { keepdims = keepdims and 1 or 0 })
  return r:node("Div", { total, r:operand(count - (correction or 0), y.dtype) })
end

function RULES.extreme(r, _, x, axis, largest, keepdims)
  return r:node(largest and "ArgMax" or "ArgMin", { x }, { axis = axis, keepdims = keepdims and 1 or 0 })
end

for name, op in pairs({ softmax = "Softmax", log_softmax = "LogSoftmax" }) do
  RULES[name] = function(r, y, x, axis)
    return r:node(op, { r:operand(x, y.dtype) }, { axis = axis or -1 })
  end
end

function RULES.layer_norm(r, y, x, weight, bias, axis, epsilon)
  axis = core.axis(x, axis or -math.max(weight and weight.ndim or 1, 1))
  weight = weight or core.full({ table.unpack(x.shape:totable(), axis + 1) }, 1, y.dtype, "cpu")
  local inputs = { r:operand(x, y.dtype), r:operand(weight, y.dtype), bias and r:operand(bias, y.dtype) }
  return r:node("LayerNormalization", inputs, { axis = axis, epsilon = (epsilon or 1e-5) + 0.0 })
end

local function each_axis(x, given, times)
  local list, all = given and core.integers(given, "a window"), {}
  for i = 1, list and (x.ndim - 2) * (times or 1) or 0 do
    all[i] = list[(i - 1) % #list + 1]
  end
  return list and all
end

local function window(x, stride, padding, dilation)
  local named = type(padding) == "string"
  local attributes = { strides = each_axis(x, stride), dilations = each_axis(x, dilation) }
  attributes.pads, attributes.auto_pad =
    not named and each_axis(x, padding, 2) or nil, padding == "same" and "SAME_UPPER" or nil
  return attributes
end

function RULES.conv(r, y, x, weight, bias, stride, padding, dilation, groups)
  local attributes = window(x, stride, padding, dilation)
  attributes.group = groups
  return r:node(
    "Conv",
    { r:operand(x, y.dtype), r:operand(weight, y.dtype), bias and r:operand(bias, y.dtype) },
    attributes
  )
end

for name, op in pairs({ max_pool = "MaxPool", avg_pool = "AveragePool" }) do
  RULES[name] = function(r, _, x, size, stride, padding, dilation, ceil, counts_padding)
    local attributes = window(x, stride or size, padding, dilation)
    attributes.kernel_shape, attributes.ceil_mode = each_axis(x, size), ceil and 1 or nil
    attributes.count_include_pad = op == "AveragePool" and counts_padding ~= false and 1 or nil
    return r:node(op, { x }, attributes)
  end
end

local BY_FUNCTION, NAMES = {}, {}
for name, f in pairs(core) do
  BY_FUNCTION[f], NAMES[f] = RULES[name], name
end
for name, f in pairs(core.reduce) do
  local op = ({
    sum = "ReduceSum",
    prod = "ReduceProd",
    max = "ReduceMax",
    min = "ReduceMin",
    sum_squares = "ReduceSumSquare",
  })[name]
  BY_FUNCTION[f], NAMES[f] = op and reduction(op), name
end

local FACTS = { shape = true, dtype = true, ndim = true, size = true, device = true, nbytes = true, calendar = true }

NAMES[tensor.__index], NAMES[tensor.__newindex] = "indexing", "assigning to elements"
BY_FUNCTION[tensor.__index] = function(r, y, x, key)
  if FACTS[key] or type(y) == "function" then
    return false
  elseif key == "T" or key == "mT" then
    local order = ts.arange(x.ndim, { device = "cpu" }):totable()
    order[x.ndim - 1], order[x.ndim] = x.ndim - 1, x.ndim - 2
    return RULES.transpose(r, y, x, key == "mT" and order or nil)
  elseif core.is_tensor(key) and key.dtype:find("int") then
    return RULES.take(r, y, x, key, 0)
  end
  return RULES.index(r, y, x, key)
end

-- A published function holds the one that it calls, and a row of the op table its number.
local function third_upvalue(f)
  return core.name_of(f) and select(2, debug.getupvalue(f, 3))
end

---@param f function
---@return boolean
function M.is_published(f)
  return type(third_upvalue(f)) == "function"
end

--- A function's rule, if it has one, and its name.
---@param f function
---@return function?
---@return string
function M.find(f)
  local name = NAMES[f] or core.name_of(f) or "a function"
  return BY_FUNCTION[f] or math.type(third_upvalue(f)) and maps((name:gsub("_$", ""))) or nil, name
end

--- Why a call that hands a tensor's values to Lua ends the recording.
---@param name string
---@return string
function M.escape(name)
  return ("%s hands values to Lua, which the model could not do (a reduction can have keepdims)"):format(name)
end

return M
