-- A plot on a canvas: where its parts go. An area is the room that a plot has, and its box that of its data.
local core = require("tshell.core")
local parts = require("tshell.plot.parts")

-- Between panels that share their axes, and above each for its title.
local GAP, PANEL_TITLE = 18, 26

-- A picture in a PDF file has this many pixels to a point, which is enough for print.
local PRINT_RESOLUTION = 4

local function room_below(plot)
  if plot.x.label then
    return 48
  end
  return plot.x.hidden and 14 or 30
end

local function room_left(canvas, plot, height)
  return select(2, parts.upright_ticks(canvas, plot.y, height)) // 1 + (plot.y.label and 40 or 20)
end

-- The largest box of an aspect in the middle of another.
local function with_aspect(box, aspect)
  if not aspect then
    return box
  end
  local width = math.max(math.min(box.width, box.height * aspect) // 1, 8)
  local height = math.max(math.min(box.height, box.width / aspect) // 1, 8)
  local x, y = box.x + (box.width - width) // 2, box.y + (box.height - height) // 2
  return { x = x, y = y, width = width, height = height }
end

-- What is left of an area by a title, by the axes of `like`, and by the key at the right.
local function inner_box(canvas, like, scale, area, title)
  local top = title[1] and parts.TITLE_LINE * (#title + 1) or 14
  local box = { y = area.y + top, height = math.max(area.height - top - room_below(like), 20) }
  local left = room_left(canvas, like, box.height)
  local right = math.max(parts.bar_width(canvas, scale, box.height) + parts.legend_width(canvas, like), 28)
  box.x, box.width = area.x + left, math.max(area.width - left - right, 20) // 1
  return box
end

local function draw_data(canvas, plot, box, area, how)
  if plot.picture and not plot.picture.is_outlined then
    parts.picture(canvas, plot.picture, box, how.resolution)
  end
  if plot.picture and plot.picture.overlay then
    require("tshell.plot.overlay").draw(canvas, plot.picture.overlay, box)
  end
  parts.x_axis(canvas, plot, box, area, how.writes_x)
  parts.y_axis(canvas, plot, box, area, how.writes_y)
  parts.series(canvas, plot, box)
end

local function draw_key(canvas, like, scale, box, area, resolution)
  if scale then
    parts.colour_bar(canvas, scale, box, area, resolution)
  end
  parts.legend(canvas, like, box.x + box.width + parts.bar_width(canvas, scale, box.height) + 12, box.y)
end

local function draw_alone(canvas, plot, area, resolution)
  local title = parts.title_lines(canvas, plot.title, area)
  local box = with_aspect(inner_box(canvas, plot, plot.scale, area, title), plot.aspect)
  draw_data(canvas, plot, box, area, { resolution = resolution })
  parts.title(canvas, title, box, area)
  draw_key(canvas, plot, plot.scale, box, area, resolution)
end

local function draw_apart(canvas, plot, area, resolution)
  local title, rows = parts.title_lines(canvas, plot.title, area), -(-#plot.panels // plot.columns)
  local top = title[1] and parts.TITLE_LINE * #title + 12 or 0
  local width, height = area.width // plot.columns, (area.height - top) // rows
  for i, panel in ipairs(plot.panels) do
    local column, row = (i - 1) % plot.columns, (i - 1) // plot.columns
    local own = { x = column * width, y = top + row * height, width = width, height = height }
    draw_alone(canvas, panel, own, resolution)
  end
  parts.title(canvas, title, { x = 0, y = top + 4, width = area.width }, area)
end

local function draw_together(canvas, plot, area, resolution)
  local first, columns = plot.panels[1], plot.columns
  local title, rows = parts.title_lines(canvas, plot.title, area), -(-#plot.panels // columns)
  local all = inner_box(canvas, first, plot.scale, area, title)
  local width = math.max((all.width - GAP * (columns - 1)) // columns, 8)
  local height = math.max(all.height // rows - PANEL_TITLE, 8)
  local size = with_aspect({ x = 0, y = 0, width = width, height = height }, first.aspect)
  local used = { width = columns * (size.width + GAP) - GAP, height = rows * (size.height + PANEL_TITLE) - PANEL_TITLE }
  used.x = all.x + (all.width - used.width) // 2
  used.y = all.y + (all.height - used.height + PANEL_TITLE) // 2
  for i, panel in ipairs(plot.panels) do
    local column, row = (i - 1) % columns, (i - 1) // columns
    local box = { width = size.width, height = size.height }
    box.x, box.y = used.x + column * (size.width + GAP), used.y + row * (size.height + PANEL_TITLE)
    local own = { x = box.x - GAP / 2 - 4, y = box.y - GAP, width = box.width + GAP + 8, height = box.height + 2 * GAP }
    local how = { resolution = resolution, writes_x = not plot.panels[i + columns], writes_y = column == 0 }
    draw_data(canvas, panel, box, own, how)
    if panel.title then
      parts.caption(canvas, panel.title, box.y - 10, box, own)
    end
  end
  parts.title(canvas, title, { x = used.x, y = used.y - PANEL_TITLE + 4, width = used.width }, area)
  draw_key(canvas, first, plot.scale, used, area, resolution)
end

--- The bytes of a "png", "svg" or "pdf" file, or "pixels", as a tensor.
---@param plot table
---@param format string
---@param scale number pixels to a point
---@return Tensor
return function(plot, format, scale)
  local canvas <close> = core.canvas_open(format, plot.width, plot.height, scale)
  local area = { x = 0, y = 0, width = plot.width, height = plot.height }
  local draw = draw_alone
  if plot.panels then
    draw = plot.shares_axes and draw_together or draw_apart
  end
  draw(canvas, plot, area, format == "pdf" and PRINT_RESOLUTION or scale)
  return core.canvas_finish(canvas)
end
