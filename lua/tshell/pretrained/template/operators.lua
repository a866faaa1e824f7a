-- A template's arithmetic and comparisons, and its tests, which follow `is`.
local budget = require("tshell.pretrained.template.budget")
local values = require("tshell.pretrained.template.values")
local writing = require("tshell.pretrained.template.writing")

local M = {}

local fail, kind_of = budget.fail, values.kind

local ON_NUMBERS = {
  ["+"] = function(a, b)
    return a + b
  end,
  ["-"] = function(a, b)
    return a - b
  end,
  ["*"] = function(a, b)
    return a * b
  end,
  ["/"] = function(a, b)
    return a / b
  end,
  ["//"] = function(a, b)
    return a // b
  end,
  ["%"] = function(a, b)
    return a % b
  end,
  ["**"] = function(a, b)
    local is_integer = math.type(a) == "integer" and math.type(b) == "integer" and b >= 0
    return is_integer and math.abs(a ^ b) < 2 ^ 53 and math.tointeger(a ^ b) or a ^ b
  end,
}

-- Python's integers have no limit, and Lua's wrap around.
local function on_numbers(operator, a, b)
  if b == 0 and operator:find("[/%%]") then
    fail("it divides by zero")
  end
  local are_integers = math.type(a) == "integer" and math.type(b) == "integer"
  local largest = operator == "**" and 2 ^ 53 or 2 ^ 63
  if are_integers and math.abs(ON_NUMBERS[operator](a + 0.0, b)) >= largest then
    fail("it makes an integer that is too large")
  end
  return ON_NUMBERS[operator](a, b)
end

local function joined(a, b)
  if type(a) == "string" then
    budget.spend_bytes(#a + #b)
    return a .. b
  end
  budget.spend((#a + #b) / 16)
  return values.list(table.move(b, 1, #b, #a + 1, table.move(a, 1, #a, 1, {})), a.kind)
end

local function repeated(value, count)
  count = #value > 0 and math.max(count, 0) or 0
  if type(value) == "string" then
    budget.spend_bytes(#value * (count + 0.0))
    return value:rep(count)
  end
  budget.spend(#value * (count + 0.0))
  local items = {}
  for _ = 1, count do
    table.move(value, 1, #value, #items + 1, items)
  end
  return values.list(items, value.kind)
end

local function has_length(value)
  return type(value) == "string" or values.is_sequence(value)
end

---@param operator string
---@param a any
---@param b any
---@return any
function M.arithmetic(operator, a, b)
  if operator == "~" then
    return joined(writing.str(a), writing.str(b))
  elseif operator == "%" and type(a) == "string" then
    return writing.percent_format(a, kind_of(b) == "tuple" and b or { b })
  end
  a, b = values.numeric(values.defined(a)), values.numeric(values.defined(b))
  if type(a) == "number" and type(b) == "number" then
    return on_numbers(operator, a, b)
  elseif operator == "+" and has_length(a) and kind_of(a) == kind_of(b) then
    return joined(a, b)
  elseif operator == "*" and has_length(a) and math.type(b) == "integer" then
    return repeated(a, b)
  elseif operator == "*" and has_length(b) and math.type(a) == "integer" then
    return repeated(b, a)
  end
  fail("'%s' cannot take a %s and a %s", operator, kind_of(a), kind_of(b))
end

M.COMPARISONS = {
  ["=="] = values.equal,
  ["<"] = values.is_less,
  ["!="] = function(a, b)
    return not values.equal(a, b)
  end,
  [">"] = function(a, b)
    return values.is_less(b, a)
  end,
  ["<="] = function(a, b)
    return values.is_less(a, b) or values.equal(a, b)
  end,
  [">="] = function(a, b)
    return values.is_less(b, a) or values.equal(a, b)
  end,
  ["in"] = function(a, b)
    return values.contains(b, a)
  end,
  ["not in"] = function(a, b)
    return not values.contains(b, a)
  end,
}

-- Each takes the value, and some take one more.
local TESTS, BINARY_TESTS = {}, {}

for name, kinds in pairs({
  defined = "none boolean number string list tuple dict namespace function",
  undefined = "undefined",
  none = "none",
  boolean = "boolean",
  number = "number boolean",
  string = "string",
  mapping = "dict",
  iterable = "string list tuple dict undefined",
  sequence = "string list tuple dict undefined",
  callable = "function undefined",
}) do
  local is_among = require("tshell.base.text").set_of(kinds)
  TESTS[name] = function(value)
    return is_among[kind_of(value)] == true
  end
end

for _, name in ipairs({ "integer", "float" }) do
  TESTS[name] = function(value)
    return math.type(value) == name
  end
end

for name, truth in pairs({ ["true"] = true, ["false"] = false }) do
  TESTS[name] = function(value)
    return value == truth
  end
end

for name, remainder in pairs({ even = 0, odd = 1 }) do
  TESTS[name] = function(value)
    return M.arithmetic("%", values.expect(value, "number"), 2) == remainder
  end
end

function BINARY_TESTS.divisibleby(value, divisor)
  return M.arithmetic("%", values.expect(value, "number"), divisor) == 0
end

function BINARY_TESTS.sameas(a, b)
  return a == b and math.type(a) == math.type(b)
end

for operator, names in pairs({
  ["=="] = "== eq equalto",
  ["!="] = "!= ne",
  ["<"] = "< lt lessthan",
  [">"] = "> gt greaterthan",
  ["<="] = "<= le",
  [">="] = ">= ge",
  ["in"] = "in",
}) do
  for name in names:gmatch("%S+") do
    BINARY_TESTS[name] = M.COMPARISONS[operator]
  end
end

---@param name any
---@param value any
---@param arguments table
---@return boolean
function M.test(name, value, arguments)
  if TESTS[name] then
    values.bind(arguments, {})
    return TESTS[name](value)
  elseif not BINARY_TESTS[name] then
    fail("the test '%s' is not supported", writing.str(name))
  end
  local other = values.bind(arguments, { "other" })
  if other == nil then
    fail("the test '%s' needs an argument", name)
  end
  return BINARY_TESTS[name](value, other)
end

return M
