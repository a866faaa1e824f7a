-- From values to colours, which are integers 0xRRGGBB.
--
-- A scale is an axis with a `map`: a list of colours to blend between. With `levels`, the map `is_banded` instead: it
-- has a colour for each band between two levels, and one more at each end that is `extended` to the values beyond.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

M.OPTIONS = { "cmap", "vmin", "vmax", "levels", "robust", "colorbar_label" }

local MOST_LEVELS = 256

-- Points of the maps of van der Walt and Smith (viridis to inferno), of Nunez, Anderton and Renslow (cividis), and of
-- Cynthia Brewer's ColorBrewer.
local MAPS = {
  viridis = "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725",
  magma = "000004 1c1044 4f127b 812581 b5367a e55064 fb8761 fec287 fcfdbf",
  plasma = "0d0887 4c02a1 7e03a8 aa2395 cc4778 e56b5d f89441 fdc328 f0f921",
  inferno = "000004 210c4a 57106e 8a226a bc3754 e35933 f98c0a f9c932 fcffa4",
  cividis = "00224e 1a386f 434e6c 61656f 7d7c78 9a9376 bbad6d ddc858 fee838",
  Blues = "f7fbff deebf7 c6dbef 9ecae1 6baed6 4292c6 2171b5 08519c 08306b",
  Greens = "f7fcf5 e5f5e0 c7e9c0 a1d99b 74c476 41ab5d 238b45 006d2c 00441b",
  Reds = "fff5f0 fee0d2 fcbba1 fc9272 fb6a4a ef3b2c cb181d a50f15 67000d",
  YlOrRd = "ffffcc ffeda0 fed976 feb24c fd8d3c fc4e2a e31a1c bd0026 800026",
  YlGnBu = "ffffd9 edf8b1 c7e9b4 7fcdbb 41b6c4 1d91c0 225ea8 253494 081d58",
  RdBu = "67001f b2182b d6604d f4a582 fddbc7 f7f7f7 d1e5f0 92c5de 4393c3 2166ac 053061",
  BrBG = "543005 8c510a bf812d dfc27d f6e8c3 f5f5f5 c7eae5 80cdc1 35978f 01665e 003c30",
  PuOr = "7f3b08 b35806 e08214 fdb863 fee0b6 f7f7f7 d8daeb b2abd2 8073ac 542788 2d004b",
  RdYlBu = "a50026 d73027 f46d43 fdae61 fee090 ffffbf e0f3f8 abd9e9 74add1 4575b4 313695",
  gray = "000000 ffffff",
}

-- stylua: ignore
local NAMED = {
  black = 0x000000, white = 0xffffff, gray = 0x808080, blue = 0x0072b2, red = 0xd55e00, green = 0x009e73,
  purple = 0xcc79a7, orange = 0xe69f00,
}

---@return string[]
function M.map_names()
  return text.sorted_keys(MAPS)
end

--- The colour that a name or "#rrggbb" stands for, or nil for nil.
---@param given? string
---@return integer?
function M.named(given)
  if type(given) == "string" and given:find("^#%x%x%x%x%x%x$") then
    return tonumber(given:sub(2), 16)
  end
  return given ~= nil and text.choose('color, unless it is "#rrggbb",', given, NAMED) or nil
end

local function map_named(name)
  local stem, map = type(name) == "string" and name:match("^(.*)_r$"), {}
  for digits in text.choose("cmap", stem or name, MAPS):gmatch("%x+") do
    table.insert(map, stem and 1 or #map + 1, tonumber(digits, 16))
  end
  return map
end

--- Colours as (..., 3) from 0 to 1.
---@param colours Tensor
---@return Tensor
function M.channels(colours)
  return (colours["..., None"]:astype("int64") // ts.tensor({ 65536, 256, 1 }) % 256):astype("float32") / 255
end

--- The reverse.
---@param channels Tensor
---@return Tensor
function M.packed(channels)
  return ((channels * 255):rint():astype("int64") * ts.tensor({ 65536, 256, 1 })):sum(-1)
end

--- The channels of the colours at some shares of a map, from 0 to 1.
---@param map table
---@param shares Tensor
---@return Tensor
function M.through(map, shares)
  local anchors = M.channels(ts.tensor({ table.unpack(map) }))
  if map.is_banded then
    return core.take(anchors, (shares * #map):astype("int64"):minimum(#map - 1), 0)
  end
  local places = ts.arange(256):astype("float32") * ((#map - 1) / 255)
  local below = places:floor():minimum(#map - 2)
  local part, first = (places - below)[":, None"], below:astype("int64")
  return core.take(anchors[first] * (1 - part) + anchors[first + 1] * part, (shares * 255):rint():astype("int64"), 0)
end

--- The levels that an option asks for: its own, or about that many round values that span a range.
---@param given any
---@param low number
---@param high number
---@return number[]
function M.levels(given, low, high)
  if type(given) == "number" then
    local count = text.optional_count("levels", given)
    if count < 2 or count > MOST_LEVELS then
      text.fail("levels must be from 2 to %d, or a list", MOST_LEVELS)
    end
    return axes.round_values(low, high, count)
  end
  local levels = core.tensor(given, "float64", "cpu")
  if levels.ndim ~= 1 or levels.size < 1 or levels.size > MOST_LEVELS or not levels:isfinite():all() then
    text.fail("levels must be a number, or a list of up to %d finite values", MOST_LEVELS)
  elseif not ts.diff(levels):greater(0):all() then
    text.fail("the levels must rise")
  end
  return levels:totable()
end

local function rounded(value, digits)
  return tonumber(("%." .. digits .. "g"):format(value))
end

--- Levels as texts, with the digits that tell them apart.
---@param levels number[]
---@return string[]
function M.texts_of(levels)
  local digits = 4
  for i = 2, #levels do
    local slack = (levels[i] - levels[i - 1]) / 200
    while digits < 15 and math.abs(rounded(levels[i], digits) - levels[i]) > slack do
      digits = digits + 1
    end
  end
  local texts = {}
  for i, level in ipairs(levels) do
    texts[i] = ("%.15g"):format(rounded(level, digits))
  end
  return texts
end

-- The bands are equally long on the bar, whatever their levels are.
local function cut_into_bands(scale, levels, least, most)
  local extended = { below = least < levels[1], above = most > levels[#levels] }
  if #levels == 1 then
    extended = { below = true, above = true }
  end
  local first = extended.below and 1 or 0
  local count = first + #levels - 1 + (extended.above and 1 or 0)
  local shares = count > 1 and ts.linspace(0, 1, count) or ts.tensor({ 0.5 })
  scale.map = M.packed(M.through(scale.map, shares)):totable()
  scale.map.is_banded = true
  scale.levels, scale.extended, scale.fixed_ticks = levels, extended, {}
  for i, written in ipairs(M.texts_of(levels)) do
    scale.fixed_ticks[i] = { text = written, share = (first + i - 1) / count }
  end
end

local function limits_of(values, options)
  local own = {}
  axes.include(own, values)
  local least, most = own.low, own.high
  if options.robust and least then
    own.low, own.high = ts.nanpercentile(values, 2), ts.nanpercentile(values, 98)
  end
  return own.low, own.high, least, most
end

--- Gives a scale its ends and its map. Values that lie well on both sides of 0 get a map whose middle is there.
---@param scale table
---@param values Tensor
---@param options table
function M.settle(scale, values, options)
  local is_listed = options.levels ~= nil and type(options.levels) ~= "number"
  if is_listed and (options.vmin or options.vmax or options.robust) then
    text.fail("vmin, vmax and robust have no use beside a list of levels")
  elseif type(options.vmin or 0) ~= "number" or type(options.vmax or 0) ~= "number" then
    text.fail("vmin and vmax must be numbers, the first the smaller, and have values between them")
  end
  local low, high, least, most = limits_of(values, options)
  local levels = is_listed and M.levels(options.levels)
  if levels then
    low, high = levels[1], levels[#levels]
  end
  local is_two_sided = low and math.min(-low, high) > 0.1 * math.max(-low, high)
  local diverges = is_two_sided and not (options.vmin or options.vmax or options.cmap)
  if diverges then
    high = math.max(-low, high)
    low = -high
  end
  scale.low, scale.high = options.vmin or low, options.vmax or high
  if (scale.low or 0) > (scale.high or math.huge) then
    text.fail("vmin and vmax must be numbers, the first the smaller, and have values between them")
  end
  axes.settle(scale)
  scale.map = map_named(options.cmap or diverges and "RdBu_r" or "viridis")
  scale.label = options.colorbar_label or scale.label
  if options.levels then
    levels = levels or M.levels(options.levels, scale.low, scale.high)
    cut_into_bands(scale, levels, least or levels[1], most or levels[1])
  end
end

--- How far along its map each value is, as float32.
---@param scale table
---@param values Tensor
---@return Tensor
function M.shares(scale, values)
  if not scale.levels then
    return axes.share(scale, values):clip(0, 1):astype("float32")
  end
  local band = ts.searchsorted(core.tensor(scale.levels, "float64", "cpu"), values, "right")
  band = (band - (scale.extended.below and 0 or 1)):clip(0, #scale.map - 1)
  return ts.where(values:isnan(), ts.nan, (band + 0.5) / #scale.map):astype("float32")
end

return M
