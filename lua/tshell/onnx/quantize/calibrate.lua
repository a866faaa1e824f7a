-- What a model's inner values are like over the samples. Each pass holds one batch, whatever their number.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local naming = require("tshell.onnx.naming")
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

-- A model that gives the least and the most of each value, which is quicker than handing the values out.
local function watcher_of(float_graph, names)
  local graph = float_graph:copy()
  graph.outputs = {}
  for _, name in ipairs(names) do
    for _, op in ipairs({ "ReduceMin", "ReduceMax" }) do
      graph:output(graph:node(op, { name }, { keepdims = 0 }))
    end
  end
  graph:prune()
  return graph:model(graph.origin.path)
end

local function extremes(graph, samples, names)
  local watcher <close> = watcher_of(graph, names)
  local outputs, ranges = naming.of(watcher.outputs), {}
  for _, name in ipairs(names) do
    ranges[name] = { least = 0.0, most = 0.0 }
  end
  for inputs in samples:each() do
    local results = calls.run_aside(watcher, inputs, outputs)
    for i, name in ipairs(names) do
      local least, most = core.totable(results[outputs[2 * i - 1]]), core.totable(results[outputs[2 * i]])
      if not (least > -math.huge and most < math.huge) then
        refuse_nonfinite(watcher, name)
      end
      ranges[name].least = math.min(ranges[name].least, least)
      ranges[name].most = math.max(ranges[name].most, most)
    end
  end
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
---@param job table with its `method`, which is "minmax", "percentile" or "entropy"
---@param names string[]
---@return table
function M.ranges(job, names)
  local ranges = extremes(job.graph, job.samples, names)
  if job.method == "minmax" then
    return ranges
  end
  for _, range in pairs(ranges) do
    range.top = math.max(-range.least, range.most, 1e-30)
    range.counts = core.zeros(BINS, "int64", "cpu")
  end
  each_value(job.float, job.samples, names, function(name, x)
    core.count_magnitudes(x, ranges[name].top, ranges[name].counts)
  end)
  for _, range in pairs(ranges) do
    local bound = range.top * KEPT_BINS[job.method](range, job.percentile) / BINS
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
