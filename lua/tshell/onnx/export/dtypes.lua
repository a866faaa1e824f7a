-- Other runtimes have few operators for small integers, booleans and bfloat16. Those are computed in a wider dtype and
-- cast back, which wraps around as tshell does.
local M = {}

local WIDER = {
  bool = "int32",
  int8 = "int32",
  uint8 = "int32",
  int16 = "int32",
  uint16 = "int32",
  uint32 = "int64",
  uint64 = "int64",
  bfloat16 = "float32",
}

---@param dtype string
---@return string
function M.working(dtype)
  return WIDER[dtype] or dtype
end

--- A result in the working dtype, as one in the dtype itself.
---@param w table the writer
---@param name string
---@param dtype string
---@return string
function M.narrowed(w, name, dtype)
  return WIDER[dtype] and w:cast(name, dtype) or name
end

---@param dtype string
---@return boolean
function M.is_float(dtype)
  return dtype:find("float") ~= nil
end

return M
