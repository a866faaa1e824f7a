-- One output of a model as a lazy array, whose axes are the other dimensions and then the output's own.
--
-- A slab is computed in blocks of a few tiles. The input of a block is read at once, so that the tiles share the chunks
-- beneath their margins, and that of the next block is read by a thread in the meantime. A block has:
--   cells    by dimension, those that are wanted along the cuts
--   pieces   for each cut, the runs that give them: see cuts.lua
--   load     what those runs take: see feed.lua
--   shape    that of its result, with the samples on the first axis, and whole along the axes that are not cut
local ahead = require("tshell.dataset.ahead")
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local cuts = require("tshell.onnx.over.cuts")
local feed = require("tshell.onnx.over.feed")
local gaps = require("tshell.onnx.over.gaps")
local lazy = require("tshell.dataset.lazy")
local passes = require("tshell.dataset.passes")
local slabs = require("tshell.dataset.slabs")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local MOST_BLOCK_BYTES = 32 << 20

-- A chunk of the result has about so many cells along its cuts, even if the tiles are small.
local LEAST_CHUNK_CELLS = 1 << 16

-- A blended block computes again the tiles that it shares with its neighbours, so it has several.
local BLENDED_TILES_IN_CHUNK = 4

-- If reading a block goes through so many times its cells, a pass keeps a copy of the source's chunks.
local MOST_WASTE = 8

local Output = {}
Output.__index = Output

local function cells_on(slab, axis)
  return { start = slab.start[axis], count = slab.count[axis], step = slab.step[axis] }
end

function Output:block_for(slab)
  local others = self.request.others
  local block = { slab = slab, cells = {}, pieces = {}, load = {}, shape = { 1, table.unpack(self.own_shape) } }
  for axis, dim in ipairs(others) do
    block.load[dim] = cells_on(slab, axis)
    block.shape[1] = block.shape[1] * slab.count[axis]
  end
  for i, cut in ipairs(self.layout.cuts) do
    local place = self.result.places[cut.dim]
    local cells = cells_on(slab, #others + place.axis)
    local from, to = math.maxinteger, 0
    block.pieces[i] = cut:pieces(self.result.name, place, cells)
    for _, piece in ipairs(block.pieces[i]) do
      from = math.min(from, piece.from)
      to = math.max(to, piece.to)
    end
    block.cells[cut.dim] = cells
    block.load[cut.dim] = { start = from, count = to - from + 1, step = 1 }
    block.shape[place.axis + 1] = cells.count
  end
  return block
end

-- A view of what a run gave, with the batch first and an axis for each of the output's.
function Output:arranged(y, batch, piece_of)
  local result, shape = self.result, { batch, table.unpack(self.own_shape) }
  for dim, piece in pairs(piece_of) do
    local place = result.places[dim]
    shape[place.axis + 1] = place.in_window or self.layout.cut_of[dim].track:length_of(result.name, piece.length)
  end
  if not core.is_tensor(y) or y.size ~= array.size(shape) then
    self.request:fail("the shape of '%s' depends on the data, so it cannot be a variable", result.name)
  end
  if (result.batch_axis or 1) == 1 then
    return core.reshape(y, shape)
  end
  local turned <close> = y:moveaxis(result.batch_axis - 1, 0)
  return core.reshape(turned, shape)
end

-- Where a run's wanted cells are in what it gave, and in the block's result.
function Output:slabs_of(block, piece_of, samples)
  local given = array.along(array.slab(block.shape), 1, 0, samples.count)
  local target = array.along(given, 1, samples.start, samples.count)
  for dim, piece in pairs(piece_of) do
    local axis = self.result.places[dim].axis + 1
    given = array.along(given, axis, piece.first - piece.origin, piece.count)
    given.step[axis] = block.cells[dim].step
    target = array.along(target, axis, piece.at, piece.count)
  end
  return given, target
end

function Output:weighted(y, piece_of, dtype)
  for _, cut in ipairs(self.layout.cuts) do
    local weights, axis = piece_of[cut.dim].weights, self.result.places[cut.dim].axis + 1
    if weights then
      local before <close> = y
      y = before * lazy.spread(core.cast(weights, dtype), { axis }, y.ndim)
    end
  end
  return y
end

function Output:run(block, tensors, piece_of, samples, into)
  local request, inputs, masks = self.request, {}, {}
  for i, input in ipairs(request.inputs) do
    inputs[input.name] = feed.window(input, tensors[i], block.load, piece_of, samples)
    if request.missing ~= "refuse" then
      masks[input] = gaps.fill(request, inputs[input.name])
    end
    inputs[input.name] = feed.in_dtype(request, input, inputs[input.name])
  end
  local y = self.layout.network:run(inputs, self.layout.outputs)[self.result.name]
  local arranged <close> = self:arranged(y, samples.batch, piece_of)
  y:free()
  local given, target = self:slabs_of(block, piece_of, samples)
  local kept = array.part(arranged, given)
  for _, input in ipairs(request.inputs) do
    inputs[input.name]:free()
    if masks[input] and gaps.are_marked(request) then
      local mask = core.slice(masks[input], 0, 0, samples.count)
      local before <close> = kept
      local spoilt = gaps.spoilt(self.layout, self.result, input, mask, block, piece_of)
      kept = ts.where(spoilt, 0 / 0, core.cast(before, into.dtype))
    end
  end
  if self.is_blended then
    local share <close> = self:weighted(kept, piece_of, into.dtype)
    local so_far <close> = array.part(into, target)
    kept = so_far + share
  end
  into[array.key(target)] = kept
  kept:free()
end

-- The block's result with the array's axes, and only the wanted cells of those that are not cut.
function Output:finished(block, into)
  local others, shape = #self.request.others, array.copy(block.slab.count)
  local wanted = array.slab(shape)
  for axis = others + 1, #shape do
    if not self.is_cut[axis] then
      shape[axis] = self.own_shape[axis - others]
      wanted.start[axis] = block.slab.start[axis]
      wanted.step[axis] = block.slab.step[axis]
    end
  end
  local _ <close> = into
  local whole = core.reshape(into, shape)
  if whole.size == array.size(wanted.count) and whole.dtype == self.array.dtype then
    return whole
  end
  local _ <close> = whole
  return core.tensor(array.part(whole, wanted), self.array.dtype, "cpu")
end

function Output:compute(block, tensors, reading)
  local layout = self.layout
  if self.request.missing == "refuse" then
    gaps.refuse(self.request, block.load, tensors)
  end
  local into
  if self.is_blended then
    into = array.blank({ dtype = self.array.dtype == "float64" and "float64" or "float32" }, block.shape)
  else
    into = array.unfilled(self.array, block.shape)
  end
  for start = 0, block.shape[1] - 1, layout.batch do
    local samples = { start = start, count = math.min(layout.batch, block.shape[1] - start) }
    samples.batch = layout.network.fixed_batch or samples.count
    for pieces in cuts.combinations(block.pieces) do
      local piece_of = {}
      for i, cut in ipairs(layout.cuts) do
        piece_of[cut.dim] = pieces[i]
      end
      self:run(block, tensors, piece_of, samples, into)
      if reading then
        reading.readers:advance()
      end
    end
  end
  for _, x in ipairs(tensors) do
    x:free()
  end
  return self:finished(block, into)
end

local Reading = {}
Reading.__index = Reading

function Reading:__close()
  local _ <close> = self.readers
  self.readers = nil
end

-- Starts to read the input of a slab, or gives nil.
function Output:read_ahead(slab, row)
  if not slab or self.goes_across_chunks or not self.request.files[1] or not ahead.is_possible() then
    return nil
  end
  local reading = setmetatable({ block = self:block_for(slab), name = slabs.name(slab) }, Reading)
  reading.readers = ahead.start(1, function(_, send)
    send(feed.read(self.request, reading.block.load, row))
  end)
  reading.readers:advance()
  return reading
end

-- The block of a slab, and its input, which may have been read ahead. That reading ends.
function Output:take(slab, reading, row)
  do
    local _ <close> = reading
    local is_foreseen = reading and reading.readers and reading.name == slabs.name(slab)
    local tensors = is_foreseen and reading.readers:receive(1)
    if tensors then
      return reading.block, tensors
    end
  end
  local block = self:block_for(slab)
  return block, feed.read(self.request, block.load, row)
end

-- Blocks follow one another along the last axis that is cut: see feed.lua.
function Output:new_row()
  local last
  for _, cut in ipairs(self.layout.cuts) do
    if not last or self.result.places[cut.dim].axis > self.result.places[last.dim].axis then
      last = cut
    end
  end
  if last and not self.goes_across_chunks then
    return { dim = last.dim, shared = last.margin_length or last.tile, left_over = {} }
  end
end

-- A pass goes through its region in row-major order, so the slab that it will ask for next can be foreseen.
local function slab_after(region, slab)
  region.lengths = region.lengths or array.copy(slab.count)
  local after = array.slab(slab.count, slab.start)
  for axis = #slab.count, 1, -1 do
    local first, past = region.slab.start[axis], slabs.last(region.slab, axis) + 1
    if slab.step[axis] ~= 1 then
      return nil
    end
    region.lengths[axis] = math.max(region.lengths[axis], slab.count[axis])
    local start = slab.start[axis] + slab.count[axis]
    if start < past then
      return array.along(after, axis, start, math.min(region.lengths[axis], past - start))
    end
    after = array.along(after, axis, first, math.min(region.lengths[axis], past - first))
  end
end

function Output:parts(slab)
  local spacing = 1
  for axis in pairs(self.is_cut) do
    spacing = spacing * slab.step[axis]
  end
  local bytes = math.min(array.budget // 16, MOST_BLOCK_BYTES) // spacing
  return array.parts(self.array, slab, self.cost, bytes, true)
end

-- What is being read ahead belongs to the pass, if there is one, and otherwise to this one read.
local Alone = {}

function Alone:__close()
  local _ <close> = self.read_ahead
end

function Output:each(slab, visit)
  local region = array.regions[self.array]
  local alone <close> = setmetatable({}, Alone)
  local holder = region and slabs.within(region.slab, slab) and region or alone
  local next_part = self:parts(slab)
  local part, at = next_part()
  while part do
    local following, following_at = next_part()
    local foreseen = following
    if not following and holder == region then
      local after = slab_after(region, slab)
      foreseen = after and self:parts(after)()
    end
    holder.row = holder.row or foreseen and self:new_row()
    local block, tensors = self:take(part, holder.read_ahead, holder.row)
    holder.read_ahead = self:read_ahead(foreseen, holder.row)
    visit(self:compute(block, tensors, holder.read_ahead), at)
    part, at = following, following_at
  end
end

function Output:read(slab)
  local _ <close> = core.on_host()
  local result
  self:each(slab, function(y, at)
    if y.size == array.size(slab.count) then
      result = y
    else
      result = result or array.unfilled(self.array, slab.count)
      result[array.key(array.slab(y.shape:totable(), at))] = y
      y:free()
    end
  end)
  return result
end

-- The other dimensions keep the source's chunks, as far as a block can hold them.
function Output:choose_chunks()
  local request, layout, chunks = self.request, self.layout, array.copy(self.array.shape)
  local most = math.min(array.budget // 16, MOST_BLOCK_BYTES)
  for axis, dim in ipairs(request.others) do
    local spec = request.inputs[1].spec
    local own = variable.axis_of(spec, dim)
    chunks[axis] = own and spec.array.chunks and spec.array.chunks[own] or 1
  end
  for _, cut in ipairs(layout.cuts) do
    local place = self.result.places[cut.dim]
    local length = cut:cells_in_tile(place) * (place.is_blended and BLENDED_TILES_IN_CHUNK or 1)
    while (length * place.down / place.up) ^ #layout.cuts < math.min(LEAST_CHUNK_CELLS, most // 64) do
      length = 2 * length
    end
    chunks[#request.others + place.axis] = length
  end
  for axis, length in ipairs(self.array.shape) do
    chunks[axis] = math.max(math.min(chunks[axis], length), 1)
  end
  for axis = 1, #request.others do
    local share = math.min(most / (array.size(chunks) * self.cost), 1)
    chunks[axis] = math.max(math.floor(chunks[axis] * share), 1)
  end
  return chunks
end

-- The bytes of input and of result that a block holds for each element of the result.
function Output:cost_of_element()
  local bytes = array.bytes(self.array, { 1 })
  for _, input in ipairs(self.request.inputs) do
    local cells = array.size(feed.counts(self.request, {}, input.dims))
    bytes = bytes + array.bytes(input.spec.array, { cells }) / math.max(array.size(self.own_shape), 1)
  end
  return math.ceil(bytes)
end

-- For passes.lua: the slabs of the inputs that lie in chunks of many blocks, as maps that are one chunk each do.
function Output:let_passes_copy()
  local a, wasteful = self.array, {}
  local load = self:block_for(self:parts(array.slab(a.shape))()).load
  a.inputs = {}
  for i, input in ipairs(self.request.inputs) do
    local source, slab = input.spec.array, feed.slab_of(input, load)
    a.inputs[i] = source
    if source.chunks and array.size(slabs.cover(slab, source.chunks).count) > MOST_WASTE * array.size(slab.count) then
      wasteful[i] = input
      self.goes_across_chunks = true
    end
  end
  function a.needs(slab)
    local needs = {}
    for i, input in pairs(wasteful) do
      needs[i] = slabs.clip(feed.slab_of(input, self:block_for(slab).load), array.slab(input.spec.array.shape))
    end
    return needs
  end
end

--- The lazy array of a layout's one result.
---@param layout table
---@param result table
---@return table
function M.array(layout, result)
  local request = layout.request
  local self = setmetatable({ layout = layout, request = request, result = result, is_cut = {} }, Output)
  self.own_shape = array.copy(result.shape)
  if result.batch_axis then
    table.remove(self.own_shape, result.batch_axis)
  end
  for _, cut in ipairs(layout.cuts) do
    local place = result.places[cut.dim]
    self.own_shape[place.axis] = place.length
    self.is_cut[#request.others + place.axis] = true
    self.is_blended = self.is_blended or place.is_blended
  end
  local shape = feed.counts(request, {}, request.others)
  table.move(self.own_shape, 1, #self.own_shape, #shape + 1, shape)
  local a = { shape = shape, dtype = gaps.dtype_of(request, result), has_own_chunks = true, calls_out = true }
  self.array = a
  self.cost = self:cost_of_element()
  a.chunks = self:choose_chunks()
  function a.read(slab)
    local _ <close> = self.goes_across_chunks and passes.begin(a, slab) or nil
    return self:read(slab)
  end
  function a.each(slab, visit)
    local _ <close> = core.on_host()
    local _ <close> = self.goes_across_chunks and passes.begin(a, slab) or nil
    self:each(slab, function(y, at)
      local _ <close> = y
      visit(y, at)
    end)
  end
  if array.size(shape) > 0 then
    self:let_passes_copy()
  end
  return a
end

return M
