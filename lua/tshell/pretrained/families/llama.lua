-- Llama, and those that differ from it in a setting or two: Mistral has a sliding window, Qwen 2 has biases, and Qwen 3
-- normalises each head's queries and keys.
local frequencies_of = require("tshell.pretrained.families.rotary")
local refuse = require("tshell.dataset.source").refuse

local function read_settings(net, kind)
  local s = net:settings({
    hidden_size = 4096, num_hidden_layers = 32, num_attention_heads = 32, num_key_value_heads = 0,
    head_dim = kind == "qwen3" and 128 or 0, hidden_act = "silu", rms_norm_eps = 1e-6, tie_word_embeddings = false,
  })
  s.head_dim = s.head_dim > 0 and s.head_dim or net:depth(s.hidden_size, s.num_attention_heads)
  s.num_key_value_heads = s.num_key_value_heads > 0 and s.num_key_value_heads or s.num_attention_heads
  return s
end

-- How many tokens each layer sees, by its number; nil where that is all.
local function window_rule(net, kind)
  if kind == "llama" then
    return function() end
  end
  local s = net:settings({
    sliding_window = 4096, use_sliding_window = false, max_window_layers = 28, layer_types = false,
  })
  local has_window = not net:is_null("sliding_window") and (kind == "mistral" or s.use_sliding_window)
  return function(layer)
    local slides = kind == "mistral" or layer >= s.max_window_layers
    if s.layer_types then
      slides = s.layer_types[layer + 1] == "sliding_attention"
      if not slides and s.layer_types[layer + 1] ~= "full_attention" then
        refuse("its layer_types has '%s', which is not supported", s.layer_types[layer + 1])
      end
    end
    return has_window and slides and s.sliding_window or nil
  end
end

local function projected(net, name, x, heads, s)
  local rows = net:shape_of(name .. "_proj.weight")[1]
  if rows ~= heads * s.head_dim then
    refuse("%s%s_proj has %d rows, and not %d heads of %d", net.prefix, name, rows, heads, s.head_dim)
  end
  x = net:linear(name .. "_proj", x)
  if net:has(name .. "_norm.weight") then
    x = net:rms_norm(name .. "_norm", net:op("Reshape", { x, { 0, 0, heads, s.head_dim } }), s.rms_norm_eps)
    x = net:op("Reshape", { x, { 0, 0, rows } })
  end
  return x
end

local function attention(net, x, tokens, s, how)
  local query = projected(net, "q", x, how.heads, s)
  local key = projected(net, "k", x, how.kv_heads, s)
  local value = projected(net, "v", x, how.kv_heads, s)
  return net:linear("o_proj", net:causal_attention(tokens, query, key, value, how))
end

local function feed_forward(net, x, s)
  return net:linear("down_proj", net:activation(s.hidden_act, net:linear("gate_proj", x)) * net:linear("up_proj", x))
end

return function(net, config)
  local has_head = net:head({ ForCausalLM = "yes", Model = "no" }, "ForCausalLM") == "yes"
  local s = read_settings(net, config.model_type)
  local window_of = window_rule(net, config.model_type)
  local body = net:body("model")
  local tokens = net:decoder_inputs()
  local how = { heads = s.num_attention_heads, kv_heads = s.num_key_value_heads, depth = s.head_dim }
  how.angles = net:rotary_angles(tokens, frequencies_of(net, s.head_dim))
  how.is_interleaved = net.checkpoint.is_interleaved

  local x = body:embedding("embed_tokens", tokens.ids)
  for i = 0, s.num_hidden_layers - 1 do
    local layer = body:at("layers", i)
    how.window = window_of(i)
    x = x + attention(layer:at("self_attn"), layer:rms_norm("input_layernorm", x, s.rms_norm_eps), tokens, s, how)
    x = x + feed_forward(layer:at("mlp"), layer:rms_norm("post_attention_layernorm", x, s.rms_norm_eps), s)
  end
  x = net:name("last_hidden_state", body:rms_norm("norm", x, s.rms_norm_eps))

  net:ignore("inv_freq$", "^lm_head%.")
  local vocabulary = body:shape_of("embed_tokens.weight")[1]
  if not has_head then
    net:output("last_hidden_state", x, { "batch_size", "sequence_length", s.hidden_size })
  elseif s.tie_word_embeddings and not net:has("lm_head.weight") then
    net:output("logits", body:linear("embed_tokens", x), { "batch_size", "sequence_length", vocabulary })
  else
    net:output("logits", net:linear("lm_head", x), { "batch_size", "sequence_length", vocabulary })
  end
end
