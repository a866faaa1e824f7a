-- The XML in a TIFF's tags, as a flat list of its elements. That is all that OME's and GDAL's metadata need.
local M = {}

local ENTITIES = { amp = "&", lt = "<", gt = ">", quot = '"', apos = "'" }

local function character_of(name)
  local code = tonumber(name:match("^#(%d+)$") or "") or tonumber(name:match("^#x(%x+)$") or "", 16)
  if math.type(code) == "integer" and code > 0 and code <= 0x10FFFF then
    return utf8.char(code)
  end
  return ENTITIES[name]
end

---@param text string
---@return string
function M.unescape(text)
  return (text:gsub("&(#?%w+);", character_of))
end

---@param text string
---@return string
function M.escape(text)
  return (text:gsub("[&<>\"]", { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }))
end

--- An iterator over the name, without any prefix, the attributes and the first text of each element.
---@param xml string
---@return function
function M.elements(xml)
  local pieces = xml:gmatch("<([^<]*)")
  return function()
    for piece in pieces do
      local name, at = piece:match("^([%a_][%w_.:-]*)()")
      local attrs = {}
      while name do
        local key, _, value, past = piece:match("^%s+([%w_.:-]+)%s*=%s*([\"'])(.-)%2()", at)
        if not key then
          return name:match("^.*:(.*)") or name, attrs, M.unescape(piece:match("^%s*>(.*)", at) or "")
        end
        attrs[key] = M.unescape(value)
        at = past
      end
    end
  end
end

return M
