-- MATLAB's files. Both kinds give the same dataset for the same values: see values.lua.
local M = {}

---@param file table
---@return table
function M.open(file)
  local head = file:head()
  local version = head:sub(125, 128)
  if head:find("^MATLAB 7%.3") or version == "\0\2IM" or version == "\2\0MI" then
    return require("tshell.formats.matlab.version73").open(file)
  elseif #head >= 128 and version ~= "\0\1IM" and version ~= "\1\0MI" then
    require("tshell.dataset.source").refuse("it is no MATLAB file of version 5 to 7.3")
  end
  return require("tshell.formats.matlab.version5").open(file)
end

return M
