-- A file that holds one of ONNX's tensors.
local core = require("tshell.core")

local M = {}

---@param file table
---@return Tensor
function M.open(file)
  return core.onnx_tensor(file.name, not file.path and core.from_string(file:read()) or nil)
end

return M
