-- Classes of modules. An instance is an empty proxy, so that every assignment is seen.
local Module = require("tshell.nn.module")
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local methods = require("tshell.base.methods")
local state = require("tshell.nn.state")
local tree = require("tshell.nn.tree")
local fail = require("tshell.base.text").fail

local PRIVATE = {}

---@class ts.nn
local M = {}

-- Its fields may be the user's own functions, so `__index` guards the library's methods by itself.
local Instance = {}

Instance.__name = "module"

local ours = setmetatable({}, { __mode = "k" })

-- Whether it is a method that came with the library.
local function is_ours(value)
  if type(value) ~= "function" then
    return false
  elseif ours[value] == nil then
    ours[value] = debug.getinfo(value, "S").source:find("^=tshell%.") ~= nil and debug.getlocal(value, 1) == "self"
  end
  return ours[value]
end

function Instance:__module()
  return self[PRIVATE]
end

function Instance:__index(key)
  local own = self[PRIVATE]
  if own.states.slots[key] then
    return own.states:get(key)
  elseif key == "is_stateful" then
    return own.states.batch ~= nil
  elseif own.fields[key] ~= nil then
    return own.fields[key]
  elseif key == "training" then
    return own.is_training == true
  end
  local found = own.class[key]
  if is_ours(found) then
    return methods.bound(self, key, found)
  end
  return found
end

local function holds_modules(value)
  for _, item in pairs(kinds.is_plain(value) and value or {}) do
    if tree.is_module(item) then
      return true
    end
  end
end

local function register(own, key, value)
  if holds_modules(value) then
    fail("%s.%s: modules in a plain table are not children: use ts.nn.ModuleList or ModuleDict", own.name, key)
  elseif tree.is_module(value) and own.states.batch and not value.is_stateful then
    value:enable_statefulness(own.states.batch)
  end
  if (tree.is_module(value) or core.is_tensor(value)) and not own.listed[key] then
    own.listed[key] = true
    table.insert(own.order, key)
  end
end

-- A layer's class has `layer_settings`: true for those that each call reads, and false for those that shaped its
-- weights or states. A class of the user's that inherits from it may have any other fields.
local function require_effect(own, key, value)
  local settings = own.class.layer_settings
  if not settings or settings[key] then
    return
  elseif settings[key] == false then
    fail("%s.%s cannot be changed: make another layer", own.name, key)
  end
  local is_part = own.listed[key] or core.is_tensor(value) or tree.is_module(value) or key == "forward"
  if rawget(own.class, "layer_settings") and not is_part and not tostring(key):find("^_") then
    fail("%s has no setting '%s' that can be changed; a field of your own starts with _", own.name, tostring(key))
  end
end

-- A module that is not stateful starts each call from its defaults, so only its own code has a use for setting a state.
local function require_kept(own, key)
  local ASSIGNER = 3 -- its level on the stack
  local is_own_code
  if rawget(own.class, "layer_settings") then
    is_own_code = debug.getinfo(ASSIGNER, "S").source:find("^=tshell%.")
  else
    is_own_code = state.is_in_call() or debug.getlocal(ASSIGNER, 1) == "self"
  end
  if not is_own_code then
    fail("%s.%s cannot be set before enable_statefulness: each call starts from the defaults", own.name, key)
  end
end

-- What takes a parameter's place stays one, also if it is a file's variable, or a list that is given to a layer.
local function as_parameter(own, key, value)
  local old = own.fields[key]
  if not core.is_tensor(old) or tostring(key):find("^_") then
    return value
  elseif kinds.class_name(value) == "variable" or kinds.is_plain(value) and rawget(own.class, "layer_settings") then
    return core.tensor(value, old.dtype, old.device)
  end
  return value
end

function Instance:__newindex(key, value)
  local own = self[PRIVATE]
  if own.states.slots[key] then
    if own.is_built and not own.states.batch then
      require_kept(own, key)
    end
    return own.states:set(key, value)
  elseif key == "is_stateful" then
    fail("is_stateful cannot be set: call enable_statefulness or disable_statefulness")
  end
  if own.is_built then
    require_effect(own, key, value)
    value = as_parameter(own, key, value)
  end
  register(own, key, value)
  own.fields[key] = value
end

function Instance:__call(...)
  local own = self[PRIVATE]
  -- Indexing gives a method that counts its arguments, which one argument does not need.
  local forward = select("#", ...) == 1 and (own.fields.forward or own.class.forward) or self.forward
  if not forward then
    fail("%s has no forward method", own.name)
  end
  local call <close> = state.begin()
  if not own.states.batch then
    own.states:reset()
  end
  local x, second = ...
  if second ~= nil and rawequal(second, tree.given_with[x]) and is_ours(own.class.forward) then
    return call:succeed(forward(self, x))
  end
  return call:succeed(forward(self, ...))
end

function Instance:__len()
  return #self[PRIVATE].fields
end

-- Over the children, in order.
function Instance:__pairs()
  local own, children = self[PRIVATE], {}
  for _, key in ipairs(own.order) do
    children[#children + 1] = tree.is_module(own.fields[key]) and { path = key } or nil
  end
  return tree.iterate(children, function(entry)
    return own.fields[entry.path]
  end)
end

function Instance:__tostring()
  return require("tshell.nn.show")(self)
end

local function shallow_copy(values)
  local copy = {}
  for key, value in pairs(values) do
    copy[key] = value
  end
  return copy
end

local function instance(own)
  tree.all[own] = true
  function own.clone()
    local other = { name = own.name, class = own.class, states = own.states:fresh(), is_built = true }
    other.fields, other.order, other.listed =
      shallow_copy(own.fields), shallow_copy(own.order), shallow_copy(own.listed)
    other.buffers = own.buffers
    other.frozen = own.frozen
    other.is_training = own.is_training
    tree.sharers(own.fields, other.fields)
    return instance(other)
  end
  return setmetatable({ [PRIVATE] = own }, Instance)
end

--- Makes a class of modules. Give the class the methods `init` and `forward`, and then call it to make a module.
---@param name string
---@param parent? table a class to inherit from
---@return table
---@usage ts.nn.class("Total")().is_stateful --> false
function M.class(name, parent)
  if parent ~= nil and not (type(parent) == "table" and parent.register_state) then
    fail("the parent must be a class, not %s", core.type_phrase(parent))
  end
  local function construct(class, ...)
    local own = { name = name, class = class, fields = {}, order = {}, listed = {}, buffers = {}, frozen = {} }
    own.states = state.new()
    local module = instance(own)
    if class.init then
      module:init(...)
    elseif ... ~= nil then
      fail("%s has no init method, so it takes no arguments", name)
    end
    module[PRIVATE].is_built = true
    return module
  end
  local function describe()
    return "class " .. name
  end
  return setmetatable({}, { __name = name, __index = parent or Module, __call = construct, __tostring = describe })
end

return M
