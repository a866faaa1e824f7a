-- Choosing one token a step for each prompt: the likeliest, or one at random.
local core = require("tshell.core")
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

-- Top-p keeps the likeliest tokens up to the one with which they reach that probability.
local function draw(logits, options, chance)
  local ids
  if options.top_k or options.top_p then
    logits, ids = ts.topk(logits, math.min(options.top_k or logits.size, logits.size))
  end
  local totals = (logits:astype("float64") / (options.temperature or 1)):softmax():cumsum()
  local last = options.top_p and math.min(totals:searchsorted(options.top_p), totals.size - 1) or totals.size - 1
  local at = math.min(totals:searchsorted(chance * totals[last], "right"), last)
  return ids and ids[at] or at
end

--- For each prompt, a list that holds the list of its new ids.
---@param decoder table
---@param logits Tensor those of the first step
---@param options table
---@param rows integer[] the places of these prompts among all
---@return table
function M.run(decoder, logits, options, rows)
  local results, ended, left = {}, {}, logits.shape[0]
  for step = 1, options.max_new_tokens do
    local tokens = options.sample and {} or logits:argmax(-1):totable()
    for row = 1, logits.shape[0] do
      results[row] = results[row] or { {} }
      tokens[row] = ended[row] or tokens[row] or draw(logits[row - 1], options, options.chances[rows[row] + 1]())
      if not ended[row] then
        table.insert(results[row][1], tokens[row])
        local stops = options.on_token and options.on_token(tokens[row], rows[row]) == false
        ended[row] = (stops or options.ends[tokens[row]]) and tokens[row] or nil
        left = ended[row] and left - 1 or left
      end
    end
    if left == 0 or step == options.max_new_tokens then
      return results
    end
    logits = decoder:step(core.reshape(core.tensor(tokens, "int64", "cpu"), { -1, 1 }))
  end
end

return M
