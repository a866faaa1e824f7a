-- A title in lines that fit.
local text = require("tshell.base.text")

-- The longest start of some words that fits, which is at least one character.
local function fitting_start(words, fits)
  local best = utf8.offset(words, 2) - 1
  for past in words:gmatch(utf8.charpattern .. "()") do
    if not fits(words:sub(1, past - 1)) then
      break
    end
    best = past - 1
  end
  return words:sub(1, best)
end

--- It breaks after a comma if it can, or else at a space. What the last line cannot hold is marked as cut.
---@param words string valid UTF-8
---@param fits fun(line: string): boolean
---@param most integer lines
---@return string[]
return function(words, fits, most)
  local lines = {}
  while words ~= "" do
    local line = words
    if not fits(words) then
      line = fitting_start(words, fits)
      if #lines + 1 == most then
        table.insert(lines, text.shorten(words, text.width(line) - 1))
        break
      end
      local at_comma = line:match("^(.*,) ")
      line = at_comma and 2 * #at_comma > #line and at_comma or line:match("^(.*%S) ") or line
    end
    table.insert(lines, line)
    words = words:sub(#line + 1):match("^ *(.*)")
  end
  return lines
end
