-- Which part of a text each token stands for.
--
-- Normalizers tell where each byte of their result came from: see origins.lua. Pre-tokenizers and models only cut text
-- up and respell it, so their words are found again in the normalized text, and their tokens in the words.
local parts = require("tshell.pretrained.tokenizer.parts")

local M = {}

local function each_component(entry, visit)
  if parts.setting(entry) then
    visit(entry)
    for _, inner in ipairs(entry.pretokenizers or entry.processors or {}) do
      each_component(inner, visit)
    end
  end
end

--- What must be known of a tokenizer.json to find its tokens again.
---@param document table
---@return table
function M.spelling_of(document)
  local model = document.model
  local spelling = {
    prefix = parts.setting(model.continuing_subword_prefix, ""),
    suffix = parts.setting(model.end_of_word_suffix, ""),
    has_bytes = model.byte_fallback,
    unknown = parts.setting(model.unk_token) or parts.setting(model.unk_id) and model.vocab[model.unk_id + 1][1],
    fuses_unknown = model.fuse_unk ~= false,
  }
  each_component(document.pre_tokenizer, function(entry)
    if entry.type == "ByteLevel" then
      spelling.bytes = select(2, parts.byte_alphabet())
    elseif entry.type == "Metaspace" then
      spelling.mark = entry.replacement
    end
  end)
  each_component(document.post_processor, function(entry)
    if entry.trim_offsets then
      spelling.trims = true
      spelling.adds_space = entry.add_prefix_space
    end
  end)
  return spelling
end

-- For each byte of a word, the byte of the piece that it stands for, if it lies at that place; and the place after.
local function matched_at(spelling, piece, word, at)
  local places = {}
  for start, character in word:gmatch("()(" .. parts.CHARACTER .. ")") do
    local plain = spelling.bytes and spelling.bytes[character] or character
    if character == spelling.mark and piece:sub(at, at) == " " then
      plain = " "
    end
    local is_there = piece:sub(at, at + #plain - 1) == plain
    local was_put_in = start == 1 and (plain == " " or plain == spelling.mark)
    if not is_there and not was_put_in then
      return nil
    end
    for k = 1, #character do
      table.insert(places, is_there and at + math.min(k, #plain) - 1 or at)
    end
    at = is_there and at + #plain or at
  end
  return places, at
end

-- How many bytes of a word the token `i` of it takes, from `at`.
local function length_of(spelling, tokens, i, word, at)
  local token = tokens[i]
  if token == spelling.unknown and word:sub(at, at + #token - 1) ~= token then
    if i == #tokens then
      return #word - at + 1
    end
    local following = tokens[i + 1]:sub(#spelling.prefix + 1)
    local past = utf8.offset(word, 2, at)
    return (spelling.fuses_unknown and word:find(following, past, true) or past) - at
  elseif spelling.has_bytes and token:find("^<0x%x%x>$") and word:sub(at, at + 5) ~= token then
    return 1
  end
  return #token - (i > 1 and #spelling.prefix or 0) - (i == #tokens and #spelling.suffix or 0)
end

--- Adds a span to `spans` for each token of some words. A span is the `first` byte of the text and the one `past`.
---@param spelling table
---@param piece table its `text`, which the words were cut from; its `start` in the normalized text; the `origins`
---@param words table[] each has its `text` and its `tokens`
---@param spans table[]
function M.add(spelling, piece, words, spans)
  local function origin(bound, place)
    return piece.origins[bound][piece.start + math.min(place, #piece.text) - 1]
  end
  local from = 1
  for _, word in ipairs(words) do
    local places, past
    for at = from, #piece.text + 1 do
      places, past = matched_at(spelling, piece.text, word.text, at)
      if places then
        break
      end
    end
    if not places then
      require("tshell.base.text").fail("offsets are not supported for this tokenizer's pre-tokenizer")
    end
    local at = 1
    for i, token in ipairs(word.tokens) do
      local last = math.min(at + length_of(spelling, word.tokens, i, word.text, at) - 1, #places)
      local first = places[math.min(at, last)]
      table.insert(spans, { first = origin("first", first), past = origin("past", places[last]), token = token })
      at = last + 1
    end
    from = past
  end
end

local function count_spaces(characters, from, step)
  local count = 0
  while characters[from + count * step] == 0x120 or characters[from + count * step] == 0x20 do -- Ġ is a space
    count = count + 1
  end
  return count
end

-- The tokenizers package keeps one space at the start of a text, taking it for one that it has put there.
local function trimmed(spelling, span, first, past, is_first)
  local characters = { utf8.codepoint(span.token, 1, -1) }
  local before = count_spaces(characters, 1, 1)
  local after = count_spaces(characters, #characters, -1)
  if before == 1 and spelling.adds_space and (is_first or first == 0) then
    before = 0
  end
  first = math.min(first + before, past)
  return first, past >= after and math.max(past - after, first) or past
end

--- The spans of a text's tokens as {start, stop}, from 0, and without the stop.
---@param spelling table
---@param source string
---@param spans table[]
---@param in_bytes? boolean and not in characters
---@return table[]
function M.counted(spelling, source, spans, in_bytes)
  local characters_before, bytes_before = {}, {}
  local count = 0
  for at in (source .. " "):gmatch("()" .. parts.CHARACTER) do
    characters_before[at] = count
    bytes_before[count] = at - 1
    count = count + 1
  end
  local offsets = {}
  for i, span in ipairs(spans) do
    local first, past = characters_before[span.first], characters_before[span.past]
    if spelling.trims then
      first, past = trimmed(spelling, span, first, past, i == 1)
    end
    offsets[i] = in_bytes and { bytes_before[first], bytes_before[past] } or { first, past }
  end
  return offsets
end

return M
