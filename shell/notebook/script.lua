-- A notebook as a Lua file. A cell has a `kind`, "code", "markdown" or "raw"; its `source`; the `line` where that
-- starts; and perhaps a `title`, and the fields of TAGS.
local M = {}

-- Jupyter's tags that change how a cell is run, and the fields that stand for them.
local TAGS = {
  { name = "parameters", field = "is_parameters" },
  { name = "injected-parameters", field = "is_injected" },
  { name = "skip-execution", field = "is_skipped" },
  { name = "raises-exception", field = "may_raise" },
}

--- The names of those that a cell has.
---@param cell table
---@return string[]
function M.tags(cell)
  local names = {}
  for _, tag in ipairs(TAGS) do
    if cell[tag.field] then
      table.insert(names, tag.name)
    end
  end
  return names
end

local function kind_in(mark)
  if mark:find("%[markdown%]") or mark:find("%[md%]") then
    return "markdown"
  end
  return mark:find("%[raw%]") and "raw" or "code"
end

local function marked(line)
  local mark = line:match("^%-%- ?%%%%$") and "" or line:match("^%-%- ?%%%%%s+(.-)%s*$")
  if not mark then
    return nil
  end
  local cell, listed = { kind = kind_in(mark) }, mark:match("tags=(%b[])") or ""
  if mark == "parameters" then
    mark, listed = "", '"parameters"'
  end
  for _, tag in ipairs(TAGS) do
    cell[tag.field] = listed:gsub("'", '"'):find('"' .. tag.name .. '"', 1, true) ~= nil
  end
  local title = M.tags(cell)[1] and mark:gsub("%s*tags=%b[]", "") or mark
  cell.title = cell.kind == "code" and title ~= "" and title or nil
  return cell
end

local function mark_of(cell)
  local tags, title = M.tags(cell), cell.title and " " .. cell.title or ""
  if cell.kind ~= "code" then
    return (" [%s]"):format(cell.kind)
  elseif cell.is_parameters and #tags == 1 then
    return " parameters"
  elseif tags[1] then
    return ('%s tags=["%s"]'):format(title, table.concat(tags, '", "'))
  end
  return title
end

local function is_in_long_text(cell)
  local _, problem = load("return " .. table.concat(cell, "\n"))
  return ((problem or "") .. (select(2, load(table.concat(cell, "\n"))) or "")):find("unfinished long") ~= nil
end

local function finish(cell, cells)
  while cell[1] and not cell[1]:find("%S") do
    table.remove(cell, 1)
    cell.line = cell.line + 1
  end
  local source = table.concat(cell, "\n"):gsub("%s+$", "")
  if cell.kind ~= "code" then
    source = select(2, source:match("^%-%-%[(=*)%[\n?(.-)%s*%-*%]%1%]$"))
      or ("\n" .. source)
        :gsub("\n%s-%-%- ?", function(start)
          return (start:gsub("[^\n]", ""))
        end)
        :sub(2)
  end
  local made = { kind = cell.kind, source = source, line = cell.line, title = cell.title }
  for _, tag in ipairs(TAGS) do
    made[tag.field] = cell[tag.field]
  end
  cells[#cells + 1] = source ~= "" and made or nil
end

--- Code in a cell of text starts a cell of its own, since a plain script would run it.
---@param contents string
---@return table[]
function M.read(contents)
  local cells, cell, number = {}, { kind = "code", line = 1 }, 0
  for line in contents:gsub("^#![^\n]*", ""):gmatch("[^\n]*") do
    number = number + 1
    local is_code = cell.kind ~= "code" and line:find("^%s*%S") and not line:find("^%s*%-%-")
    local next_cell = marked(line) or is_code and { line, kind = "code" }
    if next_cell and not is_in_long_text(cell) then
      finish(cell, cells)
      cell, next_cell.line = next_cell, next_cell[1] and number or number + 1
    else
      cell[#cell + 1] = line
    end
  end
  finish(cell, cells)
  return cells
end

---@param notebook table
---@return string
function M.write(notebook)
  local parts = {}
  for i, cell in ipairs(notebook.cells) do
    local source = cell.kind == "code" and cell.source
      or ("-- " .. cell.source:gsub("[\r\n]", "\n-- ")):gsub("%-%- \n", "--\n"):gsub("%-%- %%%%", "--  %%%%")
    parts[i] = ("-- %%%%%s\n%s\n"):format(mark_of(cell), source)
  end
  return table.concat(parts, "\n")
end

return M
