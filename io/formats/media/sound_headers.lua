-- Where a sound's samples should end, by its header. libsndfile reads a file that is cut off as a shorter sound.
--
-- Each container has the `signature` that it starts with. Its `samples(read, size)` gives their `start` and their
-- `size` in bytes. A recorder that writes to a pipe cannot go back to fill in the size; then it also gives the `field`
-- that should have it, the `format` of that, and what else that counts as `extra`.
local M = {}

-- What sox, arecord, ffmpeg and others write for a size that they do not know. sox rounds down to whole frames.
local function is_placeholder(size)
  for _, limit in ipairs({ 0x7f000000, 0x7ffff000, 0x80000000, 0xffffffff }) do
    if math.abs(size - limit) <= 256 then
      return true
    end
  end
  return size < 0 or size >= 1 << 62
end

-- Gives where the contents of a chunk start, and their size. It is past the end if there is no such chunk.
local function find_chunk(read, size, at, wanted, format, alignment, counted)
  local header = string.packsize(format)
  while at + header <= size do
    local name, length = string.unpack(format, read(at, header))
    if name:sub(1, 4) == wanted then
      return at + header, length - (counted or 0)
    elseif length < (counted or 0) or length > size then
      break
    end
    length = length - (counted or 0)
    at = at + header + length + -length % alignment
  end
  return size + 1, 0
end

-- An empty sound may be followed by other chunks.
local function is_followed_by_samples(read, size, start)
  return start < size and not read(start, 8):find("^%a%w%w[%w ]...\0")
end

local function chunk_of_samples(read, size, start, length, format, extra)
  local samples = { start = start, size = length }
  local is_unset = length <= 0 and is_followed_by_samples(read, size, start)
  if is_unset or is_placeholder(length) and length ~= size - start then
    samples.field, samples.format, samples.extra = start - string.packsize(format), format, extra
  end
  return samples
end

local function wav(order)
  return function(read, size)
    local start, length = find_chunk(read, size, 12, "data", order .. "c4I4", 2)
    return chunk_of_samples(read, size, start, length, order .. "I4")
  end
end

local function rf64(read, size)
  local field = find_chunk(read, size, 12, "ds64", "<c4I4", 2) + 8
  local start = find_chunk(read, size, 12, "data", "<c4I4", 2)
  local samples = chunk_of_samples(read, size, start, string.unpack("<i8", read(field, 8)), "<i8")
  samples.field = samples.field and field
  return samples
end

local function wave64(read, size)
  local start, length = find_chunk(read, size, 40, "data", "<c16i8", 8, 24)
  return chunk_of_samples(read, size, start, length, "<i8", 24)
end

local function iff(name)
  return function(read, size)
    local start, length = find_chunk(read, size, 12, name, ">c4I4", 2)
    return chunk_of_samples(read, size, start, length, ">I4")
  end
end

local function caf(read, size)
  local start, length = find_chunk(read, size, 8, "data", ">c4i8", 1)
  return chunk_of_samples(read, size, start, length, ">i8")
end

local function au(order)
  return function(read, size)
    local start, length = string.unpack(order .. "I4I4", read(4, 8))
    local samples = chunk_of_samples(read, size, start, length, order .. "I4")
    samples.field = samples.field and 8
    return samples
  end
end

local function nist(read)
  local header = read(0, 1024)
  local function number(name, otherwise)
    return tonumber(header:match(name .. " %-%w+ (%d+)") or otherwise)
  end
  local size = number("sample_count", 0) * number("channel_count", 1) * number("sample_n_bytes", 1)
  return { start = tonumber(header:match("^%S+%s+(%d+)")) or 1024, size = header:find("embedded") and 0 or size }
end

local function voc(read, size)
  local at = string.unpack("<I2", read(20, 2))
  while true do
    local kind, length = string.unpack("<I1I3", read(at, 4))
    if kind == 1 or kind == 9 or at + 4 > size then
      return { start = at + 4, size = length }
    end
    at = at + 4 + length
  end
end

local function avr(read)
  local stereo, bits, frames = string.unpack(">i2i2xxxxxxxxxxI4", read(12, 18))
  return { start = 128, size = frames * (stereo == 0 and 1 or 2) * bits // 8 }
end

local function psion(read)
  return { start = 32, size = string.unpack(">I4", read(18, 4)) }
end

local function mpc2000(read)
  local stereo, frames = string.unpack("<I1xxxxxxxxI4", read(21, 13))
  return { start = 42, size = frames * 2 * (stereo + 1) }
end

local function htk(read)
  return { start = 12, size = 2 * string.unpack(">I4", read(0, 4)) }
end

-- A MIDI dump has packets of 127 bytes, of which 120 hold seven bits of a sample each.
local function midi_dump(read)
  local bits, low, middle, high = string.unpack("BxxxBBB", read(6, 7))
  local in_packet = 120 // math.max((bits + 6) // 7, 1)
  return { start = 21, size = (low + (middle << 7) + (high << 14) + in_packet - 1) // in_packet * 127 }
end

local function fast_tracker(read)
  local count, length = string.unpack("<I2I4", read(296, 6))
  return { start = 298 + 40 * count, size = length }
end

-- Both kinds of MATLAB file have the sample rate, and then the samples.
local function matlab_4(order)
  return function(read)
    local kind, rows, columns, name_size = string.unpack(order .. "I4I4I4xxxxI4", read(39, 20))
    local width = ({ [0] = 8, 4, 4, 2, 2, 1 })[kind % 100 // 10] or 1
    return { start = 59 + name_size, size = 1.0 * rows * columns * width }
  end
end

local function matlab_5(read)
  local format = read(126, 2) == "IM" and "<I4" or ">I4"
  local at = 136 + string.unpack(format, read(132, 4)) + 8
  for _ = 1, 3 do -- its flags, its shape and its name
    at = at + 8 + (string.unpack(format, read(at + 4, 4)) + 7) // 8 * 8
  end
  return { start = at + 8, size = string.unpack(format, read(at + 4, 4)) }
end

-- These three tell no length, so only a frame that is not whole shows a cut.
local function in_frames(start, frame_size, size)
  return { start = start, size = math.max(size - start, 0) + (start - size) % math.max(frame_size, 1) }
end

local function ircam(read, size)
  local order = string.unpack("<I4", read(8, 4)) <= 1024 and "<" or ">"
  local channels, coding = string.unpack(order .. "I4I4", read(8, 8))
  return in_frames(1024, channels * (coding & 15), size)
end

local function paris(order)
  return function(read, size)
    local coding, channels = string.unpack(order .. "I4I4", read(16, 8))
    return in_frames(2048, channels * (({ [0] = 2, 32, 1 })[coding] or 1), size)
  end
end

local function portable_voice(read, size)
  local channels, bits, past = read(0, 64):match("^PVF1\n(%d%d?%d?) %d+ (%d%d?)\n()")
  return in_frames((past or 1) - 1, (tonumber(channels) or 1) * (tonumber(bits) or 8) // 8, size)
end

local CONTAINERS = {
  { signature = "RIFF....WAVE", samples = wav("<") },
  { signature = "RIFX....WAVE", samples = wav(">") },
  { signature = "RF64....WAVE", samples = rf64 },
  { signature = "riff\46\145\207\17", samples = wave64 },
  { signature = "FORM....AIF[FC]", samples = iff("SSND") },
  { signature = "FORM....8SVX", samples = iff("BODY") },
  { signature = "FORM....16SV", samples = iff("BODY") },
  { signature = "caff\0\1", samples = caf },
  { signature = "%.snd\0", samples = au(">") },
  { signature = "dns%....\0", samples = au("<") },
  { signature = "NIST_1A\n", samples = nist },
  { signature = "Creative Voice File\26", samples = voc },
  { signature = "2BIT........[\0\255][\0\255]\0", samples = avr },
  { signature = "ALawSoundFile%*%*", samples = psion },
  { signature = "\240\126.\1", samples = midi_dump },
  { signature = "Extended Instrument: ", samples = fast_tracker },
  { signature = "\0\0\0\0\1\0\0\0\1\0\0\0\0\0\0\0\11\0\0\0samplerate", samples = matlab_4("<") },
  { signature = "\0\0\3\232\0\0\0\1\0\0\0\1\0\0\0\0\0\0\0\11samplerate", samples = matlab_4(">") },
  { signature = "MATLAB 5%.0 MAT%-file, written by libsndfile", samples = matlab_5 },
  { signature = "\100\163[\1-\4]\0", samples = ircam },
  { signature = "\0[\1-\4]\163\100", samples = ircam },
  { signature = " paf\0", samples = paris(">") },
  { signature = "fap \0", samples = paris("<") },
  { signature = "PVF1\n", samples = portable_voice },
  { signature = "\1\4" .. ("[ -~]"):rep(17), samples = mpc2000 },
  -- It has no true signature, only a length, a period of under 65536 and the codes of 16-bit waves.
  { signature = "....\0\0.[^\0]\0\2\0\0", samples = htk },
}

--- The container that starts so, or nil.
---@param head string
---@return table?
function M.container(head)
  for _, container in ipairs(CONTAINERS) do
    if head:find("^" .. container.signature) then
      return container
    end
  end
end

return M
