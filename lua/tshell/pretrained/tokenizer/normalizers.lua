-- Normalizers: functions from text to text.
local core = require("tshell.core")
local parts = require("tshell.pretrained.tokenizer.parts")
local patterns = require("tshell.pretrained.tokenizer.patterns")

local BUILDERS = {}

local function form(composed, compatible)
  local function normalize(text)
    return text:find("[\128-\255]") and core.normal_form(text, composed, compatible) or text
  end
  return function()
    return normalize
  end
end

BUILDERS.NFC, BUILDERS.NFD = form(true, false), form(false, false)
BUILDERS.NFKC, BUILDERS.NFKD = form(true, true), form(false, true)

local function lower_character(character)
  return character == "İ" and "i\u{307}" or utf8.char(core.lower_point(utf8.codepoint(character)))
end

local function lowercase(text)
  return (text:lower():gsub("[\194-\244][\128-\191]*", lower_character))
end

function BUILDERS.Lowercase()
  return lowercase
end

local function replacer(pattern, replacement)
  return parts.replacer(core.regex(pattern), replacement)
end

function BUILDERS.StripAccents()
  return replacer([[\p{M}]], "")
end

function BUILDERS.Strip(entry)
  local left, right = replacer([[\A\s+]], ""), replacer([[\s+\z]], "")
  return function(text)
    text = entry.strip_left and left(text) or text
    return entry.strip_right and right(text) or text
  end
end

function BUILDERS.Replace(entry)
  return parts.replacer(patterns.of(entry.pattern), entry.content)
end

function BUILDERS.Prepend(entry)
  return function(text)
    return text ~= "" and entry.prepend .. text or text
  end
end

function BUILDERS.ByteLevel()
  local characters = parts.byte_alphabet()
  return function(text)
    return (text:gsub(".", characters))
  end
end

function BUILDERS.Nmt()
  local without_controls = replacer([=[[\x01-\x08\x0b\x0e-\x1f\x7f\x{8f}\x{9f}]]=], "")
  local spaces = [=[[\t\n\f\r\x{1680}\x{200b}-\x{200f}\x{2028}\x{2029}\x{2581}\x{feff}\x{fffd}]]=]
  local with_spaces = replacer(spaces, " ")
  return function(text)
    return with_spaces(without_controls(text))
  end
end

local HAN = [=[[\x{4e00}-\x{9fff}\x{3400}-\x{4dbf}\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f}\x{2b920}-\x{2ceaf}]=]
  .. [=[\x{f900}-\x{faff}\x{2f800}-\x{2fa1f}]]=]

function BUILDERS.BertNormalizer(entry)
  local without_controls = replacer([=[(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{fffd}]]=], "")
  local with_spaces, without_marks = replacer([[\s]], " "), replacer([[\p{Mn}]], "")
  local set_apart = replacer(HAN, function(character)
    return " " .. character .. " "
  end)
  local decompose, strips = BUILDERS.NFD(), parts.setting(entry.strip_accents, entry.lowercase)
  return function(text)
    text = entry.clean_text and with_spaces(without_controls(text)) or text
    text = entry.handle_chinese_chars and set_apart(text) or text
    text = strips and without_marks(decompose(text)) or text
    return entry.lowercase and lowercase(text) or text
  end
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
  return #map == 0 and tostring or replacer([[\X]], function(grapheme)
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
  return parts.build("normalizer", BUILDERS, entry) or tostring
end
