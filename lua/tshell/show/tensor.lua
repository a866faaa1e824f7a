-- Tensors as text: all of a small one, and the summary and corners of a large one.
local core = require("tshell.core")
local elements = require("tshell.show.elements")
local summary = require("tshell.show.summary")
local text = require("tshell.base.text")

local M = {}

local MOST_ELEMENTS, MOST_LINES, EDGE = 1000, 40, 3

local function aligned_cells(x)
  local cells, widest = elements.cells(x), 0
  for _, cell in ipairs(cells) do
    widest = math.max(widest, text.width(cell))
  end
  for i, cell in ipairs(cells) do
    cells[i] = (" "):rep(widest - text.width(cell)) .. cell
  end
  return cells, widest
end

-- `gaps[axis]` is the position before which "..." stands. Only a vector wraps over lines.
local function bracket(x, gaps, width)
  local cells, widest = aligned_cells(x)
  local taken, per_line = 0, math.max((width - 1) // (widest + 2), 1)
  local function nested(axis)
    if axis == x.ndim then
      taken = taken + 1
      return cells[taken]
    end
    local below, parts = x.ndim - 1 - axis, {}
    local separator = below == 0 and ", " or "," .. ("\n"):rep(math.min(below, 2)) .. (" "):rep(axis + 1)
    for i = 0, x.shape[axis] - 1 do
      local wraps = x.ndim == 1 and not gaps[0] and i % per_line == 0
      if i > 0 then
        parts[#parts + 1] = wraps and ",\n " or separator
      end
      parts[#parts + 1] = gaps[axis] == i and "..." .. separator or ""
      parts[#parts + 1] = nested(axis + 1)
    end
    return "[" .. table.concat(parts) .. "]"
  end
  return nested(0)
end

local function fits(block, width, most_lines)
  for line in block:gmatch("[^\n]*") do
    most_lines = most_lines - 1
    if text.width(line) > width or most_lines < 0 then
      return false
    end
  end
  return true
end

local function corners_of_matrix(x, width)
  local block
  for columns = EDGE, 1, -1 do
    local kept, gaps = x, {}
    for axis, length in pairs(x.shape) do
      local edge = axis == x.ndim - 1 and columns or EDGE
      if length > 2 * edge then
        kept = core.concat({ core.slice(kept, axis, 0, edge), core.slice(kept, axis, -edge) }, axis)
        gaps[axis] = edge
      end
    end
    block = bracket(kept, gaps, math.maxinteger)
    if fits(block, width, MOST_LINES) then
      return block
    end
  end
  return (block:gsub("[^\n]+", function(line)
    return text.shorten(line, width)
  end))
end

-- Of a stack of matrices, the first and the last are shown, each under its index.
local function corners(x, width)
  if x.ndim <= 2 then
    return corners_of_matrix(x, width)
  end
  local first, last, blocks = {}, {}, {}
  for axis = 0, x.ndim - 3 do
    first[axis + 1], last[axis + 1] = 0, x.shape[axis] - 1
  end
  for _, index in ipairs({ first, math.max(table.unpack(last)) > 0 and last or nil }) do
    table.insert(blocks, "at " .. table.concat(index, ", ") .. ":")
    table.insert(blocks, corners_of_matrix(core.index(x, index), width))
  end
  return table.concat(blocks, "\n")
end

---@param x Tensor
---@param with_heading? boolean also name the dtype and shape of a small tensor
---@return string
function M.show(x, with_heading)
  local _ <close> = core.untraced() -- printing is for people, and loses no gradient
  if core.is_freed(x) then
    return "freed tensor"
  elseif x.size == 0 then
    return summary.heading(x) .. " []"
  end
  local width = core.terminal_width()
  local whole = x.size <= MOST_ELEMENTS and bracket(x, {}, width)
  if whole and fits(whole, width, x.ndim == 1 and MOST_LINES // 5 or MOST_LINES) then
    return with_heading and summary.heading(x) .. "\n" .. whole or whole
  end
  return summary.describe(x, width) .. "\n" .. corners(x, width)
end

--- One short line, for a tensor among other values.
---@param x Tensor
---@return string
function M.brief(x)
  local _ <close> = core.untraced()
  if core.is_freed(x) or x.size == 0 then
    return M.show(x)
  end
  return x.ndim <= 1 and x.size <= 6 and bracket(x, {}, math.maxinteger) or summary.heading(x)
end

return M
