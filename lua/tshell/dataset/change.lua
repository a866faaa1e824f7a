-- Appending to a file along a dimension, and writing a region of it. It is all one transaction, so a
-- value that turns out not to fit leaves the file as it was, and values may be read from the file itself.
local array = require("tshell.dataset.array")
local companions = require("tshell.dataset.companions")
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local decode = require("tshell.dataset.cf.decode")
local diff = require("tshell.dataset.diff")
local encode = require("tshell.dataset.cf.encode")
local kinds = require("tshell.base.kinds")
local pack = require("tshell.dataset.cf.pack")
local packings = require("tshell.dataset.cf.packing")
local plan = require("tshell.dataset.plan")
local remarks = require("tshell.dataset.remarks")
local rounding = require("tshell.dataset.rounding")
local source = require("tshell.dataset.source")
local spans = require("tshell.dataset.cf.spans")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local refuse = source.refuse

-- The bounds of spans of time count in the units of their coordinate, and are converted with it.
local function lend_units_to_bounds(specs)
  for path, spec in pairs(specs) do
    local name = spans.seconds(spec) and companions.bounds_name(spec.attrs)
    local place = name and path:match("^.*/") .. name
    if specs[place] and not specs[place].attrs.units then
      specs[place] = variable.derive(specs[place], {})
      specs[place].attrs.units = spec.attrs.units
    end
  end
end

local function specs_by_path(ds)
  local specs, order = {}, {}
  for path, member in dataset.descendants(ds) do
    specs[path] = variable.is_variable(member) and not variable.spec(member).is_type and variable.spec(member) or nil
    order[#order + 1] = specs[path] and path
  end
  lend_units_to_bounds(specs)
  return specs, order
end

local function region_start(range, dim, old_length, length)
  local is_range = kinds.class_name(range) == "range" and (range.step or 1) == 1
  if not is_range and math.type(range) ~= "integer" then
    refuse("the region of '%s' must be a ts.range of positions, or the first of them", dim)
  end
  local first, past = range, nil
  if is_range then
    first = range.start or 0
    past = range.stop or old_length
  end
  if first < 0 then
    first = first + old_length
  end
  if not past then
    past = first + length
  elseif past < 0 then
    past = past + old_length
  end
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

-- Both go through the file's packing, which may round.
local function require_same(old, new)
  local function stored(spec)
    spec = variable.derive(spec, { array = setmetatable({ origin = false }, { __index = spec.array }) })
    spec.encoding.enum = nil -- unwritten cells are none of its members
    return plan.stored(spec, encode.plan(spec, { exists = true, default_fill = old.default_fill }))
  end
  local before, now = stored(old), stored(new)
  for slab in array.blocks(now.shape, 8) do
    if not ts.array_equal(before.read(slab), now.read(slab), { equal_nan = now.dtype ~= "string" }) then
      refuse("it differs from the one in the file, and does not lie along what is written")
    end
  end
end

local function is_undecoded(spec)
  local is_as_stored = spec.source and not spec.is_decoded
  return is_as_stored or packings.has_any(spec.attrs, packings.CODING) or decode.counts_time(spec.attrs)
end

local function is_number(dtype)
  return dtype ~= "string" and dtype ~= "datetime" and dtype ~= "bool"
end

local function in_units_of(old, new)
  if not (new.attrs.units and old.attrs.units) or new.attrs.units == old.attrs.units then
    return new
  end
  return spans.convert(new, old.attrs.units)
    or refuse("it is in %s, and in the file in %s", new.attrs.units, old.attrs.units)
end

-- The new values with the file's packing and its units of time. Numbers keep their dtype until they are packed,
-- since the one in which the file is read might round them.
local function as_in_file(old, new)
  local dtype, values = old.array.dtype, in_units_of(old, new).array
  if values.dtype ~= dtype and not (is_number(dtype) and is_number(values.dtype)) then
    values = array.map(values, dtype, function(x)
      return dtype == "datetime" and x.dtype == "string" and core.tensor(x, dtype, "cpu", old.array.calendar)
        or pack.cast(x, dtype)
    end)
    values.calendar = old.array.calendar
  end
  local spec = variable.derive(old, { array = values })
  spec.encoding.calendar = spec.encoding.calendar or old.array.calendar
  return spec
end

-- Values outside a valid range that they bring along are missing already.
local function has_same_ranges(old, new)
  return packings.signature(old.attrs, {}) == packings.signature(new.attrs, {})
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

-- The new variable as it is meant. `others` are those given with it.
local function decoded(old, new, others)
  if not old then
    refuse("the file has no such variable")
  elseif not old.array.dtype then
    refuse("cannot change %s", old.note or "records or ragged rows")
  elseif not new.array.dtype then
    refuse("cannot save %s", new.note or "records or ragged rows")
  end
  return is_undecoded(new) and decode.late(new, others) or new
end

local function comparable(labels)
  return labels.dtype == "datetime" and labels:view("int64") or labels
end

-- A job that is run twice appends its times twice. That may be meant, so it is no error. Labels that go on in the way
-- of the last two are taken for new, since an append should cost only what it adds.
local function note_repeats(old, new, file)
  local length, added = old.array.shape[1], comparable(array.whole(new.array))
  if length == 0 or added.size == 0 or added.dtype == "string" then
    return
  end
  local tail = comparable(old.array.read(array.slab({ math.min(length, 2) }, { math.max(length - 2, 0) })))
  local last = tail["-1:"]
  local goes_on = last:less(tail[":1"]):all() and ts.less or ts.greater
  if goes_on(added, last):all() then
    return
  end
  local held = comparable(array.whole(old.array))
  local repeats = core.flatnonzero(ts.isin(added, held))
  if repeats.size > 0 then
    local first = rounding.show(array.whole(new.array)[repeats[0]], new.array.dtype)
    local message = "%s: %s: it already has %d of the %d labels that are appended, from %s on, and gets them twice"
    remarks.add(message:format(file.name, old.path, repeats.size, added.size, first))
  end
end

local function prepare(old, new, options, file)
  local start, shape = locate(old, new, options)
  local spec = as_in_file(old, new)
  if not start then
    return require_same(old, spec)
  elseif options.region and has_those_times(old, spec, start) then
    return nil
  end
  if options.append and variable.is_index(old) then
    note_repeats(old, spec, file)
  end
  local target = { exists = true, default_fill = old.default_fill, netcdf = old.default_fill }
  target.checks_ranges = old.has_limits and not has_same_ranges(old, new)
  local stored = plan.stored(spec, encode.plan(spec, target))
  start[#shape + 1], shape[#shape + 1] = stored.characters and 0, stored.characters
  local grows = require("tshell.dataset.node").name_set(old.encoding.unlimited, "unlimited")[options.append or ""]
  return { stored = stored, start = start, shape = shape, old = old, can_grow = grows }
end

-- The path of the group whose dimension of that name a variable lies along.
local function owner_of(existing, path, dim)
  repeat
    path = path:gsub("/[^/]*$", "")
  until path == "" or dataset.defines(existing, path, dim)
  return path
end

-- What is the same for all the names that links give one array.
local function identity_of(old)
  return old.identity and old.array.dtype and old.identity() or old.path
end

-- All the variables along a dimension must grow together. Another group may have its own of the same name.
local function require_all_given(existing, olds, order, given, dim, file)
  local owners, growing, is_given = {}, {}, {}
  for _, path in ipairs(order) do
    owners[path] = variable.axis_of(olds[path], dim) and owner_of(existing, path, dim)
    is_given[path] = owners[path] and given[identity_of(olds[path])]
    if is_given[path] then
      growing[owners[path]] = true
    end
  end
  for _, path in ipairs(order) do
    if owners[path] and not is_given[path] and (growing[owners[path]] or not next(growing)) then
      file:fail(path, ("it lies along '%s' too, and was not given"):format(dim))
    end
  end
end

local function beside(path, specs, order)
  local folder, found = path:match("^.*/"), {}
  for _, other in ipairs(order) do
    found[#found + 1] = other:match("^.*/") == folder and specs[other] or nil
  end
  return found
end

-- By their identities and as a list, the pairs of an `old` variable and its `new` values. An array that is given
-- under two names is written once. Bounds and grid mappings that came unasked go only where the file has them.
local function pair_up(olds, ds, file)
  local news, order = specs_by_path(ds)
  local given, list = {}, {}
  for _, path in ipairs(order) do
    local old, new = olds[path], news[path]
    if old or not new.is_brought then
      new = file:call(path, decoded, old, new, is_undecoded(new) and beside(path, news, order))
      local identity = identity_of(old)
      local first = given[identity]
      if not first then
        given[identity] = { old = old, new = new }
        table.insert(list, given[identity])
      elseif diff.differ(first.new, variable.derive(new, { dims = first.new.dims })) then
        file:fail(path, ("it is another name for %s, and was given other values"):format(first.old.path))
      end
    end
  end
  return given, list
end

-- Each change has the `stored` variable of new values, where they `start`, and the `shape` to come.
local function changes_for(existing, ds, file, options)
  local changes, olds, old_order = {}, specs_by_path(existing)
  local unused = options.append and { [options.append] = true }
    or require("tshell.dataset.attributes").copy(options.region)
  for _, path in ipairs(old_order) do
    for _, dim in ipairs(olds[path].dims) do
      unused[dim] = nil
    end
  end
  for _, path in ipairs(next(unused) and old_order or {}) do
    if olds[path].note and #olds[path].dims == 0 then -- its metadata could not be read, and may have that dimension
      file:fail(path, "cannot change " .. olds[path].note)
    end
  end
  if next(unused) then
    file:fail("/", ("it has no dimension '%s'"):format(next(unused)))
  end
  local given, list = pair_up(olds, ds, file)
  if options.append then
    require_all_given(existing, olds, old_order, given, options.append, file)
  end
  for _, pair in ipairs(list) do
    changes[#changes + 1] = file:call(pair.old.path, prepare, pair.old, pair.new, options, file)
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
  local writer = require("tshell.dataset.engines").writer_of(root.engine)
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
  job.existing = require("tshell.dataset.open").open_in_turn(file.path)
  local _ <close> = dataset.is_dataset(job.existing) and job.existing
  local change = change_function(job.existing) or file:fail("/", "its format cannot be changed, only written anew")
  file:call("/", change, job, changes_for(job.existing, ds, file, options), options.append)
  source.changes_made = source.changes_made + 1
end
