-- Lazy arrays made of others: see io/array.lua. Axes count from 1.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

local function like(a, shape, read)
  return { shape = shape, dtype = a.dtype, calendar = a.calendar, read = read }
end

local function picked(list, places)
  local chosen = {}
  for i, place in ipairs(list and places or {}) do
    chosen[i] = list[place]
  end
  return list and chosen
end

local function slab_on(slab, axes)
  return { start = picked(slab.start, axes), count = picked(slab.count, axes), step = picked(slab.step, axes) }
end

--- Lets go of what `array.peek` gave.
---@param a table
---@param x Tensor
function M.drop(a, x)
  return not a.tensor and x:free()
end

--- An array whose large slabs are computed a block at a time. `cost` is the bytes that an element takes meanwhile.
---@param a table
---@param cost integer
---@param most? integer bytes at once
---@return table
function M.in_blocks(a, cost, most)
  local compute = a.read
  function a.read(slab)
    local result
    for part, at in array.parts(a, slab, cost, most) do
      local x = compute(part)
      if array.size(part.count) == array.size(slab.count) then
        return x
      end
      result = result or array.unfilled(a, slab.count)
      result[array.key(array.slab(part.count, at))] = x
      x:free()
    end
    return result
  end
  return a
end

--- All of it, which is kept for next time. The caller only looks at it, and keeps no view of it.
---@param a table
---@return Tensor
function M.values(a)
  local _ <close> = core.on_host()
  if not a.tensor then
    a.tensor = array.whole(a)
  end
  return a.tensor:to("cpu")
end

--- An array that is costly, and is kept once it has been computed, if the budget has room. A first look at a
--- small part computes only that.
---@param a table
---@return table
function M.remembered(a)
  local compute, size, asked = a.read, array.size(a.shape), false
  local function read(slab)
    local fits = size * array.width(a.dtype) <= array.budget // 4
    if not a.tensor and fits and (asked or 64 * array.size(slab.count) >= size) then
      a.tensor = compute(array.slab(a.shape))
    end
    asked = true
    return a.tensor and core.copy(array.part(a.tensor, slab)) or compute(slab)
  end
  a.read = read
  return a
end

--- A part of it, without the axes in the set `dropped`, whose count is 1.
---@param a table
---@param part table a slab
---@param dropped table
---@return table
function M.slice(a, part, dropped)
  local kept, chunks = {}, {}
  for axis in ipairs(a.shape) do
    kept[#kept + 1] = not dropped[axis] and axis or nil
    chunks[axis] = a.chunks and math.max(a.chunks[axis] // part.step[axis], 1)
  end
  local function source_slab(slab)
    local inner = { start = array.copy(part.start), count = array.copy(part.count), step = array.copy(part.step) }
    for i, axis in ipairs(kept) do
      inner.start[axis], inner.count[axis] = part.start[axis] + slab.start[i] * part.step[axis], slab.count[i]
      inner.step[axis] = part.step[axis] * slab.step[i]
    end
    return inner
  end
  local sliced = like(a, picked(part.count, kept), function(slab)
    local x <close> = a.read(source_slab(slab))
    return core.reshape(x, slab.count)
  end)
  sliced.chunks = a.chunks and picked(chunks, kept)
  function sliced.each(slab, visit)
    array.each(a, source_slab(slab), function(x, at, packing)
      local view <close> = core.reshape(x, picked(x.shape:totable(), kept))
      visit(view, picked(at, kept), packing)
    end)
  end
  return sliced
end

--- The entries of an axis at some positions, which are in range.
---@param a table
---@param axis integer
---@param positions Tensor
---@return table
function M.take(a, axis, positions)
  local shape = array.copy(a.shape)
  shape[axis] = positions.size
  local taken = like(a, shape, function(slab)
    local wanted, key = array.part(positions, slab_on(slab, { axis })), {}
    for i, start in ipairs(slab.start) do
      key[i] = i == axis and wanted or ts.range(start, start + (slab.count[i] - 1) * slab.step[i] + 1, slab.step[i])
    end
    return a.tensor and core.tensor(a.tensor:to("cpu")[key]) or array.index(a, key)
  end)
  taken.chunks = a.chunks
  return taken
end

--- Axis i of the result is axis order[i].
---@param a table
---@param order integer[]
---@return table
function M.transpose(a, order)
  local back, from_zero = {}, {}
  for i, axis in ipairs(order) do
    back[axis], from_zero[i] = i, axis - 1
  end
  local turned = like(a, picked(a.shape, order), function(slab)
    local x = array.peek(a, slab_on(slab, back))
    local view <close> = core.transpose(x, from_zero)
    local y = core.copy(view)
    M.drop(a, x)
    return y
  end)
  turned.chunks = picked(a.chunks, order)
  return M.in_blocks(turned, array.width(a.dtype))
end

--- What an operand gives for a slab of a larger array, with length 1 along the axes that it lacks. Its axis i
--- is axis places[i] there. `M.drop` lets go of it.
---@param a table
---@param places integer[]
---@param slab table
---@return Tensor
function M.peek_spread(a, places, slab)
  local x, order, shape = array.peek(a, slab_on(slab, places)), {}, {}
  for axis = 1, #slab.count do
    shape[axis] = 1
    for own, place in ipairs(places) do
      if place == axis then
        order[#order + 1], shape[axis] = own - 1, slab.count[axis]
      end
    end
  end
  local turned <close> = core.transpose(x, order)
  local spread = core.reshape(turned, shape)
  M.drop(a, x)
  return spread
end

--- The same operand as an array of the larger shape.
---@param a table
---@param places integer[]
---@param shape integer[]
---@return table
function M.broadcast(a, places, shape)
  local spread = like(a, shape, function(slab)
    local x <close> = M.peek_spread(a, places, slab)
    local view <close> = core.broadcast_to(x, slab.count)
    return core.copy(view)
  end)
  spread.chunks = a.chunks and M.spread_chunks({}, a, places, #shape)
  return spread
end

--- Adds an operand's chunks to those of a larger array.
---@param chunks integer[]
---@param a table
---@param places integer[]
---@param rank integer
---@return integer[]
function M.spread_chunks(chunks, a, places, rank)
  for axis = 1, rank do
    chunks[axis] = chunks[axis] or 1
  end
  for own, place in ipairs(a.chunks and places or {}) do
    chunks[place] = math.max(chunks[place], a.chunks[own])
  end
  return chunks
end

--- The last so many axes as one.
---@param a table
---@param count integer
---@return table
function M.flatten_last(a, count)
  local first = #a.shape - count + 1
  local shape, row = { table.unpack(a.shape, 1, first - 1) }, array.size({ table.unpack(a.shape, first + 1) })
  shape[first] = a.shape[first] * row
  return like(a, shape, function(slab)
    local inner, start = array.slab(a.shape), slab.start[first]
    for axis = 1, first - 1 do
      inner.start[axis], inner.count[axis], inner.step[axis] = slab.start[axis], slab.count[axis], slab.step[axis]
    end
    local last = start + (slab.count[first] - 1) * slab.step[first]
    inner.start[first], inner.count[first] = start // row, last // row - start // row + 1
    local flat = core.reshape(a.read(inner), array.along(slab, first, 0, -1).count)
    return core.copy(core.slice(flat, -1, start % row, start % row + last - start + 1, slab.step[first]))
  end)
end

--- The array of a spec with the dimensions `dims`, which are its own in any order. If it lacks `dim`, it is
--- repeated `length` times along that. Nil if its dimensions are others.
---@param spec table
---@param dims string[]
---@param dim string
---@param length integer
---@return table?
function M.laid_along(spec, dims, dim, length)
  if table.concat(spec.dims, "\0") == table.concat(dims, "\0") and #spec.dims == #dims then
    return spec.array
  end
  local place_of, places, shape = {}, {}, {}
  for place, name in ipairs(dims) do
    place_of[name] = place
    shape[place] = name == dim and length or nil
  end
  for axis, name in ipairs(spec.dims) do
    places[axis] = place_of[name]
    if not places[axis] then
      return nil
    end
    shape[places[axis]], place_of[name] = spec.array.shape[axis], nil
  end
  place_of[dim] = nil
  return next(place_of) == nil and M.broadcast(spec.array, places, shape) or nil
end

for _, name in ipairs({ "slice", "take", "transpose", "broadcast", "flatten_last" }) do
  M[name] = array.moving(M[name])
end

M.picked = picked
M.slab_on = slab_on

return M
