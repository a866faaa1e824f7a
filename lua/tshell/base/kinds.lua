-- What kind of thing a Lua value is. None of these runs a metamethod.
local M = {}

--- A field of its metatable, or nil.
---@param value any
---@param name string
---@return any
function M.metafield(value, name)
  local meta = getmetatable(value)
  if type(meta) == "table" then
    return rawget(meta, name)
  end
  return nil
end

--- Such as "model", "dataset" or "range"; or nil.
---@param value any
---@return string?
function M.class_name(value)
  return M.metafield(value, "__name")
end

--- Whether it is a table of no class.
---@param value any
---@return boolean
function M.is_plain(value)
  return type(value) == "table" and not getmetatable(value)
end

---@param value any
---@return boolean
function M.is_callable(value)
  return type(value) == "function" or M.metafield(value, "__call") ~= nil
end

return M
