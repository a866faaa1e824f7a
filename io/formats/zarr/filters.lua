-- Writing to a Zarr array through filters that round, or that cannot store every value. New values are rounded as
-- numcodecs would round them. Old ones must read the same afterwards, or nothing is written.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse
local ts = require("tshell")

local M = {}

local FRACTION_BITS = { float16 = 10, float32 = 23, float64 = 52 }

-- To the nearest, and from halfway to the even one.
local function round_to_bits(x, kept)
  local dropped = FRACTION_BITS[x.dtype] - kept
  if dropped <= 0 or kept < 0 then
    return x
  end
  local bits = core.view(core.copy(x), "int" .. 8 * array.width(x.dtype))
  local is_odd = bits:right_shift(dropped):bitwise_and(1)
  return core.view((bits + is_odd + ((1 << dropped - 1) - 1)):bitwise_and(-1 << dropped), x.dtype)
end

-- To a power of two that is as fine as so many decimals.
local function round_to_digits(x, digits)
  local scale = 2.0 ^ math.ceil(digits * math.log(10, 2))
  return core.cast((core.cast(x, "float64") * scale):rint() / scale, x.dtype)
end

--- New values after bitround or quantize. The fill value stays as it is, since it may mark missing ones.
---@param layout table
---@param x Tensor
---@return Tensor
function M.round(layout, x)
  local rounding = layout.rounding
  if not rounding or not FRACTION_BITS[x.dtype] or not (rounding.bits or rounding.digits) then
    return x
  end
  local rounded = rounding.bits and round_to_bits(x, rounding.bits) or round_to_digits(x, rounding.digits)
  local fill = elements.decode(core.from_string(layout.fill), layout.type)
  return ts.where(x:isfinite():logical_and(rounded:isfinite()):logical_and(x:not_equal(fill)), rounded, x)
end

--- The steps up to the last filter.
---@param layout table
---@return table[]
function M.of(layout)
  local count = 0
  for i, step in ipairs(layout.codecs) do
    count = step.is_filter and i or count
  end
  return table.move(layout.codecs, 1, count, 1, {})
end

-- Gives the chunk if the filters take it, and give back what lies `inside` the array and is not `written`.
local function checked(chunk, layout, inside, written)
  local filters, order, back = M.of(layout), array.copy(layout.order), {}
  table.insert(order, #order)
  for i, axis in ipairs(order) do
    back[axis + 1] = i - 1
  end
  local stored = core.transpose(chunk, order)
  local bytes = core.decode(core.encode({ stored }, filters)[1], filters, stored.size)
  local after = core.transpose(core.reshape(core.from_string(bytes), stored.shape), back)
  after[array.key(written)] = array.part(chunk, written)
  local old = elements.decode(core.copy(array.part(chunk, inside)), layout.type)
  local new = elements.decode(core.copy(array.part(after, inside)), layout.type)
  if not ts.array_equal(old, new, { equal_nan = old.dtype ~= "string" }) then
    refuse("its filters would change other values in a chunk that is written: write whole chunks, or save it anew")
  end
  return chunk
end

local function repeat_edges(chunk, inside)
  for axis, length in ipairs(inside.count) do
    chunk = ts.take(chunk, ts.arange(chunk.shape[axis - 1]):minimum(length - 1), axis - 1)
  end
  return chunk
end

-- A float that is stored as the step from a fill value would lose digits.
local function steps_from_padding(layout, inside)
  for _, step in ipairs(layout.codecs) do
    for place = 2, step.name == "delta" and step.decoded.dtype:find("float") and #layout.order or 0 do
      local axis = layout.order[place] + 1
      if inside.count[axis] < layout.chunk[axis] then
        return true
      end
    end
  end
  return false
end

--- A chunk of stored elements that is safe to encode. What lies past the array's edge is the fill value if the filters
--- can store that, and otherwise repeats the edge.
---@param chunk Tensor
---@param layout table
---@param place integer[] in the grid
---@param written table the slab of it that is new
---@return Tensor
function M.prepare(chunk, layout, place, written)
  local inside = array.slab(layout.chunk)
  for axis, at in ipairs(place) do
    inside.count[axis] = math.min(layout.chunk[axis], layout.shape[axis] - at * layout.chunk[axis])
  end
  if not steps_from_padding(layout, inside) and core.try(checked, chunk, layout, inside, written) then
    return chunk
  end
  return checked(repeat_edges(chunk, inside), layout, inside, written)
end

return M
