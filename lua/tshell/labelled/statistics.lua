-- The statistics, on tensors. Each gets the tensor, a list of axes from 0, and the options.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

--- Where it is NaN, NaT or an empty string.
---@param x Tensor
---@return Tensor
function M.is_missing(x)
  return x.dtype == "string" and x:equal("") or x:not_equal(x)
end

local function skips(x, options)
  return options.skipna ~= false and (x.dtype:find("float") or x.dtype:find("complex") or x.dtype == "datetime")
end

-- Axes are kept, so that a result stays a tensor.
local function plain(name, more)
  return function(x, axes, options)
    local given = { axis = axes, keepdims = true, [more or "keepdims"] = not more or options[more] }
    return ts[(skips(x, options) and "nan" or "") .. name](x, given)
  end
end

M.sum, M.prod, M.min, M.max = plain("sum"), plain("prod"), plain("min"), plain("max")
M.var, M.std = plain("var", "ddof"), plain("std", "ddof")

function M.any(x, axes)
  return core.reduce.any(x, axes, true)
end

function M.all(x, axes)
  return core.reduce.all(x, axes, true)
end

function M.count(x, axes)
  return core.reduce.count_nonzero(M.is_missing(x):logical_not(), axes, true)
end

-- Times are averaged as the seconds after the first of them.
local function also_of_times(average)
  return function(x, axes, options)
    if x.dtype ~= "datetime" then
      return average(x, axes, options)
    end
    local first = core.reduce.nanmin(x, axes, true)
    return first + average(x - first, axes, options)
  end
end

M.mean, M.median = also_of_times(plain("mean")), also_of_times(plain("median"))

-- Along the one axis of groups. Where all are missing, so is the result.
local function at_one_end(is_last)
  return function(x, axes, options)
    local axis = axes[1]
    local edge = is_last and x.shape[axis] - 1 or 0
    if options.skipna == false then
      return core.copy(core.slice(x, axis, edge, edge + 1))
    end
    local nearest = core.series_nearest_true(M.is_missing(x):logical_not(), axis, not is_last)
    return core.take_along_axis(x, core.slice(nearest, axis, edge, edge + 1):maximum(0), axis)
  end
end

M.first = at_one_end(false)
M.last = at_one_end(true)

local TAKES_ANYTHING = { count = true, first = true, last = true }
local TAKES_TIMES = { min = true, max = true, mean = true, median = true }

--- Whether values of a dtype have such a statistic.
---@param dtype string
---@param statistic string
---@return boolean
function M.applies(dtype, statistic)
  if dtype == "datetime" and TAKES_TIMES[statistic] then
    return true
  end
  return TAKES_ANYTHING[statistic] or dtype ~= "string" and dtype ~= "datetime"
end

function M.quantile(x, axes, options)
  return (skips(x, options) and ts.nanquantile or ts.quantile)(
    x:astype("float64"),
    options.q,
    axes,
    true,
    options.method
  )
end

--- A series without values has no position of its extreme.
---@param name string
function M.refuse_all_missing(name)
  require("tshell.base.text").fail("%s: somewhere all the values are missing: select the rest, or use fillna", name)
end

for _, name in ipairs({ "argmin", "argmax" }) do
  M[name] = function(x, axes, options)
    local rows, shape = require("tshell.tensor.common").gather_axes(x, axes, true)
    if skips(x, options) and rows.size > 0 and M.is_missing(rows):all(-1, { keepdims = true }):any() then
      M.refuse_all_missing(name)
    end
    return core.reshape(ts[(skips(x, options) and "nan" or "") .. name](rows, -1, true), shape)
  end
end

return M
