-- Which layers to leave in float, so that a model keeps within its budget.
--
-- A layer's harm is what the model loses when that layer alone is quantised. The most harmful are left in float, as
-- few as will do, which is found by bisection. Then each of those is tried again without the others that remain,
-- since harms do not simply add up.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

-- Layers are ranked on about so many samples.
local RANKING_SAMPLES, MOST_RANKING_BATCHES = 64, 4

-- A search stops where the samples only just pass, and other inputs would then fail half the time. So the error's bound
-- must pass too, and the error itself by this margin: other inputs also exceed the ranges that the samples gave.
local AIM = 0.9

-- An output that fewer samples than this make up is not known well.
local LEAST_TELLING = 6

local Search = {}
Search.__index = Search

function Search:drop_of(m)
  local score = self.job.metric(m)
  if type(score) ~= "number" then
    text.fail("the metric must give a number, not %s", core.type_phrase(score))
  end
  self.score = self.score or score
  return score == score and self.score - score or math.huge
end

-- The `error` and the `drop` with those layers in float, and the `count` of those.
function Search:measure(kept)
  local job, chosen, key = self.job, {}, {}
  for i, layer in ipairs(job.layers) do
    key[i] = kept[layer] and "0" or "1"
    chosen[#chosen + 1] = not kept[layer] and layer or nil
  end
  key = table.concat(key)
  if not self.known[key] then
    local m <close> = job:build(chosen)
    local found = { kept = kept, count = #job.layers - #chosen }
    if job.max_error then
      found.error, found.bound = job.judge:error_of(m)
    end
    found.drop = job.metric and self:drop_of(m)
    self.known[key] = found
  end
  return self.known[key]
end

function Search:passes(found)
  local job = self.job
  if found.drop and found.drop > job.max_drop then
    return false
  elseif not found.error then
    return true
  elseif not self.wants_margin then
    return found.error <= job.max_error
  end
  return found.bound <= job.max_error and found.error <= job.max_error * AIM
end

function Search:find_harms()
  local job = self.job
  local batches = job.samples and math.min(-(-RANKING_SAMPLES // job.samples.batch), MOST_RANKING_BATCHES)
  for _, layer in ipairs(job.layers) do
    local m <close> = job:build({ layer })
    layer.harm = job.judge and job.judge:error_of(m, batches)
    layer.drop = job.metric and self:drop_of(m)
  end
end

local function ranked(layers, field)
  local order = { table.unpack(layers) }
  table.sort(order, function(a, b)
    if a[field] ~= b[field] then
      return a[field] > b[field]
    elseif a.harm ~= b.harm then
      return a.harm > b.harm
    end
    return a.key < b.key
  end)
  return order
end

local function set_of_first(order, count)
  local set = {}
  for i = 1, count do
    set[order[i]] = true
  end
  return set
end

-- Nil if even the least harmful layer alone is too much.
function Search:along(order)
  local failing, passing = 0, #order - 1
  if not self:passes(self:measure(set_of_first(order, passing))) then
    return nil
  end
  while passing - failing > 1 do
    local middle = (failing + passing) // 2
    if self:passes(self:measure(set_of_first(order, middle))) then
      passing = middle
    else
      failing = middle
    end
  end
  local best = self:measure(set_of_first(order, passing))
  for i = passing - 1, 1, -1 do
    local fewer = {}
    for layer in pairs(best.kept) do
      fewer[layer] = layer ~= order[i] or nil
    end
    best = self:passes(self:measure(fewer)) and self:measure(fewer) or best
  end
  return best
end

-- A coarse score, such as an accuracy, ranks poorly. So the error's ranking is tried too.
function Search:best()
  local best
  for _, field in ipairs({ "harm", "drop" }) do
    local found = self.job.layers[1][field] and self:along(ranked(self.job.layers, field))
    if found and (not best or found.count < best.count) then
      best = found
    end
  end
  return best
end

function Search:refuse()
  local job = self.job
  local order = ranked(job.layers, job.max_error and "harm" or "drop")
  local least = self:measure(set_of_first(order, #order - 1))
  local how = ("max_error = %g cannot be met: the error is %.3g"):format(job.max_error or 0, least.error or 0)
  if not least.error or least.error <= job.max_error then
    how = ("max_drop = %g cannot be met: the score drops by %.3g"):format(job.max_drop, least.drop)
  end
  local name = order[#order].name
  text.fail("%s: the budget %s even if only the least harmful layer, '%s', is quantised", job.path, how, name)
end

-- No margin makes up for samples that hardly ever show an output, as when a detector's have nothing to detect.
local function note_thin_output(job)
  local thinnest = job.judge.thinnest
  if thinnest.count < math.min(LEAST_TELLING, job.samples.count / LEAST_TELLING) then
    local message = "the output '%s' is near 0 for all but about %.0f of the samples, so other inputs may miss "
      .. "max_error there: give more samples in which it is not"
    core.notice(text.printable(message:format(thinnest.name, thinnest.count)))
  end
end

--- Gives the set of the layers to be `kept` in float, and the `error` or the `drop` that there then is.
---@param job table
---@return table
function M.meet(job)
  local self = setmetatable({ job = job, known = {}, wants_margin = true }, Search)
  if job.metric and self:drop_of(job.model) ~= 0 then
    text.fail("the metric gives %s for the float model", self.score)
  end
  local plain = self:measure({})
  if job.max_error then
    note_thin_output(job)
  end
  if self:passes(plain) then
    return plain
  end
  self:find_harms()
  local best = self:best()
  if best then
    return best
  end
  self.wants_margin = false
  best = self:passes(plain) and plain or self:best()
  if not best then
    self:refuse()
  end
  local message = "max_error is met on these samples, but with too little room to be sure of other inputs, whose error "
    .. "may be %.3g: give more samples"
  core.notice(message:format(math.max(best.bound, best.error / AIM)))
  return best
end

return M
