-- Tables that only report something, such as `ds.coords`. A change to one would do nothing, so it is an error.
-- They stay plain tables for `next`, JSON and printing. So a new key raises at once, but a change to one that is there
-- only when the table is next asked for.
local text = require("tshell.base.text")

local M = {}

local originals = setmetatable({}, { __mode = "k" })

local function refuse(original)
  text.fail("%s cannot be changed: %s", original.name, original.advice)
end

local Fixed = { __metatable = false }

function Fixed:__newindex()
  refuse(originals[self])
end

---@param contents table which is taken over
---@param name string
---@param advice string what to do in place of changing it
---@return table
function M.new(contents, name, advice)
  local entries = {}
  for key, value in pairs(contents) do
    entries[key] = value
  end
  originals[contents] = { entries = entries, name = name, advice = advice }
  return setmetatable(contents, Fixed)
end

--- Gives any value back. If it is such a table and has been changed, that is undone, and it raises.
---@param value any
---@return any
function M.checked(value)
  local original, changed = originals[value], false
  for key, entry in pairs(original and original.entries or {}) do
    if not rawequal(value[key], entry) then
      rawset(value, key, entry)
      changed = true
    end
  end
  if changed then
    refuse(original)
  end
  return value
end

return M
