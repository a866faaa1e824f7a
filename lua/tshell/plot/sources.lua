-- What a tensor or a variable brings to a plot: its values, and its texts.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

--- Its name and units, if it is a variable.
---@param v any
---@return string?
function M.label(v)
  if variable.is_variable(v) then
    local name = type(v.attrs.long_name) == "string" and v.attrs.long_name or v.name ~= "__values__" and v.name or ""
    return name .. (type(v.attrs.units) == "string" and (" [%s]"):format(v.attrs.units) or "")
  end
end

---@param value any
---@return Tensor on the host
function M.tensor(value)
  local is_list = kinds.is_plain(value)
  local x = core.is_tensor(value) and value:to("cpu") or core.tensor(value, nil, "cpu")
  return is_list and x.dtype == "float32" and core.tensor(value, "float64", "cpu") or x
end

--- The coordinates that have one value, as a title.
---@param v any
---@return string?
function M.title(v)
  local parts = {}
  for _, name in ipairs(variable.is_variable(v) and require("tshell.base.text").sorted_keys(v.coords) or {}) do
    local value = v.coords[name].size == 1 and core.flatten(v.coords[name]:read())[0]
    value = math.type(value) == "float" and ("%.6g"):format(value) or value
    parts[#parts + 1] = value and ("%s = %s"):format(name, (tostring(value):gsub("T00:00:00$", ""))) or nil
  end
  return table.concat(parts, ", ")
end

local function is_ordered(x)
  return #x < 2 or ts.diff(x):greater(0):all() or ts.diff(x):less(0):all()
end

-- Longitudes that cross their seam go on from below it.
local function unwrapped(x)
  local west = x:greater_equal(x[0])
  return ts.where(west, x - (x[0] >= 180 and 360 or 0), x + (x[0] >= 180 and 0 or 360))
end

--- The places of the entries along an axis, from 0, and a plot's axis for them. With `ordered`, labels that are
--- out of order become names.
---@param v any
---@param at integer
---@param length integer
---@param ordered? boolean
---@return Tensor
---@return table
function M.along(v, at, length, ordered)
  local dim = variable.is_variable(v) and variable.is_named(variable.spec(v), at + 1) and v.dims[at] or nil
  local coordinate = dim and v.coords[dim]
  if not coordinate or coordinate.ndim ~= 1 then
    return ts.arange(length):astype("float64"), { label = dim, whole = true }
  end
  local axis, labels = { label = M.label(coordinate), has_labels = true }, coordinate:read()
  local x = axes.numbers(labels, axis)
  if
    not is_ordered(x)
    and require("tshell.labelled.labels").is_longitude(variable.spec(coordinate))
    and is_ordered(unwrapped(x))
  then
    x, axis.crosses_seam = unwrapped(x), true
  elseif ordered and not is_ordered(x) then
    axis.calendar, x = nil, axes.numbers(labels:astype("string"), axis)
  end
  return x, axis
end

return M
