-- HDF5, and netCDF-4, which is HDF5 with conventions for dimensions.
local array = require("tshell.io.array")
local attributes = require("tshell.io.attributes")
local core = require("tshell.core")

local M = {}

-- netCDF gives a dimension without a coordinate a dataset whose NAME starts so, and puts this prefix on
-- a variable that has a dimension's name and is not its coordinate.
M.PLACEHOLDER, M.NOT_A_COORDINATE = "This is a netCDF dimension but not a netCDF variable.", "_nc4_non_coord_"

-- How HDF5's dimension scales and netCDF keep their books.
local HIDDEN = {
  DIMENSION_LIST = true,
  DIMENSION_LABELS = true,
  REFERENCE_LIST = true,
  _NCProperties = true,
  _nc3_strict = true,
  _Netcdf4Coordinates = true,
  _Netcdf4Dimid = true,
}

-- Of those, the ones that are not read as attributes. They are the slowest to read.
local UNUSED = { DIMENSION_LIST = true, REFERENCE_LIST = true, _NCProperties = true }

local MEMBERS_TO_LOOK_AT = 256

local function handle(file)
  return file:hold("hdf5", function()
    return core.h5_open(file.path or file:blob(), "read", file.name)
  end)
end

-- Those that users see, and apart from them the hidden ones.
local function read_attributes(file, path)
  local attrs, hidden = {}, {}
  for _, name in ipairs(core.h5_list(handle(file), path, nil, "attributes")) do
    local done, x = not UNUSED[name], nil
    if done then
      done, x = core.try(core.h5_attribute, handle(file), path, name)
    end
    if done then
      attributes.store(HIDDEN[name] and hidden or attrs, name, x)
    elseif not HIDDEN[name] then
      attrs[name] = attributes.unreadable(x)
    end
  end
  if attrs.CLASS == "DIMENSION_SCALE" then
    hidden.NAME, hidden.is_scale, attrs.CLASS, attrs.NAME = attrs.NAME, true, nil, nil
  end
  return attrs, hidden
end

local function is_placeholder(hidden)
  return type(hidden.NAME) == "string" and hidden.NAME:find(M.PLACEHOLDER:sub(1, -2), 1, true) == 1
end

local function as_list(value)
  return core.is_tensor(value) and value.ndim == 1 and value:totable() or { value }
end

-- All that the file says of a member, which is asked only once.
local function facts_of(group, name)
  if not group.facts[name] then
    local path = group.path .. "/" .. name
    local facts = core.h5_describe(handle(group.file), path)
    if facts.kind == "array" then
      facts.attrs, facts.hidden = read_attributes(group.file, path)
      facts.axes = core.h5_list(handle(group.file), path, nil, "axes")
    end
    facts.path, facts.name, group.facts[name] = path, name, facts
  end
  return group.facts[name]
end

-- Nil for a damaged member, which should not spoil the others.
local function sound_facts(group, name)
  local done, facts = core.try(facts_of, group, name)
  return done and facts or nil
end

local function stored_names(group)
  if not group.stored then
    group.stored, group.has =
      core.h5_list(handle(group.file), group.path == "" and "/" or group.path, nil, "members"), {}
    for _, name in ipairs(group.stored) do
      group.has[name] = true
    end
  end
  return group.stored, group.has
end

local function each_array(group, action)
  for _, name in ipairs((stored_names(group))) do
    local facts = sound_facts(group, name)
    if facts and facts.kind == "array" then
      action(facts)
    end
  end
end

-- A coordinate with several axes cannot have scales attached, so it names them by their numbers.
local function dimension_numbered(group, number)
  local found
  each_array(group, function(facts)
    found = facts.hidden.is_scale and facts.hidden._Netcdf4Dimid == number and facts.name or found
  end)
  return found or group.parent and dimension_numbered(group.parent, number)
end

local function dims_of(group, facts)
  local dims, hidden = array.copy(facts.axes), facts.hidden
  local numbers, labels = as_list(hidden.is_scale and hidden._Netcdf4Coordinates), as_list(hidden.DIMENSION_LABELS)
  for axis, dim in ipairs(dims) do
    if dim == "" then
      local label = type(labels[axis]) == "string" and labels[axis] or ""
      dims[axis] = numbers[axis] and dimension_numbered(group, numbers[axis]) or label
    end
  end
  return dims
end

-- An unlimited dimension is as long as the longest variable along it.
local function unlimited_length(group, dim)
  if not group.lengths then
    group.lengths = {}
    each_array(group, function(facts)
      for axis, name in ipairs(is_placeholder(facts.hidden) and {} or facts.axes) do
        group.lengths[name] = math.max(group.lengths[name] or 0, facts.shape[axis])
      end
    end)
  end
  return math.max(
    group.lengths[dim] or 0,
    not select(2, stored_names(group))[dim] and group.parent and unlimited_length(group.parent, dim) or 0
  )
end

local function encoding_of(facts, dims)
  local encoding = { compression = facts.compression, complevel = facts.level > 0 and facts.level or nil }
  encoding.chunks = #facts.chunks > 0 and #facts.inner == 0 and core.tuple(array.copy(facts.chunks)) or nil
  encoding.shuffle = facts.compression and facts.shuffled == 1
  for axis, dim in ipairs(dims) do
    if facts.unlimited >> axis - 1 & 1 == 1 then
      encoding.unlimited = encoding.unlimited or {}
      table.insert(encoding.unlimited, dim ~= "" and dim or "dim_" .. axis - 1)
    end
  end
  return encoding
end

local function enum_of(file, path, field)
  local enum, values = {}, core.h5_list(handle(file), path, field, "values")
  for i, label in ipairs(core.h5_list(handle(file), path, field, "labels")) do
    enum[label] = values[i]
  end
  return enum
end

local function elements_node(file, path, field, facts)
  local rank, form = #facts.shape, facts.form
  local node = {
    shape = table.move(facts.inner, 1, #facts.inner, rank + 1, array.copy(facts.shape)),
    characters = form == "characters",
  }
  node.dtype, node.note =
    form ~= "ragged" and facts.dtype or nil, not facts.dtype and form ~= "records" and facts.note or nil
  function node.read(slab)
    local outer, rest = slab, array.slab(slab.count)
    for axis = #node.shape, rank + 1, -1 do
      outer, rest.start[axis], rest.step[axis] = array.along(outer, axis), slab.start[axis], slab.step[axis]
    end
    local x, lengths = core.h5_read(handle(file), path, field, outer)
    return #node.shape > rank and array.part(x, rest) or x, lengths
  end
  node.rows = form == "ragged" and node.read or nil
  node.fields = form == "records" and core.h5_list(handle(file), path, field, "labels") or nil
  node.encoding = { enum = form == "enum" and enum_of(file, path, field) or nil }
  function node.field(name)
    local inner = field and field .. "\n" .. name or name
    local below = elements_node(file, path, inner, core.h5_describe(handle(file), path, inner))
    below.dims = node.dims
    return below
  end
  return node
end

local DEFAULT_FILLS = {
  int8 = -127,
  uint8 = 255,
  int16 = -32767,
  uint16 = 65535,
  int32 = -2147483647,
  uint32 = 4294967295,
  int64 = -9223372036854775806,
  uint64 = -2,
  float32 = 9.969209968386869e36,
  float64 = 9.969209968386869e36,
}

-- netCDF gives fill values where a variable is shorter than its dimension.
local function lengthen(node, axis, length, fill)
  local shape = array.copy(node.shape)
  shape[axis] = length - shape[axis]
  local value = not node.characters and (type(fill) == "number" and fill or DEFAULT_FILLS[node.dtype])
  value = value
    and core.cast(core.tensor(value, math.type(value) == "float" and "float64" or "int64", "cpu"), node.dtype)
  local written = { shape = node.shape, dtype = node.dtype, read = node.read }
  local longer = array.concat({ written, array.filled(value or array.blank(node, {}), shape) }, axis)
  node.shape, node.read = longer.shape, longer.read
end

local function array_node(group, facts)
  local node, dims = elements_node(group.file, facts.path, nil, facts), dims_of(group, facts)
  local enum = node.encoding.enum
  node.encoding, node.default_fill = encoding_of(facts, dims), group.is_netcdf or table.concat(facts.axes) ~= ""
  node.encoding.enum = enum
  function node.dims()
    return array.copy(dims)
  end
  function node.attrs()
    return facts.attrs
  end
  for axis, dim in ipairs(group.is_netcdf and node.dtype and facts.axes or {}) do
    if dim ~= "" and facts.unlimited >> axis - 1 & 1 == 1 and unlimited_length(group, dim) > node.shape[axis] then
      lengthen(node, axis, unlimited_length(group, dim), facts.attrs._FillValue)
    end
  end
  return node
end

local function is_hidden(group, name)
  local facts = group.is_netcdf and sound_facts(group, name)
  return facts and (facts.kind == "type" or facts.kind == "array" and is_placeholder(facts.hidden))
end

local function group_node(file, path, parent, is_netcdf, identity)
  local group = { file = file, path = path, parent = parent, is_netcdf = is_netcdf, facts = {} }
  local node = { identity = identity }
  function node.names()
    local names = {}
    for _, name in ipairs((stored_names(group))) do
      names[#names + 1] = not is_hidden(group, name)
          and (is_netcdf and name:gsub("^" .. M.NOT_A_COORDINATE, "") or name)
        or nil
    end
    return names
  end
  function node.listing()
    return (stored_names(group))
  end
  -- Naming an array's axes may search the whole file, so only those that have a NAME are looked at.
  function node.hides(name)
    return core.try(core.h5_attribute, handle(file), path .. "/" .. name, "NAME") and is_hidden(group, name)
  end
  function node.member(name)
    local _, has = stored_names(group)
    name = is_netcdf and has[M.NOT_A_COORDINATE .. name] and M.NOT_A_COORDINATE .. name or name
    local facts = has[name] and not is_hidden(group, name) and facts_of(group, name)
    if facts and facts.kind == "group" then
      return group_node(file, facts.path, group, is_netcdf, facts.identity)
    end
    return facts
        and (facts.kind == "array" and array_node(group, facts) or {
          shape = {},
          note = facts.note,
          is_type = facts.kind == "type",
        })
      or nil
  end
  function node.attrs()
    return (read_attributes(file, path == "" and "/" or path))
  end
  function node.dims()
    local dims = {}
    each_array(is_netcdf and group or { stored = {} }, function(facts)
      dims[facts.name] = facts.hidden.is_scale
          and #facts.shape > 0
          and math.max(facts.shape[1], unlimited_length(group, facts.name))
        or nil
    end)
    return dims
  end
  return node
end

-- Files from before netCDF 4.4 have no mark but their dimensions, and the oldest only their names.
local function has_netcdf_marks(file)
  for _, name in ipairs(core.h5_list(handle(file), "/", nil, "attributes")) do
    if name == "_NCProperties" or name == "_nc3_strict" then
      return true
    end
  end
  local root, named_so = { file = file, path = "", facts = {} }, file.name:find("%.nc4?$")
  for i, name in ipairs((stored_names(root))) do
    local hidden = (i <= MEMBERS_TO_LOOK_AT and sound_facts(root, name) or {}).hidden or {}
    if hidden._Netcdf4Dimid or is_placeholder(hidden) or named_so and hidden.is_scale then
      return true
    end
  end
  return false
end

--- With `engine = "hdf5"`, a netCDF file shows the members that HDF5 has.
---@param file table
---@param options table
---@return table node
---@return string description
---@return string engine
function M.open(file, options)
  local netcdf = options.engine ~= "hdf5" and (has_netcdf_marks(file) or options.engine ~= nil)
  local node = group_node(file, "", nil, netcdf, core.h5_describe(handle(file), "/").identity)
  return node, netcdf and "netCDF-4 file" or "HDF5 file", netcdf and "netcdf4" or "hdf5"
end

return M
