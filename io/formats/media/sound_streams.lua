-- Whether a sound that is a stream of frames or pages is whole: FLAC, Ogg and MPEG. No header need tell their length.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local function refuse_cut(reason)
  refuse("the file is cut off, since %s: copy or download it again", reason)
end

-- The first byte after any tags of ID3 version 2, whose sizes have seven bits in a byte.
local function after_tags(bytes, at)
  while bytes:find("^ID3[\2-\4]......", at) do
    local flags, a, b, c, d = bytes:byte(at + 5, at + 9)
    at = at + 10 + (a << 21 | b << 14 | c << 7 | d) + (flags & 16 ~= 0 and 10 or 0)
  end
  return at
end

-- Each frame ends in a checksum that brings the sum to zero, so that of all the frames together is zero too.
local function flac(bytes, start)
  local at, is_last = start + 4, false
  while not is_last do
    if at + 3 > #bytes then
      refuse_cut("it ends in its header")
    end
    local kind, size = string.unpack(">I1I3", bytes, at)
    at, is_last = at + 4 + size, kind >= 128
  end
  local has_length = not bytes:find("^[\0\16\32\48\64\80\96\112\128\144\160\176\192\208\224\240]\0\0\0\0", start + 21)
  local last = bytes:sub(-128, -126) == "TAG" and #bytes - 128 or #bytes
  if at > #bytes + 1 or not has_length and core.crc16(bytes:sub(at, last)) ~= 0 then
    refuse_cut("its last frame is not whole")
  end
  return { bytes }
end

-- Streams may follow one another, and libsndfile would stop after the first.
local function ogg(bytes, start)
  local BEGINS, ENDS = 2, 4
  local parts, open, at = {}, 0, start
  while bytes:find("^OggS", at) do
    local flags, count = bytes:byte(at + 5), bytes:byte(at + 26)
    local past = at + 27 + (count or 0)
    for _, size in ipairs({ bytes:byte(at + 27, past - 1) }) do
      past = past + size
    end
    if past > #bytes + 1 then
      refuse_cut("its last page is not whole")
    end
    if flags & BEGINS ~= 0 then
      open = open + 1
    end
    if flags & ENDS ~= 0 then
      open = open - 1
    end
    at = past
    if open == 0 then
      table.insert(parts, bytes:sub(start, at - 1))
      start = at
    end
  end
  if open ~= 0 then
    refuse_cut("no page marks its end")
  end
  return parts
end

-- In kbit/s, for MPEG 1 and for its successors, by layer.
local BIT_RATES = {
  {
    { 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448 },
    { 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384 },
    { 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320 },
  },
  {
    { 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256 },
    { 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160 },
    { 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160 },
  },
}

local SAMPLE_RATES, RATE_DIVISORS = { [0] = 44100, 48000, 32000 }, { [3] = 1, [2] = 2, [0] = 4 }

-- The size of the frame whose header is there; or nil.
local function mpeg_frame(bytes, at)
  local header = at + 3 <= #bytes and string.unpack(">I4", bytes, at) or 0
  local divisor, layer, rate = RATE_DIVISORS[header >> 19 & 3], 4 - (header >> 17 & 3), SAMPLE_RATES[header >> 10 & 3]
  if header >> 21 ~= 0x7ff or not divisor or layer == 4 or not rate then
    return nil
  end
  local bit_rate = BIT_RATES[math.min(divisor, 2)][layer][header >> 12 & 15]
  local samples, slot = 1152, 1
  if layer == 1 then
    samples, slot = 384, 4
  elseif layer == 3 and divisor > 1 then
    samples = 576
  end
  return bit_rate and (samples * 125 * bit_rate * divisor // rate // slot + (header >> 9 & 1)) * slot
end

local function starts_frames(bytes, at)
  local size = mpeg_frame(bytes, at)
  return size and (at + size + 3 > #bytes or mpeg_frame(bytes, at + size) ~= nil)
end

-- Tags, or what a broken broadcast has left, may lie between frames.
local function next_frame(bytes, at)
  at = after_tags(bytes, at)
  if mpeg_frame(bytes, at) then
    return at
  end
  repeat
    at = bytes:find("\255", at + 1, true)
  until not at or starts_frames(bytes, at) and starts_frames(bytes, at + mpeg_frame(bytes, at))
  return at or #bytes + 1
end

-- Where no header counts the frames, libsndfile reads only as many as the file could hold if all were like the first.
-- So the file is made that long, with empty tags.
local function padded_to(bytes, size)
  local TAG_BYTES = 1 << 14
  local tag = string.pack("c" .. 10 + TAG_BYTES, "ID3\3\0\0\0\1\0\0")
  return bytes .. tag:rep(math.max(size - #bytes, 0) // TAG_BYTES + 1)
end

-- The numbers of frames and of bytes that an encoder may have put in a first frame without sound.
local function declared_by(frame)
  local flags, rest = frame:gsub("Info", "Xing"):match("Xing...(.)(........)")
  if not flags or flags:byte() & 1 == 0 then
    return 0, 0
  end
  local frames, size = string.unpack(">I4I4", rest)
  return frames, flags:byte() & 2 ~= 0 and size or 0
end

local function mpeg(bytes, start)
  local count, at, past = 0, start, start
  while at <= #bytes do
    count, past = count + 1, at + mpeg_frame(bytes, at)
    at = next_frame(bytes, past)
  end
  if count == 0 then
    return { bytes }
  elseif past > #bytes + 1 or past + 3 > #bytes and bytes:byte(past) == 255 then
    refuse_cut("its last frame is not whole")
  end
  -- Most encoders do not count that first frame, and some do.
  local frames, size = declared_by(bytes:sub(start, start + 55))
  if frames > count or frames == count and size > #bytes - start + 1 then
    refuse_cut(("it has %d of %d frames"):format(count - 1, frames))
  elseif frames > 0 and frames >= count - 1 then
    return { bytes:sub(start, past - 1) }
  elseif frames > 0 then -- more sound was added to the file
    start = start + mpeg_frame(bytes, start)
  end
  return { padded_to(bytes:sub(start, past - 1), count * (mpeg_frame(bytes, start) or 0)) }
end

--- Whether a file starts as one of these.
---@param head string
---@return boolean
function M.probe(head)
  if head:find("^fLaC") or head:find("^OggS\0") or head:find("^ID3[\2-\4]\0") then
    return true
  end
  return not head:find("^\255\254") and starts_frames(head, 1) or false -- that is also how UTF-16 starts
end

--- Raises unless the file is whole, and gives its parts as libsndfile is to read them.
---@param bytes string
---@return string[]
function M.parts(bytes)
  local start = after_tags(bytes, 1)
  if start > #bytes then
    refuse_cut("it ends in its tags")
  elseif bytes:find("^fLaC", start) then
    return flac(bytes, start)
  elseif bytes:find("^OggS", start) then
    return ogg(bytes, start)
  end
  return mpeg(bytes, next_frame(bytes, bytes:match("^\0*()", start)))
end

return M
