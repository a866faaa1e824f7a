-- A statistic of a lazy array, as a lazy array.
--
-- A job has the `source`; the set of `reduced` axes; the `statistic` and its `options`; and perhaps
-- `weights` with their `places`, and `groups`: an `axis`, the `codes` of its entries and their `count`.
-- `files` is the number of those that the source is read straight from. The result keeps the reduced axes,
-- with length 1.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local lazy = require("tshell.dataset.lazy")
local statistics = require("tshell.labelled.statistics")
local tally = require("tshell.labelled.tally")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local NAN, TALLY_BYTES = math.abs(0 / 0), 32

-- These give the same when they are applied to their own results for parts.
local COMBINES = { sum = true, prod = true, min = true, max = true, any = true, all = true }

-- Only a tally does these.
local function needs_tally(job)
  return job.weights and "weights" or job.options.min_count and "min_count"
end

-- Whether an integer result may be one that float64 does not hold.
local function may_round(job)
  local bits, terms = tonumber(job.source.dtype:match("int(%d+)$")), job.groups and job.groups.largest or 1
  for axis in pairs(job.reduced) do
    terms = terms * job.source.shape[axis]
  end
  return bits and COMBINES[job.statistic] and 2 ^ bits * (job.statistic == "sum" and terms or 1) > 2 ^ 53
end

-- Tallies are in float64. Their extreme of nothing is NaN, which no integer is.
local function can_tally(job)
  local dtype, kind = job.source.dtype, tally.KINDS[job.statistic]
  local rounds = may_round(job) and not needs_tally(job)
  local has_none = (kind == "min" or kind == "max") and not dtype:find("float") and array.size(job.source.shape) == 0
  return kind
    and not (rounds or has_none)
    and (dtype == "bool" or dtype:find("^u?int[136]%d$") or dtype:find("int8$") or dtype:find("^b?float%d%d$"))
end

local function axes_of(job)
  local axes = {}
  for axis in ipairs(job.source.shape) do
    axes[#axes + 1] = (job.reduced[axis] or job.groups and axis == job.groups.axis) and axis - 1 or nil
  end
  return axes
end

-- The slab of the source behind a slab of the result, and for each of its entries along the grouped axis
-- the place of its group in that slab, or -1.
local function behind(job, slab)
  local part, groups = array.along(slab, 1, slab.start[1], slab.count[1]), job.groups
  for axis in pairs(job.reduced) do
    part.start[axis], part.count[axis], part.step[axis] = 0, job.source.shape[axis], 1
  end
  if not groups then
    return part
  end
  local axis, shifted = groups.axis, groups.codes - slab.start[groups.axis]
  local inside = groups.codes:greater_equal(slab.start[axis]):logical_and((shifted % slab.step[axis]):equal(0))
  local codes =
    ts.where(inside:logical_and((shifted // slab.step[axis]):less(slab.count[axis])), shifted // slab.step[axis], -1)
  local used = core.flatnonzero(codes:greater_equal(0))
  part.start[axis], part.count[axis], part.step[axis] =
    used.size > 0 and used[0] or 0, used.size > 0 and used[-1] - used[0] + 1 or 0, 1
  return part, core.slice(codes, 0, part.start[axis], part.start[axis] + part.count[axis])
end

local function direct(job, source, part, axes)
  local apply, result = statistics[job.statistic], nil
  if not COMBINES[job.statistic] or array.size(part.count) == 0 then
    return apply(array.size(part.count) > 0 and source.read(part) or array.blank(source, part.count), axes, job.options)
  end
  local whole = setmetatable({ chunks = array.copy(part.count) }, { __index = source })
  for _, axis in ipairs(axes) do
    whole.chunks[axis + 1] = source.chunks and source.chunks[axis + 1] or 1
  end
  for block in array.parts(whole, part, array.width(source.dtype), nil, true) do
    local y = apply(source.read(block), axes, job.options)
    result = result and apply(core.concat({ result, y }, axes[1]), { axes[1] }, job.options) or y
  end
  return result
end

local function by_tensors(job, slab, dtype)
  local part, codes = behind(job, slab)
  if not codes then
    return direct(job, job.source, part, axes_of(job))
  end
  local results, axis = {}, job.groups.axis
  for code = 0, slab.count[axis] - 1 do
    local members = core.flatnonzero(codes:equal(code)) + part.start[axis]
    local own = array.along(part, axis, 0, members.size)
    results[code + 1] = members.size > 0
        and direct(job, lazy.take(job.source, axis, members), own, axes_of(job)):astype(dtype)
      or array.blank({ dtype = dtype, calendar = job.source.calendar }, array.along(slab, axis, 0, 1).count)
  end
  return core.concat(results, axis - 1)
end

local function dtype_of(job)
  local x = array.blank(job.source, { 1 })
  x = x.dtype == "datetime" and core.tensor({ "2000" }, "datetime", "cpu", x.calendar) or x
  x = job.weights and x * array.blank(job.weights, { 1 }) or x
  local dtype = statistics[job.statistic == "sum_of_weights" and "mean" or job.statistic](x, { 0 }, job.options).dtype
  local may_miss = job.options.min_count or job.groups and job.groups.empty
  return may_miss and not (dtype:find("float") or dtype:find("complex") or dtype == "datetime") and "float64" or dtype
end

-- A bin with nothing in it has a missing value.
local function without_empty(job, slab, y)
  local axis, shape = job.groups.axis, {}
  for i in ipairs(slab.count) do
    shape[i] = i == axis and -1 or 1
  end
  local empty = array.part(
    job.groups.empty,
    { start = { slab.start[axis] }, count = { slab.count[axis] }, step = { slab.step[axis] } }
  )
  return ts.where(core.reshape(empty, shape), y.dtype == "datetime" and "NaT" or NAN, y)
end

---@param job table
---@return table
function M.new(job)
  if needs_tally(job) and not can_tally(job) then
    text.fail("a %s of %s cannot take %s", job.statistic, job.source.dtype, needs_tally(job))
  end
  local shape, dtype, cost = array.copy(job.source.shape), dtype_of(job), array.width(job.source.dtype)
  for axis in pairs(job.reduced) do
    shape[axis], cost = 1, cost * math.max(job.source.shape[axis], 1)
  end
  if job.groups then
    shape[job.groups.axis], cost = job.groups.count, cost * job.groups.largest
  end
  local function read(slab)
    local y =
      core.cast(can_tally(job) and tally.of(job, slab.count, behind(job, slab)) or by_tensors(job, slab, dtype), dtype)
    return job.groups and job.groups.empty and without_empty(job, slab, y) or y
  end
  local result =
    { shape = shape, dtype = dtype, calendar = dtype == "datetime" and job.source.calendar or nil, read = read }
  cost = (can_tally(job) or COMBINES[job.statistic]) and TALLY_BYTES or 4 * cost
  result = lazy.in_blocks(result, cost, array.budget // 2)
  -- A lane without values has no position of its extreme, so only the lanes that are asked for are searched.
  if job.statistic ~= "argmin" and job.statistic ~= "argmax" then
    result = lazy.remembered(result)
  end
  return job.options.distributed and array.of_tensor(array.whole(result)) or result
end

return M
