-- A group in a file: its variables and the groups below it, by name.
local attributes = require("tshell.io.attributes")
local core = require("tshell.core")
local text = require("tshell.text")
local variable = require("tshell.io.variable")

local M = {}

-- The key of all that a dataset keeps, since any string may name a variable.
local PRIVATE = {}

local Dataset = { __name = "dataset" }

---@class Dataset
local methods = {}

local function this(ds)
  return getmetatable(ds) == Dataset and rawget(ds, PRIVATE)
    or text.fail("expected a dataset, not %s: methods are called with a colon", core.type_phrase(ds))
end

local function new(own)
  own.members = {}
  return setmetatable({ [PRIVATE] = own }, Dataset)
end

local function listing(own)
  if not own.names then
    own.names, own.has = own.file:call(core.store_list, own.path), {}
    for _, name in ipairs(own.names) do
      own.has[name] = true
    end
  end
  return own.names, own.has
end

-- A member that cannot even be described is listed, and raises when it is read.
local function describe(file, path)
  local entry, reason = file:try(core.store_describe, path)
  return entry or { kind = "damaged", note = "it: " .. reason, shape = core.tuple({}), chunks = {} }
end

local function member(own, name)
  if not own.members[name] and select(2, listing(own))[name] then
    local path = own.path:gsub("^/$", "") .. "/" .. name
    local entry, hidden = describe(own.file, path), methods[name]
    own.members[name] = entry.kind ~= "group" and variable.new(own.file, path, name, entry, hidden)
      or new({ file = own.file, path = path, identity = entry.identity, parent = own, hidden_method = hidden })
  end
  return own.members[name]
end

local function root_of(own)
  return own.parent and root_of(own.parent) or own
end

-- A whole key is tried as a name first, since the names in an archive may have slashes.
local function find(own, key)
  local found, first, rest = member(own, key), key:match("^([^/]*)/(.*)")
  if found or not first then
    return found, own, key
  end
  local below = first == "" and root_of(own).dataset or member(own, first)
  if getmetatable(below) ~= Dataset then
    return nil, own, first
  elseif rest == "" then
    return below
  end
  return find(this(below), rest)
end

local function require_member(own, key)
  local found, group, name = find(own, key)
  if not found then
    local names = listing(group)
    local hint = text.hint(name, names)
    hint = hint ~= "" and hint or (" (it has: %s)"):format(#names > 0 and table.concat(names, ", ") or "nothing")
    group.file:fail(group.path, ("nothing is named '%s'%s"):format(name, text.shorten(text.printable(hint), 200)))
  end
  return found
end

local function leads_back(own)
  local ancestor = own.parent
  while ancestor and ancestor.identity ~= own.identity do
    ancestor = ancestor.parent
  end
  return ancestor
end

--- An iterator over the path and the member of everything below a dataset, depth first. A link back
--- to a group above is not followed: the third value is then that group's path.
---@param ds table
---@return function
function M.descendants(ds)
  local stack = { { own = this(ds), at = 0 } }
  return function()
    while #stack > 0 do
      local top = stack[#stack]
      top.at = top.at + 1
      local name = listing(top.own)[top.at]
      if name then
        local found = member(top.own, name)
        if variable.is_variable(found) then
          return found.path, found
        end
        local own = this(found)
        local above = leads_back(own)
        stack[#stack + 1] = not above and { own = own, at = 0 } or nil
        return own.path, found, above and above.path
      end
      stack[#stack] = nil
    end
  end
end

--- An iterator over the path and the variable of every array, in this group and those below.
---@return function
function methods:walk()
  local step = M.descendants(self)
  return function()
    for path, found in step do
      if variable.is_variable(found) and variable.origin(found).kind ~= "type" then
        return path, found
      end
    end
  end
end

--- The names of the members, as a list.
---@return string[]
function methods:keys()
  local names = listing(this(self))
  return table.move(names, 1, #names, 1, {})
end

--- Whether there is a member of that name or path. Asking for one that is not there raises.
---@param name string
---@return boolean
function methods:has(name)
  return find(this(self), name) ~= nil
end

--- Closes the file. Tensors that were read stay usable.
function methods:close()
  this(self).file:close()
end

local fields = {}

function fields.attrs(own)
  return attributes.read(own.file, own.path)
end

function fields.encoding(own)
  return { source = own.file.path }
end

local function each_variable(own, action)
  local result = {}
  for _, name in ipairs((listing(own))) do
    if variable.is_variable(member(own, name)) then
      action(result, member(own, name))
    end
  end
  return result
end

function fields.dims(own)
  return each_variable(own, function(dims, v)
    for axis, name in pairs(v.dims) do
      dims[name] = name ~= "dim_" .. axis and v.shape[axis] or nil
    end
  end)
end

function fields.coords(own)
  return each_variable(own, function(coords, v)
    coords[v.name] = v.dims == { v.name } and v or nil
  end)
end

function Dataset.__index(ds, key)
  local own = this(ds)
  if type(key) ~= "string" then
    text.fail("a dataset is indexed by a name, not %s", core.type_phrase(key))
  elseif fields[key] then
    rawset(ds, key, fields[key](own))
    return rawget(ds, key)
  elseif methods[key] and not own.file.store then
    return methods[key]
  end
  return methods[key] and (member(own, key) or methods[key]) or require_member(own, key)
end

function Dataset.__newindex(ds)
  this(ds).file:fail(this(ds).path, "a dataset cannot be changed: put its variables in a table for ts.save")
end

function Dataset.__pairs(ds)
  local own, at = this(ds), 0
  return function()
    at = at + 1
    local name = listing(own)[at]
    return name, name and member(own, name)
  end
end

function Dataset.__call(ds, ...)
  return (this(ds).hidden_method or text.fail("a dataset cannot be called"))(...)
end

function Dataset.__tostring(ds)
  return require("tshell.format.dataset").dataset(ds)
end

Dataset.__close = methods.close

---@param file table
---@param group? string
---@return table
function M.open(file, group)
  local own = { file = file, path = "/", identity = file:call(core.store_describe, "/").identity }
  own.dataset = new(own)
  local found = group and require_member(own, group) or own.dataset
  return getmetatable(found) == Dataset and found or file:fail(found.path, "that is not a group")
end

---@param value any
---@return boolean
function M.is_dataset(value)
  return getmetatable(value) == Dataset
end

--- The path of the group, and its file.
---@param ds table
---@return string
---@return table
function M.origin(ds)
  return this(ds).path, this(ds).file
end

return M
