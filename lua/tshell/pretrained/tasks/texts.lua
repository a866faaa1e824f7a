-- Texts as a model's inputs, in batches.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local rows_of = require("tshell.onnx.rows")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local USUAL_BATCH = 32

-- RoBERTa's first two positions are never used.
local UNUSED_POSITIONS = { roberta = 2, ["xlm-roberta"] = 2, camembert = 2, mpnet = 2 }

--- A list of the texts, and whether just one was given.
---@param given any
---@return string[]
---@return boolean
function M.read(given)
  if kinds.class_name(given) == "variable" then
    given = given:read()
  end
  if core.is_tensor(given) and given.dtype == "string" and given.ndim <= 1 then
    given = given:totable()
  end
  if type(given) == "string" then
    return { given }, true
  elseif type(given) ~= "table" or #given == 0 and next(given) or kinds.class_name(given) then
    text.fail("expected a text, or a list or a column of texts, not %s", core.type_phrase(given))
  end
  core.refuse_names(given)
  for i = 1, #given do
    if type(given[i]) ~= "string" then
      text.fail("entry %d of the texts is %s", i, core.type_phrase(given[i]))
    end
  end
  return given, false
end

-- Some exports take just one number of tokens.
local function fixed_length(m)
  local shape = m.inputs.input_ids.shape
  return shape and #shape == 2 and math.type(shape[1]) and shape[1] or nil
end

--- The most tokens that a text may have: what was asked for, or what the model was made for.
---@param m table
---@param about table
---@param asked? integer
---@param usual? integer
---@return integer?
function M.longest(m, about, asked, usual)
  local most = about.context and about.context - (UNUSED_POSITIONS[about.config.model_type] or 0) or math.huge
  most = math.min(most, fixed_length(m) or most)
  if text.optional_count("max_length", asked) and asked > most then
    text.fail("max_length is %d, and the model takes at most %d tokens", asked, most)
  end
  return math.tointeger(asked or math.min(usual or about:tokenizer().model_max_length or most, most))
end

local function repeated(item, count)
  local list = {}
  for i = 1, count do
    list[i] = item
  end
  return list
end

--- As `read`, and then the list of the second texts, if there is a `pair`. One text on either side goes with each on
--- the other, as a query does with its passages.
---@param given any
---@param pair any
---@return string[]
---@return boolean
---@return string[]?
function M.read_pairs(given, pair)
  local texts, is_single = M.read(given)
  if pair == nil then
    return texts, is_single
  end
  local seconds, has_one_second = M.read(pair)
  if has_one_second then
    return texts, is_single, repeated(seconds[1], #texts)
  elseif is_single then
    return repeated(texts[1], #seconds), false, seconds
  elseif #seconds ~= #texts then
    text.fail("pair has %s, and must have %d", text.count(#seconds, "text"), #texts)
  end
  return texts, false, seconds
end

--- What the model takes of a tokenizer's batch. A decoder gets an empty cache.
---@param m table
---@param batch table
---@return table
function M.inputs_for(m, batch)
  local inputs = {}
  for name, value in pairs(batch) do
    inputs[name] = m.inputs[name] and value
  end
  local helpers = require("tshell.onnx.helpers")
  helpers.feed(m, select(2, helpers.find(m)), inputs, batch.attention_mask, 0)
  for _, pair in ipairs(require("tshell.onnx.private").manager(m).pairs) do
    inputs[pair.input] = require("tshell.onnx.pairs").initial(pair, #batch.input_ids)
  end
  return inputs
end

--- As the tokenizer's batch, padded on the right. It also tells how many of the texts were cut.
---@param m table
---@param about table
---@param texts string[]
---@param seconds? string[]
---@param longest? integer
---@return table
---@return integer
function M.tokenized(m, about, texts, seconds, longest)
  local tokenizer = about:tokenizer()
  local batch = tokenizer:batch(texts, { pair = seconds, left = false })
  local cut = longest and batch.attention_mask:sum(1):greater(longest):sum() or 0
  if cut > 0 then
    batch = tokenizer:batch(texts, { pair = seconds, left = false, max_length = longest })
  end
  local missing = (fixed_length(m) or 0) - batch.input_ids.shape[1]
  for name, values in pairs(missing > 0 and batch or {}) do
    local filler = name == "input_ids" and tokenizer.pad_token_id or 0
    batch[name] = values:pad({ { 0, 0 }, { 0, missing } }, { constant_values = filler })
  end
  return batch, cut
end

---@param cut integer
---@param longest integer
function M.tell_of_cuts(cut, longest)
  if cut > 0 then
    local message = "%s cut to the %d tokens that the model is made for"
    core.notice(message:format(cut == 1 and "1 text is" or cut .. " texts are", longest))
  end
end

local function picked(list, places)
  local items = {}
  for i, place in ipairs(places) do
    items[i] = list[place]
  end
  return items
end

local Progress = {
  __close = function(self)
    core.progress(self, "texts", 1)
  end,
}

--- A row for each text, from `compute(batch)`. Texts of like length share a batch, so that little is padding.
---@param m table
---@param about table
---@param job table its `texts`, their `seconds`, the `longest` that they may be, and the user's `options`
---@param compute fun(batch: table): Tensor
---@return Tensor
function M.map(m, about, job, compute)
  local size = text.optional_count("batch", job.options.batch) or USUAL_BATCH
  if size == 0 then
    text.fail("batch must be 1 or more")
  elseif not m.inputs.attention_mask or rows_of.runs_singly(m, "input_ids") then
    size = 1
  end
  local order = {}
  for i = 1, #job.texts do
    order[i] = i
  end
  table.sort(order, function(a, b)
    return #job.texts[a] > #job.texts[b] or #job.texts[a] == #job.texts[b] and a < b
  end)
  local progress <close> = setmetatable({}, Progress)
  local results = {}
  local all_cut = 0
  for first = 1, #order, size do
    local places = table.move(order, first, math.min(first + size - 1, #order), 1, {})
    local seconds = job.seconds and picked(job.seconds, places)
    local batch, cut = M.tokenized(m, about, picked(job.texts, places), seconds, job.longest)
    if batch.attention_mask:sum(1):min() == 0 then
      text.fail("a text has no tokens, so the model has nothing to look at")
    end
    table.insert(results, core.tensor(compute(batch), "float32", "cpu"))
    all_cut = all_cut + cut
    core.progress(progress, "texts", (first - 1) / #order)
  end
  M.tell_of_cuts(job.options.max_length and 0 or all_cut, job.longest)
  return ts.concat(results):take(core.tensor(order, "int64", "cpu"):argsort(), 0)
end

return M
