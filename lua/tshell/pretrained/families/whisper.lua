-- Whisper, as two graphs. The encoder also gives the keys and values that each layer of the decoder attends to, so that
-- they are computed once for a window of sound, and not for each token.
local EPSILON = 1e-5

local function feed_forward(layer, x, s)
  local normal = layer:layer_norm("final_layer_norm", x, EPSILON)
  local inner = layer:activation(s.activation_function, layer:linear("fc1", normal), "activation_function")
  return layer:linear("fc2", inner)
end

local function projections(layer, x)
  local normal = layer:layer_norm("self_attn_layer_norm", x, EPSILON)
  local inner = layer:at("self_attn")
  return inner, inner:linear("q_proj", normal), inner:linear("k_proj", normal), inner:linear("v_proj", normal)
end

local function encode(net, s)
  local features = net:input("input_features", "float32", { "batch_size", s.num_mel_bins, 2 * s.max_source_positions })
  local how = { heads = s.encoder_attention_heads, depth = net:depth(s.d_model, s.encoder_attention_heads) }
  local x = net:activation("gelu", net:conv("conv1", features, 1, 1))
  x = net:activation("gelu", net:conv("conv2", x, 2, 1))
  x = net:op("Transpose", { x }, { perm = { 0, 2, 1 } }) + net:fixed_weight("embed_positions.weight")
  for i = 0, s.encoder_layers - 1 do
    local layer = net:at("layers", i)
    local inner, query, key, value = projections(layer, x)
    x = x + inner:linear("out_proj", inner:attention(query, key, value, how))
    x = x + feed_forward(layer, x, s)
  end
  local shape = { "batch_size", s.max_source_positions, s.d_model }
  return net:output("last_hidden_state", net:layer_norm("layer_norm", x, EPSILON), shape)
end

-- Makes a layer's keys and values outputs of the encoder, and gives them as inputs of the decoder.
local function handed_over(encoder, decoder, heard, i, how)
  local inner = encoder:at("layers", i, "encoder_attn")
  local shapes = {
    key = { "batch_size", how.heads, how.depth, how.frames },
    value = { "batch_size", how.heads, how.frames, how.depth },
  }
  local inputs = {}
  for _, part in ipairs({ "key", "value" }) do
    local name = ("heard.%d.%s"):format(i, part)
    local split = inner:split_heads(inner:linear(part:sub(1, 1) .. "_proj", heard), how.heads, how.depth, part == "key")
    inner:output(name, split, shapes[part])
    table.insert(inputs, decoder:input(name, "float32", shapes[part]))
  end
  return table.unpack(inputs)
end

return function(net)
  net:head({ ForConditionalGeneration = true }, "ForConditionalGeneration")
  net:require({ scale_embedding = false })
  local s = net:settings({
    d_model = 384, num_mel_bins = 80, max_source_positions = 1500, activation_function = "gelu",
    encoder_layers = 4, encoder_attention_heads = 6, decoder_layers = 4, decoder_attention_heads = 6,
  })
  local encoder = net:encoder():body("model")
  local heard = encode(encoder:at("encoder"), s)

  local decoder = net:body("model"):at("decoder")
  local tokens = net:decoder_inputs()
  local how = { heads = s.decoder_attention_heads, depth = net:depth(s.d_model, s.decoder_attention_heads) }
  local across = { heads = how.heads, depth = how.depth, frames = s.max_source_positions, is_split = true }
  local x = decoder:embedding("embed_tokens", tokens.ids) + decoder:embedding("embed_positions", tokens.positions)
  for i = 0, s.decoder_layers - 1 do
    local layer = decoder:at("layers", i)
    local inner, query, key, value = projections(layer, x)
    x = x + inner:linear("out_proj", inner:causal_attention(tokens, query, key, value, how))
    inner = layer:at("encoder_attn")
    query = inner:linear("q_proj", layer:layer_norm("encoder_attn_layer_norm", x, EPSILON))
    key, value = handed_over(encoder:at("decoder"), net, heard, i, across)
    x = x + inner:linear("out_proj", inner:attention(query, key, value, across))
    x = x + feed_forward(layer, x, s)
  end
  x = decoder:layer_norm("layer_norm", x, EPSILON)
  local logits = net:has("proj_out.weight") and net:linear("proj_out", x) or decoder:linear("embed_tokens", x)
  net:output("logits", logits, { "batch_size", "sequence_length", decoder:shape_of("embed_tokens.weight")[1] })
end
