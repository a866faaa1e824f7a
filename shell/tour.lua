-- tshell tour: runs the tour that is installed with the examples.
local core = require("tshell.core")
local evaluator = require("tshell.shell.evaluator")
local host = require("tshell.shell.host")
local options = require("tshell.shell.options")

local HELP = [[
tshell tour

Opens an example dataset and a trained classifier, and runs one over the other.
At a terminal it ends at the prompt, with both at hand.]]

-- Beside the folder of the program: in an installation, and in the source tree.
local PLACES = { "/share/doc/tshell/examples/tour.lua", "/examples/tour.lua" }

local function find_tour()
  local prefix = host.program_path():match("^(.*)/[^/]*/[^/]*$") or ""
  for _, place in ipairs(PLACES) do
    if core.file_kind(prefix .. place) == "file" then
      return prefix .. place
    end
  end
  error(("the tour is missing: it should be %s"):format(prefix .. PLACES[1]), 0)
end

return options.command(HELP, {}, function(parsed)
  if #parsed > 0 then
    options.refuse("tour takes no files")
  end
  local path = find_tour()
  _G.arg = { [0] = path }
  evaluator.load_file(path)()
  if core.is_terminal(0) and core.is_terminal(1) then
    return { quiet = true, rc = true, paths = {} }
  end
  return 0
end)
