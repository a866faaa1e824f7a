-- The layers of a network that attend. Queries, keys and values are (batch, tokens, heads * depth).
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse

local M = {}

-- With -inf, a row that is all padding would give NaN.
local HIDDEN = -3.0e38

--- The depth of each head, in a layer of that width.
function M.depth(_, width, heads)
  if heads == 0 or width % heads ~= 0 then
    refuse("its %d attention heads do not divide a width of %d", heads, width)
  end
  return width // heads
end

--- What is added to the scores for a mask of (batch, tokens) that is 0 at the padding.
function M.padding_bias(net, mask)
  return net:op("Unsqueeze", { (1 - net:cast(mask, "float32")) * HIDDEN, { 1, 2 } })
end

--- (batch, heads, tokens, depth); or for keys, with the last two axes swapped.
function M.split_heads(net, x, heads, depth, is_keys)
  local split = net:op("Reshape", { x, { 0, 0, heads, depth } })
  return net:op("Transpose", { split }, { perm = is_keys and { 0, 2, 3, 1 } or { 0, 2, 1, 3 } })
end

--- Every token sees every other. `how` has `heads`, `depth`, perhaps a `bias`, and `is_split` if the keys and values
--- come from split_heads.
function M.attention(net, query, key, value, how)
  query = net:split_heads(query, how.heads, how.depth)
  if not how.is_split then
    key = net:split_heads(key, how.heads, how.depth, true)
    value = net:split_heads(value, how.heads, how.depth)
  end
  local scores = net:op("MatMul", { query, key }) * how.depth ^ -0.5
  if how.bias then
    scores = scores + how.bias
  end
  local mixed = net:op("MatMul", { net:op("Softmax", { scores }, { axis = -1 }), value })
  mixed = net:op("Transpose", { mixed }, { perm = { 0, 2, 1, 3 } })
  return net:op("Reshape", { mixed, { 0, 0, how.heads * how.depth } })
end

--- Declares a decoder's inputs, under the names of Hugging Face's exports. Gives its `ids`, its `positions`, the
--- `total` of its old and new tokens, and what `causal_attention` needs.
function M.decoder_inputs(net)
  local tokens = { ids = net:input("input_ids", "int64", { "batch_size", "sequence_length" }), layers = 0 }
  local mask = net:input("attention_mask", "int64", { "batch_size", "total_sequence_length" })
  tokens.positions = net:input("position_ids", "int64", { "batch_size", "sequence_length" })
  net = net:at("mask")
  tokens.total = net:length(mask, 1)
  local total = net:cast(tokens.total, "int32")
  local last = net:op("Sub", { total, core.tensor(1, "int32", "cpu") })
  tokens.total_as_scalar = net:op("Squeeze", { total })
  tokens.last_places = net:op("Expand", { last, net:length(mask, 0) })
  local rows = net:op("Concat", { net:length(tokens.ids, 1), { 1 } }, { axis = 0 })
  tokens.bias = net:op("Expand", { net:padding_bias(mask), rows })
  return tokens
end

--- The cosines and sines of each position so far, for rotary attention.
---@param net table
---@param tokens table
---@param frequencies Tensor
---@param gain number
function M.rotary_angles(net, tokens, frequencies, gain)
  net = net:at("rotary")
  local places = net:op("Unsqueeze", { net:cast(net:range(tokens.total), "float32"), { 1 } })
  local angles = net:op("Mul", { places, frequencies })
  local tables = { net:op("Cos", { angles }), net:op("Sin", { angles }) }
  if gain ~= 1 then
    tables = { tables[1] * gain, tables[2] * gain }
  end
  return tables
end

--- Every token sees those before it, and the layer gets a cache. `how` has `heads` and `depth`, and may have
--- `kv_heads`, `scale`, a sliding `window`, and rotary `angles`, which turn neighbours if `is_interleaved`.
function M.causal_attention(net, tokens, query, key, value, how)
  local kv_heads = how.kv_heads or how.heads
  local past_shape = { "batch_size", kv_heads, "past_sequence_length", how.depth }
  local present_shape = { "batch_size", kv_heads, "total_sequence_length", how.depth }
  local layer = tokens.layers
  tokens.layers = layer + 1
  local past_key = net:input(("past_key_values.%d.key"):format(layer), "float32", past_shape)
  local past_value = net:input(("past_key_values.%d.value"):format(layer), "float32", past_shape)
  local angles = how.angles or { false, false }
  local inputs = {
    query, key, value, past_key, past_value, tokens.last_places, tokens.total_as_scalar,
    angles[1], angles[2], how.angles and tokens.positions or false, tokens.bias,
  }
  local attributes = {
    num_heads = how.heads,
    kv_num_heads = kv_heads,
    scale = (how.scale or how.depth ^ -0.5) + 0.0,
    local_window_size = how.window,
    do_rotary = how.angles and 1,
    rotary_interleaved = how.is_interleaved and 1 or nil,
  }
  local mixed, keys, values = net:op("com.microsoft.GroupQueryAttention", inputs, attributes, 3)
  table.insert(net.whole.caches, { ("present.%d.key"):format(layer), keys, present_shape })
  table.insert(net.whole.caches, { ("present.%d.value"):format(layer), values, present_shape })
  return mixed
end

return M
