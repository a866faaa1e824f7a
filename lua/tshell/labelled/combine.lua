-- Changing the names, the order and the coordinates of frames.
local array = require("tshell.dataset.array")
local companions = require("tshell.dataset.companions")
local compute = require("tshell.labelled.compute")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local diff = require("tshell.dataset.diff")
local frames = require("tshell.labelled.frame")
local joining = require("tshell.labelled.joining")
local labels = require("tshell.labelled.labels")
local lazy = require("tshell.dataset.lazy")
local name_set = require("tshell.dataset.node").name_set
local series = require("tshell.labelled.series")
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

local M = {}

-- In degrees: what adding and removing a turn may cost a float32.
local TURN_ERROR = 1e-4

--- A spec with its dimensions in some order. Those that are not in the list come last. With `reverses`, the axes of one
--- that is there twice swap.
---@param spec table
---@param dims string[]
---@param reverses? boolean
---@return table
function M.in_order(spec, dims, reverses)
  local rank, order, is_same = {}, {}, true
  for place, dim in ipairs(dims) do
    rank[dim] = place
  end
  for axis in ipairs(spec.dims) do
    order[axis] = axis
  end
  table.sort(order, function(a, b)
    local one, other = rank[spec.dims[a]] or math.huge, rank[spec.dims[b]] or math.huge
    if one ~= other then
      return one < other
    end
    return reverses and a > b or not reverses and a < b
  end)
  for place, axis in ipairs(order) do
    is_same = is_same and place == axis
  end
  if is_same then
    return spec
  end
  return frames.change(spec, { dims = lazy.picked(spec.dims, order), array = lazy.transpose(spec.array, order) })
end

--- With no dimensions it reverses them, and "..." stands for those that are not named.
---@param frame table
---@param given any[]
---@return table
function M.transpose(frame, given)
  local named, rest, all = {}, nil, select(2, frames.sizes(frame))
  for i, dim in ipairs(given) do
    if dim == "..." then
      rest = i
    else
      table.insert(named, dim)
    end
  end
  local dims, set = frames.dims(frame, named)
  local needed = frames.sizes({ vars = frame.vars, coords = frame.coords }) -- the vertices of bounds stay last
  for i = #all, 1, -1 do
    local is_left_out = not set[all[i]] and needed[all[i]]
    if is_left_out and (rest or not given[1]) then
      table.insert(dims, rest or #dims + 1, all[i])
    elseif is_left_out and not all[i]:find("/") then -- a group below may have dimensions of its own
      text.fail("the order leaves out the dimension '%s'", all[i])
    end
  end
  return frames.map(frame, function(spec, _, is_companion)
    return is_companion and spec or M.in_order(spec, dims, not given[1])
  end)
end

--- Some dimensions become one, which comes last. What lies along only some of them is repeated along the others, but
--- for bounds, which go.
---@param frame table
---@param dims string[]
---@param name string
---@return table
function M.stack(frame, dims, name)
  local sizes, _, set = frames.sizes(frame), frames.dims(frame, dims)
  return frames.map(frame, function(spec, _, is_companion)
    local others, shape = {}, {}
    for axis, dim in ipairs(spec.dims) do
      if not set[dim] then
        table.insert(others, dim)
        table.insert(shape, spec.array.shape[axis])
      end
    end
    if #others == #spec.dims then
      return spec
    elseif is_companion then
      return nil
    end
    local all = array.copy(others)
    for _, dim in ipairs(dims) do
      table.insert(all, dim)
      table.insert(shape, sizes[dim])
    end
    table.insert(others, name)
    local a = lazy.flatten_last(series.laid_out(spec, all, shape), #dims)
    return frames.change(spec, { dims = others, array = a })
  end)
end

--- Some of a dataset's variables become coordinates. Those that are coordinates stay so.
---@param frame table
---@param names string|string[]
---@return table
function M.set_coords(frame, names)
  local chosen = name_set(names, "set_coords")
  local made = frames.map(frame, function(spec, is_coordinate)
    return (is_coordinate or not (frame.is_dataset and chosen[spec.name])) and spec or nil
  end)
  for name in pairs(chosen) do
    made.coords[name] = frames.member(frame, name)
  end
  return made
end

--- A dataset of some of its variables, and the coordinates that lie along their dimensions.
---@param frame table
---@param names string[]
---@return table
function M.pick(frame, names)
  local chosen, dims, unwanted = name_set(names, "a dataset's index"), {}, {}
  for name in pairs(chosen) do
    for _, dim in ipairs(frames.member(frame, name).dims) do
      dims[dim] = true
    end
  end
  frames.map(frame, function(spec, is_coordinate, is_companion)
    local is_wanted = is_coordinate or chosen[spec.name]
    for axis, dim in ipairs(spec.dims) do
      is_wanted = is_wanted and (dims[dim] or is_companion and axis == #spec.dims and axis > 1)
    end
    unwanted[#unwanted + 1] = not is_wanted and spec.name or nil
  end)
  local made, vars = M.drop_vars(frame, unwanted), {}
  for _, name in ipairs(names) do
    vars[#vars + 1] = chosen[name] and not made.coords[name] and frames.member(made, name) or nil
    chosen[name] = nil
  end
  made.vars = vars
  return made
end

---@param frame table
---@param names string|table a variable's new name, or old = new
---@return table
function M.rename(frame, names)
  local known, given = frames.sizes(frame), {}
  frames.map(frame, function(spec, is_coordinate)
    known[spec.name] = (is_coordinate or frame.is_dataset) and true or known[spec.name]
  end)
  local renames = names
  if type(names) ~= "table" then -- the variable's own name, which a dataset has not
    renames = { [false] = not frame.is_dataset and names or false }
  end
  for old, new in pairs(renames) do
    if old and not known[old] then
      text.fail("nothing is named '%s'%s", old, text.hint(tostring(old), text.sorted_keys(known)))
    elseif type(new) ~= "string" then
      text.fail("expected a table of old = new names")
    elseif given[new] or old and known[new] and not names[new] and new ~= old then
      text.fail("the name '%s' is taken", new)
    end
    given[new] = true
  end
  local by_name = type(names) == "table" and names or {}
  return frames.map(frame, function(spec, is_coordinate)
    local dims = {}
    for axis, dim in ipairs(spec.dims) do
      dims[axis] = by_name[dim] or dim
    end
    local is_member = is_coordinate or frame.is_dataset
    local name = is_member and by_name[spec.name] or not is_member and type(names) == "string" and names
    local renamed = frames.change(spec, { dims = dims, name = name })
    for i, dim in ipairs(renamed.encoding.unlimited or {}) do
      renamed.encoding.unlimited[i] = by_name[dim] or dim
    end
    return renamed
  end)
end

-- The bounds that still hold when a coordinate is replaced: all, if its labels are the same; and moved with them, if
-- longitudes have moved by whole turns.
local function surviving_bounds(old, bounds, new)
  if compute.same_labels(old, new) then
    return bounds
  elseif not labels.is_longitude(old) or not diff.same_value(old.dims, new.dims) or new.array.dtype == "string" then
    return nil
  end
  local before, after = core.flatten(lazy.values(old.array)), core.flatten(lazy.values(new.array))
  local turns = ((after:astype("float64") - before) / 360):rint() * 360
  if not (after - turns - before):abs():less_equal(TURN_ERROR):all() then
    return nil
  end
  local edges = lazy.values(bounds.array)
  local moved = edges + core.reshape(turns, array.along(array.slab(old.array.shape), #old.dims + 1, 0, 1).count)
  return frames.change(bounds, { array = array.of_tensor(moved:astype(edges.dtype)), encoding = {} })
end

local function bounds_are_taken(frame, name, owner)
  for other, coordinate in pairs(frame.coords) do
    if other ~= owner and companions.bounds_name(coordinate.attrs) == name then
      return true
    end
  end
  return false
end

-- A new coordinate has its own bounds, or those that its attributes name, or those of the one that it replaces.
local function set_coordinate(made, frame, spec, bounds)
  spec = frames.change(spec, { lost = {} }) -- it is what its new name says
  local named, attribute = companions.bounds_name(spec.attrs)
  local old = frame.coords[spec.name]
  local old_bounds = old and frames.bounds(frame, old)
  if old_bounds and (not named or bounds and bounds.array == old_bounds.array) then
    bounds, attribute = surviving_bounds(old, old_bounds, spec), select(2, companions.bounds_name(old.attrs))
    spec.attrs[attribute] = nil
  end
  if bounds then
    local name = bounds_are_taken(made, bounds.name, spec.name) and spec.name .. "_bounds" or bounds.name
    made.companions[name], spec.attrs[attribute] = frames.change(bounds, { name = name }), name
  end
  made.coords[spec.name] = spec
end

--- A value is a variable, or what `ts.dataset` takes for a coordinate. It replaces any member of its name.
---@param frame table
---@param given table name = value
---@return table
function M.assign_coords(frame, given)
  local _ <close> = core.on_host()
  local made = frames.map(frame, function(spec, is_coordinate)
    local is_replaced = given[spec.name] ~= nil and (is_coordinate or frame.is_dataset)
    return not is_replaced and spec or nil
  end)
  for _, name in ipairs(text.sorted_keys(given)) do
    local value = given[name]
    local own = convert.of(
      variable.is_variable(value) and value or require("tshell").dataset({ coords = { [name] = value } }).coords[name]
    )
    local spec = frames.change(own.vars[1], { name = name })
    frames.dims(frame, spec.dims)
    compute.align({
      { vars = frame.vars, coords = joining.indexes_of(frame, given).coords },
      { vars = { spec }, coords = joining.indexes_of(own, given).coords },
    })
    set_coordinate(made, frame, spec, frames.bounds(own, spec))
  end
  return made
end

--- Attributes stop naming what is dropped.
---@param frame table
---@param names string|string[]
---@return table
function M.drop_vars(frame, names)
  local dropped, unused = name_set(names, "drop_vars"), name_set(names, "drop_vars")
  local function unless_dropped(name)
    return not dropped[name] and name or nil
  end
  local made = frames.map(frame, function(spec, is_coordinate)
    if (is_coordinate or frame.is_dataset) and dropped[spec.name] then
      unused[spec.name] = nil
      return nil
    end
    local attrs = companions.rewrite(spec.attrs, unless_dropped)
    return attrs == spec.attrs and spec or frames.change(spec, { attrs = attrs })
  end)
  return next(unused) and text.fail("nothing is named '%s'", next(unused)) or made
end

M.concat = joining.concat
M.merge = joining.merge

return M
