-- Runs the examples of the help.
local M = {}

local DIGITS = debug.getinfo(1, "S").source:match("^@(.*)tests/lua/") .. "examples/digits.onnx"
local WORDS = [[{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
  "model": {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"}}]]

-- What the examples of methods are called on.
local makers = {}

function makers.ds()
  local time = ts.tensor({ "2020-01-01", "2020-01-20", "2020-02-01", "2020-02-20" }, "datetime")
  return ts.dataset({ t = { { "time", "lat" }, ts.randn({ 4, 2 }) }, coords = { time = time, lat = { 60, 30 } } })
end

function makers.v()
  return makers.ds().t
end

function makers.m()
  return ts.open(DIGITS)
end

function makers.inputs()
  return makers.m():example_inputs()
end

function makers.d()
  return makers.m():debug(makers.inputs())
end

function makers.net()
  local net = ts.nn.GRU(2, 3)
  net:enable_statefulness(1)
  return net
end

function makers.tok()
  return ts.open({ bytes = WORDS })
end

-- Models without layers, in the working folder.
local function pretrained(name, config, shapes, files)
  local weights = {}
  for weight, shape in pairs(shapes) do
    weights[weight] = ts.randn(shape)
  end
  require("tshell.core").make_folder(name)
  ts.save(name .. "/model.safetensors", weights)
  files["config.json"] = ts.json(config)
  files["tokenizer.json"] = WORDS
  for file, contents in pairs(files) do
    io.open(name .. "/" .. file, "w"):write(contents):close()
  end
  return ts.open(name)
end

function makers.lm()
  local config = { model_type = "gpt2", n_embd = 8, n_head = 1, n_layer = 0 }
  local shapes = { ["wte.weight"] = { 2, 8 }, ["wpe.weight"] = { 16, 8 }, ["ln_f.weight"] = { 8 } }
  return pretrained("lm", config, shapes, { ["chat_template.jinja"] = "{{ messages[-1].content }}" })
end

function makers.chat()
  return ts.chat(makers.lm())
end

function makers.classifier()
  local config = { model_type = "distilbert", architectures = { "DistilBertForSequenceClassification" }, n_layers = 0 }
  return pretrained("classifier", config, {
    ["embeddings.word_embeddings.weight"] = { 2, 8 },
    ["embeddings.position_embeddings.weight"] = { 16, 8 },
    ["embeddings.LayerNorm.weight"] = { 8 },
    ["pre_classifier.weight"] = { 8, 8 },
    ["classifier.weight"] = { 2, 8 },
  }, {})
end

function makers.whisper()
  local config = {
    model_type = "whisper", d_model = 6, encoder_layers = 0, decoder_layers = 1, vocab_size = 3,
    decoder_attention_heads = 1, max_source_positions = 50, max_target_positions = 4,
    decoder_start_token_id = 0, eos_token_id = 1, no_timestamps_token_id = 2,
  }
  local shapes = {
    ["encoder.conv1.weight"] = { 6, 80, 3 }, ["encoder.conv2.weight"] = { 6, 6, 3 },
    ["encoder.embed_positions.weight"] = { 50, 6 }, ["encoder.layer_norm.weight"] = { 6 },
    ["decoder.embed_tokens.weight"] = { 3, 6 }, ["decoder.embed_positions.weight"] = { 4, 6 },
    ["decoder.layer_norm.weight"] = { 6 },
  }
  for name in ([[self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.out_proj self_attn_layer_norm fc1 fc2
    encoder_attn.q_proj encoder_attn.k_proj encoder_attn.v_proj encoder_attn.out_proj encoder_attn_layer_norm
    final_layer_norm]]):gmatch("%S+") do
    shapes["decoder.layers.0." .. name .. ".weight"] = name:find("norm") and { 6 } or { 6, 6 }
  end
  return pretrained("whisper", config, shapes, { ["preprocessor_config.json"] = '{"chunk_length": 1}' })
end

--- The results of some code, in which the names above are made when they are first used.
---@param code string
---@param given? table more names
function M.run(code, given)
  local names = setmetatable(given or {}, {
    __index = function(made, name)
      made[name] = makers[name] and makers[name]() or _G[name]
      return rawget(made, name)
    end,
  })
  return assert(load("return " .. code, code, "t", names) or load(code, code, "t", names))()
end

return M
