-- What the commands that make one model of another share.
local options = require("tshell.shell.options")
local ts = require("tshell")

--- The model that is named, and the path after -o.
---@param command string
---@param parsed table
---@return table
---@return string
return function(command, parsed)
  local out = options.single(parsed, "-o")
  if #parsed ~= 1 then
    options.refuse("%s takes one model", command)
  elseif not out then
    options.refuse("%s needs -o, and the file to write", command)
  elseif not out:lower():find("%.onnx$") then
    options.refuse("-o takes a file whose name ends in .onnx")
  end
  local m = ts.open(parsed[1])
  if not require("tshell.onnx.model").is_model(m) then
    error(("%s is not a model"):format(require("tshell.base.url").printable(parsed[1])), 0)
  end
  return m, out
end
