-- Telling a row of units from a row of names or of data.
local M = {}

local LONGEST_UNIT = 100

local set_of = require("tshell.base.text").set_of

-- These take a prefix, and their letter case counts.
local SYMBOLS = set_of("m g s A K Hz N Pa J W Wh V S T L l M mol bar eV B Ohm ohm Ω Bq Gy Sv atm t cal C F h d")
local PREFIXES = { "", "p", "n", "u", "µ", "μ", "m", "c", "d", "h", "k", "M", "G", "T" }

local WORDS = set_of([[
  deg degc degf degk degt degree degrees celsius fahrenheit kelvin rad radians north east
  sec second min minute hr hour dy day week mo mn month yr year since per utc gmt yyyy yy mm dd hh ss
  meter metre kilometer kilometre millimeter millimetre gram kilogram tonne ton liter litre watt volt amp ampere pascal
  in inch inches ft feet mi mile nmi lb oz gal mph kph kmh kn kt knot psi inhg mmhg rpm bpm db dbz lux lx ha cfs
  percent pct ppm ppb ppt ppmv ppbv psu pss ntu du au count fraction ratio unitless dimensionless none
  usd eur gbp jpy chf cny dollar euro id name text string code flag arb unit ts rn avg smp tot max std
]])

-- Alone, these are as likely the name of a column.
local NAMES = set_of("second minute hour day week month year count id name text code flag unit ratio fraction max")

local function is_unit_word(word)
  local lower = word:lower()
  if WORDS[lower] or WORDS[lower:match("^(.+)s$")] then
    return true
  end
  for _, prefix in ipairs(PREFIXES) do
    if word:sub(1, #prefix) == prefix and SYMBOLS[word:sub(#prefix + 1)] then
      return true
    end
  end
  return false
end

local SIGNS = { "°", "º", "²", "³", "⁻", "¹", "·", "‰", "℃", "€", "£", "%%", "%$" }

local function is_unit(cell)
  if cell:find("^%b[]$") or cell:find("^%b()$") then
    return true
  elseif cell:find("^[<>~]") or cell:find("^%-?[%d.]+ ?[^%d.e^*]") then
    return false -- a value with its unit, such as 5 mm
  elseif (cell:find("%a%d%d") or cell:find("%a[015-9]") or cell:find("[ /]%d+$")) and not cell:find("since") then
    return false -- a number that is no power, as in A12 or B/5
  end
  local found = false
  for _, sign in ipairs(SIGNS) do
    local rest, count = cell:gsub(sign, " ")
    cell, found = rest, found or count > 0
  end
  for word in cell:gmatch("[%a\128-\255]+") do
    if not is_unit_word(word) then
      return false
    end
    found = true
  end
  return found
end

-- Counts the cells by what they tell, or gives nil if one is surely data. Over typed columns, a unit is `sure` unless
-- it is among the `letters`, as sizes and grades are too; it is `signed` if it is more than a word, as m/s is. Codes
-- have no units. The `ones` may be the unit of a ratio, but more often number the first row.
local function tally(cells, profile)
  local counts = { sure = 0, letters = 0, signed = 0, ones = 0, blank = 0, unknown = 0 }
  for i, cell in ipairs(cells) do
    local column, kind = profile[i] or { seen = {} }, nil
    if cell == "1" then
      kind = "ones"
    elseif column.seen[cell] and cell ~= "" then
      return nil
    elseif cell:find("^[=_-]*$") then
      kind = "blank"
    elseif not is_unit(cell) then
      if column.kind == "text" or tonumber(cell) or cell:find("^%d.*%d$") then
        return nil
      end
      kind = "unknown"
    elseif column.typed and not column.has_codes and not NAMES[cell:lower()] then
      kind = cell:find("^%a%d?$") and "letters" or "sure"
      counts.signed = counts.signed + (cell:find("%W") and 1 or 0)
    end
    if kind then
      counts[kind] = counts[kind] + 1
    end
  end
  return counts
end

--- "units" if most of the cells over typed columns are known units; "rule" if the row is a line of dashes, or has the
--- column formats of an RDB file; "perhaps" if the signs are few, or it has only lone dashes; else nil.
--- A cell that comes again further down is data, such as a mark for a missing value.
---@param cells string[]
---@param profile table from csv_sample
---@return string?
function M.judge(cells, profile)
  for _, cell in ipairs(cells) do
    if #cell > LONGEST_UNIT then
      return nil
    end
  end
  local line = table.concat(cells, " ") .. " "
  local only_dashes = line:find("^[ =_-]+$")
  if only_dashes and line:find("[=_-][=_-][=_-]") or #cells > 2 and line:gsub("%d+[sdn] ", "") == "" then
    return "rule"
  end
  local counts = tally(cells, profile)
  if not counts then
    return nil
  end
  local known = counts.sure + counts.letters
  if counts.ones > 0 then
    return counts.sure > 0 and known > counts.ones and known >= counts.unknown and "perhaps" or nil
  elseif known == 1 and counts.unknown + counts.blank == 0 and counts.signed == 0 then
    return counts.sure == 1 and "perhaps" or nil
  elseif counts.sure > 0 and known > counts.unknown then
    return "units"
  end
  return (only_dashes and line:find("%S") or known > 0 and known >= counts.unknown) and "perhaps" or nil
end

--- Each column's units, without the brackets around them. A dash is none.
---@param cells string[]
---@return table
function M.of(cells)
  local units = {}
  for i, cell in ipairs(cells) do
    if cell:find("^%b[]$") or cell:find("^%b()$") then
      cell = cell:sub(2, -2)
    end
    units[i] = not cell:find("^[=_-]*$") and cell or nil
  end
  return units
end

return M
