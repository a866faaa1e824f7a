-- Classic netCDF, in its three versions. netCDF's own library reads a file that is cut off as zeros.
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse

local M = {}

-- By their numbers. The second is text, and those after the sixth are only in version 5.
M.TYPES = { ">i1", ">u1", ">i2", ">i4", ">f4", ">f8", ">u1", ">u2", ">u4", ">i8", ">u8" }
M.TEXT, M.DIMENSIONS, M.VARIABLES, M.ATTRIBUTES = 2, 10, 11, 12

local MOST_AXES = 16

--- The formats of a count and of a place in the file, for string.pack.
---@param version integer
---@return string
---@return string
function M.number_formats(version)
  local count = version == 5 and ">i8" or ">I4"
  local offset = version == 1 and ">I4" or ">i8"
  return count, offset
end

local Header = {}
Header.__index = Header

function Header:take(size)
  if self.at + size > #self.bytes then
    elements.require_size(self.file:size(), self.at + size)
    self.bytes = self.file:read(0, math.min(math.max(4 * (self.at + size), 1 << 14), self.file:size()))
  end
  self.at = self.at + size
  return self.bytes:sub(self.at - size + 1, self.at)
end

function Header:number(format)
  local number = string.unpack(format or self.count, self:take(string.packsize(format or self.count)))
  return number >= 0 and number < 1 << 59 and number or refuse("its header is damaged")
end

-- Nil for a file that was streamed, which has all bits set there.
function Header:records()
  local size = string.packsize(self.count)
  if self:take(size):find("[^\255]") then
    self.at = self.at - size
    return self:number()
  end
end

function Header:padded(size)
  return self:take(size + -size % 4):sub(1, size)
end

function Header:type()
  local number = self:number(">I4")
  return elements.parse(M.TYPES[number] or refuse("its header is damaged")), number == M.TEXT
end

-- Each entry starts with its name.
function Header:each(tag, action)
  local found, count = self:number(">I4"), self:number()
  for _ = 1, (found == tag or count == 0) and count or refuse("its header is damaged") do
    action(self:padded(self:number()))
  end
end

function Header:attributes()
  local attrs = {}
  self:each(M.ATTRIBUTES, function(name)
    local type, is_text = self:type()
    local count = self:number()
    local bytes = self:padded(count * type.width)
    attributes.store(
      attrs,
      name,
      is_text and core.tensor((bytes:gsub("%z+$", "")), "string", "cpu")
        or elements.decode(core.reshape(core.from_string(bytes), { count, type.width }), type)
    )
  end)
  return attrs
end

function Header:variable(name, dims)
  local v = { name = name, dims = {}, shape = {} }
  for axis = 1, self:number() do
    local dim = dims[self:number() + 1] or refuse("its header is damaged")
    if axis >= MOST_AXES then
      refuse("a variable has %d axes or more, which is too many", MOST_AXES)
    elseif axis > 1 and dim.unlimited then
      refuse("its header is damaged: the unlimited dimension is not a variable's first")
    end
    v.dims[axis], v.shape[axis], v.by_records = dim.name, dim.length, v.by_records or axis == 1 and dim.unlimited
  end
  v.attrs = self:attributes()
  v.type, v.characters = self:type()
  self:take(string.packsize(self.count)) -- its size, which is wrong for a large one
  v.offset = self:number(self.place)
  return v
end

--- The bytes of one record, with its padding, from those of each variable in it.
---@param sizes integer[]
---@return integer
function M.record_size(sizes)
  local total = 0
  for _, size in ipairs(sizes) do
    total = total + size + (#sizes > 1 and -size % 4 or 0)
  end
  return total
end

-- A record that was begun counts, so that the file is then seen to be cut off.
local function count_records(layout, size)
  local first
  for _, v in ipairs(layout.variables) do
    first = v.by_records and math.min(first or v.offset, v.offset) or first
  end
  layout.records = first and math.max(-((first - size) // layout.record_size), 0) or 0
  for _, dim in ipairs(layout.dims) do
    dim.length = dim.unlimited and layout.records or dim.length
  end
  for _, v in ipairs(layout.variables) do
    v.shape[1] = v.by_records and layout.records or v.shape[1]
  end
end

--- Gives `version`, `records`, `record_size`, `dims`, `attrs` and `variables`.
---@param file table
---@return table
function M.read_header(file)
  local header = setmetatable({ file = file, bytes = "", at = 0 }, Header)
  local version = header:take(4):match("^CDF([\1\2\5])") or refuse("it is not a classic netCDF file")
  local layout, sizes = { version = version:byte(), dims = {}, variables = {} }, {}
  header.count, header.place = M.number_formats(layout.version)
  local records = header:records()
  layout.records = records or 0
  header:each(M.DIMENSIONS, function(name)
    local length = header:number()
    table.insert(
      layout.dims,
      { name = name, length = length == 0 and layout.records or length, unlimited = length == 0 }
    )
  end)
  layout.attrs = header:attributes()
  header:each(M.VARIABLES, function(name)
    local v = header:variable(name, layout.dims)
    v.row_size = elements.bytes(v.type, { table.unpack(elements.check_shape(v.shape, "header"), 2) })
    layout.variables[#layout.variables + 1], sizes[#sizes + 1] = v, v.by_records and v.row_size or nil
  end)
  layout.record_size = M.record_size(sizes)
  if not records then
    count_records(layout, file:size())
  end
  return layout
end

local function node_of(file, v, layout)
  v.first_stride = v.by_records and layout.record_size or nil
  local rows = v.shape[1] or 1
  elements.require_size(
    file:size(),
    rows > 0 and v.offset + (rows - 1.0) * (v.first_stride or v.row_size) + v.row_size or 0
  )
  local node = elements.node(v.type, v.shape, function(slab)
    return elements.gather(file:blob(), v, slab)
  end)
  node.characters, node.default_fill, node.encoding =
    v.characters, true, { unlimited = v.by_records and { v.dims[1] } or nil }
  function node.dims()
    return { table.unpack(v.dims) }
  end
  function node.attrs()
    return v.attrs
  end
  return node
end

---@param file table
---@return table
function M.open(file)
  local layout, names, members = M.read_header(file), {}, {}
  for i, v in ipairs(layout.variables) do
    names[i], members[v.name] = v.name, node_of(file, v, layout)
  end
  local group = require("tshell.dataset.node").listed(names, members, layout.attrs)
  function group.dims()
    local lengths = {}
    for _, dim in ipairs(layout.dims) do
      lengths[dim.name] = dim.length
    end
    return lengths
  end
  return group
end

return M
