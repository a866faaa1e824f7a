-- ts.generate: its options, its prompts and its results.
local core = require("tshell.core")
local decoders = require("tshell.pretrained.generate.decoder")
local groups = require("tshell.pretrained.generate.groups")
local kinds = require("tshell.base.kinds")
local prompts_of = require("tshell.pretrained.generate.prompts")
local sample = require("tshell.pretrained.generate.sample")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")

---@class ts
local M = {}

local OPTIONS = {
  "max_new_tokens",
  "eos",
  "pad",
  "mask",
  "on_token",
  "inputs",
  "encoder",
  "start",
  "sample",
  "temperature",
  "top_k",
  "top_p",
  "seed",
  "beams",
  "length_penalty",
  "early_stopping",
  "n_best",
}

local function require_range(options, name, least, most, whole)
  local value = options[name]
  local fits = type(value) == "number" and value >= least and value <= most and (not whole or math.tointeger(value))
  if value ~= nil and not fits then
    local range = most == math.huge and (", %s or more"):format(least) or (", from %s to %s"):format(least, most)
    text.fail("%s must be a%s number%s, not %s", name, whole and " whole" or "", least < 0 and "" or range, value)
  end
  options[name] = whole and value and math.tointeger(value) or value
end

local function check_kinds(options)
  local any = math.mininteger
  for name, least in pairs({ max_new_tokens = 0, beams = 1, top_k = 1, seed = any, pad = any }) do
    require_range(options, name, least, math.huge, true)
  end
  require_range(options, "n_best", 1, options.beams, true)
  require_range(options, "temperature", 0, math.huge)
  require_range(options, "top_p", 0, 1)
  text.choose("early_stopping", options.early_stopping or false, { [true] = 1, [false] = 1, never = 1 })
  local function require_kind(name, fits, kind)
    if options[name] and not fits then
      text.fail("%s must be %s, not %s", name, kind, core.type_phrase(options[name]))
    end
  end
  require_kind("sample", options.sample == true, "true or false")
  require_kind("length_penalty", math.type(options.length_penalty), "a number")
  require_kind("on_token", kinds.is_callable(options.on_token), "a function")
  require_kind("encoder", tree.is_module(options.encoder), "a model or a module")
  require_kind("inputs", type(options.inputs) == "table", "a table of name = tensor")
end

local function refuse_unused(given, names, reason)
  for _, name in ipairs(names) do
    if given[name] then
      text.fail("%s has no effect %s", name, reason)
    end
  end
end

-- A temperature of 0 is the limit of sampling, so the other options of sampling may come with it.
local function check_combination(given)
  if not given.encoder then
    refuse_unused(given, { "start" }, "without encoder")
  end
  if (given.beams or 1) == 1 then
    refuse_unused(given, { "length_penalty", "early_stopping" }, "without 2 or more beams")
  else
    refuse_unused(given, { "top_k", "top_p", "seed" }, "with beams: beam search does not sample")
  end
  if given.sample == false and given.temperature ~= 0 then
    refuse_unused(given, { "temperature", "top_k", "top_p", "seed" }, "with sample = false")
  elseif not (given.sample or given.temperature or given.top_k or given.top_p) then
    refuse_unused(given, { "seed" }, "without sampling: give sample, temperature, top_k or top_p")
  end
end

local function read_options(given)
  local options = { max_new_tokens = 32, beams = 1, length_penalty = 1, ends = {} }
  for name, value in pairs(text.check_options(given, OPTIONS)) do
    options[name] = value
  end
  options.pad = options.pad or nil
  check_kinds(options)
  check_combination(given or {})
  local tuned = options.temperature or options.top_k or options.top_p
  options.sample = options.temperature ~= 0 and (options.sample or options.sample == nil and tuned)
  if options.beams > 1 and (options.sample or options.on_token) then
    text.fail(
      "beam search %s",
      options.sample and "does not sample" or "knows its tokens only at the end: it has no on_token"
    )
  end
  options.eos = core.flatten(core.tensor(options.eos or {}, "float64", "cpu")):totable()
  for i, id in ipairs(options.eos) do
    options.eos[i] = math.tointeger(id) or text.fail("eos must be token ids, not %s", id)
    options.ends[options.eos[i]] = true
  end
  return options
end

-- A job has the `rows` that the user gave, and whether they were `batched`. With an encoder those go to it,
-- along with any `mask` of floats, and the decoder begins with the rows of `starts`.
local function read_job(prompts, options)
  local job = {}
  if options.encoder and core.is_tensor(prompts) and not prompts.dtype:find("int") then
    job.rows, job.batched, job.has_floats = ts.unstack(prompts), true, true
    job.mask = options.mask and core.tensor(options.mask, "int64", "cpu")
  else
    job.rows, job.batched = prompts_of.read(prompts, options.mask)
  end
  if options.encoder then
    local start = prompts_of.as_ids(options.start or text.fail("with an encoder, start gives the decoder's first ids"))
    job.starts = core.broadcast_to(start, { #job.rows, start.ndim > 0 and start.shape[-1] or 1 })
  end
  return job
end

-- The decoder's first ids for some rows, their mask, and what it takes from an encoder. A decoder needs its
-- padding on the left.
local function first_inputs(module, job, rows, encoder)
  local chosen, places = {}, core.tensor(rows, "int64", "cpu")
  for i, row in ipairs(rows) do
    chosen[i] = job.rows[row + 1]
  end
  if not encoder then
    local ids, mask = prompts_of.padded(chosen, 0, true)
    return ids, mask, {}
  end
  local source, mask
  if job.has_floats then
    source, mask = ts.stack(chosen), job.mask and core.take(job.mask, places, 0)
  else
    source, mask = prompts_of.padded(chosen, 0, false)
  end
  local ids = core.take(job.starts, places, 0)
  return ids, ts.ones_like(ids), decoders.encode(encoder, module, source, mask)
end

-- A merged decoder keeps what it made of its first source, and would pass over a new one.
local function require_no_source(history)
  for _, entry in ipairs(history.entries) do
    if entry.name:find(".encoder.", 1, true) and entry.value.size > 0 then
      text.fail("the decoder holds an earlier source in '%s': call reset_states, or leave out encoder", entry.path)
    end
  end
end

local function run_group(module, job, rows, options)
  local ids, mask, extras = first_inputs(module, job, rows, options.encoder)
  for name, value in pairs(decoders.extras_for(module, options.inputs or {}, #job.rows, rows)) do
    extras[name] = value
  end
  local _ <close> = require("tshell.nn.module").statefulness(module, #rows)
  local decoder = decoders.new(module, extras, options.sample or options.beams > 1)
  if job.history then
    decoders.go_on_from(job.history, rows)
  end
  local search = options.beams > 1 and require("tshell.pretrained.generate.beams") or sample
  return search.run(decoder, decoder:step(ids, mask), options, rows)
end

local function run_job(module, job, options)
  local results, scores = {}, options.beams > 1 and {} or nil
  job.history = decoders.history(module, #job.rows)
  if job.history and options.encoder then
    require_no_source(job.history)
  end
  options.chances = options.sample and sample.chances(job.rows, options.seed)
  for _, rows in ipairs(groups.of(module, job.rows, options)) do
    local found, found_scores = run_group(module, job, rows, options)
    for i, row in ipairs(rows) do
      results[row + 1] = found[i]
      if scores then
        scores[row + 1] = found_scores[i]
      end
    end
  end
  return results, scores
end

local function shaped(results, scores, batched, options)
  local rows, shape = {}, { batched and #results or nil }
  for _, best in ipairs(results) do
    table.move(best, 1, #best, #rows + 1, rows)
  end
  shape[#shape + 1] = options.n_best
  scores = scores and core.reshape(core.tensor(scores, "float32", "cpu"), shape)
  local ids = prompts_of.padded(rows, options.pad or options.eos[1] or 0)
  shape[#shape + 1] = ids.shape[1]
  if scores then
    return core.reshape(ids, shape), scores.ndim == 0 and scores:item() or scores
  end
  return core.reshape(ids, shape)
end

-- What a search of no steps gives.
local function no_tokens(batch, options)
  local results, scores = {}, options.beams > 1 and ts.zeros({ batch, options.n_best or 1 }, { device = "cpu" }) or nil
  for row = 1, batch do
    results[row] = {}
    for rank = 1, options.n_best or 1 do
      results[row][rank] = {}
    end
  end
  return results, scores
end

--- The ids that a decoder makes after a prompt: the likeliest ones, unless `sample`, `temperature`, `top_k` or
--- `top_p` is given, or `beams`, which also gives scores. A list of prompts gives (batch, longest), and each
--- row is what its prompt gives alone. A stateful decoder goes on from its states, which are left as they were.
--- The manual's page on modules has all the options.
---@param module table a model, or a module whose `forward(ids, inputs)` gives logits
---@param prompts any
---@param options? table `max_new_tokens`, `eos`, `on_token`, `seed`, `n_best`, `encoder` and others
---@usage ts.generate(ts.nn.Embedding(9, 9), {1, 2}, {max_new_tokens = 3}).shape --> (3)
function M.generate(module, prompts, options)
  options = read_options(options)
  local job = read_job(prompts, options)
  local results, scores
  if options.max_new_tokens == 0 then
    results, scores = no_tokens(#job.rows, options)
  else
    results, scores = run_job(module, job, options)
  end
  return shaped(results, scores, job.batched, options)
end

return M
