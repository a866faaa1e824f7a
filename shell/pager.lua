-- Shows a result that is taller than the terminal in the user's pager. Gives whether it did.
local core = require("tshell.core")
local host = require("tshell.shell.host")

-- The text stays on the screen afterwards, and wide rows scroll sideways. A bare system has only `more`.
local USUAL_PAGER = "if command -v less >/dev/null; then exec less -FRSX; else exec more; fi"

-- The shell's statuses for a command that cannot be run.
local CANNOT_RUN = { [126] = true, [127] = true }

---@param shown string
---@return boolean
return function(shown)
  local height = core.terminal_size()
  local _, line_ends = shown:gsub("\n", "")
  local command = os.getenv("PAGER") or USUAL_PAGER
  -- Keys that were typed ahead are for the prompt, and the pager would take them.
  if height == 0 or line_ends + 1 < height or not command:find("%S") or host.has_typed_ahead() then
    return false
  end
  -- Ctrl-C must not end the shell that runs the pager, and leave that behind.
  local status = host.page("trap : INT; " .. command, shown .. "\n")
  return status ~= nil and not CANNOT_RUN[status]
end
