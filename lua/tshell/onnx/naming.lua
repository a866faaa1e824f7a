-- Lists and sets of names.
local text = require("tshell.base.text")

local M = {}

--- A user's one name, or list of them, as a list.
---@param given any
---@return any[]
function M.list(given)
  for key in pairs(type(given) == "table" and given or {}) do
    if type(key) ~= "number" and key ~= "n" then -- which table.pack adds
      text.fail("expected a name or a list of names, not a table with the field '%s'", key)
    end
  end
  return type(given) == "table" and given or { given }
end

---@param ports table[]
---@return string[]
function M.of(ports)
  local names = {}
  for i, port in ipairs(ports) do
    names[i] = port.name
  end
  return names
end

--- From a list, or from a text with spaces between the names.
---@param names string[]|string
---@return table<string, true>
function M.set_of(names)
  local set = {}
  if type(names) == "string" then
    for word in names:gmatch("%S+") do
      set[word] = true
    end
  else
    for _, name in ipairs(names) do
      set[name] = true
    end
  end
  return set
end

--- Whether the name, in lower case, has any of the Lua patterns.
---@param name string
---@return boolean
function M.has(name, ...)
  for _, pattern in ipairs({ ... }) do
    if name:lower():find(pattern) then
      return true
    end
  end
  return false
end

--- "Conv+Relu"
---@param nodes table[]
---@return string
function M.operators_of(nodes)
  local ops = {}
  for i, node in ipairs(nodes) do
    ops[i] = node.op
  end
  return table.concat(ops, "+")
end

return M
