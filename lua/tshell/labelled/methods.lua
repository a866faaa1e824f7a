-- The methods that variables and datasets share. Each gives a lazy result, with xarray's meaning.
local core = require("tshell.core")
local text = require("tshell.text")

---@class Variable
local M = {}

for name, method in pairs(require("tshell.labelled.arranging")) do
  M[name] = method
end

local function part(name)
  return require("tshell.labelled." .. name)
end

local function of(value)
  return part("frame").of(value)
end

local function masked(x, keep, other)
  if other == nil then
    other = x.dtype == "datetime" and "NaT" or x.dtype == "string" and "" or 0 / 0
    local is_whole = x.dtype:find("int") or x.dtype == "bool"
    x = is_whole and x:astype(x.dtype ~= "bool" and select(2, core.dtype_info(x.dtype)) <= 2 and "float32" or "float64")
      or x
  end
  return core.op("where")(keep, x, other)
end

-- The result is still that variable, whatever the other operands are called.
local function keeping_name(self, f, ...)
  local result = part("compute").apply(f, self, ...)
  return getmetatable(self).__name == "variable"
      and getmetatable(result) == getmetatable(self)
      and M.rename(result, self.name)
    or result
end

--- Its values where the condition holds, and elsewhere `other`, or a missing value.
---@param condition any
---@param other? any
---@return table
---@usage v:where(v:greater(0))
function M:where(condition, other)
  return keeping_name(self, masked, condition, other)
end

--- With `value` where it is missing.
---@param value any
---@return table
---@usage v:fillna(0)
function M:fillna(value)
  return keeping_name(self, function(x, filler)
    return core.op("where")(part("statistics").is_missing(x), filler, x)
  end, value)
end

--- True where it is missing.
---@return table
---@usage v:isnull()
function M:isnull()
  return part("compute").apply(part("statistics").is_missing, self)
end

--- True where it is not missing.
---@return table
---@usage v:notnull()
function M:notnull()
  return core.op("logical_not")(M.isnull(self))
end

--- For `mean`, `sum`, `var`, `std` and `sum_of_weights` with these weights.
---@param weights table a variable
---@return table
---@usage v:weighted(ts.cos(ts.deg2rad(v.lat))):mean("lat")
function M:weighted(weights)
  return part("reduce").weighted(of(self), weights)
end

--- Groups by a coordinate, a variable, or a part of a date such as "time.month". They have the statistics, can be
--- gone through with `pairs`, and do arithmetic with a result that has an entry for each.
---@param by any
---@return table
---@usage v:groupby("time.month"):mean()
function M:groupby(by)
  return part("groups").by(of(self), by)
end

--- Groups by periods, as in `{time = "1MS"}`: a number and s, min, h, D, W, MS, ME, QS, QE, YS or YE.
---@param frequency table
---@return table
---@usage v:resample({time = "1MS"}):mean()
function M:resample(frequency)
  return part("groups").resample(of(self), frequency)
end

--- Windows that end at each entry, for statistics.
---@param lengths table dimension = length
---@param options? table `center`, `min_periods`
---@return table
---@usage v:rolling({time = 3}):mean()
function M:rolling(lengths, options)
  return part("windows").rolling(of(self), lengths, options)
end

--- Cells of so many entries, for statistics.
---@param lengths table dimension = length
---@param options? table `boundary`: "exact", "trim" or "pad"
---@return table
---@usage v:coarsen({time = 2}):mean()
function M:coarsen(lengths, options)
  return part("windows").coarsen(of(self), lengths, options)
end

--- An iterator over batches and where each starts. It reads ahead. A dataset gives tables of name = tensor.
---@param size integer
---@param options? table `dim`, the first by default
---@return function
---@usage for batch, start in v:batches(2) do print(start, batch.shape) end
function M:batches(size, options)
  return require("tshell.stream.batches").of(self, size, text.check_options(options, { "dim" }).dim)
end

local STATISTICS = "sum prod mean var std min max median quantile count any all argmin argmax"

local reducers

for name in STATISTICS:gmatch("%S+") do
  M[name] = function(self, ...)
    if not reducers then
      reducers = {}
      part("reduce").add_statistics(reducers, STATISTICS, part("reduce").frame)
    end
    return reducers[name](of(self), ...)
  end
end

--- The mean over a dimension, a list of them, or all, which gives a Lua value. Missing values are skipped. So are
--- `sum`, `prod`, `min`, `max`, `var`, `std`, `median`, `quantile(q, dims)`, `count`, `any`, `all`,
--- `argmin` and `argmax`.
---@param dims? any
---@param options? table `skipna`, `keepdims`, `ddof`, `min_count`, `distributed`
---@return any
---@usage v:mean("time").shape --> (2)
M.mean = M.mean

return M
