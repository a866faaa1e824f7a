-- From values to the numbers that are stored. Floats may round, and so may values that are scaled; any other change
-- is an error.
local core = require("tshell.core")
local integers = require("tshell.dataset.cf.integers")
local packings = require("tshell.dataset.cf.packing")
local refuse = require("tshell.dataset.source").refuse
local ts = require("tshell")

local M = {}

local function is_inexact(dtype)
  return dtype:find("float") or dtype:find("complex")
end

-- Which elements of the vector `x` are not what they are in `y`. Comparing across dtypes would round both.
local function altered(x, y)
  if x.dtype:find("complex") and not y.dtype:find("complex") then
    return ts.logical_or(ts.imag(x):not_equal(0), altered(ts.real(x), y))
  elseif is_inexact(x.dtype) and is_inexact(y.dtype) then
    return ts.not_equal(ts.isfinite(x), ts.isfinite(y))
  end
  local real = y.dtype:find("complex") and ts.real(y) or y
  return ts.logical_or(core.cast(real, x.dtype):not_equal(x), x:not_equal(y))
end

--- `x` in another dtype.
---@param x Tensor
---@param dtype string
---@return Tensor
function M.cast(x, dtype)
  if x.dtype == dtype then
    return x
  elseif x.dtype == "string" or dtype == "string" or x.dtype == "datetime" or dtype == "datetime" then
    refuse("it is %s, and cannot be stored as %s", x.dtype, dtype)
  end
  local flat = core.reshape(x, { -1 })
  local loses_imaginary = x.dtype:find("complex") and not dtype:find("complex")
  local y = core.cast(loses_imaginary and ts.real(flat) or flat, dtype)
  local wrong = altered(flat, y)
  if not wrong:any() then
    return core.reshape(y, x.shape)
  end
  local value = flat[wrong:argmax()]
  if value ~= value then
    refuse("a value is missing, and %s has no _FillValue for it", dtype)
  end
  refuse("the value %s does not fit in %s", value, dtype)
end

--- The elements for a vector of values. Those of cells that are `missing` are 0.
---@param packing table
---@param x Tensor
---@param missing? Tensor
---@return Tensor
function M.elements(packing, x, missing)
  if packing.scales then
    x = (x:astype("float64") - (packing.offset or 0)) / (packing.scale or 1)
    x = packings.is_integer(packing.stored) and x:rint() or x
  elseif packing.filler and packing.stored:find("int64") and integers.may_be_rounded(x) then
    refuse("its values are floats of over 2^53, which may have been rounded: give integers, as decode = false does")
  end
  return M.cast(missing and ts.where(missing, 0, x) or x, packing.meant)
end

local function any_present(found, missing)
  return found:any() and (not missing or ts.logical_and(found, missing:logical_not()):any())
end

local function require_readable(packing, y, missing)
  for _, fill in ipairs(packing.reserved or packing.fills) do
    if any_present(y:equal(fill), missing) then
      local advice = "choose another _FillValue, or if it is meant to be missing, name it in attrs._FillValue"
      refuse("a value packs to the fill value %s, and would be read as missing: %s", fill[0], advice)
    end
  end
  local limits = packing.limits
  if limits and any_present(ts.logical_or(y:less(limits[{ "0:1" }]), y:greater(limits[{ "1:2" }])), missing) then
    refuse("a value lies outside its valid range, and would be read as missing")
  end
end

--- A function that packs values. It may also be told which of them are missing.
--- Beside what packing.lua describes, the packing may have the `filler` to write in missing cells, the `limits` of
--- valid elements, and a list of the `reserved` elements that no value may become, if those are not its fills.
---@param packing table
---@return fun(x: Tensor, missing: Tensor?): Tensor
function M.packer(packing)
  local is_integer = packings.is_integer(packing.stored)
  return function(x, missing)
    local shape, filler = x.shape, packing.filler
    x = core.reshape(x, { -1 })
    missing = missing and core.reshape(missing, { -1 }) or filler and x:isnan()
    missing = missing and missing:any() and missing or nil
    if missing and not filler and is_integer then
      refuse("a value is missing, and %s has no _FillValue for it", packing.meant)
    end
    local y = M.elements(packing, x, missing)
    require_readable(packing, y, missing)
    y = missing and ts.where(missing, filler or 0 / 0, y) or y
    return core.reshape(packing.meant == packing.stored and y or core.view(y, packing.stored), shape)
  end
end

return M
