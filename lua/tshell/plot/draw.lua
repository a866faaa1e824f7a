-- A plot on a canvas.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local raster = require("tshell.plot.raster")
local series_of = require("tshell.plot.series")
local ts = require("tshell")
local wrap = require("tshell.plot.wrap")

local INK, GRID, FONT, BAR_WIDTH, MOST_NAMED = 0x222222, 0xe6e6e6, 12, 14, 12

local TITLE_FONT, TITLE_LINE, SMALLEST_FONT, EDGE = 14, 18, 8, 8

local function mark(canvas, kind, points, ...)
  core.canvas_mark(canvas, kind, core.tensor(points, "float64", "cpu"), ...)
end

local function write(canvas, words, x, y, across, upright, size)
  return words and core.canvas_text(canvas, words, x, y, across, upright, INK, size or FONT) or 0
end

local function width_of(canvas, words, size)
  return write(canvas, words, nil, nil, nil, nil, size)
end

-- The middle for a text that is as near to `middle` as it can be within the canvas's `extent`.
local function kept_within(middle, length, extent)
  return math.min(math.max(middle, EDGE + length / 2), extent - EDGE - length / 2)
end

-- The label of an axis gets smaller to fit along the canvas, and only then is cut. Gives it, its size and its middle.
local function fitted(canvas, words, middle, extent)
  local room = extent - 2 * EDGE
  local size = math.max(math.min(FONT * room // (width_of(canvas, words) + 1), FONT), SMALLEST_FONT)
  local line = wrap(words, function(part)
    return width_of(canvas, part, size) <= room
  end, 1)[1]
  return line, size, kept_within(middle, width_of(canvas, line, size), extent)
end

-- A title takes up to a third of the height.
local function title_lines(canvas, plot)
  return wrap(plot.title or "", function(line)
    return width_of(canvas, line, TITLE_FONT) <= plot.width - 2 * EDGE
  end, plot.height // (3 * TITLE_LINE))
end

local function corners(box)
  local right, bottom = box.x + box.width, box.y + box.height
  return { box.x, box.y, right, box.y, right, bottom, box.x, bottom, box.x, box.y }
end

local function upright_ticks(canvas, axis, height)
  local widest, ticks = 0, axes.ticks(axis, function()
    return 3 * FONT / height
  end)
  for _, tick in ipairs(ticks) do
    widest = math.max(widest, write(canvas, tick.text))
  end
  return ticks, widest
end

local function legend_width(canvas, plot)
  local widest = 0
  for i = 1, math.min(#plot.series, MOST_NAMED) do
    widest = plot.series[i].label and math.max(widest, write(canvas, plot.series[i].label) + 40) or widest
  end
  return widest
end

-- The box of the data.
local function layout(canvas, plot, title)
  local width, height = plot.width, plot.height
  local box = { y = title[1] and TITLE_LINE * (#title + 1) or 14 }
  box.height = height - box.y - (plot.x.label and 48 or plot.x.hidden and 14 or 30)
  box.x = select(2, upright_ticks(canvas, plot.y, box.height)) // 1 + (plot.y.label and 40 or 20)
  local bar = plot.scale and select(2, upright_ticks(canvas, plot.scale, box.height)) + (plot.scale.label and 66 or 46)
  box.width = math.max(width - box.x - math.max(bar or legend_width(canvas, plot), 28), 20) // 1
  if plot.aspect then
    local narrow = math.max(math.min(box.width, box.height * plot.aspect) // 1, 8)
    local low = math.max(math.min(box.height, box.width / plot.aspect) // 1, 8)
    box = { x = box.x + (box.width - narrow) // 2, y = box.y + (box.height - low) // 2, width = narrow, height = low }
  end
  return box
end

local function draw_x_axis(canvas, plot, box)
  local bottom = box.y + box.height
  for _, tick in
    ipairs(axes.ticks(plot.x, function(words)
      return (write(canvas, words) + 2 * FONT) / box.width
    end))
  do
    local x = box.x + tick.share * box.width
    mark(canvas, "line", { x, box.y, x, bottom }, GRID, 1, plot.picture and 0 or 1)
    mark(canvas, "line", { x, bottom, x, bottom + 4 }, INK)
    write(canvas, tick.text, x, bottom + 15, 0.5)
  end
  if plot.x.label then
    local words, size, middle = fitted(canvas, plot.x.label, box.x + box.width / 2, plot.width)
    write(canvas, words, middle, bottom + 35, 0.5, false, size)
  end
end

-- `side` is -1 for the left of the box, and 1 for its right.
local function draw_upright_axis(canvas, plot, axis, box, side)
  local ticks, widest = upright_ticks(canvas, axis, box.height)
  local x = box.x + (side > 0 and box.width or 0)
  for _, tick in ipairs(ticks) do
    local y = box.y + (1 - tick.share) * box.height
    mark(canvas, "line", { box.x, y, box.x + box.width, y }, GRID, 1, plot.picture and 0 or 1)
    mark(canvas, "line", { x, y, x + 4 * side, y }, INK)
    write(canvas, tick.text, x + 7 * side, y, side > 0 and 0 or 1)
  end
  if axis.label then
    local words, size, middle = fitted(canvas, axis.label, box.y + box.height / 2, plot.height)
    write(canvas, words, x + (widest + 21) * side, middle, 0.5, true, size)
  end
end

local function draw_picture(canvas, picture, box, scale)
  local colours = raster.colours(picture, math.ceil(box.height * scale), math.ceil(box.width * scale))
  core.canvas_picture(canvas, colours:astype("uint32"), box.x, box.y, box.width, box.height)
end

local function draw_marks(canvas, style, points, number, crowded)
  local colour = series_of.colour(number)
  if style == "bars" then
    mark(canvas, "area", points, colour, 1, crowded and 0.5 or 0.85)
  else
    mark(
      canvas,
      style,
      points,
      colour,
      style == "line" and 1.5 or #points > 4000 and 1 or 2.5,
      style == "dots" and 0.75 or 1
    )
  end
end

local function draw_series(canvas, plot, box)
  for i, series in ipairs(plot.series) do
    local x, y = box.x + box.width + 12, box.y + 18 * i - 10
    if series.label and i <= MOST_NAMED then
      mark(canvas, "line", { x, y, x + 14, y }, series_of.colour(i), 4)
      write(canvas, series.label, x + 21, y, 0)
    end
    mark(canvas, "clip", corners(box))
    local points = series_of.points(plot, series, box.width, box.height) + ts.tensor({ box.x, box.y }, "float64")
    draw_marks(canvas, series.style, points, i, #plot.series > 1)
    mark(canvas, "clip", {})
  end
end

--- The bytes of a "png" or an "svg" file, or "pixels", as a tensor.
---@param plot table
---@param format string
---@param scale number pixels to a point
---@return Tensor
return function(plot, format, scale)
  local canvas <close> = core.canvas_open(format, plot.width, plot.height, scale)
  local title = title_lines(canvas, plot)
  local box = layout(canvas, plot, title)
  if plot.picture then
    draw_picture(canvas, plot.picture, box, scale)
  end
  if plot.picture and plot.picture.overlay then
    require("tshell.plot.overlay").draw(canvas, plot.picture.overlay, box)
  end
  draw_x_axis(canvas, plot, box)
  draw_upright_axis(canvas, plot, plot.y, box, -1)
  draw_series(canvas, plot, box)
  mark(canvas, "line", corners(box), INK, 1, plot.x.hidden and 0 or 1)
  for i, line in ipairs(title) do
    local middle = kept_within(box.x + box.width / 2, width_of(canvas, line, TITLE_FONT), plot.width)
    write(canvas, line, middle, box.y - 17 - (#title - i) * TITLE_LINE, 0.5, false, TITLE_FONT)
  end
  if plot.scale then
    local bar = { x = box.x + box.width + 16, width = BAR_WIDTH, height = math.max(box.height, 100) }
    bar.y = box.y + (box.height - bar.height) // 2
    draw_picture(canvas, raster.bar(plot.picture.map, true), bar, scale)
    draw_upright_axis(canvas, plot, plot.scale, bar, 1)
    mark(canvas, "line", corners(bar), INK)
  end
  return core.canvas_finish(canvas)
end
