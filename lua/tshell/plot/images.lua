-- ts.imshow.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local figure = require("tshell.plot.figure")
local orientation = require("tshell.plot.orientation")
local raster = require("tshell.plot.raster")
local sources = require("tshell.plot.sources")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

---@class ts
local M = {}

local MORE_OPTIONS = { "boxes", "masks", "labels", table.unpack(figure.OPTIONS) }

local function is_colour(x)
  return x.ndim >= 3 and (x.shape[-1] == 3 or x.shape[-1] == 4)
end

-- As (tiles, rows, columns, channels); and the axis of the rows in what was given, counted from its end.
local function as_tiles(x, is_grid)
  local shape = x.shape
  while x.ndim > (is_colour(x) and not is_grid and 3 or 2) and x.shape[0] == 1 do
    x = x[0]
  end
  local has_channels = x.ndim == 4 or x.ndim == 3 and not is_grid and (is_colour(x) or x.shape[-1] == 1)
  local row_axis = has_channels and -3 or -2
  if x.ndim == 4 and not is_colour(x) and x.shape[-1] ~= 1 and (x.shape[1] == 1 or x.shape[1] == 3) then
    x, row_axis = x:transpose({ 0, 2, 3, 1 }), -2
  end
  x = has_channels and x or core.expand_dims(x, -1)
  if x.ndim < 3 or x.ndim > 4 or x.size == 0 or x.dtype == "string" or x.shape[-1] ~= 1 and not is_colour(x) then
    text.fail(
      "expected (height, width), (height, width, 3 or 4), or a stack of those; not %s %s",
      x.dtype,
      shape)
  end
  return x.ndim == 3 and x["None"] or x, row_axis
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
local function cell_edges(middles, axis, limits, is_reversed)
  local middle = (middles["1:"] + middles[":-1"]) / 2
  local edges = #middles == 1 and middles + ts.tensor({ -0.5, 0.5 })
    or core.concat({ 2 * middles[":1"] - middle[":1"], middle, 2 * middles["-1:"] - middle["-1:"] }, 0)
  axes.include(axis, edges)
  axes.settle(axis, limits)
  if is_reversed and axis.low < axis.high then
    axis.low, axis.high = axis.high, axis.low
  end
  return axes.share(axis, edges)
end

-- For the rows and for the columns: their `places`, their `axis`, and whether that `is_reversed`, so that it grows
-- downward or leftward. Rows without numbers for labels run down, as in an image, unless limits are given.
local function sides_of(x, tiles, row_axis, options)
  local rows, columns = {}, {}
  local at = variable.is_variable(x) and x.ndim + row_axis or 0
  rows.places, rows.axis = sources.along(x, at, tiles.shape[1], true)
  columns.places, columns.axis = sources.along(x, at + 1, tiles.shape[2], true)
  if columns.axis.crosses_seam and options.xlim then -- which may be written as on either side of the seam
    local apart = axes.given(columns.axis, options.xlim):mean() - columns.places:mean()
    columns.places = columns.places + 360 * ((apart + 180) // 360)
  end
  if variable.is_variable(x) then
    rows.is_reversed, columns.is_reversed = orientation.directions(x, x.dims[at], x.dims[at + 1])
  end
  if rows.is_reversed == nil then
    rows.is_reversed = not options.ylim and (not rows.axis.has_labels or rows.axis.names ~= nil)
  end
  return rows, columns
end

local function grows(side)
  return side.places[-1] >= side.places[0]
end

-- Panels share one picture without axes, so each is turned as it would be drawn alone.
local function as_panels(values, rows, columns)
  if grows(rows) ~= rows.is_reversed then
    values = ts.flip(values, 1)
  end
  if grows(columns) == (columns.is_reversed == true) then
    values = ts.flip(values, 2)
  end
  local all = side_by_side(values)
  return all,
    { places = ts.arange(all.shape[0]):astype("float64"), axis = { hidden = true }, is_reversed = true },
    { places = ts.arange(all.shape[1]):astype("float64"), axis = { hidden = true } }
end

local function refuse_unused(tiles, options)
  if options.cmap and tiles.shape[-1] > 1 then
    text.fail("cmap has no use for an image that has its own colours")
  elseif #tiles > 1 and (options.xlim or options.ylim) then
    text.fail("xlim and ylim have no use for a grid of pictures: select the part to draw")
  elseif options.grid == false and #tiles > 1 then
    text.fail("with grid = false it must be one picture, and it is %d", #tiles)
  end
end

--- A picture: a heat map of (height, width), with a colour bar; an image of (height, width, 3 or 4); or a grid of
--- (channels, height, width), or of a batch of images. A variable's axes are its coordinates, with north up.
--- The colour maps are "viridis", "magma", "gray" and "RdBu_r".
---@param x any
---@param options? table `cmap`; `vmin`, `vmax`; `grid`, to force one; `boxes`, `masks`, `labels`
---@return table
---@usage ts.save("map.png", ts.imshow(ts.rand({8, 8}), {cmap = "gray"}))
function M.imshow(x, options)
  local _ <close> = core.on_host()
  options = text.check_options(options, { "cmap", "vmin", "vmax", "grid", table.unpack(MORE_OPTIONS) })
  local is_grid = figure.flag(options, "grid")
  local has_overlay = options.boxes or options.masks or options.labels
  if variable.is_variable(x) and x.ndim >= 2 and not has_overlay then -- boxes and masks go by its own order of axes
    local has_panels
    x, has_panels = orientation.arranged(x.ndim > 2 and x:squeeze().ndim >= 2 and x:squeeze() or x)
    is_grid = is_grid or has_panels
  end
  local tiles, row_axis = as_tiles(sources.tensor(x), is_grid)
  refuse_unused(tiles, options)
  local scale, picture = { label = sources.label(x) }, {}
  local values, plot = axes.numbers(tiles, scale), { picture = picture, title = sources.title(x) }
  if tiles.shape[-1] == 1 then
    plot.scale, picture.map = scale, colour_scale(values, scale, options)
    values = axes.share(scale, values):clip(0, 1):astype("float32")
  else
    values = true_colours(values, tiles.dtype, options):astype("float32")
  end
  local down, across = sides_of(x, tiles, row_axis, options)
  if #tiles > 1 then
    picture.values, down, across = as_panels(values, down, across)
  else
    picture.values = values[0]
  end
  local rows, columns = picture.values.shape:unpack()
  plot.x, plot.y = across.axis, down.axis
  picture.x_edges = cell_edges(across.places, plot.x, options.xlim, across.is_reversed)
  picture.y_edges = 1 - cell_edges(down.places, plot.y, options.ylim, down.is_reversed)
  if has_overlay and #tiles > 1 then
    text.fail("boxes, masks and labels go over one picture, and this is a grid of %d", #tiles)
  elseif has_overlay then
    require("tshell.plot.overlay").add(picture, options)
  end
  local is_free = plot.x.has_labels
    or plot.y.has_labels
    or options.xlim
    or options.ylim
    or math.max(rows / columns, columns / rows) > 8
  plot.aspect = not is_free and columns / rows or nil
  return figure.new(plot, options)
end

return M
