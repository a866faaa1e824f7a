-- Rows and columns: a list of flat tables with the same fields, or a dataset of vectors along one dimension.
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")

local M = {}

local MOST_ROWS, MOST_COLUMNS = 60, 30

local MOST_CELL_WIDTH = 80

local function cell(value)
  if math.type(value) == "float" then
    return ("%.6g"):format(value)
  elseif type(value) == "string" then
    return text.printable(value)
  elseif value == nil then
    return ""
  end
  return require("tshell.show.value").brief(value)
end

local function is_flat(row)
  if not kinds.is_plain(row) then
    return false
  end
  for key, value in pairs(row) do
    if type(key) ~= "string" or type(value) == "table" and not kinds.metafield(value, "__tostring") then
      return false
    end
  end
  return true
end

-- The name comes first and then other texts, since they tell which row it is. None if a row is not flat.
local function columns_of(list)
  local types = {}
  for _, row in ipairs(list) do
    if not is_flat(row) then
      return {}
    end
    for key, value in pairs(row) do
      types[key] = types[key] or type(value)
    end
  end
  local texts, others = {}, {}
  for _, key in ipairs(text.sorted_keys(types)) do
    if key == "name" then
      table.insert(texts, 1, key)
    else
      table.insert(types[key] == "string" and texts or others, key)
    end
  end
  return table.move(others, 1, #others, #texts + 1, texts)
end

local function rows_of(names, count, value_at, most_rows)
  if #names == 0 or #names > MOST_COLUMNS then
    return nil
  end
  most_rows = most_rows or MOST_ROWS
  local rows = { {} }
  for c, name in ipairs(names) do
    rows[1][c] = text.printable(name)
    for r = 1, math.min(count, most_rows) do
      rows[r + 1] = rows[r + 1] or {}
      rows[r + 1][c] = text.shorten(cell(value_at(r, name)), MOST_CELL_WIDTH)
    end
  end
  if count > most_rows then
    table.insert(rows, { ("... %d more"):format(count - most_rows) })
  end
  return rows
end

local function is_list(value)
  local has_no_class = kinds.is_plain(value) or require("tshell.base.json").is_list(value)
  return has_no_class and #value > 0 and #text.sorted_keys(value) == #value
end

--- The cells of a list of two or more records, with their names as the first row; or nil.
---@param list any
---@param most_rows? integer
---@return string[][]?
function M.of_list(list, most_rows)
  if not is_list(list) or #list < 2 then
    return nil
  end
  return rows_of(columns_of(list), #list, function(r, name)
    return list[r][name]
  end, most_rows)
end

local function is_node(value)
  return kinds.is_plain(value) and value.op ~= nil and value.captures ~= nil and value.outputs ~= nil
end

local function joined(names)
  return text.printable(table.concat(names, ", "))
end

local function is_step(value)
  return kinds.is_plain(value) and value.chained ~= nil and value.op ~= nil and value.nodes ~= nil
end

local function of_steps(plan)
  local rows = { { "", "op", "nodes" } }
  for place, step in ipairs(plan) do
    if not is_step(step) then
      return nil
    end
    local names = {}
    for i, node in ipairs(step.nodes) do
      names[i] = node.name
    end
    table.insert(rows, { tostring(place), text.printable(step.op), joined(names) })
  end
  return rows
end

--- The same for a list of a model's nodes, or of the steps of its plan. Each has a row, which starts with its place in
--- the list.
---@param list any
---@return string[][]?
function M.of_nodes(list)
  if type(list) ~= "table" or not (kinds.is_plain(list) or require("tshell.base.json").is_list(list)) then
    return nil
  elseif is_step(list[1]) and is_list(list) then
    return of_steps(list)
  elseif not is_node(list[1]) or not is_list(list) then
    return nil
  end
  local rows = { { "", "op", "name", "inputs -> outputs" } }
  for place, node in ipairs(list) do
    if not is_node(node) then
      return nil
    end
    local flow = ("%s -> %s"):format(joined(node.inputs), joined(node.outputs))
    table.insert(rows, { tostring(place), text.printable(node.op), text.printable(node.name), (flow:gsub("^ ", "")) })
  end
  return rows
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
