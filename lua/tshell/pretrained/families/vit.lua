-- The Vision Transformer: each patch of a picture is a token, after one that stands for the whole.
local function block(net, x, s, how)
  local normal = net:layer_norm("layernorm_before", x, s.layer_norm_eps)
  local inner = net:at("attention.attention")
  local query, key, value = inner:linear("query", normal), inner:linear("key", normal), inner:linear("value", normal)
  local mixed = inner:attention(query, key, value, how)
  x = x + net:linear("attention.output.dense", mixed)
  normal = net:layer_norm("layernorm_after", x, s.layer_norm_eps)
  return x + net:linear("output.dense", net:activation(s.hidden_act, net:linear("intermediate.dense", normal)))
end

local function embeddings(net, pixels, s)
  local patch = { table.unpack(net:shape_of("patch_embeddings.projection.weight"), 3) }
  local grid = net:conv("patch_embeddings.projection", pixels, patch, 0)
  local patches = net:op("Transpose", { net:op("Reshape", { grid, { 0, s.hidden_size, -1 } }) }, { perm = { 0, 2, 1 } })
  local shape = net:op("Concat", { net:length(pixels, 0), { 1, 1 } }, { axis = 0 })
  local whole = net:op("Expand", { net:weight("cls_token"), shape })
  return net:op("Concat", { whole, patches }, { axis = 1 }) + net:weight("position_embeddings")
end

return function(net)
  local classifies = net:head({ ForImageClassification = "yes", Model = "no" }, "Model") == "yes"
  net:require({ pooler_act = "tanh" })
  local s = net:settings({
    hidden_size = 768, num_hidden_layers = 12, num_attention_heads = 12, hidden_act = "gelu", layer_norm_eps = 1e-12,
    num_channels = 3, image_size = false,
  })
  local size = type(s.image_size) == "table" and s.image_size or { s.image_size or 224, s.image_size or 224 }
  local body = net:body("vit")
  local pixels = net:input("pixel_values", "float32", { "batch_size", s.num_channels, size[1], size[2] })
  local how = { heads = s.num_attention_heads, depth = net:depth(s.hidden_size, s.num_attention_heads) }

  local x = embeddings(body:at("embeddings"), pixels, s)
  for i = 0, s.num_hidden_layers - 1 do
    x = block(body:at("encoder.layer", i), x, s, how)
  end
  x = net:name("last_hidden_state", body:layer_norm("layernorm", x, s.layer_norm_eps))

  net:ignore("mask_token$", "pooler%.")
  if classifies then
    local logits = net:linear("classifier", net:pick(x, 1, 0))
    net:output("logits", logits, { "batch_size", net:shape_of("classifier.weight")[1] })
    return
  end
  local tokens = body:shape_of("embeddings.position_embeddings")[2]
  net:output("last_hidden_state", x, { "batch_size", tokens, s.hidden_size })
  if body:has("pooler.dense.weight") then
    local pooled = body:op("Tanh", { body:linear("pooler.dense", body:pick(x, 1, 0)) })
    net:output("pooler_output", pooled, { "batch_size", body:shape_of("pooler.dense.weight")[1] })
  end
end
