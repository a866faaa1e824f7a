-- The derivatives of softmax and of the normalising layers.
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local op, sum = require("tshell.tensor.common").op, core.reduce.sum

local rules = {}

-- A reduction over short rows is quicker after a chain of elementwise operations than as a part of it.
local function computed(x)
  core.compute(x)
  return x
end

function rules.softmax(step)
  local y = step.result
  step:keep(y)
  step.fuses = true
  return function(g)
    return y * (g - sum(computed(g * y), step.settings.axis, true))
  end
end

function rules.log_softmax(step)
  local y = step.result
  step:keep(y)
  step.fuses = true
  return function(g)
    return g - op.exp(y) * sum(g, step.settings.axis, true)
  end
end

local function axes_from(first, rank)
  local axes = {}
  for axis = first, rank - 1 do
    table.insert(axes, axis)
  end
  return axes
end

-- Half precision is too coarse for the differences below.
local function widened(x)
  if x.dtype:find("16") then
    return core.cast(x, "float32")
  end
  return x
end

-- `x` standardised over its last axes, and a function from the gradient of that to the gradient of `x`.
local function standardise(x, first_axis, epsilon, centres)
  local axes = axes_from(first_axis, x.ndim)
  x = widened(x)
  if centres then
    x = computed(x - core.mean(x, axes, true))
  end
  local scale = op.rsqrt(core.mean(computed(x * x), axes, true) + epsilon)
  local standard = computed(x * scale)
  return standard, function(g)
    local along = standard * core.mean(computed(computed(g) * standard), axes, true)
    if centres then
      along = along + core.mean(g, axes, true)
    end
    return (g - along) * scale
  end
end

local function weighted(g, weight)
  if weight then
    return g * weight
  end
  return g
end

function rules.layer_norm(step, x, weight)
  local parents, settings = step.parents, step.settings
  step:keep(x, 1, 2)
  step:keep(weight, 1)
  step.fuses = true
  return function(g)
    if not parents[1] and not parents[2] then
      return false, false, g
    end
    local standard, back = standardise(x, settings.axis % x.ndim, settings.epsilon, step.name == "layer_norm")
    local of_weight = parents[2] and layout.fit(g * standard, parents[2].form)
    return parents[1] and back(weighted(g, weight)), of_weight, g
  end
end

rules.rms_norm = rules.layer_norm

-- A vector with a value for each channel, shaped to meet (batch, channels, ...).
local function on_channels(vector, rank)
  local shape = { -1 }
  for i = 2, rank - 1 do
    shape[i] = 1
  end
  return core.reshape(vector, shape)
end

local function sum_by_channel(x)
  local axes = axes_from(2, x.ndim)
  table.insert(axes, 1, 0)
  return sum(x, axes)
end

function rules.group_norm(step, x, weight)
  local parents, form = step.parents, step.form
  step:keep(x)
  step:keep(weight, 1)
  step.fuses = true
  return function(g)
    local batch, count = form.shape[1], step.settings.groups
    local groups = { batch, count, form.size // math.max(batch, 1) // count }
    local standard, back = standardise(core.reshape(x, groups), 2, step.settings.epsilon, true)
    local of_x
    if parents[1] then
      local of_standard = weighted(g, weight and on_channels(weight, form.rank))
      of_x = core.reshape(back(core.reshape(of_standard, groups)), form.shape)
    end
    return of_x, parents[2] and sum_by_channel(g * core.reshape(standard, form.shape)), parents[3] and sum_by_channel(g)
  end
end

function rules.batch_norm(step, x, mean, variance, weight)
  local parents, rank = step.parents, step.form.rank
  step:keep(x, 3, 4)
  step:keep(mean, 3, 4)
  step:keep(variance)
  step:keep(weight)
  step.fuses = true
  return function(g)
    local scale = op.rsqrt(variance + step.settings.epsilon)
    local gain = weighted(scale, weight)
    local total = (parents[2] or parents[5]) and sum_by_channel(g)
    local along = (parents[3] or parents[4]) and sum_by_channel(g * (x - on_channels(mean, rank)))
    return parents[1] and g * on_channels(gain, rank),
      parents[2] and -total * gain,
      parents[3] and along * gain * scale * scale * -0.5,
      parents[4] and along * scale,
      total
  end
end

return rules
