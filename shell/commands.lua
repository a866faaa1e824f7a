-- The prompt's dot commands. Each is a short form of a Lua call, which is what gets run and saved.
local text = require("tshell.base.text")

local M = {}

local commands = {}

local function define(name, argument, about, as_lua)
  commands[name] = { argument = argument, about = about, as_lua = as_lua }
end

local function unquoted(word)
  return word:match('^"(.*)"$') or word:match("^'(.*)'$") or word
end

local function quoted(word)
  return ("%q"):format(unquoted(word))
end

local function calling(name)
  return function(argument)
    return ("ts.shell.%s(%s)"):format(name, argument ~= "" and quoted(argument) or "")
  end
end

define("open", "FILE", "open a file as a global named after it", calling("open"))
define("cd", "[FOLDER]", "go to another folder, or home", calling("cd"))
define("vars", "", "list the variables", calling("vars"))
define("time", "CODE", "run code, and show how long it took", function(code)
  return ("ts.shell.time(%q)%s"):format(code, code:match(";$") or "")
end)
define("edit", "[FILE]", "edit the last entry, or a file, and then run it", calling("edit"))
define("save", "FILE", "write the entries that succeeded as a notebook", calling("save"))
define("quit", "", "leave, as Ctrl-D does", calling("quit"))
define("help", "", "show this", calling("help"))

define("gpu", "", "show the GPU's status", function()
  return "ts.gpu.status()"
end)

define("run", "FILE", "run a Lua file", function(path)
  return ("dofile(%q);"):format(require("tshell.dataset.source").expand(unquoted(path)))
end)

define("state", "NAME [HOW]", "show a module, or switch it: on [BATCH], off, reset", function(words)
  local name, action, batch = words:match("^(%S+)%s*(%a*)%s*(.*)")
  local methods = { on = "enable_statefulness", off = "disable_statefulness", reset = "reset_states" }
  return (action ~= "" and ("%s:%s(%s)\n"):format(name, text.choose("the action", action, methods), batch) or "")
    .. name
end)

---@return string[]
function M.names()
  return text.sorted_keys(commands)
end

---@return string[][]
function M.rows()
  local rows = {
    { "?NAME", "help on a function or a value, or a search" },
    { "!COMMAND", "run a shell command" },
    { "_", "the last result; end an entry with ; to print nothing" },
  }
  for _, name in ipairs(M.names()) do
    table.insert(rows, { "." .. name .. " " .. commands[name].argument, commands[name].about })
  end
  return rows
end

--- Whether a line is a command, and not Lua.
---@param line string
---@return boolean
function M.is_command(line)
  return (line:find("^%s*[?!]") or line:find("^%s*%.%a") or line:find("^%s*[%w_.:]+%?+%s*$")) ~= nil
    or line:find("^%s*help%s*$") ~= nil
end

-- A name stands for its value if the user has given it one. Any other word is looked up in the help.
local function help_on(topic)
  local members = require("tshell.shell.members")
  local method = members.method_path(topic)
  local is_code = not method and load("return " .. topic) ~= nil
  local is_library = members.is_built_in(topic:match("^[%w_]*"))
  local value = is_code and not is_library and members.value_before(topic)
  if topic == "" or value and type(value) ~= "string" then
    return ("help(%s)"):format(topic)
  end
  return ("help(%s)"):format(quoted(method or topic))
end

local function in_shell(command)
  if command:find("^cd$") or command:find("^cd%s[^;&|]*$") then
    require("tshell.core").notice("each command has a shell of its own, so cd does not last: use .cd")
  end
  return ("io.flush(); os.execute(%q);"):format(command)
end

--- The Lua for a command.
---@param line string
---@return string
function M.as_lua(line)
  local mark, rest = line:match("^%s*([?!.]?)%s*(.-)%s*$")
  if mark == "" and rest == "help" then
    return "help()"
  elseif mark == "?" or mark == "" then
    return help_on(rest:match("^%?*(.-)%?*$"))
  elseif mark == "!" then
    return in_shell(rest)
  end
  local name, argument = rest:match("^(%S+)%s*(.*)")
  local command = commands[name]
  if not command then
    text.fail("unknown command '.%s'%s; see .help", name, text.hint(name, M.names()))
  elseif (argument == "") ~= (command.argument == "") and not command.argument:find("^%[") then
    text.fail("usage: .%s %s", name, command.argument)
  end
  return command.as_lua(argument)
end

return M
