-- A GGUF file of the Llama family as a model. Its metadata and its tensors are given the names that transformers has
-- for them, and the family builds the graph. Quantised weights stay packed, as the file has them.
local about_of = require("tshell.pretrained.about")
local checkpoints = require("tshell.pretrained.checkpoint")
local core = require("tshell.core")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")
local tokenizers = require("tshell.pretrained.gguf.tokenizer")

local refuse = source.refuse

local M = {}

local CLASSES = { llama = "LlamaForCausalLM", qwen2 = "Qwen2ForCausalLM", qwen3 = "Qwen3ForCausalLM" }

local SETTINGS = {
  context_length = "max_position_embeddings", embedding_length = "hidden_size", block_count = "num_hidden_layers",
  feed_forward_length = "intermediate_size", vocab_size = "vocab_size", pooling_type = "pooling_type",
  ["attention.head_count"] = "num_attention_heads", ["attention.head_count_kv"] = "num_key_value_heads",
  ["attention.key_length"] = "head_dim", ["attention.layer_norm_rms_epsilon"] = "rms_norm_eps",
  ["rope.freq_base"] = "rope_theta",
}

-- These are read apart from the others, or tell nothing about the result.
local OTHER_KEYS = text.set_of([[attention.value_length rope.dimension_count rope.scaling.type rope.scaling.factor
  rope.scale_linear rope.scaling.original_context_length rope.scaling.finetuned tensor_data_layout]])

local NAMES = { token_embd = "model.embed_tokens", output_norm = "model.norm", output = "lm_head" }

local LAYER_NAMES = {
  attn_norm = "input_layernorm", ffn_norm = "post_attention_layernorm",
  attn_q = "self_attn.q_proj", attn_k = "self_attn.k_proj", attn_v = "self_attn.v_proj",
  attn_output = "self_attn.o_proj", attn_q_norm = "self_attn.q_norm", attn_k_norm = "self_attn.k_norm",
  ffn_gate = "mlp.gate_proj", ffn_up = "mlp.up_proj", ffn_down = "mlp.down_proj",
}

local PACKED = text.set_of("q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq4_nl iq4_xs tq2_0 mxfp4")

local function as_dataset(reason, ...)
  refuse(reason .. '; {engine = "gguf"} opens its tensors and metadata', ...)
end

local function rope_scaling_of(own)
  local factor = own["rope.scaling.factor"] or own["rope.scale_linear"]
  local kind = own["rope.scaling.type"] or "linear"
  if kind ~= "none" and (factor or 0) ~= 0 then
    local original = own["rope.scaling.original_context_length"]
    return { rope_type = kind, factor = factor, original_max_position_embeddings = original }
  end
end

local function config_of(metadata, kind)
  local config = { model_type = kind, architectures = { CLASSES[kind] }, tie_word_embeddings = true }
  local own = {}
  for _, key in ipairs(text.sorted_keys(metadata)) do
    local name = key:match("^" .. kind .. "%.(.*)")
    local is_neutral = metadata[key] == 0 or name == "attention.causal" and metadata[key] == true
    if SETTINGS[name] and not core.is_tensor(metadata[key]) then
      config[SETTINGS[name]] = metadata[key]
    elseif OTHER_KEYS[name] then
      own[name] = metadata[key]
    elseif name and not is_neutral then
      as_dataset("its setting %s is not supported", text.printable(key))
    end
  end
  config.head_dim = config.head_dim or config.hidden_size // config.num_attention_heads
  for _, name in ipairs({ "attention.value_length", "rope.dimension_count" }) do
    if (own[name] or config.head_dim) ~= config.head_dim then
      as_dataset("its setting %s.%s = %s is not supported", kind, name, own[name])
    end
  end
  config.rope_scaling = rope_scaling_of(own)
  return config
end

local function usual_name(name)
  local layer, part, ending = name:match("^blk%.(%d+)%.([^.]*)(%..*)$")
  if LAYER_NAMES[part] then
    return ("model.layers.%s.%s%s"):format(layer, LAYER_NAMES[part], ending)
  end
  return (name:gsub("^[^.]*", NAMES))
end

local function checkpoint_of(contents, kind)
  local mappings = {}
  local function mapped(entry, dtype, shape)
    mappings[entry.file] = mappings[entry.file] or core.map_file(entry.file.path)
    return checkpoints.mapped(mappings[entry.file], entry.offset, dtype, shape)
  end
  -- llama.cpp's converter puts the features that turn together next to each other, but only for Llama itself.
  local checkpoint = { names = {}, is_interleaved = kind == "llama" }
  for name, entry in pairs(contents.by_name) do
    if name == "rope_freqs.weight" then
      checkpoint.rotary_divisors = mapped(entry, entry.type.dtype, entry.shape)
    else
      checkpoint.names[usual_name(name)] = entry
    end
  end
  function checkpoint.get(name)
    local entry = checkpoint.names[name]
    local shape = entry.shape
    if entry.type.dtype then
      return { shape = shape, tensor = mapped(entry, entry.type.dtype, shape) }
    elseif not PACKED[entry.type.name] or #shape ~= 2 then
      as_dataset("its weight '%s' has the unsupported type %s", text.printable(name), entry.type.name:upper())
    end
    local blocks = mapped(entry, "uint8", { shape[1], shape[2] // entry.type.block_length * entry.type.block_bytes })
    return { shape = shape, blocks = blocks, format = "gguf:" .. entry.type.name }
  end
  return checkpoint
end

local function generation_of(metadata)
  local generation = {
    eos_token_id = tokenizers.end_tokens(metadata),
    temperature = metadata["general.sampling.temp"],
    top_k = metadata["general.sampling.top_k"],
    top_p = metadata["general.sampling.top_p"],
    min_p = metadata["general.sampling.min_p"],
    repetition_penalty = metadata["general.sampling.penalty_repeat"],
  }
  generation.do_sample = (generation.temperature or 0) > 0
  return generation
end

---@param path string
---@param options table those of an ONNX file
---@return table
function M.open(path, options)
  local file <close> = source.new(path)
  local contents = require("tshell.formats.gguf.read").contents(file)
  local metadata = contents.metadata
  local kind = metadata["general.architecture"]
  if not CLASSES[kind] then
    as_dataset("its architecture '%s' is not llama, qwen2 or qwen3, which tshell runs", text.printable(tostring(kind)))
  elseif not contents.by_name["token_embd.weight"] then
    as_dataset("it has no token_embd.weight, so it is no whole model")
  end
  local about = { name = path, config = config_of(metadata, kind), generation = generation_of(metadata) }
  about.config.vocab_size = contents.by_name["token_embd.weight"].shape[1]
  about.context = about.config.max_position_embeddings
  function about.load_tokenizer()
    return tokenizers.open(metadata, path)
  end
  local m = require("tshell.pretrained.build").from_checkpoint(about, function()
    return checkpoint_of(contents, kind)
  end, options)
  return about_of.attach(m, about)
end

return M
