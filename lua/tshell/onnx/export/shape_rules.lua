-- The rules for making tensors and moving their elements: see rules.lua.
local dtypes = require("tshell.onnx.export.dtypes")
local sizes = require("tshell.onnx.export.sizes")

local M = {}

local function same_lengths(a, b)
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then
      return false
    end
  end
  return true
end

local function axis_with(lengths, length)
  for i, other in ipairs(lengths) do
    if other == length then
      return i - 1
    end
  end
end

-- A free length is copied from the input or left to be inferred, where it can be, so that no node computes it.
function M.reshape(w, y, settings, x)
  if x.is_ragged then
    local shape = #y.lengths == 1 and { -1 } or settings.shape
    return axis_with(shape, -1) and w:node("Reshape", { x, w:integers(shape) }) or nil
  elseif same_lengths(x.lengths, y.lengths) then
    return w:operand(x)
  end
  local shape, free, computed = {}, 0, nil
  local has_zero = axis_with(y.lengths, 0) ~= nil
  for i, length in ipairs(y.lengths) do
    shape[i] = length
    if sizes.is_size(length) then
      free = free + 1
      if x.lengths[i] == length and not has_zero then
        shape[i] = 0
      else
        computed = i
      end
    end
  end
  if free == 1 and computed and not has_zero then
    shape[computed] = -1
    return w:node("Reshape", { x, w:integers(shape) })
  end
  for i, length in ipairs(computed and y.lengths or {}) do
    local axis = sizes.is_size(length) and axis_with(x.lengths, length)
    shape[i] = axis and w:length_of(x, axis) or length
  end
  return w:node("Reshape", { x, w:integers(shape) }, { allowzero = (has_zero or computed) and 1 or nil })
end

function M.squeeze(w, _, settings, x)
  local axes = settings.axes or {}
  for i, length in ipairs(settings.axes and {} or x.lengths) do
    if length == 1 then
      table.insert(axes, i - 1)
    end
  end
  return axes[1] and w:node("Squeeze", { x, w:integers(axes) }) or w:operand(x)
end

function M.cast(w, y, _, x)
  return w:operand(x, y.dtype)
end

M.to_device = M.cast

function M.reinterpret(w, y, _, x)
  local are_integers = x.dtype:find("int") and y.dtype:find("int")
  local is_same = x.dtype == y.dtype or are_integers and x.dtype:match("%d+") == y.dtype:match("%d+")
  return is_same and w:operand(x, y.dtype) or nil
end

function M.fit(w, y, _, x)
  if same_lengths(x.lengths, y.lengths) then
    return w:operand(x, y.dtype)
  end
  return w:node("Expand", { w:operand(x, y.dtype), w:integers(y.lengths) })
end

M.broadcast_to = M.fit
M.full = M.fit

local function scalar(w, count)
  if type(count) == "string" then
    return w:node("Squeeze", { count, w:integers({ 0 }) })
  end
  return w:number(count, "int64")
end

-- 0, 1, ... up to a number, a Size, or the name of a vector of one.
local function count_to(w, count)
  return w:node("Range", { w:number(0, "int64"), scalar(w, count), w:number(1, "int64") })
end

local function is_integer(number)
  return sizes.is_size(number) and sizes.is_integer(number) or type(number) == "number" and math.tointeger(number)
end

function M.ramp(w, y, settings)
  local name, dtype = count_to(w, settings.count), "int64"
  if not (is_integer(settings.start) and is_integer(settings.step)) then
    dtype = y.dtype == "float32" and "float32" or "float64"
    name = w:cast(name, dtype)
  end
  if settings.step ~= 1 then
    name = w:node("Mul", { name, w:number(settings.step, dtype) })
  end
  if settings.start ~= 0 then
    name = w:node("Add", { name, w:number(settings.start, dtype) })
  end
  return dtype == y.dtype and name or w:cast(name, y.dtype)
end

-- The place of each element, counted along the rows.
function M.positions(w, _, _, x)
  local zero, one = w:number(0, "int64"), w:number(1, "int64")
  local shape = w:shape_of(x)
  local size = w:node("ReduceProd", { shape }, { keepdims = 0 })
  return w:node("Reshape", { w:node("Range", { zero, size, one }), shape }, { allowzero = 1 })
end

function M.transpose(w, _, settings, x)
  local order = {}
  for i = 1, #x.lengths do
    order[i] = settings.order and settings.order[i] % #x.lengths or #x.lengths - i
  end
  return order[2] and w:node("Transpose", { x }, { perm = order }) or w:operand(x)
end

function M.concat(w, y, settings, ...)
  local inputs = {}
  for i, part in ipairs({ ... }) do
    inputs[i] = w:operand(part, y.dtype)
  end
  return w:node("Concat", inputs, { axis = settings.axis })
end

function M.tile(w, y, settings, x)
  local name, repeats, added = w:operand(x), { table.unpack(settings.repeats) }, {}
  while #repeats < #y.lengths do
    table.insert(repeats, 1, 1)
  end
  for i = 1, #y.lengths - #x.lengths do
    added[i] = i - 1
  end
  if added[1] then
    name = w:node("Unsqueeze", { name, w:integers(added) })
  end
  return w:node("Tile", { name, w:integers(repeats) })
end

function M.diagonal(w, y, settings, x)
  local rank, order = #x.lengths, {}
  local rows, columns = settings.axis1 % rank, settings.axis2 % rank
  local shape = {}
  for axis = 0, rank - 1 do
    if axis ~= rows and axis ~= columns then
      table.insert(order, axis)
      table.insert(shape, w:length_of(x, axis))
    end
  end
  table.move({ rows, columns }, 1, 2, #order + 1, order)
  if x.is_ragged or sizes.is_size(settings.offset) then
    return nil
  end
  local height, width = w:integers({ w:length_of(x, rows) }), w:integers({ w:length_of(x, columns) })
  local row, column = w:integers({ math.max(-settings.offset, 0) }), w:integers({ math.max(settings.offset, 0) })
  local count = w:node("Min", { w:node("Sub", { height, row }), w:node("Sub", { width, column }) })
  local steps = count_to(w, math.type(y.lengths[#y.lengths]) and y.lengths[#y.lengths] or count)
  local places = w:node("Mul", { w:node("Add", { steps, row }), width })
  places = w:node("Add", { places, w:node("Add", { steps, column }) })
  table.insert(shape, w:node("Mul", { height, width }))
  local moved = w:node("Transpose", { x }, { perm = order })
  return w:node("Gather", { w:node("Reshape", { moved, w:integers(shape) }, { allowzero = 1 }), places }, { axis = -1 })
end

-- By the values of ts_pad_mode.
local PAD_MODES = { [0] = "constant", "edge", "reflect", "symmetric", "wrap" }

-- ONNX has no symmetric mode, and runtimes reflect or wrap only once. So the places are computed.
local function pad_axis(w, name, axis, widths, mode)
  local length, one = w:length(name, axis), w:integers({ 1 })
  local total = w:node("Add", { length, w:integers({ widths[1] + widths[2] }) })
  local places = w:node("Sub", { count_to(w, total), w:integers({ widths[1] }) })
  local period = length
  if mode ~= "wrap" then
    local half = mode == "reflect" and w:node("Sub", { length, one }) or length
    period = w:node("Max", { w:node("Add", { half, half }), one })
  end
  places = w:node("Mod", { places, period })
  if mode ~= "wrap" then
    local last = mode == "reflect" and period or w:node("Sub", { period, one })
    places = w:node("Min", { places, w:node("Sub", { last, places }) })
  end
  return w:node("Gather", { name, places }, { axis = axis })
end

function M.pad(w, y, settings, x, value)
  local mode, widths = PAD_MODES[settings.mode], { table.unpack(settings.before) }
  table.move(settings.after, 1, #settings.after, #widths + 1, widths)
  if mode == "constant" or mode == "edge" then
    local dtype = y.dtype == "uint8" and y.dtype or dtypes.working(y.dtype)
    local fill = value and w:operand(value, dtype) or false
    if value and value.lengths[1] then
      fill = w:node("Squeeze", { fill })
    end
    local padded = w:node("Pad", { w:operand(x, dtype), w:integers(widths), fill }, { mode = mode })
    return dtype == y.dtype and padded or w:cast(padded, y.dtype)
  end
  local name = w:operand(x)
  for i, before in ipairs(settings.before) do
    if before ~= 0 or settings.after[i] ~= 0 then
      name = pad_axis(w, name, i - 1, { before, settings.after[i] }, mode)
    end
  end
  return name
end

return M
