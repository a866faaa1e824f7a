-- MATLAB's version 7.3, which is HDF5 with attributes that tell each value's class. Cells, and the fields of an array
-- of structs, are references to values in a hidden group.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse
local values = require("tshell.formats.matlab.values")

local M = {}

local MOST_DEPTH = 100

local DTYPES = { double = "float64", single = "float32", logical = "bool", ["canonical empty"] = "float64" }
for name in ("int8 int16 int32 int64 uint8 uint16 uint32 uint64"):gmatch("%S+") do
  DTYPES[name] = name
end

local function require_array(node)
  if not node or node.names or not (node.dtype or node.fields) then
    refuse("it is damaged: %s", node and node.note or "a part of it is missing")
  end
  return node
end

-- A lazy array of its numbers, as they are stored. Complex integers come as records.
local function stored_array(node, class)
  local stored = { shape = require_array(node).shape, dtype = node.dtype, read = node.read }
  stored.chunks = node.encoding and node.encoding.chunks and node.encoding.chunks:totable()
  if node.fields then
    local real, imaginary = node.field("real"), node.field("imag")
    stored.dtype = values.complex_dtype(real.dtype)
    function stored.read(slab)
      return values.complex(real.read(slab), imaginary.read(slab))
    end
  elseif class == "logical" then
    return array.map(stored, "bool", function(x)
      return core.cast(x, "bool")
    end)
  end
  return stored
end

local function flat(node)
  return core.flatten(array.whole(stored_array(node)))
end

local node_of

-- A function from an index to the value that an array of references has there.
local function referred(root, node, depth)
  local paths
  return function(index)
    paths = paths or flat(node)
    local found = paths.dtype == "string" and index <= paths.size and root
    for name in (found and paths[index - 1] or ""):gmatch("[^/]+") do
      found = found and found.names and found.member(name)
    end
    if not found or found == root then
      refuse("it is damaged: a reference in it leads nowhere")
    end
    return node_of(root, found, depth + 1)
  end
end

local function sparse_node(group, attrs)
  local starts, rows, data = require_array(group.member("jc")), group.member("ir"), group.member("data")
  local stored = data and stored_array(data, attrs.MATLAB_class)
  local shape = { math.tointeger(attrs.MATLAB_sparse) or -1, array.size(starts.shape) - 1 }
  local parts
  return values.sparse(shape, stored and stored.dtype or DTYPES[attrs.MATLAB_class] or "float64", function()
    if not parts then
      local none = core.zeros({ 0 }, "int64", "cpu")
      local elements = stored and core.flatten(array.whole(stored)) or none
      parts = { elements, rows and flat(rows) or none, flat(starts) }
    end
    return table.unpack(parts)
  end)
end

local function struct_node(root, group, depth)
  local fields = group.names()
  local first = fields[1] and group.member(fields[1])
  if not first or first.names or require_array(first).attrs().MATLAB_class then
    return values.struct({ 1, 1 }, fields, function(_, field)
      return node_of(root, group.member(fields[field]), depth + 1)
    end)
  end
  local columns = {}
  return values.struct(values.reversed(first.shape), fields, function(index, field)
    columns[field] = columns[field] or referred(root, group.member(fields[field]), depth)
    return columns[field](index)
  end)
end

-- An empty value holds its shape in place of its elements.
local function empty_node(node, class)
  local shape = flat(node):astype("int64"):totable()
  if class == "char" then
    return values.text(shape, function()
      return {}
    end)
  elseif class == "cell" then
    return values.cell(values.empty(shape, "bool").shape)
  elseif class == "struct" then
    return values.struct(shape, {})
  end
  return values.empty(shape, DTYPES[class] or "float64")
end

function node_of(root, node, depth)
  if depth > MOST_DEPTH then
    refuse("its cells and structs are nested over %d deep", MOST_DEPTH)
  end
  local attrs = node.attrs and node.attrs() or {}
  local class = attrs.MATLAB_class
  if type(class) ~= "string" then
    return node -- another program has put it there
  elseif not (DTYPES[class] or class == "char" or class == "cell" or class == "struct") then
    return values.unreadable(class == "function_handle" and "function" or "object")
  elseif node.names and attrs.MATLAB_sparse then
    return sparse_node(node, attrs)
  elseif node.names then
    return struct_node(root, node, depth)
  elseif attrs.MATLAB_empty and attrs.MATLAB_empty ~= 0 then
    return empty_node(node, class)
  elseif class == "cell" then
    return values.cell(values.reversed(node.shape), referred(root, node, depth))
  elseif class == "char" then
    return values.text(values.reversed(node.shape), function()
      return flat(node):astype("uint32"):totable()
    end)
  end
  return values.numbers(stored_array(node, class))
end

---@param file table
---@return table
function M.open(file)
  local root, names = require("tshell.formats.hdf5.read").open(file, { engine = "hdf5" }), {}
  for _, name in ipairs(root.names()) do
    if not name:find("^#") then
      table.insert(names, name)
    end
  end
  return values.group(names, function(index)
    return node_of(root, root.member(names[index]), 0)
  end)
end

return M
