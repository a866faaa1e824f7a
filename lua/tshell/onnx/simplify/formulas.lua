-- Rewrites that put one operator where an exporter has spelt out its formula, if the model's opset has that operator:
-- see rewrites.lua.
--
-- A pattern is a letter, which stands for the same value wherever it appears; a number; or a list of an operator and
-- the patterns of its inputs, which may be swapped for Add and Mul.
local core = require("tshell.core")

local match

local function is_number(s, name, number)
  local shape = s:is_constant(name) and s:shape(name)
  return shape and #shape == 0 and math.abs(core.totable(core.cast(s:constant(name), "float64")) / number - 1) < 1e-6
end

local function match_inputs(s, node, pattern, bound, order)
  local trial = setmetatable({ [pattern] = node }, { __index = bound })
  for i = 2, #pattern do
    trial = trial and node.inputs[order[i - 1]] and match(s, node.inputs[order[i - 1]], pattern[i], trial)
  end
  return trial
end

local function match_node(s, node, pattern, bound)
  local commutes = node.op == "Add" or node.op == "Mul"
  return match_inputs(s, node, pattern, bound, { 1, 2 }) or commutes and match_inputs(s, node, pattern, bound, { 2, 1 })
end

-- Gives what is bound then: values by letter, and nodes by their patterns.
function match(s, name, pattern, bound)
  if type(pattern) == "number" then
    return is_number(s, name, pattern) and bound
  elseif type(pattern) == "string" then
    return (bound[pattern] or name) == name and setmetatable({ [pattern] = name }, { __index = bound })
  end
  local node = s:maker(name, pattern[1])
  return node and (bound[pattern] or node) == node and match_node(s, node, pattern, bound)
end

local function become(s, node, op, inputs, attributes)
  node.op = op
  node.inputs = {}
  node.attributes = attributes
  for i, name in ipairs(inputs) do
    s:read(node, i, name)
  end
  return "changed"
end

local ERF = { "Add", { "Erf", { "Div", "x", math.sqrt(2) } }, 1 }
local GELUS = {
  { "Mul", { "Mul", "x", ERF }, 0.5 },
  { "Mul", { "Mul", "x", 0.5 }, ERF },
  { "Mul", "x", { "Mul", ERF, 0.5 } },
}

local function find_gelu(s, node)
  for _, pattern in ipairs(s.opset >= 20 and GELUS or {}) do
    local bound = match_node(s, node, pattern, {})
    if bound then
      return become(s, node, "Gelu", { bound.x }, {})
    end
  end
end

local MEAN = { "ReduceMean", "x" }
local CENTRED = { "Sub", "x", MEAN }
local VARIANCE = { "ReduceMean", { "Pow", CENTRED, 2 } }
local NORM = { "Add", { "Mul", { "Div", CENTRED, { "Sqrt", { "Add", VARIANCE, "e" } } }, "w" }, "b" }

local function is_over_last_axis(s, mean, rank)
  local axes = s:list(mean, "axes", 2)
  return axes and #axes == 1 and axes[1] % rank == rank - 1 and mean.attributes.keepdims ~= 0
end

local function find_layer_norm(s, node)
  local bound = s.opset >= 17 and s.dtypes[node.outputs[1]] == "float32" and match_node(s, node, NORM, {})
  local shape = bound and s:shape(bound.x)
  if not shape or not shape[1] or not s:is_constant(bound.e) or #s:shape(bound.e) > 0 then
    return nil
  end
  for _, name in ipairs({ bound.w, bound.b }) do
    if not s:is_constant(name) or #s:shape(name) ~= 1 or s:shape(name)[1] ~= shape[#shape] then
      return nil
    end
  end
  if is_over_last_axis(s, bound[MEAN], #shape) and is_over_last_axis(s, bound[VARIANCE], #shape) then
    local attributes = { axis = -1, epsilon = core.totable(s:constant(bound.e)) }
    return become(s, node, "LayerNormalization", { bound.x, bound.w, bound.b }, attributes)
  end
end

return { { "Mul", find_gelu }, { "Add", find_layer_norm } }
