-- An ONNX model.
local core = require("tshell.core")
local text = require("tshell.text")

local M = {}

-- The keys of a model's handle and facts, which its streams share, and of its states.
local PRIVATE, MANAGER = {}, {}

local Model = { __name = "model" }

---@class Model
local methods = {}

local function this(m)
  return text.own(m, Model, PRIVATE)
end

local function manage(m, like)
  local manager = require("tshell.onnx.stateful").new(m, like)
  function manager.move(device)
    m[PRIVATE].device = core.model_move(M.handle(m), device)
  end
  function manager.clone()
    local other = {}
    for key, value in next, m do
      other[key] = value
    end
    other.is_stream = true
    manage(setmetatable(other, Model), manager)
    return other
  end
  return rawset(m, MANAGER, manager)[MANAGER]
end

function Model.__module(m)
  return rawget(m, MANAGER) or manage(m)
end

-- Nil while the model is not stateful.
local function keeper(m)
  local manager = rawget(m, MANAGER)
  return manager and manager.states.batch and manager
end

local function names_of(ports)
  local names = {}
  for i, port in ipairs(ports) do
    names[i] = port.name
  end
  return names
end

local function value_number(m, name, role, declared)
  local handle = this(m).handle
  return core.model_find(handle, name)
    or text.fail(
      "%s: there is no %s '%s'%s (the %ss are: %s)",
      m.path,
      role,
      name,
      require("tshell.onnx.look.find").hint_for_value(m, name),
      role,
      text.shorten(table.concat(names_of(declared), ", "), 300)
    )
end

-- The model's own facts, once it knows of every operator that has been registered.
local function idle(m)
  local own, registry = this(m), package.loaded["tshell.onnx.registry"]
  if own.running then
    text.fail("%s: the model is in the middle of a run", m.path)
  end
  while registry and own.registered < #registry.entries and not own.closed do
    own.registered, own.supply = own.registered + 1, registry.supply
    core.model_supply(own.handle, table.unpack(registry.entries[own.registered]))
    rawset(m, "nodes", nil)
    own.graphs = {}
  end
  return own
end

local function as_input(m, name, value)
  local port = m.inputs[name] or m.optional_inputs[name]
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

local Running = {
  __close = function(own)
    own.running = false
  end,
}

local function run_with_hooks(m, names, values, wanted)
  local inputs = {}
  for i, name in ipairs(names) do
    inputs[name] = values[i]
  end
  return require("tshell.onnx.debug.hooks").run(m, inputs, wanted)
end

-- The rest of its arguments are the engine's: observe, inside and time.
local function run(m, names, values, wanted, ...)
  local own, fed, tensors, results = idle(m), {}, {}, {}
  for i, name in ipairs(names) do
    fed[i], tensors[i] = value_number(m, name, "input", m.inputs), as_input(m, name, values[i])
  end
  for i, name in ipairs(wanted) do
    results[i] = value_number(m, name, "output", m.outputs)
  end
  if own.hooks and select("#", ...) == 0 then
    return run_with_hooks(m, names, values, wanted)
  end
  local _ <close> = own
  own.running = true
  return core.model_run(own.handle, fed, tensors, results, own.supply, ...)
end

local function run_by_name(m, inputs, wanted, ...)
  local names, values, results = {}, {}, {}
  for name, value in pairs(inputs) do
    names[#names + 1], values[#names + 1] = name, value
  end
  local list = { run(m, names, values, wanted, ...) }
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
  local names = type(outputs) == "table" and outputs or { outputs }
  for _, name in ipairs(names) do
    if type(name) ~= "string" or name:find("[*?^$%%]") then
      return require("tshell.onnx.look.find").values(m, names)
    end
  end
  return names
end

--- Runs the model by `runner(m, inputs, wanted)`, and moves its states on.
---@param m table
---@param inputs any
---@param outputs? string|string[]
---@param runner function
---@return table
function M.call(m, inputs, outputs, runner)
  local own, manager = this(m), keeper(m)
  local wanted = outputs and spelt_out(m, outputs) or manager and manager.outputs or own.output_names
  inputs = named_inputs(m, inputs)
  return manager and manager:run(inputs, wanted, runner) or runner(m, inputs, wanted)
end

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
  return run_by_name(m, M.with_states(m, inputs), wanted, nil, false, time)
end

--- Runs the model on a table of name = tensor or a dataset, and gives such a table. Any inner value may be
--- fed, or asked for in `outputs`, and only what those need is computed. `m(a, b)` goes by position.
---@param inputs table
---@param options? table `outputs`, a list of names, or of patterns as for `m:find`
---@return table
---@usage m:run(inputs, {outputs = {"conv1"}}).conv1.shape --> (1, 16, 8, 8)
function methods:run(inputs, options)
  return M.call(self, inputs, options ~= nil and text.check_options(options, { "outputs" }).outputs or nil, run_by_name)
end

--- Declares that an output feeds an input at the next call. The usual pairs are found unasked. An empty
--- table says that no other input is a state.
---@param pair table `input`, `output`; `batch_axis` and `default`, unless the declared shape tells them
---@return table
---@usage m:register_state({})
function methods:register_state(pair)
  this(self)
  Model.__module(self):register(pair)
  return self
end

--- Plausible inputs, as name = value: masks of ones, valid ids, empty caches, and otherwise the same
--- noise each time. `sizes` sets lengths by the model's names for them, by "INPUT:AXIS", or as `batch`.
---@param sizes? table
---@return table
---@usage m:example_inputs({batch = 4}).images.shape --> (4, 8, 8)
function methods:example_inputs(sizes)
  this(self)
  return require("tshell.onnx.example").inputs(self, sizes or {})
end

--- The graph as text, or a part of it: the `nodes` that `m:find` would give and those `around` them by so
--- many steps, or what lies between `inputs` and `outputs`.
---@param format? string "dot" (the default) or "json"
---@param part? table
---@return string
---@usage m:graph("dot")
function methods:graph(format, part)
  idle(self)
  local graph = require("tshell.onnx.graph")
  return text.choose("the format", format or "dot", graph.FORMATS)(
    graph.describe(self, nil, part and graph.part(self, part))
  )
end

--- What the optimiser makes of the model: its steps, in order. Each has its `nodes`, their operators
--- joined as `op`, and says whether its weights are `packed`, its result is `remembered` until a shape
--- changes, or it is `chained` into the next elementwise step.
---@return table[]
---@usage m:plan()
function methods:plan()
  local own = idle(self)
  local function numbers(names)
    local list = {}
    for i, name in ipairs(names) do
      list[i] = core.model_find(own.handle, name)
    end
    return list
  end
  local steps = core.model_plan(own.handle, numbers(own.input_names), numbers(own.output_names))
  for _, step in ipairs(steps) do
    step.op = M.operators_of(step.nodes)
  end
  return steps
end

--- Moves the model, and gives it back. Its weights go to a card at its first run there, and stay.
---@param device string
---@return table
---@usage m:to("cpu")
function methods:to(device)
  this(self).device = core.model_move(idle(self).handle, device)
  return rawget(self, MANAGER) and require("tshell.nn.module").to(self, device) or self
end

--- Frees the model's weights and plans. Tensors taken from it stay usable. A stream frees only its states.
---@usage m:close()
function methods:close()
  local own = idle(self)
  if self.is_stream then
    self:disable_statefulness()
    return
  end
  own.closed = true
  core.close(own.handle)
end

local fields = {}

function fields.nodes(own)
  return core.model_nodes(own.handle)
end

-- Each weight is read when it is named.
function fields.weights(own)
  local function get(_, name)
    return own.weights[name] and core.model_weight(own.handle, name)
  end
  local function all()
    local names, at = text.sorted_keys(own.weights), 0
    return function()
      at = at + 1
      return names[at], get(nil, names[at])
    end
  end
  local function listing()
    local rows = {}
    for i, name in ipairs(text.sorted_keys(own.weights)) do
      rows[i] = { text.printable(name), own.weights[name].dtype, tostring(own.weights[name].shape) }
    end
    return rows[1] and table.concat(text.columns(rows, ""), "\n") or "no weights"
  end
  return setmetatable({}, { __index = get, __pairs = all, __tostring = listing, __names = function()
    return text.sorted_keys(own.weights)
  end })
end

local properties = {}

function properties.unsupported(m)
  return text.sorted_keys(core.model_unsupported(idle(m).handle))
end

function properties.device(m)
  return this(m).device == "cpu" and core.leased_device() or this(m).device
end

function properties.is_stateful(m)
  return keeper(m) and true or false
end

function properties.state_pairs(m)
  local list = {}
  for i, pair in ipairs(Model.__module(m).pairs) do
    list[i] = { input = pair.input, output = pair.output, batch_axis = pair.batch_axis or nil, doubt = pair.doubt }
  end
  return list
end

function Model.__index(m, key)
  if methods[key] or properties[key] then
    return methods[key] or properties[key](m)
  elseif fields[key] then
    return rawset(m, key, fields[key](this(m)))[key]
  elseif keeper(m) and keeper(m).states.slots[key] then
    return keeper(m).states:get(key)
  end
  return require("tshell.nn.module")[key] or require("tshell.onnx.tools")[key]
end

function Model.__newindex(m, key, value)
  local states = Model.__module(m).states
  if properties[key] or states.slots[key] and not states.batch then
    text.fail("%s: '%s' cannot be set%s", m.path, key, properties[key] and "" or " before enable_statefulness")
  elseif states.slots[key] then
    return states:set(key, core.tensor(value))
  end
  rawset(m, key, value)
end

local function by_position(m, names, ...)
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

-- Switched off, it takes all its declared inputs; or like any module it starts from its defaults.
function Model.__call(m, ...)
  local own, manager, count = this(m), keeper(m), select("#", ...)
  if manager then
    return call_with_states(manager, by_position(m, manager.inputs, ...))
  elseif count == #own.input_names then
    return run(m, own.input_names, { ... }, own.output_names)
  end
  manager = Model.__module(m)
  local inputs = by_position(m, count == #manager.inputs and manager.inputs or own.input_names, ...)
  if not manager.has_warned then
    manager.has_warned = true
    core.notice(("%s is not stateful, so each call starts from its default states"):format(m.path))
  end
  local _ <close> = m:statefulness(manager:batch_of(inputs))
  return call_with_states(manager, inputs)
end

function Model.__tostring(m)
  return require("tshell.format.model")(m, this(m))
end

Model.__close = methods.close

-- A list of ports, which can also be asked for one by name.
local function port_list(ports, keep)
  local list, by_name = {}, {}
  for _, port in ipairs(ports) do
    if not keep or keep(port.name) then
      list[#list + 1], by_name[port.name] = port, port
    end
  end
  return setmetatable(list, { __index = by_name })
end

---@param path string
---@param options table
---@param bytes? Tensor its contents, if it is not a local file
---@param folder? string where the external weights of those lie
---@return table
function M.open(path, options, bytes, folder)
  local handle = core.model_open(path, options.optimize ~= false, bytes, folder)
  local own = setmetatable(core.model_facts(handle), Running)
  own.weights, own.registered = core.model_weight_facts(handle), 0
  own.optimize, own.graphs = options.optimize ~= false, {}
  local m = { [PRIVATE] = own, path = path, opset = own.opsets[""], opsets = own.opsets, producer = own.producer }
  m.metadata = own.metadata
  m.inputs = port_list(own.inputs, function(name)
    return not own.weights[name]
  end)
  m.optional_inputs = port_list(own.inputs, function(name)
    return own.weights[name]
  end)
  m.outputs = port_list(own.outputs)
  own.handle, own.input_names, own.output_names = handle, names_of(m.inputs), names_of(m.outputs)
  setmetatable(m, Model)
  if options.fail_fast and #m.unsupported > 0 then
    text.fail("%s: unsupported operators: %s", path, text.printable(table.concat(m.unsupported, ", ")))
  end
  return m:to(options.device)
end

--- Opens a file that must be a model.
---@param path string
---@param optimize? boolean
---@return table
function M.require(path, optimize)
  local file <close> = require("tshell.io.source").new(path)
  if require("tshell.io.engines").for_reading(file).holds ~= "model" then
    text.fail("%s: that is a file of arrays, not a model", path)
  end
  return require("tshell.io.open").open(path, { optimize = optimize, engine = "onnx" })
end

--- Runs every node that can run, as the file has it, and calls `watcher:observe` after each.
---@param m table
---@param inputs table
---@param wanted string[]
---@param watcher table
---@param inside boolean also after the nodes of subgraphs and functions
---@return table
function M.watch(m, inputs, wanted, watcher, inside)
  return run_by_name(m, inputs, wanted, function(...)
    watcher:observe(...)
  end, inside)
end

--- "Conv+Relu"
---@param nodes table[]
---@return string
function M.operators_of(nodes)
  local ops = {}
  for i, node in ipairs(nodes) do
    ops[i] = node.op
  end
  return table.concat(ops, "+")
end

--- What the model keeps to itself. That can be read during a run, but for `idle` there must be none.
---@param m table
---@return table
function M.own(m)
  return this(m).running and this(m) or idle(m)
end

M.idle, M.as_input = idle, as_input

---@param m table
---@return userdata
function M.handle(m)
  return idle(m).handle
end

---@param m table
---@return table
function M.weight_facts(m)
  return this(m).weights
end

---@param value any
---@return boolean
function M.is_model(value)
  return getmetatable(value) == Model
end

return M
