-- The rules for reductions, running sums and products of matrices: see rules.lua.
local dtypes = require("tshell.onnx.export.dtypes")

local M = {}

local function reduce(w, op, name, axes, keepdims)
  local attributes = { keepdims = keepdims and 1 or 0 }
  if axes and not axes[1] then
    attributes.noop_with_empty_axes = 1
  end
  return w:node(op, { name, axes and w:integers(axes) or false }, attributes)
end

local function without_nan(w, x, dtype, stand_in)
  local name = w:operand(x, dtype)
  if not stand_in or not dtypes.is_float(x.dtype) then
    return name
  end
  return w:node("Where", { w:node("IsNaN", { x }), w:number(stand_in, dtype), name })
end

-- Each has its operator, and what takes the place of NaN.
local REDUCTIONS = {
  sum = { "ReduceSum" },
  nansum = { "ReduceSum", 0 },
  prod = { "ReduceProd" },
  nanprod = { "ReduceProd", 1 },
  sum_squares = { "ReduceSumSquare" },
  mean = { "ReduceMean" },
  max = { "ReduceMax" },
  min = { "ReduceMin" },
}

for name, how in pairs(REDUCTIONS) do
  M[name] = function(w, y, settings, x)
    local operand = without_nan(w, x, dtypes.working(y.dtype), how[2])
    return dtypes.narrowed(w, reduce(w, how[1], operand, settings.axes, settings.keepdims), y.dtype)
  end
end

local function count(w, flags, settings)
  return reduce(w, "ReduceSum", w:cast(flags, "int64"), settings.axes, settings.keepdims)
end

function M.count_nonzero(w, _, settings, x)
  return count(w, w:operand(x, "bool"), settings)
end

function M.any(w, _, settings, x)
  return w:cast(count(w, w:operand(x, "bool"), settings), "bool")
end

function M.all(w, _, settings, x)
  return w:node("Not", { w:cast(count(w, w:node("Not", { w:operand(x, "bool") }), settings), "bool") })
end

for name, stand_in in pairs({ max = -math.huge, min = math.huge }) do
  M["nan" .. name] = function(w, y, settings, x)
    if not dtypes.is_float(x.dtype) then
      return M[name](w, y, settings, x)
    end
    local dtype = dtypes.working(y.dtype)
    local best = reduce(w, REDUCTIONS[name][1], without_nan(w, x, dtype, stand_in), settings.axes, settings.keepdims)
    local has_number = w:cast(count(w, w:node("Not", { w:node("IsNaN", { x }) }), settings), "bool")
    return dtypes.narrowed(w, w:node("Where", { has_number, best, w:number(0 / 0, dtype) }), y.dtype)
  end
end

function M.variance(w, y, settings, x)
  local dtype = dtypes.working(y.dtype)
  local input = w:operand(x, dtype)
  local centred = w:node("Sub", { input, reduce(w, "ReduceMean", input, settings.axes, true) })
  local variance = reduce(w, "ReduceMean", w:node("Mul", { centred, centred }), settings.axes, settings.keepdims)
  if settings.correction ~= 0 then
    local lengths = w:shape_of(x)
    if settings.axes then
      lengths = w:node("Gather", { lengths, w:integers(settings.axes) })
    end
    local size = w:cast(reduce(w, "ReduceProd", lengths), dtype)
    local freedom = w:node("Relu", { w:node("Sub", { size, w:number(settings.correction, dtype) }) })
    variance = w:node("Mul", { variance, w:node("Div", { size, freedom }) })
  end
  return dtypes.narrowed(w, variance, y.dtype)
end

for name, op in pairs({ argmax = "ArgMax", argmin = "ArgMin" }) do
  M[name] = function(w, _, settings, x)
    local attributes = { axis = settings.axis, keepdims = settings.keepdims and 1 or 0 }
    return w:node(op, { w:operand(x, dtypes.working(x.dtype)) }, attributes)
  end
end

-- ONNX has a running product only from opset 26 on.
local function running_product(w, name, dtype, axis, rank)
  local body = w.graph:subgraph()
  local total = body:input(body:fresh("total"), dtype)
  local product = body:node("Mul", { total, body:input(body:fresh("factor"), dtype) })
  body:output(product, dtype)
  body:output(body:node("Identity", { product }), dtype)
  local ones = w:node("Expand", { w:number(1, dtype), w:node("Shape", { reduce(w, "ReduceSum", name, { axis }) }) })
  local attributes = { body = body, num_scan_inputs = 1 }
  attributes.scan_input_axes = { axis % rank }
  attributes.scan_output_axes = { axis % rank }
  return (select(2, w:node("Scan", { ones, name }, attributes, { outputs = 2 })))
end

function M.scan(w, y, settings, x)
  local how, dtype = REDUCTIONS[settings.reduction], dtypes.working(y.dtype)
  local name = how and without_nan(w, x, dtype, how[2])
  if how and how[1] == "ReduceSum" then
    return dtypes.narrowed(w, w:node("CumSum", { name, w:number(settings.axis, "int64") }), y.dtype)
  elseif how and how[1] == "ReduceProd" then
    return dtypes.narrowed(w, running_product(w, name, dtype, settings.axis, #x.lengths), y.dtype)
  end
end

function M.matmul(w, y, _, a, b)
  local dtype = dtypes.working(y.dtype)
  return dtypes.narrowed(w, w:node("MatMul", { w:operand(a, dtype), w:operand(b, dtype) }), y.dtype)
end

function M.einsum(w, y, settings, ...)
  local operands = {}
  for i, x in ipairs({ ... }) do
    operands[i] = w:operand(x, dtypes.working(y.dtype))
  end
  return dtypes.narrowed(w, w:node("Einsum", operands, { equation = settings.equation:gsub(" ", "") }), y.dtype)
end

return M
