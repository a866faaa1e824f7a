-- m:classify
local core = require("tshell.core")
local rows_of = require("tshell.onnx.rows")
local text = require("tshell.base.text")
local ts = require("tshell")

local USUAL_PICTURES = 8

local function logits_for(m, inputs)
  return m:run(inputs, { outputs = { "logits" } }).logits
end

-- Each gives (inputs, labels), or nil for an empty list; and whether just one input was given.
local function of_texts(m, about, given, options)
  local texts_of = require("tshell.pretrained.tasks.texts")
  local texts, is_single, seconds = texts_of.read_pairs(given, options.pair)
  if #texts == 0 then
    return nil, false
  end
  local job = { texts = texts, seconds = seconds, options = options }
  job.longest = texts_of.longest(m, about, options.max_length)
  local logits = texts_of.map(m, about, job, function(batch)
    local found = logits_for(m, texts_of.inputs_for(m, batch))
    if found.ndim ~= 2 then
      text.fail("%s is no classifier of texts: it has logits for each token", about.name)
    end
    return found
  end)
  return logits, is_single
end

local function of_pictures(m, about, given, options)
  local pictures = require("tshell.pretrained.tasks.pictures")
  local count, picture_at, is_single = pictures.read(given)
  local size = text.optional_count("batch", options.batch) or USUAL_PICTURES
  if size == 0 then
    text.fail("batch must be 1 or more")
  elseif rows_of.runs_singly(m, "pixel_values") then
    size = 1
  end
  local parts = {}
  for first = 1, count, size do
    local batch = pictures.batch(about, picture_at, first, math.min(first + size - 1, count))
    table.insert(parts, core.tensor(logits_for(m, { pixel_values = batch }), "float32", "cpu"))
  end
  return count > 0 and ts.concat(parts) or nil, is_single
end

-- As the pipelines of transformers choose.
local function scores_of(logits, config)
  if config.problem_type == "regression" then
    return logits
  elseif config.problem_type == "multi_label_classification" or logits.shape[1] == 1 then
    return logits:sigmoid()
  end
  return logits:softmax()
end

local function ranked(scores, labels, count)
  local values, places = ts.topk(scores, math.min(count or #scores, #scores))
  local list = {}
  for i, id in ipairs(places:totable()) do
    list[i] = { label = labels[id] or "LABEL_" .. id, score = values[i - 1] }
  end
  return list
end

return function(m, about, given, options)
  local sees = m.inputs.pixel_values ~= nil
  options = text.check_options(options, sees and { "top_k", "batch" } or { "top_k", "batch", "pair", "max_length" })
  if not m.outputs.logits or about.encoder or #m.state_pairs > 0 or not (sees or m.inputs.input_ids) then
    text.fail("%s is no classifier: it has no head that gives a logit for each label", about.name)
  elseif text.optional_count("top_k", options.top_k) == 0 then
    text.fail("top_k must be 1 or more")
  end
  local logits, is_single = (sees and of_pictures or of_texts)(m, about, given, options)
  if logits and logits:isnan():any() then
    text.fail("the logits hold NaN: m:find_nonfinite can tell where it arises")
  end
  local results = {}
  for i, scores in ipairs(logits and ts.unstack(scores_of(logits, about.config)) or {}) do
    results[i] = ranked(scores, about.config.id2label or {}, options.top_k)
  end
  return is_single and results[1] or results
end
