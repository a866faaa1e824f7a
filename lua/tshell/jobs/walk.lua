-- Describes a Lua value by all that it leads to: a table's entries, and a function's code, upvalues and globals.
--
-- A walk adds texts, its `marks`, in an order that is the same in every process. Where it meets something that it
-- cannot describe, it sets `is_partial`. `met` has the names of the built-in tables and functions that it has met.
local bytecode = require("tshell.base.bytecode")
local core = require("tshell.core")
local digest = require("tshell.jobs.digest")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local STANDARD = { "_G", "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8" }

-- Every job is described, also one that is never resumed, so that may not take long.
local MOST_ENTRIES = 50000

local Walk = {}
Walk.__index = Walk

local function name_functions(names, library, prefix, counts)
  local functions = {}
  for name, value in next, library do
    functions[name] = counts(value) and value or nil
  end
  for _, name in ipairs(text.sorted_keys(functions)) do
    names[functions[name]] = prefix .. tostring(name)
  end
end

-- Lua's and tshell's own tables and functions go by their names.
local function library_names()
  local names = {}
  for _, name in ipairs(text.sorted_keys(package.loaded)) do
    if tostring(name):find("^tshell%f[.\0]") then
      names[package.loaded[name]] = name
    end
  end
  for _, name in ipairs(STANDARD) do
    name_functions(names, package.loaded[name] or {}, name .. ".", M.is_in_c)
    names[package.loaded[name] or _G] = name
  end
  name_functions(names, core, "core.", M.is_in_c)
  name_functions(names, ts, "ts.", function(value)
    return type(value) == "function" and not M.is_users(value)
  end)
  return names
end

--- Whether it is a function in Lua, and not one of tshell's own.
---@param value any
---@return boolean
function M.is_users(value)
  local source = type(value) == "function" and debug.getinfo(value, "S").source
  return source and source ~= "=[C]" and not source:find("^=tshell%.")
end

---@param value any
---@return boolean
function M.is_in_c(value)
  return type(value) == "function" and debug.getinfo(value, "S").what == "C"
end

---@param mark string
function Walk:mark(mark)
  self.marks[#self.marks + 1] = mark
end

local function is_built_in(self, value)
  if type(value) == "function" then
    return not M.is_users(value)
  end
  return type(value) == "table" and (self.built_in[value] or kinds.class_name(value) == "library")
end

-- What the user has put among the globals, in `ts`, or in one of Lua's libraries.
local function add_extras(self, library)
  local extras = {}
  for key, value in next, library do
    if not is_built_in(self, value) then
      extras[key] = value
    end
  end
  self:add(extras)
end

--- Marks a plain value, or gives an object a number and queues it.
---@param value any
function Walk:add(value)
  local kind = type(value)
  if kind == "string" then
    self:mark("string " .. (#value > 64 and core.digest(value) or value))
  elseif kind == "number" or kind == "boolean" or kind == "nil" then
    self:mark(("%q"):format(value))
  else
    if not self.names[value] then
      table.insert(self.queue, value)
      self.names[value] = "object " .. #self.queue
    end
    self:mark(self.names[value])
    self.met[self.names[value]] = true
    if self.libraries[value] then
      self.libraries[value] = nil
      add_extras(self, value)
    end
  end
end

--- Adds a function's code, and gives what bytecode.lua finds in it.
---@param f function
---@return table
function Walk:add_code(f)
  local compiled = bytecode.of(f)
  self:add(compiled.code)
  return compiled
end

--- Adds the upvalues for which `counts` holds, or all. The globals of a function are among the `words` of its code.
---@param f function
---@param words string[]
---@param counts? function
function Walk:add_upvalues(f, words, counts)
  for i = 1, debug.getinfo(f, "u").nups do
    local name, value = debug.getupvalue(f, i)
    if name == "_ENV" and type(value) == "table" then
      for _, word in ipairs(words) do
        local global = rawget(value, word)
        self:add(global == nil and rawget(_G, word) or global)
      end
    elseif not counts or counts(value) then
      self:add(value)
    end
  end
end

-- Keys that are objects have an order only once the walk has numbered them. One alone needs none.
local function add_object_keys(self, t, keys)
  local by_name, unnamed = {}, 0
  for _, key in ipairs(keys) do
    by_name[self.names[key] or ""] = key
    unnamed = unnamed + (self.names[key] and 0 or 1)
  end
  if unnamed > 1 then
    self.is_partial = true
    return
  end
  for _, name in ipairs(text.sorted_keys(by_name)) do
    self:add(by_name[name])
    self:add(rawget(t, by_name[name]))
  end
end

--- Adds a table's entries and its metatable, without running any metamethod.
---@param t table
function Walk:add_entries(t)
  for _ in next, t do
    self.entries = self.entries + 1
    if self.entries > MOST_ENTRIES then
      self.is_partial = true
      return
    end
  end
  local length, plain, objects = 0, {}, {}
  while rawget(t, length + 1) ~= nil do
    length = length + 1
    self:add(rawget(t, length))
  end
  for key, item in next, t do
    local kind = type(key)
    if kind ~= "string" and kind ~= "number" and kind ~= "boolean" then
      objects[#objects + 1] = key
    elseif math.type(key) ~= "integer" or key < 1 or key > length then
      plain[("%q"):format(key)] = item
    end
  end
  for _, key in ipairs(text.sorted_keys(plain)) do
    self:mark("key " .. key)
    -- A metamethod in C has no other name than its key.
    if not (key:find('^"__') and M.is_in_c(plain[key])) then
      self:add(plain[key])
    end
  end
  if objects[1] then
    table.insert(self.postponed, { t, objects })
  end
  self:add((debug.getmetatable(t)))
end

--- Walks from `start`, and gives a digest of the marks. `describe(walk, object)` is called once for each object,
--- and adds what counts of it.
---@param start any
---@param describe function
---@return string
---@return boolean is_partial
---@return table met
function M.digest(start, describe)
  local _ <close> = core.on_host()
  local self = setmetatable({ marks = {}, names = library_names(), queue = {}, postponed = {}, met = {} }, Walk)
  self.entries, self.built_in, self.libraries = 0, {}, { [ts] = true }
  for value in pairs(self.names) do
    self.built_in[value] = true
  end
  for _, name in ipairs(STANDARD) do
    self.libraries[package.loaded[name] or _G] = name ~= "package" or nil
  end
  local done = 0
  self:add(start)
  while self.queue[done + 1] or self.postponed[1] do
    if self.queue[done + 1] then
      done = done + 1
      self:mark(("%s %s"):format(type(self.queue[done]), kinds.class_name(self.queue[done])))
      describe(self, self.queue[done])
    else
      add_object_keys(self, table.unpack(table.remove(self.postponed)))
    end
  end
  return digest.of_texts(self.marks), self.is_partial or false, self.met
end

return M
