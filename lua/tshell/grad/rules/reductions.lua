-- The derivatives of reductions and running totals.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local pieces = require("tshell.grad.pieces")
local op, reduce = common.op, core.reduce

local rules = {}

-- The input's shape with 1 on the reduced axes, and how many elements go into each result.
local function kept_shape(step)
  local form, axes = step.parents[1].form, step.settings.axes
  local shape, count = { table.unpack(form.shape) }, 1
  for i = 1, axes and #axes or form.rank do
    local place = axes and axes[i] % form.rank + 1 or i
    count = count * shape[place]
    shape[place] = 1
  end
  return shape, count
end

local function spread(step, g)
  return core.broadcast_to(core.reshape(g, (kept_shape(step))), step.parents[1].form.shape)
end

function rules.sum(step)
  return function(g)
    return spread(step, g)
  end
end

function rules.mean(step)
  return function(g)
    return spread(step, g / select(2, kept_shape(step)))
  end
end

function rules.nansum(step, x)
  step:keep(x)
  return function(g)
    return op.where(op.isnan(x), 0, spread(step, g))
  end
end

-- A norm or a deviation is the root of such a sum, and at 0 the root's slope is infinite. Theirs is taken as 0 there.
local function without_pole(g, y)
  return op.where(op.logical_and(op.equal(y, 0), op.logical_not(op.isfinite(g))), 0, g)
end

function rules.sum_squares(step, x)
  local y = step.result
  step:keep(x)
  step:keep(y)
  return function(g)
    return x * core.reshape(without_pole(g, y) * 2, (kept_shape(step)))
  end
end

function rules.variance(step, x)
  local y = step.result
  step:keep(x)
  step:keep(y)
  return function(g)
    local shape, count = kept_shape(step)
    local scale = without_pole(g, y) * 2 / math.max(count - step.settings.correction, 0)
    return (x - core.mean(x, step.settings.axes, true)) * core.reshape(scale, shape)
  end
end

-- Equal extremes share the gradient.
function rules.max(step, x)
  local y = step.result
  step:keep(x)
  step:keep(y)
  return function(g)
    local shape = kept_shape(step)
    local extreme = core.reshape(y, shape)
    local is_extreme = op.logical_or(op.equal(x, extreme), op.logical_and(op.isnan(x), op.isnan(extreme)))
    local marks = core.cast(is_extreme, g.dtype)
    return op.where(is_extreme, core.reshape(g, shape) / reduce.sum(marks, step.settings.axes, true), 0)
  end
end

rules.min = rules.max
rules.nanmax = rules.max
rules.nanmin = rules.max

local function flipped(x, axis)
  return core.slice(x, axis, nil, nil, -1)
end

-- `x` moved along an axis, towards its end for a positive count.
local function shifted(x, axis, count, fill)
  local before, after = {}, {}
  for i = 1, x.ndim do
    before[i] = 0
    after[i] = 0
  end
  before[axis + 1] = count
  after[axis + 1] = -count
  return core.pad(x, before, after, "constant", fill)
end

local function product_of_earlier(x, axis)
  return core.scan.prod(shifted(x, axis, 1, 1), axis)
end

-- For each element, the product of the others. Dividing would fail at a zero.
local function product_of_others(x, axes)
  local reduced, places = common.axes(x, axes), {}
  for i = 1, #reduced do
    places[i] = x.ndim - #reduced + i - 1
  end
  local rows = common.gather_axes(x, axes)
  local last = rows.ndim - 1
  local others = product_of_earlier(rows, last) * flipped(product_of_earlier(flipped(rows, last), last), last)
  return common.moveaxis(core.reshape(others, common.moveaxis(x, reduced, places).shape), places, reduced)
end

local function over_numbers(x, gradient_of)
  local is_missing = op.isnan(x)
  return op.where(is_missing, 0, gradient_of(op.where(is_missing, 1, x)))
end

local function product_rule(step, x, skips_nan, gradient_of)
  step:keep(x)
  step.is_holomorphic = true
  return function(g)
    if x.size == 0 then
      return core.zeros(x.shape, g.dtype, g.device)
    elseif skips_nan then
      return over_numbers(x, function(numbers)
        return gradient_of(g, numbers)
      end)
    end
    return gradient_of(g, x)
  end
end

function rules.prod(step, x)
  return product_rule(step, x, step.name == "nanprod", function(g, numbers)
    return spread(step, g) * product_of_others(numbers, step.settings.axes)
  end)
end

rules.nanprod = rules.prod

-- The recurrence `s[i] = g[i] + x[i + 1] * s[i + 1]`, solved for spans that double.
local function running_product_gradient(g, x, axis)
  local factors, span = shifted(x, axis, -1, 0), 1
  while span < x.shape[axis] do
    g = g + factors * shifted(g, axis, -span, 0)
    factors = factors * shifted(factors, axis, -span, 0)
    span = span * 2
  end
  return g * product_of_earlier(x, axis)
end

function rules.scan(step, x)
  local axis, reduction, y = step.settings.axis % step.form.rank, step.settings.reduction, step.result
  local function sum_of_later(g)
    return flipped(core.scan.sum(flipped(g, axis), axis), axis)
  end
  if reduction == "sum" then
    return sum_of_later
  elseif reduction:find("prod") then
    return product_rule(step, x, reduction == "nanprod", function(g, numbers)
      return running_product_gradient(g, numbers, axis)
    end)
  end
  step:keep(x)
  if reduction == "nansum" then
    return function(g)
      return op.where(op.isnan(x), 0, sum_of_later(g))
    end
  elseif not reduction:find("max") and not reduction:find("min") then
    return nil
  end
  step:keep(y)
  return function(g)
    local places = common.positions(x.shape[axis], g)
    for _ = axis + 2, x.ndim do
      places = core.expand_dims(places, -1)
    end
    local sources = core.scan.max(op.where(op.equal(x, y), places, 0), axis)
    return pieces.along_axis(sources, axis, g)
  end
end

return rules
