-- Pictures as a model's pixel_values, as its preprocessor_config.json says.
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local json = require("tshell.base.json")
local kinds = require("tshell.base.kinds")
local refuse = require("tshell.dataset.source").refuse
local shaping = require("tshell.formats.media.image_shaping")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

-- By Pillow's numbers.
local FILTERS = { [0] = "nearest", [1] = "lanczos", [2] = "linear", [3] = "cubic" }

local CLIP = {
  size = 224, keeps_ratio = true, resample = 3, do_center_crop = true, crop_size = 224,
  image_mean = { 0.48145466, 0.4578275, 0.40821073 }, image_std = { 0.26862954, 0.26130258, 0.27577711 },
}
local MOBILE = { size = 256, keeps_ratio = true, resample = 2, do_center_crop = true, crop_size = 224 }

-- What each of transformers' processors assumes where the file does not say. With `keeps_ratio`, a lone size is that of
-- the shorter side.
local PROCESSORS = {
  ViT = { size = 224, resample = 2 },
  DeiT = { size = 256, resample = 3, do_center_crop = true, crop_size = 224 },
  Siglip = { size = { height = 224, width = 224 }, keeps_ratio = true, resample = 3 },
  ConvNext = { size = 384, keeps_ratio = true, resample = 3, crop_pct = 224 / 256 },
  CLIP = CLIP,
  Bit = CLIP,
  MobileNetV1 = MOBILE,
  MobileNetV2 = MOBILE,
}

local BY_MODEL_TYPE = { vit = "ViT", deit = "DeiT", resnet = "ConvNext", convnext = "ConvNext", swin = "ViT" }

local KNOWN_STEPS = text.set_of("do_resize do_center_crop do_rescale do_normalize do_convert_rgb")

-- From this size on, ConvNeXt's processor squeezes a picture and does not crop it.
local CONVNEXT_SQUEEZES = 384

local LONGEST_SIDE = 1 << 14

-- {height, width}, or {shorter}.
local function size_of(name, value, keeps_ratio)
  local size
  if type(value) == "number" then
    size = keeps_ratio and { value } or { value, value }
  elseif json.is_list(value) then
    size = value
  elseif type(value) == "table" and not value.longest_edge then
    size = value.shortest_edge and { value.shortest_edge } or { value.height, value.width or false }
  end
  for i = 1, math.max(#(size or {}), 1) do
    if not (size and i <= 2 and math.type(size[i]) == "integer" and size[i] > 0 and size[i] <= LONGEST_SIDE) then
      refuse("preprocessor_config.json: %s = %s is not supported", name, json.encode(value))
    end
  end
  return size
end

local function read_settings(about)
  local combined = folders.settings(about.folder, "processor_config.json") or {}
  local settings = folders.settings(about.folder, "preprocessor_config.json") or combined.image_processor
  if not settings then
    about.folder.lacks("preprocessor_config.json")
    refuse("it has no preprocessor_config.json, which tells how to prepare a picture")
  end
  local class = settings.image_processor_type or settings.feature_extractor_type
  local kind = class and (class:match("^(.*)ImageProcessor") or class:match("^(.*)FeatureExtractor"))
  local usual = PROCESSORS[kind or BY_MODEL_TYPE[about.config.model_type]]
    or refuse("its image processor '%s' is not supported", text.printable(class or about.config.model_type))
  for name, value in pairs(settings) do
    if name:find("^do_") and value and not KNOWN_STEPS[name] then
      refuse("preprocessor_config.json: %s is not supported", text.printable(name))
    end
  end
  return setmetatable(settings, { __index = usual }), usual
end

local function by_channel(values)
  return core.tensor(values or 0.5, "float32", "cpu"):reshape({ -1, 1, 1 })
end

local function read_recipe(about)
  local settings, usual = read_settings(about)
  local recipe = { channels = about.config.num_channels == 1 and 1 or 3 }
  if settings.do_resize ~= false then
    recipe.size = size_of("size", settings.size, usual.keeps_ratio)
    recipe.filter = FILTERS[settings.resample]
      or refuse("preprocessor_config.json: resample = %s is not supported", json.encode(settings.resample))
  end
  if usual.crop_pct and recipe.size and #recipe.size == 1 then
    local side = recipe.size[1]
    recipe.crop = { side, side }
    recipe.size = side < CONVNEXT_SQUEEZES and { math.floor(side / settings.crop_pct) } or recipe.crop
  elseif settings.do_center_crop then
    recipe.crop = size_of("crop_size", settings.crop_size)
  end
  recipe.scale = settings.do_rescale == false and 1 or settings.rescale_factor or 1 / 255
  if settings.do_normalize ~= false then
    recipe.mean = by_channel(settings.image_mean)
    recipe.deviation = by_channel(settings.image_std)
  end
  return recipe
end

-- (height, width, channels) of uint8.
local function as_picture(given)
  local x = type(given) == "string" and ts.open(given) or given
  if not core.is_tensor(x) or x.ndim < 2 or x.ndim > 3 or x.ndim == 3 and x.shape[2] > 4 or x.size == 0 then
    local got = core.is_tensor(x) and tostring(x.shape) or core.type_phrase(x)
    text.fail("a picture is a path, or a tensor of (height, width) or (height, width, channels), not %s", got)
  end
  x = x:to("cpu")
  x = x.ndim == 2 and x["..., None"] or x
  local most = x.dtype == "uint16" and 65535 or 255
  if x.dtype:find("float") then
    most = 1
  end
  if x.dtype == "uint8" then
    return x
  elseif not (x:min() >= 0 and x:max() <= most) then
    text.fail("a picture's floats run from 0 to 1, and its integers to 255: m:run takes what is already prepared")
  end
  return (x:astype("float32") * (255 / most)):rint():astype("uint8")
end

local function prepared(recipe, given)
  local x = shaping.with_channels(as_picture(given), recipe.channels)
  if recipe.size then
    local height, width = table.unpack(recipe.size)
    if not width then
      height, width = shaping.with_shorter_side(x, height)
    end
    x = shaping.resized(x, height, width, recipe.filter)
  end
  if recipe.crop then
    x = shaping.cropped(x, recipe.crop[1], recipe.crop[2] or recipe.crop[1])
  end
  x = x:moveaxis(2, 0):astype("float32") * recipe.scale
  return recipe.mean and (x - recipe.mean) / recipe.deviation or x
end

--- How many pictures were given, a function that gives each from 1, and whether it was just one.
---@param given any a picture; or a list, a glob, a column of paths or a stack of pictures
---@return integer
---@return function
---@return boolean
function M.read(given)
  local glob = require("tshell.dataset.glob")
  if glob.is_pattern(given) then
    given = glob.matches(given)
  end
  local is_variable = kinds.class_name(given) == "variable"
  local is_array = is_variable or core.is_tensor(given)
  local is_glob = is_variable and given.dims[0] == "file"
  if is_glob or is_array and (given.ndim == 4 or given.ndim == 1 and given.dtype == "string") then
    return given.shape[0], function(i)
      return given[i - 1]
    end, false
  end
  local is_list = type(given) == "table" and not kinds.class_name(given)
  local list = { given or false }
  if is_list then
    list = given
  elseif is_variable then
    list = { given:read() }
  end
  core.refuse_names(list)
  return #list, function(i)
    return list[i]
  end, not is_list
end

--- Those from `first` to `last`, as (pictures, channels, height, width).
---@param about table
---@param picture_at function
---@param first integer
---@param last integer
---@return Tensor
function M.batch(about, picture_at, first, last)
  local recipe = about:once("pictures", read_recipe)
  local _ <close> = core.on_host()
  local pictures = {}
  for i = first, last do
    table.insert(pictures, prepared(recipe, picture_at(i)))
  end
  return ts.stack(pictures)
end

return M
