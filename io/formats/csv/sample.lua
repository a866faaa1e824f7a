-- The first rows of a table, from which its layout is found. A row is as csv_rows in lua/bind/csv.c gives it.
local core = require("tshell.core")
local csv_text = require("tshell.formats.csv.text")
local quoting = require("tshell.formats.csv.quoting")

local M = {}

local MOST_ROWS, MOST_BYTES, MOST_TYPICAL_ROWS = 10000, 1 << 20, 20

--- The sample is a list of rows, without comments. It also has the `span`; the `width` of the table; and `full`, a
--- list of the rows that have that width, each with its `index`.
---
--- Lines above a table can outnumber its rows, but are seldom as wide. So the width is the greatest that most rows
--- have from the first such row on.
---@param span table
---@return table
function M.of(span)
  local sample, by_width, after_comment = { span = span }, {}, false
  for _, row in ipairs(core.csv_rows(span, MOST_ROWS, MOST_BYTES)) do
    row.after_gap = row.after_gap or after_comment
    after_comment = #sample > 0 and span.text:find("^#[# \r\n]", row.from + 1) ~= nil
    if not after_comment then
      table.insert(sample, row)
      row.index = #sample
      by_width[row.width] = by_width[row.width] or {}
      table.insert(by_width[row.width], row)
    end
  end
  local widest, commonest = nil, {}
  for width, rows in pairs(by_width) do
    local prevails = #rows >= 2 and 2 * #rows > #sample - rows[1].index + 1
    if prevails and (not widest or width > widest[1].width) then
      widest = rows
    end
    if #rows > #commonest or #rows == #commonest and width > commonest[1].width then
      commonest = rows
    end
  end
  sample.full = widest or commonest
  sample.width = sample.full[1] and sample.full[1].width or 0
  return sample
end

--- Gives a row its lists of `cells`, of their `kinds`, and of whether they are `quoted`.
---@param span table
---@param row table
---@return table
function M.load(span, row)
  if not row.cells then
    row.cells, row.kinds, row.quoted = core.csv_cells(csv_text.with(span, { from = row.from }))
  end
  return row
end

--- Full rows from far enough down to be data, loaded.
---@param sample table
---@return table[]
function M.typical_rows(sample)
  local rows, full = {}, sample.full
  local count = math.min(math.max(#full // 2, 1), MOST_TYPICAL_ROWS, #full)
  for i = #full - count + 1, #full do
    table.insert(rows, M.load(sample.span, full[i]))
  end
  return rows
end

-- Quotes mark text unless they are around everything. A header may have another habit than the rows below it.
local function quotes_mark_text(sample, typical)
  local rows, habits = { sample.full[2], table.unpack(typical) }, {}
  for _, row in pairs(rows) do
    habits[quoting.habit(M.load(sample.span, row), sample.span.delimiter) or "unclear"] = true
  end
  if habits.bare or habits.all then
    return habits.bare == true
  end
  local first = quoting.habit(M.load(sample.span, sample.full[1]), sample.span.delimiter)
  return first == "bare" or first ~= "all" and habits.missing == true
end

-- "1,5" needs its quotes also as a number, so they tell of text only in the first row, above numbers that have none.
local function quotes_tell(profile, row, i)
  local cell, column = row.cells[i], profile[i]
  if not cell:find(profile.delimiter, 1, true) then
    return cell ~= ""
  end
  return row.index == 1 and column and not column.has_quotes and not cell:find("%d,%d%d%d%f[%D]")
end

-- As far as the layout is concerned: "missing", "text", "number", "time", "bool", "code", or "mark" for such as ? or -.
local function kind_of(profile, row, i)
  local cell, kind = row.cells[i] or "", row.kinds[i] or "missing"
  if profile.missing[cell] then
    return "missing"
  elseif row.quoted[i] and profile.quotes_mark_text and quotes_tell(profile, row, i) then
    return "text"
  elseif kind == "complex" or kind == "code" and tonumber(cell) then
    return "number"
  elseif kind == "text" and cell:find("^[?*.=_-]+$") then
    return "mark"
  end
  return kind
end

local function profile_column(profile, rows, i)
  local column, counts, known = { seen = {}, decimals = true, digits = true }, { text = 0 }, 0
  for _, row in ipairs(rows) do
    local cell, kind = row.cells[i], kind_of(profile, row, i)
    column.used = column.used or cell ~= ""
    column.repeats = column.repeats or column.seen[cell]
    column.seen[cell] = true
    column.has_quotes = column.has_quotes or row.quoted[i]
    column.has_codes = column.has_codes or row.kinds[i] == "code"
    if kind ~= "missing" and kind ~= "mark" then
      known = known + 1
      counts[kind] = (counts[kind] or 0) + 1
      column.digits = column.digits and cell:find("%d") ~= nil
      column.decimals = column.decimals and kind == "number" and cell:find("[.,]") ~= nil
    end
  end
  column.kind = known > 0 and "text" or nil
  for _, kind in ipairs({ "code", "bool", "number", "time" }) do
    if 2 * (counts[kind] or 0) >= math.max(known, 1) then
      column.kind = kind
    end
  end
  column.typed = column.kind ~= nil and column.kind ~= "text"
  return column
end

--- What typical rows are like. Each column has a `kind` if it has values, is `typed` unless that is text, is `used`
--- unless it is empty, has the set of cells `seen`, and tells whether one `repeats`, whether it `has_codes` such as 007
--- or `has_quotes`, and whether all have `decimals` or `digits`. The list also has the counts of `typed` and `text`
--- columns, the `extent` of those with any cell, and how many cells are `filled` in the fullest row.
---@param sample table
---@param missing table the set of the user's marks of a missing value
---@return table
function M.profile(sample, missing)
  local rows = M.typical_rows(sample)
  local profile = { span = sample.span, delimiter = sample.span.delimiter, missing = missing }
  profile.quotes_mark_text = quotes_mark_text(sample, rows)
  profile.typed, profile.text, profile.extent, profile.filled = 0, 0, 1, 0
  for i = 1, sample.width do
    local column = profile_column(profile, rows, i)
    profile[i] = column
    if column.typed then
      profile.typed = profile.typed + 1
    elseif column.kind then
      profile.text = profile.text + 1
    end
  end
  for _, row in ipairs(sample.full) do
    profile.extent = math.max(profile.extent, row.extent)
  end
  for _, row in ipairs(rows) do
    profile.filled = math.max(profile.filled, row.filled)
  end
  return profile
end

--- Loads a row, and counts its cells that `fit` a typed column, those that `clash` with one, and the `words` of text.
---@param profile table
---@param row table
---@return table
function M.compare(profile, row)
  if row.fit then
    return row
  end
  M.load(profile.span, row)
  row.fit, row.clash, row.words = 0, 0, 0
  for i = 1, #row.cells do
    local kind, expected = kind_of(profile, row, i), profile[i] and profile[i].kind
    local is_value = kind ~= "missing" and kind ~= "mark"
    if kind == "text" then
      row.words = row.words + 1
    end
    if is_value and expected ~= "text" then
      if kind == expected or kind ~= "text" and (expected == "code" or not expected) then
        row.fit = row.fit + 1
      elseif expected then
        row.clash = row.clash + 1
      end
    end
  end
  return row
end

--- The row with that index, compared; or nil.
---@param sample table
---@param profile table
---@param index integer
---@return table?
function M.row(sample, profile, index)
  return sample[index] and M.compare(profile, sample[index])
end

---@param row table that is loaded
---@return boolean
function M.has_number(row)
  for _, kind in ipairs(row.kinds) do
    if kind == "number" then
      return true
    end
  end
  return false
end

return M
