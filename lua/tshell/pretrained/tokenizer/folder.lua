-- The tokenizer of a model's folder, as transformers loads it. That is its tokenizer.json, or else what older folders
-- have in its place; with the special tokens and the chat template of tokenizer_config.json.
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local json = require("tshell.base.json")
local parts = require("tshell.pretrained.tokenizer.parts")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local ROLES = { "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token" }

-- What the classes of transformers assume, when a folder does not say.
local USUAL_TOKENS = {
  bert = { unk_token = "[UNK]", sep_token = "[SEP]", pad_token = "[PAD]", cls_token = "[CLS]", mask_token = "[MASK]" },
  gpt2 = { bos_token = "<|endoftext|>", eos_token = "<|endoftext|>", unk_token = "<|endoftext|>" },
  roberta = {
    bos_token = "<s>", eos_token = "</s>", unk_token = "<unk>", sep_token = "</s>", pad_token = "<pad>",
    cls_token = "<s>", mask_token = "<mask>",
  },
}
USUAL_TOKENS.distilbert = USUAL_TOKENS.bert
USUAL_TOKENS.whisper = USUAL_TOKENS.gpt2

local SETTINGS = { "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json" }

--- The files that it is made from; none if the folder has no tokenizer.
---@param folder table
---@return string[]
function M.files(folder)
  local wanted = { "tokenizer.json" }
  if not folder.has("tokenizer.json") then
    wanted = { "vocab.txt", "vocab.json", "merges.txt", "added_tokens.json" }
  end
  local found = {}
  for _, name in ipairs(table.move(SETTINGS, 1, #SETTINGS, #wanted + 1, wanted)) do
    if folder.has(name) then
      table.insert(found, name)
    end
  end
  return found
end

local function content_of(token)
  return type(token) == "table" and token.content or token
end

local function lines_of(contents)
  local lines = {}
  for line in contents:gsub("^\239\187\191", ""):gmatch("([^\n]*)\n?") do
    table.insert(lines, (line:gsub("\r$", "")))
  end
  return lines
end

local function word_pieces(contents, settings)
  local vocabulary = {}
  for i, token in ipairs(lines_of(contents)) do
    vocabulary[token] = i - 1
  end
  local function mark(role)
    local token = content_of(settings[role] or USUAL_TOKENS.bert[role])
    return { token, vocabulary[token] or refuse("vocab.txt lacks the token %s", text.quote(token)) }
  end
  return {
    normalizer = {
      type = "BertNormalizer",
      clean_text = true,
      handle_chinese_chars = settings.tokenize_chinese_chars ~= false,
      lowercase = settings.do_lower_case ~= false,
      strip_accents = settings.strip_accents,
    },
    pre_tokenizer = { type = "BertPreTokenizer" },
    model = {
      type = "WordPiece",
      vocab = vocabulary,
      unk_token = mark("unk_token")[1],
      continuing_subword_prefix = "##",
      max_input_chars_per_word = 100,
    },
    post_processor = { type = "BertProcessing", cls = mark("cls_token"), sep = mark("sep_token") },
    decoder = { type = "WordPiece", prefix = "##", cleanup = true },
  }
end

local function byte_pairs(vocabulary, merges_text, settings, kind)
  local merges = {}
  for _, line in ipairs(lines_of(merges_text)) do
    if line ~= "" and not line:find("^#version") then
      table.insert(merges, line)
    end
  end
  local document = {
    pre_tokenizer = { type = "ByteLevel", add_prefix_space = settings.add_prefix_space },
    model = { type = "BPE", vocab = vocabulary, merges = merges },
    decoder = { type = "ByteLevel" },
  }
  if kind == "roberta" then
    local first, last = content_of(settings.cls_token), content_of(settings.sep_token)
    document.post_processor = {
      type = "RobertaProcessing",
      cls = { first, vocabulary[first] },
      sep = { last, vocabulary[last] },
    }
  end
  return document
end

-- The older files do not tell how text is split, so they serve only where the kind of tokenizer does.
local function kind_of(settings, config)
  local class = type(settings.tokenizer_class) == "string" and settings.tokenizer_class:match("^(%w-)Tokenizer")
  return class and class:lower() or config.model_type
end

local function read_document(folder, settings, kind)
  local function read(name)
    return folders.read(folder.path_of(name))
  end
  if folder.has("tokenizer.json") then
    local contents = read("tokenizer.json")
    return json.decode(contents, "tokenizer.json"), contents
  elseif folder.has("vocab.txt") and USUAL_TOKENS[kind] == USUAL_TOKENS.bert then
    local contents = read("vocab.txt")
    return word_pieces(contents, settings), contents
  elseif folder.has("vocab.json") and folder.has("merges.txt") and USUAL_TOKENS[kind] then
    local vocabulary, merges = read("vocab.json"), read("merges.txt")
    return byte_pairs(json.decode(vocabulary, "vocab.json"), merges, settings, kind), vocabulary .. merges
  end
  folder.lacks("its tokenizer")
  refuse("it has no tokenizer.json, which transformers writes with a tokenizer's save_pretrained")
end

local function add_tokens(document, folder, settings)
  local list = parts.setting(document.added_tokens, {})
  local known = {}
  for _, token in ipairs(list) do
    known[token.content] = true
  end
  local function add(token, id)
    if id and not known[token.content] then
      known[token.content] = true
      token.id = id
      table.insert(list, token)
    end
  end
  for id, token in pairs(settings.added_tokens_decoder or {}) do
    add(token, math.tointeger(tonumber(id)))
  end
  local specials = text.set_of(table.concat(parts.map(settings.additional_special_tokens or {}, content_of), " "))
  local extra = not folder.has("tokenizer.json") and folders.settings(folder, "added_tokens.json") or {}
  for _, role in ipairs(ROLES) do
    local content = content_of(settings[role])
    local flags = type(settings[role]) == "table" and settings[role] or {}
    local token = { content = content, special = true, lstrip = flags.lstrip, rstrip = flags.rstrip }
    add(token, content and (extra[content] or document.model.vocab[content]))
  end
  for content, id in pairs(extra) do
    add({ content = content, special = specials[content] }, id)
  end
  document.added_tokens = list
end

local function id_in(document, content)
  for _, token in ipairs(document.added_tokens) do
    if token.content == content then
      return token.id
    end
  end
end

local function template_of(folder, settings)
  if folder.has("chat_template.jinja") then
    return (folders.read(folder.path_of("chat_template.jinja")):gsub("^\239\187\191", ""))
  end
  local template = settings.chat_template or (folders.settings(folder, "chat_template.json") or {}).chat_template
  if type(template) ~= "table" then
    return template
  end
  for _, named in ipairs(template) do
    if named.name == "default" then
      return named.template
    end
  end
end

local function read_settings(folder, config)
  local settings, nulls = folders.settings(folder, "tokenizer_config.json")
  settings = settings or {}
  local kind = kind_of(settings, config)
  for key, value in pairs(folders.settings(folder, "special_tokens_map.json") or {}) do
    settings[key] = settings[key] or value
  end
  for role, token in pairs(USUAL_TOKENS[kind] or {}) do
    if not (nulls and nulls[role]) then
      settings[role] = settings[role] or token
    end
  end
  return settings, kind
end

--- transformers cuts and pads only when it is asked to, whatever the tokenizer.json says, and so does this one.
---@param folder table
---@param config table
---@return table
function M.open(folder, config)
  local settings, kind = read_settings(folder, config)
  local document, contents = read_document(folder, settings, kind)
  add_tokens(document, folder, settings)
  local fields = { chat_template = template_of(folder, settings) }
  for _, role in ipairs(ROLES) do
    local id = id_in(document, content_of(settings[role]))
    fields[role] = id and content_of(settings[role])
    fields[role .. "_id"] = id
  end
  if math.type(settings.model_max_length) == "integer" then -- "no limit" is too large for that
    fields.model_max_length = settings.model_max_length
  end
  document.truncation = nil
  document.padding = { pad_id = fields.pad_token_id, direction = settings.padding_side == "left" and "Left" or "Right" }
  local digest = core.digest(contents) .. core.digest(json.encode(settings))
  return require("tshell.pretrained.tokenizer.tokenizer").new(document, folder.name, digest, fields)
end

return M
