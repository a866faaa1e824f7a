-- Normalizers: functions from text to text. They also take and give origins, if those are wanted: see origins.lua.
local core = require("tshell.core")
local parts = require("tshell.pretrained.tokenizer.parts")
local patterns = require("tshell.pretrained.tokenizer.patterns")

local BUILDERS = {}

local function replacer(pattern, replacement)
  return parts.replacer(core.regex(pattern), replacement)
end

local function unchanged(text, origins)
  return text, origins
end

-- For a change of a whole text that is the same as that of each of its units. Only for origins is it made unit by unit.
local function by_units(pattern, change)
  local change_each = replacer(pattern, change)
  return function(text, origins)
    if origins then
      return change_each(text, origins)
    end
    return change(text)
  end
end

local CHARACTER, GRAPHEME = [[\O]], [[\X]]

local function form(composed, compatible)
  local function normalize(text)
    return text:find("[\128-\255]") and core.normal_form(text, composed, compatible) or text
  end
  return function()
    local by_characters, by_graphemes = by_units(CHARACTER, normalize), by_units(GRAPHEME, normalize)
    return function(text, origins)
      local is_local = not origins or text:gsub(parts.CHARACTER, normalize) == normalize(text)
      return (is_local and by_characters or by_graphemes)(text, origins)
    end
  end
end

BUILDERS.NFC, BUILDERS.NFD = form(true, false), form(false, false)
BUILDERS.NFKC, BUILDERS.NFKD = form(true, true), form(false, true)

local function lower_character(character)
  return character == "İ" and "i\u{307}" or utf8.char(core.lower_point(utf8.codepoint(character)))
end

function BUILDERS.Lowercase()
  return by_units(CHARACTER, function(text)
    return (text:lower():gsub("[\194-\244][\128-\191]*", lower_character))
  end)
end

function BUILDERS.StripAccents()
  return replacer([[\p{M}]], "")
end

function BUILDERS.Strip(entry)
  local left = entry.strip_left and replacer([[\A\s+]], "") or unchanged
  local right = entry.strip_right and replacer([[\s+\z]], "") or unchanged
  return function(text, origins)
    return right(left(text, origins))
  end
end

function BUILDERS.Replace(entry)
  return parts.replacer(patterns.of(entry.pattern), entry.content)
end

function BUILDERS.Prepend(entry)
  return replacer([[\A(?=\O)]], entry.prepend)
end

function BUILDERS.ByteLevel()
  local characters = parts.byte_alphabet()
  return by_units(CHARACTER, function(text)
    return (text:gsub(".", characters))
  end)
end

function BUILDERS.Nmt()
  local without_controls = replacer([=[[\x01-\x08\x0b\x0e-\x1f\x7f\x{8f}\x{9f}]]=], "")
  local spaces = [=[[\t\n\f\r\x{1680}\x{200b}-\x{200f}\x{2028}\x{2029}\x{2581}\x{feff}\x{fffd}]]=]
  local with_spaces = replacer(spaces, " ")
  return parts.chain({ without_controls, with_spaces })
end

local HAN = [=[[\x{4e00}-\x{9fff}\x{3400}-\x{4dbf}\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f}\x{2b920}-\x{2ceaf}]=]
  .. [=[\x{f900}-\x{faff}\x{2f800}-\x{2fa1f}]]=]

function BUILDERS.BertNormalizer(entry)
  local steps = {}
  if entry.clean_text then
    table.insert(steps, replacer([=[(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{fffd}]]=], ""))
    table.insert(steps, replacer([=[[^\S ]]=], " "))
  end
  if entry.handle_chinese_chars then
    table.insert(steps, replacer(HAN, function(character)
      return " " .. character .. " "
    end))
  end
  if parts.setting(entry.strip_accents, entry.lowercase) then
    table.insert(steps, BUILDERS.NFD())
    table.insert(steps, replacer([[\p{Mn}]], ""))
  end
  if entry.lowercase then
    table.insert(steps, BUILDERS.Lowercase())
  end
  return parts.chain(steps)
end

-- SentencePiece's table: a size, a trie as a double array of that size, and the replacements.
-- Gives the replacement of the shortest start of `key` that has one.
local function look_up(map, key)
  local function unit_at(place)
    return (string.unpack("<I4", map, 5 + 4 * place))
  end
  local function offset(unit)
    return unit >> 10 << ((unit & 512) >> 6)
  end
  local place = offset(unit_at(0))
  for i = 1, #key do
    local byte = key:byte(i)
    local unit = unit_at(place ~ byte)
    if byte == 0 or unit & 0x800000ff ~= byte then
      return nil
    end
    place = place ~ byte ~ offset(unit)
    if unit & 256 ~= 0 then
      return (string.unpack("z", map, 5 + string.unpack("<I4", map) + (unit_at(place) & 0x7fffffff)))
    end
  end
end

-- As in the tokenizers package, a grapheme of under six bytes is first looked up whole.
function BUILDERS.Precompiled(entry)
  local map, known = require("tshell.base.base64").decode(parts.setting(entry.precompiled_charsmap, "")), {}
  local function replace_character(character)
    return look_up(map, character)
  end
  return #map == 0 and unchanged or replacer(GRAPHEME, function(grapheme)
    if #grapheme < 6 then
      known[grapheme] = known[grapheme] or look_up(map, grapheme) or grapheme:gsub(parts.CHARACTER, replace_character)
    end
    return known[grapheme] or (grapheme:gsub(parts.CHARACTER, replace_character))
  end)
end

function BUILDERS.Sequence(entry)
  return parts.sequence("normalizer", BUILDERS, entry.normalizers)
end

return function(entry)
  return parts.build("normalizer", BUILDERS, entry) or unchanged
end
