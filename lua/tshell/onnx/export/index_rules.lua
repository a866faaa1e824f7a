-- The rules for slicing, indexing and assigning: see rules.lua.
local core = require("tshell.core")
local dtypes = require("tshell.onnx.export.dtypes")

local M = {}

local function slice(w, name, cuts)
  if not cuts[1] then
    return name
  end
  local starts, stops, axes, steps = {}, {}, {}, {}
  for i, cut in ipairs(cuts) do
    -- ONNX has no open ends, but clamps those that lie outside.
    local first, last = 0, math.maxinteger
    if type(cut.step) == "number" and cut.step < 0 then
      first = -1
      last = math.mininteger
    end
    starts[i] = cut.start == core.OPEN_END and first or cut.start
    stops[i] = cut.stop == core.OPEN_END and last or cut.stop
    axes[i] = cut.axis
    steps[i] = cut.step
    -- Going backwards from before the start gives nothing here, and one element in ONNX.
    if first == -1 and math.type(starts[i]) and math.type(cut.length) and starts[i] < -cut.length then
      stops[i] = 0
    end
  end
  return w:node("Slice", { name, w:integers(starts), w:integers(stops), w:integers(axes), w:integers(steps) })
end

function M.slice(w, _, settings, x)
  local axis = settings.axis % #x.lengths
  local cut = { start = settings.start, stop = settings.stop, step = settings.step, axis = axis }
  cut.length = x.lengths[axis + 1]
  return slice(w, w:operand(x), { cut })
end

local function axes_taken(item)
  if item.kind == "new axis" or item.kind == "ellipsis" then
    return 0
  end
  return item.is_mask and item.rank or 1
end

-- Sorts the items of an index into `cuts`, the axes that are `added`, and `picks`. The last two count axes as they are
-- once all have been added.
local function sort_items(index, lengths)
  local spare, axis, parts = #lengths, 0, { cuts = {}, added = {}, picks = {} }
  for _, item in ipairs(index) do
    spare = spare - axes_taken(item)
  end
  for place, item in ipairs(index) do
    local is_whole = item.start == core.OPEN_END and item.stop == core.OPEN_END and item.step == 1
    if item.kind == "ellipsis" then
      axis = axis + spare
    elseif item.kind == "new axis" then
      table.insert(parts.added, axis + #parts.added)
    elseif item.kind ~= "slice" then
      table.insert(parts.picks, { item = item, axis = axis + #parts.added, place = place })
    elseif not is_whole then
      local cut = { start = item.start, stop = item.stop, step = item.step, axis = axis, length = lengths[axis + 1] }
      table.insert(parts.cuts, cut)
    end
    axis = axis + axes_taken(item)
  end
  return parts
end

-- A tensor of positions for each axis that is picked from; and the rank that they broadcast to.
local function positions_of(w, picks, inputs)
  local list, rank = {}, 0
  for _, pick in ipairs(picks) do
    local item = pick.item
    if item.kind == "integer" then
      table.insert(list, { axis = pick.axis, name = w:number(item.start, "int64") })
    elseif item.is_mask then
      local found = w:node("NonZero", { inputs[item.input] })
      for i = 0, item.rank - 1 do
        table.insert(list, { axis = pick.axis + i, name = w:node("Gather", { found, w:number(i, "int64") }) })
      end
      rank = math.max(rank, 1)
    else
      table.insert(list, { axis = pick.axis, name = w:operand(inputs[item.input], "int64") })
      rank = math.max(rank, item.rank)
    end
  end
  return list, rank
end

-- As in NumPy, the new axes go where the picks were if those are side by side, and else first.
local function gather_points(w, name, rank, list, picked_rank, are_adjacent)
  local total, order, is_picked, columns = list[1].name, {}, {}, {}
  for i, positions in ipairs(list) do
    total = i > 1 and w:node("Add", { total, positions.name }) or total
    order[i] = positions.axis
    is_picked[positions.axis] = true
  end
  local shape = w:node("Shape", { total })
  for i, positions in ipairs(list) do
    columns[i] = w:node("Unsqueeze", { w:node("Expand", { positions.name, shape }), w:integers({ -1 }) })
  end
  for axis = 0, rank - 1 do
    if not is_picked[axis] then
      table.insert(order, axis)
    end
  end
  name = w:node("Transpose", { name }, { perm = order })
  name = w:node("GatherND", { name, w:node("Concat", columns, { axis = -1 }) })
  local before, back = are_adjacent and list[1].axis or 0, {}
  for i = 1, rank - #list + picked_rank do
    if i <= before then
      back[i] = picked_rank + i - 1
    elseif i <= before + picked_rank then
      back[i] = i - before - 1
    else
      back[i] = i - 1
    end
  end
  return before > 0 and w:node("Transpose", { name }, { perm = back }) or name
end

function M.index(w, _, settings, x, ...)
  local parts = sort_items(settings.index, x.lengths)
  local picks, name = parts.picks, slice(w, w:operand(x), parts.cuts)
  if parts.added[1] then
    name = w:node("Unsqueeze", { name, w:integers(parts.added) })
  end
  for _, pick in ipairs(picks) do
    if pick.item.is_mask and pick.item.rank == 0 then
      return nil
    end
  end
  local list, picked_rank = positions_of(w, picks, { x, ... })
  if picked_rank > 0 and list[2] then
    local are_adjacent = picks[#picks].place - picks[1].place == #picks - 1
    return gather_points(w, name, #x.lengths + #parts.added, list, picked_rank, are_adjacent)
  end
  for i = #list, 1, -1 do
    name = w:node("Gather", { name, list[i].name }, { axis = list[i].axis })
  end
  return name
end

function M.take(w, _, settings, x, indices)
  return w:node("Gather", { x, w:operand(indices, "int64") }, { axis = settings.axis })
end

-- `name` is repeated along the axes, but for one, where it has length 1 and the other value has not.
local function spread(w, name, value, other, axis)
  local shape, is_needed = {}, false
  for i, length in ipairs(value.lengths) do
    shape[i] = 1
    if i - 1 ~= axis % #value.lengths and length == 1 and other.lengths[i] ~= 1 then
      shape[i] = w:length_of(other, i - 1)
      is_needed = true
    end
  end
  return is_needed and w:node("Expand", { name, w:integers(shape) }) or name
end

function M.take_along_axis(w, _, settings, x, indices)
  local data = spread(w, w:operand(x), x, indices, settings.axis)
  local places = spread(w, w:operand(indices, "int64"), indices, x, settings.axis)
  return w:node("GatherElements", { data, places }, { axis = settings.axis })
end

local MERGES = { add = "add", multiply = "mul", maximum = "max", minimum = "min" }

function M.put_along_axis(w, y, settings, x, indices, values)
  local places = spread(w, w:operand(indices, "int64"), indices, x, settings.axis)
  local updates = w:node("Expand", { w:operand(values, y.dtype), w:node("Shape", { places }) })
  return w:node("ScatterElements", { x, places, updates }, { axis = settings.axis, reduction = MERGES[settings.merge] })
end

-- Writes values to positions that count along the rows.
function M.scatter(w, y, _, x, positions, values)
  local flat = w:integers({ -1 })
  local updates = w:node("Expand", { w:operand(values, y.dtype), w:node("Shape", { positions }) })
  local inputs = { x, positions, updates }
  for i, input in ipairs(inputs) do
    inputs[i] = w:node("Reshape", { input, flat })
  end
  return w:node("Reshape", { w:node("ScatterElements", inputs), w:shape_of(x) }, { allowzero = 1 })
end

function M.flatnonzero(w, _, _, x)
  local flat = w:node("Reshape", { w:operand(x, "bool"), w:integers({ -1 }) })
  return w:node("Reshape", { w:node("NonZero", { flat }), w:integers({ -1 }) })
end

-- NaN sorts last, and ONNX does not say where it goes.
local function top_positions(w, x, count, axis, largest)
  local dtype = dtypes.working(x.dtype)
  local keys = w:operand(x, dtype)
  if dtypes.is_float(dtype) then
    keys = w:node("Where", { w:node("IsNaN", { keys }), w:number(math.huge, dtype), keys })
  end
  local attributes = { axis = axis, largest = largest and 1 or 0 }
  return (select(2, w:node("TopK", { keys, w:integers({ count }) }, attributes, { outputs = 2 })))
end

function M.topk(w, _, settings, x)
  return top_positions(w, x, settings.k, settings.axis, settings.largest)
end

function M.argsort(w, _, settings, x)
  return top_positions(w, x, w:length_of(x, settings.axis), settings.axis, settings.descending)
end

function M.sort(w, y, settings, x)
  return w:node("GatherElements", { x, M.argsort(w, y, settings, x) }, { axis = settings.axis })
end

-- Counts the elements that come before each value.
function M.searchsorted(w, _, settings, sorted, values)
  local is_integer = not dtypes.is_float(sorted.dtype) and not dtypes.is_float(values.dtype)
  local dtype = "float64"
  if is_integer then
    dtype = "int64"
  elseif sorted.dtype == values.dtype then
    dtype = dtypes.working(sorted.dtype)
  end
  local column = w:node("Unsqueeze", { w:operand(values, dtype), w:integers({ -1 }) })
  local before = w:node(settings.right and "LessOrEqual" or "Less", { w:operand(sorted, dtype), column })
  if not is_integer then
    before = w:node("Or", { before, w:node("IsNaN", { column }) })
  end
  return w:node("ReduceSum", { w:cast(before, "int64"), w:integers({ -1 }) }, { keepdims = 0 })
end

return M
