-- Makes the methods of every class refuse Python's dot, and arguments that they do not take; and its objects
-- refuse fields that they do not have.
--
-- A class is a metatable that is declared as a local, with `__name` as its first field. In a module that declares
-- one, embed.lua puts this module's `setmetatable` in place of Lua's, so a class is guarded before it has an
-- object, and its own code has nothing to do. Tensors are guarded in C: see method.c.
local core = require("tshell.core")

local M = {}

-- These are fields and not upvalues, since the identity of a job follows upvalues, and must not depend on which
-- methods have been called. `written` has each class's own `__index`. `parameters` has, for each method, their
-- `count` after `self`, and `is_open` if they end in `...`.
M.written = setmetatable({}, { __mode = "k" })
M.parameters = setmetatable({}, { __mode = "k" })

local ANY_NUMBER = math.huge

local function fail(format, ...)
  require("tshell.base.text").fail(format, ...)
end

local function arguments(count)
  return require("tshell.base.text").count(count, "argument")
end

local function facts_of(method)
  local facts = M.parameters[method]
  if not facts then
    local info = debug.getinfo(method, "u")
    facts = { count = math.max(info.nparams - 1, 0), is_open = info.isvararg }
    M.parameters[method] = facts
  end
  return facts
end

-- A method that only passes `...` on takes what its annotations say. Groups and weighted variables have the
-- statistics of variables.
local function documented_count(kind, name)
  local help = require("tshell.base.registry").get("help")
  for _, class in ipairs(help.CLASSES[kind] or { "Variable" }) do
    local entry = help.entries()[class .. ":" .. name]
    if entry then
      local last = entry.parameters[#entry.parameters]
      return last and last.name == "..." and ANY_NUMBER or #entry.parameters
    end
  end
  return ANY_NUMBER
end

local function refuse_surplus(name, most, ...)
  for place = most + 1, select("#", ...) do
    local surplus = select(place, ...)
    local is_plain = type(surplus) == "table" and not getmetatable(surplus)
    local key = is_plain and next(surplus)
    if type(key) == "string" and place == 1 + most then
      fail("%s: unknown option '%s': it takes at most %s", name, key, arguments(most))
    elseif surplus ~= nil and not (is_plain and key == nil) then
      fail("%s: takes at most %s, but got %d", name, arguments(most), place)
    end
  end
end

local function check_count(kind, name, method, ...)
  local facts, given = facts_of(method), select("#", ...)
  if not facts.is_open then
    if given > facts.count then
      refuse_surplus(name, facts.count, ...)
    end
  elseif given > 1 and not core.name_of(method) then -- A function of `ts` checks its own.
    local most = documented_count(kind, name)
    if given > most then
      refuse_surplus(name, most, ...)
    end
  end
end

--- The method as it is handed out: it must be called on the object that it was taken from.
---@param object table
---@param name string
---@param method function
---@return function
function M.bound(object, name, method)
  return function(self, ...)
    local kind = getmetatable(object).__name
    if not rawequal(self, object) then
      fail("%s: a method is called with a colon, as in %s:%s(...)", name, kind:match("%S*$"), name)
    end
    check_count(kind, name, method, ...)
    return method(self, ...)
  end
end

local function guard_index(class, index)
  local is_table = type(index) == "table"
  function class.__index(object, key)
    local found
    if is_table then
      found = index[key]
    else
      found = index(object, key)
    end
    if type(found) == "function" then
      return M.bound(object, key, found)
    end
    return found
  end
end

-- `ts.mean(v, ...)` goes straight to the method that `__labelled` gives.
local function guard_lazy_forms(class, lazy_form)
  function class.__labelled(name)
    local method = lazy_form(name)
    return method
      and function(first, ...)
        check_count(class.__name, name, method, ...)
        return method(first, ...)
      end
  end
end

-- The library may add fields to its objects. One that a user adds, such as `p.xlabel`, would be read by nothing.
local function add_field(object, key, value)
  if not debug.getinfo(2, "S").source:find("^=tshell%.") then
    fail("a %s has no '%s' that could be set", getmetatable(object).__name, tostring(key))
  end
  rawset(object, key, value)
end

--- As Lua's own, but a class is guarded when it is first used.
---@param object table
---@param class? table
---@return table
function M.setmetatable(object, class)
  if class and class.__name and M.written[class] == nil then
    M.written[class] = class.__index or false
    class.__newindex = class.__newindex or add_field
    if class.__index then
      guard_index(class, class.__index)
    end
    if class.__labelled then
      guard_lazy_forms(class, class.__labelled)
    end
  end
  return setmetatable(object, class)
end

--- The `__index` of a metatable, without its guard.
---@param class table
---@return any
function M.index_of(class)
  return M.written[class] or rawget(class, "__index")
end

return M
