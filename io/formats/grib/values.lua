-- The values of a GRIB variable. It is read as a chunked array, whose chunks are its fields.
local ahead = require("tshell.dataset.ahead")
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")

local M = {}

local FLOAT, MISSING = elements.parse("<f4"), string.pack("<f", math.abs(0 / 0))

-- No more than this many of joined files are open at a time: see source.lua.
local MOST_FILES = 16

-- The fields by their row-major number among the axes.
local function number_fields(fields, axes)
  local positions, numbered = {}, {}
  for i, axis in ipairs(axes) do
    positions[i] = {}
    for position, label in ipairs(axis.labels) do
      positions[i][label] = position - 1
    end
  end
  for _, field in ipairs(fields) do
    local number = 0
    for i, axis in ipairs(axes) do
      number = number * #axis.labels + positions[i][field.labels[axis.key]]
    end
    numbered[number] = field
  end
  return numbered
end

-- For each chunk of a slab its field, or false; and in how many files those lie.
local function fields_in(layout, slab)
  local wanted, files, count = core.chunk_places(slab, layout.chunk), {}, 0
  for i, place in ipairs(wanted) do
    local number = 0
    for axis = 1, #layout.axes do
      number = number * layout.shape[axis] + place[axis]
    end
    local field = layout.numbered[number]
    if field and not files[field.file] then
      files[field.file] = true
      count = count + 1
    end
    wanted[i] = field or false
  end
  return wanted, count
end

local function read(layout, slab)
  local wanted, file_count = fields_in(layout, slab)
  if file_count > MOST_FILES then
    local axis = 1
    while slab.count[axis] == 1 do
      axis = axis + 1
    end
    local half = slab.count[axis] // 2
    local first <close> = read(layout, array.along(slab, axis, slab.start[axis], half))
    local rest = array.along(slab, axis, slab.start[axis] + half * slab.step[axis], slab.count[axis] - half)
    local second <close> = read(layout, rest)
    return core.concat({ first, second }, axis - 1)
  end
  local locations = {}
  for i, field in ipairs(wanted) do
    locations[i] = field and { field.file:blob(), field.offset, field.size, field.place } or {}
  end
  local task = core.read_chunks(slab, layout.chunk, layout.order, MISSING, { format = "grib" }, nil, locations)
  return elements.decode(ahead.complete(task), FLOAT)
end

--- An array node, without its dimensions and attributes. Where there is no field, it has NaN.
---@param fields table[]
---@param axes table[] those that are dimensions
---@param grid table
---@return table
function M.node(fields, axes, grid)
  local layout = { axes = axes, shape = {}, chunk = {}, order = {} }
  for i, axis in ipairs(axes) do
    layout.shape[i] = #axis.labels
    layout.chunk[i] = 1
  end
  for _, length in ipairs(grid.shape) do
    table.insert(layout.shape, length)
    table.insert(layout.chunk, length)
  end
  for axis = 1, #layout.shape do
    layout.order[axis] = axis - 1
  end
  if grid.is_by_columns then
    table.insert(layout.order, table.remove(layout.order, #layout.order - 1))
  end
  local node = { shape = elements.check_shape(layout.shape, "shape"), dtype = "float32" }
  node.encoding = { chunks = core.tuple(array.copy(layout.chunk)) }
  function node.read(slab)
    layout.numbered = layout.numbered or number_fields(fields, axes)
    return read(layout, slab)
  end
  return node
end

return M
