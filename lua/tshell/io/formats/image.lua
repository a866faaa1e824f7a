-- PNG and JPEG. A picture is (height, width, channels), or if it is grey (height, width).
local array = require("tshell.io.array")
local core = require("tshell.core")

local M = {}

---@param file table
---@return Tensor
function M.open(file)
  local picture = core.image_decode(file:read())
  return picture.shape[2] == 1 and core.squeeze(picture, { 2 }) or picture
end

---@return table
function M.target()
  return {}
end

-- Floats run from 0 to 1.
local function as_bytes(x)
  if x.size > 0 and not (x:min() >= 0 and x:max() <= (x.dtype:find("int") and 255 or 1)) then
    require("tshell.io.source").refuse(
      "a picture's floats run from 0 to 1, and its integers to 255: scale or clip it first"
    )
  end
  return (x.dtype:find("int") and x or (x:astype("float32") * 255):rint()):astype("uint8")
end

---@param output table
---@param top table
function M.write(output, top)
  local x = array.whole(require("tshell.io.plan").only(top, "a PNG file"))
  x = (x.dtype == "uint8" or x.dtype == "uint16" or x.ndim < 2) and x
    or as_bytes(x.dtype == "bool" and x:astype("float32") or x)
  core.png_write(output.blob, x.ndim == 2 and core.expand_dims(x, { 2 }) or x)
end

return M
