-- Polynomials through series by least squares, and the covariances of two arrays.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local fold = require("tshell.labelled.fold")
local graph = require("tshell.dataset.graph")
local lazy = require("tshell.dataset.lazy")
local long = require("tshell.labelled.long")
local series = require("tshell.labelled.series")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

-- From coefficients of powers of (x - middle) / reach to those of x. The columns rise in degree, and the rows fall.
local function to_plain_powers(degree, middle, reach)
  local rows = {}
  for power = degree, 0, -1 do
    local row, choices = {}, 1
    for scaled = 0, degree do
      row[scaled + 1] = scaled < power and 0.0 or choices * (-middle / reach) ^ (scaled - power) / reach ^ power
      if scaled >= power then
        choices = choices * (scaled + 1) / (scaled + 1 - power)
      end
    end
    table.insert(rows, row)
  end
  return core.tensor(rows, "float64", "cpu")
end

local function refuse_labels(degree)
  text.fail("a polynomial of degree %d needs %d different labels, and none may be missing", degree, degree + 1)
end

-- Polynomials that are orthonormal at the places, as columns; and the matrix from their coefficients to plain ones.
-- Powers of times since 1970 are too much alike to be fitted as they are.
local function basis_at(places, degree)
  if not places:isfinite():all() or ts.unique(places).size <= degree then
    refuse_labels(degree)
  end
  local middle = (places:max() + places:min()) / 2
  local reach = places:max() > middle and places:max() - middle or 1
  local powers = core.expand_dims((places - middle) / reach, -1) ^ ts.arange(degree + 1, { device = "cpu" })
  local basis, triangle = ts.linalg.qr(powers)
  return basis, to_plain_powers(degree, middle, reach):matmul(ts.linalg.inv(triangle))
end

-- For rows that have gaps, the basis is no longer orthonormal, so each has equations of its own.
local function past_gaps(rows, basis)
  local terms, missing = basis.shape[1], rows:isnan()
  local present = missing:logical_not():astype("float64")
  local products = core.reshape(basis[":,:,None"] * basis[":,None,:"], { -1, terms * terms })
  local matrices = core.reshape(present:matmul(products), { -1, terms, terms })
  local is_open = core.reshape(core.reduce.sum(present, -1, true):less(terms), { -1, 1, 1 })
  matrices = ts.where(is_open, ts.eye(terms, { dtype = "float64", device = "cpu" }), matrices)
  local solved = ts.linalg.solve(matrices, core.expand_dims(ts.where(missing, 0, rows):matmul(basis), -1))
  return core.squeeze(ts.where(is_open, ts.nan, solved), { -1 })
end

local function of_long_series(a, axis, places, degree, skips)
  local least, most, distinct = math.huge, -math.huge, core.zeros({ 0 }, "float64", "cpu")
  long.each_piece({ places }, array.slab(places.shape), function(_, x)
    if not x:isfinite():all() then
      refuse_labels(degree)
    elseif distinct.size <= degree then
      distinct = ts.unique(core.concat({ distinct, x }, 0))
    end
    least, most = math.min(least, x:min()), math.max(most, x:max())
  end)
  if distinct.size <= degree then
    refuse_labels(degree)
  end
  local middle = (most + least) / 2
  local reach = most > middle and most - middle or 1
  local scaled = series.map(places, function(x)
    return (x - middle) / reach
  end)
  local source = series.cast(series.as_floats(a), "float64")
  return long.polynomials(source, axis, scaled, to_plain_powers(degree, middle, reach), skips)
end

--- The coefficients for each series, from the highest degree down, in place of its entries.
---@param a table a lazy array
---@param axis integer
---@param places table a lazy vector of float64
---@param degree integer
---@param skips boolean
---@return table
function M.polynomials(a, axis, places, degree, skips)
  if series.is_long(a.shape[axis] * (48 + 8 * (degree + 1) * (degree + 4))) then
    return lazy.remembered(of_long_series(a, axis, places, degree, skips))
  end
  local basis, to_plain = basis_at(array.whole(places), degree)
  return lazy.remembered(series.whole({
    inputs = { series.as_floats(a) },
    lengths = { [axis] = degree + 1 },
    dtype = "float64",
    work = 40,
    compute = function(x)
      local turned = ts.moveaxis(x, axis - 1, -1)
      local rows = core.reshape(core.cast(turned, "float64"), { -1, a.shape[axis] })
      local found = rows:matmul(basis)
      local gappy = core.flatnonzero(found[":,0"]:isnan())
      if skips and gappy.size > 0 then
        found[gappy] = past_gaps(core.take(rows, gappy, 0), basis)
      end
      local shape = series.with(turned.shape:totable(), x.ndim, degree + 1)
      return ts.moveaxis(core.reshape(found:matmul(to_plain.T), shape), -1, axis - 1)
    end,
  }))
end

-- The `count` tensors that `terms` makes of the inputs', along a new first axis, so that one pass sums them all.
local function stacked(inputs, count, terms)
  local made = { shape = { count, table.unpack(inputs[1].shape) }, dtype = "float64", inputs = inputs, work = 16 }
  made.chunks = { count, table.unpack(series.chunks_of(inputs[1])) }
  function made.needs(slab)
    local needs = {}
    for place in ipairs(inputs) do
      needs[place] = array.along(slab, 1)
    end
    return needs
  end
  function made.compute(slab, given)
    local all <close> = ts.stack(terms(table.unpack(given)))
    return core.slice(all, 0, slab.start[1], slab.start[1] + slab.count[1] * slab.step[1], slab.step[1])
  end
  return graph.node(made)
end

local function pairs_present(x, y)
  local missing = x:isnan():logical_or(y:isnan())
  return { ts.where(missing, ts.nan, x), ts.where(missing, ts.nan, y) }
end

local function products_about_means(x, y, x_mean, y_mean)
  x, y = table.unpack(pairs_present(x - x_mean, y - y_mean))
  return { x * y, x * x, y * y, ts.where(x:isnan(), x, 1) }
end

local function planes_of(job, source, statistic)
  local own = { source = source, reduced = {}, statistic = statistic, options = {}, files = 0 }
  own.weights, own.places = job.weights, {}
  for axis in pairs(job.reduced) do
    own.reduced[axis + 1] = true
  end
  for axis, place in ipairs(job.places or {}) do
    own.places[axis] = place + 1
  end
  local all, planes = fold.new(own), {}
  for i = 1, source.shape[1] do
    planes[i] = lazy.slice(all, array.along(array.slab(all.shape), 1, i - 1, 1), { true })
  end
  return planes
end

--- Sums over the places where two arrays of float64 both have values, about their means there: of their product, of
--- each one's square, and of the weights. The reduced axes stay, with length 1.
---@param x table
---@param y table of the same shape
---@param job table `reduced`, and perhaps `weights` and their `places`, as fold.lua has them
---@return table[]
function M.co_moments(x, y, job)
  local means = planes_of(job, stacked({ x, y }, 2, pairs_present), "mean")
  for i, mean in ipairs(means) do
    local places = {}
    for axis in ipairs(x.shape) do
      places[#places + 1] = not job.reduced[axis] and axis or nil
    end
    means[i] = lazy.broadcast(series.without_axes(mean, job.reduced), places, x.shape)
  end
  return planes_of(job, stacked({ x, y, means[1], means[2] }, 4, products_about_means), "sum")
end

return M
