-- Reading and writing the chunks of a Zarr array. Its `layout` is from zarr_metadata.lua, and its keys
-- start with `prefix`.
local array = require("tshell.io.array")
local core = require("tshell.core")
local elements = require("tshell.io.elements")
local refuse = require("tshell.io.source").refuse

local M = {}

local INDEX_ENTRY = 16

-- A shard's index, and where the shard is. `known` keeps them for the other chunks of a read.
local function shard_index(keys, key, layout, count, known)
  if not known[key] then
    local shard, place = layout.shard, keys:locate(key)
    local size = count * INDEX_ENTRY + 4 * #shard.index_codecs
    local stored = place and core.fetch(place, shard.index_first and 0 or -size, size)
    known[key] = { stored and core.decode(stored, shard.index_codecs, count * INDEX_ENTRY), place }
  end
  return table.unpack(known[key], 1, 2)
end

-- As core.read_chunks takes it.
local function whereabouts(keys, prefix, layout, place, known)
  if not layout.shard then
    return { keys:locate(prefix .. layout.key(place)) }
  end
  local outer, number, count = {}, 0, 1
  for axis, at in ipairs(place) do
    local each = layout.shard.shape[axis] // layout.chunk[axis]
    each = each * layout.chunk[axis] == layout.shard.shape[axis] and each or refuse("its shards are not whole chunks")
    outer[axis], number, count = at // each, number * each + at % each, count * each
  end
  local index, shard = shard_index(keys, prefix .. layout.key(outer), layout, count, known)
  if not index then
    return {}
  end
  local offset, size = string.unpack(layout.shard.index_format, index, number * INDEX_ENTRY + 1)
  return offset == -1 and {}
    or offset >= 0 and size >= 0 and { shard, offset, size }
    or refuse("a shard's index is damaged")
end

-- The part of a slab that lies in a chunk: where it is in the slab, and where in the chunk.
local function meeting(slab, layout, place)
  local in_slab, in_chunk = array.slab(slab.count), array.slab(slab.count)
  for axis, at in ipairs(place) do
    local origin = at * layout.chunk[axis]
    local first, count = array.overlap(slab, axis, origin, origin + layout.chunk[axis])
    in_slab.start[axis], in_slab.count[axis], in_chunk.count[axis] = first, count, count
    in_chunk.start[axis], in_chunk.step[axis] = slab.start[axis] + first * slab.step[axis] - origin, slab.step[axis]
  end
  return in_slab, in_chunk
end

local function in_stored_order(layout)
  local shape, back = {}, {}
  for i, axis in ipairs(layout.order) do
    shape[i], back[axis + 1] = layout.chunk[axis + 1], i - 1
  end
  return shape, back
end

local function filled_strings(layout, shape)
  return core.copy(core.broadcast_to(core.tensor(layout.fill, "string", "cpu"), shape))
end

--- For strings of varying length.
---@return Tensor
function M.read_strings(keys, prefix, layout, slab)
  local result, known, shape, back = filled_strings(layout, slab.count), {}, in_stored_order(layout)
  for _, place in ipairs(core.chunk_places(slab, layout.chunk)) do
    local where = whereabouts(keys, prefix, layout, place, known)
    local stored = where[1] and core.fetch(where[1], where[2], where[3])
    if stored then
      local in_slab, in_chunk = meeting(slab, layout, place)
      local strings = core.strings_from_counted(core.decode(stored, layout.codecs))
      result[array.key(in_slab)] = array.part(core.transpose(core.reshape(strings, shape), back), in_chunk)
    end
  end
  return result
end

--- For all other types. Gives stored elements.
---@return Tensor
function M.read_stored(keys, prefix, layout, slab)
  local places, known = core.chunk_places(slab, layout.chunk), {}
  for i, place in ipairs(places) do
    places[i] = whereabouts(keys, prefix, layout, place, known)
  end
  return core.read_chunks(slab, layout.chunk, layout.order, layout.fill, layout.codecs, places)
end

-- A whole chunk, of strings or of stored elements, that has the slab's part and otherwise what it had.
local function merged_chunk(keys, prefix, layout, place, part, in_chunk)
  if core.tuple(array.copy(in_chunk.count)) == layout.chunk then
    return part
  end
  local origin = {}
  for axis, at in ipairs(place) do
    origin[axis] = at * layout.chunk[axis]
  end
  local chunk = (layout.counted and M.read_strings or M.read_stored)(
    keys,
    prefix,
    layout,
    array.slab(layout.chunk, origin)
  )
  chunk[array.key(in_chunk)] = part
  return chunk
end

--- Writes `x` to a slab without steps, in a folder. With `whole`, each chunk appears only once it is complete.
function M.write(keys, prefix, layout, slab, x, whole)
  local places, chunks, order = core.chunk_places(slab, layout.chunk), {}, array.copy(layout.order)
  x = layout.counted and x or elements.encode(x, layout.type)
  order[#order + 1] = not layout.counted and #order or nil
  for i, place in ipairs(places) do
    local in_slab, in_chunk = meeting(slab, layout, place)
    chunks[i] = core.transpose(merged_chunk(keys, prefix, layout, place, array.part(x, in_slab), in_chunk), order)
    chunks[i] = layout.counted and core.strings_counted(chunks[i]) or chunks[i]
  end
  for i, encoded in ipairs(core.encode(chunks, layout.codecs)) do
    local path = keys:locate(prefix .. layout.key(places[i]))
    core.make_folder(path:match("^(.*)/"))
    require("tshell.io.output").put(path, encoded, whole)
  end
end

return M
