-- The tensors in something that is differentiated or optimised: a tensor, a module, a model, or a table of those.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local layout = require("tshell.grad.layout")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")

local M = {}

local MOST_DEPTH = 64

local function joined(prefix, name)
  if prefix == "" then
    return name
  end
  return prefix .. "." .. name
end

local function longer(keys, key)
  if not keys[1] then
    return { key }
  end
  local copy = { table.unpack(keys) }
  table.insert(copy, key)
  return copy
end

local function collect(value, name, keys, parts, holder)
  if #keys > MOST_DEPTH then
    text.fail("the table is nested more than %d deep, or holds itself", MOST_DEPTH)
  elseif core.is_tensor(value) and layout.of(value).is_continuous or math.type(value) == "float" and holder then
    table.insert(parts, { name = name, keys = keys, value = value, holder = holder })
  elseif tree.is_module(value) then
    for _, entry in ipairs(tree.trainable(value)) do
      entry.name = joined(name, entry.path)
      entry.keys = longer(keys, entry.path)
      parts[#parts + 1] = entry
    end
  elseif kinds.is_plain(value) then
    for _, key in ipairs(text.sorted_keys(value)) do
      collect(value[key], joined(name, tostring(key)), longer(keys, key), parts, value)
    end
  end
  return parts
end

--- The parts in a fixed order. Each has a `name`, the `keys` that lead to its gradient, and its `value`, which in a
--- table may be a Lua float. It has the table that is its `holder`, or as a parameter the `home` and `key` that
--- stay the same when its tensor is replaced.
---@param value any
---@return table[]
function M.of(value)
  return collect(value, "", {}, {})
end

--- What lies at a part's place in a table of gradients.
---@param gradients any
---@param part table
---@return any
function M.get(gradients, part)
  for _, key in ipairs(part.keys) do
    if type(gradients) ~= "table" then
      return nil
    end
    gradients = gradients[key]
  end
  return gradients
end

--- Puts a value at a part's place, and gives the table, or for a lone tensor the value.
---@param root table
---@param part table
---@param value any
---@return any
function M.put(root, part, value)
  local keys, holder = part.keys, root
  if #keys == 0 then
    return value
  end
  for i = 1, #keys - 1 do
    holder[keys[i]] = holder[keys[i]] or {}
    holder = holder[keys[i]]
  end
  holder[keys[#keys]] = value
  return root
end

return M
