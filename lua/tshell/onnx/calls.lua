-- Calling a model: from a user's inputs to the engine's run, by way of its states and its hooks.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local naming = require("tshell.onnx.naming")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

local facts, idle, keeper = private.facts, private.idle, private.keeper

local function value_number(m, name, role, declared)
  local handle = facts(m).handle
  return core.model_find(handle, name)
    or text.fail(
      "%s: there is no %s '%s'%s (the %ss are: %s)",
      m.path,
      role,
      name,
      require("tshell.onnx.look.find").hint_for_value(m, name),
      role,
      text.shorten(table.concat(naming.of(declared), ", "), 300)
    )
end

--- A user's value as the engine takes it for that input.
---@param m table
---@param name string
---@param value any
---@return any
function M.as_input(m, name, value)
  local port = facts(m).input_ports[name]
  if port and port.element or type(value) == "table" then
    value = require("tshell.onnx.values").for_port(value, port)
  end
  if type(value) == "function" or type(value) == "nil" then
    text.fail(
      "%s: input '%s' must be %s, not %s",
      m.path,
      name,
      port and port.type or "a tensor",
      core.type_phrase(value)
    )
  end
  return value
end

local function run_with_hooks(m, names, values, wanted)
  local inputs = {}
  for i, name in ipairs(names) do
    inputs[name] = values[i]
  end
  return facts(m).run_with_hooks(m, inputs, wanted)
end

-- The numbers of the inputs, their tensors, and the numbers of the outputs.
local function numbered(m, names, values, wanted)
  local own, fed, tensors, results = facts(m), {}, {}, {}
  for i, name in ipairs(names) do
    fed[i] = value_number(m, name, "input", own.fields.inputs)
    tensors[i] = M.as_input(m, name, values[i])
  end
  for i, name in ipairs(wanted) do
    results[i] = value_number(m, name, "output", own.outputs)
  end
  return fed, tensors, results
end

local run

-- Tracers hear of the whole run as one operation.
local function run_traced(m, names, values, wanted)
  if facts(m).hooks then
    text.fail("%s: a model with hooks cannot be part of another", m.path)
  end
  local inputs = {}
  for i, name in ipairs(names) do
    if type(values[i]) == "table" and m.inputs[name] and m.inputs[name].kind ~= "tensor" then
      text.fail("%s: only tensors can be traced into a model, and '%s' is none", m.path, name)
    end
    inputs[i] = core.is_tensor(values[i]) and values[i] or core.tensor(M.as_input(m, name, values[i]))
  end
  local results
  do
    local _ <close> = core.untraced()
    results = { run(m, names, inputs, table.move(wanted, 1, #wanted, 1, {})) } -- whole, for no purpose
  end
  local tensors = {}
  for i = 1, #wanted do
    tensors[i] = core.is_tensor(results[i]) and results[i]
    if not tensors[i] then
      local message = "%s: '%s' is no tensor, so cannot be traced: ask for others, with m:run(inputs, {outputs = ...})"
      text.fail(message, m.path, wanted[i])
    end
  end
  local settings = { model = m, inputs = names, outputs = wanted }
  core.announce({ name = "model", inputs = inputs, results = tensors, settings = settings })
  return table.unpack(results)
end

-- With `aside`, no hooks are called, and its `time` is called after each step. `wanted.purposes` may say of
-- a result, by its place, that it is a "state", or that only its "last_row" will be read.
function run(m, names, values, wanted, aside)
  local parameters = (core.is_tracing() or private.is_training(m)) and require("tshell.onnx.parameters")
  local through = parameters and not aside and parameters.in_training_mode(m)
  if not through and parameters and parameters.are_differentiated(m, values) then
    through = parameters.as_opened(m)
  end
  if through then
    return parameters.run_traced(m, through, numbered(through, names, values, wanted))
  elseif core.is_tracing() then
    return run_traced(m, names, values, wanted)
  end
  local own = idle(m)
  local fed, tensors, results = numbered(m, names, values, wanted)
  if own.hooks and not aside then
    return run_with_hooks(m, names, values, wanted)
  end
  local _ <close> = own
  own.running = true
  return core.model_run(own.handle, fed, tensors, results, own.supply, aside and aside.time, wanted.purposes)
end

local function run_by_name(m, inputs, wanted, aside)
  local names, values, results = {}, {}, {}
  for name in pairs(inputs) do
    table.insert(names, name)
  end
  if core.is_tracing() then
    table.sort(names) -- so that one recording is like the next
  end
  for i, name in ipairs(names) do
    values[i] = inputs[name]
  end
  local list = { run(m, names, values, wanted, aside) }
  for i, name in ipairs(wanted) do
    results[name] = list[i]
  end
  return results
end

local function named_inputs(m, inputs)
  if type(inputs) ~= "table" and inputs ~= nil or rawlen(inputs or {}) > 0 then
    text.fail("%s: run takes a table of name = tensor; m(a, b) goes by position", m.path)
  end
  return getmetatable(inputs) and require("tshell.onnx.values").inputs_from(m, inputs) or inputs or {}
end

local function spelt_out(m, outputs)
  local names = naming.list(outputs)
  for _, name in ipairs(names) do
    if type(name) ~= "string" or name:find("[*?^$%%]") then
      return require("tshell.onnx.look.find").values(m, names)
    end
  end
  return names
end

-- Until the result is closed, a model that is not stateful has its default states.
local function default_states(m, inputs)
  local manager = private.manager(m)
  if not manager.has_warned then
    manager.has_warned = true
    core.notice(("%s is not stateful, so each call starts from its default states"):format(m.path))
  end
  return m:statefulness(manager:batch_of(inputs))
end

local function has_any(set, names)
  for _, name in ipairs(names) do
    if set[name] ~= nil then
      return true
    end
  end
  return false
end

local function has_all(set, names)
  for _, name in ipairs(names) do
    if set[name] == nil then
      return false
    end
  end
  return true
end

-- A run from or to inner values alone may well need no states.
local function lacks_only_states(m, inputs, wanted)
  if has_all(inputs, facts(m).input_names) or not has_any(m.outputs, wanted) then
    return false
  end
  for name in pairs(inputs) do
    if not facts(m).input_ports[name] then
      return false
    end
  end
  local manager = private.manager(m)
  for _, pair in ipairs(manager.pairs) do
    if pair.doubt or inputs[pair.input] ~= nil then
      return false
    end
  end
  return manager.pairs[1] ~= nil and has_all(inputs, manager.inputs)
end

--- Runs the model and moves its states on. `runner(m, inputs, wanted)` takes the place of a plain run.
---@param m table
---@param inputs any
---@param outputs? string|string[]
---@param runner? function
---@return table
function M.by_name(m, inputs, outputs, runner)
  local own, manager = facts(m), keeper(m)
  local wanted = own.output_names
  if outputs then
    wanted = spelt_out(m, outputs)
  elseif manager then
    wanted = manager.outputs
  end
  inputs, runner = named_inputs(m, inputs), runner or run_by_name
  if manager then
    return manager:run(inputs, wanted, runner)
  elseif lacks_only_states(m, inputs, wanted) then
    local _ <close> = default_states(m, inputs)
    return keeper(m):run(inputs, wanted, runner)
  end
  return runner(m, inputs, wanted)
end

--- The same for one output (batch, tokens, features), of which all but the last token may be left out.
---@param m table
---@param inputs table
---@param output string
---@return Tensor
function M.last_row(m, inputs, output)
  local manager, wanted = keeper(m), { output, purposes = { "last_row" } }
  if manager then
    return manager:run(inputs, wanted, run_by_name)[output]
  end
  return run_by_name(m, inputs, wanted)[output]
end

--- A run on just these inputs, whether or not the model is stateful.
M.stateless = run_by_name

--- The inputs as name = value, with those that a stateful model feeds itself.
---@param m table
---@param inputs any
---@return table
function M.with_states(m, inputs)
  inputs = named_inputs(m, inputs)
  return keeper(m) and keeper(m):feed(inputs) or inputs
end

--- A run that calls no hooks, and leaves the states as they are. `time` is called after each step.
---@param m table
---@param inputs any
---@param wanted string[]
---@param time? function
---@return table
function M.run_aside(m, inputs, wanted, time)
  return run_by_name(m, M.with_states(m, inputs), wanted, { time = time })
end

local function named_by_position(m, names, ...)
  local inputs = {}
  if select("#", ...) ~= #names then
    local takes = text.count(#names, "input")
    text.fail("%s: takes %s (%s), but got %d", m.path, takes, table.concat(names, ", "), select("#", ...))
  end
  for i, name in ipairs(names) do
    inputs[name] = select(i, ...)
  end
  return inputs
end

local function call_with_states(manager, inputs)
  local named, results = manager:run(inputs, manager.outputs, run_by_name), {}
  for i, name in ipairs(manager.outputs) do
    results[i] = named[name]
  end
  return table.unpack(results, 1, #manager.outputs)
end

-- A model that takes a map may get a table of names in earnest.
local function is_table_of_inputs(m, value)
  return kinds.is_plain(value) and has_any(value, facts(m).input_names) and m.inputs[1].kind == "tensor"
end

--- `m(a, b)`. Switched off, it takes all its declared inputs; or like any module it starts from its defaults.
---@param m table
function M.by_position(m, ...)
  local own, manager, count = facts(m), keeper(m), select("#", ...)
  if count == 1 and is_table_of_inputs(m, ...) then
    text.fail("%s: a call takes its inputs by position: to give them by name, call m:run{...}", m.path)
  elseif manager then
    return call_with_states(manager, named_by_position(m, manager.inputs, ...))
  elseif count == #own.input_names then
    return run(m, own.input_names, { ... }, own.output_names)
  end
  manager = private.manager(m)
  local inputs = named_by_position(m, count == #manager.inputs and manager.inputs or own.input_names, ...)
  local _ <close> = default_states(m, inputs)
  return call_with_states(manager, inputs)
end

return M
