-- The parts of dates, the periods that texts name, and the bins of resampling, in any calendar.
local core = require("tshell.core")
local text = require("tshell.text")
local ts = require("tshell")

local M = {}

local SECOND = 1000000
local MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND

local function counts_of(times)
  return core.copy(times):view("int64")
end

local function date_part(row)
  return function(times)
    return core.reshape(core.date_parts(times)[row], times.shape)
  end
end

local function clock_part(unit, whole)
  return function(times)
    return counts_of(times) % whole // unit
  end
end

M.PARTS = { year = date_part(0), month = date_part(1), day = date_part(2), dayofyear = date_part(3) }
M.PARTS.hour, M.PARTS.minute, M.PARTS.second =
  clock_part(HOUR, DAY), clock_part(MINUTE, HOUR), clock_part(SECOND, MINUTE)

function M.PARTS.quarter(times)
  return (M.PARTS.month(times) + 2) // 3
end

function M.PARTS.season(times)
  return core.take(core.tensor({ "DJF", "MAM", "JJA", "SON" }, "string", "cpu"), M.PARTS.month(times) % 12 // 3, 0)
end

-- Monday is 0, and 1970 began on a Thursday.
function M.PARTS.dayofweek(times)
  if not times.calendar:find("gregorian") and times.calendar ~= "standard" then
    text.fail("the %s calendar has no days of the week", times.calendar)
  end
  return (counts_of(times) // DAY + 3) % 7
end

M.PARTS.weekday = M.PARTS.dayofweek

---@param written string|string[]
---@param calendar string
---@return Tensor int64 microseconds
local function parse(written, calendar)
  return counts_of(core.tensor(written, "datetime", "cpu", calendar))
end

-- Months count from January of year 0.
local function month_text(month)
  return ("%s%04d-%02d"):format(month < 0 and "-" or "", math.abs(month // 12), month % 12 + 1)
end

--- The period that a text names, as its first microsecond and the next one's, and its length if that is fixed.
---@param written string
---@param calendar string
---@return integer
---@return integer
function M.period(written, calendar)
  local first = parse(written, calendar):item()
  local year, rest = written:match("^([+-]?%d+)(.*)")
  local fields = select(2, (rest or ""):gsub("([Tt ].-)[Zz+-].*", "%1"):gsub("%d+", ""))
  if not year then
    text.fail("'%s' names no time", written)
  elseif fields < 2 then
    local months = fields == 0 and 12 or tonumber(rest:match("%d+"))
    return first, parse(month_text(12 * tonumber(year) + months), calendar):item()
  end
  return first, first + (({ DAY, HOUR, MINUTE, SECOND })[fields - 1] or 1)
end

--- The longest of a day, an hour, a minute and a second that all the times are whole numbers of.
---@param counts Tensor
---@return integer
function M.resolution(counts)
  for _, unit in ipairs({ DAY, HOUR, MINUTE, SECOND }) do
    if not (counts % unit):any() then
      return unit
    end
  end
  return 1
end

--- Microseconds as times.
---@param counts Tensor
---@param calendar string
---@return Tensor
function M.from_counts(counts, calendar)
  return core.times_from_counts(counts, core.time_unit("microseconds since 1970-01-01", calendar))
end

local FIXED = { s = SECOND, min = MINUTE, h = HOUR, D = DAY }
local OLDER = { S = "s", T = "min", H = "h", d = "D", M = "ME", Q = "QE", Y = "YE", A = "YE", AS = "YS" }
local MONTHS = { M = 1, Q = 3, Y = 12 }

local function anchor_of(anchor, names, otherwise)
  local at = anchor ~= "" and #anchor == 3 and names:find(anchor:upper(), 1, true)
  return anchor == "" and otherwise
    or at and at % 4 == 1 and at // 4
    or text.fail("'%s' is not one of %s", anchor, names)
end

local function fixed_bins(times, length)
  local counts = counts_of(times)
  local origin = counts:min() // DAY * DAY
  local first = origin + (counts:min() - origin) // length * length
  local codes = (counts - first) // length
  return codes, ts.arange(codes:max() + 1, { device = "cpu" }) * length + first
end

local function week_bins(times, count, anchor)
  local days = counts_of(times) // DAY
  local weekday = anchor_of(anchor, "MON TUE WED THU FRI SAT SUN", 6)
  local first = days:min() + (weekday - M.PARTS.dayofweek(times)[days:argmin()]) % 7
  local codes = -((first - days) // (7 * count))
  return codes, (ts.arange(codes:max() + 1, { device = "cpu" }) * (7 * count) + first) * DAY
end

-- A period that is labelled by its end is the last of the first bin, and one labelled by its start the first.
local function month_bins(times, count, unit, anchor)
  local ends, each, labels = unit:sub(2) == "E", MONTHS[unit:sub(1, 1)], {}
  local months = M.PARTS.year(times) * 12 + M.PARTS.month(times) - 1
  local named = anchor_of(anchor, "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC", ends and 11 or 0)
  local first = ends and months:min() + (named - months:min()) % each or months:min() - (months:min() - named) % each
  local codes = ends and -((first - months) // (count * each)) or (months - first) // (count * each)
  for i = 0, codes:max() do
    labels[i + 1] = month_text(first + i * count * each + (ends and 1 or 0))
  end
  return codes, parse(labels, times.calendar) - (ends and DAY or 0)
end

--- For a frequency as pandas writes it: the bin of each time, and the label of each bin.
---@param times Tensor
---@param frequency string
---@return Tensor
---@return Tensor
function M.bins(times, frequency)
  local digits, unit, anchor = tostring(frequency):match("^(%d*)(%a+)%-?(%a*)$")
  local count, codes, labels = tonumber(digits or "") or 1, nil, nil
  unit = OLDER[unit] or unit or ""
  if times.size == 0 or times:isnan():any() then
    text.fail("times to resample must be there, and none may be missing")
  elseif count > 0 and FIXED[unit] and anchor == "" then
    codes, labels = fixed_bins(times, count * FIXED[unit])
  elseif count > 0 and unit == "W" then
    codes, labels = week_bins(times, count, anchor)
  elseif count > 0 and unit:find("^[MQY][SE]$") then
    codes, labels = month_bins(times, count, unit, anchor)
  else
    text.fail("the frequency '%s' is not a number and one of s, min, h, D, W, MS, ME, QS, QE, YS, YE", frequency)
  end
  return codes, M.from_counts(labels, times.calendar)
end

M.counts_of = counts_of

return M
