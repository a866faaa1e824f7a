-- Holds a model's output against what was expected, as ONNX's test suite does.
local core = require("tshell.core")
local text = require("tshell.base.text")
local ts = require("tshell")
local values = require("tshell.onnx.values")

local M = {}

local RTOL, ATOL, BFLOAT16_RTOL = 1e-3, 1e-7, 2 ^ -6

-- Which elements are wrong, and how badly. Whole numbers must be equal, unless a tolerance was chosen.
local function compare(got, expected, tolerance)
  local dtype = got.dtype
  if dtype == "string" or (dtype == "bool" or dtype:find("int%d%d")) and not (tolerance.rtol or tolerance.atol) then
    local wrong = got:not_equal(expected)
    return wrong, dtype:find("int") and (got:astype("float64") - expected):abs() + wrong or wrong
  end
  local wide = dtype:find("complex") and "complex128" or "float64"
  local rtol = tolerance.rtol
    or (dtype == "bool" or dtype:find("int")) and 0
    or dtype == "bfloat16" and BFLOAT16_RTOL
    or RTOL
  got, expected = got:astype(wide), expected:astype(wide)
  local wrong = ts.isclose(got, expected, { rtol = rtol, atol = tolerance.atol or ATOL, equal_nan = true })
    :logical_not()
  return wrong, ts.where(wrong, (got - expected):abs(), -1)
end

local function element_text(x, flat)
  local element = x[flat]
  return type(element) == "string" and text.quote(element)
    or math.type(element) == "float" and ("%.8g"):format(element)
    or tostring(element)
end

local function tensor_fault(got, expected, tolerance)
  local shape = got.shape
  got, expected = got:to("cpu"):reshape({ -1 }), expected:to("cpu"):reshape({ -1 })
  local wrong, badness = compare(got, expected, tolerance)
  local count = wrong:sum()
  if count == 0 then
    return nil
  end
  local worst = badness:argmax()
  return ("%d of %d wrong; the worst, at %s, is %s and should be %s"):format(
    count,
    got.size,
    text.place(worst, shape:totable()),
    element_text(got, worst),
    element_text(expected, worst)
  )
end

--- What is wrong with a value, or nil.
---@param got any
---@param expected any
---@param tolerance table `rtol`, `atol`
---@return string?
function M.fault(got, expected, tolerance)
  if type(got) == type(expected) and type(got) ~= "table" and got ~= nil and not core.is_tensor(got) then
    local dtype = math.type(got) == "float" and "float64" or nil
    got, expected = core.tensor(got, dtype, "cpu"), core.tensor(expected, dtype, "cpu")
  end
  if values.describe(got) ~= values.describe(expected) then
    return ("it is %s and should be %s"):format(values.describe(got), values.describe(expected))
  elseif core.is_tensor(got) then
    return got.size > 0 and tensor_fault(got, expected, tolerance) or nil
  end
  for _, key in ipairs(text.sorted_keys(expected or {})) do
    local fault = M.fault(got[key], expected[key], tolerance)
    if fault then
      return ("item %s: %s"):format(#expected > 0 and type(expected[key]) ~= "number" and key - 1 or key, fault)
    end
  end
end

return M
