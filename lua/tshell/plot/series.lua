-- The points of a series at some size. A series has `x`, `y`, a `colour`, perhaps a `label`, and a `style`:
--   line, dots   the values of ts.plot
--   bars         of a histogram, whose `x` are the edges
--   columns      of ts.bar, each `breadth` wide
--   path, area   contours and coastlines, with NaN between their pieces. A path has a `width`, and perhaps a `dash` and
--                an `inscription`
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

-- Okabe and Ito's colours, which people with any kind of colour vision can tell apart.
local COLOURS = { 0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x808080, 0xb8a800 }

---@param number integer
---@return integer
function M.colour(number)
  return COLOURS[(number - 1) % #COLOURS + 1]
end

--- The first so many of a plot's series that have labels.
---@param plot table
---@param most integer
---@return table[]
function M.named(plot, most)
  local named = {}
  for _, series in ipairs(plot.series) do
    if series.label and #named < most then
      table.insert(named, series)
    end
  end
  return named
end

-- Of each short run of a long line, only the ends and the extremes can be seen.
local function outline(x, y, width)
  local run = #x // (4 * width)
  local count = #x // run * run
  local runs = y[ts.range(0, count)]:reshape({ -1, run })
  local starts, gaps = ts.arange(0, count, run), runs:isnan()
  local least, most = ts.where(gaps, ts.inf, runs):argmin(1), ts.where(gaps, -ts.inf, runs):argmax(1)
  local kept = ts.stack({ starts + least:minimum(most), starts + least:maximum(most) }, 1)
  kept = core.concat({ core.flatten(kept), ts.arange(count, #x) }, 0)
  return x[kept], y[kept]
end

local function one_a_pixel(x, y, width)
  local row = 2 * width + 1
  local inside = x:greater_equal(0):logical_and(x:less_equal(width)):logical_and(y:greater_equal(0))
  local cells = ts.unique((y[inside] * 2):rint() * row + (x[inside] * 2):rint())
  return cells % row / 2, cells // row / 2
end

-- `x` has the edges of the bars.
local function around_bars(x, y, floor)
  local ends = ts.full({ 1 }, floor, "float64")
  return ts.repeat_(x, 2), core.concat({ ends, ts.repeat_(ts.where(y:isnan(), floor, y), 2), ends }, 0)
end

-- Each is a rectangle of its own.
local function around_columns(x, y, half, floor)
  local base, gap = ts.full_like(y, floor), ts.full_like(y, ts.nan)
  y = ts.where(y:isnan(), base, y)
  local xs = ts.stack({ x - half, x - half, x + half, x + half, gap }, 1)
  return core.flatten(xs), core.flatten(ts.stack({ base, y, y, base, gap }, 1))
end

--- As float64 (n, 2), from the top left of an area of that size, with NaN at gaps.
---@param plot table
---@param series table
---@param width number
---@param height number
---@return Tensor
function M.points(plot, series, width, height)
  local x = (axes.share(plot.x, series.x) * width):clip(-1e6, 1e6)
  local y = ((1 - axes.share(plot.y, series.y)) * height):clip(-1e6, 1e6)
  if series.style == "bars" then
    x, y = around_bars(x, y, height)
  elseif series.style == "columns" then
    local half = series.breadth / 2 / math.abs(plot.x.high - plot.x.low) * width
    x, y = around_columns(x, y, half, math.min(math.max(1 - axes.share(plot.y, 0), 0), 1) * height)
  elseif series.style == "dots" and #x > 4000 then
    x, y = one_a_pixel(x, y, math.ceil(width))
  elseif series.style == "line" and #x > 32 * width and ts.diff(x):greater_equal(0):all() then
    local inside = core.flatnonzero(x:greater_equal(0):logical_and(x:less_equal(width)))
    local seen = #inside > 0 and ts.range(math.max(inside[0] - 1, 0), inside[-1] + 2) or ts.range(0, #x)
    x, y = x[seen], y[seen]
    if #x > 32 * width then
      x, y = outline(x, y, math.ceil(width))
    end
  end
  return ts.stack({ x, y }, 1)
end

return M
