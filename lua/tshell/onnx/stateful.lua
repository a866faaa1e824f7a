-- A model as a module: the inputs that are fed for its caller, and the outputs that are kept.
local core = require("tshell.core")
local helpers_of = require("tshell.onnx.helpers")
local pairs_of = require("tshell.onnx.pairs")
local private = require("tshell.onnx.private")
local state = require("tshell.nn.state")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

-- The state of a decoder that tells which of the tokens so far are not padding.
local MASK = "attention_mask"

-- The state that has those tokens, in a decoder that may have to see them again: see angles.lua.
local SEEN = "seen_tokens"

local Manager = {}
Manager.__index = Manager

-- Caches of a fixed length are written at an offset. Beside other states of a fixed size, the inputs that are
-- named as helpers need not count the earlier tokens, and are left to the caller.
local function find_helpers(m, has_pairs, grows)
  local tokens, helpers = helpers_of.find(m)
  if not grows then
    helpers = { offset = has_pairs and helpers.offset or nil }
  end
  return tokens, tokens and next(helpers) and helpers
end

local function unmanaged(ports, managed)
  local names = {}
  for _, port in ipairs(ports) do
    names[#names + 1] = not managed[port.name] and port.name or nil
  end
  return names
end

function Manager:add_states()
  local grows = false
  for _, pair in ipairs(self.pairs) do
    grows, self.managed[pair.input], self.managed[pair.output] = grows or pair.grows, true, true
    self.states:register(pair.input, not pair.doubt and function(batch)
      return pairs_of.initial(pair, batch or 1)
    end or nil, pair.batch_axis or false)
  end
  self.tokens, self.helpers = find_helpers(self.model, #self.pairs > 0, grows)
  for _, name in pairs(self.helpers or {}) do
    self.managed[name] = true
  end
  if self.helpers then
    self.states:register(MASK, function(batch)
      return ts.zeros({ batch or 1, 0 }, { dtype = "int64", device = "cpu" })
    end)
  end
  self.inputs, self.outputs = unmanaged(self.model.inputs, self.managed), unmanaged(self.model.outputs, self.managed)
end

--- Adds a pair, or replaces that of the same input. An empty table says that no other input is a state.
---@param given table
function Manager:register(given)
  if type(given) ~= "table" then
    text.fail("register_state: a model takes {input = NAME, output = NAME}, not %s", core.type_phrase(given))
  end
  local pair, at = next(given) and pairs_of.declared(self.model, given), #self.pairs + 1
  for i, other in ipairs(pair and self.pairs or {}) do
    at = other.input == pair.input and i or at
  end
  self.pairs[at], self.complete, self.managed = pair, self.complete or not pair, {}
  self:add_states()
end

function Manager:check_batch(batch)
  local path = self.model.path
  for _, pair in ipairs(self.pairs) do
    if pair.doubt then
      text.fail("%s: the state '%s' needs register_state, since %s", path, pair.input, pair.doubt)
    elseif pairs_of.misfit(pair, batch) then
      text.fail("%s: the state '%s': %s", path, pair.input, pairs_of.misfit(pair, batch))
    end
  end
  local input, output = pairs_of.suspect(self.model, self.managed)
  if input and not self.complete then
    local call = ('m:register_state{input = "%s", output = "%s"}'):format(input, output or "...")
    text.fail("%s: '%s' may be a state: if so, call %s; if not, m:register_state{}", path, input, call)
  end
end

-- Looking for switches takes the whole graph, so it waits until the model is made stateful.
function Manager:find_switches()
  if self.helpers and not self.switches then
    self.switches = require("tshell.onnx.angles").switches(self.model, self.tokens)
    if self.switches[1] then
      self.states:register(SEEN)
    end
  end
end

-- A mask that is given covers the new tokens, or all so far.
function Manager:advance_mask(given, tokens)
  local before, batch, count = self.states:peek(MASK):to("cpu"), tokens.shape[0], tokens.shape[1]
  local mask = given and core.tensor(given, "int64", "cpu")
    or ts.ones({ batch, count }, { dtype = "int64", device = "cpu" })
  if mask.shape == { batch, count } then
    return ts.concat({ before, mask }, 1)
  end
  return mask.shape == { batch, before.shape[1] + count } and mask
    or text.fail("%s: the mask %s covers neither %d new tokens nor all", self.model.path, mask.shape, count)
end

function Manager:check_padding(mask, past)
  if mask.size == 0 or past == mask.shape[1] or mask[(":, %d:"):format(past)]:min() > 0 then
    return
  end
  local is_at_end = past == 0 and not mask[":, 1:"]:greater(mask[":, :-1"]):any()
  if not is_at_end and require("tshell.onnx.rows").only_counts_tokens(self.model) then
    text.fail("%s: GroupQueryAttention takes padding only on the right, and only in the first call", self.model.path)
  end
end

function Manager:feed_helpers(inputs)
  local helpers, tokens = self.helpers, inputs[self.tokens]
  tokens = core.is_tensor(tokens) and tokens
    or core.tensor(tokens or text.fail("%s: input '%s' is missing", self.model.path, self.tokens))
  if tokens.ndim < 2 or tokens.shape[0] ~= self.states:peek(MASK).shape[0] then
    local batch = self.states:peek(MASK).shape[0]
    text.fail(
      "%s: '%s' must be (%d, tokens) to fit the states, not %s",
      self.model.path,
      self.tokens,
      batch,
      tokens.shape
    )
  end
  local mask = self:advance_mask(inputs[helpers.mask or MASK], tokens)
  local past = mask.shape[1] - tokens.shape[1]
  self:check_padding(mask, past)
  inputs[MASK] = self.model.inputs[MASK] and inputs[MASK]
  helpers_of.feed(self.model, helpers, inputs, mask, past)
  return mask
end

-- An encoder's caches come from the first call. Later ones give only placeholders for them.
local function is_settled(pair, value)
  return pair.grows and pair.input:find(".encoder.", 1, true) and value.size > 0
end

--- The inputs with the states among them, and the mask that a decoder will then have.
---@param given table name = value
---@return table
---@return Tensor?
function Manager:feed(given)
  local inputs = {}
  for name, value in pairs(given) do
    inputs[name] = value
  end
  local mask = self.helpers and self:feed_helpers(inputs)
  for _, pair in ipairs(self.pairs) do
    inputs[pair.input] = inputs[pair.input] or self.states:peek(pair.input)
  end
  return inputs, mask
end

-- All the tokens so far; and the inputs of a run on all of them, if the model now changes its angles.
function Manager:recall(given, mask)
  local new, old = core.tensor(given[self.tokens], nil, "cpu"), self.states:peek(SEEN)
  local seen = old and ts.concat({ old:to("cpu"), new }, 1) or new
  local past = mask.shape[1] - new.shape[1]
  if seen.shape[1] ~= mask.shape[1] then
    local message = "%s: its angles depend on the length, so the state '%s' must hold the %d tokens that it has seen"
    text.fail(message, self.model.path, SEEN, past)
  end
  return seen, require("tshell.onnx.angles").restart(self, given, seen, mask, past)
end

-- Of a result for the whole sequence, the part that a run on the new tokens would have given.
local function newest(value, total, count)
  if core.is_tensor(value) and value.ndim > 1 and value.shape[1] == total then
    return core.copy(value[(":, %d:"):format(total - count)])
  end
  return value
end

--- Runs the model with its states, and keeps the new ones. A state that is among the inputs is replaced.
---@param given table name = value
---@param wanted string[]
---@param run fun(m: table, inputs: table, wanted: string[]): table
---@return table
function Manager:run(given, wanted, run)
  local asked, renewed, states = table.move(wanted, 1, #wanted, 1, {}), {}, self.states
  local inputs, mask = self:feed(given)
  asked.purposes = table.move(wanted.purposes or {}, 1, #wanted, 1, {})
  for _, pair in ipairs(self.pairs) do
    if not is_settled(pair, inputs[pair.input]) then
      renewed[pair.input] = pair.output
      table.insert(asked, pair.output)
      asked.purposes[#asked] = pair.grows and "state" or nil
    end
  end
  local seen, whole
  if self.switches and self.switches[1] then
    seen, whole = self:recall(given, mask)
  end
  local all, results = run(self.model, whole or inputs, asked), {}
  local call <close> = state.begin()
  for input, output in pairs(renewed) do
    states:set(input, all[output], true) -- it may share memory with the state before it
  end
  if mask then
    states:set(MASK, mask)
  end
  if seen then
    states:set(SEEN, seen)
  end
  for _, name in ipairs(wanted) do
    if self.managed[name] then
      results[name] = core.copy(all[name])
    elseif whole then
      results[name] = newest(all[name], mask.shape[1], #core.tensor(given[self.tokens])[0])
    else
      results[name] = all[name]
    end
  end
  return call:succeed(results)
end

--- The batch that the inputs of a call have.
---@param inputs table
---@return integer
function Manager:batch_of(inputs)
  local port = self.model.inputs[self.inputs[1]]
  local x, pair = port and core.tensor(inputs[port.name]), self.pairs[1]
  local symbol = pair.batch_axis and pair.port.shape and pair.port.shape[pair.batch_axis]
  for axis, length in pairs(type(symbol) == "string" and port and port.shape or {}) do
    if length == symbol and axis < x.ndim then
      return x.shape[axis]
    end
  end
  return 1
end

local manage

local function stream_of(m, manager)
  local other = {}
  for key, value in next, m do
    other[key] = value
  end
  other[private.IS_STREAM] = true
  manage(setmetatable(other, private.Model), manager)
  return other
end

-- With `like`, it has the pairs of that one.
function manage(m, like)
  local self = { model = m, name = "ONNX model " .. text.printable(m.path), fields = {}, order = {}, managed = {} }
  self.states, self.complete = state.new(), like and like.complete
  self.pairs = like and table.move(like.pairs, 1, #like.pairs, 1, {}) or pairs_of.find(m)
  function self.check(batch)
    self:check_batch(batch)
    self:find_switches()
  end
  function self.move(device)
    private.facts(m).device = core.model_move(private.handle(m), device)
    require("tshell.onnx.parameters").follow(m)
  end
  function self.learnable()
    return require("tshell.onnx.parameters").learnable(m)
  end
  function self.clone()
    return stream_of(m, self)
  end
  setmetatable(self, Manager):add_states()
  rawset(m, private.MANAGER, self)
  return self
end

--- The manager of a model's states, which is what nn/tree.lua takes for a module.
---@param m table
---@return table
function M.of(m)
  return rawget(m, private.MANAGER) or manage(m)
end

return M
