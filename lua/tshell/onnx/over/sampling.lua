-- Samples for `m:quantize`, from labelled data of any size: tiles that are spread evenly over it.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local feed = require("tshell.onnx.over.feed")
local gaps = require("tshell.onnx.over.gaps")
local layouts = require("tshell.onnx.over.layout")
local naming = require("tshell.onnx.naming")
local requests = require("tshell.onnx.over.request")
local resolutions = require("tshell.onnx.over.resolutions")
local sample_steps = require("tshell.onnx.over.step_sampling")
local spread = require("tshell.onnx.over.spread")
local text = require("tshell.base.text")

-- The samples have about so many cells together, and a tile about so many.
local CELLS_IN_ALL, CELLS_IN_TILE = 1 << 21, 1 << 12
local LEAST_SAMPLES, MOST_SAMPLES = 32, 4096

-- Even a small scene gives so many tiles along each axis, which then overlap.
local LEAST_PLACES = 3

-- A tile is longer than the model's reach, so that most of its cells are like those inside the scene.
local function tile_length(layout, cut)
  local request = layout.request
  if request.declared[cut.dim] or not cut.is_exact then
    return layout.sizes[cut.dim]
  end
  local usual = math.max(math.floor(CELLS_IN_TILE ^ (1 / #layout.cuts)), cut.margin_length)
  usual = math.min(usual, cut.whole * 3 // 4 + 1)
  local wanted, period = layout:option("tile", cut.dim) or usual, cut.track.period
  local length = wanted + (cut.whole - wanted) % period
  while length < cut.whole and cut.track:objection(length) do
    length = length + period
  end
  return math.min(length, cut.whole)
end

-- For each dimension that the samples differ along: the `length` of one, and the `count` of its places.
local function axes_of(layout)
  local request, axes = layout.request, {}
  for _, dim in ipairs(request.others) do
    table.insert(axes, { dim = dim, length = 1, count = request.sizes[dim] })
  end
  for _, cut in ipairs(layout.cuts) do
    local length, whole = tile_length(layout, cut), request.sizes[cut.dim]
    local count = math.min(math.max(-(-whole // length), LEAST_PLACES), math.max(whole - length + 1, 1))
    table.insert(axes, { dim = cut.dim, length = length, count = count })
  end
  return axes
end

local function load_of(request, axes, number)
  local load = {}
  for i = #axes, 1, -1 do
    local axis = axes[i]
    local room = math.max(request.sizes[axis.dim] - axis.length, 0)
    local start = number % axis.count * room // math.max(axis.count - 1, 1)
    start = start - start % (request.coarsest[axis.dim] or 1)
    load[axis.dim] = { start = start, count = axis.length, step = 1 }
    number = number // axis.count
  end
  return load
end

-- The tensors of one sample, or nil if it is left out.
local function read_sample(request, load)
  local tensors = feed.read(request, load)
  if request.missing == "refuse" then
    gaps.refuse(request, load, tensors)
  end
  for i, x in ipairs(tensors) do
    if request.missing == "carry" and gaps.has_any(x) then
      return nil
    end
    tensors[i] = core.copy(x)
    gaps.fill(request, tensors[i])
    tensors[i] = feed.for_model(request, request.inputs[i], tensors[i])
  end
  return tensors
end

local function count_samples(request, axes, most)
  local total, cells = 1, 0
  for _, axis in ipairs(axes) do
    total = total * axis.count
  end
  for _, input in ipairs(request.inputs) do
    cells = cells + array.size(feed.counts(request, load_of(request, axes, 0), input.dims))
  end
  most = most or math.min(math.max(CELLS_IN_ALL // cells, LEAST_SAMPLES), MOST_SAMPLES)
  return math.min(most, total), total
end

local function read_samples(request, axes, most)
  local count, total = count_samples(request, axes, most)
  local columns = {}
  for _, number in ipairs(spread(count, total, 0)) do
    for place, x in ipairs(read_sample(request, load_of(request, axes, number)) or {}) do
      columns[place] = columns[place] or {}
      table.insert(columns[place], x)
    end
  end
  if not columns[1] then
    request:fail('every sample has a missing cell: give missing = "fill"')
  end
  local samples = {}
  for place, input in ipairs(request.inputs) do
    samples[input.name] = core.concat(columns[place], 0)
  end
  for name, x in pairs(request.constants) do
    samples[name] = core.broadcast_to(x, { #columns[1], x.shape:unpack() })
  end
  return samples
end

local function sample_tiles(m, data, asked, most)
  asked.pad = "edge" -- the tiles lie inside the data, so its own size need not suit the model
  local request = requests.new(m, data, asked)
  request.is_sampled = true
  local network = resolutions.network_for(request, m)
  return read_samples(request, axes_of(layouts.new(request, network, naming.of(m.outputs))), most)
end

--- The options of `m:quantize`, with tensors as its `calibration`.
---@param m table
---@param options table
---@return table
return function(m, options)
  if options.calibration == nil then
    text.fail("dims, along, tile, missing, fill and most_samples have no effect without calibration")
  end
  local asked = { dims = options.dims, tile = options.tile, missing = options.missing, fill = options.fill }
  local most = text.optional_count("most_samples", options.most_samples)
  local changed = {}
  for name, value in pairs(options) do
    changed[name] = value
  end
  if options.along then
    asked.along = options.along
    changed.calibration = sample_steps(requests.new(m, options.calibration, asked), most)
  else
    changed.calibration = sample_tiles(m, options.calibration, asked, most)
  end
  return changed
end
