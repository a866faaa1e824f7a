-- Lua code as tokens. The code need not compile, or be finished.
local M = {}

local KEYWORDS = [[and break do else elseif end false for function goto if in local nil not or repeat return then true
  until while]]

local is_keyword = {}
for word in KEYWORDS:gmatch("%l+") do
  is_keyword[word] = true
end

-- A string that is not closed ends with its line.
local RUNS = { comment = "^%-%-[^\n]*", number = "^%d[%w.]*", space = "^%s+" }

local function quoted_end(code, at, quote)
  while true do
    at = code:find("[\\\n" .. quote .. "]", at + 1)
    if not at or code:sub(at, at) ~= "\\" then
      return at or #code, at and "string" or "open string"
    end
    at = at + #(code:match("^z%s*", at + 1) or code:match("^\r\n", at + 1) or " ")
  end
end

local function token_end(code, at)
  local word = code:match("^[%a_][%w_]*", at)
  if word then
    return at + #word - 1, is_keyword[word] and "keyword" or "name"
  end
  local dashes, level = code:match("^(%-?%-?)%[(=*)%[", at)
  if level and dashes ~= "-" then
    return select(2, code:find("]" .. level .. "]", at, true)) or #code, dashes == "" and "string" or "comment"
  elseif code:find("^[\"']", at) then
    return quoted_end(code, at, code:sub(at, at))
  end
  for kind, pattern in pairs(RUNS) do
    local run = code:match(pattern, at)
    if run then
      return at + #run - 1, kind
    end
  end
  return at, "symbol"
end

--- Gives each token's text, its kind and where it starts. The kinds are "name", "keyword", "number", "string",
--- "open string" at the end of the code, "comment", "space", and "symbol" for any other byte.
---@param code string
---@return function
function M.each(code)
  local at = 1
  return function()
    if at <= #code then
      local start, last, kind = at, token_end(code, at)
      at = last + 1
      return code:sub(start, last), kind, start
    end
  end
end

local NESTING = {
  ["("] = 1, ["["] = 1, ["{"] = 1, ["do"] = 1, ["function"] = 1, ["if"] = 1, ["repeat"] = 1,
  [")"] = -1, ["]"] = -1, ["}"] = -1, ["end"] = -1, ["until"] = -1,
}

--- The same without spaces, comments, and what follows the opening of a bracket or a block up to its end.
---@param code string
---@return function
function M.outermost(code)
  local next_token, depth = M.each(code), 0
  return function()
    for token, kind, at in next_token do
      local is_outermost = depth == 0
      depth = depth + (NESTING[token] or 0)
      if is_outermost and kind ~= "space" and kind ~= "comment" then
        return token, kind, at
      end
    end
  end
end

return M
