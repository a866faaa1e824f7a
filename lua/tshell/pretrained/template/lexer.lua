-- Cuts a Jinja template into tokens, with the settings that transformers uses: `trim_blocks` drops the newline after
-- a tag, and `lstrip_blocks` the indent before one.
--
-- A token has a `kind`, a `value` and a `line`. Text outside tags is "text". "{{" and "{%" open a tag and "close" ends
-- it. Inside are "name", "constant" and "symbol".
local M = {}

---@param line integer
---@param format string
function M.fail(line, format, ...)
  error({ line = line, message = format:format(...) }, 0)
end

local ESCAPES = { a = "\a", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", v = "\v", ["\n"] = "" }
for _, literal in ipairs({ "\\", "'", '"' }) do
  ESCAPES[literal] = literal
end

local HEX_DIGITS = { x = 2, u = 4, U = 8 }

local TWO_LETTER_SYMBOLS = { ["=="] = true, ["!="] = true, ["<="] = true, [">="] = true, ["//"] = true, ["**"] = true }
local NESTING = { ["("] = 1, ["["] = 1, ["{"] = 1, [")"] = -1, ["]"] = -1, ["}"] = -1 }

local Lexer = {}
Lexer.__index = Lexer

function Lexer:add(kind, value)
  table.insert(self.tokens, { kind = kind, value = value, line = self.line })
end

function Lexer:move_to(at)
  local _, newlines = self.source:sub(self.at, at - 1):gsub("\n", "")
  self.line = self.line + newlines
  self.at = at
end

-- What stands after a backslash at `at`, and where that ends. An unknown escape keeps its backslash.
function Lexer:escape(at)
  local letter = self.source:sub(at + 1, at + 1)
  local octal = self.source:match("^[0-7][0-7]?[0-7]?", at + 1)
  if octal then
    return utf8.char(tonumber(octal, 8)), at + 1 + #octal
  elseif not HEX_DIGITS[letter] then
    return ESCAPES[letter] or "\\" .. letter, at + 2
  end
  local digits = self.source:match("^" .. ("%x"):rep(HEX_DIGITS[letter]), at + 2)
  if not digits or tonumber(digits, 16) > 0x10ffff then
    M.fail(self.line, "a text has a bad \\%s escape", letter)
  end
  return utf8.char(tonumber(digits, 16)), at + 2 + #digits
end

function Lexer:quoted(quote)
  local pieces, at = {}, self.at + 1
  while true do
    local stop = self.source:find("[\\" .. quote .. "]", at) or M.fail(self.line, "a text has no closing quote")
    table.insert(pieces, self.source:sub(at, stop - 1))
    if self.source:sub(stop, stop) == quote then
      self:add("constant", table.concat(pieces))
      return stop + 1
    end
    pieces[#pieces + 1], at = self:escape(stop)
  end
end

function Lexer:number()
  local source, at = self.source, self.at
  local digits = source:match("^[%d_]+", at)
  local is_attribute = source:sub(at - 1, at - 1) == "." -- as in `pair.0.name`
  if not is_attribute then
    digits = digits .. (source:match("^%.%d[%d_]*", at + #digits) or "")
    digits = digits .. (source:match("^[eE][+-]?%d+", at + #digits) or "")
  end
  self:add("constant", tonumber((digits:gsub("_", ""))))
  return at + #digits
end

-- Adds the token that starts here, and gives where it ends.
function Lexer:inner_token()
  local source, at = self.source, self.at
  local first, name = source:sub(at, at), source:match("^[%a_][%w_]*", at)
  if name then
    self:add("name", name)
    return at + #name
  elseif first:find("%d") then
    return self:number()
  elseif first == "'" or first == '"' then
    return self:quoted(first)
  elseif TWO_LETTER_SYMBOLS[source:sub(at, at + 1)] then
    self:add("symbol", source:sub(at, at + 1))
    return at + 2
  elseif not first:find("[-+*/%%~<>=.:|,()%[%]{}]") then
    M.fail(self.line, first == "" and "a tag is not closed" or "a tag has a character that does not belong there")
  end
  self:add("symbol", first)
  self.nesting = self.nesting + (NESTING[first] or 0)
  return at + 1
end

-- After a tag, a minus takes all white space. Otherwise one newline goes, unless a plus keeps it or the tag prints.
function Lexer:end_tag(at, sign, is_block)
  if sign == "-" then
    at = self.source:match("^%s*()", at)
  elseif sign == "" and is_block then
    at = self.source:match("^\n?()", at)
  end
  self:move_to(at)
end

function Lexer:tag(opening)
  local closing = opening == "{%" and "^([-+]?)%%}()" or "^(%-?)}}()"
  self:add(opening)
  self.nesting = 0
  while true do
    self:move_to(self.source:match("^%s*()", self.at))
    local sign, after = self.source:match(closing, self.at)
    if sign and self.nesting <= 0 then
      self:add("close")
      return self:end_tag(after, sign, opening == "{%")
    end
    self:move_to(self:inner_token())
  end
end

-- The text up to a tag at `stop`, without the white space that the tag takes.
function Lexer:text_before(stop, sign, is_block)
  local last = stop - 1
  local spaces = sign == "-" and "%s" or "[ \t\f\v]"
  while last >= self.at and self.source:sub(last, last):find(spaces) do
    last = last - 1
  end
  local starts_line = last == 0 or self.source:sub(last, last) == "\n"
  if sign ~= "-" and not (sign == "" and is_block and starts_line) then
    last = stop - 1
  end
  self:add("text", self.source:sub(self.at, last))
end

function Lexer:comment()
  local stop = self.source:find("#}", self.at, true) or M.fail(self.line, "a comment is not closed")
  local sign = stop > self.at and self.source:match("^[-+]", stop - 1) or ""
  self:end_tag(stop + 2, sign, true)
end

function Lexer:raw()
  local stop, _, first_sign, last_sign, after = self.source:find("{%%([-+]?)%s*endraw%s*([-+]?)%%}()", self.at)
  self:text_before(stop or M.fail(self.line, "raw has no endraw"), first_sign, true)
  self:end_tag(after, last_sign, true)
end

--- The last token is "end".
---@param source string
---@return table[]
function M.tokens(source)
  source = source:gsub("\r\n?", "\n"):gsub("\n$", "")
  local self = setmetatable({ source = source, at = 1, line = 1, tokens = {} }, Lexer)
  while true do
    local stop, last, opening, sign = source:find("({[{%%#])([-+]?)", self.at)
    if not stop then
      self:add("text", source:sub(self.at))
      self:add("end")
      return self.tokens
    end
    self:text_before(stop, sign, opening ~= "{{")
    self:move_to(last + 1)
    local raw_sign, after_raw = source:match("^%s*raw%s*(%-?)%%}()", self.at)
    if opening == "{#" then
      self:comment()
    elseif opening == "{%" and raw_sign then
      self:end_tag(after_raw, raw_sign, false)
      self:raw()
    else
      self:tag(opening)
    end
  end
end

return M
