-- How far a model's outputs are from the float model's, over the samples: for each float output, the root of its mean
-- square error over the root of its mean square; and of those the largest.
--
-- Other inputs have another error, by more if a few samples make most of it. The `bound` allows for that: the mean
-- square is a ratio of two sums over samples, and its standard error follows from how their terms scatter.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

-- The float model's outputs are kept up to this size, and beyond it computed again.
local MOST_KEPT_BYTES = 16 << 20

local Judge = {}
Judge.__index = Judge

local function squares(x)
  return core.totable(core.reduce.sum_squares(x, nil, false, "float64"))
end

--- The sums of the squares of the difference, and of what was expected.
---@param got Tensor
---@param expected Tensor
---@return number
---@return number
function M.sums(got, expected)
  if got.shape ~= expected.shape then
    return math.huge, 1
  end
  expected = core.cast(expected, "float32")
  local wrong = squares(core.cast(got, "float32") - expected)
  return wrong == wrong and wrong or math.huge, squares(expected)
end

---@param wrong number
---@param total number
---@return number
function M.relative(wrong, total)
  return wrong == 0 and 0.0 or math.sqrt(wrong / total)
end

function Judge:expected(number, inputs)
  local results = self.kept[number]
  if not results then
    results = calls.run_aside(self.model, inputs, self.names)
    for name, x in pairs(results) do
      if not x:isfinite():all() then
        text.fail("%s: on these samples its output '%s' holds NaN or an infinity", self.model.path, name)
      end
      self.bytes = self.bytes + x.nbytes
    end
    self.kept[number] = self.bytes <= MOST_KEPT_BYTES and results or nil
  end
  return results
end

-- An output whose first axis is not that of the samples counts as one sample.
local function add_samples(sums, got, expected, count)
  local wrong, total = M.sums(got, expected)
  sums.wrong = sums.wrong + wrong
  sums.total = sums.total + total
  if wrong == math.huge or expected.size == 0 then
    return
  end
  local rows = { expected.ndim > 0 and #expected == count and count or 1, -1 }
  sums.is_by_sample = sums.is_by_sample or rows[1] == count
  expected = core.reshape(core.cast(expected, "float32"), rows)
  local wrongs = core.reduce.sum_squares(core.reshape(core.cast(got, "float32"), rows) - expected, 1, false, "float64")
  local totals = core.reduce.sum_squares(expected, 1, false, "float64")
  sums.wrong_squares = sums.wrong_squares + squares(wrongs)
  sums.total_squares = sums.total_squares + squares(totals)
  sums.products = sums.products + core.totable(core.reduce.sum(wrongs * totals))
end

-- How many samples of equal size would make up an output as these do.
local function effective_count(sums)
  return sums.total ^ 2 / sums.total_squares
end

-- Near enough to the 97.5% point of Student's t, which is 2 for many samples.
local function standard_errors(count)
  local freedom = math.max(count - 1, 1)
  return 2 + 2.4 / freedom + 4.4 / freedom ^ 2
end

-- Other samples scatter as much again, which doubles the variance.
local function bound_of(sums)
  local ratio = sums.wrong / sums.total
  if sums.total == 0 or sums.wrong == math.huge then
    return M.relative(sums.wrong, sums.total)
  end
  local scatter = sums.wrong_squares - 2 * ratio * sums.products + ratio ^ 2 * sums.total_squares
  local margin = standard_errors(effective_count(sums)) * math.sqrt(2 * math.max(scatter, 0))
  return M.relative(sums.wrong + margin, sums.total)
end

--- The error and its bound, over all batches, or at most so many. It leaves in `thinnest` the `name` of the output
--- whose size comes from the fewest samples, and their effective `count`.
function Judge:error_of(m, most)
  local sums, worst, bound = {}, 0.0, 0.0
  for i in ipairs(self.names) do
    sums[i] = { wrong = 0, total = 0, wrong_squares = 0, total_squares = 0, products = 0 }
  end
  for inputs, number in self.samples:each(most) do
    local expected, got = self:expected(number, inputs), calls.run_aside(m, inputs, self.names)
    local first = inputs[self.model.inputs[1].name]
    for i, name in ipairs(self.names) do
      add_samples(sums[i], got[name], expected[name], core.is_tensor(first) and first.ndim > 0 and #first)
    end
  end
  self.thinnest = { count = math.huge }
  for i, own in ipairs(sums) do
    local count = effective_count(own)
    if own.is_by_sample and count < self.thinnest.count then
      self.thinnest = { name = self.names[i], count = count }
    end
    worst = math.max(worst, M.relative(own.wrong, own.total))
    bound = math.max(bound, bound_of(own))
  end
  return worst, bound
end

--- Nil if the model has no output that is a tensor of floats.
---@param m table
---@param samples table
---@return table?
function M.judge(m, samples)
  local names = {}
  for _, port in ipairs(m.outputs) do
    local dtype = port.kind == "tensor" and (port.dtype or select(2, m:shape_of(port.name)))
    if dtype and dtype:find("float") then
      table.insert(names, port.name)
    end
  end
  return names[1] and setmetatable({ model = m, samples = samples, names = names, kept = {}, bytes = 0 }, Judge)
end

return M
