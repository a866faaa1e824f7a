-- Sorting GRIB fields into variables, and variables into cubes.
--
-- A variable is the fields of one quantity on one grid and one kind of level. Its `axes` are what tells them
-- apart: the member, the start, the lead time and the level. An axis has a `name`, the `key` of the fields that it
-- counts, and sorted `labels`. Variables with the same axes and grid form a cube.
local core = require("tshell.core")
local keys = require("tshell.formats.grib.keys")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

-- Fields that differ in one of these are different quantities, even with one paramId.
local IDENTITY = [[paramId:i typeOfLevel:s stepType:s uvRelativeToGrid:i derivedForecast:i percentileValue:i
  probabilityType:i lowerLimit:d upperLimit:d constituentType:i aerosolType:i]]

-- Where ecCodes has no name for a parameter, these numbers tell one from another.
local UNNAMED = "discipline:i parameterCategory:i parameterNumber:i table2Version:i indicatorOfParameter:i"

local LABELS = "dataType:s number:i level:d bottomLevel:d directionNumber:i frequencyNumber:i"

-- Steps are asked for in seconds, which is unit 13.
local TIMES = "dataDate:i dataTime:i stepUnits=13 startStep:i endStep:i"

local AXES = { "number", "time", "step", "level", "directionNumber", "frequencyNumber" }

-- An analysis continues as a forecast, and a control run is member 0 of its ensemble.
local PLAIN_TYPES = { an = true, fc = true, cf = true, pf = true }

M.FALLING = { isobaricInhPa = true, isobaricInPa = true }

local MONTHS = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }

-- In seconds since 1970, in the proleptic Gregorian calendar.
local function start_of(field, found)
  local date, clock = found.dataDate or 0, found.dataTime or 0
  local year, month, day = date // 10000, date // 100 % 100, date % 100
  local is_leap = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
  local length = (MONTHS[month] or 0) + (is_leap and month == 2 and 1 or 0)
  if day < 1 or day > length or clock // 100 > 24 or clock % 100 > 59 then
    refuse("the GRIB message at byte %d has the date %d %04d, which is none", field.offset, date, clock)
  end
  local days = 365 * (year - 1970) + (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400 - 477 + day - 1
  for earlier = 1, month - 1 do
    days = days + MONTHS[earlier] + (is_leap and earlier == 2 and 1 or 0)
  end
  return days * 86400 + clock // 100 * 3600 + clock % 100 * 60
end

local function names_in(words)
  local names = {}
  for name in words:gmatch("(%w+):") do
    table.insert(names, name)
  end
  return names
end

local IDENTITY_NAMES, UNNAMED_NAMES = names_in(IDENTITY), names_in(UNNAMED)

local function identity_of(found, labels)
  local identity = {}
  for _, names in ipairs({ IDENTITY_NAMES, found.paramId == 0 and UNNAMED_NAMES or {} }) do
    for _, name in ipairs(names) do
      identity[name] = found[name]
    end
  end
  if not PLAIN_TYPES[found.dataType] then
    identity.dataType = found.dataType
  end
  local words = {}
  for i, name in ipairs(text.sorted_keys(identity)) do
    words[i] = name .. "=" .. identity[name]
  end
  for _, key in ipairs(AXES) do
    words[#words + 1] = labels[key] and key
  end
  return table.concat(words, " "), identity
end

--- Gives each field of a file its `labels` and its `quantity`, which has the `keys` that define it.
---@param fields table[]
---@param quantities table those that are known, which it adds to
function M.label(fields, quantities)
  local whats = keys.of_alike(fields, IDENTITY .. " " .. UNNAMED .. " " .. LABELS, function(field)
    return field.what
  end)
  local whens = keys.of_alike(fields, TIMES, function(field, i)
    return field.when .. (whats[i].stepType or "")
  end)
  for i, field in ipairs(fields) do
    local what, when = whats[i], whens[i]
    if not when.endStep then
      refuse("the GRIB message at byte %d has a lead time that ecCodes cannot read", field.offset)
    end
    when.start = when.start or start_of(field, when)
    field.labels = {
      number = what.number,
      time = when.start,
      step = when.endStep / 3600,
      level = what.level,
      directionNumber = what.directionNumber,
      frequencyNumber = what.frequencyNumber,
    }
    field.first_step = (when.startStep or when.endStep) / 3600
    field.bottom = what.bottomLevel
    if not what.name then
      what.name, what.identity = identity_of(what, field.labels)
    end
    quantities[field.grid] = quantities[field.grid] or {}
    local on_grid = quantities[field.grid]
    on_grid[what.name] = on_grid[what.name] or { keys = what.identity }
    field.quantity = on_grid[what.name]
    field.what = nil
    field.when = nil
  end
end

local function place_of(field)
  local labels = field.labels
  local member, direction, frequency = labels.number or 0, labels.directionNumber or 0, labels.frequencyNumber or 0
  return string.pack("jjddjj", member, labels.time, labels.step, labels.level or 0, direction, frequency)
end

-- A field whose place is taken, as by a sum over another period, goes to a further variable of its quantity.
local function variables_of(fields)
  local variables, by_quantity, repeated = {}, {}, nil
  for _, field in ipairs(fields) do
    local known = by_quantity[field.quantity] or { taken = {} }
    by_quantity[field.quantity] = known
    local place = place_of(field)
    local count = known.taken[place] or 0
    known.taken[place] = count + 1
    if not known[count + 1] then
      known[count + 1] = { keys = field.quantity.keys, grid = field.grid, fields = {}, at = {}, siblings = known }
      table.insert(variables, known[count + 1])
    end
    local before = count > 0 and known[count].at[place]
    if before and before.first_step == field.first_step and before.bottom == field.bottom then
      repeated = repeated or field
    end
    known[count + 1].at[place] = field
    table.insert(known[count + 1].fields, field)
  end
  if repeated then
    local message = "%s: the field at byte %d has the same labels as an earlier one: such fields are kept apart"
    core.notice(text.printable(message:format(repeated.file.name, repeated.offset)))
  end
  return variables
end

local function axis_of(variable, key)
  local name = key
  if key == "level" and variable.keys.typeOfLevel ~= "unknown" then
    name = variable.keys.typeOfLevel or key
  end
  local seen = {}
  for _, field in ipairs(variable.fields) do
    seen[field.labels[key]] = field.labels[key] -- as a key, a whole float would become an integer
  end
  local labels = {}
  for _, label in pairs(seen) do
    table.insert(labels, label)
  end
  table.sort(labels, function(a, b)
    if M.FALLING[name] then
      return a > b
    end
    return a < b
  end)
  return { name = name, key = key, labels = labels, signature = name .. ":" .. table.concat(labels, ",") }
end

--- The cubes of labelled fields. Each has its `variables`, their `axes` and `grid`, and its `size` in fields.
---@param fields table[]
---@return table[]
function M.of(fields)
  local cubes, by_signature = {}, {}
  for _, variable in ipairs(variables_of(fields)) do
    local axes, words = {}, { variable.grid }
    for _, key in ipairs(AXES) do
      if variable.fields[1].labels[key] then
        table.insert(axes, axis_of(variable, key))
        table.insert(words, axes[#axes].signature)
      end
    end
    local signature = table.concat(words, " ")
    if not by_signature[signature] then
      by_signature[signature] = { axes = axes, grid = variable.grid, variables = {}, size = 0 }
      table.insert(cubes, by_signature[signature])
    end
    local cube = by_signature[signature]
    table.insert(cube.variables, variable)
    cube.size = cube.size + #variable.fields
    variable.at = nil
  end
  return cubes
end

--- Whether cubes can share one group: they have one grid, and agree on each axis that they have in common.
---@param cubes table[]
---@return boolean
function M.fit_together(cubes)
  local signatures = {}
  for _, cube in ipairs(cubes) do
    if cube.grid ~= cubes[1].grid then
      return false
    end
    for _, axis in ipairs(cube.axes) do
      signatures[axis.name] = signatures[axis.name] or axis.signature
      if signatures[axis.name] ~= axis.signature then
        return false
      end
    end
  end
  return true
end

return M
