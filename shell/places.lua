-- Where a user's own files for tshell are. Each is nil for a user without a home.
local M = {}

local function user_file(variable, fallback, name)
  local folder, home = os.getenv(variable), os.getenv("HOME")
  if not folder or not folder:find("^/") then
    folder = home and home .. "/" .. fallback
  end
  return folder and folder .. "/tshell/" .. name
end

---@param name string
---@return string?
function M.state_file(name)
  return user_file("XDG_STATE_HOME", ".local/state", name)
end

---@param name string
---@return string?
function M.config_file(name)
  return user_file("XDG_CONFIG_HOME", ".config", name)
end

return M
