-- The parts of a plot on a canvas: its axes, series, picture and colour bar. A box has `x`, `y`, `width` and `height`.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local raster = require("tshell.plot.raster")
local series_of = require("tshell.plot.series")
local ts = require("tshell")
local wrap = require("tshell.plot.wrap")

local M = {}

local INK, GRID, WHITE = 0x222222, 0xe6e6e6, 0xffffff

local FONT, SMALLEST_FONT, INSCRIPTION_FONT = 12, 8, 9

local BAR_WIDTH, MOST_NAMED, EDGE = 14, 12, 8

-- A contour gets its value written on it if it is this long, in points.
local SHORTEST_INSCRIBED = 70

local function mark(canvas, kind, points, ...)
  core.canvas_mark(canvas, kind, core.tensor(points, "float64", "cpu"), ...)
end

local function write(canvas, words, x, y, across, upright, size)
  return core.canvas_text(canvas, words, x, y, across, upright, INK, size or FONT)
end

local function width_of(canvas, words, size)
  return write(canvas, words, nil, nil, nil, nil, size)
end

-- The middle for a text that is as near to `middle` as it can be between `start` and `start + extent`.
local function kept_within(middle, length, start, extent)
  return math.min(math.max(middle, start + EDGE + length / 2), start + extent - EDGE - length / 2)
end

-- A text gets smaller to fit along an extent, and only then is cut. Gives it, its size and its middle.
local function fitted(canvas, words, middle, start, extent)
  local room = extent - 2 * EDGE
  local size = math.max(math.min(FONT * room // (width_of(canvas, words) + 1), FONT), SMALLEST_FONT)
  local line = wrap(words, function(part)
    return width_of(canvas, part, size) <= room
  end, 1)[1]
  return line, size, kept_within(middle, width_of(canvas, line, size), start, extent)
end

--- One line of text at a height, as near to the middle of a box as its area lets it be.
---@param canvas userdata
---@param words string
---@param y number
---@param box table
---@param area table
function M.caption(canvas, words, y, box, area)
  local line, size, middle = fitted(canvas, words, box.x + box.width / 2, area.x, area.width)
  write(canvas, line, middle, y, 0.5, false, size)
end

local function corners(box)
  local right, bottom = box.x + box.width, box.y + box.height
  return { box.x, box.y, right, box.y, right, bottom, box.x, bottom, box.x, box.y }
end

--- The ticks of an upright axis of that height, and the width of the widest text among them.
---@param canvas userdata
---@param axis table
---@param height number
---@return table[]
---@return number
function M.upright_ticks(canvas, axis, height)
  local ticks = axes.ticks(axis, function()
    return (axis.fixed_ticks and 1.3 or 3) * FONT / height
  end)
  local widest = 0
  for _, tick in ipairs(ticks) do
    widest = math.max(widest, width_of(canvas, tick.text))
  end
  return ticks, widest
end

--- The room that a plot's legend takes to its right.
---@param canvas userdata
---@param plot table
---@return number
function M.legend_width(canvas, plot)
  local widest = 0
  for _, series in ipairs(series_of.named(plot, MOST_NAMED)) do
    widest = math.max(widest, width_of(canvas, series.label) + 40)
  end
  return widest
end

--- The room that a colour bar takes, with its texts.
---@param canvas userdata
---@param scale? table
---@param height number
---@return number
function M.bar_width(canvas, scale, height)
  if not scale then
    return 0
  end
  return select(2, M.upright_ticks(canvas, scale, height)) + (scale.label and 66 or 46)
end

--- With `is_written` false, it has only its ticks.
---@param canvas userdata
---@param plot table
---@param box table
---@param area table
---@param is_written? boolean
function M.x_axis(canvas, plot, box, area, is_written)
  local bottom = box.y + box.height
  local ticks = axes.ticks(plot.x, function(words)
    return (width_of(canvas, words) + 2 * FONT) / box.width
  end)
  for _, tick in ipairs(ticks) do
    local x = box.x + tick.share * box.width
    if not plot.is_field then
      mark(canvas, "line", { x, box.y, x, bottom }, GRID)
    end
    mark(canvas, "line", { x, bottom, x, bottom + 4 }, INK)
    if is_written ~= false then
      write(canvas, tick.text, x, bottom + 15, 0.5)
    end
  end
  if plot.x.label and is_written ~= false then
    M.caption(canvas, plot.x.label, bottom + 35, box, area)
  end
end

-- `side` is -1 for the left of the box, and 1 for its right.
local function upright_axis(canvas, axis, box, area, how)
  local ticks, widest = M.upright_ticks(canvas, axis, box.height)
  local side = how.side
  local x = side > 0 and box.x + box.width or box.x
  for _, tick in ipairs(ticks) do
    local y = box.y + (1 - tick.share) * box.height
    if how.has_grid then
      mark(canvas, "line", { box.x, y, box.x + box.width, y }, GRID)
    end
    mark(canvas, "line", { x, y, x + 4 * side, y }, INK)
    if how.is_written then
      write(canvas, tick.text, x + 7 * side, y, side > 0 and 0 or 1)
    end
  end
  if axis.label and how.is_written then
    local words, size, middle = fitted(canvas, axis.label, box.y + box.height / 2, area.y, area.height)
    write(canvas, words, x + (widest + 21) * side, middle, 0.5, true, size)
  end
end

--- The same for the upright axis.
---@param canvas userdata
---@param plot table
---@param box table
---@param area table
---@param is_written? boolean
function M.y_axis(canvas, plot, box, area, is_written)
  upright_axis(canvas, plot.y, box, area, { side = -1, has_grid = not plot.is_field, is_written = is_written ~= false })
end

---@param canvas userdata
---@param picture table
---@param box table
---@param resolution number pixels to a point
function M.picture(canvas, picture, box, resolution)
  local pixels = raster.colours(picture, math.ceil(box.height * resolution), math.ceil(box.width * resolution))
  core.canvas_picture(canvas, pixels:astype("uint32"), box.x, box.y, box.width, box.height)
end

local function is_clear(taken, x, y, box)
  for _, other in ipairs(taken) do
    if math.abs(other[1] - x) < 36 and math.abs(other[2] - y) < 14 then
      return false
    end
  end
  return x > box.x + 16 and x < box.x + box.width - 16 and y > box.y + 8 and y < box.y + box.height - 8
end

-- Once on each line that is long enough, where no other text is.
local function inscribe(canvas, words, points, box, taken)
  local first, half = 0, width_of(canvas, words, INSCRIPTION_FONT) / 2 + 1
  for _, past in ipairs(core.flatnonzero(points[":,0"]:isnan()):totable()) do
    local line = core.slice(points, 0, first, past)
    first = past + 1
    local is_long = #line > 2 and ts.diff(line, { axis = 0 }):square():sum(1):sqrt():sum() >= SHORTEST_INSCRIBED
    for _, share in ipairs(is_long and { 0.5, 0.3, 0.7, 0.15, 0.85 } or {}) do
      local x, y = table.unpack(line[math.floor(share * #line)]:totable())
      if is_clear(taken, x, y, box) then
        mark(canvas, "area", corners({ x = x - half, y = y - 5, width = 2 * half, height = 10 }), WHITE, 1, 0.8)
        write(canvas, words, x, y, 0.5, false, INSCRIPTION_FONT)
        table.insert(taken, { x, y })
        break
      end
    end
  end
end

local function draw_marks(canvas, series, points, is_crowded)
  if series.style == "bars" then
    mark(canvas, "area", points, series.colour, 1, is_crowded and 0.5 or 0.85)
  elseif series.style == "dots" then
    mark(canvas, "dots", points, series.colour, #points > 4000 and 1 or 2.5, 0.75)
  elseif series.style == "area" or series.style == "columns" then
    mark(canvas, "area", points, series.colour)
  else
    mark(canvas, "line", points, series.colour, series.width or 1.5, 1, series.dash)
  end
end

--- Its series, and the frame around them.
---@param canvas userdata
---@param plot table
---@param box table
function M.series(canvas, plot, box)
  local all_points, taken = {}, {}
  mark(canvas, "clip", corners(box))
  for i, series in ipairs(plot.series) do
    all_points[i] = series_of.points(plot, series, box.width, box.height) + ts.tensor({ box.x, box.y }, "float64")
    draw_marks(canvas, series, all_points[i], #plot.series > 1)
  end
  for i, series in ipairs(plot.series) do
    if series.inscription then
      inscribe(canvas, series.inscription, all_points[i], box, taken)
    end
  end
  mark(canvas, "clip", {})
  if not plot.x.hidden then
    mark(canvas, "line", corners(box), INK)
  end
end

--- The names of its series, from a place on.
---@param canvas userdata
---@param plot table
---@param x number
---@param top number
function M.legend(canvas, plot, x, top)
  for i, series in ipairs(series_of.named(plot, MOST_NAMED)) do
    local y = top + 18 * i - 10
    mark(canvas, "line", { x, y, x + 14, y }, series.colour, 4)
    write(canvas, series.label, x + 21, y, 0)
  end
end

-- An end that stands for all the values beyond it comes to a point.
local function draw_bands(canvas, scale, bar)
  local left, middle, right = bar.x, bar.x + bar.width / 2, bar.x + bar.width
  for i, colour in ipairs(scale.map) do
    local bottom = bar.y + bar.height * (1 - (i - 1) / #scale.map)
    local top = bottom - bar.height / #scale.map
    local outline = { left, bottom, right, bottom, right, top, left, top, left, bottom }
    if i == 1 and scale.extended.below then
      outline = { middle, bottom, right, top, left, top, middle, bottom }
    elseif i == #scale.map and scale.extended.above then
      outline = { left, bottom, right, bottom, middle, top, left, bottom }
    end
    mark(canvas, "area", outline, colour)
    mark(canvas, "line", outline, INK, 0.5)
  end
end

--- A colour bar to the right of a box.
---@param canvas userdata
---@param scale table
---@param box table
---@param area table
---@param resolution number
function M.colour_bar(canvas, scale, box, area, resolution)
  local bar = { x = box.x + box.width + 16, width = BAR_WIDTH, height = math.max(box.height, 100) }
  bar.y = box.y + (box.height - bar.height) // 2
  if scale.levels then
    draw_bands(canvas, scale, bar)
  else
    M.picture(canvas, raster.bar(scale.map, true), bar, resolution)
    mark(canvas, "line", corners(bar), INK)
  end
  upright_axis(canvas, scale, bar, area, { side = 1, is_written = true })
end

local TITLE_FONT = 14

M.TITLE_LINE = 18

--- The lines of a title, which takes up to a third of an area's height.
---@param canvas userdata
---@param title? string
---@param area table
---@return string[]
function M.title_lines(canvas, title, area)
  return wrap(title or "", function(line)
    return width_of(canvas, line, TITLE_FONT) <= area.width - 2 * EDGE
  end, math.max(area.height // (3 * M.TITLE_LINE), 1))
end

--- Those lines, above a box.
---@param canvas userdata
---@param lines string[]
---@param box table
---@param area table
function M.title(canvas, lines, box, area)
  for i, line in ipairs(lines) do
    local middle = kept_within(box.x + box.width / 2, width_of(canvas, line, TITLE_FONT), area.x, area.width)
    write(canvas, line, middle, box.y - 17 - (#lines - i) * M.TITLE_LINE, 0.5, false, TITLE_FONT)
  end
end

return M
