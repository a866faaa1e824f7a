-- A dataset as a format is to store it.
--
-- A group has `path`, `attrs`, `dims` (those that it defines, each {name, length, unlimited}), `variables`
-- and `groups`, and the `coords` of its dataset.
-- A variable has `name`, `path`, `dims`, `shape`, `dtype`, `attrs`, `read(slab)`, how to
-- chunk and compress it, and what cf/encode.lua adds.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local companions = require("tshell.dataset.companions")
local dataset = require("tshell.dataset.dataset")
local encode = require("tshell.dataset.cf.encode")
local integers = require("tshell.dataset.cf.integers")
local name_set = require("tshell.dataset.node").name_set
local overrides = require("tshell.dataset.cf.overrides")
local passes = require("tshell.dataset.passes")
local references = require("tshell.dataset.cf.references")
local refuse = require("tshell.dataset.source").refuse
local remarks = require("tshell.dataset.remarks")
local storage = require("tshell.dataset.storage")
local text = require("tshell.base.text")
local times = require("tshell.dataset.cf.times")
local variable = require("tshell.dataset.variable")

local M = {}

-- How netCDF's library and HDF5's dimension scales keep their books. They describe the old file, not the new one.
local RESERVED = {
  "DIMENSION_LIST",
  "REFERENCE_LIST",
  "_ARRAY_DIMENSIONS",
  "_Format",
  "_IsNetcdf4",
  "_NCProperties",
  "_Netcdf4Coordinates",
  "_Netcdf4Dimid",
  "_SuperblockVersion",
  "_nc3_strict",
}

local GROUP_ENCODING = { "source", "engine", "unlimited", "coordinates" }

local function drop_reserved(attrs)
  for _, name in ipairs(RESERVED) do
    attrs[name] = nil
  end
  for name in pairs(attrs) do
    if tostring(name):lower():find("^_nczarr") then
      attrs[name] = nil
    end
  end
end

--- A variable, given how its values are converted.
---@param spec table
---@param conversion table from cf/encode.lua
---@return table
function M.stored(spec, conversion)
  local stored, rank = setmetatable({ name = spec.name, path = spec.path }, { __index = conversion }), #spec.dims
  stored.dims, stored.shape, stored.calendar = array.copy(spec.dims), array.copy(spec.array.shape), spec.array.calendar
  stored.dims[rank + 1], stored.shape[rank + 1] = conversion.char_dim, conversion.characters
  stored.values = conversion.source or spec.array
  function stored.read(slab)
    if conversion.source or not conversion.convert then
      return array.peek(conversion.source or spec.array, slab)
    end
    local part = conversion.characters and array.along(slab, rank + 1) or slab
    local x = conversion.convert(integers.peek(spec.array, part))
    return conversion.characters
        and x[("...,%d:%d"):format(slab.start[rank + 1], slab.start[rank + 1] + slab.count[rank + 1])]
      or x
  end
  return stored
end

local function with_overrides(spec, job)
  local all = job.options.encoding or {}
  local key = all[spec.path] and spec.path or spec.name
  job.unused[key] = nil
  return overrides.apply(spec, all[key] or nil)
end

-- A dimension is that of a group above if it has the same name and length there, unless this one defines its own.
local function declare(group, name, length, job)
  local holder = group
  while holder and not holder.lengths[name] and not (holder == group and group.defines[name]) do
    holder = holder.parent
  end
  if holder and holder.lengths[name] == length then
    return holder
  elseif not group.lengths[name] then
    group.lengths[name] = length
    table.insert(group.dims, { name = name, length = length, unlimited = job.unlimited[name] })
    return group
  end
end

-- Axes without names share a dimension when they have one place and one length.
local function place_dims(stored, group, job)
  local unnamed = not stored.characters
  for axis, dim in ipairs(stored.dims) do
    unnamed = unnamed and dim == "dim_" .. axis - 1
  end
  stored.holders = {}
  for axis, dim in ipairs(unnamed and not job.target.needs_dims and {} or stored.dims) do
    local number, invented = 0, dim == "dim_" .. axis - 1
    repeat
      stored.dims[axis], number = number == 0 and dim or ("%s_%d"):format(dim, number), number + 1
      stored.holders[axis] = declare(group, stored.dims[axis], stored.shape[axis], job)
    until stored.holders[axis] or not invented and refuse("its dimension '%s' has another length elsewhere", dim)
  end
end

-- For a format without the CF conventions.
local function without_fill_values(spec)
  local values = integers.plain(spec.array)
    or refuse("it has missing values beside integers of over 2^53, and this format has no fill value for them")
  return variable.derive(spec, { array = values })
end

local function prepare(spec, job)
  if spec.note or spec.rows then
    refuse("cannot save %s (drop_variables or :drop_vars leaves it out)", spec.note or "ragged rows")
  end
  return job.target.conventions and with_overrides(spec, job) or without_fill_values(spec)
end

local function plan_variable(spec, group, job)
  local conventions = job.target.conventions
  local stored =
    M.stored(spec, conventions and encode.plan(spec, job.target) or { dtype = spec.array.dtype, attrs = spec.attrs })
  stored.path = group.path .. "/" .. spec.name
  stored.source_chunks = spec.array.chunks
  drop_reserved(conventions and stored.attrs or {})
  place_dims(stored, group, job)
  storage.choose(stored, spec.encoding, job)
  job.has_attributes = job.has_attributes or next(spec.attrs) ~= nil
  return stored
end

local function plan_variables(ds, specs, group, job)
  local function call(spec, action, ...)
    return job.file:call(group.path .. "/" .. spec.name, action, ...)
  end
  for i, spec in ipairs(specs) do
    specs[i] = call(spec, prepare, spec, job)
    group.defines[spec.name] = group.defines[spec.name] or variable.is_index(spec)
  end
  if job.target.conventions then
    times.choose_units(specs, job.target, { unlimited = job.unlimited, asked = job.asked_to_grow }, call)
  end
  local is_bounds = {}
  for _, spec in ipairs(specs) do
    is_bounds[companions.bounds_name(spec.attrs) or ""] = true
  end
  for i, spec in ipairs(specs) do
    group.variables[i] = call(spec, plan_variable, spec, group, job)
    if job.target.netcdf and not variable.is_index(spec) and not is_bounds[spec.name] then
      call(spec, encode.declare_nan, spec, group.variables[i])
    end
  end
  if job.target.conventions then
    references.name_coordinates(ds, specs, group)
    drop_reserved(group.attrs)
  end
end

local plan_group

-- No format here is written with records, so their fields become the variables of a group.
local function records_as_group(spec, job)
  local contents = { attrs = spec.attrs }
  for _, name in ipairs(spec.fields) do
    contents[name] = variable.new(spec.field(name))
  end
  remarks.add(
    ("%s: the records of %s are saved as an array for each field"):format(job.file.name, text.printable(spec.path))
  )
  return require("tshell").dataset(contents)
end

function plan_group(ds, job, parent, name)
  local group = {
    name = name,
    path = parent and parent.path .. "/" .. name or "",
    parent = parent,
    attrs = attributes.copy(ds.attrs),
    coords = ds.coords,
  }
  group.defines = dataset.own_dims(ds)
  group.dims, group.lengths, group.variables, group.groups = {}, {}, {}, {}
  job.has_attributes = job.has_attributes or next(ds.attrs) ~= nil
  local encoding = job.file:call(parent and group.path or "/", text.check_options, ds.encoding, GROUP_ENCODING)
  for dim in pairs(name_set(job.options.unlimited == nil and encoding.unlimited or nil, "unlimited")) do
    job.unlimited[dim] = true
  end
  local specs, below = {}, {}
  for member_name, member in pairs(ds) do
    local spec = variable.is_variable(member) and variable.spec(member)
    if not spec or spec.fields then
      table.insert(below, { spec and records_as_group(spec, job) or member, member_name })
    elseif not spec.is_type and (job.target.conventions or not spec.is_brought) then
      specs[#specs + 1] = spec
    end
  end
  plan_variables(ds, specs, group, job)
  for i, entry in ipairs(below) do
    group.groups[i] = plan_group(entry[1], job, group, entry[2])
  end
  return group
end

--- An iterator over a group and all those below it.
---@param top table
---@return function
function M.groups(top)
  local queue, at = { top }, 0
  return function()
    at = at + 1
    for _, group in ipairs(queue[at] and queue[at].groups or {}) do
      queue[#queue + 1] = group
    end
    return queue[at]
  end
end

--- The variables of all groups, as one list.
---@param top table
---@return table[]
function M.variables(top)
  local all = {}
  for group in M.groups(top) do
    table.move(group.variables, 1, #group.variables, #all + 1, all)
  end
  return all
end

--- For a format whose variables grow only along unlimited dimensions. The changes are those of change.lua.
---@param changes table[]
---@param dim? string that is appended along
function M.require_unlimited(changes, dim)
  for _, change in ipairs(dim and changes or {}) do
    if not change.can_grow then
      refuse('%s: it cannot grow, since it was not saved with unlimited = "%s"', change.old.path, dim)
    end
  end
end

--- Calls `action` on a variable, and names that in any error.
---@param stored table
---@param action function
---@return any
function M.about(stored, action, ...)
  local done, result = pcall(action, ...)
  return done and result
    or not done and refuse("%s: %s", text.printable(stored.path), require("tshell.dataset.source").reason(result))
end

--- Calls action(slab, x) on each part of a variable, in row-major order. No chunk lies in two parts.
---@param stored table
---@param action fun(slab: table, x: Tensor) which must not keep `x`
---@param origin? integer[] where the variable starts in the file, which is added to each slab
function M.each_block(stored, action, origin)
  local width = stored.dtype == "string" and 64 or array.width(stored.dtype)
  local chunks = stored.chunks or nil
  if stored.chunks == nil and not stored.characters and stored.source_chunks then
    chunks = array.fitting_chunks(stored.source_chunks, width)
    local run = chunks[1] and { chunks[1], table.unpack(stored.shape, 2) }
    if run and array.size(run) > 0 and array.size(run) * width <= array.longest_run() then
      chunks = run
    end
  end
  local _ <close> = stored.values and passes.begin(stored.values, array.slab(stored.values.shape))
  -- Blocks are cut from a grid that starts where the first chunk does.
  local skew, shape = {}, {}
  for axis, length in ipairs(stored.shape) do
    skew[axis] = origin and chunks and length > 0 and origin[axis] % chunks[axis] or 0
    shape[axis] = length + skew[axis]
  end
  for slab in array.blocks(shape, width, chunks, nil, "writing") do
    for axis, start in ipairs(slab.start) do
      slab.start[axis] = math.max(start - skew[axis], 0)
      slab.count[axis] = start + slab.count[axis] - skew[axis] - slab.start[axis]
    end
    local x = stored.read(slab)
    for axis, offset in ipairs(origin or {}) do
      slab.start[axis] = slab.start[axis] + offset
    end
    action(slab, x)
    if #slab.count > 0 then -- so that the next block gets its memory
      x:free()
    end
    array.tidy(array.size(slab.count) * width)
  end
end

--- The same for a format without chunks, whose parts follow one another in the file.
---@param stored table
---@param action fun(x: Tensor)
function M.each_run(stored, action)
  M.each_block(setmetatable({ chunks = false }, { __index = stored }), function(_, x)
    action(x)
  end)
end

--- The one variable of a format that holds no more.
---@param top table
---@param format string
---@return table
function M.only(top, format)
  local all = {}
  for _, stored in ipairs(M.variables(top)) do
    all[#all + 1] = (stored.name == top.chosen or not top.chosen) and stored or nil
  end
  return #all == 1 and all[1] or refuse("%s holds one array, and %d were given", format, #all)
end

-- An option that fits nothing is a mistake. `dims` is the set of those that were asked to be unlimited.
local function require_all_used(top, job, dims)
  for _, option in ipairs({ "chunks", "shards" }) do
    local lengths = storage.as_list(job.options[option]) or {}
    if #lengths > 0 and not job.ranks[#lengths] then
      refuse("%s has %s, and no variable has that many axes", option, text.count(#lengths, "length"))
    end
    for dim in pairs(lengths) do
      dims[dim] = type(dim) == "string" or nil
    end
  end
  for _, stored in ipairs(M.variables(top)) do
    for _, dim in ipairs(stored.dims) do
      dims[dim] = nil
    end
  end
  if next(dims) then
    refuse("there is no dimension named '%s'", next(dims))
  elseif next(job.unused) then
    refuse("there is no variable named '%s'", next(job.unused))
  end
end

--- `target` tells of the format: whether it has `conventions`, `needs_dims`, `has_shards`, `always_chunks` or
--- `compresses` unasked, and what cf/encode.lua takes.
---@param ds table
---@param file table
---@param target table
---@param options table
---@return table
function M.of(ds, file, target, options)
  local job = { file = file, target = target, options = options, ranks = {} }
  job.unused = attributes.copy(options.encoding)
  job.unlimited = name_set(options.unlimited or options.append, "unlimited")
  job.asked_to_grow = attributes.copy(job.unlimited)
  local top, groups = plan_group(ds, job), {}
  file:call("/", require_all_used, top, job, attributes.copy(job.asked_to_grow))
  for group in M.groups(top) do
    groups[#groups + 1] = group
  end
  references.drop_dangling(top, target.conventions and groups or {}, file.name)
  top.has_attributes = job.has_attributes
  return top
end

return M
