-- Nodes whose results are the same in every run become weights. The engine computes them.
local builder = require("tshell.onnx.write.builder")
local copies = require("tshell.onnx.write.copies")
local core = require("tshell.core")
local lengths = require("tshell.onnx.simplify.lengths")
local notes = require("tshell.onnx.write.notes")
local text = require("tshell.base.text")

local M = {}

local RANDOM = text.set_of([[Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform
  RandomUniformLike]])

-- These are how a file keeps its weights small, and how runtimes know that it is quantised.
local KEPT = text.set_of("DequantizeLinear DequantizePacked QuantizeLinear")

-- By how many bytes a fold may grow the model. A Cast that widens a large weight is there to keep the file small.
local MOST_GROWTH, MOST_BY_CAST = 16 << 20, 64 << 10

--- Whether it gives the same for the same inputs.
---@param node table
---@return boolean
function M.is_repeatable(node)
  local is_known = node.domain == "" or node.domain == "ai.onnx.ml"
  return is_known and not RANDOM[node.op] and not builder.bodies(node)[1]
end

local function evaluate(s, node)
  local graph, inputs = builder.new(s.opset), {}
  graph.nodes[1] = builder.copy_node(node)
  for _, name in ipairs(node.inputs) do
    if name ~= "" and not inputs[name] then
      inputs[graph:input(name)] = s:constant(name)
    end
  end
  for _, name in ipairs(node.outputs) do
    if name ~= "" then
      graph:output(name)
    end
  end
  local m <close> = graph:model():to("cpu")
  return m:run(inputs)
end

local function bytes_of(s, names)
  local total = 0
  for _, name in ipairs(names) do
    local shape, dtype = s:shape(name), s.dtypes[name]
    if lengths.are_numbers(shape) and dtype then
      total = total + s.lengths:product(shape) * select(2, core.dtype_info(dtype))
    end
  end
  return total
end

local function by_engine(s, node)
  if node.domain ~= "" or KEPT[node.op] or not M.is_repeatable(node) or node.cannot_fold then
    return nil
  end
  for _, name in ipairs(node.inputs) do
    if name ~= "" and not s:is_constant(name) then
      return nil
    end
  end
  local limit = bytes_of(s, node.inputs) + (node.op == "Cast" and MOST_BY_CAST or MOST_GROWTH)
  if bytes_of(s, node.outputs) > limit then
    return nil
  end
  -- A node that fails is left for the run that reaches it, which may be none.
  local ran, results = core.try(evaluate, s, node)
  for _, x in pairs(ran and results or {}) do
    ran = ran and core.is_tensor(x) and x.nbytes <= limit
  end
  for _, name in ipairs(node.outputs) do
    ran = ran and (name == "" or results[name])
  end
  node.cannot_fold = not ran
  return ran and results or nil
end

-- Whether a parameter goes into a node's result. If none does, training must leave that as it is.
local function has_parameter(s, node)
  if node.op == "Constant" then
    return s.graph.root.has_weights_in_nodes
  end
  for _, name in ipairs(node.inputs) do
    local weight = s.graph:find_weight(name)
    if copies.is_parameter(weight) and notes.role_of_weight(weight) ~= notes.CONSTANT then
      return true
    end
  end
  return false
end

--- Gives "dropped" if it has been folded.
---@param s table the sweep
---@param node table
---@return string?
function M.node(s, node)
  local name = node.outputs[1]
  local elements = s.known_elements[name]
  local results
  if node.op == "Identity" then
    return nil -- which needs no copy
  elseif node.op == "Constant" and node.domain == "" then
    results = builder.value_of_constant(node) and { [name] = builder.value_of_constant(node) }
  elseif elements and lengths.are_numbers(elements) then
    local x = core.tensor(s.shapes[name][1] and elements or elements[1], "int64", "cpu")
    results = { [name] = core.cast(x, s.dtypes[name]) }
  else
    results = by_engine(s, node)
  end
  for _, output in ipairs(results and node.outputs or {}) do
    if output ~= "" then
      s:settle(output, results[output])
      s:inherit_frozen(output, node)
      if not has_parameter(s, node) then
        copies.mark_constant(s.graph, output)
      end
    end
  end
  return results and "dropped"
end

return M
