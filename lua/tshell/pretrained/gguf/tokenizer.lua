-- The tokenizer in a GGUF file's metadata, as the tokenizer.json that gives llama.cpp's tokens.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4

local SPACE_MARK = "\u{2581}"

-- A file does not hold the patterns that split text into words, but only a name for them.
local ENDINGS = [['s|'t|'re|'ve|'m|'ll|'d]]
local GPT2 = ENDINGS .. [[| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)]]
local SPACES = [[|\s*[\r\n]+|\s+(?!\S)|\s+]]
local WORDS = "(?i:" .. ENDINGS .. [[)|[^\r\n\p{L}\p{N}]?\p{L}+|]]
local SIGNS = [[| ?[^\s\p{L}\p{N}]+[\r\n]*]]
local UPPER, LOWER = [=[[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]]=], [=[[\p{Ll}\p{Lm}\p{Lo}\p{M}]]=]
local CASED = ([[[^\r\n\p{L}\p{N}]?(?:%s*%s+|%s+%s*)]]):format(UPPER, LOWER, UPPER, LOWER)

-- With `keeps_words`, a word that is in the vocabulary is taken whole.
local SPLITS = {
  ["default"] = { [=[[\p{P}$+<=>^~|]+]=], GPT2, [[\p{N}+]], "[0-9][0-9][0-9]" },
  ["gpt-2 phi-2"] = { GPT2 },
  ["smollm starcoder refact"] = { [[\p{N}]], GPT2 },
  ["qwen2 deepseek-r1-qwen"] = { WORDS .. [[\p{N}]] .. SIGNS .. SPACES },
  ["llama-bpe llama3 llama-v3 falcon3"] = {
    WORDS .. [[\p{N}{1,3}]] .. SIGNS .. SPACES, keeps_words = true, adds_bos = true,
  },
  ["tekken"] = { CASED .. [[|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*]] .. SPACES, keeps_words = true, adds_bos = true },
}

-- Many files name only one of the tokens with which their model ends a turn.
local ENDING_TOKENS = text.set_of([[<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|endoftext|> <|end_of_text|>
  <end_of_turn>]])

local function setting(metadata, name)
  return metadata["tokenizer.ggml." .. name]
end

local function list_of(metadata, name)
  local value = setting(metadata, name)
  return core.is_tensor(value) and value:totable() or value or {}
end

---@param metadata table
---@return integer[]
function M.end_tokens(metadata)
  local ids, known = {}, {}
  local function add(id)
    if id and not known[id] then
      known[id] = true
      table.insert(ids, id)
    end
  end
  for _, role in ipairs({ "eos", "eot", "eom" }) do
    add(setting(metadata, role .. "_token_id"))
  end
  for i, token in ipairs(list_of(metadata, "tokens")) do
    if ENDING_TOKENS[token] then
      add(i - 1)
    end
  end
  return ids
end

local function split_named(name)
  for names, split in pairs(SPLITS) do
    if text.set_of(names)[name] then
      return split
    end
  end
  refuse("its tokenizer splits text in a way that is not supported: tokenizer.ggml.pre is '%s'", text.printable(name))
end

-- Each gives the document, and whether a text starts with the BOS token where the file does not say.
local KINDS = {}

function KINDS.gpt2(metadata, vocabulary)
  local split = split_named(setting(metadata, "pre") or "default")
  local steps = {}
  for i, pattern in ipairs(split) do
    steps[i] = { type = "Split", pattern = { Regex = pattern }, behavior = "Isolated" }
  end
  table.insert(steps, { type = "ByteLevel", use_regex = false })
  local merges = list_of(metadata, "merges")
  return {
    pre_tokenizer = { type = "Sequence", pretokenizers = steps },
    model = { type = "BPE", vocab = vocabulary, merges = merges, ignore_merges = split.keeps_words },
    decoder = { type = "ByteLevel" },
  }, split.adds_bos
end

-- SentencePiece's.
function KINDS.llama(metadata, vocabulary)
  local normalizers = { { type = "Replace", pattern = { String = " " }, content = SPACE_MARK } }
  local decoders = {
    { type = "Replace", pattern = { String = SPACE_MARK }, content = " " },
    { type = "ByteFallback" },
    { type = "Fuse" },
  }
  if setting(metadata, "add_space_prefix") ~= false then
    table.insert(normalizers, { type = "Prepend", prepend = SPACE_MARK })
    table.insert(decoders, { type = "Strip", content = " ", start = 1, stop = 0 })
  end
  local unknown = list_of(metadata, "tokens")[(setting(metadata, "unknown_token_id") or 0) + 1]
  local scores = list_of(metadata, "scores")
  return {
    normalizer = { type = "Sequence", normalizers = normalizers },
    model = { type = "BPE", vocab = vocabulary, scores = scores, byte_fallback = true, unk_token = unknown },
    decoder = { type = "Sequence", decoders = decoders },
  }, true
end

local function template_of(first, last)
  local single = { { Sequence = { id = "A", type_id = 0 } } }
  if first then
    table.insert(single, 1, { SpecialToken = { id = "first", type_id = 0 } })
  end
  if last then
    table.insert(single, { SpecialToken = { id = "last", type_id = 0 } })
  end
  local pair = { table.unpack(single) }
  for _, item in ipairs(single) do
    table.insert(pair, item.Sequence and { Sequence = { id = "B", type_id = 1 } } or item)
  end
  local marks = { first = { ids = { first } }, last = { ids = { last } } }
  return { type = "TemplateProcessing", single = single, pair = pair, special_tokens = marks }
end

local ROLES = { bos = "bos", eos = "eos", unk = "unknown", pad = "padding" }

local SENTENCEPIECE_IDS = { unk = 0, bos = 1, eos = 2 }

---@param metadata table
---@param name string
---@return table
function M.open(metadata, name)
  local kind = setting(metadata, "model") or refuse("it has no tokenizer")
  local make = KINDS[kind] or refuse("its tokenizer.ggml.model '%s' is not supported", text.printable(kind))
  local tokens, types = list_of(metadata, "tokens"), list_of(metadata, "token_type")
  local vocabulary, added = {}, {}
  for i, token in ipairs(tokens) do
    vocabulary[token] = i - 1
    if types[i] == UNKNOWN or types[i] == CONTROL or types[i] == USER_DEFINED then
      table.insert(added, { id = i - 1, content = token, special = types[i] ~= USER_DEFINED })
    end
  end
  local fields = { chat_template = metadata["tokenizer.chat_template"] }
  for role, key in pairs(ROLES) do
    local id = setting(metadata, key .. "_token_id") or kind == "llama" and SENTENCEPIECE_IDS[role] or nil
    fields[role .. "_token_id"] = id
    fields[role .. "_token"] = id and tokens[id + 1]
  end
  local document, adds_bos = make(metadata, vocabulary)
  if setting(metadata, "add_bos_token") ~= nil then
    adds_bos = setting(metadata, "add_bos_token")
  end
  local adds_eos = setting(metadata, "add_eos_token")
  document.added_tokens = added
  document.padding = { pad_id = fields.pad_token_id }
  document.post_processor = template_of(adds_bos and fields.bos_token_id, adds_eos and fields.eos_token_id)
  local digest = core.digest(table.concat(tokens, "\0"))
  return require("tshell.pretrained.tokenizer.tokenizer").new(document, name, digest, fields)
end

return M
