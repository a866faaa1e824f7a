-- How two datasets differ, in structure and in values.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local integers = require("tshell.dataset.cf.integers")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local function is_exact(x)
  return x.dtype == "string" or x.dtype == "datetime" or x.dtype == "bool"
end

local function is_integer(x)
  return x.dtype:find("^u?int") ~= nil
end

-- How far apart two vectors of integers are. Their halves are subtracted apart, since floats hold those exactly.
local function distance(a, b)
  local function halves(x)
    x = x.dtype == "uint64" and x or x:astype("int64")
    return (x // (1 << 32)):astype("float64"), (x % (1 << 32)):astype("float64")
  end
  local high, low = halves(a)
  local other_high, other_low = halves(b)
  return ((high - other_high) * 2.0 ^ 32 + (low - other_low)):abs()
end

-- An integer and a float that are equal as floats may still differ by what the integer lost.
local function lost_as_float(x)
  local wide = x:astype("float64")
  local limit = (x.dtype == "uint64" and 2.0 ^ 64 or 2.0 ^ 63) * (1 - 2.0 ^ -53)
  return distance(x, ts.minimum(wide, limit):astype(x.dtype))
end

-- Which elements differ, and by how much. NaN equals only NaN.
local function differences(a, b, tolerance)
  if a.dtype == "datetime" then
    a, b, tolerance = a:view("int64"), b:view("int64"), { rtol = 0, atol = 0 }
  end
  if is_exact(a) or is_exact(b) then
    return a:not_equal(b), a:not_equal(b)
  end
  local wide = (a.dtype .. b.dtype):find("complex") and "complex128" or "float64"
  local x, y = a:astype(wide), b:astype(wide)
  local apart = (x - y):abs()
  local wrong = ts.isclose(x, y, { rtol = tolerance.rtol, atol = tolerance.atol, equal_nan = true }):logical_not()
  local long = a.dtype:find("int64") and a or b.dtype:find("int64") and b
  if long and is_integer(a) and is_integer(b) then
    apart = distance(a, b)
    wrong = apart:greater(y:abs() * tolerance.rtol + tolerance.atol)
  elseif long then
    apart = ts.where(apart:equal(0), lost_as_float(long), apart)
    wrong = ts.logical_or(wrong, apart:greater(y:abs() * tolerance.rtol + tolerance.atol))
  end
  return wrong, ts.where(wrong, apart, -1)
end

-- A slab as a vector to compare; and where that has integers in missing cells, the same as floats.
local function vectors(a, slab)
  local x, missing = integers.peek(a, slab)
  x = core.reshape(x, { -1 })
  if missing and core.tensor(missing):any() then
    return x, ts.where(core.reshape(missing, { -1 }), 0 / 0, x:astype("float64"))
  end
  return x
end

-- Which elements of a slab differ, by how much, and a function that gives the two at a place.
local function compare_slab(one, other, slab, tolerance)
  local a, a_floats = vectors(one, slab)
  local b, b_floats = vectors(other, slab)
  local wrong, sizes = differences(a, b, tolerance)
  if a_floats or b_floats then
    local x, y = a_floats or a, b_floats or b
    local has_missing = ts.logical_or(x:isnan(), y:isnan())
    wrong = ts.where(has_missing, ts.not_equal(x:isnan(), y:isnan()), wrong)
    sizes = ts.where(wrong, ts.where(has_missing, 0 / 0, sizes), -1)
  end
  local function element(x, floats, at)
    return floats and floats[at] ~= floats[at] and floats[at] or x[at]
  end
  return wrong, sizes, function(at)
    return element(a, a_floats, at), element(b, b_floats, at)
  end
end

local function value_text(value)
  if value == nil then
    return "absent"
  end
  return math.type(value) == "float" and ("%.9g"):format(value) or require("tshell.show.value").brief(value)
end

-- With more digits, where the usual ones are the same.
local function value_texts(a, b)
  if value_text(a) == value_text(b) and math.type(a) == "float" and math.type(b) == "float" then
    return ("%.17g"):format(a), ("%.17g"):format(b)
  end
  return value_text(a), value_text(b)
end

local function values_fault(one, other, tolerance)
  local count, worst, example = 0, -1, nil
  for slab in array.blocks(one.array.shape, 32, variable.chunks(one)) do
    local wrong, sizes, pair_at = compare_slab(one.array, other.array, slab, tolerance)
    local at = sizes:argmax()
    local size = math.type(sizes[at]) and sizes[at] or 1
    count = count + wrong:sum()
    if wrong[at] and worst == worst and (size > worst or size ~= size) then
      local place = text.place(at, slab.count, slab.start)
      worst, example = size, ("at %s, is %s against %s"):format(place, value_texts(pair_at(at)))
    end
  end
  return count > 0 and ("%d of %d values differ; the worst, %s"):format(count, array.size(one.array.shape), example)
    or nil
end

local function same_value(a, b)
  if core.is_tensor(a) or core.is_tensor(b) then
    local done, same =
      core.try(ts.array_equal, a, b, { equal_nan = tostring(core.is_tensor(a) and a.dtype):find("float") ~= nil })
    return done and same
  elseif type(a) ~= "table" or type(b) ~= "table" then
    return a == b or a ~= a and b ~= b
  end
  for key, value in pairs(a) do
    if not same_value(value, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return true
end

M.same_value = same_value

local function compare_attributes(path, a, b, report)
  local names = require("tshell.dataset.attributes").copy(a)
  for name in pairs(b) do
    names[name] = true
  end
  for _, name in ipairs(text.sorted_keys(names)) do
    if not same_value(a[name], b[name]) then
      report(path, ("attribute '%s' is %s against %s"):format(name, value_texts(a[name], b[name])))
    end
  end
end

local function kind_of(v)
  return v.dtype == "string" and "text"
    or v.dtype == "datetime" and v.calendar:gsub("proleptic_gregorian", "standard")
    or v.fields and "records"
    or v.dtype == "ragged" and v.dtype
    or "numbers"
end

local function compare_variables(path, a, b, tolerance, report)
  for _, key in ipairs({ "dtype", "dims", "shape", "calendar" }) do
    if a[key] ~= b[key] and (key ~= "calendar" or kind_of(a) ~= kind_of(b)) then
      report(path, ("%s %s against %s"):format(key, a[key], b[key]))
    end
  end
  compare_attributes(path, a.attrs, b.attrs, report)
  local one, other = variable.spec(a), variable.spec(b)
  if one.note or other.note then
    local has_values = one.array.dtype or #one.dims > 0 or one.is_broken or one.is_opaque
    if has_values or one.note ~= other.note then
      report(path, "not compared: cannot read " .. (one.note or other.note))
    end
  elseif a.shape == b.shape and kind_of(a) == kind_of(b) then
    if one.array.dtype then
      report(path, values_fault(one, other, tolerance))
    elseif not same_value(a:read(), b:read()) then
      report(path, "its values differ")
    end
  end
end

--- Whether two specs are known to differ in their dimensions or values.
---@param a table
---@param b table
---@return boolean
function M.differ(a, b)
  if a.array == b.array or not (a.array.dtype and b.array.dtype) or a.note or b.note then
    return false
  end
  local alike = same_value(a.dims, b.dims) and same_value(a.array.shape, b.array.shape)
  return not alike or kind_of(a.array) ~= kind_of(b.array) or values_fault(a, b, { rtol = 0, atol = 0 }) ~= nil
end

local function members_of(ds)
  local members = { ["/"] = ds }
  for path, member in dataset.descendants(ds) do
    members[path] = member
  end
  return members
end

--- A list of {path, text}, which is empty when they are the same.
---@param first table
---@param second table
---@param tolerance table `rtol`, `atol`
---@return table[]
function M.datasets(first, second, tolerance)
  local found, ones, others = {}, members_of(first), members_of(second)
  local function report(path, difference)
    found[#found + 1] = difference and { path = path, difference = difference }
  end
  for _, path in ipairs(text.sorted_keys(ones)) do
    local a, b = ones[path], others[path]
    if not b or variable.is_variable(a) ~= variable.is_variable(b) then
      report(path, b and "a variable in one, and a group in the other" or "only in the first")
    elseif variable.is_variable(a) then
      compare_variables(path, a, b, tolerance, report)
    else
      compare_attributes(path, a.attrs, b.attrs, report)
    end
  end
  for _, path in ipairs(text.sorted_keys(others)) do
    report(path, not ones[path] and "only in the second" or nil)
  end
  return found
end

return M
