-- Joining frames, and changing their names, order and coordinates.
local array = require("tshell.io.array")
local compute = require("tshell.labelled.compute")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.labelled.lazy")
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
  local known = frames.sizes(frame)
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
    elseif old and known[new] and not names[new] and new ~= old then
      text.fail("the name '%s' is taken", new)
    end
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

local function end_to_end(specs, dim, lengths)
  local arrays, blanks, files, dims = {}, {}, {}, nil
  for i, spec in ipairs(specs) do
    blanks[i], dims = array.blank(spec.array, { 0 }), dims or variable.axis_of(spec, dim) and spec.dims
    table.move(variable.files(spec), 1, #variable.files(spec), #files + 1, files)
  end
  dims = dims or { dim, table.unpack(specs[1].dims) }
  local dtype = core.concat(blanks, 0).dtype
  for i, spec in ipairs(specs) do
    local a = spec.array.dtype == dtype and spec.array
      or array.map(spec.array, dtype, function(x)
        return x:astype(dtype)
      end)
    if not variable.axis_of(spec, dim) then
      local places = {}
      for axis in ipairs(spec.dims) do
        places[axis] = axis + 1
      end
      a = lazy.broadcast(a, places, { lengths[i], table.unpack(a.shape) })
    end
    local own =
      frames.change(spec, { array = a, dims = #a.shape > #spec.dims and { dim, table.unpack(spec.dims) } or nil })
    own = #own.dims == #dims and in_order(own, dims)
    arrays[i] = own and table.concat(own.dims, "\0") == table.concat(dims, "\0") and own.array
      or text.fail("'%s' has other dimensions in item %d than in the first", spec.name, i)
  end
  local joined = array.concat(arrays, variable.axis_of({ dims = dims }, dim))
  joined.chunks = arrays[1].chunks
  return frames.change(specs[1], { dims = dims, array = joined, encoding = {}, files = files })
end

local function namesakes(list, spec, is_coordinate)
  local specs = {}
  for i, frame in ipairs(list) do
    specs[i] = is_coordinate and frame.coords[spec.name]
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

--- Along a dimension that they have, or a new first one. The other dimensions must agree.
---@param list table[] frames
---@param dim string
---@return table
function M.concat(list, dim)
  local _ <close>, others, lengths = core.on_host(), {}, {}
  for i, frame in ipairs(list) do
    if frame.is_dataset ~= list[1].is_dataset or #frame.vars ~= #list[1].vars then
      text.fail("item %d does not have the same variables as the first", i)
    end
    lengths[i] = frames.sizes(frame)[dim] or 1
    others[i] = frames.sizes(frame)[dim] and require("tshell.labelled.select").by_position(frame, { [dim] = {} })
      or frame
    others[i] = frames.map(others[i], function(spec, is_coordinate)
      return (not is_coordinate or variable.is_index(spec) and spec.name ~= dim) and spec or nil
    end)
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
  for i, frame in ipairs(list) do
    for _, spec in ipairs(frame.vars) do
      local before = by_name[spec.name]
      if spec.name == frames.UNNAMED then
        text.fail("item %d has no name: give it one with rename", i)
      elseif before and before.array ~= spec.array and require("tshell.io.diff").differ(before, spec) then
        text.fail("'%s' differs between the items: rename one", spec.name)
      end
      merged.vars[#merged.vars + 1], by_name[spec.name] = not (before or merged.coords[spec.name]) and spec or nil, spec
    end
  end
  return merged
end

--- A value is a variable, or what `ts.dataset` takes for a coordinate.
---@param frame table
---@param given table name = value
---@return table
function M.assign_coords(frame, given)
  local made = frames.map(frame, function(spec)
    return spec
  end)
  for name, value in pairs(given) do
    local own = variable.is_variable(value) and value
      or require("tshell").dataset({ coords = { [name] = value } }).coords[name]
    local spec = frames.change(frames.of(own).vars[1], { name = name })
    frames.dims(frame, spec.dims)
    compute.align({ { vars = frame.vars, coords = {} }, { vars = { spec }, coords = {} } })
    made.coords[name] = spec
  end
  return made
end

---@param frame table
---@param names string|string[]
---@return table
function M.drop_vars(frame, names)
  local unused = require("tshell.io.node").name_set(names, "drop_vars")
  local made = frames.map(frame, function(spec, is_coordinate)
    local drops = (is_coordinate or frame.is_dataset) and unused[spec.name]
    unused[spec.name] = not drops and unused[spec.name] or nil
    return not drops and spec or nil
  end)
  return next(unused) and text.fail("nothing is named '%s'", next(unused)) or made
end

return M
