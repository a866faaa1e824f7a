-- The colours of a picture at some size. A picture has `values`, of (rows, columns, 1 or 3) from 0 to 1 or NaN;
-- the `x_edges` and `y_edges` of its cells, as shares of the plot's width and height; and perhaps a colour `map`
-- and an `overlay`.
-- In place of edges, it may have the `polygons` of its cells, (cells, corners, 2) in such shares. One that
-- `is_outlined` is drawn as filled contours wherever that can be done.
local colours = require("tshell.plot.colours")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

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
  if picture.polygons then
    local cells = core.polygons_at_pixels(picture.polygons * ts.tensor({ columns, rows }), rows, columns)
    local values = core.take(core.flatten(picture.values), cells, 0)
    local present = cells:greater_equal(0):logical_and(values:equal(values))
    return core.expand_dims(ts.where(present, values, 0), -1), present
  end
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
  local channels = picture.map and colours.through(picture.map, shares["..., 0"]) or shares
  if picture.overlay and picture.overlay.tint then
    local masks = { values = picture.overlay.tint, x_edges = picture.x_edges, y_edges = picture.y_edges }
    local tint, is_masked = M.shares(masks, rows, columns)
    channels = ts.where(is_masked["..., None"], (channels + tint) / 2, channels)
  end
  return ts.where(present, colours.packed(channels) + 0xff000000, 0)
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
