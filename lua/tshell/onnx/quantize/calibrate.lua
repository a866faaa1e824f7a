-- What a model's inner values are like over the samples. Each pass holds one batch, whatever their number.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local BINS = 2048

-- Calls `action(name, x)` for each of the values in each batch.
local function each_value(m, samples, names, action)
  for inputs in samples:each() do
    local results = calls.run_aside(m, inputs, names)
    for _, name in ipairs(names) do
      local x <close> = results[name]
      if x.size > 0 then
        action(name, core.to(x, "cpu"))
      end
    end
  end
end

local function refuse_nonfinite(m, name)
  text.fail("%s: on these samples '%s' holds NaN or an infinity: m:find_nonfinite tells why", m.path, name)
end

local function extremes(m, samples, names)
  local ranges = {}
  for _, name in ipairs(names) do
    ranges[name] = { least = 0.0, most = 0.0 }
  end
  each_value(m, samples, names, function(name, x)
    local range, least, most = ranges[name], x:min(), x:max()
    if not (least > -math.huge and most < math.huge) then
      refuse_nonfinite(m, name)
    end
    range.least = math.min(range.least, least)
    range.most = math.max(range.most, most)
  end)
  return ranges
end

-- Each gives how many bins of magnitudes to keep.
local KEPT_BINS = {}

function KEPT_BINS.percentile(range, percentile)
  local below = range.counts:cumsum()
  return below:less(below[-1] * percentile / 100):sum() + 1
end

function KEPT_BINS.entropy(range)
  return core.least_divergent_bins(range.counts, range.least < 0 and 128 or 256)
end

--- The `least` and the `most` that each value is to be quantised between. They take in 0.
---@param m table
---@param samples table
---@param names string[]
---@param method string "minmax", "percentile" or "entropy"
---@param percentile? number
---@return table
function M.ranges(m, samples, names, method, percentile)
  local ranges = extremes(m, samples, names)
  if method == "minmax" then
    return ranges
  end
  for _, range in pairs(ranges) do
    range.top = math.max(-range.least, range.most, 1e-30)
    range.counts = core.zeros(BINS, "int64", "cpu")
  end
  each_value(m, samples, names, function(name, x)
    core.count_magnitudes(x, ranges[name].top, ranges[name].counts)
  end)
  for _, range in pairs(ranges) do
    local bound = range.top * KEPT_BINS[method](range, percentile) / BINS
    range.least = math.max(range.least, -bound)
    range.most = math.min(range.most, bound)
    range.counts = nil
  end
  return ranges
end

--- For each value, the sum of the squares of each feature on its last axis.
---@param m table
---@param samples table
---@param names string[]
---@return table
function M.energies(m, samples, names)
  local sums = {}
  each_value(m, samples, names, function(name, x)
    local sum = core.reduce.sum_squares(core.reshape(core.cast(x, "float32"), { -1, x.shape[-1] }), 0)
    if not sum:isfinite():all() then
      refuse_nonfinite(m, name)
    end
    sums[name] = sums[name] and sums[name] + sum or sum
  end)
  return sums
end

return M
