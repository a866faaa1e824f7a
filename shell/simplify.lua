-- tshell simplify: a model with fewer nodes.
local graphs = require("tshell.onnx.look.graphs")
local model_files = require("tshell.shell.model_files")
local options = require("tshell.shell.options")
local ts = require("tshell")

local HELP = [[
tshell simplify MODEL -o OUT

Folds constants and shapes, drops dead and repeated nodes, and merges batch norms into their layers.
The result is standard ONNX, and takes inputs of all the sizes that the model does.]]

return options.command(HELP, { ["-o"] = "value" }, function(parsed)
  local m, out = model_files("simplify", parsed)
  local simpler = m:simplify()
  ts.save(out, simpler)
  print(("%d nodes became %d"):format(#graphs.all_nodes(m), #graphs.all_nodes(simpler)))
  return 0
end)
