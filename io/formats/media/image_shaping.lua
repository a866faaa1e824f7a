-- Bringing pictures to one size and one number of channels, with the results of Pillow, on which models were trained.
-- A picture here is (height, width, channels), of uint8 or uint16.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local MOST_SIDE = 1 << 16

local REACHES = { nearest = 0, linear = 1, cubic = 2, lanczos = 3 }

-- ITU-R 601, in units of 2^-16.
local LUMA = { 19595, 38470, 7471 }

--- Alpha is dropped.
---@param picture Tensor
---@param channels integer 1 or 3
---@return Tensor
function M.with_channels(picture, channels)
  local is_grey = picture.shape[2] < 3
  picture = picture[is_grey and "..., :1" or "..., :3"]
  if picture.shape[2] == channels then
    return picture
  elseif is_grey then
    return ts.concat({ picture, picture, picture }, 2)
  end
  local sums = (picture:astype("int64") * core.tensor(LUMA, "int64", "cpu")):sum(2, true)
  return ((sums + 0x8000) >> 16):astype(picture.dtype)
end

local function nearest_places(old, new)
  local places = {}
  local at = old / new / 2
  for i = 1, new do
    places[i] = math.min(math.floor(at), old - 1)
    at = at + old / new
  end
  return core.tensor(places, "int64", "cpu")
end

---@param picture Tensor
---@param height integer
---@param width integer
---@param filter string "nearest", "linear", "cubic" or "lanczos"
---@return Tensor
function M.resized(picture, height, width, filter)
  if filter == "nearest" then
    return picture:take(nearest_places(picture.shape[0], height), 0):take(nearest_places(picture.shape[1], width), 1)
  end
  if width ~= picture.shape[1] then
    picture = core.image_resize(picture:swapaxes(0, 1), width, REACHES[filter]):swapaxes(0, 1)
  end
  if height ~= picture.shape[0] then
    picture = core.image_resize(picture, height, REACHES[filter])
  end
  return picture
end

--- The height and the width at which its shorter side has that length.
---@param picture Tensor
---@param side integer
---@return integer
---@return integer
function M.with_shorter_side(picture, side)
  local height, width = picture.shape[0], picture.shape[1]
  if height <= width then
    return side, side * width // height
  end
  return side * height // width, side
end

--- Its middle.
---@param picture Tensor
---@param height integer
---@param width integer
---@return Tensor
function M.cropped(picture, height, width)
  local top = (picture.shape[0] - height) // 2
  local left = (picture.shape[1] - width) // 2
  if top < 0 or left < 0 then
    refuse("a picture of %d by %d is too small to crop to %d by %d", picture.shape[0], picture.shape[1], height, width)
  end
  return picture[("%d:%d, %d:%d"):format(top, top + height, left, left + width)]
end

local function is_side(value)
  return type(value) == "number" and math.tointeger(value) and value >= 1 and value <= MOST_SIDE
end

-- One length, or two.
local function sides_of(name, value)
  if is_side(value) then
    return math.tointeger(value)
  elseif type(value) == "table" and #value == 2 then
    local height, width = table.unpack(value.totable and value:totable() or value)
    if is_side(height) and is_side(width) then
      return math.tointeger(height), math.tointeger(width)
    end
  end
  refuse("%s is a length from 1 to %d, or {height, width}", name, MOST_SIDE)
end

local function resized_as_asked(picture, options)
  local height, width = sides_of("resize", options.resize)
  if not width then
    height, width = M.with_shorter_side(picture, height)
  end
  local filter = options.filter or options.decode == false and "nearest" or "linear"
  text.choose("filter", filter, REACHES)
  return M.resized(picture, height, width, filter)
end

--- As the options of ts.open ask. What is opened as it is stored may be classes, which must not be blended.
---@param picture Tensor
---@param options table `channels`, `resize`, `filter`, `crop`, `decode`
---@return Tensor
function M.apply(picture, options)
  if options.channels and options.decode == false then
    refuse("channels converts colours, which decode = false leaves as they are stored")
  elseif options.channels then
    text.choose("channels", options.channels, { [1] = true, [3] = true })
    picture = M.with_channels(picture, options.channels)
  end
  if options.resize then
    picture = resized_as_asked(picture, options)
  elseif options.filter then
    refuse("filter has no effect without resize")
  end
  if options.crop then
    local height, width = sides_of("crop", options.crop)
    picture = M.cropped(picture, height, width or height)
  end
  return core.copy(picture)
end

return M
