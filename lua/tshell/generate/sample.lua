-- Choosing one token a step for each prompt: the likeliest, or one at random.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

-- SplitMix64, so that a seed here leaves the user's generator alone.
local function uniform_from(seed)
  return function()
    seed = seed + 0x9e3779b97f4a7c15
    local bits = (seed ~ seed >> 30) * 0xbf58476d1ce4e5b9
    bits = (bits ~ bits >> 27) * 0x94d049bb133111eb
    return ((bits ~ bits >> 31) >> 11) / 2 ^ 53
  end
end

local function uniform()
  return core.rand({ 1 }, "float64", "cpu"):item()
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
---@return table
function M.run(decoder, logits, options)
  local results, ended, left = {}, {}, logits.shape[0]
  local chance = options.seed and uniform_from(options.seed) or uniform
  for step = 1, options.max_new_tokens do
    local tokens = options.sample and {} or logits:argmax(-1):totable()
    for row = 1, logits.shape[0] do
      results[row] = results[row] or { {} }
      tokens[row] = ended[row] or tokens[row] or draw(logits[row - 1], options, chance())
      if not ended[row] then
        table.insert(results[row][1], tokens[row])
        local stops = options.on_token and options.on_token(tokens[row], row - 1) == false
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
