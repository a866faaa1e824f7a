-- Writing tables. Each variable is a column. Those with several dimensions get a row for each element,
-- and a lone matrix keeps its rows and columns.
local array = require("tshell.io.array")
local core = require("tshell.core")
local plan = require("tshell.io.plan")
local refuse = require("tshell.io.source").refuse
local ts = require("tshell")

local M = {}

local CELL_BYTES = 256

M.SAVE_OPTIONS = { "delimiter", "raw" }

---@param name string
---@param options table
---@return table
function M.target(_, name, options)
  local delimiter = options.delimiter or name:lower():find("%.tsv$") and "\t" or ","
  return delimiter:find('^[^%w"\r\n.+-]$') and { mark = delimiter, name = name }
    or refuse("the delimiter must be one character of punctuation")
end

local function text_cell(cell, job)
  if not job.raw and cell:find("^[=+@\t\r-]") and not tonumber(cell) then
    cell, job.guarded = "'" .. cell, (job.guarded or 0) + 1
  end
  local plain = not cell:find('[,;|"\t\r\n]')
    and not cell:find(job.mark, 1, true)
    and not cell:find("^[ #]")
    and not cell:find(" $")
  return plain and cell or '"' .. cell:gsub('"', '""') .. '"'
end

local function cells_of(x, job)
  x = core.reshape(x, { -1 })
  local missing = x.dtype == "datetime" and "NaT" or x.dtype:find("float") and "nan"
  local cells = core.cast(x, "string"):totable()
  for i, cell in ipairs((missing or x.dtype == "string") and cells or {}) do
    cells[i] = cell == missing and "" or missing and cell or text_cell(cell, job)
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

-- A row of empty cells starts with quotes, or it would be taken for a blank line.
local function put_row(put, cells, job)
  local line = table.concat(cells, job.mark)
  put(#line < #cells and '""' .. line .. "\n" or line .. "\n")
end

local function write_columns(put, columns, job)
  local row = {}
  for i, stored in ipairs(columns) do
    row[i] = text_cell(stored.path:sub(2), job)
  end
  put_row(put, row, job)
  for slab in array.blocks(common_axes(columns), CELL_BYTES * #columns) do
    local all = {}
    for i, stored in ipairs(columns) do
      all[i] = cells_of(spread(stored, slab), job)
    end
    for at = 1, #all[1] do
      for i = 1, #all do
        row[i] = all[i][at]
      end
      put_row(put, row, job)
    end
  end
end

local function write_matrix(put, stored, job)
  for slab in array.blocks(stored.shape, CELL_BYTES, { 1, math.max(stored.shape[2], 1) }) do
    for _, row in ipairs(ts.unstack(stored.read(slab))) do
      put_row(put, cells_of(row, job), job)
    end
  end
end

---@param path string
---@param top table
---@param options table
---@param target table
function M.write(path, top, options, target)
  local columns, job = plan.variables(top), { mark = target.mark, raw = options.raw }
  local matrix = #columns == 1 and top.chosen and columns[1].dims[2] == "dim_1" and #columns[1].dims == 2
  require("tshell.io.output").write(path, function(put)
    (matrix and write_matrix or write_columns)(
      put,
      matrix and columns[1] or #columns > 0 and columns or refuse("there is nothing to save"),
      job
    )
  end)
  if job.guarded then
    local message =
      "%s: %s that a spreadsheet would take for a formula got an apostrophe in front; {raw = true} keeps text as it is"
    core.notice(message:format(target.name, require("tshell.text").count(job.guarded, "cell")))
  end
end

return M
