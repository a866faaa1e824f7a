-- The rules for rows of the op table: each is an ONNX operator, or a formula of them over a, b and c.
local dtypes = require("tshell.onnx.export.dtypes")

local FORMULAS = {
  add = "Add(a,b)",
  subtract = "Sub(a,b)",
  multiply = "Mul(a,b)",
  divide = "Div(a,b)",
  power = "Pow(a,b)",
  negative = "Neg(a)",
  positive = "Identity(a)",
  abs = "Abs(a)",
  sign = "Sign(a)",
  square = "Mul(a,a)",
  reciprocal = "Reciprocal(a)",
  maximum = "Max(a,b)",
  minimum = "Min(a,b)",
  clip = "Min(Max(a,b),c)",
  multiply_add = "Add(Mul(a,b),c)",
  floor = "Floor(a)",
  ceil = "Ceil(a)",
  rint = "Round(a)",
  where = "Where(a,b,c)",
  sqrt = "Sqrt(a)",
  rsqrt = "Reciprocal(Sqrt(a))",
  exp = "Exp(a)",
  log = "Log(a)",
  erf = "Erf(a)",
  exp2 = "Pow(2,a)",
  log2 = "Div(Log(a),Log(2))",
  log10 = "Div(Log(a),Log(10))",
  sin = "Sin(a)",
  cos = "Cos(a)",
  tan = "Tan(a)",
  arcsin = "Asin(a)",
  arccos = "Acos(a)",
  arctan = "Atan(a)",
  sinh = "Sinh(a)",
  cosh = "Cosh(a)",
  tanh = "Tanh(a)",
  arcsinh = "Asinh(a)",
  arccosh = "Acosh(a)",
  arctanh = "Atanh(a)",
  isnan = "IsNaN(a)",
  isinf = "IsInf(a)",
  isfinite = "Not(Or(IsNaN(a),IsInf(a)))",
  equal = "Equal(a,b)",
  not_equal = "Not(Equal(a,b))",
  less = "Less(a,b)",
  less_equal = "LessOrEqual(a,b)",
  greater = "Greater(a,b)",
  greater_equal = "GreaterOrEqual(a,b)",
  logical_and = "And(a,b)",
  logical_or = "Or(a,b)",
  logical_xor = "Xor(a,b)",
  logical_not = "Not(a)",
  relu = "Relu(a)",
  add_relu = "Relu(Add(a,b))",
  leaky_relu = "Where(Less(a,0),Mul(a,b),a)",
  selu = "Selu(a)",
  sigmoid = "Sigmoid(a)",
  elu = "Where(Less(a,0),Mul(b,Elu(a)),a)",
  silu = "Mul(a,Sigmoid(a))",
  softplus = "Softplus(a)",
  softsign = "Softsign(a)",
  mish = "Mish(a)",
  gelu = "Gelu(a)",
  hardswish = "HardSwish(a)",
  hardsigmoid = "Min(Max(Add(Mul(a,b),c),0),1)",
  conj = "Identity(a)",
  fmax = "Where(IsNaN(a),b,Where(IsNaN(b),a,Max(a,b)))",
  fmin = "Where(IsNaN(a),b,Where(IsNaN(b),a,Min(a,b)))",
  trunc = "Where(Less(a,0),Ceil(a),Floor(a))",
  floor_divide = "Where(Equal(b,0),Div(a,b),Round(Div(Sub(a,remainder(a,b)),b)))",
  remainder = "Add(fmod(a,b),Where(Less(Mul(Sign(fmod(a,b)),b),0),b,0))",
  signbit = "Or(Less(a,0),Less(Reciprocal(a),0))",
  copysign = "Mul(Abs(a),Where(signbit(b),-1,1))",
  cbrt = "Mul(Sign(a),Pow(Abs(a),0.3333333333333333))",
  expm1 = "Where(Less(Abs(a),0.5),Mul(Tanh(Mul(a,0.5)),Add(Exp(a),1)),Sub(Exp(a),1))",
  log1p = "Where(Less(Abs(a),0.5),Mul(2,Atanh(Div(a,Add(a,2)))),Log(Add(a,1)))",
  logaddexp = "Add(Max(a,b),Softplus(Where(Equal(a,b),0,Neg(Abs(Sub(a,b))))))",
  hypot = "Sqrt(Add(Mul(a,a),Mul(b,b)))",
  arctan2 = "Add(Where(Equal(a,0),0,Atan(Div(a,b))),Where(signbit(b),copysign(3.141592653589793,a),0))",
  deg2rad = "Mul(a,0.017453292519943295)",
  rad2deg = "Mul(a,57.29577951308232)",
  bitwise_and = "BitwiseAnd(a,b)",
  bitwise_or = "BitwiseOr(a,b)",
  bitwise_xor = "BitwiseXor(a,b)",
  invert = "BitwiseNot(a)",
}

-- Where integers need another. Dividing one by zero gives zero here, and is a fault in other runtimes.
local ON_INTEGERS = {
  floor = "Identity(a)",
  ceil = "Identity(a)",
  trunc = "Identity(a)",
  fmax = "Max(a,b)",
  fmin = "Min(a,b)",
  relu = "Max(a,0)",
  add_relu = "Max(Add(a,b),0)",
  reciprocal = "Where(Equal(Abs(a),1),a,0)",
  remainder = "Mod(a,Where(Equal(b,0),1,b))",
  floor_divide = "Where(Equal(b,0),0,Div(Sub(a,remainder(a,b)),Where(Equal(b,0),1,b)))",
  left_shift = "Mul(a,Pow(2,b))",
  right_shift = "floor_divide(a,Pow(2,b))",
  isnan = "Less(a,a)",
  isinf = "Less(a,a)",
  isfinite = "Equal(a,a)",
  signbit = "Less(a,0)",
}

-- Of booleans, these do logic.
local ON_BOOLEANS = { bitwise_and = "And(a,b)", bitwise_or = "Or(a,b)", bitwise_xor = "Xor(a,b)", invert = "Not(a)" }

-- These are one operator with attributes.
local WITH_ATTRIBUTES = { fmod = { "Mod", { fmod = 1 } }, gelu_tanh = { "Gelu", { approximate = "tanh" } } }

-- So are these, if their operands after the first are fixed numbers.
local WITH_NUMBERS = {
  leaky_relu = { "LeakyRelu", "alpha" },
  elu = { "Elu", "alpha" },
  hardsigmoid = { "HardSigmoid", "alpha", "beta" },
}

local function formula_for(name, dtype)
  return not dtypes.is_float(dtype) and ON_INTEGERS[name] or FORMULAS[name]
end

local write

-- A word in capitals is an operator, and any other a row of the table.
local function apply(w, word, inputs, dtype)
  if word:find("^%u") then
    return w:once(word .. " " .. table.concat(inputs, " "), w.node, word, inputs)
  elseif WITH_ATTRIBUTES[word] then
    return w:node(WITH_ATTRIBUTES[word][1], inputs, WITH_ATTRIBUTES[word][2])
  end
  return (write(w, formula_for(word, dtype), 1, { a = inputs[1], b = inputs[2], c = inputs[3] }, dtype))
end

-- Gives the name of the term that starts at a place, and the place after it.
function write(w, formula, at, operands, dtype)
  local word, after = formula:match("^([%w._-]+)()", at)
  if formula:sub(after, after) ~= "(" then
    return operands[word] or w:number(tonumber(word), dtype), after
  end
  local inputs = {}
  repeat
    inputs[#inputs + 1], after = write(w, formula, after + 1, operands, dtype)
  until formula:sub(after, after) == ")"
  return apply(w, word, inputs, dtype), after + 1
end

local function with_numbers(w, name, given, dtype)
  local row, attributes = WITH_NUMBERS[name], {}
  for i = 2, row and #row or 0 do
    local number = w:constant_number(given[i])
    if type(number) ~= "number" then
      return nil
    end
    attributes[row[i]] = number + 0.0
  end
  if name == "clip" and w:constant_number(given[2]) and w:constant_number(given[3]) then
    return w:node("Clip", { w:operand(given[1], dtype), w:operand(given[2], dtype), w:operand(given[3], dtype) })
  end
  return row and w:node(row[1], { w:operand(given[1], dtype) }, attributes)
end

local function logic(w, formula, given)
  local operands = { a = w:operand(given[1], "bool"), b = given[2] and w:operand(given[2], "bool") }
  return (write(w, formula, 1, operands, "bool"))
end

local function compares(name)
  return name:find("equal$") or name:find("^is") or name == "less" or name == "greater" or name == "signbit"
end

--- The rule for a row, or nil.
---@param name string
---@return function?
return function(name)
  if not (FORMULAS[name] or ON_INTEGERS[name] or WITH_ATTRIBUTES[name]) then
    return nil
  end
  return function(w, y, settings, ...)
    local given, own = { ... }, compares(name) and settings.operand_dtype or y.dtype
    if name:find("^logical") or own == "bool" and ON_BOOLEANS[name] then
      return logic(w, ON_BOOLEANS[name] or FORMULAS[name], given)
    end
    local dtype, inputs = dtypes.working(own), {}
    local result = with_numbers(w, name, given, dtype)
    if not result then
      for i, x in ipairs(given) do
        inputs[i] = w:operand(x, name == "where" and i == 1 and "bool" or dtype)
      end
      result = apply(w, name, inputs, dtype)
    end
    return compares(name) and result or dtypes.narrowed(w, result, own)
  end
end
