-- MATLAB's kinds of value as nodes, whatever version they were saved in. A `shape` is as MATLAB shows it.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local lazy = require("tshell.dataset.lazy")
local refuse = require("tshell.dataset.source").refuse
local ts = require("tshell")

local M = {}

local MOST_CELLS = 1 << 24

---@param list any[]
---@return any[]
function M.reversed(list)
  local other = {}
  for i, item in ipairs(list) do
    other[#list + 1 - i] = item
  end
  return other
end

--- MATLAB stores its first axis innermost, so that is a lazy array of the reversed shape.
---@param stored table
---@return table
function M.numbers(stored)
  local order = {}
  for axis = 1, #stored.shape do
    order[axis] = #stored.shape + 1 - axis
  end
  local turned = lazy.transpose(stored, order)
  local node = { shape = turned.shape, dtype = turned.dtype, read = turned.read }
  node.encoding = { chunks = turned.chunks and core.tuple(array.copy(turned.chunks)) }
  return node
end

---@param shape integer[]
---@param dtype string
---@return table
function M.empty(shape, dtype)
  if array.size(elements.check_shape(shape, "shape")) ~= 0 then
    refuse("it is damaged: it has no values for its shape")
  end
  return array.of_tensor(array.blank({ dtype = dtype }, shape))
end

--- The dtype that real and imaginary parts of that one give.
---@param dtype string
---@return string
function M.complex_dtype(dtype)
  return dtype == "float32" and "complex64" or "complex128"
end

---@param real Tensor
---@param imaginary Tensor
---@return Tensor
function M.complex(real, imaginary)
  local pairs_of = ts.stack({ real, imaginary }, -1):astype(real.dtype == "float32" and "float32" or "float64")
  return core.squeeze(core.view(core.copy(pairs_of), M.complex_dtype(real.dtype)), { -1 })
end

-- From UTF-16, or from whole code points.
local function as_utf8(codes, first, step, count)
  local letters, at = {}, 0
  while at < count do
    local code, following = codes[first + at * step], at + 1 < count and codes[first + (at + 1) * step] or 0
    at = at + 1
    if code >> 10 == 0x36 and following >> 10 == 0x37 then
      code = 0x10000 + (code & 0x3FF) * 0x400 + (following & 0x3FF)
      at = at + 1
    elseif code >> 11 == 0x1B or code > 0x10FFFF then
      code = 0xFFFD
    end
    letters[#letters + 1] = utf8.char(code)
  end
  return table.concat(letters)
end

-- Strings that are listed in MATLAB's order, as a node of that shape.
local function strings_node(shape, list_them)
  local strings
  local stored = { shape = M.reversed(shape), dtype = "string" }
  function stored.read(slab)
    strings = strings or core.reshape(core.tensor(list_them(), "string", "cpu"), stored.shape)
    return core.copy(array.part(strings, slab))
  end
  return M.numbers(stored)
end

--- Characters: the last axis runs along each string. A node with one string at most also has `line()`.
---@param shape integer[]
---@param read_codes fun(): integer[] in MATLAB's order
---@return table
function M.text(shape, read_codes)
  local outer = elements.check_shape(shape, "shape")
  local length = table.remove(outer) or refuse("it is damaged: it has no shape")
  local count = array.size(outer)
  if count > MOST_CELLS then
    refuse("it has over %d strings", MOST_CELLS)
  end
  local function list_them()
    local codes, strings = {}, {}
    if length > 0 and count > 0 then
      codes = read_codes()
    end
    if count == 1 then
      length = math.min(length, #codes) -- writers differ in what the length of UTF-8 counts
    elseif #codes < count * length then
      refuse("it is damaged: it has too few characters for its shape")
    end
    for i = 1, count do
      strings[i] = as_utf8(codes, i, count, length)
    end
    return strings
  end
  local node = strings_node(outer, list_them)
  if count <= 1 then
    function node.line()
      return list_them()[1] or ""
    end
  end
  return node
end

--- A group whose members are made when they are asked for.
---@param names string[]
---@param make fun(index: integer): table
---@param attrs? table
---@return table
function M.group(names, make, attrs)
  local index_of, members = {}, {}
  for i, name in ipairs(names) do
    index_of[name] = index_of[name] or i
  end
  local node = require("tshell.dataset.node").listed(names, members, attrs)
  function node.member(name)
    members[name] = members[name] or index_of[name] and make(index_of[name])
    return members[name]
  end
  return node
end

-- Its members are named by MATLAB's linear index, from 1.
local function numbered_group(shape, class, make)
  local names = {}
  if array.size(elements.check_shape(shape, "shape")) > MOST_CELLS then
    refuse("it has over %d elements", MOST_CELLS)
  end
  for i = 1, array.size(shape) do
    names[i] = tostring(i)
  end
  return M.group(names, make, { class = class, shape = core.tensor(shape, "int64", "cpu") })
end

--- A cell array: strings if each element is one, and otherwise a group.
---@param shape integer[]
---@param element fun(index: integer): table
---@return table
function M.cell(shape, element)
  local group = numbered_group(shape, "cell", element)
  local names = group.names()
  for _, name in ipairs(names) do
    if not group.member(name).line then
      return group
    end
  end
  if #names == 0 then
    return group
  end
  return strings_node(shape, function()
    local strings = {}
    for i, name in ipairs(names) do
      strings[i] = group.member(name).line()
    end
    return strings
  end)
end

--- A struct is a group of its fields, and an array of them a group of such groups.
---@param shape integer[]
---@param fields string[]
---@param value fun(element: integer, field: integer): table
---@return table
function M.struct(shape, fields, value)
  local function element(index)
    return M.group(fields, function(field)
      return value(index, field)
    end)
  end
  if array.size(shape) == 1 then
    return element(1)
  end
  return numbered_group(shape, "struct", element)
end

-- The positions in a slab's axis of those indices that it has, and a mask of which those are.
local function within(indices, slab, axis)
  local moved, step = indices - slab.start[axis], slab.step[axis]
  local is_in = moved:greater_equal(0):logical_and((moved % step):equal(0))
  return moved // step, is_in:logical_and(moved:less(slab.count[axis] * step))
end

--- A sparse matrix, of which each part that is read is dense.
---@param shape integer[]
---@param dtype string
---@param read_parts fun(): Tensor, Tensor, Tensor the values, their rows, and where each column starts
---@return table
function M.sparse(shape, dtype, read_parts)
  local node = { shape = elements.check_shape(shape, "shape"), dtype = dtype }
  if #shape ~= 2 then
    refuse("it is damaged: a sparse matrix has two axes")
  end
  function node.read(slab)
    local values, rows, starts = read_parts()
    starts = starts:astype("int64")
    if starts.size ~= shape[2] + 1 or starts[-1] > math.min(values.size, rows.size) then
      refuse("it is damaged: its columns do not fit its values")
    end
    local dense = array.blank(node, slab.count)
    local first, past = starts[slab.start[2]], starts[slab.start[2] + (slab.count[2] - 1) * slab.step[2] + 1]
    if first < past then
      local entries = ts.arange(first, past, 1, { dtype = "int64", device = "cpu" })
      local row, has_row = within(rows[entries]:astype("int64"), slab, 1)
      local column, has_column = within(ts.searchsorted(starts, entries + 1) - 1, slab, 2)
      local is_in = has_row:logical_and(has_column)
      dense[{ row[is_in], column[is_in] }] = values[entries][is_in]:astype(dtype)
    end
    return dense
  end
  return node
end

--- What is listed, and raises when it is read.
---@param class string
---@return table
function M.unreadable(class)
  return { shape = {}, note = ("a MATLAB %s: convert it to a struct or an array there"):format(class) }
end

return M
