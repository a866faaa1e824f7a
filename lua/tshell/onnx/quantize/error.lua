-- How far a model's outputs are from the float model's, over the samples: for each float output, the root of its mean
-- square error over the root of its mean square; and of those the largest.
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

--- Over all batches, or at most so many.
function Judge:error_of(m, most)
  local wrong, total, worst = {}, {}, 0.0
  for inputs, number in self.samples:each(most) do
    local expected, got = self:expected(number, inputs), calls.run_aside(m, inputs, self.names)
    for _, name in ipairs(self.names) do
      local own_wrong, own_total = M.sums(got[name], expected[name])
      wrong[name] = (wrong[name] or 0) + own_wrong
      total[name] = (total[name] or 0) + own_total
    end
  end
  for _, name in ipairs(self.names) do
    worst = math.max(worst, M.relative(wrong[name], total[name]))
  end
  return worst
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
