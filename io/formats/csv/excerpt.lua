-- A large table is never all in memory as text. Its layout is found from an excerpt: its first and its last lines, as
-- one text. The span of that has the `rest`, with which C reads the rows from the file itself: its `blob`, its `lines`,
-- and the bytes that are not in the text `before` its start, and `left_out` in all up to its end.
local core = require("tshell.core")
local csv_text = require("tshell.formats.csv.text")
local gzip = require("tshell.formats.gzip")

local M = {}

local LARGE_BYTES, HEAD_BYTES, TAIL_BYTES = 16 << 20, 2 << 20, 256 << 10

-- With fewer lines at either end, the rows that tell the layout may not all be there.
local FEWEST_LINES = 16

local function has_enough_lines(text)
  return select(2, text:gsub("\n", "\n", FEWEST_LINES)) == FEWEST_LINES
end

--- The span of an excerpt, or nil unless the file is large, and plain UTF-8.
---@param file table
---@param options table
---@return table?
function M.span(file, options)
  local size = file:size()
  if size < LARGE_BYTES or options.encoding or not file.path or gzip.is_packed(file:head()) then
    return nil
  end
  local head, tail = file:read(0, HEAD_BYTES), file:read(size - TAIL_BYTES, TAIL_BYTES)
  local lines = has_enough_lines(head) and has_enough_lines(tail) and core.csv_count_lines(file:blob()) or 0
  if lines == 0 then
    return nil
  end
  head, tail = head:match("^.*\n"), tail:sub(tail:find("\n") + 1)
  local span = csv_text.span(csv_text.decode(head .. tail))
  span.rest = { blob = file:blob(), lines = lines, before = #head + #tail - #span.text, left_out = size - #span.text }
  return span
end

--- Whether a span that was made from an excerpt, or from a whole text, can be read. The sample that follows its start
--- must be in the first lines, and its end in the last.
---@param span table
---@return boolean
function M.reaches(span)
  return not span.rest or not span.aligned and span.from < HEAD_BYTES // 4 and #span.text - span.to < TAIL_BYTES // 2
end

return M
