-- All that libsndfile reads, and WAV and FLAC for writing.
-- A sound is (frames), or with several channels (frames, channels).
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local headers = require("tshell.formats.media.sound_headers")
local refuse = require("tshell.dataset.source").refuse
local streams = require("tshell.formats.media.sound_streams")

local M = {}

---@param head string
---@return boolean
function M.probe(head)
  return headers.container(head) ~= nil or streams.probe(head)
end

local function decode(bytes)
  local blob <close> = core.blob_in_memory(bytes)
  return core.sound_read(blob)
end

-- libsndfile takes a size that was never filled in at its word, so it is given a copy that has the true one.
local function with_true_size(file, samples)
  local size = file:size() - samples.start + (samples.extra or 0)
  if samples.format:find("I4") and size >= 1 << 32 then
    refuse("it was streamed, and has more than the 4 GiB that its format can count: convert it to RF64")
  end
  local field = string.pack(samples.format, size)
  return file:read(0, samples.field) .. field .. file:read(samples.field + #field)
end

local function read_container(file, container)
  local size = file:size()
  local function read(at, count) -- with zeros past the end
    return string.pack("c" .. count, at < size and file:read(at, math.min(count, size - at)) or "")
  end
  local samples = container.samples(read, size)
  if samples.start > size then -- libsndfile also finds them behind chunks that lack their padding
    local done, sound, rate = core.try(core.sound_read, file:blob())
    if done and sound.size > 0 then
      return sound, rate
    end
  end
  require("tshell.dataset.elements").require_size(size, 0.0 + samples.start + (samples.field and 0 or samples.size))
  if samples.field then
    return decode(with_true_size(file, samples))
  end
  return core.sound_read(file:blob())
end

local function read_streams(file)
  local sounds, rates = {}, {}
  for i, part in ipairs(streams.parts(file:read())) do
    sounds[i], rates[i] = decode(part)
    if rates[i] ~= rates[1] or sounds[i].shape[1] ~= sounds[1].shape[1] then
      refuse("it chains sounds of different rates or channels: split it first")
    end
  end
  return #sounds == 1 and sounds[1] or require("tshell").concat(sounds), rates[1]
end

-- As the options of ts.open ask.
local function shaped(sound, rate, options)
  local kinds = { mono = "boolean", sample_rate = "integer", frames = "integer" }
  require("tshell.dataset.source").check_kinds(options, kinds)
  if options.mono then
    sound = sound:mean(1, true)
  end
  if options.sample_rate then
    sound = require("tshell").audio.resample(sound, rate, options.sample_rate)
    rate = math.tointeger(options.sample_rate)
  end
  if options.frames then
    local frames = require("tshell.base.text").optional_count("frames", options.frames)
    sound = sound[":" .. frames]:pad({ { 0, math.max(frames - #sound, 0) }, { 0, 0 } })
  end
  return sound, rate
end

--- Gives float32 from -1 to 1, and the sample rate.
---@param file table
---@param options table
---@return Tensor
---@return integer
function M.open(file, options)
  local container = headers.container(file:head())
  local sound, rate = (container and read_container or read_streams)(file, container)
  sound, rate = shaped(sound, rate, options)
  return sound.shape[1] == 1 and core.squeeze(sound, { 1 }) or sound, rate
end

--- Many files as one variable.
function M.stack(...)
  return require("tshell.formats.media.stack").open(...)
end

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
  local x = array.whole(require("tshell.dataset.plan").only(top, "a sound file"))
  x = x.dtype:find("float") and x:astype("float32") or x
  if target.flac and x.dtype == "float32" and not x:abs():less_equal(1):all() then
    refuse("FLAC holds samples from -1 to 1: scale or clip the sound first")
  end
  core.sound_write(output.blob, x.ndim == 1 and core.expand_dims(x, { 1 }) or x, target.rate, target.flac)
end

return M
