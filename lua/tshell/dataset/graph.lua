-- Lazy arrays that are computed from others, and how they are evaluated.
--
-- Such an array is a node of a graph. Besides what every lazy array has (see array.lua), it says:
--   inputs                 the arrays that it is computed from
--   needs(slab)            for each input, the slab of it that this one takes; nil where it takes none
--   compute(slab, given)   the tensor of that slab, from a tensor for each of those. It only looks at them, and
--                          may give a view of one
--   work                   the bytes that it uses meanwhile, for each element of its inputs or its result
--   is_view                it only relabels the cells of its one input
--   is_elementwise         it may be fused with its neighbours, as by ts.compile
--   has_own_chunks         any part of one of its chunks costs as much as the whole, also in what is made of it
--   calls_out              it runs a function or a model of the user's, so printing does not compute it
--   has_wide_margins       neighbouring chunks along the first axis need much of the same input
-- Any other array is a leaf, and is simply read.
--
-- A slab is evaluated in blocks. For each, a plan goes from the result down to the leaves, and gathers what is needed
-- of each array. Needs that overlap become one task, so a value that is used twice is computed once, and so is the
-- field beneath a stencil. Tasks run with the deepest operand first, and each tensor is freed after its last use. That
-- order is known beforehand, and with it the most that will be held at once. Blocks are made smaller until that fits
-- their share of the memory budget.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local passes = require("tshell.dataset.passes")
local slabs = require("tshell.dataset.slabs")

local M = {}

-- Larger blocks are no quicker.
local MOST_PEAK_BYTES = 64 << 20

-- A need is compared with only so many of an array's tasks, so that a loop over its rows stays linear.
local MOST_COMPARED = 8

-- Two needs become one task if that has less than this share of their cells.
local MERGED_SHARE = 0.9

-- Recording a step costs about as much as computing it for this many elements.
local FUSED_FROM = 4096

-- The task that will serve a need. `tasks` is the list of an array's, and also has them by the name of what they serve.
local function task_for(tasks, a, slab)
  local name = slabs.name(slab)
  if tasks[name] then
    return tasks[name]
  end
  for i = #tasks, math.max(#tasks - MOST_COMPARED + 1, 1), -1 do
    local task = tasks[i]
    local both = slabs.union(task.slab, slab)
    local size, own_size = array.size(both.count), array.size(task.slab.count)
    if size == own_size or size < MERGED_SHARE * (own_size + array.size(slab.count)) then
      task.slab = both
      tasks[name] = task
      return task
    end
  end
  tasks[name] = { array = a, slab = slab, uses = 0, sources = {} }
  table.insert(tasks, tasks[name])
  return tasks[name]
end

local function is_leaf(a, slab)
  if not a.compute or a.tensor or a.is_costly then
    return true
  end
  return array.regions[a] ~= nil and array.regions[a]:has_copy_for(slab)
end

local function is_deeper(one, other)
  return (one.array.depth or 0) > (other.array.depth or 0)
end

local function add_needs(task, tasks_of)
  local a = task.array
  task.needs, task.task_of = a.needs(task.slab), {}
  for place, input in ipairs(a.inputs) do
    if task.needs[place] then
      tasks_of[input] = tasks_of[input] or {}
      local source = task_for(tasks_of[input], input, task.needs[place])
      source.uses = source.uses + 1
      task.task_of[place] = source
      table.insert(task.sources, source)
    end
  end
  table.sort(task.sources, is_deeper)
end

local function sources_of(task)
  return task.sources
end

-- The tasks of a slab, in the order in which they run. `arrays` has the graph's, with the root last; and as keys, those
-- that are read apart. A task has its `array` and `slab`, and the number of its `uses`; and unless it is read,
-- its `needs` and the `task_of` each.
local function plan(arrays, slab)
  local root = arrays[#arrays]
  local tasks_of = { [root] = {} }
  local last = task_for(tasks_of[root], root, slab)
  add_needs(last, tasks_of)
  for i = #arrays - 1, 1, -1 do
    for _, task in ipairs(tasks_of[arrays[i]] or {}) do
      if not is_leaf(task.array, task.slab) and not arrays[task.array] then
        add_needs(task, tasks_of)
      end
    end
  end
  return passes.inputs_first(last, sources_of)
end

local function bytes_of(task)
  return array.bytes(task.array, task.slab.count)
end

local function peak_of(tasks)
  local live, peak, used = 0, 0, {}
  for _, task in ipairs(tasks) do
    local largest = array.size(task.slab.count)
    for _, source in ipairs(task.sources) do
      largest = math.max(largest, array.size(source.slab.count))
    end
    live = live + bytes_of(task)
    peak = math.max(peak, live + largest * (task.needs and task.array.work or 0))
    for _, source in ipairs(task.sources) do
      used[source] = (used[source] or 0) + 1
      if used[source] == source.uses then
        live = live - bytes_of(source)
      end
    end
  end
  return peak
end

-- The tensors of a run, each with the number of those that hold it. A task may give back the very tensor that it got.
local Holders = {}
Holders.__index = Holders

function Holders:hold(x, count)
  self[x] = (rawget(self, x) or 0) + count
  return x
end

function Holders:release(x)
  self[x] = self[x] - 1
  if self[x] == 0 then
    self[x] = nil
    x:free()
  end
end

local Recording = {}

function Recording:__close()
  core.record(self.was_on)
end

local function compute_fused(task, given)
  local _ <close> = setmetatable({ was_on = core.record(true) }, Recording)
  local y = task.array.compute(task.slab, given)
  if task.uses ~= 1 then
    core.compute(y)
  end
  return y
end

local function compute(task, holders)
  local given = {}
  for place, source in pairs(task.task_of) do
    local part = slabs.within(source.slab, task.needs[place])
    given[place] = source.value
    if array.size(part.count) < array.size(source.slab.count) then
      given[place] = array.part(source.value, part)
    end
    holders:hold(given[place], 1)
  end
  local y
  if task.array.is_elementwise and array.size(task.slab.count) >= FUSED_FROM then
    y = compute_fused(task, given)
  else
    y = task.array.compute(task.slab, given)
  end
  holders:hold(y, math.max(task.uses, 1))
  for place, source in pairs(task.task_of) do
    holders:release(given[place])
    holders:release(source.value)
  end
  return y
end

local function run(tasks)
  local holders = setmetatable({}, Holders)
  for _, task in ipairs(tasks) do
    if task.needs then
      task.value = compute(task, holders)
    elseif #task.slab.count == 0 then -- at rank 0, a look may give the array's own tensor
      task.value = holders:hold(array.read(task.array, task.slab), task.uses)
    else
      task.value = holders:hold(array.peek(task.array, task.slab), task.uses)
    end
  end
  local y = tasks[#tasks].value
  if core.is_alone(y) then
    return y
  end
  local _ <close> = y
  return core.copy(y)
end

-- A block in the middle, which has all the margins that any has.
local function middle_block(slab, lengths)
  local block = { start = {}, count = lengths, step = slab.step }
  for axis, length in ipairs(lengths) do
    block.start[axis] = slab.start[axis] + (slab.count[axis] - length) // 2 * slab.step[axis]
  end
  return block
end

-- Whole chunks, while there are several.
local function halved(length, chunk)
  if length > chunk then
    return -(-length // chunk) // 2 * chunk
  end
  return -(-length // 2)
end

local function allowance()
  return math.min(array.budget // 8, MOST_PEAK_BYTES)
end

-- The lengths of blocks that fit the budget. The axis that is halved is the one that saves the most for each cell that
-- is given up, and of nearly equal ones the first. Where a result takes whole series, no block is smaller than one.
local function block_lengths(arrays, slab)
  local a = arrays[#arrays]
  local lengths = array.block_lengths(a, slab, 8)
  local peak = peak_of(plan(arrays, middle_block(slab, lengths)))
  while peak > allowance() do
    local best
    for axis, length in ipairs(lengths) do
      if length > 1 then
        local trial = { lengths = array.copy(lengths) }
        trial.lengths[axis] = halved(length, math.max((a.chunks and a.chunks[axis] or 1) // slab.step[axis], 1))
        trial.peak = peak_of(plan(arrays, middle_block(slab, trial.lengths)))
        trial.for_each_cell = trial.peak / trial.lengths[axis] * length
        if trial.peak < 0.9 * peak and (not best or trial.for_each_cell < 0.98 * best.for_each_cell) then
          best = trial
        end
      end
    end
    if not best then
      break
    end
    lengths, peak = best.lengths, best.peak
  end
  return lengths, peak
end

-- A block may be small and still need much, as a running sum of yearly means needs all the days. Then the arrays that
-- make little of much are read apart, in blocks of their own. Tells whether there are any.
local function set_apart(arrays, tasks)
  local found = false
  for i = 1, #tasks - 1 do
    for _, source in ipairs(tasks[i].sources) do
      if bytes_of(source) > math.max(2 * bytes_of(tasks[i]), allowance() // 2) then
        arrays[tasks[i].array] = true
        found = true
      end
    end
  end
  return found
end

local function each_block(arrays, slab, visit)
  local a = arrays[#arrays]
  local lengths, peak = block_lengths(arrays, slab)
  if peak > array.budget // 4 and set_apart(arrays, plan(arrays, middle_block(slab, lengths))) then
    lengths = block_lengths(arrays, slab)
  end
  local _ <close> = passes.begin(a, slab)
  for part, at in array.parts_of(a, slab, lengths) do
    local x <close> = run(plan(arrays, part))
    visit(x, at)
  end
end

local function only_relabels(tasks)
  for _, task in ipairs(tasks) do
    if task.needs and not task.array.is_view then
      return false
    end
  end
  return true
end

local function read(a, slab)
  local _ <close> = core.on_host()
  local arrays = passes.inputs_first(a, passes.inputs_of)
  local tasks = plan(arrays, slab)
  if #slab.count == 0 or only_relabels(tasks) or peak_of(tasks) <= allowance() then
    return run(tasks)
  end
  local result = array.unfilled(a, slab.count)
  each_block(arrays, slab, function(x, at)
    result[array.key(array.slab(x.shape:totable(), at))] = x
  end)
  return result
end

--- Makes a lazy array of a table that has what the top of this file lists.
---@param a table
---@return table
function M.node(a)
  a.depth = 1
  for _, input in ipairs(a.inputs) do
    a.depth = math.max(a.depth, (input.depth or 0) + 1)
    a.has_own_chunks = a.has_own_chunks or input.has_own_chunks and not input.is_costly
  end
  function a.read(slab)
    return read(a, slab)
  end
  a.each = a.each
    or function(slab, visit)
      if array.size(slab.count) > 0 then
        each_block(passes.inputs_first(a, passes.inputs_of), slab, visit)
      end
    end
  return a
end

return M
