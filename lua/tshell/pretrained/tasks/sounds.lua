-- A sound as Whisper hears it: the logarithm of its mel spectrogram.
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local USUAL = { sampling_rate = 16000, n_fft = 400, hop_length = 160, feature_size = 80, chunk_length = 30 }

local HIGHEST_HERTZ = 8000

-- What is quieter than the loudest by more than so many powers of ten counts as that quiet.
local DYNAMIC_RANGE = 8

local function read_settings(about)
  local combined = folders.settings(about.folder, "processor_config.json") or {}
  local settings = folders.settings(about.folder, "preprocessor_config.json") or combined.feature_extractor
  if not settings then
    about.folder.lacks("preprocessor_config.json")
    refuse("it has no preprocessor_config.json, which tells how to prepare a sound")
  elseif (settings.feature_extractor_type or "WhisperFeatureExtractor") ~= "WhisperFeatureExtractor" then
    refuse("its feature extractor '%s' is not supported", text.printable(settings.feature_extractor_type))
  elseif (settings.dither or 0) ~= 0 then
    refuse("preprocessor_config.json: dither is not supported")
  end
  return setmetatable(settings, { __index = USUAL })
end

--- Its `sampling_rate`, `hop_length`, `chunk_length` in seconds, and the rest of preprocessor_config.json.
---@param about table
---@return table
function M.settings(about)
  return about:once("sounds", read_settings)
end

local function samples_of(given, given_rate, rate)
  local x, own_rate = given, given_rate
  if type(given) == "string" and given_rate then
    text.fail("sample_rate is for a tensor: a file tells its own")
  elseif type(given) == "string" then
    x, own_rate = ts.open(given)
    if not own_rate then
      text.fail("%s is no sound", given)
    end
  elseif not core.is_tensor(x) then
    text.fail("a sound is a path or a tensor, not %s", core.type_phrase(x))
  elseif type(own_rate) ~= "number" then
    text.fail("a tensor needs its sample_rate, as in {sample_rate = %d}", rate)
  end
  if x.ndim < 1 or x.ndim > 2 or x.ndim == 2 and x.shape[1] > x.shape[0] and x.shape[0] > 0 then
    text.fail("a sound is (frames) or (frames, channels), not %s", x.shape)
  elseif not x:isfinite():all() then
    text.fail("the sound holds NaN or Inf")
  end
  x = ts.audio.resample(x:to("cpu"), own_rate, rate)
  return x.ndim == 2 and x:mean(1) or x
end

--- (mels, frames), and the length of the sound in seconds. One that is shorter than a window is filled with silence.
---@param about table
---@param given any a path or a tensor
---@param given_rate? number
---@return Tensor
---@return number
function M.features(about, given, given_rate)
  local settings = M.settings(about)
  local _ <close> = core.on_host()
  local rate = settings.sampling_rate
  local samples = samples_of(given, given_rate, rate)
  local padded = samples:pad({ { 0, math.max(settings.chunk_length * rate - #samples, 0) } })
  local power = ts.audio.mel_spectrogram(padded, {
    sample_rate = rate,
    n_fft = settings.n_fft,
    hop_length = settings.hop_length,
    n_mels = settings.feature_size,
    fmax = HIGHEST_HERTZ,
  })
  local levels = power[":, :-1"]:maximum(1e-10):log10()
  return (levels:maximum(levels:max() - DYNAMIC_RANGE) + 4) / 4, #samples / rate
end

return M
