-- Parts of a variable or a dataset, by position and by label.
--
-- What is asked of one dimension becomes a pick. A regular one has `start`, `count` and `step`, and `drops` the
-- dimension if it is one position. Any other has `positions`, a lazy array, along its `dims`. Picks that share
-- dimensions name points together, and a list lies along the dimension that it picks from.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local compute = require("tshell.labelled.compute")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local gather = require("tshell.labelled.gather")
local kinds = require("tshell.base.kinds")
local labels = require("tshell.labelled.labels")
local lazy = require("tshell.dataset.lazy")
local text = require("tshell.base.text")
local ts = require("tshell")
local units = require("tshell.labelled.units")
local variable = require("tshell.dataset.variable")

local M = {}

local function range_pick(range, dim, length)
  local places = core.broadcast_to(core.zeros({}, "bool", "cpu"), { length })[{ range }]
  local start, step = range.start or 0, range.step or 1
  if step < 0 then
    return { positions = array.of_tensor(ts.arange(length, { device = "cpu" })[{ range }]), dims = { dim } }
  end
  return { start = math.max(start < 0 and start + length or start, 0), count = places.size, step = step }
end

-- As int64 from 0.
local function checked_positions(x, dim, length)
  if not x.dtype:find("int") then
    text.fail("%s: expected positions, a ts.range, or a mask of length %d; not %s %s", dim, length, x.dtype, x.shape)
  end
  local flat = core.flatten(x)
  local outside = flat:less(-length):logical_or(flat:greater_equal(length))
  if outside:any() then
    text.fail("position %s is out of range for '%s', whose length is %d", flat[outside:argmax()], dim, length)
  end
  return core.reshape(flat:astype("int64") % math.max(length, 1), x.shape)
end

local function list_pick(x, dim, length)
  if x.dtype == "bool" and x.shape == { length } then
    x = core.flatnonzero(x)
  elseif x.ndim > 1 then
    text.fail("%s: what selects must have one axis, not %s, or be a variable with named dimensions", dim, x.shape)
  end
  local positions = core.flatten(checked_positions(x, dim, length))
  local step = positions.size > 1 and positions[1] - positions[0] or 1
  if step > 0 and (positions.size < 3 or ts.diff(positions):equal(step):all()) then
    local start = positions.size > 0 and positions[0] or 0
    return { start = start, count = positions.size, step = step, drops = x.ndim == 0 }
  end
  return { positions = array.of_tensor(positions), dims = { dim } }
end

local function is_along(spec, dim)
  return #spec.dims == 1 and spec.dims[1] == dim
end

-- `x` has the positions that a variable gives, or its mask. The pick has that variable's frame as its `indexer`.
local function variable_pick(x, indexer, dim, length)
  local spec = indexer.vars[1]
  local pick
  if x.dtype == "bool" and not (is_along(spec, dim) or is_along(spec, "dim_0")) then
    text.fail("%s: a mask must lie along it, not along (%s)", dim, table.concat(spec.dims, ", "))
  elseif x.dtype == "bool" then
    pick = list_pick(x, dim, length)
    indexer = M.by_position(indexer, { [spec.dims[1]] = x })
  elseif #spec.dims == 0 or is_along(spec, dim) then
    pick = list_pick(x, dim, length)
  else
    compute.layout({ spec }) -- which refuses a dimension that is there twice
    pick = { positions = array.of_tensor(checked_positions(x, dim, length)), dims = spec.dims }
  end
  pick.indexer = indexer
  return pick
end

-- Axes without names are all called alike, which is no reason to pair the variable's with one of the frame's.
local function is_paired_by_chance(frame, key)
  return key.ndim > 0 and not variable.is_named(variable.spec(key), 1) and frames.sizes(frame)[key.dims[0]] ~= nil
end

local function pick_for(frame, key, dim, length)
  if variable.is_variable(key) and not is_paired_by_chance(frame, key) then
    return variable_pick(key:read(), convert.of(key), dim, length)
  elseif kinds.class_name(key) == "range" then
    return range_pick(key, dim, length)
  end
  return list_pick(core.tensor(key, kinds.is_plain(key) and #key == 0 and "int64" or nil, "cpu"), dim, length)
end

local function sliced(spec, picks)
  local part, dropped, dims, is_cut = array.slab(spec.array.shape), {}, {}, false
  for axis, dim in ipairs(spec.dims) do
    local pick = picks[dim] or {}
    dropped[axis] = pick.drops
    if not pick.drops then
      table.insert(dims, dim)
    end
    if pick.start then
      part.start[axis], part.count[axis], part.step[axis] = pick.start, pick.count, pick.step
      is_cut = true
    end
  end
  return is_cut and frames.change(spec, { array = lazy.slice(spec.array, part, dropped), dims = dims }) or spec
end

-- `indexes` has, for some axes, the picks that name points together. Each dimension of the result comes where it
-- is first met, as in xarray.
local function gathered(spec, indexes)
  local along = {}
  for axis, dim in ipairs(spec.dims) do
    local pick = indexes[axis]
    along[axis] = pick and { dims = pick.dims, array = pick.positions, path = spec.path }
      or { dims = { dim }, array = { shape = { spec.array.shape[axis] } }, path = spec.path }
  end
  local dims, shape, places = compute.layout(along)
  local axes = {}
  for axis, own in ipairs(along) do
    axes[axis] = { places = places[own], positions = indexes[axis] and own.array }
  end
  local made = frames.change(spec, { dims = dims, array = gather(spec.array, axes, shape, #variable.files(spec)) })
  made.encoding.chunks = nil
  return made
end

-- A list leaves the dimensions as they are, even if one is there twice.
local function taken(spec, axis, positions)
  local axes, shape = {}, array.copy(spec.array.shape)
  for place in ipairs(shape) do
    axes[place] = { places = { place } }
  end
  axes[axis].positions, shape[axis] = positions, positions.shape[1]
  return frames.change(spec, { array = gather(spec.array, axes, shape, #variable.files(spec)) })
end

-- The dimensions of the variables that index it, and those that they pick from.
local function point_dims(spec, picks)
  local set = {}
  for _, dim in ipairs(spec.dims) do
    local pick = picks[dim]
    for _, own in ipairs(pick and pick.positions and not is_along(pick, dim) and pick.dims or {}) do
      set[own], set[dim] = true, true
    end
  end
  return set
end

local function picked(spec, picks)
  local part, indexes = sliced(spec, picks), {}
  local of_points = point_dims(part, picks)
  for axis, dim in ipairs(part.dims) do
    local pick = picks[dim] and picks[dim].positions and picks[dim]
    if of_points[dim] then
      indexes[axis] = pick
        or { dims = { dim }, positions = array.of_tensor(ts.arange(part.array.shape[axis], { device = "cpu" })) }
    elseif pick then
      part = taken(part, axis, pick.positions)
    end
  end
  return next(indexes) and gathered(part, indexes) or part
end

-- An indexer's dimension must have one length in all of them, and in what is left of the frame.
local function check_lengths(frame, picks)
  local lengths = frames.sizes(frame)
  for dim, pick in pairs(picks) do
    if pick.start then
      lengths[dim] = not pick.drops and pick.count or nil
    else
      lengths[dim] = is_along(pick, dim) and pick.positions.shape[1] or nil
    end
  end
  for _, dim in ipairs(text.sorted_keys(picks)) do
    for axis, own in ipairs(picks[dim].dims or {}) do
      local length = picks[dim].positions.shape[axis]
      if (lengths[own] or length) ~= length then
        text.fail("what selects along '%s' has %d entries along '%s', which has %d", dim, length, own, lengths[own])
      end
      lengths[own] = length
    end
  end
end

-- The result gains the coordinates of the indexers, but for those in the set `replaced`. The labels of a
-- dimension must be the same wherever they come from.
local function add_coordinates(made, picks, replaced)
  local indexers, is_member = {}, {}
  for _, dim in ipairs(text.sorted_keys(picks)) do
    indexers[#indexers + 1] = picks[dim].indexer
      and frames.map(picks[dim].indexer, function(spec, is_coordinate)
        return is_coordinate and not replaced[spec.name] and spec or nil
      end)
  end
  for _, spec in ipairs(made.is_dataset and made.vars or {}) do
    is_member[spec.name] = true
  end
  for name, spec in pairs(compute.align(indexers)) do
    local own = made.coords[name]
    if own and variable.is_index(own) and variable.is_index(spec) then
      compute.align({ { vars = {}, coords = { [name] = own } }, { vars = {}, coords = { [name] = spec } } })
    elseif not is_member[name] and (not own or variable.is_index(spec)) then
      made.coords[name] = spec
      for _, indexer in ipairs(indexers) do
        local bounds = frames.bounds(indexer, spec)
        if bounds then
          made.companions[bounds.name] = made.companions[bounds.name] or bounds
        end
      end
    end
  end
end

-- CF has the two edges of a cell in the order of the labels, so they turn round when those do.
local function turn_bounds(made, picks)
  for _, coordinate in pairs(made.coords) do
    local pick, bounds = picks[coordinate.dims[1]], coordinate.attrs.bounds and frames.bounds(made, coordinate)
    local has_pairs = bounds and is_along(coordinate, bounds.dims[1]) and bounds.array.shape[2] == 2
    local positions = has_pairs and pick and pick.positions and is_along(pick, bounds.dims[1]) and pick.positions
    if positions and positions.shape[1] > 1 and ts.diff(lazy.values(positions)):less(0):all() then
      local edges = lazy.values(bounds.array)
      local edges_fall = 2 * edges[":,0"]:greater(edges[":,1"]):sum() > #edges
      if edges_fall ~= labels.falls(coordinate, lazy.values(coordinate.array)) then
        made.companions[bounds.name] = taken(bounds, 2, array.of_tensor(core.tensor({ 1, 0 }, "int64", "cpu")))
      end
    end
  end
end

-- The coefficients of a polynomial have no units in common, but those of one degree do.
local function with_units_of_degree(spec, frame, pick)
  local degrees = spec.attrs.units_of_values and pick and pick.count == 1 and frames.index(frame, "degree")
  if not degrees or not degrees.dtype:find("int") then
    return spec
  end
  local attrs = attributes.copy(spec.attrs)
  local per_place = { units = attrs.units_of_places, power = -degrees[pick.start] }
  attrs.units = units.product({ { units = attrs.units_of_values, power = 1 }, per_place })
  return frames.change(spec, { attrs = attrs })
end

local function apply(frame, picks, drop, replaced)
  check_lengths(frame, picks)
  local made = frames.map(frame, function(spec, is_coordinate, is_companion)
    local part = with_units_of_degree(picked(spec, picks), frame, picks.degree)
    local is_dropped = drop and is_coordinate and not is_companion and #part.dims == 0 and #spec.dims > 0
    return not is_dropped and part or nil
  end)
  turn_bounds(made, picks)
  add_coordinates(made, picks, replaced)
  return made
end

local function checked_name(given)
  return type(given) == "string" and given or text.fail("expected a table of dimension = ...")
end

--- `keys` has, for each dimension, a position, a list of them, a mask, a range or a variable.
---@param frame table
---@param keys table
---@param drop? boolean leave out the coordinates that become single values
---@return table
function M.by_position(frame, keys, drop)
  local picks, replaced = {}, {}
  for given, key in pairs(keys) do
    local dim, length = frames.dim(frame, checked_name(given))
    picks[dim] = pick_for(frame, key, dim, length)
    replaced[dim] = drop and picks[dim].drops
  end
  return apply(frame, picks, drop, replaced)
end

local function label_pick(spec, label, options)
  local dim, length, found = spec.dims[1], spec.array.shape[1], labels.positions(spec, label, options)
  if variable.is_variable(label) and label.ndim > 0 then
    return variable_pick(found, convert.of(label), dim, length)
  end
  local pick = list_pick(found, dim, length)
  pick.indexer = variable.is_variable(label) and pick.drops and convert.of(label) or nil
  return pick
end

local function is_mask(label)
  if kinds.is_plain(label) then
    return type(label[1]) == "boolean"
  end
  return (core.is_tensor(label) or variable.is_variable(label)) and label.dtype == "bool"
end

--- A dimension without a coordinate goes by position.
---@param frame table
---@param given table
---@param options table `method`, `tolerance`, `drop`
---@return table
function M.by_label(frame, given, options)
  local picks, replaced, in_ranges, searches = {}, {}, {}, false
  labels.check_options(options)
  for name, label in pairs(given) do
    local spec = frame.coords[checked_name(name)]
    if spec and #spec.dims ~= 1 and not frames.sizes(frame)[name] then
      text.fail("only a coordinate of one dimension selects, and '%s' has %d", name, #spec.dims)
    end
    local has_labels = spec and #spec.dims == 1
    local dim, length = frames.dim(frame, has_labels and spec.dims[1] or name)
    local is_range = has_labels and kinds.class_name(label) == "range"
    if picks[dim] and not (is_range and in_ranges[dim]) then
      text.fail("two labels were given for the dimension '%s'", dim)
    elseif is_range then -- several make a box, as of stations
      local found = labels.positions(spec, label, options)
      in_ranges[dim] = in_ranges[dim] and ts.sort(found[ts.isin(found, in_ranges[dim])]) or found
      picks[dim], replaced[name] = list_pick(in_ranges[dim], dim, length), true
    elseif has_labels and (spec.array.dtype == "bool" or not is_mask(label)) then
      picks[dim], replaced[name] = label_pick(spec, label, options), true
      searches = true
    else
      picks[dim] = pick_for(frame, label, dim, length)
    end
  end
  if options.method and not searches then
    text.fail("method has no use here: ranges, masks and dimensions without labels take none")
  end
  return apply(frame, picks, options.drop, replaced)
end

return M
