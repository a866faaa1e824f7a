-- The rules for rows of the op table: each is an ONNX operator, or a formula of them over a, b and c.
local core = require("tshell.core")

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
  leaky_relu = "PRelu(a,b)",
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
  gelu_tanh = "Mul(Mul(a,0.5),Add(1,Tanh(Mul(0.7978845608028654,Add(a,Mul(0.044715,Mul(a,Mul(a,a))))))))",
}

-- Of booleans, these do logic.
local ON_BOOLEANS = { bitwise_and = "And(a,b)", bitwise_or = "Or(a,b)", bitwise_xor = "Xor(a,b)", invert = "Not(a)" }

-- Gives the name of the term that starts at a place, and the place after it.
local function write(r, formula, at, operands, dtype)
  local word, after = formula:match("^([%w.]+)()", at)
  if formula:sub(after, after) ~= "(" then
    return operands[word] or r:operand(tonumber(word), dtype), after
  end
  local inputs = {}
  repeat
    inputs[#inputs + 1], after = write(r, formula, after + 1, operands, dtype)
  until formula:sub(after, after) == ")"
  return r:node(word, inputs), after + 1
end

--- The rule for a row, or nil.
---@param name string
---@return function?
return function(name)
  if not FORMULAS[name] and not ON_BOOLEANS[name] then
    return nil
  end
  return function(r, y, _, ...)
    local formula, given, operands = y.dtype == "bool" and ON_BOOLEANS[name] or FORMULAS[name], { ... }, {}
    local compares = y.dtype == "bool" and not name:find("^logical") and name ~= "where"
    local dtype = compares and core.result_type(given) or y.dtype
    for i, x in ipairs(given) do
      local is_condition = name == "where" and i == 1
      operands[("abc"):sub(i, i)] = r:operand(x, is_condition and "bool" or dtype)
    end
    return formula and (write(r, formula, 1, operands, dtype))
  end
end
