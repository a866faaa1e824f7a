-- GPT-2. Its linear layers keep their weights as (in, out).
local TRANSPOSED = true

local function attention(net, x, tokens, how)
  local query, key, value = net:op("Split", { net:linear("c_attn", x, TRANSPOSED) }, { axis = -1, num_outputs = 3 }, 3)
  return net:linear("c_proj", net:causal_attention(tokens, query, key, value, how), TRANSPOSED)
end

local function feed_forward(net, x, s)
  x = net:activation(s.activation_function, net:linear("c_fc", x, TRANSPOSED), "activation_function")
  return net:linear("c_proj", x, TRANSPOSED)
end

return function(net)
  local has_head = net:head({ LMHeadModel = "yes", Model = "no" }, "LMHeadModel") == "yes"
  net:require({ add_cross_attention = false })
  local s = net:settings({
    n_embd = 768, n_layer = 12, n_head = 12, activation_function = "gelu_new", layer_norm_epsilon = 1e-5,
    scale_attn_weights = true, scale_attn_by_inverse_layer_idx = false, tie_word_embeddings = true,
  })
  local body = net:body("transformer")
  local tokens = net:decoder_inputs()
  local depth = net:depth(s.n_embd, s.n_head)

  local x = body:embedding("wte", tokens.ids) + body:embedding("wpe", tokens.positions)
  for i = 0, s.n_layer - 1 do
    local layer = body:at("h", i)
    local how = { heads = s.n_head, depth = depth, scale = s.scale_attn_weights and depth ^ -0.5 or 1 }
    if s.scale_attn_by_inverse_layer_idx then
      how.scale = how.scale / (i + 1)
    end
    x = x + attention(layer:at("attn"), layer:layer_norm("ln_1", x, s.layer_norm_epsilon), tokens, how)
    x = x + feed_forward(layer:at("mlp"), layer:layer_norm("ln_2", x, s.layer_norm_epsilon), s)
  end
  x = net:name("last_hidden_state", body:layer_norm("ln_f", x, s.layer_norm_epsilon))

  net:ignore("%.attn%.bias$", "%.masked_bias$", "^lm_head%.")
  local shape = { "batch_size", "sequence_length", body:shape_of("wte.weight")[1] }
  if not has_head then
    net:output("last_hidden_state", x, { "batch_size", "sequence_length", s.n_embd })
  elseif s.tie_word_embeddings and not net:has("lm_head.weight") then
    net:output("logits", body:linear("wte", x), shape)
  else
    net:output("logits", net:linear("lm_head", x), shape)
  end
end
