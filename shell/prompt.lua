-- The loop that reads entries, from Readline on a terminal and from plain lines off one.
local attempt = require("tshell.shell.attempt")
local commands = require("tshell.shell.commands")
local entries = require("tshell.shell.session")
local evaluator = require("tshell.shell.evaluator")
local host = require("tshell.shell.host")
local places = require("tshell.shell.places")
local ts = require("tshell")

local on_terminal = require("tshell.core").is_terminal(0)

-- Whether results go to a terminal that can move its cursor.
local has_screen = on_terminal and require("tshell.core").is_terminal(1) and (os.getenv("TERM") or "dumb") ~= "dumb"

local function page(shown)
  return require("tshell.shell.pager")(shown)
end

local function read_line(prompt)
  io.stdout:flush()
  if on_terminal then
    return host.read_line(prompt) or nil
  end
  return io.read("l")
end

-- The entries in some lines, and whether the last awaits more.
local function entries_in(lines)
  if on_terminal then
    return require("tshell.shell.paste")(lines)
  end
  return { lines }, not commands.is_command(lines) and evaluator.is_unfinished(lines)
end

-- History keeps all the lines as one, so that a block can be recalled and edited.
local function read_entries()
  local lines = read_line("ts> ")
  if not lines then
    return nil
  end
  local list, awaits = entries_in(lines)
  while awaits do
    local more = read_line("..> ")
    if not more then
      break
    end
    lines = lines .. "\n" .. more
    list, awaits = entries_in(lines)
  end
  if on_terminal and lines:find("%S") then
    host.remember((lines:gsub("%s+$", "")))
  end
  return list
end

-- As when they are typed, those after a failure still run. Ctrl-C and .quit end them all.
local function run_entries(list)
  local worst = 0
  for number, entry in ipairs(list) do
    if has_screen then
      -- A pager would hold up the rest of what was pasted.
      require("tshell.show.display").settings.pager = number == #list and page or nil
    end
    worst = math.max(worst, attempt("error: ", entries.enter, entry))
    if worst == 130 or entries.finished then
      break
    end
  end
  return worst
end

local function complete(before)
  return require("tshell.shell.complete")(before)
end

local function colours(line)
  return require("tshell.shell.colours")(line)
end

local function greet(session)
  local wants_colour = has_screen and (os.getenv("NO_COLOR") or "") == ""
  host.start_editor(places.state_file("history"), complete, wants_colour and colours or nil)
  require("tshell.show.display").settings.headings = true
  entries.remember = host.remember
  if not session.quiet then
    print(("tshell %s. Type help() to begin, and Ctrl-D to leave."):format(ts.version))
  end
  local rc = session.rc and places.config_file("init.lua")
  if rc and require("tshell.core").file_kind(rc) == "file" then
    attempt("error: ", function()
      evaluator.load_file(rc)()
    end)
  end
end

-- Off a terminal, the status tells of any entry that failed, and Ctrl-C ends the input.
return function(session)
  if on_terminal then
    greet(session)
  end
  local status = require("tshell.shell.files").open_all(session.paths, true, on_terminal)
  while not entries.finished and (on_terminal or status ~= 130) do
    local outcome, list = host.guard(read_entries)
    if outcome == "ok" and list then
      status = math.max(status, run_entries(list))
    elseif outcome == "interrupted" then
      status = 130
    else
      break
    end
  end
  return on_terminal and 0 or status
end
