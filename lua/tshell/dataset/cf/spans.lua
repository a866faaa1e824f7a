-- Spans of time, such as lead times. They are numbers, and `attrs.units` tells what they count.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local variable = require("tshell.dataset.variable")

local M = {}

-- In nanoseconds, so that the ratio of any two is exact. Months and years have no one length.
local LENGTHS = {}
for names, length in pairs({
  ["nanoseconds nanosecond nsec ns"] = 1,
  ["microseconds microsecond microsecs microsec usec us"] = 1000,
  ["milliseconds millisecond millisecs millisec msecs msec ms"] = 1000000,
  ["seconds second secs sec s"] = 1000000000,
  ["minutes minute mins min"] = 60 * 1000000000,
  ["hours hour hrs hr h"] = 3600 * 1000000000,
  ["days day d"] = 86400 * 1000000000,
  ["weeks week"] = 7 * 86400 * 1000000000,
}) do
  for name in names:gmatch("%S+") do
    LENGTHS[name] = length
  end
end

-- Symbols keep their case: "S" is siemens, and "H" is henry.
local function length_of(units)
  local word = type(units) == "string" and units:match("^%s*(%a+)%s*$")
  if not word then
    return nil
  end
  return LENGTHS[#word > 2 and word:lower() or word]
end

local function own_length(spec)
  local dtype = spec.array.dtype
  local kind = dtype and core.dtype_info(dtype)
  if kind == "signed" or kind == "unsigned" or kind == "float" then
    return length_of(spec.attrs.units)
  end
end

--- The length of a variable's unit in seconds, or nil if it is no span of time.
---@param spec table
---@return number?
function M.seconds(spec)
  local length = own_length(spec)
  return length and length / 1e9
end

--- The same spans in other units, as float64; or nil unless both are units of time. Its packing and its
--- ranges, which counted the old units, are gone.
---@param spec table
---@param units string
---@return table?
function M.convert(spec, units)
  local from, to = own_length(spec), length_of(units)
  if not (from and to) then
    return nil
  end
  local attrs = attributes.copy(spec.attrs)
  attrs.units = units
  if from == to then
    return variable.derive(spec, { attrs = attrs })
  end
  for _, name in ipairs({ "valid_range", "valid_min", "valid_max", "actual_range" }) do
    attrs[name] = nil
  end
  local values = array.map(spec.array, "float64", function(x)
    local flat = core.cast(core.reshape(x, { -1 }), "float64")
    return core.reshape(from > to and flat * (from // to) or flat / (to // from), x.shape)
  end)
  return variable.derive(spec, { array = values, attrs = attrs, encoding = {} })
end

return M
