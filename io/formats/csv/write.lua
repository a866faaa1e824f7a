-- Writing tables. Each variable is a column. Those with several dimensions get a row for each element,
-- and a lone matrix keeps its rows and columns.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local gzip = require("tshell.formats.gzip")
local plan = require("tshell.dataset.plan")
local quoting = require("tshell.formats.csv.quoting")
local refuse = require("tshell.dataset.source").refuse
local remarks = require("tshell.dataset.remarks")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local CELL_BYTES = 256

---@param name string
---@param options table
---@return table
function M.target(_, name, options)
  local delimiter = options.delimiter or gzip.extension(name) == "tsv" and "\t" or ","
  if not delimiter:find('^[^%w"\r\n.+-]$') then
    refuse("the delimiter must be one character of punctuation")
  elseif options.quoting ~= nil then
    text.choose("quoting", options.quoting, quoting.STYLES)
  end
  return { mark = delimiter, name = name }
end

local function in_quotes(cell)
  return '"' .. cell:gsub('"', '""') .. '"'
end

-- The reader takes one apostrophe off a quoted formula, so text that has one there already gets another.
local function text_cell(cell, job)
  local is_guarded = not job.raw and cell:find("^'*[=+@\t\r-]") and not tonumber(cell)
  if is_guarded then
    cell = "'" .. cell
    job.guarded = (job.guarded or 0) + 1
  end
  if job.quoting == "none" then
    if cell:find("[\r\n]") or cell:find(job.mark, 1, true) then
      refuse("%s cannot be written without quotes", text.quote(cell))
    end
    return cell
  end
  local is_quoted = job.quoting ~= "minimal" or quoting.is_needed(cell, job.mark, job.columns)
  return is_quoted and in_quotes(cell) or cell
end

local function missing_word(dtype)
  if dtype == "datetime" then
    return "NaT"
  end
  return dtype:find("float") and "nan" or nil
end

local function is_all(cells, word)
  for _, cell in ipairs(cells) do
    if cell ~= word then
      return false
    end
  end
  return true
end

-- A missing value is an empty cell, except where that would not show: between spaces, and as the only sign of times.
local function cells_of(x, job)
  local cells = core.cast(core.reshape(x, { -1 }), "string"):totable()
  local missing = missing_word(x.dtype)
  local spells_missing = job.mark == " " or missing == "NaT" and is_all(cells, missing)
  for i, cell in ipairs(cells) do
    if x.dtype == "string" then
      cells[i] = text_cell(cell, job)
    elseif cell == missing and not spells_missing then
      cells[i] = ""
    elseif job.quoting == "all" or cell:find(job.mark, 1, true) then
      cells[i] = in_quotes(cell)
    end
  end
  return cells
end

-- The dimensions of all, with those of the variable that has most first. Vectors without names share one.
local function common_axes(columns)
  local names, lengths, widest = {}, {}, columns[1]
  for _, stored in ipairs(columns) do
    widest = #stored.dims > #widest.dims and stored or widest
  end
  for _, stored in ipairs({ widest, table.unpack(columns) }) do
    stored.axes = {}
    for axis, dim in ipairs(stored.dims) do
      local place = names[dim] or #stored.dims == 1 and #widest.dims == 1 and 1 or #lengths + 1
      if (lengths[place] or stored.shape[axis]) ~= stored.shape[axis] or place > #widest.dims then
        refuse("%s does not lie along the rows of %s", stored.path, widest.path)
      end
      names[dim], lengths[place], stored.axes[axis] = place, stored.shape[axis], place
    end
  end
  return lengths
end

local function spread(stored, slab)
  local own, shape, order = array.slab(stored.shape), array.slab(slab.count).step, {}
  for axis, place in ipairs(stored.axes) do
    own.start[axis], own.count[axis], shape[place], order[axis] =
      slab.start[place], slab.count[place], slab.count[place], axis - 1
  end
  table.sort(order, function(a, b)
    return stored.axes[a + 1] < stored.axes[b + 1]
  end)
  return core.broadcast_to(core.reshape(core.transpose(stored.read(own), order), shape), slab.count)
end

-- A row of empty cells would be taken for a blank line, so its first says that it is missing.
local function put_row(put, cells, job)
  local line = table.concat(cells, job.mark)
  if cells[1] == "" and #line:gsub('""', "") < #cells then
    line = job.first_missing .. line
  end
  put(line .. "\n")
end

-- "1,5" has to be quoted whether it is text or a number, so the quotes of the name say that it is text. Between
-- spaces, those of the first name say that the line is no phrase.
local function put_names(put, columns, first_cells, job)
  local row = {}
  for i, stored in ipairs(columns) do
    row[i] = text_cell(stored.path:sub(2), job)
    local first = stored.dtype == "string" and first_cells[i] and first_cells[i][1]
    local is_unclear = first and first:find(job.mark, 1, true) and core.csv_kind(first:sub(2, -2)) ~= "text"
    is_unclear = is_unclear or i == 1 and #columns > 1 and job.mark == " " and job.quoting ~= "none"
    if is_unclear and not row[i]:find('^"') then
      row[i] = in_quotes(row[i])
    end
  end
  put_row(put, row, job)
end

local function write_columns(put, columns, job)
  local row, has_names = {}, false
  job.columns = #columns
  job.first_missing = missing_word(columns[1].dtype) or '""'
  for slab in array.blocks(common_axes(columns), CELL_BYTES * #columns) do
    local all = {}
    for i, stored in ipairs(columns) do
      all[i] = cells_of(spread(stored, slab), job)
    end
    if not has_names then
      put_names(put, columns, all, job)
      has_names = true
    end
    for at = 1, #all[1] do
      for i = 1, #all do
        row[i] = all[i][at]
      end
      put_row(put, row, job)
    end
  end
  if not has_names then
    put_names(put, columns, {}, job)
  end
end

-- A matrix has no header, unless it is of text, whose first row would be taken for one.
local function write_matrix(put, stored, job)
  job.columns = stored.shape[2]
  job.first_missing = missing_word(stored.dtype) or '""'
  if stored.dtype == "string" then
    local names = {}
    for i = 1, job.columns do
      names[i] = text_cell("column_" .. i - 1, job)
    end
    put_row(put, names, job)
  end
  for slab in array.blocks(stored.shape, CELL_BYTES, { 1, math.max(stored.shape[2], 1) }) do
    for _, row in ipairs(ts.unstack(stored.read(slab))) do
      put_row(put, cells_of(row, job), job)
    end
  end
end

---@param output table
---@param top table
---@param options table
---@param target table
function M.write(output, top, options, target)
  local columns = plan.variables(top)
  local job = { mark = target.mark, raw = options.raw, quoting = options.quoting or "minimal" }
  if #columns == 0 then
    refuse("there is nothing to save")
  end
  local is_matrix = #columns == 1 and top.chosen and columns[1].dims[2] == "dim_1" and #columns[1].dims == 2
  gzip.write(output, target.name, function(put)
    if is_matrix then
      write_matrix(put, columns[1], job)
    else
      write_columns(put, columns, job)
    end
  end)
  for _, stored in ipairs(columns) do
    if stored.dtype == "datetime" and stored.calendar ~= "standard" and stored.calendar ~= "proleptic_gregorian" then
      local message = "%s: %s is in the %s calendar, which a table cannot tell: JSON, netCDF and Zarr can"
      remarks.add(message:format(target.name, stored.path, stored.calendar))
    end
  end
  if job.guarded then
    local message =
      "%s: %s that a spreadsheet would take for a formula got an apostrophe in front; {raw = true} keeps text as it is"
    remarks.add(message:format(target.name, text.count(job.guarded, "cell")))
  end
end

return M
