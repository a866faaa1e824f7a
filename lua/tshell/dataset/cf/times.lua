-- How times are stored: in counts from which they come back exactly.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local companions = require("tshell.dataset.companions")
local core = require("tshell.core")
local decode = require("tshell.dataset.cf.decode")
local pack = require("tshell.dataset.cf.pack")
local packings = require("tshell.dataset.cf.packing")
local ranges = require("tshell.dataset.cf.ranges")
local refuse = require("tshell.dataset.source").refuse
local remarks = require("tshell.dataset.remarks")
local spans = require("tshell.dataset.cf.spans")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

-- Up to this many times are looked at, to choose their units.
local FEW = 1 << 20

local EPOCH = " since 1970-01-01 00:00:00"

-- Seconds by which a later time may follow one that is there. Units that hold these hold any.
local AWKWARD_STEPS = { 1.000123, 3601.777777, 316224000.5 }

--- The calendar in which a variable's times are counted. Its encoding may name its own in another way, or one that
--- has the same instants.
---@param spec table
---@return string
function M.calendar(spec)
  local own, named = spec.array.calendar, spec.encoding.calendar
  if named == nil then
    return own
  end
  local unit, reason = core.time_unit("days since 2000-01-01", tostring(named):match("%S+") or "standard")
  return unit and array.calendars_mix(unit.calendar, own) and unit.calendar
    or refuse("%s", reason or ("its times are in the %s calendar, and cannot be stored in %s"):format(own, named))
end

local function require_unmoved(times, stored, packing, unit, units)
  local counts = core.cast(core.view(stored, packing.meant), "float64")
  counts = packing.scales and counts * (packing.scale or 1) + (packing.offset or 0) or counts
  local missing = times:isnan()
  local back = core.times_from_counts(ts.where(missing, 0, counts), unit)
  local moved = ts.logical_and(back:not_equal(times), missing:logical_not())
  if moved:any() then
    local at = moved:argmax()
    refuse("%s would become %s in %s '%s'", times[at], back[at], packing.stored, units)
  end
end

--- A function from times to stored counts, which raises if they would not be read back the same.
---@param packing table as pack.lua takes it
---@param units string
---@param calendar string
---@return fun(x: Tensor): Tensor
function M.packer(packing, units, calendar)
  local unit, reason = core.time_unit(units, calendar)
  if not unit then
    refuse("its units '%s' cannot be used: %s", units, reason)
  end
  local is_integral = packings.is_integer(packing.stored) and not packing.scales
  if is_integral and packing.meant == "int64" and not packing.filler then
    packing.filler = packings.element(packing, math.mininteger) -- as in xarray
  end
  local pack_counts = pack.packer(packing)
  return function(x)
    local times = core.reshape(x, { -1 })
    local stored = pack_counts(core.counts_from_times(times, unit, is_integral), times:isnan())
    if not is_integral then
      require_unmoved(times, stored, packing, unit, units)
    end
    return core.reshape(stored, x.shape)
  end
end

-- A member is a variable's `spec`, its own `encoding`, and if they are few its `times`. A choice has `units`, and
-- a `dtype` unless each member keeps its own packing.
local function encoding_for(member, choice)
  local encoding = attributes.copy(member.encoding)
  if choice.dtype then
    packings.remove(encoding, packings.CODING)
    packings.remove(encoding, packings.RANGES)
  end
  encoding.units, encoding.dtype = choice.units, choice.dtype or encoding.dtype
  return encoding
end

local function holds(member, encoding, calendar)
  local packing = packings.of(encoding, encoding.dtype)
  packing.filler, packing.limits = packing.fills[1], ranges.limits(encoding, packing)
  local convert = M.packer(packing, encoding.units, calendar)
  for _, step in ipairs(member.times and member.will_grow and AWKWARD_STEPS or {}) do
    if not core.try(convert, member.times[{ "-1:" }] + step) then
      return false
    end
  end
  return not member.times or core.try(convert, member.times)
end

local function all_hold(members, choice, calendar)
  for _, member in ipairs(members) do
    if not holds(member, encoding_for(member, choice), calendar) then
      return false
    end
  end
  return true
end

-- With a dtype and no units, counts start at the first time if they must.
local function choices_in_dtype(lead)
  local dtype, choices = lead.encoding.dtype, {}
  local present = lead.times and lead.times[lead.times:isnan():logical_not()]
  choices[1] = { units = "seconds" .. EPOCH }
  if dtype == "int64" or not present or present.size == 0 then
    return dtype == "int64" and {} or choices
  end
  local origin = tostring(present[0]):gsub("T", " ")
  for _, unit in ipairs({ "seconds", "minutes", "hours", "days", "milliseconds", "microseconds" }) do
    table.insert(choices, { units = unit .. " since " .. origin })
  end
  return choices
end

-- What the encoding names comes first. The last choice holds all times, as far as the format can.
local function choices_for(lead, target)
  local units, choices = lead.encoding.units, {}
  if lead.needs_fractions then
    choices = { { units = units, dtype = "float64" } }
  elseif units and (lead.times or not lead.will_grow) then
    choices = { { units = units } }
    choices[2] = not lead.will_grow and { units = units, dtype = "float64" } or nil
  elseif not units and lead.names_dtype then
    choices = choices_in_dtype(lead)
  end
  if target.narrows then
    table.insert(choices, { units = "seconds" .. EPOCH, dtype = "float64" })
  elseif lead.all_seen and not lead.can_grow then
    table.insert(choices, { units = "seconds" .. EPOCH, dtype = "int64" })
  end
  table.insert(choices, { units = "microseconds" .. EPOCH, dtype = target.narrows and "float64" or "int64" })
  return choices
end

local function member_of(spec, target)
  local member = { spec = spec, encoding = attributes.copy(spec.encoding) }
  local encoding = member.encoding
  if encoding.dtype == "datetime" then
    encoding.dtype = nil
  end
  member.names_dtype = encoding.dtype ~= nil
  encoding.dtype = (target.narrows or {})[encoding.dtype or "int64"] or encoding.dtype or "int64"
  if array.size(spec.array.shape) <= FEW then
    member.times = core.reshape(array.whole(spec.array):to("cpu"), { -1 })
  end
  return member
end

-- xarray gives a single time whole days since itself, which fit no other.
local function has_improvised_units(lead, calendar)
  local unit = lead.encoding.units and core.time_unit(lead.encoding.units, calendar)
  local is_single = lead.times and lead.times.size == 1 and packings.is_integer(lead.encoding.dtype)
  return unit and is_single and core.copy(lead.times):view("int64")[0] == unit.origin
end

-- Units that came with the first times say nothing about those to be appended, so they are kept only if they hold
-- any, or if the user named them. In a format that has only chunks, every dimension can grow.
local function foresee_growth(lead, calendar, target, growth)
  local asked = lead.spec.asked or {}
  for _, dim in ipairs(lead.spec.dims) do
    lead.can_grow = lead.can_grow or growth.unlimited[dim] or target.always_chunks
    lead.will_grow = lead.will_grow or growth.asked[dim]
  end
  lead.will_grow = lead.will_grow or lead.can_grow and has_improvised_units(lead, calendar)
  lead.needs_fractions = lead.will_grow and asked.units and not asked.dtype
  lead.will_grow = lead.will_grow and not (asked.units or asked.dtype)
end

local function follow(bounds, lead)
  local asked = bounds.spec.asked or {}
  for _, name in ipairs({ "units", "calendar" }) do
    if asked[name] and asked[name] ~= lead.encoding[name] then
      refuse("its bounds %s must have the same %s", bounds.spec.name, name)
    end
  end
  if bounds.encoding.units ~= lead.encoding.units and not asked.dtype then
    bounds.encoding = encoding_for(bounds, lead.encoding)
  end
  bounds.encoding.calendar, bounds.will_grow = lead.encoding.calendar, lead.will_grow
  lead.all_seen = lead.all_seen and bounds.times ~= nil
end

local function note_other_encoding(lead, choice)
  local asked, own = lead.spec.asked or {}, lead.encoding
  local other_units = own.units and own.units ~= choice.units and not lead.will_grow
  if other_units or asked.dtype and choice.dtype and choice.dtype ~= own.dtype then
    local message = "%s: its times do not fit %s, and are stored as %s %s"
    local wanted = own.units and own.dtype .. " " .. own.units or own.dtype
    remarks.add(message:format(lead.spec.path, wanted, choice.dtype, choice.units))
  end
end

-- The specs of times and perhaps their bounds, with the encodings in which they are to be stored.
local function choose_for_family(specs, target, growth)
  local lead, calendar = member_of(specs[1], target), M.calendar(specs[1])
  local members = { lead, specs[2] and member_of(specs[2], target) }
  lead.all_seen = lead.times ~= nil
  foresee_growth(lead, calendar, target, growth)
  lead.encoding.implied = nil -- bounds that are saved without their coordinate need their own units
  if members[2] then
    follow(members[2], lead)
  end
  local choices = choices_for(lead, target)
  while choices[2] and not all_hold(members, choices[1], calendar) do
    table.remove(choices, 1)
  end
  note_other_encoding(lead, choices[1])
  local chosen = {}
  for i, member in ipairs(members) do
    chosen[i] = variable.derive(member.spec, { encoding = encoding_for(member, choices[1]) })
    if choices[1].units ~= member.spec.encoding.units then
      packings.remove(chosen[i].attrs, { "actual_range", table.unpack(packings.RANGES) })
    end
  end
  return chosen
end

-- Units and a calendar that were put among the attributes of times are meant for the encoding.
local function with_attributes_as_encoding(spec)
  if not (decode.counts_time(spec.attrs) or spec.attrs.calendar) then
    return spec
  end
  local asked = attributes.copy(spec.asked)
  spec = variable.derive(spec, { asked = asked })
  asked.units = asked.units or decode.counts_time(spec.attrs) and spec.attrs.units or nil
  asked.calendar = asked.calendar or spec.attrs.calendar
  spec.encoding.units = asked.units or spec.encoding.units
  spec.encoding.calendar = asked.calendar or spec.encoding.calendar
  return spec
end

-- xarray counts spans in the longest unit that fits those at hand. Later ones may be fractions of it.
local function with_room_for_spans(spec, growth)
  local is_coarse = tostring(spec.attrs.dtype):find("^timedelta") and (spans.seconds(spec) or 0) > 1
  for _, dim in ipairs(is_coarse and not spec.asked and spec.dims or {}) do
    if growth.asked[dim] then
      spec = variable.derive(spec, {})
      packings.remove(spec.encoding, packings.KEYS)
      spec.encoding.dtype = "float64"
    end
  end
  return spec
end

--- Chooses the units and dtypes of the times among the variables of a new group. Bounds get the units and the
--- calendar of their coordinate.
---@param specs table[] which is changed
---@param target table
---@param growth table the sets of the dimensions that are `unlimited`, and of those `asked` to be so
---@param call function calls a function on behalf of a spec
function M.choose_units(specs, target, growth, call)
  local places, bounds_of, is_bounds = {}, {}, {}
  for i, spec in ipairs(specs) do
    if spec.array.dtype == "datetime" then
      places[spec.name], specs[i] = i, with_attributes_as_encoding(spec)
    else
      specs[i] = with_room_for_spans(spec, growth)
    end
  end
  for _, name in ipairs(text.sorted_keys(places)) do
    local i = places[name]
    local other = places[companions.bounds_name(specs[i].attrs) or ""]
    if other and not is_bounds[other] and companions.can_bound(specs[other], specs[i]) then
      bounds_of[i], is_bounds[other] = other, true
    end
  end
  for i, spec in ipairs(specs) do
    if places[spec.name] and not is_bounds[i] then
      local chosen = call(spec, choose_for_family, { spec, specs[bounds_of[i]] }, target, growth)
      specs[i] = chosen[1]
      if bounds_of[i] then
        specs[bounds_of[i]] = chosen[2]
      end
    end
  end
end

return M
