-- What a plain number does to the units of a variable.
--
-- A Lua number has no unit, yet users write some for one: `p / 100` turns pascals into hectopascals, `v / v:std()`
-- divides by kelvins, and `lead:max()` counts hours. So units stay only where they are sure to be true, and a sum with
-- times is refused where the number could count two things.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local durations = require("tshell.dataset.durations")
local plain_spans = require("tshell.dataset.plain_spans")
local same_units = require("tshell.dataset.units").same
local text = require("tshell.base.text")

local greatest_size = plain_spans.greatest_size

local M = {}

local SECOND = durations.of_units("seconds")

local FREEZING = 273.15

-- Nobody converts units by doubling, halving or taking a third.
local function is_small_multiple(factor)
  local size = math.abs(factor)
  if size > 0 and size < 1 then
    size = 1 / size
  end
  return size < 10 and size % 1 == 0
end

-- A number that was computed, such as a standard deviation, has more digits than one that was typed.
local function is_typed(number)
  return tonumber(("%.4g"):format(number)) == number
end

--- The units of a variable that is multiplied or divided by a plain number or a tensor, or nil if they are in doubt.
---@param spec table
---@param units any its units
---@param number any
---@param divides boolean
---@return any
function M.units_after_scaling(spec, units, number, divides)
  if core.is_tensor(number) and number.dtype == "bool" or type(number) == "boolean" then
    return units
  elseif type(number) ~= "number" then
    return nil
  end
  local length = durations.of_variable(spec)
  if not length or length == SECOND then
    return is_small_multiple(number) and units or nil
  end
  -- The length of the unit that the result would count, if this were a conversion.
  local converted = divides and length * number or length / number
  if converted == SECOND then
    return "seconds"
  elseif converted ~= length and durations.is_unit(converted) then
    return nil
  end
  return (is_typed(number) or is_small_multiple(number)) and units or nil
end

--- The units of a variable to which a plain number is added. Only the scales of temperature differ by one.
---@param units any
---@param number number
---@return any
function M.units_after_adding(units, number)
  local is_near_freezing = type(units) == "string" and math.abs(math.abs(number) - FREEZING) < 0.2
  if is_near_freezing and same_units(units, "K") and number < 0 then
    return "degC"
  elseif is_near_freezing and same_units(units, "degC") and number > 0 then
    return "K"
  end
  return units
end

local function refuse_number(units, name)
  local message = "a plain number that is added to times could count seconds, or %s as '%s' does: "
    .. 'write a span such as "6h" or "90s", or add a variable, which keeps its unit'
  text.fail(message, text.printable(units), text.printable(name))
end

--- Fails if plain numbers that are added to times could have come from spans that count something other than seconds:
--- those that lie beside the times, or any that this program has read as plain numbers.
---@param times table a spec, whose `beside` is the dataset that it was taken from, if any
---@param numbers any a number, a list or a tensor
function M.require_seconds(times, numbers)
  local size = greatest_size(numbers)
  if size == 0 then
    return
  end
  for _, spec in ipairs(times.beside and dataset.specs(times.beside) or {}) do
    local is_few = #spec.dims <= 1 and plain_spans.could_mislead(spec, array.size(spec.array.shape))
    if is_few and size <= greatest_size(array.whole(spec.array)) then
      refuse_number(spec.attrs.units, spec.name)
    end
  end
  local longest = plain_spans.greatest_read()
  if size <= longest.size then
    refuse_number(longest.units, longest.name)
  end
end

--- Fails if numbers that are cast to times, and so count microseconds, would give a time in 1970. They are then more
--- likely dates such as 20200131, or seconds.
---@param spec table
function M.require_microseconds(spec)
  local dtype = spec.array.dtype
  if dtype == "string" or dtype == "datetime" or array.size(spec.array.shape) == 0 then
    return
  end
  local corner = {}
  for axis in ipairs(spec.dims) do
    corner[axis] = ":2"
  end
  local size = greatest_size(corner[1] and array.index(spec.array, corner) or array.whole(spec.array))
  if size > 0 and size < 365 * 86400e6 then
    local message = "%s: a cast would count %.15g as microseconds since 1970: give ts.to_datetime a format or a unit"
    text.fail(message, text.printable(spec.name), size)
  end
end

return M
