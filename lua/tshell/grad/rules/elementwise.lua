-- The derivatives of the op table's rows. Where a function has a kink, they make PyTorch's choice.
--
-- A row has a function for each operand. The names of its parameters say what it needs, and so what is kept: `g` is
-- the gradient of the result, `y` the result, and `a`, `b` and `c` are the operands.
local core = require("tshell.core")
local op = require("tshell.tensor.common").op

local where, sigmoid = op.where, op.sigmoid

local SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
local GELU_SCALE, GELU_CUBE = math.sqrt(2 / math.pi), 0.044715

local function same(g) return g end
local function negated(g) return -g end
local function flat(g) return core.zeros(g.shape, g.dtype, g.device) end
local function times_a(g, a) return g * a end
local function times_b(g, b) return g * b end
local function where_positive(g, y) return where(op.less_equal(y, 0), 0, g) end

-- Equal operands share the gradient.
local function unless_beaten(g, is_beaten, is_tied)
  return where(is_beaten, 0, where(is_tied, g / 2, g))
end

local function within_hard_range(a, b, c)
  local line = op.multiply_add(a, b, c)
  return op.logical_and(op.greater(line, 0), op.less(line, 1))
end

local function as_float(x, like)
  return core.cast(x, like.dtype)
end

-- A square is far quicker than a power, but a tracer must not see an exponent turn into a number.
local function of_base(g, a, b)
  local exponent = b.ndim == 0 and b.device == "cpu" and not core.is_tracing() and core.totable(b)
  if exponent == 2 then
    return g * a * 2
  elseif exponent == 3 then
    return g * a * a * 3
  end
  return g * b * a ^ where(op.equal(b, 0), 0, b - 1):to(g.device)
end

-- A Lua number is a tensor on the host, and so is what is computed from it alone.
local function of_exponent(g, a, y)
  return g * y * op.log(where(op.equal(a, 0), 1, as_float(a, y))):to(g.device)
end

-- These hold for complex numbers too.
local HOLOMORPHIC = {
  subtract = { same, negated },
  multiply = { times_b, times_a },
  multiply_add = { times_b, times_a, same },
  divide = { function(g, b) return g / b end, function(g, a, b) return -g * (a / b / b) end },
  power = { of_base, of_exponent },
  negative = { negated },
  positive = { same },
  square = { function(g, a) return g * a * 2 end },
  reciprocal = { function(g, y) return -g * y * y end },
  where = { flat, function(g, a) return where(a, g, 0) end, function(g, a) return where(a, 0, g) end },
  sqrt = { function(g, y) return g / (y * 2) end },
  exp = { function(g, y) return g * y end },
  exp2 = { function(g, y) return g * y * math.log(2) end },
  expm1 = { function(g, a) return g * op.exp(a) end },
  log = { function(g, a) return g / a end },
  log2 = { function(g, a) return g / (a * math.log(2)) end },
  log10 = { function(g, a) return g / (a * math.log(10)) end },
  log1p = { function(g, a) return g / (a + 1) end },
  sin = { function(g, a) return g * op.cos(a) end },
  cos = { function(g, a) return -g * op.sin(a) end },
  tan = { function(g, y) return g * (y * y + 1) end },
  arcsin = { function(g, a) return g / op.sqrt(1 - a * a) end },
  arccos = { function(g, a) return -g / op.sqrt(1 - a * a) end },
  arctan = { function(g, a) return g / (a * a + 1) end },
  sinh = { function(g, a) return g * op.cosh(a) end },
  cosh = { function(g, a) return g * op.sinh(a) end },
  tanh = { function(g, y) return g * (1 - y * y) end },
  arcsinh = { function(g, a) return g / op.sqrt(a * a + 1) end },
  arccosh = { function(g, a) return g / (op.sqrt(a - 1) * op.sqrt(a + 1)) end },
  arctanh = { function(g, a) return g / (1 - a * a) end },
}

local OTHERS = {
  floor = { flat },
  ceil = { flat },
  trunc = { flat },
  rint = { flat },
  floor_divide = { flat, flat },
  nextafter = { same, flat },
  remainder = { same, function(g, a, b) return -g * op.floor_divide(a, b) end },
  fmod = { same, function(g, a, b) return -g * op.trunc(a / b) end },
  conj = { function(g) return op.conj(g) end },
  abs = { function(g, a) return g * op.sign(a) end },
  -- A complex number's sign turns with it, and a real one's is flat.
  sign = {
    function(g, a, y)
      return where(op.equal(a, 0), 0, (g - y * y * op.conj(g)) / (op.abs(where(op.equal(a, 0), 1, a)) * 2))
    end,
  },
  copysign = { function(g, a, y) return g * op.sign(a) * op.sign(y) end, flat },
  maximum = {
    function(g, a, b) return unless_beaten(g, op.less(a, b), op.equal(a, b)) end,
    function(g, a, b) return unless_beaten(g, op.less(b, a), op.equal(a, b)) end,
  },
  minimum = {
    function(g, a, b) return unless_beaten(g, op.greater(a, b), op.equal(a, b)) end,
    function(g, a, b) return unless_beaten(g, op.greater(b, a), op.equal(a, b)) end,
  },
  fmax = {
    function(g, a, b) return where(op.greater_equal(a, b) | op.isnan(b), g, 0) end,
    function(g, a, b) return where(op.greater_equal(a, b) | op.isnan(b), 0, g) end,
  },
  fmin = {
    function(g, a, b) return where(op.less_equal(a, b) | op.isnan(b), g, 0) end,
    function(g, a, b) return where(op.less_equal(a, b) | op.isnan(b), 0, g) end,
  },
  clip = {
    function(g, a, b, c) return where(op.logical_and(op.greater_equal(a, b), op.less_equal(a, c)), g, 0) end,
    function(g, a, b, c) return where(op.logical_and(op.less(a, b), op.less_equal(b, c)), g, 0) end,
    function(g, a, b, c) return where(op.logical_or(op.greater(a, c), op.greater(b, c)), g, 0) end,
  },
  rsqrt = { function(g, y) return g * y * y * y * -0.5 end },
  cbrt = { function(g, y) return g / (y * y * 3) end },
  logaddexp = { function(g, a, b) return g * sigmoid(a - b) end, function(g, a, b) return g * sigmoid(b - a) end },
  hypot = { function(g, a, y) return g * a / y end, function(g, b, y) return g * b / y end },
  erf = { function(g, a) return g * op.exp(-(a * a)) * (2 / math.sqrt(math.pi)) end },
  arctan2 = {
    function(g, a, b) return g * b / (a * a + b * b) end,
    function(g, a, b) return -g * a / (a * a + b * b) end,
  },
  deg2rad = { function(g) return g * (math.pi / 180) end },
  rad2deg = { function(g) return g * (180 / math.pi) end },
  relu = { where_positive },
  add_relu = { where_positive, where_positive },
  leaky_relu = {
    function(g, a, b) return where(op.greater(a, 0), g, g * b) end,
    function(g, a) return where(op.greater(a, 0), 0, g * a) end,
  },
  elu = {
    function(g, a, b) return where(op.greater(a, 0), g, g * b * op.exp(op.clip(a, -math.huge, 0))) end,
    function(g, a) return g * op.expm1(op.clip(a, -math.huge, 0)) end,
  },
  selu = {
    function(g, a, y) return g * where(op.greater(a, 0), SELU_SCALE, y + SELU_SCALE * SELU_ALPHA) end,
  },
  sigmoid = { function(g, y) return g * y * (1 - y) end },
  silu = {
    function(g, a)
      local gate = sigmoid(a)
      return g * gate * (a * (1 - gate) + 1)
    end,
  },
  softplus = { function(g, a) return g * sigmoid(a) end },
  softsign = { function(g, a) return g / op.square(op.abs(a) + 1) end },
  mish = {
    function(g, a)
      local gate = op.tanh(op.softplus(a))
      return g * (gate + a * sigmoid(a) * (1 - gate * gate))
    end,
  },
  gelu = {
    function(g, a)
      local density = op.exp(a * a * -0.5) * (1 / math.sqrt(2 * math.pi))
      return g * (op.erf(a * math.sqrt(0.5)) * 0.5 + 0.5 + a * density)
    end,
  },
  gelu_tanh = {
    function(g, a)
      local square = a * a
      local gate = sigmoid(a * (square * (2 * GELU_SCALE * GELU_CUBE) + 2 * GELU_SCALE))
      return g * gate * (a * (1 - gate) * (square * (6 * GELU_SCALE * GELU_CUBE) + 2 * GELU_SCALE) + 1)
    end,
  },
  hardsigmoid = {
    function(g, a, b, c) return where(within_hard_range(a, b, c), g * b, 0) end,
    function(g, a, b, c) return where(within_hard_range(a, b, c), g * a, 0) end,
    function(g, a, b, c) return where(within_hard_range(a, b, c), g, 0) end,
  },
  hardswish = {
    function(g, a) return where(op.less_equal(a, -3), 0, where(op.less(a, 3), g * (a / 3 + 0.5), g)) end,
  },
}

local PLACES = { a = 1, b = 2, c = 3, y = 4 }

-- Where each parameter after `g` is found among the operands and the result.
local function needs_of(derivative)
  local places = {}
  for i = 2, debug.getinfo(derivative, "u").nparams do
    places[i - 1] = assert(PLACES[debug.getlocal(derivative, i)])
  end
  return places
end

local function rule_of(derivatives, is_holomorphic)
  local needs = {}
  for i, derivative in ipairs(derivatives) do
    needs[i] = needs_of(derivative)
  end
  local function gradient(i, g, values)
    local places = needs[i]
    return derivatives[i](g, values[places[1]], values[places[2]], values[places[3]])
  end
  return function(step, a, b, c)
    local values, parents = { a, b, c, step.result }, step.parents
    for i, places in ipairs(needs) do
      for _, place in ipairs(places) do
        step:keep(values[place], i)
      end
    end
    step.is_holomorphic = is_holomorphic
    step.fuses = step.kept ~= nil
    return function(g)
      return parents[1] and gradient(1, g, values),
        parents[2] and gradient(2, g, values),
        parents[3] and gradient(3, g, values)
    end
  end
end

local rules = {}

for name, derivatives in pairs(HOLOMORPHIC) do
  rules[name] = rule_of(derivatives, true)
end

for name, derivatives in pairs(OTHERS) do
  rules[name] = rule_of(derivatives, false)
end

-- The commonest of all needs none of that.
local function both(g)
  return g, g
end

function rules.add()
  return both
end

return rules
