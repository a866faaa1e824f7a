-- A dataset of columns as rows of text: its first and last rows, in as many columns as the terminal has room for.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local elements = require("tshell.show.elements")
local passes = require("tshell.dataset.passes")
local text = require("tshell.base.text")

local M = {}

local MOST_COLUMNS, MOST_ROWS, EDGE_ROWS, MOST_NAMED = 1000, 20, 5, 40

-- A statistic of this many elements takes a few milliseconds.
local MOST_REDUCED = 1 << 22

-- Columns of text give up width until they are this narrow, and then columns are left out.
local NARROWEST_TEXT = 24

local GAP = "  "

local function sources_of(a)
  if a.tensor then
    return {}
  end
  return a.inputs or a.made_from or {}
end

--- Whether some values of a lazy array can be had at once: all that it is computed from is in memory, none of the
--- user's code would run, and no statistic goes through a large array.
---@param root table
---@return boolean
function M.is_at_hand(root)
  local is_large, has_statistic = false, false
  for _, a in ipairs(passes.inputs_first(root, sources_of)) do
    local is_leaf = sources_of(a)[1] == nil
    if not a.tensor and not a.is_in_memory and (is_leaf or a.calls_out) then
      return false
    end
    is_large = is_large or array.size(a.shape) > MOST_REDUCED
    has_statistic = has_statistic or a.is_costly and not a.tensor
  end
  return not (is_large and has_statistic)
end

--- The specs of its variables, if it has nothing but vectors along one dimension; or nil.
---@param ds table
---@return table[]?
function M.columns_of(ds)
  local count = #dataset.keys(ds)
  local specs = count <= MOST_COLUMNS and dataset.specs(ds) or {}
  for _, spec in ipairs(specs) do
    local is_vector = #spec.dims == 1 and spec.array.dtype and not spec.note
    if not is_vector or spec.dims[1] ~= specs[1].dims[1] or spec.array.shape[1] ~= specs[1].array.shape[1] then
      return nil
    end
  end
  if count == 0 or #specs ~= count then
    return nil
  end
  return specs
end

local function texts_of(x)
  if x.dtype == "string" then
    local cells = core.totable(x)
    for i, cell in ipairs(cells) do
      cells[i] = text.printable(cell)
    end
    return cells
  end
  local cells = elements.cells(x, 4)
  local all_midnight = x.dtype == "datetime"
  for _, cell in ipairs(cells) do
    all_midnight = all_midnight and (cell == "NaT" or cell:find("T00:00:00$"))
  end
  for i, cell in ipairs(all_midnight and cells or {}) do
    cells[i] = cell:gsub("T00:00:00$", "")
  end
  return cells
end

local function new_column(head, cells, is_text)
  if cells.has_gap then
    table.insert(cells, EDGE_ROWS + 1, "...")
  end
  local column = { lines = table.move(cells, 1, #cells, #head + 1, head), is_text = is_text, width = 0 }
  for _, line in ipairs(column.lines) do
    column.width = math.max(column.width, text.width(line))
  end
  return column
end

-- The rows that are shown of a vector that `part(first, count)` reads.
local function cells_of(length, part)
  if length <= MOST_ROWS then
    return texts_of(part(0, length))
  end
  local cells = texts_of(core.concat({ part(0, EDGE_ROWS), part(length - EDGE_ROWS, EDGE_ROWS) }, 0))
  cells.has_gap = true
  return cells
end

local function column_of(ds, spec)
  local kind = spec.array.dtype
  local units = dataset.member(ds, spec.name).attrs.units
  if type(units) == "string" and units ~= "" then
    kind = ("%s, %s"):format(kind, text.printable(units))
  end
  local cells = cells_of(spec.array.shape[1], function(first, count)
    return array.read(spec.array, array.slab({ count }, { first }))
  end)
  return new_column({ text.printable(spec.name), kind }, cells, spec.array.dtype == "string")
end

local function positions(spec)
  local cells = cells_of(spec.array.shape[1], function(first, count)
    return require("tshell").arange(first, first + count)
  end)
  return new_column({ text.printable(spec.dims[1]), "" }, cells, false)
end

local function least_width(column)
  return column.is_text and math.min(column.width, NARROWEST_TEXT) or column.width
end

-- Takes width from the widest texts, until the columns fit.
local function narrow(columns, width)
  local excess = -width - #GAP
  for _, column in ipairs(columns) do
    excess = excess + column.width + #GAP
  end
  while excess > 0 do
    local widest
    for _, column in ipairs(columns) do
      if column.width > least_width(column) and (not widest or column.width > widest.width) then
        widest = column
      end
    end
    if not widest then
      return
    end
    local taken = math.min(excess, math.max((widest.width - least_width(widest)) // 4, 1))
    widest.width = widest.width - taken
    excess = excess - taken
  end
end

local function line_of(columns, number)
  local cells = {}
  for i, column in ipairs(columns) do
    local cell = text.shorten(column.lines[number], column.width)
    local padding = (" "):rep(column.width - text.width(cell))
    cells[i] = column.is_text and cell .. padding or padding .. cell
  end
  return (table.concat(cells, GAP):gsub(" +$", ""))
end

-- The labels of the rows come first. Without any, the positions do.
local function labels_first(specs)
  local ordered, has_labels = {}, false
  for _, spec in ipairs(specs) do
    if spec.name == spec.dims[1] then
      table.insert(ordered, 1, spec)
      has_labels = true
    else
      table.insert(ordered, spec)
    end
  end
  return ordered, has_labels
end

local function left_out(specs, first)
  local words = { ("and %s:"):format(text.count(#specs - first + 1, "more column")) }
  for i = first, math.min(#specs, first + MOST_NAMED - 1) do
    local comma = i < #specs and "," or ""
    table.insert(words, ("%s (%s)%s"):format(text.printable(specs[i].name), specs[i].array.dtype, comma))
  end
  if #specs >= first + MOST_NAMED then
    table.insert(words, "...")
  end
  return text.filled(words, GAP)
end

--- The lines of a table whose values are at hand, and its size in words; or nil.
---@param ds table
---@return string[]?
---@return string?
function M.lines(ds)
  local _ <close> = core.on_host()
  local specs = M.columns_of(ds)
  if not specs or specs[1].array.shape[1] == 0 then
    return nil
  end
  for _, spec in ipairs(specs) do
    if not M.is_at_hand(spec.array) then
      return nil
    end
  end
  local ordered, has_labels = labels_first(specs)
  local columns = { not has_labels and positions(specs[1]) or nil }
  local width = core.terminal_width() - #GAP
  local used, shown = columns[1] and columns[1].width + #GAP or 0, 0
  for _, spec in ipairs(ordered) do
    local column = column_of(ds, spec)
    if shown > 0 and used + least_width(column) > width then
      break
    end
    table.insert(columns, column)
    used = used + least_width(column) + #GAP
    shown = shown + 1
  end
  narrow(columns, width)
  local lines = {}
  for number = 1, #columns[1].lines do
    lines[number] = GAP .. line_of(columns, number)
  end
  for line in (shown < #ordered and left_out(ordered, shown + 1) or ""):gmatch("[^\n]+") do
    table.insert(lines, line)
  end
  local count = has_labels and #specs - 1 or #specs
  return lines, ("%s, %s"):format(text.count(specs[1].array.shape[1], "row"), text.count(count, "column"))
end

return M
