-- tshell gpu: the cards, who holds them, and who waits.
local options = require("tshell.shell.options")
local ts = require("tshell")

local HELP = [[
tshell gpu [--json]

Shows the cards, the GPU functions that hold them, and the queue.]]

return function(words, first)
  local parsed = options.parse(words, first, { ["--json"] = "flag", ["--help"] = "flag", ["-h"] = "flag" })
  if #parsed > 0 then
    options.refuse("gpu takes no files")
  elseif parsed["--help"] or parsed["-h"] then
    print(HELP)
  else
    local status = ts.gpu.status()
    print(parsed["--json"] and require("tshell.json").encode(status) or tostring(status))
  end
  return 0
end
