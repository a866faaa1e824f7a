-- The process's working folder, and what must not move with it.
--
-- Some things keep a path as the user gave it, and come back to it later: a joined dataset opens its files in turn,
-- and a logger opens its file for each line. After a change of folder, a relative path would name another file. So
-- each of them is noted here, and makes its paths absolute just before the folder changes.
local core = require("tshell.core")

local M = {}

local holders = setmetatable({}, { __mode = "k" })

-- Whether the folder may be another than at the start.
M.has_changed = false

--- The same place, from whichever folder. A URL is given back as it is.
---@param path string
---@return string
function M.absolute(path)
  if path:find("^/") or path:find("^%a[%w+.-]*://") then
    return path
  end
  return (core.real_path(".") or ".") .. "/" .. path
end

--- Has `anchor(holder)` called before the next change of folder, if the holder is still in use then.
---@param holder table
---@param anchor function
function M.before_change(holder, anchor)
  holders[holder] = anchor
end

---@param path string
function M.change(path)
  local noted = holders
  holders = setmetatable({}, getmetatable(noted))
  for holder, anchor in pairs(noted) do
    anchor(holder)
  end
  core.change_folder(path)
  M.has_changed = true
end

return M
