-- Byte-pair encoding: the pair of neighbours that was learnt first is merged, until none is left.
local core = require("tshell.core")
local parts = require("tshell.pretrained.tokenizer.parts")
local refuse = require("tshell.dataset.source").refuse

local LOW = 0xffffffff

local function push(heap, key)
  local at = #heap + 1
  while at > 1 and heap[at // 2] > key do
    heap[at], at = heap[at // 2], at // 2
  end
  heap[at] = key
end

local function pop(heap)
  local least, key, at = heap[1], table.remove(heap), 1
  local count = #heap
  while 2 * at <= count do
    local child = 2 * at < count and heap[2 * at + 1] < heap[2 * at] and 2 * at + 1 or 2 * at
    if key <= heap[child] then
      break
    end
    heap[at], at = heap[child], child
  end
  heap[at] = count > 0 and key or nil
  return least
end

-- `merges` maps two ids to a rank and an id, each pair in one integer. The heap holds ranks with places.
local function merge_all(ids, merges)
  local heap, after, before, merged = {}, {}, {}, {}
  local function merge_at(at)
    return ids[at] and ids[after[at]] and merges[ids[at] << 32 | ids[after[at]]]
  end
  local function offer(at)
    local merge = merge_at(at)
    return merge and push(heap, merge & ~LOW | at)
  end
  for at = 1, #ids do
    before[at], after[at] = at - 1, at + 1
    offer(at)
  end
  while heap[1] do
    local key = pop(heap)
    local at = key & LOW
    local merge = merge_at(at)
    if merge and merge >> 32 == key >> 32 then
      ids[at], ids[after[at]], after[at] = merge & LOW, false, after[after[at]]
      before[after[at]] = at
      offer(before[at])
      offer(at)
    end
  end
  for at = 1, #ids do
    merged[#merged + 1] = ids[at] or nil
  end
  return merged
end

local function read_merges(entry, vocabulary, prefix)
  local merges = {}
  for rank, merge in ipairs(entry.merges) do
    local left, right = table.unpack(type(merge) == "string" and { merge:match("^([^ ]*) (.*)") } or merge)
    local a, b, both = vocabulary[left], vocabulary[right], vocabulary[left .. right:sub(#prefix + 1)]
    if not (a and b and both) then
      refuse("its merge of '%s' and '%s' is not in its vocabulary", left, right)
    end
    merges[a << 32 | b] = rank << 32 | both
  end
  return merges
end

-- SentencePiece has no list of merges. Any two pieces merge whose join is a piece, those with higher scores first.
local function merges_by_score(scores, vocabulary)
  local pieces = {}
  for piece, id in pairs(vocabulary) do
    pieces[id] = piece
  end
  local costs = -core.tensor(scores, "float32", "cpu")
  local ranks = costs:sort():searchsorted(costs):totable()
  return setmetatable({}, {
    __index = function(_, pair)
      local both = vocabulary[pieces[pair >> 32] .. pieces[pair & LOW]]
      return both and ranks[both + 1] << 32 | both
    end,
  })
end

---@param entry table which has `merges`, or else the `scores` of its pieces
---@param model table its `vocabulary`, and `byte_ids` and `unknown` as models.lua gives them
---@return fun(word: string): integer[]
return function(entry, model)
  local prefix, suffix = parts.setting(entry.continuing_subword_prefix, ""), parts.setting(entry.end_of_word_suffix, "")
  local vocabulary, has_unknown = model.vocabulary, parts.setting(entry.unk_token)
  if parts.setting(entry.dropout, 0) ~= 0 then
    refuse("BPE with dropout is not supported")
  end
  local merges = entry.scores and merges_by_score(entry.scores, vocabulary) or read_merges(entry, vocabulary, prefix)
  local function symbols_of(word)
    local ids, was_unknown = {}, false
    for first, character, past in word:gmatch("()(" .. parts.CHARACTER .. ")()") do
      local symbol = (first > 1 and prefix or "") .. character .. (past > #word and suffix or "")
      local found = vocabulary[symbol] and { vocabulary[symbol] } or model.byte_ids(symbol)
      if found then
        table.move(found, 1, #found, #ids + 1, ids)
      elseif has_unknown and not (was_unknown and entry.fuse_unk) then
        table.insert(ids, model.unknown())
      end
      was_unknown = not found
    end
    return ids
  end
  return function(word)
    return entry.ignore_merges and vocabulary[word] and { vocabulary[word] } or merge_all(symbols_of(word), merges)
  end
end
