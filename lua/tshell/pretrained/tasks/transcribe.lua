-- m:transcribe, with Whisper.
--
-- Whisper hears a window of 30 seconds. Its decoder is started with tokens that name the language and the task. Besides
-- text it has tokens for times within the window, one for each 20 ms, and puts a pair of them round each segment:
--
--   <0.00> And so <2.40> <2.40> my fellow <5.00> <5.00> Americ
--
-- A long recording goes window by window. Each starts at the end of the last whole segment of the one before.
local core = require("tshell.core")
local decoders = require("tshell.pretrained.generate.decoder")
local sounds = require("tshell.pretrained.tasks.sounds")
local text = require("tshell.base.text")
local ts = require("tshell")

local OPTIONS = { "language", "task", "timestamps", "sample_rate", "max_new_tokens", "beams" }

-- The encoder halves the number of frames.
local FRAMES_PER_TICK = 2

local LEAST_MULTILINGUAL_VOCABULARY = 51865

local NEVER = -math.huge

-- Older models name the language and the task as tokens that are forced at those places.
local function forced_token(settings, place)
  for _, forced in ipairs(settings.forced_decoder_ids or {}) do
    if forced[1] == place and math.type(forced[2]) then
      return forced[2]
    end
  end
end

local function language_token(settings, language)
  local codes = {}
  for token, id in pairs(settings.lang_to_id) do
    codes[token:match("^<|(.*)|>$") or token] = id
  end
  if type(language) == "string" then
    language = (language:match("^<|(.*)|>$") or language):lower():gsub("^english$", "en")
  end
  return text.choose("language", language, codes)
end

-- What is known of the tokens that start the decoder. The `language` of a multilingual model may still be nil.
local function read_job(m, about, options)
  local settings = about.generation
  local job = { model = m, about = about, options = options, start = settings.decoder_start_token_id }
  job.no_times = settings.no_timestamps_token_id or about:tokenizer():id("<|notimestamps|>")
  job.eos = type(settings.eos_token_id) == "table" and settings.eos_token_id[1] or settings.eos_token_id
  if settings.lang_to_id and settings.is_multilingual ~= false then
    local language = options.language or settings.language
    local task = options.task or settings.task
    job.is_multilingual = true
    job.language = language and language_token(settings, language) or forced_token(settings, 1)
    job.task = not task and forced_token(settings, 2) or text.choose("task", task or "transcribe", settings.task_to_id)
  elseif about.config.vocab_size >= LEAST_MULTILINGUAL_VOCABULARY and settings.is_multilingual ~= false then
    text.fail("%s has no generation_config.json with lang_to_id, which tells its languages", about.name)
  elseif (options.language or "en") ~= "en" or (options.task or "transcribe") ~= "transcribe" then
    text.fail("%s only transcribes English", about.name)
  end
  if not (job.start and job.no_times and job.eos) then
    text.fail("%s does not tell its decoder_start_token_id, eos_token_id and no_timestamps_token_id", about.name)
  end
  return job
end

local function generate(job, prompt, options)
  options.mask = ts.ones({ #prompt }, { dtype = "int64", device = "cpu" })
  return ts.generate(job.model, prompt, options):totable()
end

local function detect_language(job, heard)
  local languages = {}
  for _, id in pairs(job.about.generation.lang_to_id) do
    table.insert(languages, id)
  end
  languages = core.tensor(languages, "int64", "cpu")
  local function only_languages(logits)
    local kept = ts.full_like(logits, NEVER)
    kept[languages] = logits[languages]
    return kept
  end
  local options = { inputs = heard, max_new_tokens = 1, beams = 1, sample = false, on_logits = only_languages }
  return generate(job, { job.start }, options)[1]
end

local function last_time_in(made, first_time)
  for i = #made, 1, -1 do
    if made[i] >= first_time then
      return made[i]
    end
  end
end

-- Times come first and then in pairs, and never go back. One is taken whenever all of them together are likelier
-- than the likeliest text.
local function with_times_in_order(job, logits, made)
  local first_time = job.no_times + 1
  local after_time = #made >= 1 and made[#made] >= first_time
  local ends_segment = after_time and #made >= 2 and made[#made - 1] < first_time
  logits[job.no_times] = NEVER
  if ends_segment then
    logits[":" .. job.eos] = NEVER
  elseif after_time then
    logits[first_time .. ":"] = NEVER
  end
  local latest = last_time_in(made, first_time)
  if latest then
    logits[("%d:%d"):format(first_time, ends_segment and latest or latest + 1)] = NEVER
  end
  local latest_start = job.about.generation.max_initial_timestamp_index
  if #made == 0 and latest_start then
    logits[first_time + latest_start + 1 .. ":"] = NEVER
  end
  if #made == 0 or logits[first_time .. ":"]:logsumexp() > logits[":" .. first_time]:max() then
    logits[":" .. first_time] = NEVER
  end
end

local function tokens_for(job, window, with_times)
  local heard = decoders.encode(job.about.encoder, job.model, window["None"])
  local prompt = { job.start }
  if job.is_multilingual then
    job.language = job.language or detect_language(job, heard)
    prompt = { job.start, job.language, job.task }
  end
  local options = { inputs = heard, beams = job.options.beams }
  if with_times then
    function options.on_logits(logits, made)
      with_times_in_order(job, logits, made)
    end
  else
    table.insert(prompt, job.no_times)
  end
  options.max_new_tokens = job.options.max_new_tokens or job.about.context - #prompt
  local made = generate(job, prompt, options)
  while made[#made] == job.eos do
    table.remove(made)
  end
  return made
end

local function words_of(job, made, first, last)
  local ids = {}
  for i = first, last do
    if made[i] < job.eos then
      table.insert(ids, made[i])
    end
  end
  return ids
end

-- A window's segments, each with its `ids` and its `first` and `last` frame; and how many frames they settle.
local function segments_of(job, made, frames)
  local first_time = job.no_times + 1
  local function frame_at(i)
    return made[i] and made[i] >= first_time and (made[i] - first_time) * FRAMES_PER_TICK
  end
  local segments = {}
  local from = 1
  local ends_in_silence = #made >= 2 and frame_at(#made) and not frame_at(#made - 1)
  for i = 1, #made do
    if frame_at(i) and (frame_at(i + 1) or i == #made and ends_in_silence and from > 1) then
      table.insert(segments, { ids = words_of(job, made, from, i), first = frame_at(from), last = frame_at(i) })
      from = i + 1
    end
  end
  if #segments == 0 then
    local latest = ((last_time_in(made, first_time) or first_time) - first_time) * FRAMES_PER_TICK
    return { { ids = words_of(job, made, 1, #made), first = 0, last = latest > 0 and latest or frames } }, frames
  end
  local settled = segments[#segments].last
  return segments, (ends_in_silence or settled == 0) and frames or settled
end

local Progress = {
  __close = function(self)
    core.progress(self, "transcribing", 1)
  end,
}

local function all_segments(job, features, seconds)
  local settings = sounds.settings(job.about)
  local per_second = settings.sampling_rate / settings.hop_length
  local width = math.floor(settings.chunk_length * per_second)
  local total = math.min(math.ceil(seconds * per_second), features.shape[1])
  local with_times = job.options.timestamps or features.shape[1] > width
  local progress <close> = setmetatable({}, Progress)
  local found = {}
  local at = 0
  while at < total do
    local window = features[(":, %d:%d"):format(at, at + width)]
    local made = tokens_for(job, window:pad({ { 0, 0 }, { 0, width - window.shape[1] } }), with_times)
    local segments, settled = segments_of(job, made, window.shape[1])
    for _, segment in ipairs(segments) do
      segment.start = math.min((at + segment.first) / per_second, seconds)
      segment.stop = math.min((at + segment.last) / per_second, seconds)
      table.insert(found, segment)
    end
    at = at + settled
    core.progress(progress, "transcribing", math.min(at / total, 0.999))
  end
  return found
end

local function trimmed_text(tokenizer, ids)
  return (tokenizer:decode(ids):gsub("^%s+", ""):gsub("%s+$", ""))
end

return function(m, about, sound, options)
  if type(options) == "number" then -- as in m:transcribe(ts.open("speech.wav"))
    options = { sample_rate = options }
  end
  options = text.check_options(options, OPTIONS)
  require("tshell.dataset.source").check_kinds(options, { timestamps = "boolean" })
  if about.config.model_type ~= "whisper" or not about.encoder then
    text.fail("%s cannot transcribe: that takes a Whisper model, with its encoder", about.name)
  end
  local job = read_job(m:stream(), about, options)
  local ids, timed = {}, {}
  for _, segment in ipairs(all_segments(job, sounds.features(about, sound, options.sample_rate))) do
    table.move(segment.ids, 1, #segment.ids, #ids + 1, ids)
    if #segment.ids > 0 then
      local words = trimmed_text(about:tokenizer(), segment.ids)
      table.insert(timed, { start = segment.start, stop = segment.stop, text = words })
    end
  end
  if options.timestamps then
    return trimmed_text(about:tokenizer(), ids), timed
  end
  return trimmed_text(about:tokenizer(), ids)
end
