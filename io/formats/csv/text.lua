-- From a table's bytes to the span of text that lies below its comments. lua/bind/csv.c says what a span is.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local COMMENTS = { "^[ \t]*#", "^%%[ %%\r\n]", "^//[ /\r\n]", "^![ !\r\n]", "^```" }

-- Python's names that iconv spells otherwise.
local ENCODINGS = { ["latin-1"] = "latin1", latin_1 = "latin1", ["utf-8-sig"] = "UTF-8", utf_8 = "UTF-8" }

--- Whether it starts with the byte-order mark of UTF-16 or UTF-32.
---@param bytes string
---@return boolean
function M.is_wide(bytes)
  return (bytes:find("^\255\254") or bytes:find("^\254\255") or bytes:find("^\0\0\254\255")) ~= nil
end

---@param bytes string
---@param encoding? string
---@return string
function M.decode(bytes, encoding)
  local done, text = core.try(core.recode, bytes, encoding and ENCODINGS[encoding:lower()] or encoding)
  if not done and core.error_code() == "encoding" then
    refuse('%s: give the encoding, as in {encoding = "cp1252"}', text)
  elseif not done then
    refuse("%s", text)
  elseif text:find("^[^\r\n]?\0") then
    refuse('line 1 has zero bytes: give the encoding, as in {encoding = "UTF-16LE"}')
  end
  return text
end

--- All of a text, but for the Ctrl-Z with which DOS ends a file.
---@param text string
---@return table
function M.span(text)
  local size = text:sub(-1) == "\26" and #text - 1 or #text
  return { text = text, from = 0, to = size, line = 1, delimiter = ",", quotes = true }
end

--- A copy of a span, with some fields changed.
---@param span table
---@param changes table
---@return table
function M.with(span, changes)
  for name, value in pairs(span) do
    if changes[name] == nil then
      changes[name] = value
    end
  end
  return changes
end

local function is_comment(text, from)
  for _, pattern in ipairs(COMMENTS) do
    if text:find(pattern, from + 1) then
      return true
    end
  end
  return false
end

--- Passes over the lines to skip, a line that tells Excel the delimiter, and the comments. Gives the rest, with that
--- delimiter as `declared`, and the comments.
---@param whole table
---@param options table
---@return table
---@return string[]
function M.below_comments(whole, options)
  local declared = whole.text:match('^"?sep=([^"\r\n])"?[\r\n]')
  local span = M.with(whole, { declared = declared, quotes = options.quoting ~= "none" })
  span.from, span.line = core.csv_skip(span, math.max(options.skip or 0, declared and 1 or 0))
  local rest, comments = M.with(span, {}), {}
  while rest.from < rest.to do
    if is_comment(rest.text, rest.from) then
      table.insert(comments, rest.text:match("^[ \t]*([^\r\n]*)", rest.from + 1))
    elseif not rest.text:find("^[ \t]*[\r\n]", rest.from + 1) then
      return rest, comments
    end
    rest.from, rest.line = core.csv_skip(rest, 1)
  end
  return span, {} -- every line starts so, as in a list of colours
end

return M
