-- ts.imshow.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local figure = require("tshell.plot.figure")
local raster = require("tshell.plot.raster")
local sources = require("tshell.plot.sources")
local text = require("tshell.text")
local ts = require("tshell")
local variable = require("tshell.io.variable")

---@class ts
local M = {}

local function is_colour(x)
  return x.ndim >= 3 and (x.shape[-1] == 3 or x.shape[-1] == 4)
end

-- As (tiles, rows, columns, channels).
local function as_tiles(x, options)
  local shape = x.shape
  while x.ndim > (is_colour(x) and not options.grid and 3 or 2) and x.shape[0] == 1 do
    x = x[0]
  end
  local has_channels = x.ndim == 4 or x.ndim == 3 and not options.grid and (is_colour(x) or x.shape[-1] == 1)
  if x.ndim == 4 and not is_colour(x) and x.shape[-1] ~= 1 and (x.shape[1] == 1 or x.shape[1] == 3) then
    x = x:transpose({ 0, 2, 3, 1 })
  end
  x = has_channels and x or core.expand_dims(x, -1)
  if x.ndim < 3 or x.ndim > 4 or x.size == 0 or x.dtype == "string" or x.shape[-1] ~= 1 and not is_colour(x) then
    text.fail(
      "expected (height, width), (height, width, 3 or 4), or a stack of those; not %s %s",
      x.dtype,
      shape)
  end
  return x.ndim == 3 and x["None"] or x
end

-- In rows, with a gap between neighbours.
local function side_by_side(tiles)
  local count, height, width, channels = tiles.shape:unpack()
  local across, gap =
    math.min(math.ceil(math.sqrt(count * 1.7 * height / width)), count), math.max(height, width) // 24 + 1
  local down = -(-count // across)
  local all = core.full({ down * across, height + gap, width + gap, channels }, ts.nan, tiles.dtype, "cpu")
  all[{ ts.range(0, count), ts.range(0, height), ts.range(0, width) }] = tiles
  all = all:reshape({ down, across, height + gap, width + gap, channels }):transpose({ 0, 2, 1, 3, 4 })
  return all:reshape({ down * (height + gap), across * (width + gap), channels })[{
    ts.range(0, -gap),
    ts.range(0, -gap),
  }]
end

-- Values on both sides of 0 get a map whose middle is there.
local function colour_scale(values, scale, options)
  axes.include(scale, values)
  local diverges = not (options.vmin or options.vmax or options.cmap)
    and scale.low
    and math.min(-scale.low, scale.high) > 0.1 * math.max(-scale.low, scale.high)
  local reach = diverges and math.max(-scale.low, scale.high)
  scale.low, scale.high = options.vmin or reach and -reach or scale.low, options.vmax or reach or scale.high
  if
    type(scale.low or 0) ~= "number"
    or type(scale.high or 0) ~= "number"
    or (scale.low or 0) > (scale.high or math.huge)
  then
    text.fail("vmin and vmax must be numbers, the first the smaller, and have values between them")
  end
  axes.settle(scale)
  return text.choose("cmap", options.cmap or diverges and "RdBu_r" or "viridis", raster.MAPS)
end

-- Bytes run to 255, and floats to 1. Any others are stretched, as a model's normalised input must be.
local function true_colours(values, dtype, options)
  local scale = {}
  axes.include(scale, values["..., :3"])
  local most = dtype == "uint16" and 65535 or dtype:find("int") and 255 or 1
  local fits = not scale.low or scale.low >= 0 and scale.high <= most
  scale.low, scale.high = options.vmin or fits and 0 or scale.low, options.vmax or fits and most or scale.high
  axes.settle(scale)
  local shares = axes.share(scale, values["..., :3"]):clip(0, 1)
  return values.shape[-1] == 4 and 1 + (shares - 1) * (values["..., 3:"] / most):clip(0, 1) or shares
end

-- The edges of the cells as shares of the axis, which is settled on the way.
local function cell_edges(middles, axis, limits, downward)
  local middle = (middles["1:"] + middles[":-1"]) / 2
  local edges = #middles == 1 and middles + ts.tensor({ -0.5, 0.5 })
    or core.concat({ 2 * middles[":1"] - middle[":1"], middle, 2 * middles["-1:"] - middle["-1:"] }, 0)
  axes.include(axis, edges)
  axes.settle(axis, limits)
  if downward and not limits then
    axis.low, axis.high = axis.high, axis.low
  end
  return axes.share(axis, edges)
end

--- A picture: a heat map of (height, width), with a colour bar; an image of (height, width, 3 or 4); or a grid of
--- (channels, height, width), or of a batch of images. A variable's axes are its coordinates.
---@param x any
---@param options? table `cmap`: "viridis", "magma", "gray" or "RdBu_r"; `vmin`, `vmax`; `grid`, to force one
---@return table
---@usage ts.save("map.png", ts.imshow(ts.rand({8, 8}), {cmap = "gray"}))
function M.imshow(x, options)
  local _ <close> = core.on_host()
  options = text.check_options(options, { "cmap", "vmin", "vmax", "grid", table.unpack(figure.OPTIONS) })
  x = variable.is_variable(x) and x.ndim > 2 and x:squeeze().ndim == 2 and x:squeeze() or x
  local tiles, scale, picture = as_tiles(sources.tensor(x), options), { label = sources.label(x) }, {}
  local values, plot = axes.numbers(tiles, scale), { picture = picture, title = sources.title(x) }
  if tiles.shape[-1] == 1 then
    plot.scale, picture.map = scale, colour_scale(values, scale, options)
  end
  values = (picture.map and axes.share(scale, values):clip(0, 1) or true_colours(values, tiles.dtype, options)):astype(
    "float32"
  )
  picture.values = #tiles > 1 and side_by_side(values) or values[0]
  local rows, columns = picture.values.shape:unpack()
  local labelled = variable.is_variable(x) and x.ndim == 2 and x
  local down, across
  down, plot.y = sources.along(labelled, 0, rows, true)
  across, plot.x = sources.along(labelled, 1, columns, true)
  picture.x_edges = cell_edges(across, plot.x, options.xlim)
  picture.y_edges = 1 - cell_edges(down, plot.y, options.ylim, not plot.y.has_labels or plot.y.names)
  plot.x.hidden, plot.y.hidden = #tiles > 1, #tiles > 1
  local is_free = plot.x.has_labels
    or plot.y.has_labels
    or options.xlim
    or options.ylim
    or math.max(rows / columns, columns / rows) > 8
  plot.aspect = not is_free and columns / rows or nil
  return figure.new(plot, options)
end

return M
