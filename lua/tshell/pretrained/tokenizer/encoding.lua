-- One text, or a pair, through a tokenizer's components: its `ids`, their `types`, and if wanted their `offsets`.
local core = require("tshell.core")
local offsets = require("tshell.pretrained.tokenizer.offsets")
local origins_of = require("tshell.pretrained.tokenizer.origins")
local parts = require("tshell.pretrained.tokenizer.parts")
local text = require("tshell.base.text")

local MOST_REMEMBERED, LONGEST_REMEMBERED = 20000, 64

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

-- With `spans`, it adds one for each token: see offsets.lua.
local function add_words(own, piece, is_first, ids, spans)
  local words = {}
  for _, word in ipairs(piece.text ~= "" and own.split({ piece.text }, is_first) or {}) do
    local found = word_ids(own, word)
    table.move(found, 1, #found, #ids + 1, ids)
    if spans then
      table.insert(words, { text = word, tokens = parts.map(found, function(id)
        return own.tokens[id]
      end) })
    end
  end
  if spans then
    offsets.add(own.spelling, piece, words, spans)
  end
end

-- The ids of a text. With the option `offsets`, that list also has those.
local function text_ids(own, source, options)
  if type(source) ~= "string" then
    text.fail("a tokenizer takes text, not %s", core.type_phrase(source))
  elseif not utf8.len(source) then
    text.fail("the text is not UTF-8, at its byte %d", select(2, utf8.len(source)) - 1)
  end
  local ids = {}
  local spans = options.offsets and {}
  local function add_token(id, first, past)
    table.insert(ids, id)
    if spans then
      table.insert(spans, { first = first, past = past, token = source:sub(first, past - 1) })
    end
  end
  own.raw_tokens:split(source, function(outer, outer_start)
    local normal, origins = own.normalize(outer, spans and origins_of.unchanged(outer, outer_start))
    local is_first = outer_start == 1 and keeps_start(own, outer, normal)
    own.normal_tokens:split(normal, function(piece, start)
      add_words(own, { text = piece, start = start, origins = origins }, is_first and start == 1, ids, spans)
    end, function(id, first, past)
      add_token(id, origins and origins.first[first], origins and origins.past[past - 1])
    end)
  end, add_token)
  ids.offsets = spans and offsets.counted(own.spelling, source, spans, options.bytes)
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
  if first > second then
    return room - shorter, shorter
  end
  return shorter, room - shorter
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
      texts[i].offsets = ids.offsets and table.move(ids.offsets, first, first + kept[i] - 1, 1, {})
    end
    if not options.max_length and not own.has_cut then
      own.has_cut = true
      core.notice(("%s cuts text to %d tokens; {truncation = false} keeps it all"):format(own.name, most))
    end
  end
end

local NOWHERE = { 0, 0 }

return function(own, source, pair, options)
  local texts = { text_ids(own, source, options), pair and text_ids(own, pair, options) }
  local template = own.templates[#texts]
  local encoding = { ids = {}, types = {}, offsets = options.offsets and {} }
  truncate(own, texts, template, options)
  for _, item in ipairs(template) do
    local ids = texts[item.text] or options.special ~= false and item.ids or {}
    for i, id in ipairs(ids) do
      table.insert(encoding.ids, id)
      table.insert(encoding.types, item.type)
      if encoding.offsets then
        table.insert(encoding.offsets, ids.offsets and ids.offsets[i] or NOWHERE)
      end
    end
  end
  return encoding
end
