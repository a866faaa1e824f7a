-- The derivatives of convolution, pooling and resizing.
--
-- Each cell of a window sees a strided slice of the padded input, with one element for each result. So these rules
-- loop over the cells, and work on such slices.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local op = common.op

local rules = {}

local GIVEN, SAME_LOWER = 0, 2

local function spatial(shape)
  return { table.unpack(shape, 3) }
end

-- The window of an operation that makes `counts` results from `lengths`. Its `after` is what the last window reaches
-- past the end, which is negative where some of the input is never seen.
local function window_of(settings, lengths, counts)
  local window = { size = settings.size, stride = settings.stride, dilation = settings.dilation }
  window.counts = counts
  window.before = {}
  window.after = {}
  window.reach = {}
  for i, length in ipairs(lengths) do
    window.reach[i] = (window.size[i] - 1) * window.dilation[i] + 1
    local total = (counts[i] - 1) * window.stride[i] + window.reach[i] - length
    if settings.padding == GIVEN then
      window.before[i] = settings.pads[i]
    elseif settings.padding == SAME_LOWER then
      window.before[i] = (math.max(total, 0) + 1) // 2
    else
      window.before[i] = math.max(total, 0) // 2
    end
    window.after[i] = total - window.before[i]
  end
  return window
end

-- The index of each cell's slice in (batch, spatial axes..., channels), in row-major order.
local function cell_keys(window)
  local keys = { ":" }
  for i, size in ipairs(window.size) do
    local longer = {}
    for _, key in ipairs(keys) do
      for cell = 0, size - 1 do
        local start = cell * window.dilation[i]
        local stop = start + (window.counts[i] - 1) * window.stride[i] + 1
        table.insert(longer, ("%s, %d:%d:%d"):format(key, start, stop, window.stride[i]))
      end
    end
    keys = longer
  end
  return keys
end

local function channels_last(x)
  return common.moveaxis(x, 1, -1)
end

local function channels_first(x)
  return common.moveaxis(x, -1, 1)
end

-- Pads a tensor whose channels are last. With a `sign` of -1 it takes that padding off.
local function padded(x, window, sign, value)
  local before, after, is_needed = { 0 }, { 0 }, false
  for i = 1, #window.size do
    before[i + 1] = sign * window.before[i]
    after[i + 1] = sign * window.after[i]
    is_needed = is_needed or before[i + 1] ~= 0 or after[i + 1] ~= 0
  end
  if not is_needed then
    return x
  end
  table.insert(before, 0)
  table.insert(after, 0)
  return core.pad(x, before, after, "constant", value)
end

local function weight_gradient(x, g, window, groups)
  local channels, filters = x.shape[1] // groups, g.shape[1] // groups
  local source = padded(channels_last(x), window, 1)
  local rows = core.reshape(channels_last(g), { -1, groups, filters })
  local cells = {}
  for i, key in ipairs(cell_keys(window)) do
    local seen = core.reshape(core.index(source, key), { -1, groups, channels })
    if channels == 1 and filters == 1 then
      cells[i] = core.reduce.sum(rows * seen, 0)
    else
      cells[i] = core.matmul(core.transpose(rows, { 1, 2, 0 }), core.transpose(seen, { 1, 0, 2 }))
    end
    cells[i] = core.reshape(cells[i], { 1, groups * filters, channels })
  end
  local gradient = core.transpose(core.concat(cells, 0), { 1, 2, 0 })
  return core.reshape(gradient, { groups * filters, channels, table.unpack(window.size) })
end

local function both_ends(window)
  return table.move(window.after, 1, #window.after, #window.before + 1, { table.unpack(window.before) })
end

local function bias_gradient(g)
  return core.reduce.sum(core.reshape(channels_last(g), { -1, g.shape[1] }), 0)
end

function rules.conv(step, x, weight)
  local parents, settings = step.parents, step.settings
  local lengths = spatial(layout.of(x).shape)
  if settings.relu then
    return nil
  end
  step:keep(weight, 1)
  step:keep(x, 2)
  return function(g)
    local window = window_of(settings, lengths, spatial(step.form.shape))
    local pads = both_ends(window)
    return parents[1] and core.conv_transpose(g, weight, window.stride, pads, window.dilation, settings.groups),
      parents[2] and weight_gradient(x, g, window, settings.groups),
      parents[3] and bias_gradient(g)
  end
end

function rules.conv_transpose(step, x, weight)
  local parents, settings = step.parents, step.settings
  local counts = spatial(layout.of(x).shape)
  step:keep(weight, 1)
  step:keep(x, 2)
  return function(g)
    local given = { size = settings.size, stride = settings.stride, dilation = settings.dilation }
    given.pads = settings.pads
    given.padding = GIVEN
    local window, of_x = window_of(given, spatial(step.form.shape), counts), nil
    if parents[1] then
      local whole = channels_first(padded(channels_last(g), window, 1))
      of_x = core.conv(whole, weight, nil, window.stride, 0, window.dilation, settings.groups)
    end
    return of_x, parents[2] and weight_gradient(g, x, window, settings.groups), parents[3] and bias_gradient(g)
  end
end

-- Adds `share(key)` to each cell's slice of the input's gradient. A tracer gets no writes to views.
local function spread(g, window, share)
  local shape = { g.shape[0] }
  for i, count in ipairs(window.counts) do
    shape[i + 1] = (count - 1) * window.stride[i] + window.reach[i]
  end
  table.insert(shape, g.shape[-1])
  local total = core.zeros(shape, g.dtype, g.device)
  for _, key in ipairs(cell_keys(window)) do
    if core.is_tracing() then
      local term = core.zeros(shape, g.dtype, g.device)
      term[key] = share(key)
      total = total + term
    else
      op.add_(core.index(total, key), share(key))
    end
  end
  return channels_first(padded(total, window, -1))
end

-- The first of a window's largest elements gets its gradient.
function rules.max_pool(step, x)
  local y = step.result
  step:keep(x)
  step:keep(y)
  step.fuses = true
  return function(g)
    local window = window_of(step.settings, spatial(step.parents[1].form.shape), spatial(step.form.shape))
    local source, largest = padded(channels_last(x), window, 1, 0 / 0), channels_last(y)
    local left = channels_last(g)
    return spread(left, window, function(key)
      local is_largest = op.equal(core.index(source, key), largest)
      local share = op.where(is_largest, left, 0)
      left = op.where(is_largest, 0, left)
      return share
    end)
  end
end

-- What each window's sum was divided by, as (spatial axes..., 1).
local function divisors(window, lengths, settings, like)
  local total = core.full({}, 1, "int64", like.device)
  for i, length in ipairs(lengths) do
    local first, past = 0, length
    if settings.count_padding then
      first = -window.before[i]
      past = length + (settings.padding == GIVEN and settings.pads[#lengths + i] or math.max(window.after[i], 0))
    end
    local starts = core.ramp(window.counts[i], -window.before[i], window.stride[i], "int64", like.device)
    local places = core.expand_dims(starts, 1) + core.ramp(window.size[i], 0, window.dilation[i], "int64", like.device)
    local counts = core.cast(op.logical_and(op.greater_equal(places, first), op.less(places, past)), "int64")
    total = core.expand_dims(total, -1) * core.reduce.sum(counts, 1)
  end
  return core.cast(core.expand_dims(op.maximum(total, 1), -1), like.dtype)
end

function rules.avg_pool(step)
  return function(g)
    local lengths = spatial(step.parents[1].form.shape)
    local window = window_of(step.settings, lengths, spatial(step.form.shape))
    local share = channels_last(g) / divisors(window, lengths, step.settings, g)
    return spread(share, window, function()
      return share
    end)
  end
end

local CROP = 6

-- Resizing is linear, and treats each axis by itself. So its matrix for an axis is the identity, resized.
function rules.resize(step)
  local settings, shape = step.settings, step.parents[1].form.shape
  if settings.grid == CROP then
    return nil, "it crops to a box"
  end
  return function(g)
    for i, from in ipairs(shape) do
      local to = step.form.shape[i]
      local scale = settings.scales and settings.scales[i] or to / from
      if to ~= from or scale ~= 1 then
        local places = common.positions(from, g)
        local identity = core.cast(op.equal(core.expand_dims(places, 1), places), g.dtype)
        local matrix = core.resize_rows(identity, to, scale, settings)
        g = common.moveaxis(core.matmul(common.moveaxis(g, i - 1, -1), matrix), -1, i - 1)
      end
    end
    return g
  end
end

return rules
