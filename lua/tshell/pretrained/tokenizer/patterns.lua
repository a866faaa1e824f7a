-- The patterns in a tokenizer.json. Regular expressions have Oniguruma's syntax.
local core = require("tshell.core")

local M = {}

--- An expression that matches just that text.
---@param text string
---@return userdata
function M.literal(text)
  local escaped = text:gsub("[^%w\128-\255]", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end)
  return core.regex(escaped)
end

--- From {String = ...} or {Regex = ...}.
---@param entry table
---@return userdata
function M.of(entry)
  if entry.Regex then
    -- The Oniguruma of the tokenizers package counts symbols as punctuation, and Debian's older one does not.
    return core.regex((entry.Regex:gsub("%[:punct:%]", [[\p{P}\p{S}]]):gsub("%[:^punct:%]", [=[[^\p{P}\p{S}]]=])))
  end
  return M.literal(entry.String)
end

return M
