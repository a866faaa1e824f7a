-- `find_nonfinite` and `compare` over labelled data.
--
-- They go through it in runs: sample by sample, and in each sample window by window, as over/layout.lua cuts it. The
-- margins of an exact window are not what the whole array would give, so each value is first cropped to the cells that
-- the window's tile needs.
local array = require("tshell.dataset.array")
local compare = require("tshell.onnx.debug.compare")
local core = require("tshell.core")
local cuts = require("tshell.onnx.over.cuts")
local feed = require("tshell.onnx.over.feed")
local gaps = require("tshell.onnx.over.gaps")
local graphs = require("tshell.onnx.look.graphs")
local layouts = require("tshell.onnx.over.layout")
local naming = require("tshell.onnx.naming")
local networks = require("tshell.onnx.over.network")
local nonfinite = require("tshell.onnx.debug.nonfinite")
local passes = require("tshell.dataset.passes")
local private = require("tshell.onnx.private")
local requests = require("tshell.onnx.over.request")
local text = require("tshell.base.text")
local track = require("tshell.onnx.over.track")
local ts = require("tshell")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local Tour = {}
Tour.__index = Tour

local function new_layout(request, m)
  local network = networks.new(m, request.inputs, request.constants)
  return layouts.new(request, network, naming.of(m.outputs))
end

-- Neighbouring windows need some of the same cells. Each of those is left to the first.
local function share_out(pieces)
  local next_of = {}
  for _, piece in ipairs(pieces) do
    piece.own = {}
    for name, cells in pairs(piece.needs) do
      local first = math.max(cells.first, next_of[name] or 0)
      if first <= cells.last then
        piece.own[name] = { first = first, last = cells.last }
        next_of[name] = cells.last + 1
      end
    end
  end
end

local function new_tour(layout)
  local self = setmetatable({ layout = layout, request = layout.request, windows = {}, tracks = {} }, Tour)
  self.batch = layout.batch
  for i, cut in ipairs(layout.cuts) do
    self.windows[i] = cut:windows(layout.outputs)
    if cut.is_exact then
      share_out(self.windows[i])
    end
    if self.windows[i][2] then
      self.batch = 1 -- so that an earlier sample is done with before a later one
    end
  end
  for _, dim in ipairs(self.request.dims) do
    self.tracks[dim] = track.new(layout.network, layout.outputs, layout.sizes, dim)
  end
  return self
end

--- Calls visit(run) on each until that gives something. A run has its `load`, its `piece_of` each cut dimension, and
--- the `start` and `count` of its samples in that load.
function Tour:each(visit)
  local request, layout = self.request, self.layout
  local source = request.inputs[1].spec.array
  local _ <close> = not layout.cuts[1] and passes.begin(source, array.slab(source.shape)) or nil
  for slab in array.blocks(feed.counts(request, {}, request.others), 1, nil, self.batch, "checking") do
    for pieces in cuts.combinations(self.windows) do
      local run = { load = {}, piece_of = {}, start = 0, count = array.size(slab.count) }
      for axis, dim in ipairs(request.others) do
        run.load[dim] = { start = slab.start[axis], count = slab.count[axis], step = 1 }
      end
      for i, cut in ipairs(layout.cuts) do
        run.piece_of[cut.dim] = pieces[i]
        run.load[cut.dim] = { start = pieces[i].start, count = pieces[i].length, step = 1 }
      end
      local found = visit(run)
      if found then
        return found
      end
    end
  end
  return nil
end

function Tour:inputs(run)
  local inputs, tensors = {}, feed.read(self.request, run.load)
  local samples = { start = run.start, count = run.count, batch = self.layout.network.fixed_batch or run.count }
  for i, input in ipairs(self.request.inputs) do
    inputs[input.name] = feed.window(input, tensors[i], run.load, {}, samples)
    tensors[i]:free()
    if self.request.missing == "fill" then
      gaps.fill(self.request, inputs[input.name])
    end
    inputs[input.name] = feed.in_dtype(self.request, input, inputs[input.name])
  end
  return inputs
end

--- The cells of a value that the run "needs", or that are its "own"; nil if there are none.
function Tour:crop(run, name, x, which)
  for dim, piece in pairs(run.piece_of) do
    local grid = piece.needs and self.tracks[dim].grids[name]
    if grid and core.is_tensor(x) then
      local cells, origin = piece[which][name], piece.start * grid.up // grid.down
      x = cells and core.slice(x, grid.axis - 1, cells.first - origin, cells.last + 1 - origin) or nil
    end
  end
  return x
end

--- The first sample of a run for which test(run) holds, as a run of its own. It must hold for the whole run.
local function first_sample(run, test)
  while run.count > 1 do
    local half = { load = run.load, piece_of = run.piece_of, start = run.start, count = run.count // 2 }
    if not test(half) then
      half.start = run.start + half.count
      half.count = run.count - half.count
    end
    run = half
  end
  return run
end

--- Where a cell of a cropped value lies in the data, by dimension. Without a cell, the middle of the window.
function Tour:positions(run, which, name, index)
  local positions = feed.positions_of(self.request, run.load, run.start)
  for dim, followed in pairs(self.tracks) do
    local grid, piece = index and followed.grids[name], run.piece_of[dim]
    local position = piece and piece.start + piece.length // 2
    if grid and (self.layout.spatial[dim] or not followed.obstacles[name]) then
      local stride, first = grid.down / grid.up, piece and piece.start or 0
      if piece and piece.needs then
        first = piece[which][name].first * stride
      end
      position = math.floor(first + index[grid.axis] * stride + followed:offset_of(name) + 0.5)
    end
    positions[dim] = position and math.max(math.min(position, self.request.sizes[dim] - 1), 0)
  end
  return positions
end

function Tour:labels(positions)
  local labels = {}
  for dim, position in pairs(positions) do
    labels[dim] = self.request:label(dim, position)
  end
  return labels
end

-- Gives a finding or a report its place, and a debugger that stands after the node.
function Tour:annotate(found, m, run, positions, stand)
  found.index = positions
  found.at = self:labels(positions)
  found.place = next(positions) and self.request:describe_place(positions) or nil
  found.sample = self:inputs(run)
  function found.debug(_, options)
    local d = m:debug(found.sample, text.check_options(options, { "quiet" }))
    stand(d)
    d:clear_breaks()
    return d
  end
end

local function cropped_place(tour, run, at)
  local cropped = setmetatable({ inputs = {}, outputs = {} }, { __index = at })
  for i, name in ipairs(graphs.reads(at.node)) do
    cropped.inputs[i] = tour:crop(run, name, at.inputs[i], "needs")
  end
  for i, name in ipairs(at.node.outputs) do
    cropped.outputs[i] = tour:crop(run, name, at.outputs[i], "needs")
  end
  return cropped
end

local function first_nonfinite(x)
  local mask = walk.is_float(x) and x.size > 0 and core.to(x, "cpu"):isfinite():logical_not()
  return mask and ts.any(mask) and gaps.first_true(mask) or nil
end

-- An operand that is already at fault tells the place better than a result into which that has spread.
local function culprit(tour, at, found)
  local names, tensors = { table.unpack(at.node.inputs) }, { table.unpack(at.inputs, 1, #at.node.inputs) }
  for i, name in ipairs(at.node.outputs) do
    if name == found.output then
      table.insert(names, name)
      tensors[#names] = at.outputs[i]
    end
  end
  for i, name in ipairs(names) do
    local is_followed = false
    for _, followed in pairs(tour.tracks) do
      is_followed = is_followed or followed.grids[name] ~= nil
    end
    local index = is_followed and first_nonfinite(tensors[i])
    if index then
      return name, index
    end
  end
end

local function find_in(tour, run)
  return walk.inspect(tour.layout.network.model, tour:inputs(run), {
    enters = function()
      return true
    end,
    after = function(_, at)
      local cropped = cropped_place(tour, run, at)
      local found = nonfinite.judge(cropped)
      if found then
        coroutine.yield({ finding = found, positions = tour:positions(run, "needs", culprit(tour, cropped, found)) })
      end
    end,
  })
end

---@param m table
---@param data any
---@param options table
---@return table?
function M.find_nonfinite(m, data, options)
  local _ <close> = core.on_host()
  local tour = new_tour(new_layout(requests.new(m, data, options), m))
  return tour:each(function(run)
    if not find_in(tour, run) then
      return nil
    end
    local sample = first_sample(run, function(part)
      return find_in(tour, part)
    end)
    local outcome = find_in(tour, sample) or find_in(tour, run)
    local found = outcome.finding
    tour:annotate(found, tour.layout.network.model, sample, outcome.positions, function(d)
      d:break_at_nonfinite()
      repeat
        local has_stopped = d:continue()
      until not has_stopped or d.finding.node == found.node
    end)
    return found
  end)
end

-- The windows must suit both models.
local function wider(layout, other)
  for _, dim in ipairs(other.spatial) do
    local ours, theirs = layout.cut_of[dim], other.cut_of[dim]
    if ours and ours.is_exact and (not theirs or not theirs.is_exact or theirs.margin_length > ours.margin_length) then
      return other
    end
  end
  return layout
end

local Comparison = {}
Comparison.__index = Comparison

function Comparison:each_pair(run, visit)
  local tour = self.tour
  compare.each_pair(self.ours, self.theirs, tour:inputs(run), function(node, name, x, y)
    if x.shape == y.shape then
      x = tour:crop(run, name, x, "own")
      y = tour:crop(run, name, y, "own")
    end
    if x then
      visit(node, name, x, y)
    end
  end)
end

-- A row's records are the runs in which its error was larger than ever before. The first run in which it is over any
-- limit is among them, and the limit is known only at the end.
function Comparison:add(run)
  self.runs = self.runs + 1
  self:each_pair(run, function(node, name, x, y)
    local row, absolute = self.tally:add(node, name, x, y)
    local records = self.records[row] or {}
    self.records[row] = records
    if absolute > (records[1] and records[#records].absolute or 0) then
      table.insert(records, { absolute = absolute, run = run, number = self.runs })
    end
  end)
end

-- In a run, the first value whose error reaches its bound, and its worst cell. `bounds` are by name.
function Comparison:first_over(run, bounds)
  local found
  self:each_pair(run, function(_, name, x, y)
    if found or not bounds[name] or x.size == 0 then
      return
    elseif x.shape ~= y.shape or x.dtype == "string" or y.dtype == "string" then
      found = (x.shape ~= y.shape or not ts.array_equal(x, y)) and { name = name } or nil
    else
      local errors = compare.errors(x, y)
      local worst = core.flatten(errors):max()
      found = worst > bounds[name] and { name = name, index = gaps.first_true(errors:equal(worst)) } or nil
    end
  end)
  return found
end

function Comparison:locate(run, bounds)
  local sample = first_sample(run, function(part)
    return self:first_over(part, bounds)
  end)
  local found = self:first_over(sample, bounds) or self:first_over(run, bounds)
  return found.name, sample, self.tour:positions(sample, "own", found.name, found.index)
end

function Comparison:add_first(report)
  local earliest, bounds = nil, {}
  for _, row in ipairs(report.rows) do
    bounds[row.value] = row.differs and self.tally:limit(row) or nil
    for _, record in ipairs(row.differs and self.records[row] or {}) do
      if record.absolute > bounds[row.value] and (not earliest or record.number < earliest.number) then
        earliest = record
      end
    end
  end
  if not earliest then
    return
  end
  local name, sample, positions = self:locate(earliest.run, bounds)
  report.first = self.tally.row_of[name]
  self.tour:annotate(report, self.ours, sample, positions, function(d)
    d:break_at({ output = name }, { after = true })
    d:continue()
  end)
  report.first.at = report.at
end

---@param m table
---@param other any
---@param data any
---@param options table
---@return table
function M.compare(m, other, data, options)
  local _ <close> = core.on_host()
  other = type(other) == "string" and ts.open(other) or other
  if not private.is_model(other) then
    text.fail("over labelled data, the other side must be a model, not %s", core.type_phrase(other))
  end
  local self = setmetatable({ tally = compare.tally(options), records = {}, runs = 0 }, Comparison)
  local request = requests.new(m, data, options)
  for _, port in ipairs(other.inputs) do
    if not m.inputs[port.name] then
      request:fail("the other model has an input '%s', and this one has none", port.name)
    end
  end
  local ours, theirs = new_layout(request, m), new_layout(request, other)
  self.ours = ours.network.model
  self.theirs = theirs.network.model
  self.tour = new_tour(wider(ours, theirs))
  self.tour.batch = math.min(self.tour.batch, ours.batch, theirs.batch)
  self.tour:each(function(run)
    self:add(run)
  end)
  local report = self.tally:report(m)
  self:add_first(report)
  return report
end

return M
