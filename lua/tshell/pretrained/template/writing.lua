-- A template's values as text: as Python's `str`, `repr` and `json.dumps` write them, and its two kinds of format.
local budget = require("tshell.pretrained.template.budget")
local values = require("tshell.pretrained.template.values")

local M = {}

local fail, kind_of = budget.fail, values.kind

local DEEPEST = 100

-- The fewest digits that read back as the same number.
local function float_text(x)
  if x ~= x or math.abs(x) == math.huge then
    if x ~= x then
      return "nan"
    end
    return x > 0 and "inf" or "-inf"
  end
  local decimals = 0
  while tonumber(("%." .. decimals .. "e"):format(x)) ~= x do
    decimals = decimals + 1
  end
  local scientific = ("%." .. decimals .. "e"):format(x)
  local exponent = tonumber(scientific:match("e(.*)"))
  if exponent < -4 or exponent >= 16 then
    return scientific
  end
  return ("%." .. math.max(decimals - exponent, 1) .. "f"):format(x)
end

local function number_text(x)
  return math.type(x) == "integer" and tostring(x) or float_text(x)
end

local ESCAPES = { ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t", ["'"] = "\\'", ['"'] = '\\"' }

local function python_string(text)
  budget.spend_bytes(4 * #text)
  local quote = text:find("'") and not text:find('"') and '"' or "'"
  local escaped = text:gsub("[\0-\31\127\\" .. quote .. "]", function(byte)
    return ESCAPES[byte] or ("\\x%02x"):format(byte:byte())
  end):gsub("\194([\128-\160\173])", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end)
  return quote .. escaped .. quote
end

local function require_shallow(depth)
  budget.spend(1)
  if depth > DEEPEST then
    fail("a value is nested over %d deep", DEEPEST)
  end
end

local WORDS = { [true] = "True", [false] = "False", [values.NONE] = "None" }

local function repr(value, depth)
  require_shallow(depth)
  local kind, pieces = kind_of(value), {}
  if WORDS[value] then
    return WORDS[value]
  elseif kind == "number" then
    return number_text(value)
  elseif kind == "string" then
    return python_string(value)
  elseif kind == "undefined" then
    return "Undefined"
  elseif kind == "dict" then
    for i, key in ipairs(value.keys) do
      pieces[i] = repr(key, depth + 1) .. ": " .. repr(value.entries[key], depth + 1)
    end
    return "{" .. budget.concat(pieces, ", ") .. "}"
  elseif not values.is_sequence(value) or value.is_generator then
    fail("a %s cannot be printed", value.is_generator and "generator" or kind)
  end
  for i = 1, #value do
    pieces[i] = repr(value[i], depth + 1)
  end
  if kind == "list" then
    return "[" .. budget.concat(pieces, ", ") .. "]"
  end
  return "(" .. budget.concat(pieces, ", ") .. (#value == 1 and ",)" or ")")
end

---@param value any
---@return string
function M.str(value)
  if type(value) == "string" then
    return value
  end
  return kind_of(value) == "undefined" and "" or repr(value, 0)
end

local JSON_ESCAPES = { ["\b"] = "\\b", ["\f"] = "\\f" }
local JSON_WORDS = { True = "true", False = "false", None = "null", nan = "NaN", inf = "Infinity" }
JSON_WORDS["-inf"] = "-Infinity"

local function as_utf16_escapes(character)
  local code = utf8.codepoint(character, 1, 1, true)
  if code < 0x10000 then
    return ("\\u%04x"):format(code)
  end
  return ("\\u%04x\\u%04x"):format(0xd800 + (code - 0x10000 >> 10), 0xdc00 + (code & 0x3ff))
end

local function json_string(text, style)
  budget.spend_bytes(6 * #text)
  text = text:gsub('[\0-\31"\\]', function(byte)
    return JSON_ESCAPES[byte] or ESCAPES[byte] or as_utf16_escapes(byte)
  end)
  if style.ensure_ascii then
    text = text:gsub("[\x7f\xc2-\xf4][\x80-\xbf]*", as_utf16_escapes)
  end
  return '"' .. text .. '"'
end

local function json(value, style, depth)
  require_shallow(depth)
  local kind, pieces = kind_of(value), {}
  if kind == "string" then
    return json_string(value, style)
  elseif kind == "number" or WORDS[value] then
    return JSON_WORDS[M.str(value)] or M.str(value)
  elseif kind == "dict" then
    local keys = table.move(value.keys, 1, #value.keys, 1, {})
    if style.sort_keys then
      table.sort(keys, values.is_less)
    end
    for i, key in ipairs(keys) do
      local name = type(key) == "string" and key or json(key, style, depth)
      pieces[i] = json_string(name, style) .. style.colon .. json(value.entries[key], style, depth + 1)
    end
  elseif values.is_sequence(value) and not value.is_generator then
    for i = 1, #value do
      pieces[i] = json(value[i], style, depth + 1)
    end
  else
    fail("JSON cannot hold a %s", values.defined(value).is_generator and "generator" or kind)
  end
  local brackets = kind == "dict" and "{%s}" or "[%s]"
  if not style.indent or #pieces == 0 then
    return brackets:format(budget.concat(pieces, style.comma))
  end
  budget.spend_bytes(#style.indent * (depth + 1))
  local inner = "\n" .. style.indent:rep(depth + 1)
  return brackets:format(inner .. budget.concat(pieces, style.comma .. inner) .. "\n" .. style.indent:rep(depth))
end

---@param value any
---@param style table `comma`, `colon`; and perhaps the text of an `indent`, `sort_keys`, `ensure_ascii`
---@return string
function M.json(value, style)
  return json(value, style, 0)
end

local function by_conversion(flags, letter, value)
  if letter == "s" or letter == "r" then
    return flags == "" and (letter == "s" and M.str(value) or repr(value, 0))
  elseif not flags:find("^[-+0 ]?%d?%d?%.?%d?%d?$") then
    return nil
  end
  value = values.expect(values.numeric(value), "number")
  if letter:find("[di]") and not flags:find("%.") then
    local truncated = math.tointeger(value >= 0 and math.floor(value) or math.ceil(value))
    return truncated and ("%" .. flags .. "d"):format(truncated)
  end
  return letter:find("[feg]") and ("%" .. flags .. letter):format(value)
end

--- `format % arguments`
---@param format string
---@param arguments any[]
---@return string
function M.percent_format(format, arguments)
  local used = 0
  local result = format:gsub("%%([^%a%%]*)([%a%%]?)", function(flags, letter)
    if letter == "%" then
      return "%"
    end
    used = used + 1
    local made = arguments[used] ~= nil and by_conversion(flags, letter, arguments[used])
    budget.spend_bytes(used * #(made or ""))
    return made or fail("the format '%%%s%s' has no argument, or is not supported", flags:sub(1, 20), letter)
  end)
  return used == #arguments and result or fail("a format has %d arguments, and uses %d", #arguments, used)
end

--- `format.format(arguments)`, with fields that are empty, a number or a name.
---@param format string
---@param arguments table
---@return string
function M.brace_format(format, arguments)
  local pieces, at, used = {}, 1, 0
  while at <= #format do
    budget.spend(1)
    local plain, field = format:match("^[^{}]+", at), format:match("^{([%w_]*)}", at)
    if plain then
      table.insert(pieces, plain)
      at = at + #plain
    elseif format:find("^{{", at) or format:find("^}}", at) then
      table.insert(pieces, format:sub(at, at))
      at = at + 2
    else
      local value = arguments.named.entries[field or fail("a field of a format may only be a name or a number")]
      if value == nil then
        value = arguments[(field == "" and used or tonumber(field) or -1) + 1]
      end
      table.insert(pieces, value ~= nil and M.str(value) or fail("a format has no argument for {%s}", field))
      used = used + 1
      at = at + #field + 2
    end
  end
  return budget.concat(pieces)
end

return M
