-- The derivative of each operation, by the name that tracers hear: see step.lua for what a rule is.
local M = { of = {} }

for _, family in ipairs({
  "tshell.grad.rules.attention",
  "tshell.grad.rules.elementwise",
  "tshell.grad.rules.indexing",
  "tshell.grad.rules.linalg",
  "tshell.grad.rules.norms",
  "tshell.grad.rules.products",
  "tshell.grad.rules.reductions",
  "tshell.grad.rules.shapes",
  "tshell.grad.rules.windows",
}) do
  for name, rule in pairs(require(family)) do
    M.of[name] = rule
  end
end

-- Why the other operations need none. A test holds that every operation is in one table or the other.
M.needless = {}

for reason, names in pairs({
  ["it gives booleans"] = [[equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    logical_not signbit isnan isinf isfinite any all]],
  ["it gives integers"] = [[bitwise_and bitwise_or bitwise_xor invert left_shift right_shift count_nonzero argmax argmin
    argsort topk searchsorted flatnonzero]],
  ["it takes no tensor"] = "ramp random",
  ["the tape itself deals with it"] = "read operator",
}) do
  for name in names:gmatch("%S+") do
    M.needless[name] = reason
  end
end

return M
