-- JSON, to and from Lua values.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")

local M = {}

local List = {}

M.null = setmetatable({}, {
  __name = "null",
  __tostring = function()
    return "null"
  end,
})

--- Marks a table as a list, which matters when it is empty.
---@param items? table
---@return table
function M.list(items)
  return setmetatable(items or {}, List)
end

---@param value any
---@return boolean
function M.is_list(value)
  return getmetatable(value) == List
end

---@param value any
---@return boolean
function M.is_object(value)
  return kinds.is_plain(value)
end

local LARGEST_UINT64 = "18446744073709551615"

local function as_number(digits)
  local padded = ("0"):rep(#LARGEST_UINT64 - #digits) .. digits
  if digits:find("^%d+$") and #padded == #LARGEST_UINT64 and padded <= LARGEST_UINT64 then
    return core.cast(core.tensor(tonumber(digits, 10), "int64", "cpu"), "uint64") -- with a base, it wraps around
  end
  return tonumber(digits)
end

--- An integer that only uint64 holds is a tensor of rank 0, and a larger one a float.
---@param source string
---@param name string for messages
---@return any
function M.decode(source, name)
  return core.json_decode(source, name, M.null, List, as_number)
end

local Digits = {}

--- The same for a document that is to be written back. An integer of any size keeps its digits.
---@param source string
---@param name string
---@return any
function M.decode_to_edit(source, name)
  return core.json_decode(source, name, M.null, List, function(digits)
    return setmetatable({ digits }, Digits)
  end)
end

---@param path string
---@return any
function M.read(path)
  local file <close>, problem = io.open(path, "rb")
  local source, reason = (file or text.fail("%s", problem)):read("a")
  return M.decode(source or text.fail("%s: %s", path, reason), path)
end

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\t"] = "\\t", ["\r"] = "\\r" }

local function escape(byte)
  return ESCAPES[byte] or ("\\u%04x"):format(byte:byte())
end

-- Bytes that are not UTF-8 are taken for Latin-1.
local function quote(value)
  return '"' .. value:gsub(utf8.len(value) and '[\0-\31"\\\127]' or '[\0-\31"\\\127-\255]', escape) .. '"'
end

local INFINITIES = { [math.huge] = "Infinity", [-math.huge] = "-Infinity" }

local function number(value, style)
  if math.type(value) == "integer" then
    return tostring(value)
  elseif value ~= value or math.abs(value) == math.huge then
    local name = INFINITIES[value] or "NaN"
    return style.bare_nonfinite and name or quote(name)
  end
  local digits = ("%.15g"):format(value)
  digits = tonumber(digits) == value and digits or ("%.17g"):format(value)
  return digits:find("[.e]") and digits or digits .. ".0"
end

-- Its nested tables are lists, also where they are empty.
local function as_lists(plain)
  for i, item in ipairs(type(plain) == "table" and M.list(plain) or {}) do
    plain[i] = as_lists(item)
  end
  return plain
end

local encode

local function encode_array(x, style, depth)
  local dtype = core.is_tensor(x) and x.dtype or ""
  if dtype:find("complex") then
    x = core.cast(x, "string")
  elseif dtype:find("float") and dtype ~= "float64" then
    x = x:to("cpu"):astype("string"):astype("float64") -- 0.1, and not 0.10000000149
  end
  local plain = x:totable()
  -- A uint64 that no Lua integer holds stays a tensor.
  return core.is_tensor(plain) and tostring(plain) or encode(as_lists(plain), style, depth)
end

-- 64-bit integers beside missing values would be rounded if they were read as floats.
local function encode_variable(v, style, depth)
  local x, missing = kinds.metafield(v, "__integers")(v)
  if missing then
    local words = core.op("where")(missing, "null", core.cast(x, "string"))
    return (encode_array(words, style, depth):gsub('"', ""))
  end
  return encode(v:read(), style, depth)
end

-- Indexing would give a dataset's own `attrs` for a variable of that name.
local function members_of(ds)
  local members = {}
  for name, member in pairs(ds) do
    members[name] = member
  end
  return members
end

local function is_sequence(value, keys)
  for i, key in ipairs(keys) do
    if key ~= i then
      return false
    end
  end
  return rawlen(value) > 0
end

local function encode_table(value, style, depth)
  local keys = not M.is_list(value) and text.sorted_keys(value)
  local parts, is_list = {}, not keys or is_sequence(value, keys)
  for i, key in ipairs(is_list and value or keys) do
    parts[i] = is_list and encode(key, style, depth + 1)
      or quote(tostring(key)) .. ": " .. encode(value[key], style, depth + 1)
  end
  local inner = style.indent and parts[1] and "\n" .. (" "):rep(style.indent * (depth + 1))
  local body = inner and inner .. table.concat(parts, "," .. inner) .. inner:sub(1, -style.indent - 1)
    or table.concat(parts, ", ")
  return (is_list and "[%s]" or "{%s}"):format(body)
end

function encode(value, style, depth)
  if type(value) == "string" then
    return quote(value)
  elseif type(value) == "number" then
    return number(value, style)
  elseif type(value) == "boolean" then
    return tostring(value)
  end
  local meta = getmetatable(value) or {}
  if value == nil or rawequal(value, M.null) or meta.__name == "missing value" then
    return "null"
  elseif meta == Digits then
    return value[1]
  elseif meta.__name == "variable" then
    return encode_variable(value, style, depth)
  elseif meta.__name == "dataset" then
    return encode_table(members_of(value), style, depth)
  elseif meta.counts_from_zero then
    return encode_array(value, style, depth)
  elseif type(value) ~= "table" or depth > 200 then
    text.fail("JSON cannot hold %s", depth > 200 and "a table that contains itself" or core.type_phrase(value))
  end
  return encode_table(value, style, depth)
end

--- One line unless there is an `indent`, with keys in order.
--- NaN and infinities are strings, or with `bare_nonfinite` as Python writes them.
---@param value any
---@param style? table
---@return string
function M.encode(value, style)
  return encode(value, style or {}, 0)
end

return M
