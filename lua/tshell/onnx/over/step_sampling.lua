-- Samples for `m:quantize`, for a stateful model: steps that are spread evenly along a dimension, each with the states
-- that the model has come to there. So it is run from the beginning, but only on some of the data's series.
local array = require("tshell.dataset.array")
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local feed = require("tshell.onnx.over.feed")
local gaps = require("tshell.onnx.over.gaps")
local spread = require("tshell.onnx.over.spread")
local steppers = require("tshell.onnx.over.stepper")

local USUAL_SAMPLES, MOST_SERIES = 256, 16

local function load_of(stepper, number)
  local others, load = stepper.by_sample.others, {}
  for i = #others, 1, -1 do
    local length = stepper.request.sizes[others[i]]
    load[others[i]] = { start = number % length, count = 1, step = 1 }
    number = number // length
  end
  return load
end

local function has_gaps(inputs)
  for _, x in pairs(inputs) do
    if gaps.has_any(x) then
      return true
    end
  end
  return false
end

-- A view would keep all that was read with it.
local function copied(inputs)
  local copies = {}
  for name, x in pairs(inputs) do
    copies[name] = core.copy(x)
  end
  return copies
end

-- Adds the inputs of those steps of one series. With "carry", the series ends at a missing cell.
local function add_steps(samples, stepper, load, steps)
  local request, past = stepper.request, steps[#steps] + 1
  local stream = request.model:stream():enable_statefulness(stepper.least_batch)
  local series = { start = 0, count = 1, batch = stepper.least_batch }
  local fills = request.missing == "fill" or request.missing == "mask"
  local steps_in_load, upcoming = stepper:steps_in_load(1), 1
  for first = 0, past - 1, steps_in_load do
    local count = math.min(steps_in_load, past - first)
    local tensors = stepper:read(load, first, count)
    if request.missing == "refuse" then
      gaps.refuse(stepper.by_sample, load, tensors)
    end
    for step = first, first + count - 1 do
      local inputs = stepper:inputs(load, tensors, step, series, fills)
      if request.missing == "carry" and has_gaps(inputs) then
        return
      elseif step == steps[upcoming] then
        table.insert(samples, copied(calls.with_states(stream, inputs)))
        upcoming = upcoming + 1
      end
      steppers.run(stream, inputs)
    end
  end
end

--- A list of tables of inputs, with the states among them.
---@param request table with the option `along`
---@param most? integer
---@return table[]
return function(request, most)
  local stepper, samples = steppers.new(request), {}
  local steps = request.sizes[stepper.along] // stepper.piece
  local all_series = array.size(feed.counts(request, {}, stepper.by_sample.others))
  if steps == 0 then
    request:fail("'%s' has fewer entries than a step of %d", stepper.along, stepper.piece)
  end
  most = most or USUAL_SAMPLES
  local series = math.min(math.max(MOST_SERIES, most // steps), all_series, most)
  for turn, number in ipairs(spread(series, all_series, 0)) do
    add_steps(samples, stepper, load_of(stepper, number), spread(math.min(most // series, steps), steps, turn - 1))
  end
  if not samples[1] and all_series > 0 then
    request:fail('every series has a missing cell at its start: give missing = "fill"')
  end
  return samples
end
