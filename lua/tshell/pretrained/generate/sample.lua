-- Choosing one token a step for each prompt: the likeliest, or one at random.
local core = require("tshell.core")
local rules = require("tshell.pretrained.generate.rules")
local streams = require("tshell.pretrained.generate.stream")
local ts = require("tshell")

local M = {}

-- SplitMix64, so that a seed here leaves the user's generator alone.
local STEP = 0x9e3779b97f4a7c15

local function mixed(bits)
  bits = (bits ~ bits >> 30) * 0xbf58476d1ce4e5b9
  bits = (bits ~ bits >> 27) * 0x94d049bb133111eb
  return bits ~ bits >> 31
end

local function uniform_from(seed)
  return function()
    seed = seed + STEP
    return (mixed(seed) >> 11) / 2 ^ 53
  end
end

-- Ids count one by one, and the floats that an encoder takes by their sum.
local function mixed_with(seed, row)
  local numbers = row.dtype == "int64" and row:totable()
    or { (string.unpack("j", string.pack("d", row:astype("float64"):sum()))) }
  for _, number in ipairs(numbers) do
    seed = mixed(seed + STEP + number)
  end
  return seed
end

--- For each prompt, a function that gives its random numbers. They follow from the seed and the prompt, so they
--- are the same in any batch. A prompt that is repeated gets other numbers each time.
---@param rows Tensor[]
---@param seed? integer
---@return function[]
function M.chances(rows, seed)
  local chances, repeats = {}, {}
  seed = seed or math.floor(core.rand({ 1 }, "float64", "cpu"):item() * 2 ^ 53)
  for i, row in ipairs(rows) do
    local own = mixed_with(seed, row)
    repeats[own] = (repeats[own] or 0) + 1
    chances[i] = uniform_from(mixed(own + repeats[own]))
  end
  return chances
end

-- Top-p keeps the likeliest tokens up to the one with which they reach that probability. Of those, min-p keeps the
-- ones that have at least that share of the likeliest one's.
local function draw(logits, options, chance)
  local ids
  if options.top_k or options.top_p then
    logits, ids = ts.topk(logits, math.min(options.top_k or logits.size, logits.size))
  end
  local chances = (logits:astype("float64") / (options.temperature or 1)):softmax()
  local totals = chances:cumsum()
  local last = totals.size - 1
  if options.top_p then
    last = math.min(totals:searchsorted(options.top_p), last)
  end
  if options.min_p then
    totals = ts.where(chances:less(options.min_p * chances:max()), 0, chances):cumsum()
  end
  local at = math.min(totals:searchsorted(chance * totals[last], "right"), last)
  return ids and ids[at] or at
end

local function choose(logits, sequence, options)
  if rules.has_any(options) then
    logits = rules.apply(logits, sequence.ids, sequence.row, options)
  end
  if options.sample then
    return draw(logits, options, options.chances[sequence.row + 1]())
  end
  return logits:argmax()
end

local function extend(sequence, token, options)
  table.insert(sequence.ids, token)
  if options.on_token and options.on_token(token, sequence.row) == false then
    sequence.ending = "callback"
  end
  if options.ends[token] then
    sequence.ending = "eos"
  elseif sequence.stream then
    sequence.stream:add(token)
    sequence.ending = sequence.stream.ending or sequence.ending
  end
  if not sequence.ending and #sequence.ids == options.max_new_tokens then
    sequence.ending = "length"
  end
  if sequence.ending and sequence.stream then
    sequence.text = sequence.stream:finish()
  end
end

--- For each prompt, its sequence: the new `ids`; their `text`, if the options have a tokenizer; and the `ending`, which
--- is "eos", "stop_string", "callback" or "length".
---@param decoder table
---@param logits Tensor those of the first step
---@param options table
---@param rows integer[] the places of these prompts among all
---@return table[]
function M.sequences(decoder, logits, options, rows)
  local sequences = {}
  for i, row in ipairs(rows) do
    sequences[i] = { row = row, ids = {}, stream = options.tokenizer and streams.new(options, row) }
  end
  while true do
    local tokens = {}
    local goes_on = false
    for i, sequence in ipairs(sequences) do
      if not sequence.ending then
        extend(sequence, choose(logits[i - 1], sequence, options), options)
      end
      tokens[i] = { sequence.ids[#sequence.ids] }
      goes_on = goes_on or not sequence.ending
    end
    if not goes_on then
      return sequences
    end
    logits = decoder:step(core.tensor(tokens, "int64", "cpu"))
  end
end

--- The same in the form that beam search gives: for each prompt, a list that holds the list of its new ids.
---@param decoder table
---@param logits Tensor
---@param options table
---@param rows integer[]
---@return table
function M.run(decoder, logits, options, rows)
  local results = {}
  for i, sequence in ipairs(M.sequences(decoder, logits, options, rows)) do
    results[i] = { sequence.ids }
  end
  return results
end

return M
