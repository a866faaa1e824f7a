-- Writing HDF5 and netCDF-4. Both name their dimensions as netCDF does, with dimension scales.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local hdf5 = require("tshell.formats.hdf5.read")
local plan = require("tshell.dataset.plan")
local refuse = require("tshell.dataset.source").refuse
local remarks = require("tshell.dataset.remarks")
local runs = require("tshell.dataset.runs")

local M = {}

local DEFLATE_LEVEL = 4

-- From this size on, an array is worth writing past the helper.
local LARGE_BYTES = 1 << 20

-- Shorter runs of elements are better gathered by HDF5.
local SHORTEST_RUN_BYTES = 4 << 10

---@param engine string
---@return table
function M.target(engine)
  local netcdf = engine == "netcdf4"
  return {
    conventions = true,
    netcdf = netcdf,
    needs_dims = netcdf,
    no_bool = netcdf,
    default_fill = true,
    note_names = netcdf and require("tshell.formats.netcdf_names"),
  }
end

local function is_foreign_to_netcdf(dtype)
  return dtype:find("complex") or dtype:find("float16")
end

--- An attribute as a tensor. What has no such form is stored as JSON.
---@param attrs table
---@param name string
---@param netcdf? boolean
---@return Tensor
function M.attribute_tensor(attrs, name, netcdf)
  local value = attributes.typed(attrs, name)
  local done, x = core.try(require("tshell.dataset.build").as_tensor, value, name)
  x = done and x or core.tensor(require("tshell.base.json").encode(value), "string", "cpu")
  if x.dtype == "datetime" then
    x = x:astype("string")
  elseif netcdf and x.dtype == "bool" then
    x = x:astype("int8")
  end
  if netcdf and (is_foreign_to_netcdf(x.dtype) or x.ndim > 1) then
    refuse("netCDF cannot hold the attribute '%s', which is %s %s", name, x.dtype, x.shape)
  end
  return netcdf and x.dtype ~= "string" and core.reshape(x, { -1 }) or x
end

local function add_attributes(file, path, attrs, target)
  for _, name in ipairs(attributes.readable_names(attrs, path)) do
    core.h5_add_attribute(file, path, name, M.attribute_tensor(attrs, name, target.netcdf), target.netcdf)
  end
end

local function deflate_level(stored)
  local named = stored.compression
  if named and named ~= true and named ~= "zlib" and named ~= "gzip" and not stored.inherits then
    refuse("HDF5 and netCDF are compressed with zlib, not %s", named)
  end
  local level = (named == true or named == "zlib" or named == "gzip") and stored.level or DEFLATE_LEVEL
  return named and stored.dtype ~= "string" and #stored.shape > 0 and level or 0
end

local function is_coordinate(stored)
  return #stored.dims == 1 and stored.dims[1] == stored.name and stored.holders[1] ~= nil
end

-- HDF5 marks the coordinate of a dimension with these two.
local function drop_scale_attributes(stored)
  for _, name in ipairs({ "CLASS", "NAME" }) do
    if stored.attrs[name] ~= nil then
      local message = "%s: HDF5 needs the attribute %s itself, so it is left out"
      remarks.add(message:format(stored.path, name))
      stored.attrs[name] = nil
    end
  end
end

local function add_variable(file, stored, group, target)
  if target.netcdf and (is_foreign_to_netcdf(stored.dtype) or stored.name:find("/")) then
    refuse(
      stored.name:find("/") and "a name in netCDF cannot hold a slash"
        or "netCDF has no %s: convert it with :astype first",
      stored.dtype
    )
  end
  local level = deflate_level(stored)
  stored.place = group.lengths[stored.name]
      and not is_coordinate(stored)
      and group.path .. "/" .. hdf5.NOT_A_COORDINATE .. stored.name
    or stored.path
  core.h5_add_array(file, stored.place, {
    dtype = stored.dtype,
    form = stored.characters and "characters" or "plain",
    shape = stored.shape,
    chunks = stored.chunks,
    unlimited = stored.unlimited,
    level = level,
    shuffled = level > 0 and stored.shuffle and 1 or 0,
  }, stored.fill)
  if is_coordinate(stored) then
    core.h5_make_scale(file, stored.place, stored.name)
    drop_scale_attributes(stored)
  end
  add_attributes(file, stored.place, stored.attrs, target)
end

local function add_placeholder(file, group, dim)
  local path = group.path .. "/" .. dim.name
  core.h5_add_array(
    file,
    path,
    { dtype = "float32", shape = { dim.length }, chunks = dim.unlimited and { 1024 }, unlimited = dim.unlimited and 1 }
  )
  core.h5_make_scale(file, path, ("%s%10d"):format(hdf5.PLACEHOLDER, dim.length))
end

local function write_values(file, path, stored, origin)
  plan.each_block(stored, function(slab, x)
    core.h5_write(file, path, slab.start, x)
  end, origin)
end

-- Numbers without chunks lie in the file as they do in memory, so the helper need only tell where. The first block
-- decides for all, since HDF5 would not know of what was written past it.
local function write_new_values(blob, file, stored)
  local is_plain = not stored.chunks and not stored.characters and stored.dtype ~= "string"
  if not is_plain or array.bytes(stored, stored.shape) < LARGE_BYTES then
    return write_values(file, stored.place, stored)
  end
  local offset
  local writer <close> = runs.writer(blob)
  plan.each_block(stored, function(slab, x)
    if offset == nil then
      local has_long_runs = runs.length(stored.shape, slab) * array.width(stored.dtype) >= SHORTEST_RUN_BYTES
      offset = has_long_runs and x.dtype == stored.dtype and core.h5_reserve(file, stored.place):item()
    end
    if offset then
      writer:put(offset, stored.shape, slab, x)
    else
      core.h5_write(file, stored.place, slab.start, x)
    end
  end)
  writer:finish()
end

-- Without these, netCDF numbers dimensions by their order in the file, which its own renaming changes.
local function number_dimensions(file, group, numbers)
  for _, dim in ipairs(group.dims) do
    local path = group.path .. "/" .. dim.name
    numbers[path], numbers.count = numbers.count, numbers.count + 1
    core.h5_add_attribute(file, path, "_Netcdf4Dimid", core.tensor(numbers[path], "int32", "cpu"))
  end
end

local function name_dimensions(file, stored, numbers)
  local own = {}
  for axis, holder in ipairs(stored.holders) do
    local scale = holder.path .. "/" .. stored.dims[axis]
    own[axis] = numbers[scale]
    if not is_coordinate(stored) then
      core.h5_attach_scale(file, stored.place, axis - 1, scale)
    end
  end
  if #own > 0 then
    core.h5_add_attribute(file, stored.place, "_Netcdf4Coordinates", core.tensor(own, "int32", "cpu"))
  end
end

local function write_group(blob, file, group, target, numbers)
  local coordinates = {}
  add_attributes(file, group.path == "" and "/" or group.path, group.attrs, target)
  for _, stored in ipairs(group.variables) do
    coordinates[stored.name] = is_coordinate(stored)
    plan.about(stored, add_variable, file, stored, group, target)
  end
  for _, dim in ipairs(group.dims) do
    if not coordinates[dim.name] then
      add_placeholder(file, group, dim)
    end
  end
  number_dimensions(file, group, numbers)
  for _, stored in ipairs(group.variables) do
    name_dimensions(file, stored, numbers)
    plan.about(stored, write_new_values, blob, file, stored)
  end
end

---@param output table
---@param top table
---@param target table
function M.write(output, top, _, target)
  local file <close>, numbers = core.h5_open(output.blob, "create"), { count = 0 }
  for group in plan.groups(top) do
    if group.parent then
      core.h5_add_group(file, group.path)
    end
    write_group(output.blob, file, group, target, numbers)
  end
  if target.netcdf or numbers.count > 0 then
    core.h5_add_attribute(file, "/", "_NCProperties", "version=2,tshell=" .. core.version, true)
  end
  core.h5_finish(file)
end

local function place_of(file, path)
  local renamed = path:gsub("[^/]*$", hdf5.NOT_A_COORDINATE .. "%0", 1)
  return core.try(core.h5_describe, file, renamed) and renamed or path
end

-- A dimension without a coordinate has its length in a dataset of its own.
local function grow_placeholder(file, change, dim)
  local folder, length = change.old.path, change.shape[require("tshell.dataset.variable").axis_of(change.old, dim)]
  while folder ~= "" do
    folder = folder:gsub("/[^/]*$", "")
    local found, name = core.try(core.h5_attribute, file, folder .. "/" .. dim, "NAME")
    if found then
      return name.dtype == "string"
        and name:item():find(hdf5.PLACEHOLDER, 1, true)
        and core.h5_resize(file, folder .. "/" .. dim, { length })
    end
  end
end

--- As change.lua calls it.
---@param job table
---@param changes table[]
---@param dim? string the dimension that grows
function M.change(job, changes, dim)
  plan.require_unlimited(changes, dim)
  local file <close> = core.h5_open(job.blob, "change", job.destination.path)
  for _, change in ipairs(changes) do
    local place = place_of(file, change.old.path)
    local facts = core.h5_describe(file, place)
    if core.tuple(facts.shape) ~= change.shape then
      plan.about(change.stored, core.h5_resize, file, place, change.shape)
    end
    change.stored.chunks = #facts.chunks == #change.shape and facts.chunks or false
    plan.about(change.stored, write_values, file, place, change.stored, change.start)
    if dim then
      grow_placeholder(file, change, dim)
    end
  end
  core.h5_finish(file)
end

return M
