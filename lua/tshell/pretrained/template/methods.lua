-- Attributes and items of a template's values, among them the methods of Python's texts, dicts and lists.
local budget = require("tshell.pretrained.template.budget")
local core = require("tshell.core")
local text = require("tshell.base.text")
local values = require("tshell.pretrained.template.values")
local writing = require("tshell.pretrained.template.writing")

local M = {}

local bind, expect, fail, given, kind_of = values.bind, values.expect, budget.fail, values.given, values.kind

local function set_of_characters(characters)
  local set = {}
  for character in characters:gmatch(values.CHARACTER) do
    set[character] = true
  end
  return set
end

local SPACES = set_of_characters(
  " \t\n\r\f\v\28\29\30\31\u{85}\u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2007}"
    .. "\u{2008}\u{2009}\u{200a}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}"
)
local LINE_ENDS = set_of_characters("\n\r\f\v\28\29\30\u{85}\u{2028}\u{2029}")

local function character_at(s, at)
  return s:match("^.[\x80-\xbf]*", at)
end

local function start_of_character(s, last)
  while last > 1 and s:byte(last) & 0xc0 == 0x80 do
    last = last - 1
  end
  return last
end

local function strip(s, characters, from_left, from_right)
  local set = given(characters) and set_of_characters(expect(characters, "string")) or SPACES
  local first, last = 1, #s
  while from_left and first <= last and set[character_at(s, first)] do
    first = first + #character_at(s, first)
  end
  while from_right and last >= first and set[s:sub(start_of_character(s, last), last)] do
    last = start_of_character(s, last) - 1
  end
  budget.spend((#s - (last - first + 1)) / 4)
  return s:sub(first, last)
end

local function split_at(s, separator, most)
  local pieces, at = {}, 1
  while #pieces ~= most do
    local found = values.find(s, separator, at)
    if not found then
      break
    end
    budget.spend(1)
    table.insert(pieces, s:sub(at, found - 1))
    at = found + #separator
  end
  table.insert(pieces, s:sub(at))
  return pieces
end

local function split_at_spaces(characters, most)
  local pieces, word = {}, {}
  for _, character in ipairs(characters) do
    if not SPACES[character] or #word > 0 and #pieces == most then
      table.insert(word, character)
    elseif #word > 0 then
      table.insert(pieces, word)
      word = {}
    end
  end
  pieces[#pieces + 1] = word[1] and word
  return pieces
end

local function reversed(list)
  local result = {}
  for i = #list, 1, -1 do
    result[#result + 1] = list[i]
  end
  return result
end

local function split(s, arguments, from_right)
  local separator, most = bind(arguments, { "sep", "maxsplit" })
  most = expect(most or -1, "integer")
  local pieces
  if not given(separator) then
    pieces = split_at_spaces(from_right and reversed(values.items(s)) or values.items(s), most)
    for i, word in ipairs(pieces) do
      pieces[i] = table.concat(from_right and reversed(word) or word)
    end
  elseif expect(separator, "string") == "" then
    fail("a separator cannot be empty")
  elseif from_right then
    pieces = split_at(s:reverse(), separator:reverse(), most)
    for i, piece in ipairs(pieces) do
      pieces[i] = piece:reverse()
    end
  else
    pieces = split_at(s, separator, most)
  end
  return values.list(from_right and reversed(pieces) or pieces)
end

local function with_case(s, is_upper)
  local ascii = s:gsub(is_upper and "[a-z]+" or "[A-Z]+", is_upper and string.upper or string.lower)
  return (ascii:gsub("[\xc2-\xf4][\x80-\xbf]+", function(character)
    budget.spend(1)
    if is_upper and character == "ß" then
      return "SS"
    end
    local code = utf8.len(character) and utf8.codepoint(character)
    return code and utf8.char((is_upper and core.upper_point or core.lower_point)(code))
  end))
end

local function has_affix(s, arguments, is_suffix)
  local wanted = bind(arguments, { "affix" })
  for _, affix in ipairs(kind_of(wanted) == "tuple" and wanted or { wanted }) do
    local length = #expect(affix, "string")
    if affix == (is_suffix and s:sub(math.max(#s - length, 0) + 1) or s:sub(1, length)) then
      return true
    end
  end
  return false
end

-- Each takes the value and the arguments.
local OF_TEXT, OF_DICT, OF_SEQUENCE = {}, {}, {}

for name, sides in pairs({ strip = { true, true }, lstrip = { true, false }, rstrip = { false, true } }) do
  OF_TEXT[name] = function(s, arguments)
    return strip(s, bind(arguments, { "chars" }), sides[1], sides[2])
  end
end

function OF_TEXT.split(s, arguments)
  return split(s, arguments, false)
end

function OF_TEXT.rsplit(s, arguments)
  return split(s, arguments, true)
end

function OF_TEXT.splitlines(s, arguments)
  bind(arguments, {})
  local lines, line = {}, {}
  for _, character in ipairs(values.items((s:gsub("\r\n", "\n")))) do
    if LINE_ENDS[character] then
      table.insert(lines, table.concat(line))
      line = {}
    else
      table.insert(line, character)
    end
  end
  lines[#lines + 1] = line[1] and table.concat(line)
  return values.list(lines)
end

function OF_TEXT.startswith(s, arguments)
  return has_affix(s, arguments, false)
end

function OF_TEXT.endswith(s, arguments)
  return has_affix(s, arguments, true)
end

function OF_TEXT.removeprefix(s, arguments)
  return has_affix(s, arguments, false) and s:sub(#expect(arguments[1], "string") + 1) or s
end

function OF_TEXT.removesuffix(s, arguments)
  return has_affix(s, arguments, true) and s:sub(1, #s - #expect(arguments[1], "string")) or s
end

function OF_TEXT.upper(s, arguments)
  bind(arguments, {})
  return with_case(s, true)
end

function OF_TEXT.lower(s, arguments)
  bind(arguments, {})
  return with_case(s, false)
end

function OF_TEXT.capitalize(s, arguments)
  bind(arguments, {})
  local first = character_at(s, 1) or ""
  return with_case(first, true) .. with_case(s:sub(#first + 1), false)
end

function OF_TEXT.title(s, arguments)
  bind(arguments, {})
  local characters, is_in_word = values.items(s), false
  for i, character in ipairs(characters) do
    local upper, lower = with_case(character, true), with_case(character, false)
    characters[i] = is_in_word and lower or upper
    is_in_word = upper ~= lower
  end
  return table.concat(characters)
end

function OF_TEXT.replace(s, arguments)
  local old, new, most = bind(arguments, { "old", "new", "count" })
  if expect(old, "string") == "" then
    fail("replacing an empty text is not supported")
  end
  return budget.concat(split_at(s, old, expect(given(most) or -1, "integer")), expect(new, "string"))
end

function OF_TEXT.join(s, arguments)
  local pieces = {}
  for i, item in ipairs(values.items(bind(arguments, { "iterable" }))) do
    pieces[i] = expect(item, "string")
  end
  return budget.concat(pieces, s)
end

function OF_TEXT.find(s, arguments)
  local found = values.find(s, expect(bind(arguments, { "sub" }), "string"))
  return found and values.length(s:sub(1, found - 1)) or -1
end

function OF_TEXT.rfind(s, arguments)
  local part = expect(bind(arguments, { "sub" }), "string")
  local found = values.find(s:reverse(), part:reverse())
  return found and values.length(s:sub(1, #s - found - #part + 1)) or -1
end

function OF_TEXT.count(s, arguments)
  local part = expect(bind(arguments, { "sub" }), "string")
  return part == "" and values.length(s) + 1 or #split_at(s, part, -1) - 1
end

function OF_TEXT.isdigit(s, arguments)
  bind(arguments, {})
  return s:find("^%d+$") ~= nil
end

OF_TEXT.format = writing.brace_format

local function for_each_key(dict, arguments, make)
  bind(arguments, {})
  local items = {}
  for i, key in ipairs(values.items(dict)) do
    items[i] = make(key, dict.entries[key])
  end
  return values.list(items)
end

function OF_DICT.items(dict, arguments)
  return for_each_key(dict, arguments, function(key, value)
    return values.list({ key, value }, "tuple")
  end)
end

function OF_DICT.keys(dict, arguments)
  return for_each_key(dict, arguments, function(key)
    return key
  end)
end

function OF_DICT.values(dict, arguments)
  return for_each_key(dict, arguments, function(_, value)
    return value
  end)
end

function OF_DICT.get(dict, arguments)
  local key, otherwise = bind(arguments, { "key", "default" })
  if dict.entries[key] ~= nil then
    return dict.entries[key]
  elseif otherwise == nil then
    return values.NONE
  end
  return otherwise
end

function OF_SEQUENCE.index(list, arguments)
  local wanted = bind(arguments, { "value" })
  for i, item in ipairs(list) do
    if values.equal(item, wanted) then
      return i - 1
    end
  end
  fail("the list does not have that item")
end

M.BY_KIND = { string = OF_TEXT, dict = OF_DICT, list = OF_SEQUENCE, tuple = OF_SEQUENCE }

local CHANGERS = text.set_of("append extend insert pop remove clear sort reverse update setdefault popitem")

local function own_attribute(subject, name)
  local kind = kind_of(values.defined(subject))
  local method = M.BY_KIND[kind] and M.BY_KIND[kind][name]
  if method then
    return values.callable(function(arguments)
      budget.spend_bytes(kind == "string" and #subject or 0)
      return method(subject, arguments)
    end)
  elseif kind == "namespace" then
    return subject.entries[name]
  end
end

local function own_item(subject, key)
  local kind = kind_of(values.defined(subject))
  if kind == "dict" then
    return subject.entries[key]
  elseif math.type(key) == "integer" and (kind == "string" or values.is_sequence(subject)) then
    local items = kind == "string" and values.items(subject) or subject
    return items[key < 0 and #items + key + 1 or key + 1]
  end
end

local function first_found(subject, key, first, second)
  local found = first(subject, key)
  if found == nil then
    found = second(subject, key)
  end
  if found ~= nil then
    return found
  elseif CHANGERS[key] then
    return values.undefined(("'%s', which would change a %s,"):format(key, kind_of(subject)))
  end
  return values.undefined(("'%s' of a %s"):format(type(key) == "table" and kind_of(key) or key, kind_of(subject)))
end

--- `subject.name`: a method comes before an item.
---@param subject any
---@param name string
---@return any
function M.attribute(subject, name)
  return first_found(subject, name, own_attribute, own_item)
end

--- `subject[key]`: an item comes before a method.
---@param subject any
---@param key any
---@return any
function M.item(subject, key)
  return first_found(subject, key, own_item, own_attribute)
end

local function clamped(bound, length, step, otherwise)
  if given(bound) == nil then
    return otherwise
  elseif expect(bound, "integer") < 0 then
    return math.max(bound + length, step < 0 and -1 or 0)
  end
  return math.min(bound, step < 0 and length - 1 or length)
end

--- `subject[start:stop:step]`, where any of those may be nil.
---@param subject any
---@param start any
---@param stop any
---@param step any
---@return any
function M.slice(subject, start, stop, step)
  if type(values.defined(subject)) ~= "string" and not values.is_sequence(subject) then
    fail("a %s cannot be sliced", kind_of(subject))
  end
  step = expect(given(step) or 1, "integer")
  if step == 0 then
    fail("the step of a slice cannot be 0")
  end
  local items, picked = values.items(subject), {}
  local first = clamped(start, #items, step, step < 0 and #items - 1 or 0)
  local past = clamped(stop, #items, step, step < 0 and -1 or #items)
  for at = first, past - (step < 0 and -1 or 1), step do
    picked[#picked + 1] = items[at + 1]
  end
  return type(subject) == "string" and table.concat(picked) or values.list(picked, subject.kind)
end

return M
