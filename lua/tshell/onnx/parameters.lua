-- A model's weights as parameters.
--
-- The engine's weights never change: they are mapped from the file, folded and packed. So a weight that is to be
-- trained is first `taken`: it gets a tensor of its own, which an optimiser writes to. A run that is differentiated is
-- fed those tensors, and goes node by node through the model as it was opened. Any other use of the model first calls
-- `refresh`, which makes the engine's model again if one of them has been written to. So saving, debugging and the
-- optimiser know nothing of training.
local batch_statistics = require("tshell.nn.batch_statistics")
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local learnt = require("tshell.onnx.learnt")
local private = require("tshell.onnx.private")
local tapes = require("tshell.grad.tape")
local text = require("tshell.base.text")
local training_mode = require("tshell.onnx.write.training_mode")

local M = {}

-- In a model with adapters, only those are trained. Any other goes on as the model that it was made from.
local function first_frozen(own, training)
  local frozen = {}
  for _, name in ipairs(training.keys) do
    training.has_adapters = training.has_adapters or learnt.is_adapter(name)
  end
  for _, name in ipairs(training.keys) do
    if training.has_adapters then
      frozen[name] = not learnt.is_adapter(name) or nil
    elseif own.frozen_before then
      frozen[name] = own.frozen_before[name]
    end
  end
  return frozen
end

local function twin_of(own)
  local twin = {}
  for key, value in pairs(own) do
    twin[key] = value
  end
  twin.hooks = nil
  twin.running = nil
  return private.attach({}, twin)
end

local function version_of(x)
  local _, storage, version = core.identity(x)
  return storage .. ":" .. version
end

local function refresh(own, training)
  local is_stale = false
  for name, x in pairs(training.taken) do
    local _ = x.device -- after a GPU function, asking brings it home
    is_stale = is_stale or version_of(x) ~= training.versions[name]
  end
  if not is_stale or own.closed then
    return
  end
  local _ <close> = core.untraced()
  local _ <close> = core.on_host()
  local graph = builder.from(training.opened)
  graph:keep_nodes(function(node)
    local name = node.outputs[1] or ""
    return not training.taken[name] and not training.transposes[name]
  end)
  for _, name in ipairs(text.sorted_keys(training.taken)) do
    graph:set_weight(name, core.tensor(training.taken[name], nil, "cpu"))
  end
  for _, name in ipairs(text.sorted_keys(training.transposes)) do
    graph:set_weight(name, core.copy(core.transpose(graph:constant(training.transposes[name]))))
  end
  private.adopt(own, graph:model())
  for name, x in pairs(training.taken) do
    training.versions[name] = version_of(x)
  end
end

local function training_of(m)
  local own = private.facts(m)
  if not own.training then
    local _ <close> = core.untraced()
    local training = learnt.survey(m)
    training.opened = twin_of(training.source)
    training.taken = {}
    training.versions = {}
    training.loaded = {}
    training.frozen = first_frozen(own, training)
    own.training = training
    function own.refresh()
      refresh(own, training)
    end
  end
  return own.training, own
end

-- A weight that is not aligned in its file would be copied for each run, and any would be sent to the card again.
local function loaded(training, own, name)
  local x = training.loaded[name] or training.constants[name]
  x = x or core.model_weight(private.facts(training.opened).handle, name)
  if x.device ~= own.device and own.device ~= "cpu" then
    x = core.to(x, own.device)
  end
  training.loaded[name] = x
  return x
end

local function take(training, own, name)
  local _ <close> = core.untraced()
  local x = training.taken[name]
  if not x then
    x = core.copy(loaded(training, own, name))
    training.loaded[name] = nil
    training.versions[name] = version_of(x)
    training.taken[name] = x
  end
  return x
end

--- The model's part of `tree.learnable`.
---@param m table
---@return table
function M.learnable(m)
  local training, own = training_of(m)
  while training.doubts[1] do
    core.notice(text.printable(("%s: %s"):format(m.path, table.remove(training.doubts, 1))))
  end
  local home = { keys = training.keys, statistics = training.statistics, frozen = training.frozen, is_model = true }
  function home.get(name)
    return take(training, own, name)
  end
  function home.is_taken(name)
    return training.taken[name] ~= nil
  end
  function home.is_added(name)
    local added = private.facts(training.opened).added
    return added ~= nil and added[name] == true
  end
  function home.as_opened(name)
    return training.constants[name] or core.model_weight(private.facts(training.opened).handle, name)
  end
  function home.every_name()
    local names = {}
    for _, named in ipairs({ private.facts(training.opened).weights, training.constants }) do
      for name in pairs(named) do
        names[name] = true
      end
    end
    return names
  end
  return home
end

--- Moves the weights that are being trained, after the model has moved.
---@param m table
function M.follow(m)
  local own = private.facts(m)
  if own.training then
    own.training.loaded = {}
    for name, x in pairs(own.training.taken) do
      own.training.taken[name] = core.to(x, own.device)
      own.training.versions[name] = version_of(own.training.taken[name])
    end
  end
end

local function is_any_tracked(values)
  for _, value in pairs(values) do
    if type(value) == "table" and is_any_tracked(value) then
      return true
    end
    for _, tape in ipairs(core.is_tensor(value) and tapes.open or {}) do
      if tape:find(value) then
        return true
      end
    end
  end
  return false
end

--- Whether a run on those inputs is being differentiated.
---@param m table
---@param values any[]
---@return boolean
function M.are_differentiated(m, values)
  local training = private.facts(m).training
  return tapes.open[1] ~= nil and (is_any_tracked(values) or training ~= nil and is_any_tracked(training.taken))
end

--- The model that such a run goes through.
---@param m table
---@return table
function M.as_opened(m)
  return training_of(m).opened
end

--- In training mode, the model that any run goes through if that mode makes a difference; and else nil.
---@param m table
---@return table?
function M.in_training_mode(m)
  if not private.is_training(m) then
    return nil
  end
  local training = training_of(m)
  if training.switched_on == nil then
    training.switched_on = training_mode.switched_on(training.opened, training.statistics[1] ~= nil)
  end
  return training.switched_on or nil
end

--- The tensors that such a run is fed for the model's parameters, by name.
---@param m table
---@return table<string, Tensor>
function M.as_fed(m)
  local training, own = training_of(m)
  local tensors = {}
  for _, name in ipairs(training.keys) do
    tensors[name] = training.taken[name] or loaded(training, own, name)
  end
  return tensors
end

local function follow_batch(training, own, node, attributes, x, scale, bias)
  local running_mean, running_variance = take(training, own, node.inputs[4]), take(training, own, node.inputs[5])
  local objection = batch_statistics.objection(x, #running_mean)
  if objection then
    error(objection, 0)
  end
  local mean, variance = batch_statistics.follow(x, running_mean, running_variance, 1 - attributes.momentum)
  return core.batch_norm(x, mean, variance, scale, bias, attributes.epsilon)
end

-- What runs the nodes that are written in Lua.
local function supplier(training, own, opened)
  if not training.statistics[1] then
    return opened.supply
  end
  return function(node, ...)
    if node.domain == training_mode.DOMAIN then
      return follow_batch(training, own, node, ...)
    end
    return opened.supply(node, ...)
  end
end

--- Runs it node by node. `fed` and `tensors` are the numbers and the values of its inputs, and get its weights too.
---@param m table
---@param through table what `as_opened` or `in_training_mode` gave
---@param fed integer[]
---@param tensors any[]
---@param results integer[]
function M.run_traced(m, through, fed, tensors, results)
  local training, own = training_of(m)
  if own.hooks then
    text.fail("%s: hooks cannot take part in a run that is differentiated or in training mode: remove them", m.path)
  elseif own.closed then
    text.fail("%s: the model has been closed", m.path)
  end
  local opened, is_fed = private.idle(through), {}
  for _, number in ipairs(fed) do
    is_fed[number] = true
  end
  for _, names in ipairs({ training.keys, training.statistics }) do
    for _, name in ipairs(names) do
      local number = core.model_find(opened.handle, name)
      if not is_fed[number] then
        table.insert(fed, number)
        table.insert(tensors, training.taken[name] or loaded(training, own, name))
      end
    end
  end
  if opened.device ~= own.device then
    opened.device = core.model_move(opened.handle, own.device)
  end
  local _ <close> = opened
  opened.running = true
  return core.model_run_traced(opened.handle, fed, tensors, results, supplier(training, own, opened))
end

return M
