-- The options for reading a table.
local core = require("tshell.core")
local quoting = require("tshell.formats.csv.quoting")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local TYPES = { delimiter = "string", encoding = "string", units = "boolean", dayfirst = "boolean" }

-- pandas numbers the first line 0.
local HEADERS = { [true] = true, [0] = true, [1] = true, [false] = false }

local function check_marks(options)
  if options.delimiter and not options.delimiter:find('^[^"\r\n\128-\255]$') then
    refuse('the delimiter is one character; " " stands for any run of spaces')
  elseif options.decimal ~= nil and options.decimal ~= "." and options.decimal ~= "," then
    refuse('decimal is "." or ","')
  end
end

--- Raises on a bad option, and gives a copy in which `header` is a boolean or nil.
---@param given table
---@return table
function M.check(given)
  local options = {}
  for name, value in pairs(given) do
    if TYPES[name] and type(value) ~= TYPES[name] then
      refuse("%s must be a %s, not %s", name, TYPES[name], core.type_phrase(value))
    end
    options[name] = value
  end
  check_marks(options)
  options.skip = text.optional_count("skip", given.skip)
  options.footer = text.optional_count("footer", given.footer)
  if given.quoting ~= nil then
    text.choose("quoting", given.quoting, quoting.STYLES)
  end
  if given.header ~= nil then
    options.header = HEADERS[given.header]
    if options.header == nil then
      refuse("header must be a boolean: give skip for the lines above it")
    end
  end
  return options
end

-- An option has one value for all columns, or a table of values by their names.
local function for_each_column(option, value, names)
  local by_name = type(value) == "table" and type(next(value)) == "string" and #value == 0
  local values, known = {}, {}
  for i, name in ipairs(names) do
    known[name] = true
    if by_name then
      values[i] = value[name]
    else
      values[i] = value
    end
  end
  for name in pairs(by_name and value or {}) do
    if not known[name] then
      refuse("%s: there is no column named '%s'%s", option, name, text.hint(tostring(name), names))
    end
  end
  return values
end

local function as_codes(value)
  local codes = {}
  for key, code in pairs(type(value) == "table" and value or { value }) do
    if math.type(key) ~= "integer" or type(code) ~= "string" and type(code) ~= "number" then
      refuse("na_values takes a string, a number, a list of them, or a table of those by the names of columns")
    end
    table.insert(codes, math.type(code) == "float" and ("%.17g"):format(code) or tostring(code))
  end
  return codes
end

--- For each column, a list of the strings that mark a missing value.
---@param options table
---@param names string[]
---@return table
function M.missing_codes(options, names)
  local codes = for_each_column("na_values", options.na_values, names)
  for i = 1, #names do
    codes[i] = as_codes(codes[i])
  end
  return codes
end

--- The set of those strings for any column, for use before the columns have names.
---@param options table
---@return table
function M.any_missing_code(options)
  local set = {}
  for _, value in pairs(type(options.na_values) == "table" and options.na_values or { options.na_values }) do
    for _, code in ipairs(as_codes(value)) do
      set[code] = true
    end
  end
  return set
end

--- For each column, the dtype that was asked for, or nil.
---@param options table
---@param names string[]
---@return table
function M.dtypes(options, names)
  local dtypes = for_each_column("dtype", options.dtype, names)
  for _, dtype in pairs(dtypes) do
    if type(dtype) ~= "string" then
      refuse("dtype takes the name of a dtype, or a table of those by the names of columns")
    end
  end
  return dtypes
end

return M
