-- The tree of a module.
--
-- What a module keeps lies in a private table: its `name`, `class`, `fields`, the `order` in which
-- children and parameters were assigned, and its `states`. A class of objects joins in by giving that
-- table from the metamethod `__module`. It may have `check(batch)`, which raises if the module cannot be
-- made stateful, and `move(device)`. Its `clone()` gives a module like it with new states. If its parameters
-- are not among its fields, it has `learnable()`.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local NONE = {}
local UNDERSCORE = ("_"):byte()

---@param value any
---@return boolean
function M.is_module(value)
  local class = getmetatable(value)
  return type(class) == "table" and class.__module ~= nil
end

---@param module any
---@return table
function M.own(module)
  if not M.is_module(module) then
    text.fail("expected a module, not %s: methods are called with a colon", core.type_phrase(module))
  end
  return getmetatable(module).__module(module)
end

--- What `debug.getinfo` tells of the parameters of a module's `forward`; nil if that is no function.
---@param module table
---@return table?
function M.forward_info(module)
  local own = M.own(module)
  local forward = own.fields.forward or own.class.forward
  return type(forward) == "function" and debug.getinfo(forward, "u") or nil
end

--- By a recurrent layer's output, the last `h` that came with it. In `second(first(x))`, Lua passes that on too.
M.given_with = setmetatable({}, { __mode = "k" })

--- The set of what each module that is alive keeps, but for models.
M.all = setmetatable({}, { __mode = "k" })

local sharers = setmetatable({}, { __mode = "k" })

--- The set of the `fields` of a module and of its streams, which share its weights.
---@param fields table
---@param new? table those of a stream that joins them
---@return table
function M.sharers(fields, new)
  sharers[fields] = sharers[fields] or setmetatable({ [fields] = true }, { __mode = "k" })
  if new then
    sharers[new], sharers[fields][new] = sharers[fields], true
  end
  return sharers[fields]
end

--- A field's name in a path. Lists count from 0 there, as PyTorch's do.
---@param key any
---@return string
function M.label(key)
  if type(key) == "string" then
    return key
  end
  return tostring(math.type(key) == "integer" and key - 1 or key)
end

--- The tree in order, as {prefix, own, states, depth}. A shared child comes once, or with
--- `every_path` under each of its names.
---@param module table
---@param every_path? boolean
---@return table[]
function M.nodes(module, every_path)
  local nodes, seen = {}, {}
  local function visit(own, prefix, depth)
    seen[own] = true
    nodes[#nodes + 1] = { prefix = prefix, own = own, states = own.states, depth = depth }
    local order, fields = own.order, own.fields
    for i = 1, #order do
      local key = order[i]
      local value = fields[key]
      local child = type(value) == "table" and M.is_module(value) and getmetatable(value).__module(value)
      if child and not seen[child] then
        visit(child, prefix .. M.label(key) .. ".", depth + 1)
      end
    end
    seen[own] = not every_path
  end
  visit(M.own(module), "", 0)
  return nodes
end

--- Each state of the tree, as {path, states, name}.
---@param module table
---@return table[]
function M.states(module)
  local list = {}
  for _, node in ipairs(M.nodes(module)) do
    for _, name in ipairs(node.states.names) do
      table.insert(list, { path = node.prefix .. name, states = node.states, name = name })
    end
  end
  return list
end

--- Each parameter of the tree under each of its names, as {path, value, fields, key}.
---@param module table
---@return table[]
function M.parameters(module)
  local list = {}
  for _, node in ipairs(M.nodes(module, true)) do
    for _, key in ipairs(node.own.order) do
      local value, label = node.own.fields[key], M.label(key)
      if core.is_tensor(value) and not label:find("^_") then
        table.insert(list, { path = node.prefix .. label, value = value, fields = node.own.fields, key = key })
      end
    end
  end
  return list
end

local function is_learnable(own, key)
  local value = own.fields[key]
  if type(value) ~= "userdata" or own.buffers[key] or type(key) == "string" and key:byte() == UNDERSCORE then
    return false
  end
  return core.is_tensor(value) and value.dtype:find("float", 1, true) ~= nil
end

--- The set of the identities of the tensors that are a parameter of any module.
---@return table
function M.parameter_identities()
  local found = {}
  for own in pairs(M.all) do
    for _, key in ipairs(own.order) do
      if is_learnable(own, key) then
        found[core.identity(own.fields[key])] = true
      end
    end
  end
  return found
end

-- The parameters of one module that can be trained: their `keys`, `get(key)`, and the set that is `frozen` now.
local function learnable_of(own)
  if own.learnable then
    return own.learnable()
  end
  local keys = {}
  for _, key in ipairs(own.order) do
    if is_learnable(own, key) then
      table.insert(keys, key)
    end
  end
  local function get(key)
    return own.fields[key]
  end
  return { keys = keys, get = get, frozen = own.frozen }
end

--- Each parameter of the tree that can be trained, frozen or not, as {path, key, home}. `home` has `get(key)` and the
--- set `frozen`. A model's weights are among them, and are not read before `get` is called.
---@param module table
---@return table[]
function M.learnable(module)
  local list = {}
  for _, node in ipairs(M.nodes(module)) do
    local home = learnable_of(node.own)
    for _, key in ipairs(home.keys) do
      table.insert(list, { path = node.prefix .. M.label(key), key = key, home = home })
    end
  end
  return list
end

--- Those that are not frozen, as {path, value, key, home}, where `home` is a table that lasts as long as their module.
--- A shared one comes once.
---@param module table
---@return table[]
function M.trainable(module)
  local list, seen, nodes = {}, {}, M.nodes(module)
  for _, node in ipairs(nodes) do
    for key in pairs(node.own.learnable and NONE or node.own.frozen) do
      seen[node.own.fields[key] or NONE] = true
    end
  end
  for _, node in ipairs(nodes) do
    local own = node.own
    local home = own.learnable and own.learnable()
    local keys, frozen = home and home.keys or own.order, home and home.frozen or own.frozen
    for i = 1, #keys do
      local key = keys[i]
      local value = not frozen[key] and (home and home.get(key) or is_learnable(own, key) and own.fields[key])
      if value and not seen[value] then
        seen[value] = true
        local path = node.prefix .. M.label(key)
        -- The last two are named for train/parts.lua, so that the table is made once at its full size.
        list[#list + 1] = { path = path, value = value, key = key, home = frozen, name = nil, keys = nil }
      end
    end
  end
  return list
end

--- An iterator over the `path` of each entry of a list, and what `get` gives for the entry.
---@param list table[]
---@param get function
---@return function
function M.iterate(list, get)
  local at = 0
  return function()
    at = at + 1
    if list[at] then
      return list[at].path, get(list[at])
    end
  end
end

return M
