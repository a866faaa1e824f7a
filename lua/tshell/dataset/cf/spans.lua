-- Spans of time, such as lead times. They are numbers, and `attrs.units` tells what they count.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local durations = require("tshell.dataset.durations")
local variable = require("tshell.dataset.variable")

local M = { seconds = durations.seconds }

--- The same spans in other units, as float64; or nil unless both are units of time. Its packing and its
--- ranges, which counted the old units, are gone.
---@param spec table
---@param units string
---@return table?
function M.convert(spec, units)
  local from, to = durations.of_variable(spec), durations.of_units(units)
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
