-- An open file of arrays, which its dataset and variables share.
local core = require("tshell.core")
local text = require("tshell.text")

local M = {}

local Source = {}
Source.__index = Source

--- Gives a leading ~ its meaning, unless a file has that very name.
---@param path string
---@return string
function M.expand(path)
  local home = path:find("^~/") and os.getenv("HOME")
  local literal <close> = home and io.open(path) or nil
  return home and not literal and home .. path:sub(2) or path
end

---@param path string
---@param engine string
---@param description? string
---@return table
function M.open(path, engine, description)
  local store, reason = core.store_open(path, engine)
  if not store and reason:find("[Tt]oo many open files") then
    collectgarbage()
    store, reason = core.store_open(path, engine)
  end
  store = store or text.fail("%s: %s", path, reason)
  return setmetatable({ path = path, description = description, store = store }, Source)
end

--- Raises a message about a member.
---@param member string
---@param reason string
function Source:fail(member, reason)
  local where = member == "/" and "" or text.printable(member) .. ": "
  text.fail("%s: %s%s", self.path, where, reason)
end

--- Calls one of the core's store functions. It gives nil and a reason when the file fails.
---@param action function
---@param member string
---@return any
function Source:try(action, member, ...)
  return action(self.store or self:fail(member, "the file has been closed"), member, ...)
end

--- The same, but raises.
---@param action function
---@param member string
---@return any
function Source:call(action, member, ...)
  local result, reason = self:try(action, member, ...)
  if result == nil then
    self:fail(member, reason)
  end
  return result
end

function Source:close()
  if self.store then
    core.close(self.store)
    self.store = false
  end
end

Source.__close = Source.close

return M
