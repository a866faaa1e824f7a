-- One output of a stateful model as a lazy array. The model takes steps along a dimension, in order, from its default
-- states. A step is one entry of that dimension; or if it is one of the model's own axes, a piece of it.
--
-- A read has to start from the beginning, unless an earlier one has stopped before its place. So the streams of recent
-- reads are kept as cursors, each with the number of its `next` step, and reading in order takes each step once.
--
-- Inside, the array's axes are the other dimensions, then that of the steps, then the rest of the output's.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local feed = require("tshell.onnx.over.feed")
local gaps = require("tshell.onnx.over.gaps")
local lazy = require("tshell.dataset.lazy")
local networks = require("tshell.onnx.over.network")
local results = require("tshell.onnx.over.results")
local slabs = require("tshell.dataset.slabs")
local track = require("tshell.onnx.over.track")
local ts = require("tshell")

local M = {}

local MOST_CURSORS, USUAL_BATCH, LOAD_BYTES = 64, 64, 8 << 20

local Sequence = {}
Sequence.__index = Sequence

function Sequence:new_stream(batch)
  return self.model:stream():enable_statefulness(batch)
end

function Sequence:step(stream, inputs)
  for name, x in pairs(self.request.constants) do
    inputs[name] = x
  end
  local y = networks.results_of(function()
    return stream:run(inputs, { outputs = { self.name } })
  end)[self.name]
  if not core.is_tensor(y) then
    self.request:fail("'%s' is no tensor, so it cannot be a variable", self.name)
  end
  return y
end

function Sequence:run_blank(sizes, batch)
  local inputs = {}
  for _, input in ipairs(self.request.inputs) do
    inputs[input.name] = core.zeros(networks.input_shape(input, sizes, batch), input.dtype, "cpu")
  end
  return self:step(self:new_stream(batch), inputs)
end

-- The one axis of the result that differs at other sizes or in another batch, and its length there.
function Sequence:probe(sizes, batch)
  local done, y = core.try(self.run_blank, self, sizes, batch)
  local axes = done and results.differing_axes(self.shape, y.shape:totable())
  if axes and #axes == 1 then
    return axes[1], y.shape[axes[1] - 1]
  end
end

function Sequence:choose_piece()
  local request, along = self.request, self.along
  local piece = request:length_for("tile", along, { along }) or request.declared[along]
  if not piece then
    request:fail("say how many entries of '%s' a step takes, with tile", along)
  end
  return piece
end

function Sequence:find_time_axis(sizes)
  local along, piece = self.along, self.piece
  if not self.request.declared[along] then
    local axis, length = self:probe(track.resized(sizes, along, 2 * piece), self.least_batch)
    return length == 2 * (self.shape[axis] or 0) and axis or nil
  end
  local dims = self.request.inputs[1].dims
  for i, dim in ipairs(#self.shape == #dims + 1 and dims or {}) do
    if dim == along and self.shape[i + 1] == piece then
      return i + 1
    end
  end
end

function Sequence:measure()
  local request, along = self.request, self.along
  local port = request.model.inputs[request.inputs[1].name]
  local fixed = port.shape and math.type(port.shape[0]) and port.shape[0] or nil
  local sizes = self.is_axis and track.resized(request.sizes, along, self.piece) or request.sizes
  for dim, length in pairs(request.declared) do
    if sizes[dim] ~= length then
      request:refuse_shapes("a step must have %d along '%s'", length, dim)
    end
  end
  self.least_batch = fixed or 1
  local y = self:run_blank(sizes, self.least_batch)
  self.shape = y.shape:totable()
  self.dtype = y.dtype
  self.batch_axis = not fixed and self:probe(sizes, 2) or nil
  self.batch = self.batch_axis and (math.tointeger(request.options.batch) or USUAL_BATCH) or self.least_batch
  if (request.options.batch or self.batch) ~= self.batch then
    request:fail("batch cannot be %d: its runs must have %d", request.options.batch, self.batch)
  elseif not self.batch_axis and self.shape[1] == self.least_batch then
    self.batch_axis = 1
  elseif not self.batch_axis and self.least_batch > 1 then
    request:fail("'%s' has the shape %s, which does not start with the batch", self.name, y.shape)
  end
  self.time_axis = self.is_axis and self:find_time_axis(sizes) or nil
  self.cells_in_step = self.time_axis and self.shape[self.time_axis] or 1
end

-- A last piece that is short is run as it is, if the model gives a cell for each of its entries.
function Sequence:count_cells()
  local request, along = self.request, self.along
  local length = request.sizes[along]
  self.takes_short_piece = not request.declared[along] and self.cells_in_step == self.piece and not request.options.pad
  if length % self.piece ~= 0 and not self.takes_short_piece and not request.options.pad then
    local message = "'%s' has %d entries, which are not whole steps of %d: select fewer, or give pad"
    request:fail(message, along, length, self.piece)
  end
  return -(-length * self.cells_in_step // self.piece)
end

-- A step's result as (batch, cells of the step, the rest).
function Sequence:arranged(y)
  local order, shape = {}, { 1, 1 }
  for place, axis in ipairs({ self.batch_axis or false, self.time_axis or false }) do
    if axis then
      table.insert(order, axis - 1)
      shape[place] = y.shape[axis - 1]
    end
  end
  for _, axis in ipairs(self.rest_axes) do
    table.insert(order, axis - 1)
    table.insert(shape, self.shape[axis])
  end
  if y.ndim ~= #self.shape or y.size ~= array.size(shape) then
    self.request:fail("the shape of '%s' changes from step to step, so it cannot be a variable", self.name)
  end
  return core.reshape(core.transpose(y, order), shape)
end

-- A mask keeps the dimensions that the result has cell for cell. What is carried stays in the states for good.
function Sequence:marked(y, cursor, masks)
  for input, mask in pairs(masks) do
    local shape, places = { mask.shape[0] }, { 1 }
    for axis, dim in ipairs(input.dims) do
      local place = self.request.missing == "mask" and self.kept_axes[dim]
      if place then
        table.insert(shape, mask.shape[axis])
        table.insert(places, place)
      else
        mask = core.reduce.any(mask, axis, true)
      end
    end
    mask = lazy.spread(core.reshape(mask, shape), places, y.ndim)
    if self.request.missing == "carry" then
      cursor.spoilt = cursor.spoilt and cursor.spoilt:logical_or(mask) or mask
    else
      y = ts.where(mask, 0 / 0, core.cast(y, self.array.dtype))
    end
  end
  if cursor.spoilt then
    return ts.where(cursor.spoilt, 0 / 0, core.cast(y, self.array.dtype))
  end
  return y
end

-- Takes a group of samples one step further.
function Sequence:advance(cursor, load, tensors, number, samples)
  local request, inputs, masks, piece_of = self.request, {}, {}, {}
  if self.is_axis then
    local cells, start = load[self.along], number * self.piece
    local length = math.min(self.piece, cells.start + cells.count - start)
    piece_of[self.along] = { start = start, length = length, from = start, to = start + length - 1 }
  end
  for i, input in ipairs(request.inputs) do
    local x = tensors[i]
    if not self.is_axis then
      x = core.index(x, { ":", number - load[self.along].start })
    end
    inputs[input.name] = feed.window(input, x, load, piece_of, samples)
    if request.missing ~= "refuse" then
      masks[input] = gaps.fill(request, inputs[input.name])
    end
    inputs[input.name] = feed.in_dtype(request, input, inputs[input.name])
  end
  local y = self:arranged(self:step(cursor.stream, inputs))
  return gaps.are_marked(request) and self:marked(y, cursor, masks) or y
end

-- The samples are read without the dimension of the steps, which is then an axis of each input.
function Sequence:read_steps(load, first, count)
  local cells = { start = first * self.piece, count = count * self.piece, step = 1 }
  if self.takes_short_piece then
    cells.count = math.min(cells.count, self.request.sizes[self.along] - cells.start)
  end
  load[self.along] = cells
  local tensors = feed.read(self.by_sample, load)
  if self.request.missing == "refuse" then
    gaps.refuse(self.by_sample, load, tensors)
  end
  return tensors
end

-- It is taken out while it is in use, so that a read that fails leaves none half-way.
function Sequence:take_cursors(key, first_step, samples)
  for i, kept in ipairs(self.cursors) do
    if kept.key == key and kept.next <= first_step then
      return table.remove(self.cursors, i)
    end
  end
  local cursors = { key = key, next = 0 }
  for start = 0, samples - 1, self.batch do
    local group = { start = start, count = math.min(self.batch, samples - start) }
    group.batch = math.max(group.count, self.least_batch)
    table.insert(cursors, { samples = group, stream = self:new_stream(group.batch) })
  end
  return cursors
end

function Sequence:keep_cursors(cursors)
  table.insert(self.cursors, 1, cursors)
  self.cursors[MOST_CURSORS + 1] = nil
end

-- Puts the wanted cells of a step's result into `into`, which is (samples, wanted cells, the rest).
function Sequence:collect(into, y, samples, wanted, number)
  local origin = number * self.cells_in_step
  local at, count = slabs.overlap(wanted, 1, origin, origin + y.shape[1])
  if count > 0 then
    local first, step = wanted.start[1] + at * wanted.step[1] - origin, wanted.step[1]
    local given = { start = { 0, first }, count = { samples.count, count }, step = { 1, step } }
    into[array.key(array.slab(given.count, { samples.start, at }))] = array.part(y, given)
  end
end

function Sequence:read(slab)
  local _ <close> = core.on_host()
  local others, load = self.by_sample.others, {}
  for axis, dim in ipairs(others) do
    load[dim] = { start = slab.start[axis], count = slab.count[axis], step = slab.step[axis] }
  end
  local samples = array.size(feed.counts(self.request, load, others))
  local wanted = lazy.slab_on(slab, { #others + 1 })
  local last_step = slabs.last(wanted, 1) // self.cells_in_step
  local key = slabs.name(lazy.slab_on(slab, self.other_axes))
  local cursors = self:take_cursors(key, wanted.start[1] // self.cells_in_step, samples)
  local rest = lazy.picked(self.shape, self.rest_axes)
  local into = array.unfilled(self.array, { samples, wanted.count[1], table.unpack(rest) })
  local steps_in_load = math.max(math.floor(math.min(LOAD_BYTES, array.budget // 16) / (samples * self.step_bytes)), 1)
  for first = cursors.next, last_step, steps_in_load do
    local count = math.min(steps_in_load, last_step + 1 - first)
    local tensors = self:read_steps(load, first, count)
    for _, cursor in ipairs(cursors) do
      for number = first, first + count - 1 do
        self:collect(into, self:advance(cursor, load, tensors, number, cursor.samples), cursor.samples, wanted, number)
      end
    end
  end
  cursors.next = last_step + 1
  self:keep_cursors(cursors)
  local shape, part = { table.unpack(slab.count, 1, #others + 1) }, array.slab(slab.count)
  for axis = #others + 2, #slab.count do
    shape[axis] = rest[axis - #others - 1]
    part.start[axis] = slab.start[axis]
    part.step[axis] = slab.step[axis]
  end
  return core.copy(array.part(core.reshape(into, shape), part))
end

-- The request as feed.lua is to see it: the steps are the first axis of each input, and no samples.
function Sequence:without_steps()
  local request = self.request
  if self.is_axis then
    return request
  end
  local changed = setmetatable({ others = {}, inputs = {} }, { __index = request })
  changed.dims = { self.along, table.unpack(request.dims) }
  for _, dim in ipairs(request.others) do
    if dim ~= self.along then
      table.insert(changed.others, dim)
    end
  end
  for i, input in ipairs(request.inputs) do
    changed.inputs[i] = { name = input.name, spec = input.spec, dims = { self.along, table.unpack(input.dims) } }
  end
  return changed
end

-- Gives the array with its axes as layout.lua has them, and its places.
function Sequence:finished()
  local request, others = self.request, #self.by_sample.others
  local order, places, own = {}, {}, {}
  for _, dim in ipairs(request.others) do
    table.insert(order, self.axis_of[dim])
  end
  if self.is_axis and not self.time_axis then
    table.insert(own, others + 1)
  end
  local rest = 0
  for axis in ipairs(self.shape) do
    if axis == self.time_axis then
      table.insert(own, others + 1)
    elseif axis ~= self.batch_axis then
      rest = rest + 1
      table.insert(own, others + 1 + rest)
    end
  end
  for axis, inner in ipairs(own) do
    table.insert(order, inner)
    if inner == others + 1 then
      local place = { axis = axis, length = self.array.shape[inner] }
      place.down, place.up = track.fraction(self.piece, self.cells_in_step)
      place.offset = (place.down / place.up - 1) / 2
      places[self.along] = place
    end
    for dim, kept in pairs(self.kept_axes) do
      if dim ~= self.along and kept + others - 1 == inner then
        places[dim] = { axis = axis, length = request.sizes[dim], down = 1, up = 1, offset = 0 }
      end
    end
  end
  return lazy.transpose(self.array, order), places
end

-- The dimensions that the result has at the same place and with the same length, as axes of what `arranged` gives.
function Sequence:find_kept_axes()
  local dims, kept = self.request.inputs[1].dims, {}
  if self.time_axis and self.cells_in_step == self.piece then
    kept[self.along] = 2
  end
  for i, axis in ipairs(self.batch_axis == 1 and #self.shape == #dims + 1 and self.rest_axes or {}) do
    local dim = dims[axis - 1]
    if dim ~= self.along and self.shape[axis] == self.request.sizes[dim] then
      kept[dim] = i + 2
    end
  end
  return kept
end

-- A chunk is a batch of samples, and as many whole steps as make some megabytes.
function Sequence:choose_chunks()
  local chunks, steps_axis, room = array.copy(self.array.shape), #self.other_axes + 1, self.batch
  for axis = steps_axis - 1, 1, -1 do
    chunks[axis] = math.max(math.min(chunks[axis], room), 1)
    room = room // chunks[axis]
  end
  chunks[steps_axis] = self.cells_in_step
  local steps = math.floor(math.min(LOAD_BYTES, array.budget // 16) / math.max(array.bytes(self.array, chunks), 1))
  chunks[steps_axis] = math.max(math.min(steps * self.cells_in_step, self.array.shape[steps_axis]), self.cells_in_step)
  return chunks
end

--- The lazy array of one output, and its places.
---@param request table
---@param name string
---@return table
---@return table
function M.array(request, name)
  local along = request.options.along
  local self = { request = request, model = request.model, name = name, along = along, cursors = {}, piece = 1 }
  setmetatable(self, Sequence)
  for _, dim in ipairs(request.dims) do
    self.is_axis = self.is_axis or dim == along
  end
  if self.is_axis then
    self.piece = self:choose_piece()
  end
  self.by_sample = self:without_steps()
  self:measure()
  self.rest_axes = {}
  for axis in ipairs(self.shape) do
    if axis ~= self.batch_axis and axis ~= self.time_axis then
      table.insert(self.rest_axes, axis)
    end
  end
  self.kept_axes = self:find_kept_axes()
  self.step_bytes = 0
  for _, input in ipairs(request.inputs) do
    local step = { [along] = { count = self.piece } }
    self.step_bytes = self.step_bytes + array.bytes(input.spec.array, feed.counts(request, step, input.dims))
  end
  local others = self.by_sample.others
  local shape = feed.counts(request, {}, others)
  self.other_axes = {}
  self.axis_of = { [along] = #others + 1 }
  for axis, dim in ipairs(others) do
    self.other_axes[axis] = axis
    self.axis_of[dim] = axis
  end
  table.insert(shape, self:count_cells())
  for _, axis in ipairs(self.rest_axes) do
    table.insert(shape, self.shape[axis])
  end
  self.array = { shape = shape, dtype = gaps.dtype_of(request, self), has_own_chunks = true, calls_out = true }
  self.array.chunks = self:choose_chunks()
  function self.array.read(slab)
    return self:read(slab)
  end
  return self:finished()
end

return M
