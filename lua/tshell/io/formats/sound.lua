-- WAV and FLAC. A sound is (frames), or with several channels (frames, channels).
local array = require("tshell.io.array")
local core = require("tshell.core")
local refuse = require("tshell.io.source").refuse

local M = {}

-- libsndfile reads a WAV file that is cut off as a shorter sound. One that was streamed has no size.
local function require_whole(file)
  local at, size = 12, file:read(0, 4) == "RIFF" and file:size() or 0
  while at + 8 <= size do
    local name, length = string.unpack("<c4I4", file:read(at, 8))
    if name == "data" then
      return require("tshell.io.elements").require_size(size, length < 0x7fff0000 and at + 8 + length or 0)
    end
    at = at + 8 + length + length % 2
  end
end

--- Gives float32 from -1 to 1, and the sample rate.
---@param file table
---@return Tensor
---@return integer
function M.open(file)
  require_whole(file)
  local sound, rate = core.sound_read(file:blob())
  return sound.shape[1] == 1 and core.squeeze(sound, { 1 }) or sound, rate
end

M.SAVE_OPTIONS = { "sample_rate" }

---@param engine string
---@param options table
---@return table
function M.target(engine, _, options)
  local rate = math.tointeger(options.sample_rate)
  return rate and rate > 0 and rate < 1 << 31 and { rate = rate, flac = engine == "flac" }
    or refuse("a sound needs its sample_rate, in Hz")
end

---@param output table
---@param top table
---@param target table
function M.write(output, top, _, target)
  local x = array.whole(require("tshell.io.plan").only(top, "a sound file"))
  x = x.dtype:find("float") and x:astype("float32") or x
  if target.flac and x.dtype == "float32" and not x:abs():less_equal(1):all() then
    refuse("FLAC holds samples from -1 to 1: scale or clip the sound first")
  end
  core.sound_write(output.blob, x.ndim == 1 and core.expand_dims(x, { 1 }) or x, target.rate, target.flac)
end

return M
