-- Lazy arrays. One has a `shape` (a list), a `dtype`, perhaps a `calendar`, and `read`, which gives a
-- tensor for a slab: {start, count, step}, each a list with an entry for each axis. No count is 0.
-- It may have `chunks`, the lengths that are best read together; `tensor`, if it is all in memory; and `each`.
-- Floats that stand for 64-bit integers with some missing have `integers`, an array of the exact values.
-- What `read` gives is the caller's own. `tensor` is only to be looked at, and no view of it may be kept.
-- An array that is computed from others also tells how: see graph.lua. One that reads others by itself may list them
-- in `made_from`, from which printing knows whether its values are at hand.
local core = require("tshell.core")
local slabs = require("tshell.dataset.slabs")
local ts = require("tshell")

local M = {}

local BLOCK_BYTES = 16 << 20

-- Up to this size, a copy of a tensor costs less than sharing its memory until it is written.
local COPIED_BYTES = 4 << 10

-- See ts.memory_budget.
M.budget = 1 << 30

-- For the arrays that a pass is going through, what serves their slabs: see passes.lua.
M.regions = setmetatable({}, { __mode = "k" })

-- What a text is taken to need.
local TEXT_BYTES = 64

--- Between the blocks of a long pass: frees those that are done with, when that costs little beside them.
---@param bytes integer that have been gone through
---@return any whether it did
function M.tidy(bytes)
  return bytes >= 2048 * collectgarbage("count") and collectgarbage()
end

---@param list any[]
---@return any[]
function M.copy(list)
  return table.move(list, 1, #list, 1, {})
end

---@param shape integer[]
---@return number
function M.size(shape)
  local size = 1.0
  for _, length in ipairs(shape) do
    size = size * length
  end
  return math.tointeger(size) or size
end

---@param dtype string
---@return integer
function M.width(dtype)
  return (select(2, core.dtype_info(dtype)))
end

--- The memory that so many of an array's elements take.
---@param array table
---@param shape integer[]
---@return number
function M.bytes(array, shape)
  return M.size(shape) * (array.dtype == "string" and TEXT_BYTES or M.width(array.dtype))
end

---@param shape integer[]
---@param start? integer[]
---@return table
function M.slab(shape, start)
  local slab = { start = {}, count = M.copy(shape), step = {} }
  for axis = 1, #shape do
    slab.start[axis] = start and start[axis] or 0
    slab.step[axis] = 1
  end
  return slab
end

--- A copy of the slab, with another part of one axis; or without that axis, when no start is given.
---@param slab table
---@param axis integer from 1
---@param start? integer
---@param count? integer
---@return table
function M.along(slab, axis, start, count)
  local other = { start = M.copy(slab.start), count = M.copy(slab.count), step = M.copy(slab.step) }
  if start then
    other.start[axis], other.count[axis] = start, count
    other.step[axis] = other.step[axis] or 1
  else
    for _, list in pairs(other) do
      table.remove(list, axis)
    end
  end
  return other
end

--- The index that picks a slab from a tensor.
---@param slab table
---@return table
function M.key(slab)
  local key = {}
  for axis, start in ipairs(slab.start) do
    key[axis] = ("%d:%d:%d"):format(start, start + (slab.count[axis] - 1) * slab.step[axis] + 1, slab.step[axis])
  end
  return { table.concat(key, ",") .. (#key > 0 and ",..." or "...") }
end

--- A view of a slab, which stays a tensor at rank 0.
---@param x Tensor
---@param slab table
---@return Tensor
function M.part(x, slab)
  return #slab.start > 0 and x[M.key(slab)] or x
end

M.overlap = slabs.overlap

--- A host tensor of an array's dtype, whose elements are zero or empty.
---@param array table
---@param shape integer[]
---@return Tensor
function M.blank(array, shape)
  if array.dtype == "datetime" then
    return core.copy(core.broadcast_to(core.tensor("NaT", "datetime", "cpu", array.calendar), shape))
  end
  return ts.zeros(shape, { dtype = array.dtype, device = "cpu" })
end

--- The same, for a caller that will set them all.
---@param array table
---@param shape integer[]
---@return Tensor
function M.unfilled(array, shape)
  return (array.dtype == "datetime" or array.dtype == "string") and M.blank(array, shape)
    or core.uninitialized(shape, array.dtype)
end

---@param array table
---@return Tensor
function M.whole(array)
  return M.size(array.shape) == 0 and M.blank(array, array.shape) or array.read(M.slab(array.shape))
end

--- What indexing gives, but a tensor also at rank 0.
---@param array table
---@param key any
---@return Tensor
function M.index(array, key)
  array.like = array.like or M.blank(array, { 0 })
  return core.lazy_index(array.shape, array.like, array.read, key)
end

local function copy_part(x, slab)
  return core.copy(M.part(x, slab))
end

--- For a tensor that nothing else will write to or free. One of the user's needs `M.snapshot`.
---@param x Tensor
---@return table
function M.of_tensor(x)
  local function read(slab)
    return copy_part(x, slab)
  end
  return { shape = x.shape:totable(), dtype = x.dtype, calendar = x.calendar, read = read, tensor = x }
end

-- Its `tensor` is a new view each time, since the snapshot moves when the user's tensor is written.
local Shared = {}

function Shared.__index(array, key)
  return key == "tensor" and core.snapshot_view(array.snapshot) or nil
end

--- The elements that a tensor has now, whatever is done to it later. A large one is copied only if it is written.
---@param x Tensor
---@return table
function M.snapshot(x)
  local _ <close> = core.on_host()
  local needs_host_visit = x.dtype == "string" and x.device ~= "cpu"
  if x.nbytes <= COPIED_BYTES and not needs_host_visit then
    return M.of_tensor(core.copy(x))
  end
  local made = { shape = x.shape:totable(), dtype = x.dtype, calendar = x.calendar, snapshot = core.snapshot(x) }
  function made.read(slab)
    return copy_part(made.tensor, slab)
  end
  return setmetatable(made, Shared)
end

--- What the array's `read` gives, for a caller that may be part of a pass.
---@param array table
---@param slab table
---@return Tensor
function M.read(array, slab)
  if M.regions[array] and not array.tensor then
    return M.regions[array]:read(slab)
  end
  return array.read(slab)
end

--- The slab, for a caller that only looks at it.
---@param array table
---@param slab table
---@return Tensor
function M.peek(array, slab)
  local whole = array.tensor
  if whole then
    return M.part(whole, slab):to("cpu")
  end
  return M.read(array, slab)
end

--- An array of the same shape whose elements have been through `convert`.
---@param array table
---@param dtype string
---@param convert fun(x: Tensor): Tensor
---@return table
function M.map(array, dtype, convert)
  local function read(slab)
    local y = convert(M.peek(array, slab))
    return array.tensor and not core.is_alone(y) and core.copy(y) or y -- a conversion may give a view
  end
  local calendar = dtype == "datetime" and array.calendar or nil
  local made = { shape = array.shape, dtype = dtype, calendar = calendar, chunks = array.chunks, read = read }
  made.made_from = { array }
  return made
end

--- Makes a function that only moves an array's elements move its exact `integers` too.
---@param move fun(array: table, ...): table
---@return fun(array: table, ...): table
function M.moving(move)
  return function(array, ...)
    local made = move(array, ...)
    made.integers = array.integers and move(array.integers, ...)
    return made
  end
end

-- The lengths of blocks of whole chunks, which are filled from the last axes.
local function usual_block(shape, width, chunks, bytes)
  local block = {}
  local room = (bytes or math.min(BLOCK_BYTES, M.budget // 16)) // width // M.size(chunks or {})
  for axis = #shape, 1, -1 do
    local unit = chunks and chunks[axis] or 1
    local units = math.max(math.min(-(-shape[axis] // unit), math.floor(room)), 1)
    block[axis] = units * unit
    room = block[axis] < shape[axis] and 1 or room // units
  end
  return block
end

-- Moves `start` to the next block in row-major order, and tells whether there is one.
local function advance(start, block, shape)
  for axis = #shape, 1, -1 do
    start[axis] = start[axis] + block[axis]
    if start[axis] < shape[axis] then
      return true
    end
    start[axis] = 0
  end
  return false
end

local function blocks_of(shape, block, what)
  local start, done = M.slab(shape).start, 0
  local has_more = M.size(shape) > 0
  return function()
    local slab
    if has_more then
      slab = M.slab(block, start)
      for axis, length in ipairs(shape) do
        slab.count[axis] = math.min(block[axis], length - start[axis])
      end
      has_more = advance(start, block, shape)
    end
    if done > 0 or has_more then
      core.progress(block, what or "computing", done / M.size(shape))
    end
    if slab then
      done = done + M.size(slab.count)
    end
    return slab
  end
end

--- An iterator over slabs that cover a shape in row-major order. Each is whole chunks, and some 16 MB.
---@param shape integer[]
---@param width integer of an element
---@param chunks? integer[]
---@param bytes? integer in place of the usual size
---@param what? string the work, for showing its progress
---@return fun(): table?
function M.blocks(shape, width, chunks, bytes, what)
  return blocks_of(shape, usual_block(shape, width, chunks, bytes), what)
end

--- The bytes that a block may have if that makes it one run of a file, and not many strips.
---@return integer
function M.longest_run()
  return M.budget // 8
end

--- Chunks that are cut from their first axes until one fits a quarter of the budget.
---@param chunks integer[]
---@param width integer
---@return integer[]
function M.fitting_chunks(chunks, width)
  local cut = M.copy(chunks)
  for axis, length in ipairs(chunks) do
    local share = math.min((M.budget // 4) / (M.size(cut) * width), 1)
    cut[axis] = math.max(math.floor(length * share), 1)
  end
  return cut
end

-- The chunks in units of a slab's steps; how far into one it starts; and its lengths from the start of that one.
local function grid_of(array, slab)
  local chunks, skew, shape = {}, {}, {}
  for axis, count in ipairs(slab.count) do
    local length = array.chunks and array.chunks[axis] or 1
    chunks[axis] = math.max(math.min(length // slab.step[axis], count), 1)
    skew[axis] = 0
    if slab.step[axis] == 1 and length < count then
      skew[axis] = slab.start[axis] % length
    end
    shape[axis] = count + skew[axis]
  end
  return chunks, skew, shape
end

--- The lengths of the blocks that `M.parts` gives.
---@param array table
---@param slab table
---@param width integer
---@param bytes? integer
---@param whole? boolean
---@return integer[]
function M.block_lengths(array, slab, width, bytes, whole)
  local chunks, _, shape = grid_of(array, slab)
  local lengths = usual_block(shape, width, whole and chunks or M.fitting_chunks(chunks, width), bytes)
  for axis, length in ipairs(lengths) do
    lengths[axis] = math.max(math.min(length, shape[axis]), 1)
  end
  return lengths
end

--- An iterator over blocks of a slab with those lengths, on a grid that starts where the first chunk does. It gives
--- each as a slab of the array, and its place in the given one.
---@param array table
---@param slab table
---@param lengths integer[]
---@return function
function M.parts_of(array, slab, lengths)
  local _, skew, shape = grid_of(array, slab)
  local next_block = blocks_of(M.size(slab.count) > 0 and shape or { 0 }, lengths)
  local function step()
    local block, at = next_block(), {}
    for axis, start in ipairs(block and block.start or {}) do
      at[axis] = math.max(start - skew[axis], 0)
      block.count[axis] = start + block.count[axis] - skew[axis] - at[axis]
      block.start[axis] = slab.start[axis] + at[axis] * slab.step[axis]
      block.step[axis] = slab.step[axis]
      if block.count[axis] <= 0 then
        return step()
      end
    end
    return block, at
  end
  return step
end

--- The same for blocks of the usual size, which follow the array's chunks. With `whole`, chunks are never cut.
---@param array table
---@param slab table
---@param width integer
---@param bytes? integer
---@param whole? boolean
---@return function
function M.parts(array, slab, width, bytes, whole)
  return M.parts_of(array, slab, M.block_lengths(array, slab, width, bytes, whole))
end

--- Calls visit(x, at, packing) on blocks that cover a slab, in the order that suits the file. `at` is the
--- block's place in the slab. With a packing, `x` is still as it is stored: it stands for
--- x * packing.scale + packing.offset, or for NaN where it is packing.fill.
---@param array table
---@param slab table
---@param visit function which must not keep `x`
function M.each(array, slab, visit)
  if array.each and not array.tensor then
    return array.each(slab, visit)
  end
  for part, at in M.parts(array, slab, M.width(array.dtype)) do
    local x = M.peek(array, part)
    visit(x, at)
    if not array.tensor then
      x:free()
    end
  end
end

local function is_integer(array)
  return array.dtype:find("int") ~= nil
end

local function has_negative(array)
  local found = false
  for slab in M.parts(array, M.slab(array.shape), M.width(array.dtype)) do
    found = found or core.flatten(M.peek(array, slab)):less(0):any()
  end
  return found
end

-- No dtype holds both uint64 and signed integers, so their values decide.
local function common_dtype(arrays)
  local first, blanks, are_integers = arrays[1], {}, true
  for _, a in ipairs(arrays) do
    blanks[#blanks + 1] = (a.dtype ~= first.dtype or a.calendar ~= first.calendar) and M.blank(a, { 0 }) or nil
    are_integers = are_integers and is_integer(a)
  end
  local dtype = blanks[1] and core.concat({ M.blank(first, { 0 }), table.unpack(blanks) }, 0).dtype or first.dtype
  if dtype:find("int") or not are_integers then
    return dtype
  end
  for _, a in ipairs(arrays) do
    if a.dtype:find("^int") and has_negative(a) then
      return "int64"
    end
  end
  return "uint64"
end

-- With `is_exact`, a 64-bit integer that the dtype cannot hold raises.
local function cast(array, dtype, is_exact)
  if array.dtype == dtype then
    return array
  end
  return M.map(array, dtype, function(x)
    local y = core.cast(x, dtype)
    if is_exact and x.dtype:find("int64") and not dtype:find("complex") then
      local before, after = core.flatten(x), core.flatten(y)
      local changed = core.cast(after, x.dtype):not_equal(before):logical_or(after:less(0):not_equal(before:less(0)))
      if changed:any() then
        local message = "the %s %s cannot be joined with %s, which does not hold it: give them one dtype with astype"
        core.fail(message:format(x.dtype, before[changed:argmax()], dtype))
      end
    end
    return y
  end)
end

-- The exact integers of all the arrays, if some have `integers` and the others are integers.
local function integers_of(arrays)
  local exact, has_any = {}, false
  for i, a in ipairs(arrays) do
    if not (a.integers or is_integer(a)) then
      return nil
    end
    exact[i], has_any = a.integers or a, has_any or a.integers ~= nil
  end
  return has_any and exact or nil
end

--- Whether two shapes are the same, but for an axis from 1, if one is given.
---@param a integer[]
---@param b integer[]
---@param axis? integer
---@return boolean
function M.agree(a, b, axis)
  for i, length in ipairs(a) do
    if i ~= axis and length ~= b[i] then
      return false
    end
  end
  return #a == #b
end

--- Whether the times of two calendars can be compared and joined.
---@param one string
---@param other string
---@return boolean
function M.calendars_mix(one, other)
  return one == other
    or core.try(ts.equal, core.tensor("NaT", "datetime", "cpu", one), core.tensor("NaT", "datetime", "cpu", other))
end

--- Arrays end to end along an axis, from 1. They agree on the other axes.
---@param arrays table[]
---@param axis integer
---@return table
function M.concat(arrays, axis)
  local dtype, integers, parts = common_dtype(arrays), integers_of(arrays), {}
  for i, a in ipairs(arrays) do
    parts[i] = cast(a, dtype, not integers)
  end
  local joined = { shape = M.copy(parts[1].shape), dtype = parts[1].dtype, calendar = parts[1].calendar }
  joined.made_from = parts
  joined.integers = integers and M.concat(integers, axis)
  local ends = { [0] = 0 }
  for i, part in ipairs(parts) do
    ends[i] = ends[i - 1] + part.shape[axis]
  end
  joined.shape[axis] = ends[#parts]
  function joined.each(slab, visit)
    for i, part in ipairs(parts) do
      local first, count = M.overlap(slab, axis, ends[i - 1], ends[i])
      local start = slab.start[axis] + first * slab.step[axis] - ends[i - 1]
      if count > 0 then
        core.progress(slab, "reading", first / slab.count[axis])
        M.each(part, M.along(slab, axis, start, count), function(x, at, packing)
          at[axis] = at[axis] + first
          visit(x, at, packing)
        end)
      end
    end
    core.progress(slab)
  end
  function joined.read(slab)
    local result
    for i, part in ipairs(parts) do
      local first, count = M.overlap(slab, axis, ends[i - 1], ends[i])
      if count > 0 then
        local x = part.read(M.along(slab, axis, slab.start[axis] + first * slab.step[axis] - ends[i - 1], count))
        if count == slab.count[axis] then
          return x
        end
        result = result or M.unfilled(joined, slab.count)
        result[M.key(M.along(M.slab(slab.count), axis, first, count))] = x
        x:free()
        core.progress(slab, "reading", (first + count) / slab.count[axis])
      end
    end
    return result
  end
  return joined
end

--- An array that has one value everywhere.
---@param x Tensor of rank 0
---@param shape integer[]
---@return table
function M.filled(x, shape)
  return M.of_tensor(core.broadcast_to(x, shape))
end

return M
