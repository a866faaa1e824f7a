-- A tokenizer, from the tokenizer.json of Hugging Face's tokenizers package.
local core = require("tshell.core")
local finder = require("tshell.pretrained.tokenizer.added")
local kinds = require("tshell.base.kinds")
local padding = require("tshell.pretrained.tokenizer.padding")
local parts = require("tshell.pretrained.tokenizer.parts")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local PRIVATE = {}

local MOST_REMEMBERED, LONGEST_REMEMBERED = 20000, 64

local Tokenizer = { __name = "tokenizer" }

---@class Tokenizer
local methods = {}

local function this(tokenizer)
  return text.own(tokenizer, Tokenizer, PRIVATE)
end

function Tokenizer.__index(tokenizer, key)
  return methods[key] or this(tokenizer).fields[key]
end

function Tokenizer.__newindex(_, key)
  text.fail("a tokenizer's '%s' cannot be set: give encode or batch an option, or change its file", key)
end

-- Many entries of the file are first looked at when they are used, and Lua's own errors then come from those.
local function relying_on(own, action, ...)
  local done, result = pcall(action, ...)
  if not done and (result:find("^tshell%.[%w_.]+:%d+: ") or result:find("^attempt to ")) then
    text.fail("%s: an entry that it needs is missing, or of the wrong type", own.name)
  end
  return done and result or error(result, 0)
end

local function word_ids(own, word)
  local ids = own.words[word] or own.model.encode(word)
  if not own.words[word] and #word <= LONGEST_REMEMBERED then
    own.remembered = (own.remembered + 1) % MOST_REMEMBERED
    own.words = own.remembered == 0 and {} or own.words
    own.words[word] = ids
  end
  return ids
end

-- A normalizer may strip the start of a text, and then no word begins there.
local function keeps_start(own, source, normal)
  local first = source:match(parts.CHARACTER)
  return not first or own.normalize(first) ~= "" or own.normalize(source:sub(#first + 1)) ~= normal
end

local function text_ids(own, source)
  local ids = {}
  if type(source) ~= "string" then
    text.fail("a tokenizer takes text, not %s", core.type_phrase(source))
  elseif not utf8.len(source) then
    text.fail("the text is not UTF-8, at its byte %d", select(2, utf8.len(source)) - 1)
  end
  own.raw_tokens:split(source, ids, function(outer, outer_first)
    local normal = own.normalize(outer)
    outer_first = outer_first and keeps_start(own, outer, normal)
    own.normal_tokens:split(normal, ids, function(piece, first)
      for _, word in ipairs(piece ~= "" and own.split({ piece }, outer_first and first) or {}) do
        local found = word_ids(own, word)
        table.move(found, 1, #found, #ids + 1, ids)
      end
    end)
  end)
  return ids
end

-- The lengths that two texts keep, when there is room for so many tokens in all. Nothing if they cannot fit.
local function lengths_within(room, first, second, strategy)
  if room < 0 then
    return
  elseif room > 0 and strategy == "OnlyFirst" then
    return room > second and room - second or nil, second
  elseif room > 0 and strategy == "OnlySecond" then
    return room > first and first or nil, room - first
  end
  local shorter = math.min(first, second, room // 2)
  return first > second and room - shorter or shorter, first > second and shorter or room - shorter
end

local function truncate(own, texts, template, options)
  local rule = options.truncation ~= false and own.truncation or {}
  local most, specials = options.truncation ~= false and options.max_length or rule.max_length, 0
  for _, item in ipairs(options.special ~= false and template or {}) do
    specials = specials + #(item.ids or {})
  end
  if most and #texts[1] + #(texts[2] or {}) > most - specials then
    local kept = { lengths_within(most - specials, #texts[1], #(texts[2] or {}), rule.strategy) }
    for i, ids in ipairs(kept[1] and texts or text.fail("the text cannot be cut to %d tokens", most)) do
      local first = rule.direction == "Left" and #ids - kept[i] + 1 or 1
      texts[i] = table.move(ids, first, first + kept[i] - 1, 1, {})
    end
    if not options.max_length and not own.has_cut then
      own.has_cut = true
      core.notice(("%s cuts text to %d tokens; {truncation = false} keeps it all"):format(own.name, most))
    end
  end
end

local function encoding_of(own, source, pair, options)
  local texts, ids, types = { text_ids(own, source), pair and text_ids(own, pair) }, {}, {}
  local template = own.templates[#texts]
  truncate(own, texts, template, options)
  for _, item in ipairs(template) do
    for _, id in ipairs(texts[item.text] or options.special ~= false and item.ids or {}) do
      ids[#ids + 1], types[#types + 1] = id, item.type
    end
  end
  return { ids = ids, types = types }
end

local function padded_length(rule, longest)
  local length = math.max(type(rule.strategy) == "table" and rule.strategy.Fixed or 0, longest)
  return length + -length % math.max(parts.setting(rule.pad_to_multiple_of, 1), 1)
end

local function longest_of(encodings)
  local longest = 0
  for _, encoding in ipairs(encodings) do
    longest = math.max(longest, #encoding.ids)
  end
  return longest
end

-- A tensor of strings, or a column of a table, as a text or a list of them. Anything else is given back.
local function as_texts(given)
  if kinds.class_name(given) == "variable" then
    given = given:read()
  end
  if not core.is_tensor(given) then
    return given
  elseif given.dtype ~= "string" or given.ndim > 1 then
    text.fail("a tokenizer takes text or a vector of texts, not %s %s", given.dtype, given.shape)
  end
  return given:totable()
end

local PADDINGS = { [true] = true, [false] = true, longest = true, max_length = true }

local function check(own, options, ...)
  options = text.check_options(options, { "pair", "special", "max_length", "truncation", "padding", ... })
  text.optional_count("max_length", options.max_length)
  text.choose("padding", options.padding or false, PADDINGS)
  if options.padding == "max_length" and not options.max_length then
    text.fail('padding = "max_length" needs max_length')
  elseif options.truncation and not (options.max_length or own.truncation) then
    text.fail("truncation needs max_length, since %s sets no length", own.name)
  elseif options.truncation == false and options.max_length and options.padding ~= "max_length" then
    text.fail("max_length has no effect with truncation = false")
  end
  return options
end

-- The file's rule for padding, as `padding` changes it. Its values are those of transformers.
local function padding_rule(tokenizer, options)
  local stored = this(tokenizer).padding or {}
  local rule = { direction = stored.direction, pad_type_id = stored.pad_type_id }
  rule.pad_id = stored.pad_id or tokenizer:id("<pad>") or tokenizer:id("[PAD]") or 0
  if options.padding == "max_length" then
    rule.strategy = { Fixed = options.max_length }
  elseif options.padding == "longest" then
    rule.strategy = "BatchLongest"
  elseif options.padding ~= false then
    rule.strategy = stored.strategy or options.padding and "BatchLongest"
    rule.pad_to_multiple_of = stored.pad_to_multiple_of
  end
  return rule
end

-- The encoding of a text, or of each of a list. `pair` is a list as long, or one text for all.
local function encodings_of(own, sources, options)
  local pair = as_texts(options.pair)
  sources = type(sources) == "table" and sources or { sources or text.fail("the text is missing") }
  if #sources == 0 and next(sources) then
    text.fail("a tokenizer takes text or a list of texts, not a table with named fields")
  elseif type(pair) == "table" and #pair ~= #sources then
    text.fail("pair has %s, and must have %d", text.count(#pair, "text"), #sources)
  end
  core.refuse_names(sources)
  return parts.map(sources, function(source, i)
    return relying_on(own, encoding_of, own, source, type(pair) == "table" and pair[i] or pair, options)
  end)
end

--- The ids of a text, as an int64 tensor; or of a list of texts, as a list of them. They are cut and padded
--- as the file says, unless `truncation` or `padding` is false.
---@param source any a text; or a list, a tensor or a column of texts
---@param options? table `pair`, a second text; `special = false` adds no special tokens; `max_length`; `padding`
---@return Tensor
---@usage tok:encode("a b") --> [0, 1]
function methods:encode(source, options)
  local own = this(self)
  options, source = check(own, options), as_texts(source)
  local rule = relying_on(own, padding_rule, self, options)
  local encodings = encodings_of(own, source, options)
  local least = rule.strategy == "BatchLongest" and longest_of(encodings) or 0
  local all = relying_on(own, parts.map, encodings, function(encoding)
    local length = padded_length(rule, math.max(#encoding.ids, least))
    return padding.ids(encoding.ids, length, rule.pad_id, rule.direction == "Left")
  end)
  return type(source) == "table" and all or all[1]
end

--- What a model takes for a text or a list of them: `input_ids`, `attention_mask` and `token_type_ids`, each
--- (batch, length). That is the longest text's, or more if the file pads further.
---@param sources any as for `encode`
---@param options? table those of `encode`; `pad`, an id; `left`, to pad there
---@return table
---@usage tok:batch({"a b", "b a"}).input_ids.shape --> (2, 2)
function methods:batch(sources, options)
  local own = this(self)
  options = check(own, options, "pad", "left")
  local encodings = encodings_of(own, as_texts(sources), options)
  for _, encoding in ipairs(encodings[1] and encodings or text.fail("a batch needs at least one text")) do
    encoding.ones = parts.map(encoding.ids, function()
      return 1
    end)
  end
  for _, encoding in ipairs(options.padding == false and encodings or {}) do
    if #encoding.ids ~= #encodings[1].ids then
      text.fail("the texts differ in length, so a batch needs padding: encode gives a list without it")
    end
  end
  local rule = relying_on(own, padding_rule, self, options)
  local length = relying_on(own, padded_length, rule, longest_of(encodings))
  local on_left = options.left or options.left == nil and rule.direction == "Left"
  local function stacked(field, filler)
    return ts.stack(parts.map(encodings, function(encoding)
      return padding.added(encoding[field], length, filler, on_left)
    end))
  end
  return {
    input_ids = padding.stack(parts.map(encodings, function(encoding)
      return padding.ids(encoding.ids, length, options.pad or rule.pad_id, on_left)
    end)),
    attention_mask = stacked("ones", 0),
    token_type_ids = stacked("types", rule.pad_type_id or 0),
  }
end

--- The id of a token, or nil.
---@param token string
---@return integer?
---@usage tok:id("b") --> 1
function methods:id(token)
  local own = this(self)
  return own.added[token] and own.added[token].id or own.model.vocabulary[token]
end

--- The token of an id, or nil.
---@param id integer
---@return string?
---@usage tok:token(1) --> b
function methods:token(id)
  return this(self).tokens[id]
end

--- The text of an id or a list of ids; or of a batch, as a list. Special tokens are left out.
---@param ids any
---@param options? table `special = true` keeps them
---@return string
---@usage tok:decode(tok:encode("a b")) --> a b
function methods:decode(ids, options)
  local own, keeps, tokens = this(self), text.check_options(options, { "special" }).special, {}
  ids = core.is_tensor(ids) and ids:totable() or ids or text.fail("the ids are missing")
  if type(ids) == "table" and ids[1] and type(ids[1]) ~= "number" then
    return parts.map(ids, function(row)
      return self:decode(row, options)
    end)
  end
  for _, id in ipairs(type(ids) == "table" and ids or { ids }) do
    local token = own.tokens[id] or text.fail("%s: no token has the id %s", own.name, id)
    tokens[#tokens + 1] = (keeps or not own.specials[id]) and token or nil
  end
  return relying_on(own, function()
    return table.concat(own.decode(tokens))
  end)
end

function Tokenizer:__tostring()
  return ("%s tokenizer %s: %d tokens"):format(self.kind, text.printable(self.path), self.size)
end

function Tokenizer.__close() end

local function add_tokens(own, entries)
  local raw, normal = {}, {}
  for token, id in pairs(own.model.vocabulary) do
    own.tokens[id] = token
  end
  for _, token in ipairs(entries) do
    local content = token.normalized and own.normalize(token.content) or token.content
    own.added[token.content], own.tokens[token.id], own.specials[token.id] = token, content, token.special
    local set = token.normalized and normal or raw
    set[content] = content ~= "" and token or nil
  end
  own.raw_tokens, own.normal_tokens = finder(raw), finder(normal)
end

local function assemble(document, name)
  local own = { name = name, words = {}, remembered = 0, added = {}, tokens = {}, specials = {} }
  own.normalize = require("tshell.pretrained.tokenizer.normalizers")(document.normalizer)
  own.split = require("tshell.pretrained.tokenizer.splitters")(document.pre_tokenizer)
  own.templates = require("tshell.pretrained.tokenizer.templates")(document.post_processor)
  own.decode = require("tshell.pretrained.tokenizer.decoders")(document.decoder)
  own.model = require("tshell.pretrained.tokenizer.models")(document.model)
  own.truncation, own.padding = parts.setting(document.truncation), parts.setting(document.padding)
  add_tokens(own, parts.setting(document.added_tokens, {}))
  local size = 0
  for id in pairs(own.tokens) do
    size = math.max(size, id + 1)
  end
  own.fields = { path = name, kind = own.model.kind, size = size }
  return setmetatable({ [PRIVATE] = own }, Tokenizer)
end

---@param file table
---@return table
function M.open(file)
  local contents = file:read()
  local document = require("tshell.base.json").decode(contents, "its JSON")
  core.regex("") -- so that a build without Oniguruma says so, and does not blame the file
  local tokenizer = require("tshell.dataset.source").parse("it is not a whole tokenizer", assemble, document, file.name)
  this(tokenizer).digest = core.digest(contents)
  return tokenizer
end

--- For ts.open.
---@param file table a source
---@return table
function M.open_file(file)
  return file:call("/", M.open, file)
end

--- A digest of the file that it was made from.
---@param tokenizer table
---@return string
function M.digest(tokenizer)
  return this(tokenizer).digest
end

return M
