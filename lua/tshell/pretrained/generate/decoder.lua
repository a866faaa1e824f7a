-- A model or a module as ts.generate sees it: tokens go in, and the logits of the next ones come out.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local helpers_of = require("tshell.onnx.helpers")
local is_model = require("tshell.onnx.private").is_model
local state = require("tshell.nn.state")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")

local M = {}

local Decoder = {}
Decoder.__index = Decoder

--- The name of the input of a model that takes the ids.
---@param m table
---@return string
function M.token_input(m)
  local name = helpers_of.find(m)
  return name ~= "inputs_embeds" and name or m.inputs[1].name
end

local function run_model(m, ids, mask, extras)
  local _, helpers = helpers_of.find(m)
  local inputs = { [M.token_input(m)] = ids }
  mask = mask or ts.ones_like(ids)
  if helpers.kept_logits then
    inputs[helpers.kept_logits] = helpers_of.single(m.inputs[helpers.kept_logits], 1)
  end
  if #tree.states(m) == 0 then
    helpers_of.feed(m, helpers, inputs, mask, 0)
  elseif helpers.mask then
    inputs[helpers.mask] = mask
  end
  for key, value in pairs(extras) do
    inputs[key] = value
  end
  local output = m.outputs.logits and "logits" or m.outputs[1].name
  return calls.last_row(m, inputs, output)
end

local function run_module(module, ids, mask, extras)
  local inputs = { attention_mask = mask and mask:min() == 0 and mask or nil }
  for key, value in pairs(extras) do
    inputs[key] = value
  end
  local takes = next(inputs) and tree.forward_info(module)
  if takes and takes.nparams < 3 and not takes.isvararg then
    text.fail("%s:forward needs a second argument, for a table with its %s", tree.own(module).name, next(inputs))
  end
  return (module(ids, inputs))
end

-- An infinity can be the largest logit, but gives no probabilities.
local function flaw_of(logits, weighs)
  for _, best in ipairs(logits:max(-1):totable()) do
    if best ~= best then
      return "NaN"
    elseif weighs and math.abs(best) == math.huge then
      return best > 0 and "Inf" or "a row of -Inf"
    end
  end
end

--- The logits that follow (batch, tokens), as float32 on the host. One without states gets all the tokens so far.
---@param ids Tensor
---@param mask? Tensor
---@return Tensor
function Decoder:step(ids, mask)
  if self.seen then
    mask = mask or ts.ones_like(ids)
    self.seen = self.seen[1] and { ts.concat({ self.seen[1], ids }, 1), ts.concat({ self.seen[2], mask }, 1) }
      or { ids, mask }
    ids, mask = table.unpack(self.seen)
  end
  local logits = (is_model(self.module) and run_model or run_module)(self.module, ids, mask, self.extras)
  if not core.is_tensor(logits) or logits.ndim < 2 or logits.ndim > 3 or logits.shape[0] ~= ids.shape[0] then
    local shape = core.is_tensor(logits) and logits.shape or core.type_phrase(logits)
    text.fail("the logits must be (%d, tokens, vocabulary), not %s", ids.shape[0], shape)
  end
  logits = core.tensor(logits.ndim == 3 and logits[":, -1"] or logits, "float32", "cpu")
  local flaw = flaw_of(logits, self.weighs)
  return flaw and text.fail("the logits hold %s: m:find_nonfinite can tell where it arises", flaw) or logits
end

local function take_rows(value, rows, axis)
  local chosen = core.tensor(rows, "int64", "cpu")
  return state.map(value, function(x)
    return x.ndim > 0 and core.take(x, chosen:to(x.device), axis) or x
  end)
end

local function take_state(value, name, axis, rows)
  return state.map(value, function(x)
    if x.ndim > 0 and not axis then
      text.fail("the state '%s' has no batch axis, along which its rows could be picked", name)
    end
    return take_rows(x, rows, axis)
  end)
end

-- A model's input has its batch on the axis that is named as that of the tokens. Otherwise it comes first, unless
-- the model fixes that length and not the batch: then there is none.
local function batch_axis_of(module, name)
  local port = is_model(module) and module.inputs[name]
  local tokens = port and port.shape and module.inputs[M.token_input(module)].shape
  if not tokens or #tokens == 0 or #port.shape == 0 or type(tokens[0]) ~= "string" then
    return 0
  end
  for axis, length in pairs(port.shape) do
    if length ~= "?" and length == tokens[0] then
      return axis
    end
  end
  return type(port.shape[0]) == "string" and 0 or nil
end

--- Some rows of more inputs for a batch of `count`. One that has no entry for each row serves them all.
---@param module table
---@param extras table
---@param count integer
---@param rows integer[]
---@return table
function M.extras_for(module, extras, count, rows)
  local taken = {}
  for name, value in pairs(extras) do
    local axis = batch_axis_of(module, name)
    if is_model(module) then
      value = calls.as_input(module, name, value)
    end
    taken[name] = state.map(value, function(x)
      local has_rows = axis and x.ndim > axis and x.shape[axis] == count
      return has_rows and take_rows(x, rows, axis) or x
    end)
  end
  return taken
end

--- Goes on with those rows of the batch, which may repeat.
---@param rows integer[]
---@param regrouped boolean whether any place in the batch now serves another prompt
function Decoder:keep(rows, regrouped)
  self.module:apply_to_states(function(value, name, axis)
    return take_state(value, name, axis, rows)
  end)
  self.seen = self.seen and take_rows(self.seen, rows, 0)
  if regrouped then
    self.extras = M.extras_for(self.module, self.extras, self.batch, rows)
  end
  self.batch = #rows
end

--- What a stateful module holds, for so many prompts to go on from; nil if it holds nothing.
---@param module table
---@param count integer
---@return table?
function M.history(module, count)
  local entries, batch = tree.states(module), tree.own(module).states.batch
  if not batch or #entries == 0 then
    return nil
  elseif batch ~= count and batch ~= 1 then
    local message = "the decoder holds the states of %d rows, and got %s: give one for each, or disable_statefulness"
    text.fail(message, batch, text.count(count, "prompt"))
  end
  for _, entry in ipairs(entries) do
    entry.value = entry.states:peek(entry.name)
  end
  return { entries = entries, batch = batch }
end

--- Gives its module the states that those rows had. The states of a single row serve every prompt.
---@param history table
---@param rows integer[]
function M.go_on_from(history, rows)
  local picked = {}
  for i, row in ipairs(rows) do
    picked[i] = history.batch == 1 and 0 or row
  end
  for _, entry in ipairs(history.entries) do
    local value = entry.value
    if #rows ~= history.batch then
      value = take_state(value, entry.path, entry.states:batch_axis(entry.name), picked)
    end
    entry.states:set(entry.name, value, true)
  end
end

---@param module table which must be stateful
---@param extras table more inputs for every step
---@param weighs? boolean whether the logits will become probabilities
---@return table
function M.new(module, extras, weighs)
  local self = { module = module, extras = extras, weighs = weighs, batch = tree.own(module).states.batch }
  self.seen = #tree.states(module) == 0 and {} or nil
  return setmetatable(self, Decoder)
end

local function run_encoder(encoder, source, mask)
  if not is_model(encoder) then
    return run_module(encoder, source, mask, {}), {}
  end
  local inputs = { [encoder.inputs[1].name] = source }
  if encoder.inputs.attention_mask then
    inputs.attention_mask = mask
  elseif mask and mask:min() == 0 then
    text.fail("%s has no attention_mask, so it cannot pass over what the mask hides", encoder.path)
  end
  local outputs = encoder:run(inputs)
  return outputs[encoder.outputs[1].name], outputs
end

--- What the decoder takes from an encoder: its first result, under the name that Hugging Face's exports have,
--- and any others that it has inputs for, such as the keys and values that it attends to.
---@param encoder table
---@param decoder table
---@param source Tensor
---@param mask? Tensor
---@return table
function M.encode(encoder, decoder, source, mask)
  local hidden, outputs = run_encoder(encoder, source, mask)
  local offered = { encoder_hidden_states = hidden, encoder_attention_mask = mask }
  if not is_model(decoder) then
    return offered
  end
  for name, value in pairs(outputs) do
    offered[name], offered[name:gsub("^present", "past")] = value, value
  end
  local extras, states = {}, tree.own(decoder).states
  for _, port in ipairs(decoder.inputs) do
    if not states.slots[port.name] then
      extras[port.name] = offered[port.name]
    end
  end
  return next(extras) and extras or text.fail("%s takes nothing that the encoder gives", decoder.path)
end

return M
