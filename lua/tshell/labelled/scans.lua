-- Running sums, products and fills, of series of any length.
--
-- A scan has `run(x, axis)`, which does a tensor; `join(carry, y)`, which continues from the value that a piece ended
-- in; and whether it goes `backward`. A series that is too long for the budget is done in pieces. The values that the
-- pieces end in, each taken alone, are a much shorter series, whose scan gives what each piece continues from.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local graph = require("tshell.dataset.graph")
local lazy = require("tshell.dataset.lazy")
local series = require("tshell.labelled.series")
local slabs = require("tshell.dataset.slabs")

local M = {}

-- For each entry of a series while it is scanned.
local WORK_BYTES = 24

local function pieces_of(x, axis, length)
  local pieces = {}
  for start = 0, x.shape[axis - 1] - 1, length do
    table.insert(pieces, core.slice(x, axis - 1, start, start + length))
  end
  return pieces
end

-- The slab of the pieces from `first` to `last`.
local function span_of(a, slab, axis, length, first, last)
  return series.span(slab, axis, first * length, math.min((last + 1) * length, a.shape[axis]) - first * length)
end

local function ends_of_pieces(a, axis, length, scan, like)
  local made = { dtype = like.dtype, calendar = like.calendar, inputs = { a }, work = WORK_BYTES }
  made.shape = series.with(a.shape, axis, -(-a.shape[axis] // length))
  function made.needs(slab)
    return { span_of(a, slab, axis, length, slab.start[axis], slabs.last(slab, axis)) }
  end
  function made.compute(slab, given)
    local ends = {}
    for i, piece in ipairs(pieces_of(given[1], axis, length)) do
      local at = scan.backward and 0 or piece.shape[axis - 1] - 1
      ends[i] = core.copy(core.slice(scan.run(piece, axis - 1), axis - 1, at, at + 1))
    end
    return core.slice(core.concat(ends, axis - 1), axis - 1, nil, nil, slab.step[axis])
  end
  return graph.node(made)
end

local function in_pieces(a, axis, length, scan, like)
  local ends = lazy.remembered(ends_of_pieces(a, axis, length, scan, like))
  local carries = lazy.remembered(M.new(ends, axis, scan))
  local made = { shape = a.shape, dtype = like.dtype, calendar = like.calendar, inputs = { a, carries } }
  made.chunks, made.has_own_chunks = series.with(array.slab(a.shape).step, axis, length), true
  made.work = WORK_BYTES
  function made.needs(slab)
    local span = span_of(a, slab, axis, length, slab.start[axis] // length, slabs.last(slab, axis) // length)
    return { span, series.span(slab, axis, 0, carries.shape[axis]) }
  end
  function made.compute(slab, given)
    local first, results = slab.start[axis] // length, {}
    for i, piece in ipairs(pieces_of(given[1], axis, length)) do
      local before = first + i - 1 + (scan.backward and 1 or -1)
      results[i] = scan.run(piece, axis - 1)
      if before >= 0 and before < carries.shape[axis] then
        results[i] = scan.join(core.slice(given[2], axis - 1, before, before + 1), results[i])
      end
    end
    return array.part(core.concat(results, axis - 1), slabs.within(made.needs(slab)[1], slab))
  end
  return graph.node(made)
end

---@param a table a lazy array
---@param axis integer from 1
---@param scan table
---@return table
function M.new(a, axis, scan)
  local like = scan.run(array.blank(a, { 1 }), 0)
  local longest = math.max(array.budget // 16 // WORK_BYTES, 2)
  if a.shape[axis] > longest then
    return in_pieces(a, axis, longest, scan, like)
  end
  return series.whole({
    inputs = { a },
    lengths = { [axis] = a.shape[axis] },
    dtype = like.dtype,
    calendar = like.calendar,
    work = WORK_BYTES,
    compute = function(x)
      return scan.run(x, axis - 1)
    end,
  })
end

return M
