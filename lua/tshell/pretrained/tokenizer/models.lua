-- Models: functions from a word to its ids.
local parts = require("tshell.pretrained.tokenizer.parts")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local BUILDERS = { BPE = require("tshell.pretrained.tokenizer.bpe") }

-- How much less likely an unknown character is than the rarest piece.
local UNKNOWN_PENALTY = 10

function BUILDERS.WordLevel(_, model)
  return function(word)
    return { model.vocabulary[word] or model.unknown() }
  end
end

function BUILDERS.WordPiece(entry, model)
  local vocabulary, prefix = model.vocabulary, entry.continuing_subword_prefix
  local function longest_piece(word, first)
    for last = #word, first, -1 do
      local id = vocabulary[(first > 1 and prefix or "") .. word:sub(first, last)]
      if id then
        return id, last + 1
      end
    end
  end
  return function(word)
    local ids, at = {}, utf8.len(word) <= entry.max_input_chars_per_word and 1
    while at and at <= #word do
      ids[#ids + 1], at = longest_piece(word, at)
    end
    return at and ids or { model.unknown() }
  end
end

-- For each place in the word, where the last piece of the likeliest way there starts, and its id if it has one.
local function best_paths(word, vocabulary, scores, longest, unknown_score)
  local best, starts, ids = { 0 }, {}, {}
  local function offer(first, past, score, id)
    if not best[past] or best[first] + score > best[past] then
      best[past], starts[past], ids[past] = best[first] + score, first, id
    end
  end
  for first, character, past in word:gmatch("()(" .. parts.CHARACTER .. ")()") do
    for last = past - 1, math.min(first + longest - 1, #word) do
      local id = vocabulary[word:sub(first, last)]
      if id then
        offer(first, last + 1, scores[id], id)
      end
    end
    if not vocabulary[character] then
      offer(first, past, unknown_score, nil)
    end
  end
  return starts, ids
end

function BUILDERS.Unigram(entry, model)
  local scores, longest, least = {}, 0, math.huge
  for i, piece in ipairs(entry.vocab) do
    scores[i - 1], longest, least = piece[2], math.max(longest, #piece[1]), math.min(least, piece[2])
  end
  return function(word)
    local starts, found = best_paths(word, model.vocabulary, scores, longest, least - UNKNOWN_PENALTY)
    local function is_unknown(past)
      return past > 1 and (found[past] or entry.unk_id) == entry.unk_id
    end
    local backwards, past = {}, #word + 1
    while past > 1 do
      local first = starts[past]
      while is_unknown(past) and is_unknown(first) do
        first = starts[first]
      end
      local piece = word:sub(first, past - 1)
      local ids = model.vocabulary[piece] and { model.vocabulary[piece] }
        or model.byte_ids(piece)
        or { model.unknown() }
      for i = #ids, 1, -1 do
        table.insert(backwards, ids[i])
      end
      past = first
    end
    return parts.map(backwards, function(_, i)
      return backwards[#backwards + 1 - i]
    end)
  end
end

local function vocabulary_of(entry, kind)
  if kind ~= "Unigram" then
    return entry.vocab
  end
  local vocabulary = {}
  for i, piece in ipairs(entry.vocab) do
    vocabulary[piece[1]] = i - 1
  end
  return vocabulary
end

-- By id; and one more than the largest id.
local function pieces_of(vocabulary)
  local pieces = {}
  local largest = -1
  for piece, id in pairs(vocabulary) do
    pieces[id] = piece
    if id > largest then
      largest = id
    end
  end
  return pieces, largest + 1
end

-- Older files do not name the type.
local function kind_of(entry)
  return entry.type
    or entry.merges and "BPE"
    or entry.max_input_chars_per_word and "WordPiece"
    or entry.unk_id and "Unigram"
    or "WordLevel"
end

---@param entry table
---@return table its `kind`, its `vocabulary` of token = id, the `pieces` by id, its `size`, and `encode(word)`
return function(entry)
  local kind = kind_of(entry)
  local build = BUILDERS[kind] or refuse("its model '%s' is not supported", kind)
  local model = { kind = kind, vocabulary = vocabulary_of(entry, kind) }
  model.pieces, model.size = pieces_of(model.vocabulary)
  function model.unknown()
    return parts.setting(entry.unk_id)
      or model.vocabulary[entry.unk_token]
      or text.fail("the text has a word that is not in the vocabulary, which has no unknown token")
  end
  function model.byte_ids(piece)
    local ids = {}
    for i = 1, entry.byte_fallback and #piece or 0 do
      ids[#ids + 1] = model.vocabulary[("<0x%02X>"):format(piece:byte(i))]
    end
    return #ids == #piece and ids
  end
  model.encode = build(entry, model)
  return model
end
