-- ONNX's Gradient operator. Its inputs stand for the values `xs` and `zs` of its own graph, and it gives the gradient
-- of the value `y` with respect to each of `xs`.
local core = require("tshell.core")
local parameters = require("tshell.onnx.parameters")
local text = require("tshell.base.text")
local ts = require("tshell")

local function names_in(attribute)
  if core.is_tensor(attribute) then
    return core.totable(attribute)
  end
  return attribute or {}
end

---@param m table the model whose run has come to the node
---@param attributes table
return function(m, attributes, ...)
  text.check_options(attributes, { "xs", "y", "zs" })
  local xs, zs, y = names_in(attributes.xs), names_in(attributes.zs), attributes.y
  if type(y) ~= "string" or #xs == 0 or select("#", ...) ~= #xs + #zs then
    text.fail("it needs the attributes xs and y, and an input for each name in xs and zs")
  end
  local given = { ... }
  local gradients = ts.grad(function(variables)
    local inputs = {}
    for i, name in ipairs(xs) do
      inputs[name] = variables[i]
    end
    for i, name in ipairs(zs) do
      inputs[name] = given[#xs + i]
    end
    return core.reduce.sum(parameters.as_opened(m):run(inputs, { outputs = { y } })[y])
  end)({ table.unpack(given, 1, #xs) })
  return table.unpack(gradients, 1, #xs)
end
