-- Beam search, with the rules of Hugging Face's transformers.
--
-- A beam has its `token`, the beam that it came from as `parent`, its `length`, and its log-probability as
-- `total`. A search for one prompt has its `running` beams and its `finished` ones, best first.
local core = require("tshell.core")
local rules = require("tshell.pretrained.generate.rules")
local ts = require("tshell")

local M = {}

local function score_of(total, length, options)
  return total / length ^ options.length_penalty
end

local function finish(search, beam, options)
  beam.score = score_of(beam.total, beam.length, options)
  local at = #search.finished + 1
  while at > 1 and search.finished[at - 1].score < beam.score do
    at = at - 1
  end
  table.insert(search.finished, at, beam)
  search.finished[options.beams + 1] = nil
end

-- Unless early_stopping is "never", the best running beam is judged at the length that it has.
local function is_done(search, options)
  local worst, best = search.finished[options.beams], search.running[1]
  if not worst or options.early_stopping == true then
    return worst ~= nil
  end
  local hopeful = options.early_stopping == "never" and options.length_penalty > 0
  return score_of(best.total, hopeful and options.max_new_tokens or best.length, options) <= worst.score
end

-- Only one of the best `beams` candidates may finish. Enough are drawn for as many to go on.
local function advance(search, scores, options)
  local totals, before = {}, search.running
  for i, beam in ipairs(before) do
    totals[i] = { beam.total }
  end
  local flat, vocabulary = core.flatten(scores + core.tensor(totals, "float32", "cpu")), scores.shape[1]
  local values, places = ts.topk(flat, math.min(math.max(2, 1 + #options.eos) * options.beams, flat.size))
  search.running = {}
  for rank, place in ipairs(places:totable()) do
    local parent = before[place // vocabulary + 1]
    local beam = { token = place % vocabulary, parent = parent, length = parent.length + 1, total = values[rank - 1] }
    local ends = options.ends[beam.token]
    if (ends or beam.length == options.max_new_tokens) and rank <= options.beams then
      finish(search, beam, options)
    end
    search.running[#search.running + 1] = not ends and #search.running < options.beams and beam or nil
  end
  search.done = #search.running == 0 or is_done(search, options)
end

local function ids_of(beam)
  local ids = {}
  while beam.parent do
    ids[beam.length], beam = beam.token, beam.parent
  end
  return ids
end

-- The log-probabilities that follow each running beam.
local function scores_for(search, all, options)
  local rows = {}
  for i, beam in ipairs(search.running) do
    rows[i] = all[beam.row]
    if rules.has_any(options) then
      rows[i] = rules.apply(rows[i], ids_of(beam), search.prompt, options)
    end
  end
  return ts.stack(rows)
end

local function best_of(searches, count)
  local results, scores = {}, {}
  for i, search in ipairs(searches) do
    results[i], scores[i] = {}, {}
    for rank = 1, count do
      local beam = search.finished[rank]
      results[i][rank] = beam and ids_of(beam) or {}
      scores[i][rank] = beam and beam.score or -math.huge
    end
  end
  return results, scores
end

-- Numbers the rows of the beams that go on. Gives the rows of their parents, their tokens, and whose they are.
local function next_rows(searches)
  local rows, tokens, owners = {}, {}, {}
  for i, search in ipairs(searches) do
    for _, beam in ipairs(search.done and {} or search.running) do
      beam.row = #rows
      rows[beam.row + 1], tokens[beam.row + 1], owners[beam.row + 1] = beam.parent.row, { beam.token }, i
    end
  end
  return rows, tokens, table.concat(owners, " ")
end

--- For each prompt, the lists of new ids of its best beams; and their scores.
---@param decoder table
---@param logits Tensor those of the first step
---@param options table
---@param prompts integer[] the places of these prompts among all
---@return table
---@return table
function M.run(decoder, logits, options, prompts)
  local searches, owners_before = {}, nil
  for row = 0, logits.shape[0] - 1 do
    searches[row + 1] = { prompt = prompts[row + 1], running = { { row = row, total = 0, length = 0 } }, finished = {} }
  end
  for step = 1, options.max_new_tokens do
    local scores = logits:log_softmax()
    for _, search in ipairs(searches) do
      if not search.done then
        advance(search, scores_for(search, scores, options), options)
      end
    end
    local rows, tokens, owners = next_rows(searches)
    if #rows == 0 or step == options.max_new_tokens then
      return best_of(searches, options.n_best or 1)
    end
    decoder:keep(rows, owners ~= owners_before)
    logits, owners_before = decoder:step(core.tensor(tokens, "int64", "cpu")), owners
  end
end

return M
