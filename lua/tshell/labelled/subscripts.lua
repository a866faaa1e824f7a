-- v[key], where the key has variables or names in it, as a selection by position.
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

-- A mask of several dimensions, and an array whose axes have no names, have no dimension to keep.
local function is_indexer(entry)
  return variable.is_variable(entry)
    and variable.is_named(variable.spec(entry), 1)
    and not (entry.dtype == "bool" and entry.ndim > 1)
end

--- Whether the key selects by dimensions, and so gives a variable.
---@param key any
---@return boolean
function M.is_labelled(key)
  for place, entry in pairs(kinds.is_plain(key) and key or { key }) do
    if type(place) == "string" or is_indexer(entry) then
      return true
    end
  end
  return false
end

-- One item of a text such as "0, ..., 1:9:2".
local function parsed(written)
  local numbers, count = {}, 0
  for field in (written .. ":"):gmatch("%s*([^:]-)%s*:") do
    count = count + 1
    numbers[count] = field:find("^[+-]?%d+$") and math.tointeger(tonumber(field)) or nil
    if count == 1 and field == "..." and not written:find(":") then
      return field
    elseif count > 3 or field ~= "" and not numbers[count] or not written:find("%S") then
      text.fail("beside a variable, an index has integers, slices and '...'; not '%s'", written)
    end
  end
  return count == 1 and numbers[1] or ts.range(numbers[1], numbers[2], numbers[3])
end

local function entries_of(key)
  local entries, count = {}, 0
  for _ in pairs(key) do
    count = count + 1
  end
  for place = 1, count do
    if key[place] == nil then
      text.fail('an index has names or places, not both, and no nil: write ":" for a whole axis')
    elseif type(key[place]) == "string" then
      for item in (key[place] .. ","):gmatch("([^,]*),") do
        table.insert(entries, parsed(item))
      end
    else
      table.insert(entries, key[place])
    end
  end
  return entries
end

--- The key as `isel` takes it.
---@param dims string[]
---@param key any
---@return table
function M.by_dimension(dims, key)
  key = kinds.is_plain(key) and key or { key }
  if #key == 0 and not math.type((next(key))) then
    return key
  end
  local entries, keys, rest = entries_of(key), {}, nil
  for place, entry in ipairs(entries) do
    if entry == "..." then
      rest = rest and text.fail("an index can have only one '...'") or place
    end
  end
  if #entries - (rest and 1 or 0) > #dims then
    text.fail("the index has more entries than the variable's %s", text.count(#dims, "dimension"))
  end
  for place, entry in ipairs(entries) do
    if place ~= rest then
      keys[dims[rest and place > rest and #dims - #entries + place or place]] = entry
    end
  end
  return keys
end

return M
