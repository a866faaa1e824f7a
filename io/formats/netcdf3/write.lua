-- Writing classic netCDF, in version 2, which has 64-bit offsets.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local netcdf3 = require("tshell.formats.netcdf3.read")
local plan = require("tshell.dataset.plan")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local NUMBERS = { int8 = 1, int16 = 3, int32 = 4, float32 = 5, float64 = 6 }
local NARROWS =
  { int64 = "int32", uint8 = "int16", uint16 = "int32", uint32 = "int32", uint64 = "int32", float16 = "float32" }

local DEFAULT_FILLS = { int8 = "\x81", int16 = "\x80\x01" }

---@return table
function M.target()
  return {
    conventions = true,
    netcdf = true,
    note_names = require("tshell.formats.netcdf_names"),
    default_fill = true,
    needs_dims = true,
    no_bool = true,
    no_strings = true,
    narrows = NARROWS,
  }
end

local function counted(bytes, count)
  return string.pack(">I4", count or #bytes) .. bytes .. ("\0"):rep(-#bytes % 4)
end

local function list(tag, entries)
  return string.pack(">I4I4", #entries > 0 and tag or 0, #entries) .. table.concat(entries)
end

local function type_number(dtype)
  return NUMBERS[dtype] or refuse("classic netCDF has no %s: convert it with :astype first", dtype)
end

local function attribute_value(x)
  if x.dtype == "string" then
    return string.pack(">I4", netcdf3.TEXT)
      .. counted(x.size == 1 and x:item() or refuse("classic netCDF has no lists of strings: join them first"))
  end
  x = require("tshell.dataset.cf.pack").cast(x, NARROWS[x.dtype] or x.dtype)
  local number = type_number(x.dtype)
  return string.pack(">I4", number)
    .. counted(core.to_string(elements.encode(x, elements.parse(netcdf3.TYPES[number]))), x.size)
end

local function attribute_list(attrs, path)
  local entries = {}
  for i, name in ipairs(attributes.readable_names(attrs, path)) do
    local x = require("tshell.formats.hdf5.write").attribute_tensor(attrs, name, true)
    entries[i] = counted(name) .. plan.about({ path = ("attribute '%s'"):format(name) }, attribute_value, x)
  end
  return list(netcdf3.ATTRIBUTES, entries)
end

-- Its entry in the header, but for its place; and what netcdf3.read_header gives of it.
local function describe(stored, numbers, growing)
  local number, entry =
    stored.characters and netcdf3.TEXT or type_number(stored.dtype),
    counted(stored.name) .. string.pack(">I4", #stored.dims)
  local v = {
    type = elements.parse(netcdf3.TYPES[number]),
    shape = stored.shape,
    by_records = growing and stored.dims[1] == growing.name,
  }
  for axis, dim in ipairs(stored.dims) do
    entry = entry
      .. string.pack(
        ">I4",
        axis > 1 and growing and dim == growing.name and refuse("the unlimited dimension must be the first")
          or numbers[dim]
      )
  end
  v.row_size = elements.bytes(v.type, { table.unpack(v.shape, 2) })
  v.size = v.by_records and v.row_size or elements.bytes(v.type, v.shape)
  v.entry = entry
    .. attribute_list(stored.attrs, stored.path)
    .. string.pack(
      ">I4I4",
      number,
      v.size <= 0xfffffffc and v.size + -v.size % 4 or refuse("it is over 4 GB: save as netCDF-4")
    )
  return v
end

-- Each run of the slab that is unbroken in the file is written by itself.
local function put_slab(file, v, start, x)
  local stored, strides, axis = elements.encode(x, v.type), {}, #start
  for i = #start, 1, -1 do
    if i == 1 and v.first_stride then
      strides[i] = v.first_stride
    elseif i == #start then
      strides[i] = v.type.width
    else
      strides[i] = strides[i + 1] * v.shape[i + 1]
    end
  end
  while axis > 1 and x.shape[axis - 1] == v.shape[axis] do
    axis = axis - 1
  end
  local outer = { table.unpack(x.shape:totable(), 1, axis == 1 and v.first_stride and 1 or axis - 1) }
  stored = core.reshape(stored, { array.size(outer), -1 })
  for run = 0, stored.shape[0] - 1 do
    local at, rest = v.offset, run
    for i = #start, 1, -1 do
      at, rest = at + (start[i] + (outer[i] and rest % outer[i] or 0)) * strides[i], rest // (outer[i] or 1)
    end
    core.blob_write(file, at, stored[run])
  end
end

-- The format pads bytes and shorts with their fill value, but not the records of a lone variable.
local function put_padding(file, v, stored, origin)
  local size = v.first_stride and v.row_size or elements.bytes(v.type, v.shape)
  if size % 4 == 0 or size == v.first_stride then
    return
  end
  local own_fill = stored.fill and core.to_string(elements.encode(stored.fill, v.type))
  local fill = own_fill or DEFAULT_FILLS[stored.dtype] or "\0"
  local first = v.first_stride and origin and origin[1] or 0
  for row = first, v.first_stride and first + stored.shape[1] - 1 or 0 do
    core.blob_write(file, v.offset + row * (v.first_stride or 0) + size, fill:rep(-size % 4 // #fill))
  end
end

local function put_values(file, v, stored, origin)
  plan.each_block(setmetatable({ chunks = false }, { __index = stored }), function(slab, x)
    put_slab(file, v, slab.start, x)
  end, origin)
  put_padding(file, v, stored, origin)
end

local function dimension_list(top)
  local entries, numbers, growing = {}, {}, nil
  for i, dim in ipairs(#top.groups == 0 and top.dims or refuse("classic netCDF has no groups")) do
    if dim.unlimited or dim.length == 0 then
      growing = growing and refuse("classic netCDF has one dimension that is unlimited or empty, at most") or dim
    end
    entries[i], numbers[dim.name] = counted(dim.name) .. string.pack(">I4", dim == growing and 0 or dim.length), i - 1
  end
  return list(netcdf3.DIMENSIONS, entries), numbers, growing
end

---@param output table
---@param top table
function M.write(output, top)
  local dims, numbers, growing = dimension_list(top)
  local records = growing and growing.length or 0
  local header = "CDF\2" .. string.pack(">I4", records) .. dims .. attribute_list(top.attrs, "/")
  local all, entries, sizes, at = {}, {}, {}, #header + 8
  for i, stored in ipairs(top.variables) do
    all[i] = plan.about(stored, describe, stored, numbers, growing)
    at, sizes[#sizes + 1] = at + #all[i].entry + 8, all[i].by_records and all[i].size or nil
  end
  for _, by_records in ipairs({ false, true }) do
    for i, v in ipairs(all) do
      if (v.by_records or false) == by_records then
        v.offset, v.first_stride, entries[i] =
          at, by_records and netcdf3.record_size(sizes), v.entry .. string.pack(">i8", at)
        at = at + v.size + -v.size % 4
      end
    end
  end
  core.blob_write(output.blob, 0, header .. list(netcdf3.VARIABLES, entries))
  for i, stored in ipairs(top.variables) do
    plan.about(stored, put_values, output.blob, all[i], stored)
  end
end

--- As change.lua calls it.
---@param job table
---@param changes table[]
---@param dim? string
function M.change(job, changes, dim)
  local _, root = require("tshell.dataset.dataset").origin(job.existing)
  local layout, by_path = netcdf3.read_header(root.files[1]), {}
  for _, v in ipairs(layout.variables) do
    v.first_stride, by_path["/" .. v.name] = v.by_records and layout.record_size, v
  end
  plan.require_unlimited(changes, dim)
  for _, change in ipairs(changes) do
    plan.about(change.stored, put_values, job.blob, by_path[change.old.path], change.stored, change.start)
  end
  if dim and #changes > 0 then
    core.blob_write(job.blob, 4, string.pack(netcdf3.number_formats(layout.version), changes[1].shape[1]))
  end
end

return M
