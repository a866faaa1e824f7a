-- What is done to the logits before a token is chosen, in the order of transformers.
local core = require("tshell.core")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

--- Whether the options have any such rule.
---@param options table
---@return boolean
function M.has_any(options)
  return options.on_logits ~= nil
    or (options.repetition_penalty or 1) ~= 1
    or (options.no_repeat_ngram_size or 0) > 0
    or (options.min_new_tokens or 0) > 0
    or #options.suppress_tokens + #options.begin_suppress_tokens > 0
end

local function joined(first, second)
  return table.move(second, 1, #second, #first + 1, table.move(first, 1, #first, 1, {}))
end

local function places_of(ids, logits, name)
  local places = core.tensor(ids, "int64", "cpu")
  if places:min() < 0 or places:max() >= logits.size then
    text.fail("%s must be ids from 0 to %d", name, logits.size - 1)
  end
  return places
end

local function forbid(logits, ids, name)
  if #ids > 0 then
    logits[places_of(ids, logits, name)] = -math.huge
  end
end

local function penalize(logits, ids, penalty)
  local places = places_of(ids, logits, "with repetition_penalty, the tokens so far")
  local scores = logits[places]
  logits[places] = ts.where(scores:less(0), scores * penalty, scores / penalty)
end

-- The tokens that would complete a run of `size` that the sequence already has.
local function repeating(ids, size)
  local found = {}
  for first = 1, #ids - size + 1 do
    local matched = 0
    while matched < size - 1 and ids[first + matched] == ids[#ids - size + 2 + matched] do
      matched = matched + 1
    end
    if matched == size - 1 then
      table.insert(found, ids[first + matched])
    end
  end
  return found
end

local function through_callback(logits, made, row, callback)
  local given = callback(logits, joined(made, {}), row)
  if given == nil then
    return logits
  elseif not core.is_tensor(given) or given.shape ~= logits.shape then
    local got = core.is_tensor(given) and given.shape or core.type_phrase(given)
    text.fail("on_logits must give nothing, or logits of shape %s, not %s", logits.shape, got)
  end
  return core.tensor(given, "float32", "cpu")
end

--- The logits of one sequence after the rules.
---@param logits Tensor a vector, which is left as it is
---@param made integer[] the new tokens so far
---@param row integer the place of its prompt among `options.prompts`, from 0
---@param options table
---@return Tensor
function M.apply(logits, made, row, options)
  logits = core.copy(logits)
  if (options.repetition_penalty or 1) ~= 1 then
    penalize(logits, joined(options.prompts[row + 1], made), options.repetition_penalty)
  end
  if (options.no_repeat_ngram_size or 0) > 0 then
    forbid(logits, repeating(joined(options.prompts[row + 1], made), options.no_repeat_ngram_size), "the tokens so far")
  end
  if #made < (options.min_new_tokens or 0) then
    forbid(logits, options.eos, "with min_new_tokens, eos")
  end
  forbid(logits, options.suppress_tokens, "suppress_tokens")
  if #made == 0 then
    forbid(logits, options.begin_suppress_tokens, "begin_suppress_tokens")
  end
  if options.on_logits then
    logits = through_callback(logits, made, row, options.on_logits)
  end
  local best = logits:max()
  if best ~= best then
    text.fail("on_logits has left NaN in the logits")
  elseif best == -math.huge then
    text.fail("every token is ruled out, after %s", text.count(#made, "new token"))
  elseif best == math.huge and (options.sample or options.beams > 1) then
    text.fail("on_logits has left Inf in the logits, which gives no probabilities")
  end
  return logits
end

return M
