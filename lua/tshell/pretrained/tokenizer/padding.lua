-- Padding token ids. They have no mask beside them, so what was added is remembered for ts.generate.
local core = require("tshell.core")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

-- By a vector, the slices of its `real` ids and of its `padding`, and the `filler`. By a matrix, those of its rows.
local marks = setmetatable({}, { __mode = "k" })

-- A copy or a view has no mark, but its length and the id at one end can show that it may be padded.
local forms = {}

local function form_of(ids, on_left)
  return ("%d %d %s"):format(#ids, ids[on_left and 0 or -1], on_left and "left" or "right")
end

local function slices(count, length, on_left)
  if on_left then
    return length - count .. ":", ":" .. length - count
  end
  return ":" .. count, count .. ":"
end

---@param list integer[]
---@param length integer
---@param filler integer
---@param on_left? boolean
---@return Tensor
function M.added(list, length, filler, on_left)
  local x = ts.full({ length }, filler, { dtype = "int64", device = "cpu" })
  local real = slices(#list, length, on_left)
  x[real] = core.tensor(list, "int64", "cpu")
  return x
end

--- As `added`, for ids that may become a prompt.
---@param list integer[]
---@param length integer
---@param filler integer
---@param on_left? boolean
---@return Tensor
function M.ids(list, length, filler, on_left)
  local ids = M.added(list, length, filler, on_left)
  local real, padding = slices(#list, length, on_left)
  marks[ids] = { real = real, padding = padding, filler = filler }
  if length > #list then
    forms[form_of(ids, on_left)] = true
  end
  return ids
end

--- `ts.stack`, which keeps what is known of each row's padding.
---@param rows Tensor[]
---@return Tensor
function M.stack(rows)
  local matrix = ts.stack(rows)
  marks[matrix] = {}
  for i, row in ipairs(rows) do
    marks[matrix][i] = marks[row]
  end
  return matrix
end

--- `ts.unstack`, which does too.
---@param matrix Tensor
---@param original any what the matrix was converted from
---@return Tensor[]
function M.unstack(matrix, original)
  local rows = ts.unstack(matrix)
  for i, mark in ipairs(marks[original] or {}) do
    marks[rows[i]] = mark
  end
  return rows
end

--- A vector of ids without a tokenizer's padding. It raises if they look padded, and that cannot be known.
---@param ids Tensor
---@param original any what they were converted from
---@return Tensor
function M.removed(ids, original)
  local mark = marks[original]
  if mark and ids[mark.padding]:equal(mark.filler):all() then
    return ids[mark.real]
  elseif forms[form_of(ids, true)] or forms[form_of(ids, false)] then
    text.fail(
      "a prompt of %d ids may hold a tokenizer's padding: give what encode or batch gave as it is, give mask, or "
        .. "encode with {padding = false}",
      #ids
    )
  end
  return ids
end

return M
