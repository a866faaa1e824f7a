-- m:embed
local core = require("tshell.core")
local normalizer_of = require("tshell.pretrained.tokenizer.normalizers")
local pooling = require("tshell.pretrained.tasks.pooling")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")
local texts_of = require("tshell.pretrained.tasks.texts")

local OPTIONS = { "normalize", "prompt", "prompt_name", "max_length", "batch" }

-- It may be an inner value, in a model that has a head.
local function states_of(m, about)
  if about.encoder or not m.inputs.input_ids then
    text.fail("%s embeds no texts: that takes a single graph with an input named input_ids", about.name)
  end
  for _, name in ipairs({ "last_hidden_state", "token_embeddings" }) do
    if core.model_find(private.handle(m), name) then
      return name
    end
  end
  text.fail("%s has no last_hidden_state to pool: use an export for feature extraction, or its safetensors", about.name)
end

local function prompt_of(recipe, options)
  if options.prompt and options.prompt_name then
    text.fail("give prompt or prompt_name, not both")
  elseif options.prompt_name and not next(recipe.prompts) then
    text.fail("the model has no prompts by name: give prompt")
  end
  local name = options.prompt_name or recipe.usual_prompt
  return options.prompt or name and text.choose("prompt_name", name, recipe.prompts) or ""
end

-- The tokens of the prompt, without the mark that would end it.
local function prompt_length(tokenizer, prompt)
  local ids = tokenizer:encode(prompt)
  local has_mark = #ids > 0 and tokenizer:decode({ ids[-1] }) == ""
  return has_mark and #ids - 1 or #ids
end

return function(m, about, given, options)
  options = text.check_options(options, OPTIONS)
  require("tshell.dataset.source").check_kinds(options, { normalize = "boolean", prompt = "string" })
  local output = states_of(m, about)
  local recipe = about:once("pooling", pooling.recipe)
  local prompt = prompt_of(recipe, options)
  local texts, is_single = texts_of.read(given)
  local job = { texts = {}, options = options }
  job.longest = texts_of.longest(m, about, options.max_length, recipe.longest)
  local change_case = normalizer_of(recipe.lowers and { type = "Lowercase" } or nil)
  for i, body in ipairs(#texts > 0 and texts or { "a" }) do -- which tells the width of an empty result
    job.texts[i] = change_case(prompt .. body)
  end
  local skipped = recipe.skips_prompt and prompt ~= "" and prompt_length(about:tokenizer(), prompt) or 0
  m = m:stream() -- so that the states of a decoder are neither used nor changed
  local embeddings = texts_of.map(m, about, job, function(batch)
    local states = m:run(texts_of.inputs_for(m, batch), { outputs = { output } })[output]
    local mask = core.copy(batch.attention_mask)
    mask[":, :" .. skipped] = 0
    return pooling.apply(recipe, core.tensor(states, "float32", "cpu"), mask)
  end)
  if options.normalize then
    embeddings = pooling.normalized(embeddings)
  elseif options.normalize == false and recipe.steps[#recipe.steps] == pooling.normalized then
    text.fail("normalize = false has no effect: normalising is a step of this model")
  end
  return is_single and embeddings[0] or embeddings[":" .. #texts]
end
