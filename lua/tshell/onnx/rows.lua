-- What a model's graph tells of the rows of a batch: whether they affect each other, and whether padding does.
local graphs = require("tshell.onnx.look.graphs")
local helpers_of = require("tshell.onnx.helpers")
local set_of = require("tshell.onnx.naming").set_of

local M = {}

-- These round a whole batch with one scale, which its largest value sets.
local SHARING = set_of("DynamicQuantizeLinear DynamicQuantizeMatMul")

local ATTENDING = set_of("Softmax Attention MultiHeadAttention QAttention")

-- These pass over the tokens in order, or count them, whatever the mask says of each.
local UNMASKED = set_of([[GroupQueryAttention SparseAttention Conv ConvInteger QLinearConv FusedConv CausalConvWithState
  LinearAttention GatedDeltaNet LSTM GRU RNN Scan Loop]])

local function has_any(m, operators)
  for _, node in ipairs(graphs.all_nodes(m)) do
    if operators[node.op] then
      return true
    end
  end
  return false
end

-- Whether its result no longer tells one token from another.
local function summarises(node)
  return node.op == "Shape" or node.op == "Size" or node.op:find("^Reduce") ~= nil
end

-- The set of the operators that get a value, or one that was computed from its elements.
local function operators_reached(m, source)
  local derived, reached = { [source] = true }, {}
  for _, node in ipairs(graphs.all_nodes(m)) do
    local reads = false
    for _, name in ipairs(node.inputs) do
      reads = reads or derived[name]
    end
    if reads then
      reached[node.op] = true
      for _, name in ipairs(summarises(node) and {} or node.outputs) do
        derived[name] = name ~= ""
      end
    end
  end
  return reached
end

local function reaches_attention(m, name)
  if not (name and m.inputs[name]) then
    return false
  end
  for op in pairs(operators_reached(m, name)) do
    if ATTENDING[op] then
      return true
    end
  end
  return false
end

--- Whether each row must be run by itself: the model takes only one, or lets them affect each other.
---@param m table
---@param input string
---@return boolean
function M.runs_singly(m, input)
  local shape = m.inputs[input].shape
  return shape ~= nil and #shape > 1 and shape[0] == 1 or has_any(m, SHARING)
end

--- Whether the mask of that name hides tokens from a model's attention.
---@param m table
---@param name string
---@return boolean
function M.heeds_mask(m, name)
  return reaches_attention(m, name)
end

--- The same for an encoder, in which nothing but attention may carry one token over to another.
---@param m table
---@return boolean
function M.takes_right_padding(m)
  return reaches_attention(m, "attention_mask") and not has_any(m, UNMASKED)
end

-- Some models choose their rotary angles by the largest position of the whole batch.
local function takes_largest(m, positions)
  for _, node in ipairs(graphs.all_nodes(m)) do
    if node.op == "ReduceMax" and node.inputs[1] == positions then
      return true
    end
  end
  return false
end

--- Whether a decoder gives a prompt the same logits with padding before it. It must be told both which tokens
--- are real and where each stands, and keep nothing but caches of them.
---@param m table
---@return boolean
function M.takes_left_padding(m)
  local _, helpers = helpers_of.find(m)
  for _, pair in ipairs(require("tshell.onnx.private").manager(m).pairs) do
    if not pair.grows then
      return false
    end
  end
  return reaches_attention(m, helpers.mask)
    and reaches_attention(m, helpers.positions)
    and not takes_largest(m, helpers.positions)
    and not has_any(m, UNMASKED)
end

--- Whether its attention learns only how many tokens each row has, and takes those to come first.
---@param m table
---@return boolean
function M.only_counts_tokens(m)
  local BIAS = 11
  for _, node in ipairs(graphs.all_nodes(m)) do
    if node.op == "GroupQueryAttention" and (node.inputs[BIAS] or "") == "" then
      return true
    end
  end
  return false
end

return M
