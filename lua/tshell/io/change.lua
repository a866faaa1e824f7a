-- Appending to a file along a dimension, and writing a region of it. It is all one transaction, so a
-- value that turns out not to fit leaves the file as it was, and values may be read from the file itself.
local array = require("tshell.io.array")
local core = require("tshell.core")
local dataset = require("tshell.io.dataset")
local encode = require("tshell.io.cf.encode")
local kinds = require("tshell.kinds")
local plan = require("tshell.io.plan")
local source = require("tshell.io.source")
local text = require("tshell.text")
local ts = require("tshell")
local variable = require("tshell.io.variable")

local refuse = source.refuse

local function specs_by_path(ds)
  local specs, order = {}, {}
  for path, member in dataset.descendants(ds) do
    specs[path] = variable.is_variable(member) and not variable.spec(member).is_type and variable.spec(member) or nil
    order[#order + 1] = specs[path] and path
  end
  return specs, order
end

local function region_start(range, dim, old_length, length)
  local is_range = kinds.class_name(range) == "range" and (range.step or 1) == 1
  if not is_range and math.type(range) ~= "integer" then
    refuse("the region of '%s' must be a ts.range of positions, or the first of them", dim)
  end
  local first, past = is_range and (range.start or 0) or range, is_range and (range.stop or old_length)
  first = first < 0 and first + old_length or first
  past = not past and first + length or past < 0 and past + old_length or past
  if first < 0 or past > old_length or past - first ~= length then
    refuse("%d entries of '%s' do not fit the region %d:%d of %d", length, dim, first, past, old_length)
  end
  return first
end

-- Where the new values go, and the shape that the variable then has. Nil if the change does not touch it.
local function locate(old, new, options)
  local start, shape, touched = {}, array.copy(old.array.shape), false
  for axis, dim in
    ipairs(#new.dims == #old.dims and old.dims or refuse("it has %d axes, and in the file %d", #new.dims, #old.dims))
  do
    local length, range = new.array.shape[axis], options.region and options.region[dim]
    if variable.is_named(new, axis) and new.dims[axis] ~= dim then
      refuse(
        "its dimensions are (%s), and in the file (%s)",
        table.concat(new.dims, ", "),
        table.concat(old.dims, ", ")
      )
    elseif dim == options.append then
      start[axis], shape[axis], touched = shape[axis], shape[axis] + length, true
    elseif range then
      start[axis], touched = region_start(range, dim, shape[axis], length), true
    else
      start[axis] = length == shape[axis] and 0
        or refuse("its dimension '%s' has length %d, and in the file %d", dim, length, shape[axis])
    end
  end
  return touched and start, shape
end

local function require_same(old, new, packed)
  for slab in array.blocks(new.array.shape, 8) do
    local before, now = old.array.read(slab), array.peek(new.array, slab)
    local convert = packed.convert or core.copy
    if not ts.array_equal(convert(before), convert(now), { equal_nan = old.array.dtype ~= "string" }) then
      refuse("it differs from the one in the file, and does not lie along what is written")
    end
  end
end

-- The new values as the file has the variable: its dtype, its packing, its units of time.
local function as_in_file(old, new)
  local dtype = old.array.dtype or refuse("cannot change %s", old.note or "records or ragged rows")
  if not new.array.dtype then
    refuse("cannot save %s", new.note or "records or ragged rows")
  elseif new.attrs.units and old.attrs.units and new.attrs.units ~= old.attrs.units then
    refuse("it is in %s, and in the file in %s", new.attrs.units, old.attrs.units)
  end
  encode.require_unpacked(new.attrs)
  -- Integers with a fill value are read as floats, which would round large ones.
  local is_packed = old.encoding.scale_factor or old.encoding.add_offset
  local is_masked = dtype:find("float") and tostring(old.encoding.dtype):find("int") and not is_packed
  if is_masked and new.array.dtype:find("int64") then
    dtype = new.array.dtype
  end
  local values = array.map(new.array, dtype, function(x)
    return dtype == "datetime" and x.dtype == "string" and core.tensor(x, dtype, "cpu", old.array.calendar)
      or encode.cast(x, dtype)
  end)
  values.calendar = old.array.calendar
  return variable.derive(old, { array = values })
end

-- A variable brings its times along. They may be stored more finely than they are read, so they are not written again.
local function has_those_times(old, new, start)
  if old.array.dtype ~= "datetime" then
    return false
  end
  for slab in array.blocks(new.array.shape, 8) do
    local there = array.slab(slab.count, slab.start)
    for axis, offset in ipairs(start) do
      there.start[axis] = there.start[axis] + offset
    end
    if not ts.array_equal(old.array.read(there), array.peek(new.array, slab), { equal_nan = true }) then
      return false
    end
  end
  return true
end

local function prepare(old, new, options)
  local start, shape = locate(old or refuse("the file has no such variable"), new, options)
  local spec = as_in_file(old, new)
  local packed = encode.plan(spec, { exists = true })
  if not start then
    return require_same(old, spec, packed)
  elseif options.region and has_those_times(old, spec, start) then
    return nil
  end
  local stored = plan.stored(spec, packed)
  start[#shape + 1], shape[#shape + 1] = stored.characters and 0, stored.characters
  local grows = require("tshell.io.node").name_set(old.encoding.unlimited, "unlimited")[options.append or ""]
  return { stored = stored, start = start, shape = shape, old = old, can_grow = grows }
end

-- The path of the group whose dimension of that name a variable lies along.
local function owner_of(existing, path, dim)
  repeat
    path = path:gsub("/[^/]*$", "")
  until path == "" or dataset.defines(existing, path, dim)
  return path
end

-- All the variables along a dimension must grow together. Another group may have its own of the same name.
local function require_all_given(existing, olds, order, news, dim, file)
  local owners, growing = {}, {}
  for _, path in ipairs(order) do
    owners[path] = variable.axis_of(olds[path], dim) and owner_of(existing, path, dim)
    if owners[path] and news[path] then
      growing[owners[path]] = true
    end
  end
  for _, path in ipairs(order) do
    if owners[path] and not news[path] and (growing[owners[path]] or not next(growing)) then
      file:fail(path, ("it lies along '%s' too, and was not given"):format(dim))
    end
  end
end

-- Each change has the `stored` variable of new values, where they `start`, and the `shape` to come.
local function changes_for(existing, ds, file, options)
  local changes, olds, old_order = {}, specs_by_path(existing)
  local news, order = specs_by_path(ds)
  local unused = options.append and { [options.append] = true } or require("tshell.io.attributes").copy(options.region)
  for _, path in ipairs(old_order) do
    if olds[path].note and news[path] then
      file:fail(path, "cannot change " .. olds[path].note)
    end
    for _, dim in ipairs(olds[path].dims) do
      unused[dim] = nil
    end
  end
  if next(unused) then
    file:fail("/", ("it has no dimension '%s'"):format(next(unused)))
  elseif options.append then
    require_all_given(existing, olds, old_order, news, options.append, file)
  end
  for _, path in ipairs(order) do
    changes[#changes + 1] = file:call(path, prepare, olds[path], news[path], options)
  end
  return changes
end

-- A writer's `change` takes a job, the changes, and the dimension that grows. The job has the `destination`, the
-- `existing` dataset, and unless that is a folder its `blob`.
local function change_function(existing)
  if not dataset.is_dataset(existing) then
    return nil
  end
  local _, root = dataset.origin(existing)
  local writer = require("tshell.io.engines").writer_of(root.engine)
  return writer and writer.change
end

---@param ds table
---@param file table
---@param options table `append`, a dimension; or `region`, a table of dimension = range
---@param destination table
return function(ds, file, options, destination)
  if
    options.append and options.region
    or type(options.append or "") ~= "string"
    or type(options.region or {}) ~= "table"
  then
    text.fail("give either append = DIMENSION or region = {DIMENSION = ts.range(...)}")
  end
  -- This waits for other programs too, so the file is looked at only afterwards.
  local job = { destination = destination }
  if not destination.top then
    job.blob = file:call("/", core.transaction_change_file, destination.transaction)
  end
  local _ <close> = job.blob
  job.existing = require("tshell.io.open").open_in_turn(file.path)
  local _ <close> = dataset.is_dataset(job.existing) and job.existing
  local change = change_function(job.existing) or file:fail("/", "its format cannot be changed, only written anew")
  file:call("/", change, job, changes_for(job.existing, ds, file, options), options.append)
  source.changes_made = source.changes_made + 1
end
