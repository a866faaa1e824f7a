-- The base of all modules: a tree of children, and states that are kept only while it is stateful.
--
-- An instance is an empty proxy, so that every assignment is seen. Its fields, children and states
-- lie in a private table.
local core = require("tshell.core")
local state = require("tshell.nn.state")
local text = require("tshell.text")
local fail = text.fail

local PRIVATE = {}

---@class Module
local Module = {}

---@class ts.nn
local M = {}

local function private(module)
  local own = type(module) == "table" and rawget(module, PRIVATE)
  return own or fail("expected a module, not %s: methods are called with a colon", core.type_phrase(module))
end

local function is_module(value)
  return type(value) == "table" and rawget(value, PRIVATE) ~= nil
end

-- The tree in order, as {prefix, private table, depth}. A shared child comes once.
local function tree(module)
  local nodes, seen = {}, {}
  local function visit(own, prefix, depth)
    if not seen[own] then
      seen[own] = true
      table.insert(nodes, { prefix = prefix, own = own, states = own.states, depth = depth })
      for _, name in ipairs(own.children) do
        visit(private(own.fields[name]), prefix .. tostring(name) .. ".", depth + 1)
      end
    end
  end
  visit(private(module), "", 0)
  return nodes
end

-- Each state of the tree, as {path, states, name}.
local function all_states(module)
  local list = {}
  for _, node in ipairs(tree(module)) do
    for _, name in ipairs(node.states.names) do
      table.insert(list, { path = node.prefix .. name, states = node.states, name = name })
    end
  end
  return list
end

local function switch(module, batch)
  for _, node in ipairs(tree(module)) do
    node.states.batch = batch
    node.states:reset()
  end
  return module
end

--- Declares a state, which is then read and assigned as `self[name]`.
---@param name string
---@param default? Tensor copied; may be nil
function Module:register_state(name, default)
  local own = private(self)
  if type(name) ~= "string" or own.fields[name] ~= nil or own.class[name] or name == "is_stateful" then
    fail("register_state: '%s' cannot name a state of %s", name, own.name)
  end
  own.states:register(name, default ~= nil and core.tensor(default) or nil)
end

--- Makes the whole tree keep its states from call to call. Each default gains a leading batch axis.
---@param batch? integer 1 by default
function Module:enable_statefulness(batch)
  local size = type(batch or 1) == "number" and math.tointeger(batch or 1)
  if not size or size < 1 then
    fail("enable_statefulness: the batch size must be a positive integer, not %s", core.type_phrase(batch))
  end
  return switch(self, size)
end

--- Puts the tree back to its defaults. Each call then starts from those, and keeps nothing.
function Module:disable_statefulness()
  return switch(self, nil)
end

--- Enables statefulness until the result is closed, which restores the mode and the states.
---@param batch? integer
function Module:statefulness(batch)
  local found = {}
  for _, node in ipairs(tree(self)) do
    found[node.states] = { batch = node.states.batch, slots = node.states:borrow() }
  end
  self:enable_statefulness(batch)
  local function restore()
    for states, before in pairs(found) do
      states.batch = before.batch
      states:reset()
      for name, slot in pairs(before.slots) do
        states:set(name, slot.value, true)
      end
    end
  end
  return setmetatable({}, { __name = "scope", __close = restore })
end

--- Sets every state of the tree to its default, and leaves the mode as it is.
function Module:reset_states()
  for _, node in ipairs(tree(self)) do
    node.states:reset()
  end
  return self
end

local function moved(value, device)
  local can_move = core.is_tensor(value) or require("tshell.onnx.model").is_model(value)
  return can_move and value:to(device) or value
end

--- Moves the tensors, models and states of the whole tree to a device, and gives the module back.
---@param device string
function Module:to(device)
  for _, node in ipairs(tree(self)) do
    for _, values in ipairs({ node.own.fields, node.states.defaults }) do
      for name, value in pairs(values) do
        values[name] = moved(value, device)
      end
    end
    for name, slot in pairs(node.states.slots) do
      node.states:set(name, moved(slot.value, device), slot.borrowed)
    end
  end
  return self
end

--- Iterates over names and values: the module's own states, then its children's as "child.name".
function Module:states()
  local list, at = all_states(self), 0
  return function()
    at = at + 1
    if list[at] then
      return list[at].path, list[at].states:get(list[at].name)
    end
  end
end

--- Replaces each state that is not nil by `f(value, name)`. If `f` raises, none is replaced.
---@param f function
function Module:apply_to_states(f)
  local call <close> = state.begin()
  for _, entry in ipairs(all_states(self)) do
    local value = entry.states:get(entry.name)
    if value ~= nil then
      value = f(value, entry.path)
      if value == nil then
        fail("apply_to_states: the function gave nothing for '%s'", entry.path)
      end
      entry.states:set(entry.name, value)
    end
  end
  return call:succeed(self)
end

--- A table of copies of the states, by name.
function Module:snapshot()
  local saved = {}
  for path, value in self:states() do
    saved[path] = core.is_tensor(value) and core.copy(value) or value
  end
  return saved
end

--- Sets the states from a snapshot. The module must be stateful.
---@param saved table
function Module:restore(saved)
  local list, known = all_states(self), {}
  for _, entry in ipairs(list) do
    known[entry.path] = entry
    if saved[entry.path] == nil and entry.states.defaults[entry.name] then
      fail("restore: the snapshot has no state '%s'", entry.path)
    end
  end
  for path in pairs(saved) do
    if not known[path] then
      fail("restore: %s has no state '%s'", private(self).name, path)
    elseif not known[path].states.batch then
      fail("restore: '%s' would not be kept: call enable_statefulness first", path)
    end
  end
  for path, entry in pairs(known) do
    local value = saved[path]
    entry.states:set(entry.name, core.is_tensor(value) and core.copy(value) or value)
  end
  return self
end

local Instance = { __name = "module" }

function Instance:__index(key)
  local own = self[PRIVATE]
  if own.states.slots[key] then
    return own.states:get(key)
  elseif key == "is_stateful" then
    return own.states.batch ~= nil
  elseif own.fields[key] ~= nil then
    return own.fields[key]
  end
  return own.class[key]
end

local function set_child(own, key, value)
  for i, name in ipairs(own.children) do
    if name == key then
      table.remove(own.children, i)
    end
  end
  if is_module(value) then
    table.insert(own.children, key)
    if own.states.batch and not value.is_stateful then
      value:enable_statefulness(own.states.batch)
    end
  end
end

function Instance:__newindex(key, value)
  local own = self[PRIVATE]
  if own.states.slots[key] then
    return own.states:set(key, value)
  elseif key == "is_stateful" then
    fail("is_stateful cannot be set: call enable_statefulness or disable_statefulness")
  end
  set_child(own, key, value)
  own.fields[key] = value
end

function Instance:__call(...)
  local own = self[PRIVATE]
  local forward = self.forward or fail("%s has no forward method", own.name)
  local call <close> = state.begin()
  if not own.states.batch then
    own.states:reset()
  end
  return call:succeed(forward(self, ...))
end

function Instance:__tostring()
  local lines = {}
  for _, node in ipairs(tree(self)) do
    local indent, batch = ("  "):rep(node.depth), node.states.batch
    local label = node.depth > 0 and node.prefix:match("([^.]*)%.$") .. ": " or ""
    local mode = batch and (" (stateful, batch %d)"):format(batch) or " (not stateful)"
    table.insert(lines, indent .. label .. node.own.name .. mode)
    for _, name in ipairs(node.states.names) do
      local shown = require("tshell.format.value").brief(node.states.slots[name].value)
      table.insert(lines, ("%s  state %s = %s"):format(indent, name, shown))
    end
  end
  return table.concat(lines, "\n")
end

--- A new class of modules. Give it `init` and `forward` methods, and call it to make one.
---@param name string
---@param parent? table a class to inherit from
---@return table
---@usage ts.nn.class("Total")().is_stateful --> false
function M.class(name, parent)
  local function construct(class, ...)
    local own = { name = name, class = class, fields = {}, children = {}, states = state.new() }
    local module = setmetatable({ [PRIVATE] = own }, Instance)
    if class.init then
      module:init(...)
    end
    return module
  end
  local function describe()
    return "class " .. name
  end
  return setmetatable({}, { __index = parent or Module, __call = construct, __tostring = describe })
end

return M
