-- Padding token ids. A vector has no mask beside it, so where its real ids lie is remembered for ts.generate.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

local real_parts = setmetatable({}, { __mode = "k" })

---@param list integer[]
---@param length integer
---@param filler integer
---@param on_left? boolean
---@return Tensor
function M.added(list, length, filler, on_left)
  local x = ts.full({ length }, filler, { dtype = "int64", device = "cpu" })
  real_parts[x] = on_left and length - #list .. ":" or ":" .. #list
  x[real_parts[x]] = core.tensor(list, "int64", "cpu")
  return x
end

--- What `added` gave, without the padding. Any other value is given back.
---@param ids any
---@return any
function M.removed(ids)
  return real_parts[ids] and ids[real_parts[ids]] or ids
end

return M
