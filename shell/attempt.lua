-- Calls a function, reports any failure, and gives an exit status.
local host = require("tshell.shell.host")

---@param prefix string
---@param f function
---@return integer
return function(prefix, f, ...)
  local outcome, trace = host.guard(f, ...)
  if outcome == "ok" then
    return 0
  end
  return require("tshell.shell.errors").report(prefix, outcome, trace)
end
