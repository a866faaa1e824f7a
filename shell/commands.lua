-- The prompt's dot commands. Each is a short form of a Lua call.
local evaluator = require("tshell.shell.evaluator")
local text = require("tshell.text")
local ts = require("tshell")

local M = { finished = false }

local BUILT_IN = [[_ _G _VERSION arg assert collectgarbage coroutine debug dofile error files
  getmetatable help io ipairs load loadfile math next os package pairs pcall print rawequal rawget
  rawlen rawset require select setmetatable string table tonumber tostring ts type utf8 warn xpcall]]

local commands = {}

local function define(name, argument, about, run)
  commands[name] = { argument = argument, about = about, run = run }
end

local function print_rows(rows)
  for _, line in ipairs(text.columns(rows, "")) do
    print(line)
  end
end

define("open", "FILE", "open a file as a global named after it", function(path)
  require("tshell.shell.files").open(path:match('^"(.*)"$') or path, true)
end)

define("vars", "", "list the variables", function()
  local variables, rows = evaluator.variables(), {}
  for name in BUILT_IN:gmatch("%S+") do
    variables[name] = nil
  end
  for i, name in ipairs(text.sorted_keys(variables)) do
    rows[i] = { tostring(name), require("tshell.format.value").brief(variables[name]) }
  end
  print_rows(rows)
end)

define("state", "NAME [on [BATCH] | off | reset]", "show a module, or switch its statefulness", function(words)
  local name, action, batch = words:match("^(%S+)%s*(%a*)%s*(.*)")
  local methods = { on = "enable_statefulness", off = "disable_statefulness", reset = "reset_states" }
  if action ~= "" then
    evaluator.run(("%s:%s(%s)"):format(name, text.choose("the action", action, methods), batch), "stdin")
  end
  evaluator.show(evaluator.run(name, "stdin"))
end)

define("gpu", "", "show the GPU's status", function()
  evaluator.show(ts.gpu.status())
end)

define("time", "CODE", "run code, and show how long it took", function(code)
  local start = ts.now()
  local results = table.pack(evaluator.run(code, "stdin"))
  local elapsed = ts.now() - start
  evaluator.show(table.unpack(results, 1, code:find(";$") and 0 or results.n))
  io.stderr:write(("%.3f ms\n"):format(1000 * elapsed))
end)

define("run", "FILE", "run a Lua file", function(path)
  evaluator.load_file(path)()
end)

define("quit", "", "leave, as Ctrl-D does", function()
  M.finished = true
end)

define("help", "", "show this", function()
  local rows = {
    { "?NAME", "help on a function, or a search" },
    { "!COMMAND", "run a shell command" },
    { "_", "the last result; end an entry with ; to print nothing" },
  }
  for _, name in ipairs(text.sorted_keys(commands)) do
    table.insert(rows, { "." .. name .. " " .. commands[name].argument, commands[name].about })
  end
  print_rows(rows)
end)

--- Whether a line is a command, and not Lua.
---@param line string
---@return boolean
function M.is_command(line)
  return line:find("^%s*[?!]") ~= nil or line:find("^%s*%.%a") ~= nil
end

---@param line string
function M.run(line)
  local mark, rest = line:match("^%s*(.)%s*(.-)%s*$")
  if mark == "?" then
    return ts.help(rest ~= "" and rest or nil)
  elseif mark == "!" then
    io.stdout:flush()
    return os.execute(rest)
  end
  local name, argument = rest:match("^(%S+)%s*(.*)")
  local command = commands[name]
  if not command then
    text.fail("unknown command '.%s'%s; see .help", name, text.hint(name, text.sorted_keys(commands)))
  elseif (argument == "") ~= (command.argument == "") then
    text.fail("usage: .%s %s", name, command.argument)
  end
  command.run(argument)
end

return M
