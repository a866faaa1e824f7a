-- The columns of a JSON value: their names, and their dtypes from the counts of table.h.
--
-- As in other tables, a column gets a dtype only if every cell has one sure value in it. Otherwise it is text.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local function as_text(column, reason)
  column.note = reason
  return "string"
end

local function dtype_of_numbers(column)
  local is_integral = column.integers == column.count
  if is_integral and column.missing == 0 and column.beyond_int64 == 0 then
    return "int64"
  elseif is_integral and column.missing == 0 and column.beyond_uint64 == 0 and column.negative == 0 then
    return "uint64"
  elseif column.rounded > 0 or is_integral and column.beyond_float > 0 then
    column.is_mixed = not is_integral
    return as_text(column, 'has integers that a float would round, so it is text: give it the dtype "float64" to round')
  end
  return "float64"
end

local function usual_dtype(column)
  if column.is_irregular then
    return as_text(column, "has lists of different shapes, or objects in lists, so it is text that holds their JSON")
  elseif column.count == 0 then
    return "float64"
  elseif column.bools == column.count then
    return column.missing == 0 and "bool" or "float64"
  elseif column.integers + column.floats + column.nonfinite == column.count then
    return dtype_of_numbers(column)
  elseif column.times > 0 and column.times + column.blanks == column.count then
    return "datetime"
  elseif column.strings == column.count then
    return "string"
  end
  column.is_mixed = true
  return as_text(column, "mixes kinds of values, so it is text: give it a dtype if they are all numbers")
end

-- pandas writes times as counts since 1970 unless it is told otherwise, and knows them again by such names.
local function is_named_as_time(name)
  name = name:lower()
  return name:find("_at$") or name:find("time$") or name:find("^timestamp") or name:find("date$") or name == "modified"
end

local function choose(column, document, declared)
  local asked = document:dtype_for(column.name)
  column.missing = array.size(column.shape) - column.count
  column.dtype = asked or declared
  if not column.dtype then
    column.may_be_times = column.count > 0 and column.integers == column.count and is_named_as_time(column.name)
    column.dtype = column.may_be_times and document.date_unit and "datetime" or usual_dtype(column)
  end
  local kind = core.dtype_info(column.dtype)
  column.read_as = kind == "complex" and column.strings > 0 and "string" or column.dtype
  column.counts_time = column.dtype == "datetime" and column.integers + column.floats > 0
  if column.is_irregular and column.dtype ~= "string" then
    refuse("'%s' has lists of different shapes, and cannot be read as %s", column.name, column.dtype)
  elseif column.missing > 0 and (column.dtype == "bool" or column.dtype:find("int")) then
    refuse("'%s' lacks a value, which %s cannot show", column.name, column.dtype)
  elseif column.counts_time and (column.strings > 0 or not document.date_unit) then
    refuse("'%s' has numbers for times: give date_unit, such as \"ms\", if all count from 1970", column.name)
  end
end

local function finish(column, document)
  local values = column.values
  if column.counts_time then
    column.values = document:times_of(core.view(values, "int64"))
  elseif values.dtype ~= column.dtype then
    column.values = core.cast(values, column.dtype)
  elseif column.may_be_times and values.dtype ~= "string" and values:greater(1e8):any() then
    column.note = 'has numbers: give date_unit, such as "ms" or "s", if they count time from 1970'
  end
end

local function name_of(column, how)
  if column.position then
    return (how.names or {})[column.position] or "column_" .. column.position - 1
  elseif not column.parent then
    return how.name or "__values__"
  elseif column.parent.parent or column.parent.position then
    return column.parent.name .. "." .. column.key
  end
  return column.key ~= "" and column.key or "column_0"
end

-- One that is only ever an object, or null, is its members.
local function is_wanted(column, all)
  local has_cells = column.count > 0 or column.is_irregular or #column.shape > 1
  return has_cells or not column.has_members and (column ~= all[1] or #all == 1)
end

--- The columns of the value at an offset, each with its `name`, `values` and any `note`; and the labels of the rows.
--- `how` has the `layout` of table.h, and perhaps `by_position` with the `names` for that, the `name` of a lone
--- column, the `dtypes` that the file declares by name, and a `calendar`.
---@param document table
---@param from integer
---@param how table
---@return table[]
---@return Tensor
function M.read(document, from, how)
  local wanted = {}
  local function choose_all(all)
    for _, column in ipairs(all) do
      column.name = name_of(column, how)
      if is_wanted(column, all) then
        choose(column, document, (how.dtypes or {})[column.name])
        table.insert(wanted, column)
      end
    end
  end
  local calendar = how.calendar or "proleptic_gregorian"
  local _, labels = core.json_table(document.text, from, how.layout, how.by_position, calendar, choose_all)
  for _, column in ipairs(wanted) do
    finish(column, document)
  end
  return wanted, labels
end

return M
