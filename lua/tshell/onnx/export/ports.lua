-- A user's function as one from a list of tensors to another, with a port for each.
--
-- Tensors among its arguments and results are ports, also those in plain tables. So is each state of the stateful
-- modules that it calls, once going in and once coming out. The modules' own states stay as they are.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local private = require("tshell.onnx.private")
local state = require("tshell.nn.state")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")

local M = {}

local function ordered_keys(items)
  local keys = {}
  for key in pairs(items) do
    table.insert(keys, key)
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then
      return type(a) < type(b)
    end
    return a < b
  end)
  return keys
end

-- A copy of the value with what `change(tensor, key)` gives in place of each tensor.
local function map_tensors(value, change, key)
  if core.is_tensor(value) then
    return change(value, type(key) == "string" and key or nil)
  elseif not kinds.is_plain(value) then
    return value
  end
  local copy, has_changed = {}, false
  for _, inner in ipairs(ordered_keys(value)) do
    copy[inner] = map_tensors(value[inner], change, inner)
    has_changed = has_changed or not rawequal(copy[inner], value[inner])
  end
  return has_changed and copy or value
end

local function ports_in(values, stem)
  local ports = {}
  map_tensors(values, function(x, key)
    table.insert(ports, { name = key or ("%s_%d"):format(stem, #ports), tensor = x, symbols = {} })
    return x
  end)
  return ports
end

local function require_tensors(results, place)
  for key, item in pairs(results) do
    if kinds.is_plain(item) then
      require_tensors(item, place or key)
    elseif not core.is_tensor(item) then
      text.fail("result %s is %s, and a model gives only tensors", place or key, core.type_phrase(item))
    end
  end
end

-- The modules that `f` is, or has as upvalues or uses as globals, each with the prefix of its names.
local function modules_near(f)
  if type(f) ~= "function" then
    return tree.is_module(f) and { { module = f, prefix = "" } } or {}
  end
  local found = {}
  local function add(name, value)
    if type(name) == "string" and tree.is_module(value) and not private.is_model(value) then
      table.insert(found, { module = value, prefix = name .. "." })
    end
  end
  for i = 1, debug.getinfo(f, "u").nups do
    local name, value = debug.getupvalue(f, i)
    if name == "_ENV" and type(value) == "table" then
      for global, item in next, value do
        add(global, item)
      end
    end
    add(name, value)
  end
  table.sort(found, function(a, b)
    return a.prefix < b.prefix
  end)
  return found
end

local Signature = {}
Signature.__index = Signature

-- Leaves every state as it was, and gives the results, the states that it set, and the set of all that it touched.
function Signature:call_plain(tensors)
  local at = 0
  local arguments = map_tensors(self.arguments, function()
    at = at + 1
    return tensors[at]
  end)
  local call <close> = state.begin()
  for i, entry in ipairs(self.states) do
    entry.states:set(entry.name, tensors[at + i])
  end
  local results = { self.f(table.unpack(arguments, 1, self.arguments.n)) }
  if results[1] == nil then
    text.fail("the function returns nothing")
  end
  require_tensors(results)
  local after = {}
  for states in pairs(call.undo) do
    after[states] = {}
    for _, name in ipairs(states.names) do
      after[states][name] = states:peek(name)
    end
  end
  return ports_in(results, "output"), after
end

--- From a tensor for each input to one for each output. The first call makes the output ports.
function Signature:call(tensors)
  local ports, after = self:call_plain(tensors)
  local results = {}
  for i, port in ipairs(ports) do
    results[i] = port.tensor
    port.tensor = nil
  end
  for _, entry in ipairs(self.states) do
    table.insert(results, after[entry.states][entry.name])
    table.insert(ports, { name = entry.output, symbols = {} })
  end
  self.outputs = self.outputs or ports
  return results
end

-- One that grows along an axis is a cache, and is named as caches are.
function Signature:add_state(entry, new)
  local old = entry.states:peek(entry.name)
  if old == nil and new == nil then
    return
  elseif not core.is_tensor(old) or not core.is_tensor(new) or old.ndim ~= new.ndim then
    text.fail("the state '%s' must be a tensor of one rank before and after a call, to be a pair of ports", entry.path)
  end
  local port = { name = "state_" .. entry.path, tensor = old, symbols = {}, states = entry.states, key = entry.name }
  entry.output = port.name .. "_out"
  for axis, length in pairs(old.shape) do
    if new.shape[axis] ~= length then
      port.name = "past_" .. entry.path
      entry.output = "present_" .. entry.path
      port.symbols[axis] = "past_length"
      if self.past_length and self.past_length ~= length then
        port.symbols[axis] = port.name .. "_length"
      end
      self.past_length = self.past_length or length
    end
  end
  table.insert(self.states, entry)
  table.insert(self.inputs, port)
end

function Signature:find_states(modules)
  local tensors, entries, named = {}, {}, {}
  for i, port in ipairs(self.inputs) do
    tensors[i] = core.copy(port.tensor)
  end
  local ran, _, after = core.try(self.call_plain, self, tensors)
  if not ran then
    return -- it will fail again when it is recorded, which tells more
  end
  for _, near in ipairs(modules) do
    for _, entry in ipairs(tree.states(near.module)) do
      named[entry.states] = named[entry.states] or near.prefix .. entry.path:sub(1, -#entry.name - 1)
    end
  end
  for states in pairs(after) do
    for _, name in ipairs(states.batch and states.names or {}) do
      table.insert(entries, { states = states, name = name, path = (named[states] or "") .. name })
    end
  end
  table.sort(entries, function(a, b)
    return a.path < b.path
  end)
  for i, entry in ipairs(entries) do
    if i > 1 and entries[i - 1].path == entry.path then
      text.fail("two states are called '%s': put their modules into one, or into locals of the function", entry.path)
    end
    self:add_state(entry, after[entry.states][entry.name])
  end
end

local function rename(ports, names, kind)
  if names ~= nil and type(names) ~= "table" then
    names = { names }
  end
  if names and #names > #ports then
    text.fail("%s has %s, and the model only %d", kind, text.count(#names, "name"), #ports)
  end
  for i, name in ipairs(names or {}) do
    if type(name) ~= "string" or name == "" then
      text.fail("%s must be a list of names, and has %s", kind, core.type_phrase(name))
    end
    ports[i].name = name
  end
end

local function set_symbols(port, axes, rank)
  if not kinds.is_plain(axes) then
    text.fail('dynamic: for \'%s\' give a table such as {[0] = "batch"}, not %s', port.name, core.type_phrase(axes))
  end
  for axis, symbol in pairs(axes) do
    if math.type(axis) ~= "integer" or axis < -rank or axis >= rank then
      text.fail("dynamic: '%s' has rank %d, and no axis %s", port.name, rank, axis)
    elseif type(symbol) ~= "string" or not symbol:find("%a") then
      text.fail("dynamic: axis %d of '%s' needs a name, not %s", axis, port.name, core.type_phrase(symbol))
    end
    port.symbols[axis % rank] = symbol
  end
end

-- States have the batch of the first input whose first axis is free.
function Signature:free_batch_of_states()
  local first = self.inputs[1]
  for _, port in ipairs(first and first.symbols[0] and self.inputs or {}) do
    local axis = port.states and port.states:batch_axis(port.key)
    if axis and not port.symbols[axis] and port.tensor.shape[axis] == first.tensor.shape[0] then
      port.symbols[axis] = first.symbols[0]
    end
  end
end

--- Gives the outputs their names and free axes, once a call has shown them.
function Signature:name_outputs(results)
  local known = {}
  rename(self.outputs, self.options.outputs, "outputs")
  for i, port in ipairs(self.outputs) do
    set_symbols(port, self.dynamic[port.name] or {}, results[i].ndim)
  end
  for _, ports in ipairs({ self.inputs, self.outputs }) do
    for _, port in ipairs(ports) do
      if known[port.name] then
        text.fail("two ports are called '%s'", port.name)
      end
      known[port.name] = true
    end
  end
  self:require_known(known)
end

function Signature:require_known(known)
  for name in pairs(self.dynamic) do
    if not known[name] then
      local names = text.sorted_keys(known)
      text.fail("dynamic: no input or output is called '%s' (they are: %s)", name, table.concat(names, ", "))
    end
  end
end

-- Gives by identity the names of tensors; as `parameters` the set of those that can be trained; and as `frozen` the set
-- of those that are not to be for now.
local function name_weights(modules, given)
  local names = { frozen = {}, parameters = tree.parameter_identities() }
  for name, x in pairs(given or {}) do
    if not core.is_tensor(x) or type(name) ~= "string" then
      text.fail("weights must be a table of name = tensor")
    end
    local key = core.identity(x)
    names.parameters[key] = true
    names[key] = names[key] and names[key] < name and names[key] or name
  end
  for _, near in ipairs(modules) do
    for _, entry in ipairs(tree.parameters(near.module)) do
      local key = core.identity(entry.value)
      names[key] = names[key] or near.prefix .. entry.path
    end
    for _, node in ipairs(tree.nodes(near.module)) do
      for _, key in ipairs(node.own.learnable and {} or text.sorted_keys(node.own.frozen)) do
        if node.own.frozen[key] and core.is_tensor(node.own.fields[key]) then
          names.frozen[core.identity(node.own.fields[key])] = true
        end
      end
    end
  end
  return names
end

--- It has the ports of its `inputs`, and the `weight_names` of tensors by their identity.
---@param f function|table
---@param arguments table a list, with its length as `n`
---@param options table
---@return table
function M.signature(f, arguments, options)
  local self = setmetatable({ f = f, options = options, states = {}, dynamic = options.dynamic or {} }, Signature)
  if not kinds.is_plain(self.dynamic) then
    text.fail('dynamic is a table such as {image = {[0] = "batch"}}, not %s', core.type_phrase(self.dynamic))
  end
  self.arguments = table.move(arguments, 1, arguments.n or #arguments, 1, { n = arguments.n or #arguments })
  self.inputs = ports_in(self.arguments, "input")
  local modules = modules_near(f)
  self.weight_names = name_weights(modules, options.weights)
  self:find_states(modules)
  rename(self.inputs, options.inputs, "inputs")
  for _, port in ipairs(self.inputs) do
    set_symbols(port, self.dynamic[port.name] or {}, port.tensor.ndim)
  end
  self:free_batch_of_states()
  return self
end

return M
