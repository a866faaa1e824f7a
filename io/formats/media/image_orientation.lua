-- How a picture is to be turned for viewing. Cameras store it as the sensor lay, and tell in EXIF or XMP.
local core = require("tshell.core")

local M = {}

local ORIENTATION_TAG = 0x112

local INTEGER_FORMATS = { [1] = "I1", [3] = "I2", [4] = "I4" }

-- For each orientation: whether rows and columns swap, and the slices that then follow.
local TURNS = {
  [2] = { false, ":, ::-1" },
  [3] = { false, "::-1, ::-1" },
  [4] = { false, "::-1" },
  [5] = { true, ":" },
  [6] = { true, ":, ::-1" },
  [7] = { true, "::-1, ::-1" },
  [8] = { true, "::-1" },
}

-- Each finder sets `exif` and `xmp` in a table. The decoder has already checked the file.

local function find_in_jpeg(bytes, found)
  local START_OF_SCAN, APPLICATION_1 = 0xda, 0xe1
  local at = bytes:match("\255[^\0\255]()", 3)
  while at and at < #bytes and bytes:byte(at - 1) ~= START_OF_SCAN do
    local past = at + string.unpack(">I2", bytes, at)
    if bytes:byte(at - 1) == APPLICATION_1 then
      local segment = bytes:sub(at + 2, past - 1)
      found.exif = found.exif or segment:match("^Exif\0\0(.*)")
      found.xmp = found.xmp or segment:match("^http://ns%.adobe%.com/xap/1%.0/\0(.*)")
    end
    at = bytes:match("\255[^\0\255]()", past)
  end
end

local function png_text(kind, chunk)
  local text, is_packed = chunk:match("\0(.*)") or "", kind == "zTXt"
  if kind == "zTXt" then
    text = text:sub(2)
  elseif kind == "iTXt" then
    is_packed = text:byte() == 1
    text = text:match("^..[^\0]*\0[^\0]*\0(.*)") or ""
  end
  return is_packed and core.decode(text, { { name = "zlib" } }) or text
end

-- ImageMagick writes EXIF as text: its name and its size, and then hexadecimal digits.
local function from_raw_profile(text)
  local digits = (text:match("^%s*%a+%s+%d+%s(.*)") or ""):gsub("%s", "")
  return (digits:gsub("%x%x", function(pair)
    return string.char(tonumber(pair, 16))
  end))
end

local function find_in_png(bytes, found)
  local at = 9
  while at + 8 <= #bytes do
    local size, kind, start = string.unpack(">I4c4", bytes, at)
    local chunk = kind ~= "IDAT" and bytes:sub(start, start + size - 1)
    if kind == "eXIf" then
      found.exif = chunk
    elseif kind:find("^[tzi][ET]Xt") and chunk:find("^Raw profile type exif\0") then
      found.exif = found.exif or from_raw_profile(png_text(kind, chunk))
    elseif kind:find("^[tzi][ET]Xt") and chunk:find("^XML:com%.adobe%.xmp\0") then
      found.xmp = png_text(kind, chunk)
    end
    at = kind == "IEND" and #bytes or start + size + 4
  end
end

local function find_in_webp(bytes, found)
  local at = 13
  while at + 8 <= #bytes do
    local kind, size, start = string.unpack("<c4I4", bytes, at)
    if kind == "EXIF" then
      found.exif = bytes:sub(start, start + size - 1)
    elseif kind == "XMP " then
      found.xmp = bytes:sub(start, start + size - 1)
    end
    at = start + size + size % 2
  end
end

local FINDERS = { ["\255"] = find_in_jpeg, ["\137"] = find_in_png, R = find_in_webp }

-- EXIF is a TIFF file, and the tag is in its first directory.
local function orientation_in(exif)
  local tiff = exif:gsub("^Exif\0\0", "")
  local order = tiff:find("^II") and "<" or ">"
  local directory = #tiff >= 8 and string.unpack(order .. "I4", tiff, 5) + 1
  if not directory or directory >= #tiff then
    return nil
  end
  local count, first = string.unpack(order .. "I2", tiff, directory)
  for at = first, math.min(first + 12 * (count - 1), #tiff - 11), 12 do
    local tag, kind = string.unpack(order .. "I2I2", tiff, at)
    if tag == ORIENTATION_TAG and INTEGER_FORMATS[kind] then
      return (string.unpack(order .. INTEGER_FORMATS[kind], tiff, at + 8))
    end
  end
end

--- The picture, which is (height, width, channels), the right way up.
---@param picture Tensor
---@param bytes string its file
---@return Tensor
function M.apply(picture, bytes)
  local found, find = {}, FINDERS[bytes:sub(1, 1)]
  if find then
    find(bytes, found)
  end
  local in_xmp = (found.xmp or ""):match("tiff:Orientation[=\"'>]+(%d)")
  local turn = TURNS[orientation_in(found.exif or "") or tonumber(in_xmp)]
  if not turn then
    return picture
  end
  return core.copy((turn[1] and core.transpose(picture, { 1, 0, 2 }) or picture)[turn[2]])
end

return M
