-- What a job's function reads from outside the program as it runs: files, and variables of the environment.
--
-- A record maps the name of each file, and "$NAME" for each variable, to a digest of its version.
local core = require("tshell.core")
local identity = require("tshell.jobs.identity")
local source = require("tshell.dataset.source")
local url = require("tshell.base.url")

local M = {}

local function of_variable(value)
  return value and core.digest(value) or "unset"
end

--- The version that an entry of a record has now.
---@param name string
---@return string
function M.version_of(name)
  if name:find("^%$") then
    return of_variable(os.getenv(name:sub(2)))
  end
  return identity.of_path(name)
end

-- A store may have thousands of files, so its version is found once for a run. If it changes later, that version
-- is out of date at the next run, and no harm is done.
local function note_file(watch, path)
  local name = url.printable(path):gsub("^%$", "./$")
  watch.versions[name] = watch.versions[name] or identity.of_path(path)
  watch.record[name] = watch.versions[name]
end

-- For each of Lua's functions that read, what to note of its arguments.
local NOTES = { io = {}, os = {} }

function NOTES.os.getenv(watch, name)
  watch.record["$" .. tostring(name)] = M.version_of("$" .. tostring(name))
end

-- Lua's usual way to ask whether a file exists.
function NOTES.os.rename(watch, path, new_path)
  if type(path) == "string" and path == new_path then
    note_file(watch, path)
  end
end

function NOTES.io.open(watch, path, mode)
  if type(path) == "string" and tostring(mode or "r"):find("[r+]") then
    note_file(watch, path)
  end
end

function NOTES.io.read(watch)
  watch.record["standard input"] = identity.UNKNOWN
end

function NOTES.io.lines(watch, path)
  if type(path) == "string" then
    note_file(watch, path)
  else
    NOTES.io.read(watch)
  end
end

function NOTES.io.popen(watch, _, mode)
  if mode ~= "w" then
    watch.record["a command"] = identity.UNKNOWN
  end
end

local Watch = {}
Watch.__index = Watch

-- tshell's own code looks at the environment too, which changes no result.
local function noting(watch, original, note)
  return function(...)
    local caller = not debug.getinfo(1, "t").istailcall and debug.getinfo(2, "S")
    local is_own = note == NOTES.os.getenv and caller and caller.source:find("^=tshell%.")
    if watch.is_on and not is_own then
      note(watch, ...)
    end
    return original(...)
  end
end

local function swap(watch)
  for _, stand_in in ipairs(watch.stand_ins) do
    stand_in.library[stand_in.name] = watch.is_on and stand_in.noting or stand_in.original
  end
end

function Watch:__close()
  self.is_on = false
  source.watcher = self.outer_watcher
  swap(self)
end

--- Calls `action`, and notes what it reads.
---@param action function
---@return any
function Watch:call(action, ...)
  local _ <close> = self
  self.is_on = true
  swap(self)
  source.watcher = self.watcher
  return action(...)
end

--- Gives the record so far, and starts a new one.
---@return table
function Watch:take()
  local record = self.record
  -- Only by now is it known whether a file has led to others.
  for _, file in pairs(self.opened) do
    if file.reaches_others then
      record[file.name] = identity.UNKNOWN
    end
  end
  self.record, self.opened = {}, {}
  return record
end

---@return table
function M.watch()
  local watch = setmetatable({ record = {}, versions = {}, opened = {}, stand_ins = {} }, Watch)
  watch.outer_watcher = source.watcher
  for library_name, notes in pairs(NOTES) do
    local library = package.loaded[library_name]
    for name, note in pairs(notes) do
      local stand_in = { library = library, name = name, original = library[name] }
      stand_in.noting = noting(watch, library[name], note)
      table.insert(watch.stand_ins, stand_in)
    end
  end
  function watch.watcher(file)
    note_file(watch, file.location)
    watch.opened[file.name] = file
  end
  return watch
end

return M
