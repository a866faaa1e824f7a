-- Telling a row of units from a row of names or of data.
local M = {}

local LONGEST_UNIT = 100

local function set_of(words)
  local set = {}
  for word in words:gmatch("%S+") do
    set[word] = true
  end
  return set
end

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

local function is_blank(cell)
  return cell:find("^[=_-]*$") or cell == "1"
end

local function is_unit(cell)
  if cell:find("^%b[]$") or cell:find("^%b()$") then
    return true
  elseif cell:find("^[<>~]") or cell:find("^%-?[%d.]+ ?[^%d.e^*]") then
    return false -- a value with its unit, such as 5 mm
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

--- "units" if most of the cells over typed columns are known units; "rule" if the row is a line of dashes, or has the
--- column formats of an RDB file; "perhaps" if half are known, or it has only lone dashes; else nil.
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
  local known, unknown, dashes = 0, 0, 0
  for i, cell in ipairs(cells) do
    local column = profile[i] or { seen = {} }
    local is_dash = cell:find("^[=_-]+$")
    if cell ~= "" and cell ~= "1" and column.seen[cell] then
      return nil
    elseif is_dash then
      dashes = dashes + 1
    elseif not is_blank(cell) and not is_unit(cell) then
      if column.kind == "text" or tonumber(cell) or cell:find("^%d.*%d$") then
        return nil
      end
      unknown = unknown + 1
    elseif not is_blank(cell) and column.typed and not NAMES[cell:lower()] then
      known = known + 1
    end
  end
  if known > unknown then
    return "units"
  end
  return (only_dashes and dashes > 0 or known > 0 and known == unknown) and "perhaps" or nil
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
