-- Byte-pair encoding: the pair of neighbours that was learnt first is merged, until none is left.
local core = require("tshell.core")
local parts = require("tshell.pretrained.tokenizer.parts")
local refuse = require("tshell.dataset.source").refuse

local LOW = 0xffffffff

local MOST_REMEMBERED = 1 << 18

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

-- A vocabulary has tens of thousands of merges, of which a text needs few. So each is worked out when it is first met.
-- `rank_of(left, right, id of their join)` gives nothing for two pieces that do not merge.
local function merge_table(model, prefix, rank_of)
  local remembered = 0
  return setmetatable({}, {
    __index = function(merges, pair)
      local left, right = model.pieces[pair >> 32], model.pieces[pair & LOW]
      local both = model.vocabulary[left .. right:sub(#prefix + 1)]
      local rank = rank_of(left, right, both)
      if rank and not both then
        refuse("its merge of '%s' and '%s' is not in its vocabulary", left, right)
      end
      local merge = rank and rank << 32 | both or false
      if remembered < MOST_REMEMBERED then
        remembered = remembered + 1
        merges[pair] = merge
      end
      return merge
    end,
  })
end

-- A merge is written as "left right", or as a list of the two, which may then hold spaces.
local function rank_by_list(list)
  local separator = type(list[1]) == "string" and " " or "\255"
  local ranks = {}
  for rank, merge in ipairs(list) do
    ranks[separator == " " and merge or merge[1] .. separator .. merge[2]] = rank
  end
  return function(left, right)
    return ranks[left .. separator .. right]
  end
end

-- SentencePiece has no list of merges. Any two pieces merge whose join is a piece, those with higher scores first.
local function rank_by_score(scores)
  local costs = -core.tensor(scores, "float32", "cpu")
  local ranks = costs:sort():searchsorted(costs):totable()
  return function(_, _, both)
    return both and ranks[both + 1]
  end
end

---@param entry table which has `merges`, or else the `scores` of its pieces
---@param model table its `vocabulary`, `pieces`, `byte_ids` and `unknown` as models.lua gives them
---@return fun(word: string): integer[]
return function(entry, model)
  local prefix, suffix = parts.setting(entry.continuing_subword_prefix, ""), parts.setting(entry.end_of_word_suffix, "")
  local vocabulary, has_unknown = model.vocabulary, parts.setting(entry.unk_token)
  if parts.setting(entry.dropout, 0) ~= 0 then
    refuse("BPE with dropout is not supported")
  end
  local merges = merge_table(model, prefix, entry.scores and rank_by_score(entry.scores) or rank_by_list(entry.merges))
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
