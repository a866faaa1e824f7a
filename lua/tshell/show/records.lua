-- Rows and columns: a list of flat tables with the same fields, or a dataset of vectors along one dimension.
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")

local M = {}

local MOST_ROWS, MOST_COLUMNS = 60, 30

local function cell(value)
  return math.type(value) == "float" and ("%.6g"):format(value)
    or type(value) == "string" and text.printable(value)
    or value == nil and ""
    or require("tshell.show.value").brief(value)
end

local function is_flat(row)
  for key, value in pairs(kinds.is_plain(row) and row or { 0 }) do
    if type(key) ~= "string" or type(value) == "table" and not (getmetatable(value) or {}).__tostring then
      return false
    end
  end
  return true
end

-- Texts come first, since they tend to name the row.
local function columns_of(list)
  local fields, names = {}, {}
  for _, row in ipairs(list) do
    for key, value in pairs(is_flat(row) and row or { [false] = true }) do
      fields[key] = fields[key] or type(value)
    end
  end
  for _, key in ipairs(not fields[false] and text.sorted_keys(fields) or {}) do
    names[#names + 1] = fields[key] == "string" and key or nil
  end
  for _, key in ipairs(not fields[false] and text.sorted_keys(fields) or {}) do
    names[#names + 1] = fields[key] ~= "string" and key or nil
  end
  return names
end

local function rows_of(names, count, value_at)
  local rows = { {} }
  for c, name in ipairs(names) do
    rows[1][c] = text.printable(name)
    for r = 1, math.min(count, MOST_ROWS) do
      rows[r + 1] = rows[r + 1] or {}
      rows[r + 1][c] = text.shorten(cell(value_at(r, name)), 80)
    end
  end
  rows[#rows + 1] = count > MOST_ROWS and { ("... %d more"):format(count - MOST_ROWS) } or nil
  return #names > 0 and #names <= MOST_COLUMNS and rows or nil
end

--- The cells of a list of two or more records, with their names as the first row; or nil.
---@param list table
---@return string[][]?
function M.of_list(list)
  local is_list = not getmetatable(list) and #list > 1 and #text.sorted_keys(list) == #list
  return is_list and rows_of(columns_of(list), #list, function(r, name)
    return list[r][name]
  end) or nil
end

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }

---@param words string
---@return string
function M.escape(words)
  return (words:gsub('[&<>"]', ENTITIES))
end

--- An HTML table under its MIME type, or no form at all without rows.
---@param rows? string[][]
---@return table
function M.html(rows)
  for r, row in ipairs(rows or {}) do
    local tag = r == 1 and "th" or "td"
    rows[r] = "<tr>"
      .. M.escape(table.concat(row, "\0") .. "\0"):gsub("([^\0]*)\0", ("<%s>%%1</%s>"):format(tag, tag))
      .. "</tr>"
  end
  return { ["text/html"] = rows and "<table>\n" .. table.concat(rows, "\n") .. "\n</table>" or nil }
end

---@param list table
---@return table
function M.rich(list)
  return M.html(M.of_list(list))
end

M.rows_of, M.MOST_ROWS, M.MOST_COLUMNS = rows_of, MOST_ROWS, MOST_COLUMNS

return M
