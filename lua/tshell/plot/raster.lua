-- The colours of a picture at some size. A picture has `values`, of (rows, columns, 1 or 3) from 0 to 1 or NaN;
-- the `x_edges` and `y_edges` of its cells, as shares of the plot's width and height; and perhaps a colour `map`
-- and an `overlay`.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

-- Points of van der Walt and Smith's viridis and magma, and of Brewer's RdBu.
M.MAPS = {
  viridis = { 0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c, 0x28ae80, 0x5ec962, 0xaddc30, 0xfde725 },
  magma = { 0x000004, 0x1c1044, 0x4f127b, 0x812581, 0xb5367a, 0xe55064, 0xfb8761, 0xfec287, 0xfcfdbf },
  RdBu_r = {
    0x053061,
    0x2166ac,
    0x4393c3,
    0x92c5de,
    0xd1e5f0,
    0xf7f7f7,
    0xfddbc7,
    0xf4a582,
    0xd6604d,
    0xb2182b,
    0x67001f,
  },
  gray = { 0x000000, 0xffffff },
}

--- Colours as (..., 3) from 0 to 1.
---@param colours Tensor integers 0xRRGGBB
---@return Tensor
function M.channels(colours)
  return (colours["..., None"]:astype("int64") // ts.tensor({ 65536, 256, 1 }) % 256):astype("float32") / 255
end

local function through(map, shares)
  local anchors, places = M.channels(ts.tensor(map)), ts.arange(256):astype("float32") * ((#map - 1) / 255)
  local below = places:floor():minimum(#map - 2)
  local part, first = (places - below)[":, None"], below:astype("int64")
  return core.take(anchors[first] * (1 - part) + anchors[first + 1] * part, (shares * 255):rint():astype("int64"), 0)
end

-- A pixel is the sum of the cells whose middles it holds, or if there are none the cell at its own middle.
local function sum_along(x, axis, edges, count)
  if edges[0] > edges[-1] then
    x, edges = ts.flip(x, axis), edges:flip()
  end
  local sides = ts.arange(count + 1):astype("float64") / count
  local bounds = ts.searchsorted((edges["1:"] + edges[":-1"]) / 2, sides)
  local own = ts.searchsorted(edges, sides[":-1"] + 0.5 / count, "right") - 1
  local is_empty = bounds["1:"]:equal(bounds[":-1"])
  local first, past = ts.where(is_empty, own, bounds[":-1"]), ts.where(is_empty, own + 1, bounds["1:"])
  local totals = core.concat({ core.slice(x, axis, 0, 1) * 0, ts.cumsum(x, axis) }, axis)
  return core.take(totals, past:clip(0, #edges - 1), axis) - core.take(totals, first:clip(0, #edges - 1), axis)
end

--- Its shares at that size, with 0 where there is nothing; and a mask of the rest.
---@param picture table
---@param rows integer
---@param columns integer
---@return Tensor
---@return Tensor
function M.shares(picture, rows, columns)
  local function resized(x)
    return sum_along(sum_along(x:astype("float64"), 0, picture.y_edges, rows), 1, picture.x_edges, columns)
  end
  local present = picture.values:isnan():any(-1, { keepdims = true }):logical_not()
  local counts = resized(present)
  return (resized(ts.where(present, picture.values, 0)) / counts:maximum(1)):clip(0, 1), counts["..., 0"]:greater(0.5)
end

--- Its colours at that size, as int64 0xAARRGGBB, which is 0 where there is nothing.
---@param picture table
---@param rows integer
---@param columns integer
---@return Tensor
function M.colours(picture, rows, columns)
  local shares, present = M.shares(picture, rows, columns)
  local colours = picture.map and through(picture.map, shares["..., 0"]) or shares
  if picture.overlay and picture.overlay.tint then
    local masks = { values = picture.overlay.tint, x_edges = picture.x_edges, y_edges = picture.y_edges }
    local tint, is_masked = M.shares(masks, rows, columns)
    colours = ts.where(is_masked["..., None"], (colours + tint) / 2, colours)
  end
  local bytes = (colours * 255):rint():astype("int64")
  return ts.where(present, (bytes * ts.tensor({ 65536, 256, 1 })):sum(-1) + 0xff000000, 0)
end

--- The picture of a colour bar, lying or upright.
---@param map integer[]
---@param upright? boolean
---@return table
function M.bar(map, upright)
  local ramp, whole = ts.linspace(0, 1, 256), ts.tensor({ 0, 1 }, "float64")
  local edges = ts.linspace(0, 1, 257):astype("float64")
  return {
    values = upright and ramp[":, None, None"] or ramp["None, :, None"],
    x_edges = upright and whole or edges,
    y_edges = upright and 1 - edges or whole,
    map = map,
  }
end

return M
