-- Many files as one dataset. Each is decoded by its own conventions first, and read only when needed.
local array = require("tshell.io.array")
local attributes = require("tshell.io.attributes")
local core = require("tshell.core")
local dataset = require("tshell.io.dataset")
local listed = require("tshell.io.node").listed
local text = require("tshell.text")
local ts = require("tshell")
local variable = require("tshell.io.variable")

-- A step between two files that is this many times the usual one is a gap.
local GAP = 1.5

-- About what opening a file leaves behind, most of it where Lua does not count it.
local GARBAGE_BYTES = 128 << 10

local function same(a, b)
  return a.shape == b.shape
    and (a.dtype == "string") == (b.dtype == "string")
    and (a.dtype == "datetime") == (b.dtype == "datetime")
    and ts.array_equal(a, b, { equal_nan = a.dtype ~= "string" })
end

-- Most files repeat the coordinates of the one before, which are then kept only once.
local function index_in_memory(v, before)
  local spec, x = variable.spec(v), v:read()
  local kept = before and before.array and before.array.tensor
  local repeats = kept
    and kept.dtype == x.dtype
    and kept.calendar == x.calendar
    and before.attrs.units == spec.attrs.units
  return repeats and same(kept, x) and before or variable.derive(spec, { array = array.of_tensor(x) })
end

-- A part is a group that has been looked through, so that its file can be closed: `file`, `names`, `attrs`,
-- the set `coords`, and `members`, which are specs or parts. The values of index coordinates are in memory.
local function part_of(ds, file, before)
  local part = { file = file, names = {}, members = {}, coords = {}, attrs = ds.attrs }
  local function add(name, found)
    local spec = variable.is_variable(found) and variable.spec(found)
    if spec and spec.array.dtype and not spec.note and variable.is_index(spec) then
      spec = index_in_memory(found, before and before.members[name])
    end
    part.members[name] = spec or not dataset.leads_back(found) and part_of(found, file) or nil
    part.names[#part.names + 1] = part.members[name] and name
  end
  for name, found in pairs(ds) do
    add(name, found)
  end
  for _, name in ipairs(text.sorted_keys(ds.coords)) do
    part.coords[name] = part.members[name] and true or add(name, ds.coords[name]) or true
  end
  return part
end

local function fail(parts, i, spec, format, ...)
  text.fail(
    "cannot join %s and %s: %s: %s",
    parts[1].file,
    parts[i].file,
    text.printable(spec.path),
    format:format(...)
  )
end

-- It must be the same in every file. That is checked on the values that are read, when they are.
local function shared(parts, specs)
  local first = specs[1].array
  local function read(slab)
    local x = first.read(slab)
    for i = 2, #specs do
      if specs[i] ~= specs[i - 1] and not same(x, specs[i].array.read(slab)) then
        fail(parts, i, specs[1], "its values differ: leave it out with drop_variables, or join along it")
      end
    end
    return x
  end
  for i, spec in ipairs(specs) do
    if core.tuple(array.copy(spec.array.shape)) ~= first.shape then
      fail(parts, i, spec, "its shapes differ")
    end
  end
  local checked = { shape = first.shape, dtype = first.dtype, calendar = first.calendar, read = read }
  return variable.derive(specs[1], { array = first.tensor and array.of_tensor(array.whole(checked)) or checked })
end

local function common_dtype(parts, specs)
  local blanks = {}
  for i, spec in ipairs(specs) do
    local first, own = specs[1].array, spec.array
    local mixes = own.dtype ~= first.dtype
      and (own.dtype == "string" or first.dtype == "string" or own.calendar or first.calendar)
    if mixes or own.calendar and not core.try(ts.equal, array.blank(own, { 0 }), array.blank(first, { 0 })) then
      fail(
        parts,
        i,
        spec,
        "it is %s %s and %s %s",
        first.calendar or "of",
        first.dtype,
        own.calendar or "of",
        own.dtype
      )
    elseif tostring(spec.attrs.units) ~= tostring(specs[1].attrs.units) then
      core.notice(
        ("%s is in %s in %s, and in %s in %s"):format(
          spec.path,
          specs[1].attrs.units,
          parts[1].file,
          spec.attrs.units,
          parts[i].file
        )
      )
    end
    blanks[own.dtype] = array.blank(own, { 0 })
  end
  local dtypes = text.sorted_keys(blanks)
  for i = 2, #dtypes do
    blanks[dtypes[1]] = ts.concat({ blanks[dtypes[1]], blanks[dtypes[i]] })
  end
  return blanks[dtypes[1]].dtype
end

-- Packing that is not the same in every file would not fit the whole.
local function common_encoding(specs)
  local encoding, keys = attributes.copy(specs[1].encoding), require("tshell.io.cf.encode").PACKING
  for _, spec in ipairs(specs) do
    for _, key in ipairs(keys) do
      local differs = tostring(spec.encoding[key]) ~= tostring(specs[1].encoding[key])
      for _, stale in ipairs(differs and keys or {}) do
        encoding[stale] = nil
      end
    end
  end
  return encoding
end

local function end_to_end(parts, specs, dim)
  local axis, arrays, dtype, files = variable.axis_of(specs[1], dim), {}, common_dtype(parts, specs), {}
  for i, spec in ipairs(specs) do
    table.move(variable.files(spec), 1, #variable.files(spec), #files + 1, files)
    local expected = array.copy(specs[1].array.shape)
    expected[axis or #expected + 1] = spec.array.shape[axis or #expected + 1]
    if core.tuple(expected) ~= spec.array.shape or core.tuple(array.copy(spec.dims)) ~= specs[1].dims then
      fail(parts, i, spec, "its dimensions other than '%s' differ", dim)
    end
    arrays[i] = spec.array.dtype == dtype and spec.array
      or array.map(spec.array, dtype, function(x)
        return core.cast(x, dtype)
      end)
    arrays[i] = axis and arrays[i] or array.with_first_axis(arrays[i])
  end
  local spec = variable.derive(
    specs[1],
    { array = array.concat(arrays, axis or 1), encoding = common_encoding(specs), source = false, files = files }
  )
  spec.dims, spec.encoding.chunks =
    axis and spec.dims or { dim, table.unpack(spec.dims) }, axis and spec.encoding.chunks or nil
  spec.array = variable.is_index(spec) and array.of_tensor(array.whole(spec.array)) or spec.array
  return spec
end

local function has_dim(part, dim)
  for _, member in pairs(part.members) do
    if member.members and has_dim(member, dim) or member.dims and variable.axis_of(member, dim) then
      return true
    end
  end
end

local function require_same_members(parts)
  for i, part in ipairs(parts) do
    for _, names in ipairs({ parts[1].names, part.names }) do
      for _, name in ipairs(names) do
        local one, other = parts[1].members[name], part.members[name]
        if not one or not other or (one.members == nil) ~= (other.members == nil) then
          fail(parts, i, { path = name }, "only one of them has it: leave it out with drop_variables")
        end
      end
    end
  end
end

local function unjoinable(spec)
  return variable.derive(
    {},
    { name = spec.name, path = spec.path, dims = {}, array = { shape = {} }, note = "it from joined files" }
  )
end

-- Along a new dimension, all but the coordinates that have axes are stacked.
local function concat(parts, dim, is_new)
  require_same_members(parts)
  local first, members = parts[1], {}
  for _, name in ipairs(first.names) do
    local each, one = {}, first.members[name]
    for i, part in ipairs(parts) do
      each[i] = part.members[name]
    end
    if one.members then
      members[name] = concat(each, dim, is_new)
    elseif one.note or not one.array.dtype then
      members[name] = unjoinable(one)
    elseif variable.axis_of(one, dim) or is_new and (not first.coords[name] or #one.dims == 0) then
      members[name] = end_to_end(parts, each, dim)
    else
      members[name] = shared(parts, each)
    end
  end
  return { file = first.file, names = first.names, members = members, coords = first.coords, attrs = first.attrs }
end

-- All their members together.
local function merge(parts)
  local merged = { file = parts[1].file, names = {}, members = {}, coords = {}, attrs = parts[1].attrs }
  for _, part in ipairs(parts) do
    for _, name in ipairs(part.names) do
      local before, own = merged.members[name], part.members[name]
      merged.names[#merged.names + 1], merged.coords[name] =
        not before and name or nil, merged.coords[name] or part.coords[name]
      merged.members[name] = not before and own
        or own.members and merge({ before, own })
        or shared({ merged, part }, { before, own })
    end
  end
  return merged
end

local function index_of(part, dim)
  local spec = part.members[dim]
  return spec and spec.dims and variable.is_index(spec) and spec.array.tensor or nil
end

local function as_numbers(x)
  return x.dtype ~= "string" and (x.dtype == "datetime" and x:view("int64") or x):astype("float64")
end

-- Overlaps are errors where the order was worked out from these very values.
local function find_seams(parts, index, dim, ordered, seams)
  local values = index and as_numbers(index)
  if not values or values.size < 2 then
    return
  end
  local steps, at = values["1:"] - values[":-1"], 0
  local usual = ts.median(steps)
  for i = 2, #parts do
    at = at + (index_of(parts[i - 1], dim) or { size = 1 }).size
    local step = at > 0 and at <= steps.size and steps[at - 1] / usual or 1
    local overlaps = step <= 0 or step ~= step
    if overlaps or step > GAP then
      local seam = ("%s goes from %s in %s to %s in %s"):format(
        dim,
        index[at - 1],
        parts[i - 1].file,
        index[at],
        parts[i].file
      )
      if overlaps and ordered then
        text.fail("the files overlap: %s. Give concat_dim to join them all the same", seam)
      end
      table.insert(seams, (overlaps and "the files overlap: " or "there is a gap: ") .. seam)
    end
  end
end

local function along(parts, dim, seams, ordered)
  local joined = concat(parts, dim, not has_dim(parts[1], dim))
  find_seams(parts, index_of(joined, dim), dim, ordered, seams)
  return joined
end

local function grouped(parts, key_of)
  local groups, by_key = {}, {}
  for _, part in ipairs(parts) do
    local key = key_of(part)
    if not by_key[key] then
      by_key[key] = {}
      table.insert(groups, by_key[key])
    end
    table.insert(by_key[key], part)
  end
  return groups
end

local function sort_along(parts, dim)
  local first, falls = {}, false
  for _, part in ipairs(parts) do
    local values = as_numbers(index_of(part, dim)) or index_of(part, dim)
    first[part] = values.size > 0 and values[0] == values[0] and values[0]
      or text.fail("%s: its %s has no first value to sort by", part.file, dim)
    falls = falls or values.size > 1 and values[-1] < values[0]
  end
  table.sort(parts, function(a, b)
    return first[falls and b or a] < first[falls and a or b]
  end)
  return parts
end

-- Parts that agree on the first coordinate that varies are joined first, along the others.
local function by_coordinates(parts, seams)
  for _, dim in ipairs(#parts > 1 and parts[1].names or {}) do
    local groups = index_of(parts[1], dim)
      and grouped(parts, function(part)
        local index = index_of(part, dim) or text.fail("%s: it has no coordinate '%s'", part.file, dim)
        return core.to_string(as_numbers(index) or core.strings_counted(index))
      end)
    if groups and #groups > 1 then
      for i, group in ipairs(groups) do
        groups[i] = by_coordinates(group, seams)
      end
      return along(sort_along(groups, dim), dim, seams, true)
    end
  end
  return #parts == 1 and parts[1]
    or text.fail(
      "%s and %s have the same coordinates, so the files overlap: name the dimension to join them along in concat_dim",
      parts[1].file,
      parts[2].file
    )
end

local function name_only_in(part, other)
  for _, name in ipairs(part.names) do
    if not other.members[name] then
      return ("'%s' is in %s, and not in %s"):format(name, part.file, other.file)
    end
  end
end

-- Files with the same members are joined, and what those give is merged.
local function by_kinds(parts, seams)
  local kinds = grouped(parts, function(part)
    return table.concat(text.sorted_keys(part.members), "\0")
  end)
  for i, kind in ipairs(kinds) do
    kinds[i] = by_coordinates(kind, seams)
  end
  local done, merged = pcall(merge, kinds)
  if not done then
    local odd = name_only_in(kinds[1], kinds[2]) or name_only_in(kinds[2], kinds[1])
    error(("%s; %s, so those were joined apart"):format(merged, odd), 0)
  end
  return merged
end

local function by_nesting(tree, dims, depth, seams)
  local parts = {}
  for i, entry in ipairs(tree) do
    if (entry.members == nil) ~= (depth < #dims) then
      text.fail("concat_dim needs a dimension for each level of the list, and has %d", #dims)
    end
    parts[i] = entry.members and entry or by_nesting(entry, dims, depth + 1, seams)
  end
  return dims[depth] and along(parts, dims[depth], seams) or merge(parts)
end

local function group_of(part)
  local members = {}
  for name, member in pairs(part.members) do
    members[name] = member.members and group_of(member) or member
  end
  local group = listed(part.names, members, attributes.copy(part.attrs))
  group.coords = part.coords
  return group
end

local function open_all(list, options, open, files, flat)
  local tree, own = {}, attributes.copy(options)
  own.concat_dim, own.preprocess = nil, nil
  for i, entry in ipairs(list) do
    if type(entry) == "table" and not entry.bytes then
      tree[i] = open_all(entry, options, open, files, flat)
    else
      local ds = open(entry, own, true)
      local _, root =
        dataset.origin(dataset.is_dataset(ds) and ds or text.fail("%s: only datasets can be joined", entry))
      table.move(root.files, 1, #root.files, #files + 1, files)
      local prepared = options.preprocess and ts.dataset(options.preprocess(ds)) or ds
      tree[i] = part_of(prepared, root.name, flat[#flat])
      table.insert(flat, tree[i])
      flat.untidy = array.tidy(flat.untidy) and 0 or flat.untidy + GARBAGE_BYTES
    end
    core.progress(list, "opening", i / #list)
  end
  return tree
end

---@param list table paths, or lists of them
---@param options table
---@param open function opens one
---@param pattern? string
---@return table
return function(list, options, open, pattern)
  local files, flat, dims = {}, { untidy = 0 }, options.concat_dim
  local tree = open_all(list, options, open, files, flat)
  local seams = {}
  local joined = dims and by_nesting(tree, type(dims) == "table" and dims or { dims }, 1, seams)
    or by_kinds(flat, seams)
  for i = 1, math.min(#seams, 3) do
    core.notice(seams[i] .. (i == 3 and #seams > 3 and (", and %d more"):format(#seams - 3) or ""))
  end
  local root = {
    name = pattern or flat[1].file .. (#flat > 1 and ", ..." or ""),
    description = text.count(#flat, "joined file"),
    files = files,
  }
  return dataset.new(group_of(joined), root)
end
