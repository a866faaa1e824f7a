-- PNG, JPEG, WebP and BMP. A picture is (height, width, channels), or with one channel (height, width).
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local orientation = require("tshell.formats.media.image_orientation")
local refuse = require("tshell.dataset.source").refuse

local M = {}

-- As libjpeg has it.
local USUAL_QUALITY = 75

local function is_animation(head)
  local webp_flags = head:match("^RIFF....WEBPVP8X....(.)")
  return webp_flags and webp_flags:byte() & 2 ~= 0 or head:find("^\137PNG") and head:find("\0\0\0\8acTL")
end

---@param file table
---@param options table
---@return Tensor
function M.open(file, options)
  local bytes, as_stored = file:read(), options.decode == false
  local picture = core.image_decode(bytes, as_stored)
  if not as_stored then
    picture = orientation.apply(picture, bytes)
  end
  if options.resize or options.filter or options.crop or options.channels then
    picture = require("tshell.formats.media.image_shaping").apply(picture, options)
  end
  if is_animation(file:head()) then
    core.notice(("%s is an animation, of which only the first frame is read"):format(file.name))
  end
  return picture.shape[2] == 1 and core.squeeze(picture, { 2 }) or picture
end

--- Many files as one variable.
function M.stack(...)
  return require("tshell.formats.media.stack").open(...)
end

---@param engine string
---@param options table
---@return table
function M.target(engine, _, options)
  local quality = options.quality == nil and USUAL_QUALITY or math.tointeger(options.quality)
  if not quality or quality < 1 or quality > 100 then
    refuse("quality is an integer from 1 to 100")
  end
  return { is_jpeg = engine == "jpeg", quality = quality }
end

-- Floats run from 0 to 1.
local function as_bytes(x)
  if x.size > 0 and not (x:min() >= 0 and x:max() <= (x.dtype:find("int") and 255 or 1)) then
    refuse("a picture's floats run from 0 to 1, and its integers to 255: scale or clip it first")
  end
  return (x.dtype:find("int") and x or (x:astype("float32") * 255):rint()):astype("uint8")
end

---@param output table
---@param top table
---@param target table
function M.write(output, top, _, target)
  local x = array.whole(require("tshell.dataset.plan").only(top, target.is_jpeg and "a JPEG file" or "a PNG file"))
  x = (x.dtype == "uint8" or x.dtype == "uint16" or x.ndim < 2) and x
    or as_bytes(x.dtype == "bool" and x:astype("float32") or x)
  x = x.ndim == 2 and core.expand_dims(x, { 2 }) or x
  if target.is_jpeg then
    core.jpeg_write(output.blob, x, target.quality)
  else
    core.png_write(output.blob, x)
  end
end

return M
