-- The cells of a lazy array at given positions, as a lazy array. Axes count from 1.
--
-- Some axes of the source are indexed: for each there is a tensor of positions, and together those name points.
-- The other axes are kept. To read a slab, its points are sorted by the chunk that they lie in, and each run of
-- neighbouring chunks is read once, as the smallest box around its points.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local lazy = require("tshell.dataset.lazy")
local ts = require("tshell")

-- One more read costs about as much as this many elements.
local READ_COST = 16384

local BOX_BYTES = 16 << 20

-- What sorting a point and finding its place take.
local POINT_BYTES = 48

-- Fewer than the files that are kept open, so that none is opened again for each point.
local FILES_AT_ONCE = 8

local function joined(...)
  local all = {}
  for _, list in ipairs({ ... }) do
    table.move(list, 1, #list, #all + 1, all)
  end
  return all
end

-- The kept axes and the points, as a tensor holds them while it is filled: the points stand in for the first
-- indexed axis, so that picking along one axis moves no other.
local function around(plan, kept, middle)
  return joined({ table.unpack(kept, 1, plan.before) }, middle, { table.unpack(kept, plan.before + 1) })
end

local function from_zero(axes)
  local shifted = {}
  for i, axis in ipairs(axes) do
    shifted[i] = axis - 1
  end
  return shifted
end

-- For each indexed axis, the positions of a slab's points in row-major order.
local function points_of(plan, slab)
  local own, points = lazy.slab_on(slab, plan.point_places), {}
  for i, index in ipairs(plan.indexes) do
    local spread = lazy.peek_spread(index.array, index.places, own)
    points[i] = core.flatten(core.broadcast_to(spread, own.count))
  end
  return points
end

local function box_of(points)
  local box = { start = {}, count = {} }
  for i, positions in ipairs(points) do
    box.start[i] = positions:min()
    box.count[i] = positions:max() - box.start[i] + 1
  end
  return box
end

-- The points' cells in a slab of the kept axes.
local function read_box(plan, points, box, kept)
  local slab, key = array.slab(plan.source.shape), {}
  for i, axis in ipairs(plan.kept) do
    slab.start[axis], slab.count[axis], slab.step[axis] = kept.start[i], kept.count[i], kept.step[i]
    key[i] = i <= plan.before and ":" or nil
  end
  for i, axis in ipairs(plan.indexed) do
    slab.start[axis], slab.count[axis] = box.start[i], box.count[i]
    key[plan.before + i] = points[i] - box.start[i]
  end
  local x = array.peek(plan.source, slab)
  local turned <close> = core.transpose(x, from_zero(around(plan, plan.kept, plan.indexed)))
  local cells = turned[key]
  lazy.drop(plan.source, x)
  return cells
end

-- The lengths of the cells of the grid by which points are grouped: the chunks, or what is worth a read of its own.
local function tile_of(plan, kept)
  local chunks = plan.source.chunks
  if chunks and array.size(chunks) > 1 then
    return lazy.picked(chunks, plan.indexed)
  end
  local tile, room = {}, READ_COST // array.size(kept.count)
  for i = #plan.indexed, 1, -1 do
    tile[i] = math.max(math.min(plan.source.shape[plan.indexed[i]], room), 1)
    room = room // tile[i]
  end
  return tile
end

-- The order of the points by tile, and where in it each run of at most `longest` neighbouring tiles ends.
local function runs_of(plan, points, tile, longest)
  local numbers = 0
  for i, positions in ipairs(points) do
    -- The number to spare keeps the end of one row from being next to the start of another.
    numbers = numbers * (plan.source.shape[plan.indexed[i]] // tile[i] + 2) + positions // tile[i]
  end
  local order = ts.argsort(numbers)
  numbers = core.take(numbers, order, 0)
  local skips = ts.diff(numbers):greater(1):logical_or(ts.diff(numbers // longest):greater(0))
  return order, joined((core.flatnonzero(skips) + 1):totable(), { order.size })
end

-- The kept axes' chunks, within a slab of them.
local function kept_chunks(plan, kept)
  local chunks = {}
  for i, axis in ipairs(plan.kept) do
    chunks[i] = plan.source.chunks and plan.source.chunks[axis] or 1
  end
  local touched = {}
  for i, length in ipairs(chunks) do
    touched[i] = math.min(length, kept.count[i])
  end
  return chunks, array.size(touched)
end

-- Fills `result` for a slab of the kept axes, whose place in it is `at`.
local function read_runs(plan, points, kept, result, at)
  local room, width = math.min(BOX_BYTES, array.budget // 16), array.width(plan.source.dtype)
  local tile, chunks, chunk_size = tile_of(plan, kept), kept_chunks(plan, kept)
  local order, ends = runs_of(plan, points, tile, math.max(room // (width * chunk_size * array.size(tile)), 1))
  for run, past in ipairs(ends) do
    local members, own = core.slice(order, 0, ends[run - 1] or 0, past), {}
    for i, positions in ipairs(points) do
      own[i] = core.take(positions, members, 0)
    end
    local box = box_of(own)
    local cost = width * math.max(array.size(box.count), members.size)
    for part, place in array.parts({ chunks = chunks }, kept, cost, room, array.size(chunks) > 1) do
      local ranges = {}
      for i, start in ipairs(place) do
        ranges[i] = ts.range(at[i] + start, at[i] + start + part.count[i])
      end
      local cells <close> = read_box(plan, own, box, part)
      result[around(plan, ranges, { members })] = cells
    end
    core.progress(ends, "reading", past / order.size)
  end
end

-- Files are mostly joined along the first axis, so that is gone through a few files at a time.
local function read_scattered(plan, points, kept)
  local result = array.unfilled(plan.source, around(plan, kept.count, { points[1].size }))
  local at = array.slab(kept.count).start
  if plan.kept[1] ~= 1 or plan.files <= FILES_AT_ONCE then
    read_runs(plan, points, kept, result, at)
    return result
  end
  local chunk = plan.source.chunks and plan.source.chunks[1] or 1
  local length = math.max(plan.source.shape[1] * FILES_AT_ONCE // plan.files // chunk, 1) * chunk
  for from = kept.start[1] // length * length, kept.start[1] + (kept.count[1] - 1) * kept.step[1], length do
    local first, count = array.overlap(kept, 1, from, from + length)
    if count > 0 then
      at[1] = first
      read_runs(plan, points, array.along(kept, 1, kept.start[1] + first * kept.step[1], count), result, at)
    end
  end
  return result
end

local function read(plan, slab)
  local points, kept = points_of(plan, slab), lazy.slab_on(slab, plan.kept_places)
  local box = box_of(points)
  local cells
  if plan.source.tensor or array.size(box.count) <= points[1].size then
    cells = read_box(plan, points, box, kept)
  else
    cells = read_scattered(plan, points, kept)
  end
  local places, order = around(plan, plan.kept_places, plan.point_places), {}
  for axis, place in ipairs(places) do
    order[place] = axis - 1
  end
  local _ <close> = cells
  local shaped <close> = core.reshape(cells, lazy.picked(slab.count, places))
  local turned = core.transpose(shaped, order)
  if core.is_dense(turned) then
    return turned
  end
  local _ <close> = turned
  return core.copy(turned)
end

local function plan_for(source, axes, rank, files)
  local plan = { source = source, files = files, kept = {}, kept_places = {}, indexed = {}, indexes = {} }
  local is_kept = {}
  for axis, use in ipairs(axes) do
    if use.positions then
      plan.before = plan.before or #plan.kept
      table.insert(plan.indexed, axis)
    else
      table.insert(plan.kept, axis)
      table.insert(plan.kept_places, use.places[1])
      is_kept[use.places[1]] = true
    end
  end
  local among_points = {}
  plan.point_places = {}
  for place = 1, rank do
    if not is_kept[place] then
      table.insert(plan.point_places, place)
      among_points[place] = #plan.point_places
    end
  end
  for i, axis in ipairs(plan.indexed) do
    plan.indexes[i] = { array = axes[axis].positions, places = lazy.picked(among_points, axes[axis].places) }
  end
  return plan
end

-- Points are best read all together, since any of them may share a chunk. Along one axis they mostly keep its order.
-- A chunk of the result still fits the budget.
local function chunks_for(plan, shape)
  local source, chunks = plan.source, array.copy(shape)
  for i, place in ipairs(plan.kept_places) do
    chunks[place] = source.chunks and source.chunks[plan.kept[i]] or 1
  end
  if #plan.indexed == 1 and #plan.point_places == 1 then
    chunks[plan.point_places[1]] = source.chunks and source.chunks[plan.indexed[1]] or 1
  end
  for place, length in ipairs(chunks) do
    chunks[place] = math.max(math.min(length, shape[place]), 1)
  end
  local room = array.budget // 4 // array.width(source.dtype)
  for _, place in ipairs(joined(plan.kept_places, plan.point_places)) do
    local share = math.min(room / array.size(chunks), 1)
    chunks[place] = math.max(math.floor(chunks[place] * share), 1)
  end
  return chunks
end

--- `axes` tells for each axis of the source the `places` in the result that it runs along. A kept axis has one.
--- An indexed one has `positions`, a lazy array of int64 that are in range, with an axis for each of its places.
---@param source table
---@param axes table[]
---@param shape integer[] of the result
---@param files integer how many the source comes from
---@return table
return array.moving(function(source, axes, shape, files)
  local plan = plan_for(source, axes, #shape, files)
  local made = { shape = shape, dtype = source.dtype, calendar = source.calendar, chunks = chunks_for(plan, shape) }
  made.made_from = { source }
  for _, axis in ipairs(axes) do
    made.made_from[#made.made_from + 1] = axis.positions
  end
  function made.read(slab)
    return read(plan, slab)
  end
  local kept_size = math.max(array.size(lazy.picked(shape, plan.kept_places)), 1)
  return lazy.in_blocks(made, array.width(source.dtype) + POINT_BYTES // kept_size, array.budget // 4)
end)
