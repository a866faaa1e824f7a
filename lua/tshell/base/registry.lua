-- How a layer gets something from a layer above it without naming that: `ts.save` the way to save a plot, say, or
-- a variable its labelled methods. It asks for a role. init.lua registers the module for each, which is loaded
-- only when it is asked for.
local M = {}

local modules = {}

---@param roles table<string, string> role = the name of a module
function M.register(roles)
  for role, module in pairs(roles) do
    modules[role] = module
  end
end

--- The module for a role, or nil.
---@param role string
---@return any
function M.get(role)
  return modules[role] and require(modules[role])
end

return M
