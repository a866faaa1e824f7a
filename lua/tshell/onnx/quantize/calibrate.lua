-- What a model's inner values are like over the samples. Each pass holds one batch, whatever their number.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local inner = require("tshell.onnx.write.inner")
local naming = require("tshell.onnx.naming")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

local BINS = 2048

-- The list of those that the model's own graph has, and the set of those inside subgraphs.
local function by_depth(m, names)
  local outer, deep = {}, {}
  for _, name in ipairs(names) do
    if core.model_find(private.handle(m), name) then
      table.insert(outer, name)
    else
      deep[name] = true
    end
  end
  return outer, deep
end

-- Calls `action(name, x)` for each of the values in each batch; inside a loop, in each round.
local function each_value(m, samples, names, action)
  local outer, deep = by_depth(m, names)
  local function on_host(name, x)
    if x.size > 0 then
      action(name, core.to(x, "cpu"))
    end
  end
  for inputs in samples:each() do
    local results = outer[1] and calls.run_aside(m, inputs, outer)
    for _, name in ipairs(outer) do
      local x <close> = results[name]
      on_host(name, x)
    end
    if next(deep) then
      inner.watch(m, inputs, deep, on_host)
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

local function extremes(job, names)
  local ranges, outer, deep = {}, by_depth(job.float, names)
  local function widen(name, least, most)
    if not (least > -math.huge and most < math.huge) then
      refuse_nonfinite(job.float, name)
    end
    local range = ranges[name] or { least = 0.0, most = 0.0 }
    ranges[name] = { least = math.min(range.least, least), most = math.max(range.most, most) }
  end
  if outer[1] then
    local watcher <close> = watcher_of(job.graph, outer)
    local outputs = naming.of(watcher.outputs)
    for inputs in job.samples:each() do
      local results = calls.run_aside(watcher, inputs, outputs)
      for i, name in ipairs(outer) do
        widen(name, core.totable(results[outputs[2 * i - 1]]), core.totable(results[outputs[2 * i]]))
      end
    end
  end
  if next(deep) then
    each_value(job.float, job.samples, text.sorted_keys(deep), function(name, x)
      widen(name, core.totable(core.reduce.min(x)), core.totable(core.reduce.max(x)))
    end)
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

--- The `least` and the `most` that each value is to be quantised between. They take in 0. A value that no sample
--- reaches is left out.
---@param job table with its `method`, which is "minmax", "percentile" or "entropy"
---@param names string[]
---@return table
function M.ranges(job, names)
  local ranges = extremes(job, names)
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
