-- Which text needs quotes. The writer quotes just that, and the reader learns a file's habit from quotes on other text.
local core = require("tshell.core")

local M = {}

M.STYLES = { minimal = true, all = true, nonnumeric = true, none = true }

local TOTALS = {}
for word in ("total,totals,grand total,sum,summe,gesamt,totale,totaal,somme,suma"):gmatch("[^,]+") do
  TOTALS[word], TOTALS[word .. ":"] = true, true
end

--- Whether it is the label of a row of totals.
---@param cell string
---@return boolean
function M.is_total(cell)
  return #cell < 16 and TOTALS[cell:lower()] == true
end

--- Whether the bare text would be taken for something else: a value of another dtype, a comment, a row of totals, or
--- several cells.
---@param cell string
---@param delimiter string
---@param columns integer of the table
---@return boolean
function M.is_needed(cell, delimiter, columns)
  if core.csv_kind(cell) ~= "text" or M.is_total(cell) then
    return true
  end
  local splits = cell:find('[%c,;|"]') or cell:find(delimiter, 1, true) or columns == 1 and cell:find(" ")
  local misleads = cell:find("^[ #%%!/`]") or cell:find("^'*[=+@-]") or cell:find(" $") or cell:find("^sep=")
  return splits and true or misleads ~= nil
end

--- "bare" if a loaded row has a value without quotes; else "all" if it has quotes where none are needed; else
--- "missing" if it has a word for a missing value without quotes; else nil.
---@param row table
---@param delimiter string
---@return string?
function M.habit(row, delimiter)
  local habit
  for i, cell in ipairs(row.cells) do
    if not row.quoted[i] and row.kinds[i] ~= "missing" then
      return "bare"
    elseif row.quoted[i] and not M.is_needed(cell, delimiter, #row.cells) then
      habit = "all"
    elseif not row.quoted[i] and cell ~= "" then
      habit = habit or "missing"
    end
  end
  return habit
end

return M
