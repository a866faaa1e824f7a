-- BERT. RoBERTa counts its positions otherwise and has other heads. DistilBERT has no token types, and other names.
local core = require("tshell.core")

local BERT_NAMES = {
  layers = "encoder.layer", query = "attention.self.query", key = "attention.self.key", value = "attention.self.value",
  mixed = "attention.output.dense", first_norm = "attention.output.LayerNorm",
  up = "intermediate.dense", down = "output.dense", second_norm = "output.LayerNorm",
}

local DISTIL_NAMES = {
  layers = "transformer.layer", query = "attention.q_lin", key = "attention.k_lin", value = "attention.v_lin",
  mixed = "attention.out_lin", first_norm = "sa_layer_norm",
  up = "ffn.lin1", down = "ffn.lin2", second_norm = "output_layer_norm",
}

local TOKENS = { "batch_size", "sequence_length" }

local function read_settings(net, kind)
  net:require({ position_embedding_type = "absolute", is_decoder = false, add_cross_attention = false })
  if kind ~= "distilbert" then
    return net:settings({
      hidden_size = 768, num_hidden_layers = 12, num_attention_heads = 12, hidden_act = "gelu", layer_norm_eps = 1e-12,
      pad_token_id = 1,
    })
  end
  local s = net:settings({ dim = 768, n_layers = 6, n_heads = 12, activation = "gelu" })
  return {
    hidden_size = s.dim, num_hidden_layers = s.n_layers, num_attention_heads = s.n_heads, hidden_act = s.activation,
    layer_norm_eps = 1e-12, act_setting = "activation",
  }
end

-- RoBERTa counts the tokens that are not padding, from one past the id of padding.
local function positions_of(net, ids, s)
  if s.kind ~= "roberta" then
    return net:range(net:length(ids, 1))
  end
  local pad = { s.pad_token_id }
  local is_real = net:cast(net:op("Not", { net:op("Equal", { ids, pad }) }), "int64")
  return net:op("Add", { net:op("CumSum", { is_real, core.tensor(1, "int64", "cpu") }) * is_real, pad })
end

local function embeddings(net, ids, s)
  local x = net:embedding("word_embeddings", ids)
  if s.kind == "bert" then
    x = x + net:embedding("token_type_embeddings", net:input("token_type_ids", "int64", TOKENS))
  elseif s.kind == "roberta" then
    x = x + net:embedding("token_type_embeddings", { 0 })
  end
  x = x + net:embedding("position_embeddings", positions_of(net, ids, s))
  return net:layer_norm("LayerNorm", x, s.layer_norm_eps)
end

local function block(net, x, names, s, how)
  local query, key, value = net:linear(names.query, x), net:linear(names.key, x), net:linear(names.value, x)
  local mixed = net:linear(names.mixed, net:at("attention"):attention(query, key, value, how))
  x = net:layer_norm(names.first_norm, mixed + x, s.layer_norm_eps)
  local inner = net:activation(s.hidden_act, net:linear(names.up, x), s.act_setting)
  return net:layer_norm(names.second_norm, net:linear(names.down, inner) + x, s.layer_norm_eps)
end

local function pooled(body, x)
  return body:op("Tanh", { body:linear("pooler.dense", body:pick(x, 1, 0)) })
end

-- Each takes the network, its body, the states of the tokens and the settings.
local HEADS = {}

function HEADS.Model(net, body, x, s)
  net:output("last_hidden_state", x, { TOKENS[1], TOKENS[2], s.hidden_size })
  if body:has("pooler.dense.weight") then
    net:output("pooler_output", pooled(body, x), { TOKENS[1], s.hidden_size })
  end
end

function HEADS.ForSequenceClassification(net, body, x, s)
  local last = "classifier"
  if s.kind == "bert" then
    x = pooled(body, x)
  elseif s.kind == "roberta" then
    x = net:op("Tanh", { net:linear("classifier.dense", net:pick(x, 1, 0)) })
    last = "classifier.out_proj"
  else
    x = net:op("Relu", { net:linear("pre_classifier", net:pick(x, 1, 0)) })
  end
  net:output("logits", net:linear(last, x), { TOKENS[1], net:shape_of(last .. ".weight")[1] })
end

function HEADS.ForTokenClassification(net, _, x)
  net:output("logits", net:linear("classifier", x), { TOKENS[1], TOKENS[2], net:shape_of("classifier.weight")[1] })
end

function HEADS.ForQuestionAnswering(net, _, x)
  local both = net:linear("qa_outputs", x)
  net:output("start_logits", net:pick(both, 2, 0), TOKENS)
  net:output("end_logits", net:pick(both, 2, 1), TOKENS)
end

-- The names of its dense layer, its norm, its last layer, and where that has its bias if it shares the embeddings.
local MASKED = {
  bert = {
    "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.decoder",
    "cls.predictions",
  },
  roberta = { "lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head" },
  distilbert = { "vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector" },
}

function HEADS.ForMaskedLM(net, body, x, s)
  local dense, norm, last, shared = table.unpack(MASKED[s.kind])
  x = net:activation(s.kind == "roberta" and "gelu" or s.hidden_act, net:linear(dense, x), s.act_setting)
  x = net:layer_norm(norm, x, s.layer_norm_eps)
  local has_own = net:has(last .. ".weight")
  x = has_own and net:linear(last, x) or body:linear("embeddings.word_embeddings", x)
  if not (has_own and net:has(last .. ".bias")) then
    x = x + net:weight((net:has(shared .. ".bias") and shared or last) .. ".bias")
  end
  net:output("logits", x, { TOKENS[1], TOKENS[2], body:shape_of("embeddings.word_embeddings.weight")[1] })
end

HEADS.ForPreTraining = HEADS.ForMaskedLM

return function(net, config)
  local head = net:head(HEADS, "Model")
  local kind = config.model_type:gsub("^xlm%-", "")
  local names = kind == "distilbert" and DISTIL_NAMES or BERT_NAMES
  local s = read_settings(net, kind)
  s.kind = kind
  local body = net:body(kind)
  local ids = net:input("input_ids", "int64", TOKENS)
  local how = { heads = s.num_attention_heads, depth = net:depth(s.hidden_size, s.num_attention_heads) }
  how.bias = net:at("mask"):padding_bias(net:input("attention_mask", "int64", TOKENS))

  local x = embeddings(body:at("embeddings"), ids, s)
  for i = 0, s.num_hidden_layers - 1 do
    x = block(body:at(names.layers, i), x, names, s, how)
  end
  head(net, body, net:name("last_hidden_state", x), s)
  net:ignore("_ids$", "pooler%.", "^cls%.", "^lm_head%.", "^vocab_")
end
