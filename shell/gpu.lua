-- tshell gpu: the cards, who holds them, and who waits.
local options = require("tshell.shell.options")
local ts = require("tshell")

local HELP = [[
tshell gpu [--json]

Shows the cards, the GPU functions that hold them, and the queue.]]

return options.command(HELP, { ["--json"] = "flag" }, function(parsed)
  if #parsed > 0 then
    options.refuse("gpu takes no files")
  end
  local status = ts.gpu.status()
  print(parsed["--json"] and require("tshell.base.json").encode(status) or tostring(status))
  return 0
end)
