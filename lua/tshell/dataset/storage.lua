-- How a variable that is being saved is chunked, sharded and compressed. Its `job` is that of plan.lua.
local array = require("tshell.dataset.array")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local CHUNK_BYTES, GROWING_CHUNK = 1 << 20, 1024

-- Chunks are cut from the first axes, since batches are read along those.
local function usual_chunks(stored, grows)
  local chunks, room = {}, CHUNK_BYTES // (stored.dtype == "string" and 64 or array.width(stored.dtype))
  for axis = #stored.shape, 1, -1 do
    local wanted = grows[axis] and #stored.shape == 1 and GROWING_CHUNK or 1
    chunks[axis] = math.max(math.min(math.max(stored.shape[axis], wanted), room), 1)
    room = room // chunks[axis]
  end
  return chunks
end

local function as_list(value)
  return type(value) == "table" and getmetatable(value) and value:totable() or value
end

local function rank_of(stored)
  return #stored.dims - (stored.characters and 1 or 0)
end

-- Lengths by axis, perhaps with holes. Each that is `given` is a list, or has lengths by the names of dimensions,
-- and wins over those before it. `what` is "chunk" or "shard".
local function lengths_of(stored, given, what)
  local lengths = {}
  for _, each in ipairs(given) do
    each = as_list(each)
    for axis, dim in ipairs(stored.dims) do
      local length = each[dim] or #each == rank_of(stored) and each[axis]
      if length and (not math.tointeger(length) or length < 1) then
        refuse("a %s's length must be a positive integer, not %s", what, length)
      elseif length then
        lengths[axis] = math.tointeger(length)
      end
    end
  end
  return lengths
end

-- What was asked for this variable alone.
local function own_lengths(stored, asked, what)
  local own = as_list(asked) or {}
  if type(own) ~= "table" then
    refuse("its %ss must be a list, or lengths by dimension", what)
  elseif #own > 0 and #own ~= rank_of(stored) then
    refuse("its %ss need %s", what, text.count(rank_of(stored), "length"))
  end
  return own
end

-- What was asked for this variable comes first, then what was asked for all, then what it had.
local function choose_chunks(stored, encoding, job)
  local own, grows = own_lengths(stored, encoding.asked_chunks, "chunk"), {}
  local lengths =
    lengths_of(stored, { encoding.chunksizes or encoding.chunks or {}, job.options.chunks or {}, own }, "chunk")
  job.ranks[rank_of(stored)] = true
  stored.unlimited = 0
  for axis, dim in ipairs(stored.dims) do
    grows[axis] = job.unlimited[dim]
    stored.unlimited = stored.unlimited | (grows[axis] and 1 << axis - 1 or 0)
  end
  if not (next(lengths) or stored.unlimited > 0 or stored.compression or job.target.always_chunks) then
    return nil
  end
  local chunks = usual_chunks(stored, grows)
  for axis, usual in ipairs(chunks) do
    local length = lengths[axis] or usual
    chunks[axis] = grows[axis] and length or math.max(math.min(length, stored.shape[axis]), 1)
  end
  return chunks
end

local function largest_divisor(number, most)
  local divisor = math.min(most, number)
  while number % divisor ~= 0 do
    divisor = divisor - 1
  end
  return divisor
end

-- In the same order; but the shards that it had go if it is given other chunks. A shard is whole chunks, so those
-- that nobody has asked for are made to fit.
local function choose_shards(stored, encoding, job)
  local own = own_lengths(stored, encoding.asked_shards, "shard")
  local lengths = lengths_of(stored, { job.options.shards or {}, own }, "shard")
  local asked_chunks = lengths_of(stored, { job.options.chunks or {}, encoding.asked_chunks or {} }, "chunk")
  if next(lengths) and not job.target.has_shards then
    refuse("only Zarr 3 has shards")
  elseif not next(lengths) and not next(asked_chunks) and job.target.has_shards then
    lengths = lengths_of(stored, { encoding.shards or {} }, "shard")
  end
  if not next(lengths) or encoding.asked_shards == false then
    return nil
  end
  for axis, chunk in ipairs(stored.chunks) do
    local length, asked = lengths[axis] or chunk, asked_chunks[axis]
    if lengths[axis] and asked and length % asked ~= 0 then
      refuse("along '%s', a shard of %d is not whole chunks of %d", stored.dims[axis], length, asked)
    end
    stored.chunks[axis] = lengths[axis] and asked or largest_divisor(length, chunk)
    lengths[axis] = length
  end
  return lengths
end

--- Sets a variable's `compression`, `level`, `shuffle`, `chunks`, `shards` and `unlimited`. A level alone asks for
--- compression.
---@param stored table
---@param encoding table
---@param job table
function M.choose(stored, encoding, job)
  local asked = encoding.asked_compression
  stored.inherits = asked and asked == encoding.compression
  if asked == nil then
    asked = job.options.compress
  end
  if asked == nil then
    asked = job.options.level and (encoding.compression or true) or encoding.zlib or encoding.compression
    stored.inherits = true
  end
  stored.compression = asked or asked == nil and job.target.compresses or nil
  stored.level = encoding.asked_level or job.options.level or encoding.complevel
  stored.shuffle = encoding.shuffle ~= false
  stored.chunks = choose_chunks(stored, encoding, job)
  stored.shards = choose_shards(stored, encoding, job)
end

--- A tuple as a plain list, and anything else as it is.
M.as_list = as_list

return M
