-- Joining frames, and changing their names, order and coordinates.
local array = require("tshell.io.array")
local compute = require("tshell.labelled.compute")
local core = require("tshell.core")
local diff = require("tshell.io.diff")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.labelled.lazy")
local name_set = require("tshell.io.node").name_set
local text = require("tshell.text")
local variable = require("tshell.io.variable")

local M = {}

local function in_order(spec, dims)
  local order, own, same = {}, {}, true
  for _, dim in ipairs(dims) do
    own[#own + 1], order[#order + 1] = variable.axis_of(spec, dim) and dim, variable.axis_of(spec, dim)
    same = same and (order[#order] or 0) == #order
  end
  return same and spec or frames.change(spec, { dims = own, array = lazy.transpose(spec.array, order) })
end

--- With no dimensions it reverses them, and "..." stands for those that are not named.
---@param frame table
---@param given any[]
---@return table
function M.transpose(frame, given)
  local named, rest, all = {}, nil, select(2, frames.sizes(frame))
  for i, dim in ipairs(given) do
    named[#named + 1], rest = dim ~= "..." and dim or nil, dim == "..." and i or rest
  end
  local dims, set = frames.dims(frame, named)
  for i = #all, 1, -1 do
    if not set[all[i]] then
      table.insert(
        dims,
        rest or not given[1] and #dims + 1 or text.fail("the order leaves out the dimension '%s'", all[i]),
        all[i]
      )
    end
  end
  return frames.map(frame, function(spec)
    return in_order(spec, dims)
  end)
end

--- Some dimensions become one, which comes last. What lies along only some of them is left out.
---@param frame table
---@param dims string[]
---@param name string
---@return table
function M.stack(frame, dims, name)
  local _, set = frames.dims(frame, dims)
  return frames.map(frame, function(spec)
    local others = {}
    for _, dim in ipairs(spec.dims) do
      others[#others + 1] = not set[dim] and dim or nil
    end
    if #spec.dims - #others < #dims then
      return #others == #spec.dims and spec or nil
    end
    local turned = in_order(spec, table.move(dims, 1, #dims, #others + 1, array.copy(others)))
    others[#others + 1] = name
    return frames.change(spec, { dims = others, array = lazy.flatten_last(turned.array, #dims) })
  end)
end

---@param frame table
---@param names string|table a variable's new name, or old = new
---@return table
function M.rename(frame, names)
  local known, given = frames.sizes(frame), {}
  frames.map(frame, function(spec, is_coordinate)
    known[spec.name] = (is_coordinate or frame.is_dataset) and true or known[spec.name]
  end)
  for old, new in pairs(type(names) == "table" and names or { [false] = not frame.is_dataset and names or false }) do
    if type(new) ~= "string" or old and not known[old] then
      text.fail(
        "%s",
        old
            and not known[old]
            and ("nothing is named '%s'%s"):format(old, text.hint(tostring(old), text.sorted_keys(known)))
          or "expected a table of old = new names"
      )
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
    return frames.change(
      spec,
      { dims = dims, name = is_member and by_name[spec.name] or not is_member and type(names) == "string" and names }
    )
  end)
end

-- What lacks the dimension is repeated along it.
local function with_dim(spec, dim, length)
  if variable.axis_of(spec, dim) then
    return spec
  end
  local places = {}
  for axis in ipairs(spec.dims) do
    places[axis] = axis + 1
  end
  local repeated = lazy.broadcast(spec.array, places, { length, table.unpack(spec.array.shape) })
  return frames.change(spec, { array = repeated, dims = { dim, table.unpack(spec.dims) } })
end

local function end_to_end(specs, dim, lengths)
  local arrays, dims = {}, nil
  for _, spec in ipairs(specs) do
    dims = dims or variable.axis_of(spec, dim) and spec.dims
  end
  dims = dims or { dim, table.unpack(specs[1].dims) }
  local axis = variable.axis_of({ dims = dims }, dim)
  for i, spec in ipairs(specs) do
    local own = with_dim(spec, dim, lengths[i])
    if not diff.same_value(name_set(own.dims, "dims"), name_set(dims, "dims")) then
      text.fail("'%s' has other dimensions in item %d than in the first", spec.name, i)
    end
    arrays[i] = in_order(own, dims).array
    if not array.agree(arrays[1].shape, arrays[i].shape, axis) then
      text.fail("'%s' has other lengths in item %d than in the first, apart from '%s'", spec.name, i, dim)
    end
  end
  local joined = array.concat(arrays, axis)
  joined.chunks = arrays[1].chunks
  return frames.change(specs[1], { dims = dims, array = joined, encoding = {}, files = variable.files_of_all(specs) })
end

local function namesakes(list, spec, is_coordinate)
  local specs = {}
  for i, frame in ipairs(list) do
    specs[i] = is_coordinate and (frame.coords[spec.name] or (frame.companions or {})[spec.name])
      or not is_coordinate and not frame.is_dataset and frame.vars[1]
      or nil
    for _, other in ipairs(not is_coordinate and frame.is_dataset and frame.vars or {}) do
      specs[i] = other.name == spec.name and other or specs[i]
    end
    if not specs[i] then
      text.fail("'%s' is in the first item, and not in item %d", spec.name, i)
    end
  end
  return specs
end

-- A frame of only the coordinates of dimensions, less those in a set.
local function indexes_of(frame, left_out)
  return frames.map(frame, function(spec, is_coordinate)
    return is_coordinate and variable.is_index(spec) and not left_out[spec.name] and spec or nil
  end)
end

--- Along a dimension that they have, or a new first one. The other dimensions must agree.
---@param list table[] frames
---@param dim string
---@return table
function M.concat(list, dim)
  local _ <close>, others, lengths = core.on_host(), {}, {}
  for i, frame in ipairs(list) do
    if frame.is_dataset ~= list[1].is_dataset or #frame.vars ~= #list[1].vars then
      text.fail("item %d does not have the same variables as the first", i)
    elseif frame.coords[dim] and not list[1].coords[dim] then
      text.fail("'%s' is in item %d, and not in the first", dim, i)
    end
    lengths[i] = frames.sizes(frame)[dim] or 1
    others[i] = indexes_of(frame, { [dim] = true })
  end
  compute.align(others)
  return frames.map(list[1], function(spec, is_coordinate)
    local specs, varies =
      namesakes(list, spec, is_coordinate), not is_coordinate or spec.name == dim or variable.axis_of(spec, dim)
    for _, other in ipairs(specs) do
      varies = varies or not compute.same_labels(spec, other)
    end
    return varies and end_to_end(specs, dim, lengths) or spec
  end)
end

--- A dataset of all their variables. Two of one name must be equal.
---@param list table[] frames
---@return table
function M.merge(list)
  local _ <close>, by_name = core.on_host(), {}
  local merged =
    { vars = {}, coords = compute.align(list), attrs = list[1].is_dataset and list[1].attrs or {}, is_dataset = true }
  merged.companions, merged.groups = frames.companions_of(list), frames.groups_of(list)
  for i, frame in ipairs(list) do
    for _, spec in ipairs(frame.vars) do
      local before = by_name[spec.name] or merged.coords[spec.name]
      if spec.name == frames.UNNAMED then
        text.fail("item %d has no name: give it one with rename", i)
      elseif before and diff.differ(before, spec) then
        text.fail("'%s' differs between the items: rename one", spec.name)
      end
      merged.vars[#merged.vars + 1], by_name[spec.name] = not before and spec or nil, spec
    end
  end
  return merged
end

--- A value is a variable, or what `ts.dataset` takes for a coordinate. It replaces any member of its name.
---@param frame table
---@param given table name = value
---@return table
function M.assign_coords(frame, given)
  local made = frames.map(frame, function(spec, is_coordinate)
    return (is_coordinate or not frame.is_dataset or given[spec.name] == nil) and spec or nil
  end)
  for name, value in pairs(given) do
    local own = variable.is_variable(value) and value
      or require("tshell").dataset({ coords = { [name] = value } }).coords[name]
    local spec = frames.change(frames.of(own).vars[1], { name = name })
    frames.dims(frame, spec.dims)
    compute.align({
      { vars = frame.vars, coords = indexes_of(frame, given).coords },
      { vars = { spec }, coords = indexes_of(frames.of(own), given).coords },
    })
    made.coords[name] = spec
  end
  return made
end

---@param frame table
---@param names string|string[]
---@return table
function M.drop_vars(frame, names)
  local unused = name_set(names, "drop_vars")
  local made = frames.map(frame, function(spec, is_coordinate)
    local drops = (is_coordinate or frame.is_dataset) and unused[spec.name]
    unused[spec.name] = not drops and unused[spec.name] or nil
    return not drops and spec or nil
  end)
  return next(unused) and text.fail("nothing is named '%s'", next(unused)) or made
end

return M
