-- A folder as a model: its ONNX export if it has one, and otherwise a graph that is built over its weights.
local about_of = require("tshell.pretrained.about")
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local json = require("tshell.base.json")
local models = require("tshell.onnx.model")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local tokenizers = require("tshell.pretrained.tokenizer.folder")
local variants = require("tshell.pretrained.variants")

local M = {}

local OPTIONS = { "engine", "variant", "optimize", "device", "fail_fast", "channel_block" }

local SETTINGS = {
  "config.json", "generation_config.json", "genai_config.json", "preprocessor_config.json", "processor_config.json",
  "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
}

--- The files of a folder that the model needs besides its graph and its weights.
---@param folder table
---@return string[]
function M.settings_files(folder)
  local names = tokenizers.files(folder)
  for _, name in ipairs(SETTINGS) do
    if folder.has(name) then
      table.insert(names, name)
    end
  end
  if folder.has("modules.json") then
    local more = require("tshell.pretrained.tasks.pooling").files(folder)
    table.move(more, 1, #more, #names + 1, names)
  end
  return names
end

local function with_numbered_labels(config)
  if type(config.id2label) == "table" then
    local labels = {}
    for id, label in pairs(config.id2label) do
      labels[math.tointeger(tonumber(id)) or id] = label
    end
    config.id2label = labels
  end
  return config
end

-- ONNX Runtime's GenAI keeps the same facts under other names.
local function from_genai(genai)
  local search = genai.search or {}
  local config = {
    model_type = genai.model.type,
    vocab_size = genai.model.vocab_size,
    max_position_embeddings = genai.model.context_length,
  }
  local generation = { eos_token_id = genai.model.eos_token_id, pad_token_id = genai.model.pad_token_id }
  for name in ("do_sample temperature top_k top_p repetition_penalty no_repeat_ngram_size"):gmatch("%S+") do
    generation[name] = search[name]
  end
  return config, generation
end

-- Before generation_config.json, those settings were in config.json.
local function read_about(folder)
  local about = { name = folder.name, folder = folder }
  about.config, about.nulls = folders.settings(folder, "config.json")
  about.generation = folders.settings(folder, "generation_config.json")
  if folder.has("genai_config.json") then
    local config, generation = from_genai(folders.settings(folder, "genai_config.json"))
    about.config = about.config or config
    about.generation = about.generation or generation
  end
  if not about.config then
    return nil
  end
  about.config = with_numbered_labels(about.config)
  about.generation = about.generation or about.config
  local config = about.config
  about.context = config.max_target_positions or config.n_positions or config.max_position_embeddings
  if about.context and math.type(about.context) ~= "integer" then
    refuse("config.json: the number of positions must be an integer, not %s", json.encode(about.context))
  end
  function about.load_tokenizer()
    return tokenizers.open(folder, config)
  end
  return about
end

local function graph_options(options)
  return {
    optimize = options.optimize,
    device = options.device,
    fail_fast = options.fail_fast,
    channel_block = options.channel_block,
  }
end

local function open_folder(folder, options)
  local about = read_about(folder)
  local variant = variants.choose(folder, options.variant, about ~= nil)
  if variant.gguf then
    return require("tshell.pretrained.gguf.model").open(folder.path_of(variant.gguf), graph_options(options))
  elseif not about then
    folder.lacks("config.json")
    refuse("it has no config.json: open one of its files, such as %s", text.printable(variant.model or variant.weights))
  end
  -- Everything small comes before the weights, so that a model whose weights are in the cache is whole.
  for _, name in ipairs(M.settings_files(folder)) do
    folder.path_of(name)
  end
  local m
  if variant.weights then
    m, about.encoder = require("tshell.pretrained.build").from_folder(about, variant.weights, graph_options(options))
  else
    m = models.open(folder.path_of(variant.model), graph_options(options))
    about.encoder = variant.encoder and models.open(folder.path_of(variant.encoder), graph_options(options))
  end
  return about_of.attach(m, about)
end

--- For ts.open.
---@param folder table see folder.lua
---@param options table
---@return table
function M.open_folder(folder, options)
  text.check_options(options, OPTIONS)
  text.choose("for a model's folder, engine", options.engine or "pretrained", { pretrained = true })
  if options.variant ~= nil and type(options.variant) ~= "string" then
    text.fail("variant must be a string, not %s", core.type_phrase(options.variant))
  end
  local m = about_of.reading(folder.name, open_folder, folder, options)
  folder.opened()
  return m
end

--- For ts.open: a folder on this machine, or a GGUF file.
---@param file table a source
---@param options table
---@return table
function M.open_file(file, options)
  file.reaches_others = true
  if not file.path then
    local hint = '{engine = "gguf"} opens the tensors of a GGUF file'
    text.fail("%s: a pretrained model must be on this machine, or have an hf:// address; %s", file.name, hint)
  elseif core.file_kind(file.path) == "folder" then
    return M.open_folder(folders.at(file.path), options)
  elseif options.variant then
    text.fail("%s: variant picks among the files of a folder", file.name)
  end
  return about_of.reading(file.name, require("tshell.pretrained.gguf.model").open, file.path, graph_options(options))
end

return M
