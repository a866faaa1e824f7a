-- Any Lua value as text, for results at the prompt.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local MOST_ENTRIES, MOST_DEPTH = 100, 5

local function prints_itself(value)
  local meta = getmetatable(value)
  return type(value) ~= "table" or type(meta) == "table" and meta.__tostring
end

--- One line.
---@param value any
---@return string
function M.brief(value)
  if type(value) == "string" then
    return text.shorten(text.quote(value), 200)
  elseif core.is_tensor(value) then
    return require("tshell.show.tensor").brief(value)
  end
  local own = type(getmetatable(value)) == "table" and rawget(getmetatable(value), "__brief")
  return own and own(value)
    or prints_itself(value) and tostring(value):match("[^\n]*")
    or next(value) and "{...}"
    or "{}"
end

local function label(key, position)
  if key == position then
    return ""
  end
  return (type(key) == "string" and key:match("^[%a_][%w_]*$") or "[" .. M.brief(key) .. "]") .. " = "
end

local function nested(value, indent, open)
  if prints_itself(value) or open[value] or #indent >= 2 * MOST_DEPTH then
    return open[value] and "<cycle>" or M.brief(value)
  end
  open[value] = true
  local keys, entries, is_flat_list = text.sorted_keys(value), {}, true
  for i = 1, math.min(#keys, MOST_ENTRIES) do
    entries[i] = label(keys[i], i) .. nested(value[keys[i]], indent .. "  ", open)
    is_flat_list = is_flat_list and keys[i] == i and type(value[i]) ~= "table"
  end
  entries[#entries + 1] = #keys > MOST_ENTRIES and ("... %d more"):format(#keys - MOST_ENTRIES) or nil
  open[value] = nil
  local line = "{" .. table.concat(entries, ", ") .. "}"
  if #indent + text.width(line) <= core.terminal_width() and not line:find("\n") then
    return line
  end
  for i = 1, #entries - 1 do
    entries[i] = entries[i] .. ","
  end
  local inner = indent .. "  "
  local body = is_flat_list and text.filled(entries, inner) or inner .. table.concat(entries, "\n" .. inner)
  return ("{\n%s\n%s}"):format(body, indent)
end

---@param value any
---@param with_heading? boolean name the dtype and shape of a small tensor
---@return string
function M.show(value, with_heading)
  if core.is_tensor(value) then
    return require("tshell.show.tensor").show(value, with_heading)
  end
  return prints_itself(value) and tostring(value) or nested(value, "", {})
end

return M
