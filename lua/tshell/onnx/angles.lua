-- Decoders that change their rotary angles once a sequence passes some length, as Phi-3 does with LongRoPE.
--
-- The cached keys were turned by the earlier angles, and no longer fit the new queries. So the call in which the
-- model switches is run on the whole sequence with empty caches, as in transformers.
local graphs = require("tshell.onnx.look.graphs")
local helpers_of = require("tshell.onnx.helpers")
local pairs_of = require("tshell.onnx.pairs")
local set_of = require("tshell.onnx.naming").set_of
local text = require("tshell.base.text")

local M = {}

-- By operator, the place of an input that holds angles, or a table of their sines or cosines.
local ANGLE_INPUT = { Cos = 1, GroupQueryAttention = 8, RotaryEmbedding = 3 }

local CHOOSING = set_of("If Where")
local ORDERING = set_of("Greater GreaterOrEqual Less LessOrEqual")

-- The set of the values whose elements go into those that are named, with themselves.
local function sources_of(graph, names)
  local found = set_of(names)
  for at = #graph.nodes, 1, -1 do
    local node, is_needed = graph.nodes[at], false
    for _, name in ipairs(node.outputs) do
      is_needed = is_needed or found[name]
    end
    if is_needed and node.op ~= "Shape" then
      for _, name in ipairs(graphs.reads(node)) do
        found[name] = name ~= ""
      end
    end
  end
  return found
end

local function condition_of(graph, node)
  local producer = graph.producers[node.inputs[1]]
  while producer and producer.op == "Cast" do
    producer = graph.producers[producer.inputs[1]]
  end
  return producer and ORDERING[producer.op] and producer.outputs[1] or nil
end

--- The names of the comparisons of lengths or positions by which a decoder chooses its angles.
---@param m table
---@param tokens string the input that takes them
---@return string[]
function M.switches(m, tokens)
  local graph, angles, switches = graphs.get(m), {}, {}
  for _, node in ipairs(graph.nodes) do
    if ANGLE_INPUT[node.op] then
      table.insert(angles, node.inputs[ANGLE_INPUT[node.op]] or "")
    end
  end
  local feeding = sources_of(graph, angles)
  for _, node in ipairs(graph.nodes) do
    local condition = CHOOSING[node.op] and feeding[node.outputs[1]] and condition_of(graph, node)
    if condition and not sources_of(graph, { condition })[tokens] then
      switches[condition] = true
    end
  end
  return text.sorted_keys(switches)
end

-- The inputs of a first call with these tokens.
local function afresh(manager, given, tokens, mask)
  local inputs = {}
  for name, value in pairs(given) do
    inputs[name] = not manager.managed[name] and value or nil
  end
  inputs[manager.tokens] = tokens
  local kept = manager.helpers.kept_logits
  if kept then
    inputs[kept] = given[kept]
  end
  helpers_of.feed(manager.model, manager.helpers, inputs, mask, 0)
  for _, pair in ipairs(manager.pairs) do
    inputs[pair.input] = pairs_of.initial(pair, tokens.shape[0])
  end
  return inputs
end

local function choices(manager, inputs)
  local values = require("tshell.onnx.calls").stateless(manager.model, inputs, manager.switches)
  local made = {}
  for _, name in ipairs(manager.switches) do
    table.insert(made, tostring(values[name].size == 1 and values[name]:item()))
  end
  return table.concat(made, " ")
end

--- Nil if the caches still hold; otherwise the inputs of a run on the whole sequence.
---@param manager table of the model's states
---@param given table the caller's inputs
---@param tokens Tensor all so far, with the new ones
---@param mask Tensor of those
---@param past integer the number of old ones
---@return table?
function M.restart(manager, given, tokens, mask, past)
  if past == 0 then
    return nil
  end
  local old = (":, :%d"):format(past)
  local whole = afresh(manager, given, tokens, mask)
  if choices(manager, whole) == choices(manager, afresh(manager, given, tokens[old], mask[old])) then
    return nil
  end
  return whole
end

return M
