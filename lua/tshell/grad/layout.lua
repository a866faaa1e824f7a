-- Where a tensor's elements lie, remembered without keeping the tensor.
--
-- A tape must know the shape of each value that it has seen, but holding the value would hold its memory. So it keeps
-- a *form*, which is the dtype, device and shape; and a *place*, which is the position in the
-- storage. Places are what lets a write through one view be followed into every other view of the same memory.
local core = require("tshell.core")
local op = require("tshell.tensor.common").op

local M = {}

local MOST_FORMS = 4096

-- Not weak, since each step of training would then parse the same ones again.
local forms, form_count = {}, 0

local function integers_from(packed, at)
  local list = {}
  while at <= #packed do
    list[#list + 1], at = string.unpack("j", packed, at)
  end
  return list
end

local function parse_form(packed)
  local dtype, device, at = string.unpack("zz", packed)
  local kind = core.dtype_info(dtype)
  local form = { dtype = dtype, device = device, kind = kind, shape = integers_from(packed, at), size = 1 }
  form.rank = #form.shape
  form.is_continuous = kind == "float" or kind == "complex" or dtype:find("^float") ~= nil
  for _, length in ipairs(form.shape) do
    form.size = form.size * length
  end
  return form
end

--- Equal forms are nearly always one table, which nobody may change. It has `dtype`, `kind`, `device`, `shape`, `rank`,
--- `size`, and `is_continuous` if such a value can have a derivative.
---@param x Tensor
---@return table
function M.of(x)
  local packed = core.form(x)
  local form = forms[packed]
  if not form then
    if form_count == MOST_FORMS then
      forms = {}
      form_count = 0
    end
    form = parse_form(packed)
    forms[packed] = form
    form_count = form_count + 1
  end
  return form
end

--- A form and a place together, counted in elements: `shape`, `strides`, `offset`, the `first` and the `last` element
--- that it reaches, and the `room` of the whole storage.
---@param form table
---@param place string
---@return table
function M.region(form, place)
  local room, offset, at = string.unpack("jj", place)
  local region = { shape = form.shape, size = form.size, room = room, offset = offset, first = offset, last = offset }
  region.strides = integers_from(place, at)
  for axis, length in ipairs(form.shape) do
    local reach = (length - 1) * region.strides[axis]
    region.first = region.first + math.min(reach, 0)
    region.last = region.last + math.max(reach, 0)
  end
  return region
end

--- How many elements the storage has room for.
---@param place string
---@return integer
function M.room(place)
  return (string.unpack("j", place))
end

--- The form and the place of a whole storage as one vector.
---@param form table of any tensor in it
---@param room integer
---@return table
---@return string
function M.whole(form, room)
  return parse_form(string.pack("zzj", form.dtype, form.device, room)), string.pack("jjj", room, 0, 1)
end

--- A vector with the position of each element in the storage, counted from `origin`.
---@param region table
---@param origin integer
---@param device string
---@return Tensor
function M.positions(region, origin, device)
  local positions = core.full({}, region.offset - origin, "int64", device)
  for axis, length in ipairs(region.shape) do
    positions = core.expand_dims(positions, -1) + core.ramp(length, 0, region.strides[axis], "int64", device)
  end
  return core.flatten(positions)
end

--- Given the gradient of one view of some memory, that of another view of it.
---@param g Tensor
---@param from table the region that `g` belongs to
---@param to table
---@return Tensor
function M.transfer(g, from, to)
  if from.size == 0 or to.size == 0 then
    return core.zeros(to.shape, g.dtype, g.device)
  end
  local origin = math.min(from.first, to.first)
  local length = math.max(from.last, to.last) - origin + 1
  local flat = core.zeros(length, g.dtype, g.device)
  core.put_along_axis(flat, M.positions(from, origin, g.device), core.flatten(g), 0, "add")

  -- Elements of `to` that are one element of memory share its gradient.
  local wanted = M.positions(to, origin, g.device)
  local counts = core.zeros(length, "int64", g.device)
  core.put_along_axis(counts, wanted, 1, 0, "add")
  local shares = core.cast(core.take(counts, wanted, 0), g.dtype)
  return core.reshape(op.divide(core.take(flat, wanted, 0), shares), to.shape)
end

local function sum_broadcast_axes(g, given, shape)
  local extra, axes = #given - #shape, {}
  for axis, length in ipairs(given) do
    if length ~= 1 and (shape[axis - extra] or 1) == 1 then
      axes[#axes + 1] = axis - 1
    end
  end
  if #axes > 0 then
    return core.reshape(core.reduce.sum(g, axes), shape)
  elseif extra ~= 0 then
    return core.reshape(g, shape)
  end
  return g
end

--- A gradient in the shape and dtype of its value: this undoes broadcasting and promotion.
---@param g Tensor
---@param form table
---@return Tensor
function M.fit(g, form)
  local given = M.of(g)
  if given == form then
    return g
  end
  g = sum_broadcast_axes(g, given.shape, form.shape)
  if given.kind == "complex" and form.kind ~= "complex" then
    g = core.complex_part(g, false)
  end
  if form.kind == "narrow" then -- which can only be stored
    return g
  end
  return core.cast(g, form.dtype)
end

return M
