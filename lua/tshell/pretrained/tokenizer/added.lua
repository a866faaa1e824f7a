-- Added tokens, which are found in a text before the model sees it.
local core = require("tshell.core")
local parts = require("tshell.pretrained.tokenizer.parts")

local Finder = {}
Finder.__index = Finder

-- By length, so that of those that start at one place the longest is found.
local function longest_at(self, text, at)
  for _, length in ipairs(self.lengths) do
    local content = text:sub(at, at + length - 1)
    if self.tokens[content] then
      return self.tokens[content], at + #content
    end
  end
end

local function touches_word(self, text, first, past)
  local around = text:sub(first > 1 and utf8.offset(text, -1, first) or first, first - 1)
    .. (text:match("^" .. parts.CHARACTER, past) or "")
  return #core.regex_split(self.word, around) > 1
end

local function past_spaces(self, text, at)
  while at <= #text and #core.regex_split(self.space, text:match(parts.CHARACTER, at)) > 1 do
    at = utf8.offset(text, 2, at)
  end
  return at
end

--- Calls `plain(piece, start)` on each piece of text between tokens, and `added(id, first, past)` on each token.
---@param text string
---@param plain function
---@param added function
function Finder:split(text, plain, added)
  local done, at = 1, self.starts and text:find(self.starts)
  while at do
    local token, past = longest_at(self, text, at)
    if token and not (token.single_word and touches_word(self, text, at, past)) then
      local before = text:sub(done, at - 1)
      before = token.lstrip and self.strip_end(before) or before
      past = token.rstrip and past_spaces(self, text, past) or past
      plain(before, done)
      added(token.id, done + #before, past)
      done = past
    end
    at = text:find(self.starts, past or at + 1)
  end
  plain(text:sub(done), done)
end

---@param tokens table by their content, as it is to be found
---@return table
return function(tokens)
  local lengths, starts = {}, {}
  for content in pairs(tokens) do
    lengths[#content], starts[content:sub(1, 1):gsub("%p", "%%%0")] = true, true
  end
  local self, sorted_keys = { tokens = tokens }, require("tshell.base.text").sorted_keys
  self.lengths, self.starts = sorted_keys(lengths), next(starts) and "[" .. table.concat(sorted_keys(starts)) .. "]"
  table.sort(self.lengths, function(a, b)
    return a > b
  end)
  self.word, self.space = core.regex("[" .. parts.WORD .. "]"), core.regex([[\s]])
  self.strip_end = parts.replacer(core.regex([[\s+\z]]), "")
  return setmetatable(self, Finder)
end
