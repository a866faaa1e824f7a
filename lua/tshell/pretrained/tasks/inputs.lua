-- m:preprocess
local text = require("tshell.base.text")

local M = {}

local function of_pictures(about, given, options)
  text.check_options(options, {})
  local pictures = require("tshell.pretrained.tasks.pictures")
  local count, picture_at = pictures.read(given)
  if count == 0 then
    text.fail("a batch needs at least one picture")
  end
  return { pixel_values = pictures.batch(about, picture_at, 1, count) }
end

local function of_sound(about, given, options)
  local sounds = require("tshell.pretrained.tasks.sounds")
  local features = sounds.features(about, given, text.check_options(options, { "sample_rate" }).sample_rate)
  return { input_features = features["None"] }
end

local function of_texts(m, about, given, options)
  options = text.check_options(options, { "pair", "max_length" })
  local texts_of = require("tshell.pretrained.tasks.texts")
  local texts, _, seconds = texts_of.read_pairs(given, options.pair)
  local longest = texts_of.longest(m, about, options.max_length)
  local batch, cut = texts_of.tokenized(m, about, texts, seconds, longest)
  texts_of.tell_of_cuts(options.max_length and 0 or cut, longest)
  return texts_of.inputs_for(m, batch)
end

--- For a pair of models, these are the inputs of the encoder.
---@param m table
---@param about table
---@param given any
---@param options? table
---@return table
function M.of(m, about, given, options)
  m = about.encoder or m
  if m.inputs.pixel_values then
    return of_pictures(about, given, options)
  elseif m.inputs.input_features then
    return of_sound(about, given, options)
  elseif m.inputs.input_ids then
    return of_texts(m, about, given, options)
  end
  text.fail("%s takes no input_ids, pixel_values or input_features, which are what tshell can prepare", about.name)
end

return M
