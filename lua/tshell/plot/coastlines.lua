-- Coastlines for a plot of longitudes and latitudes.
--
-- In the data, a semicolon ends each line. A line is the steps from point to point, east and north in turn, in
-- fiftieths of a degree. A step is written as in Google's polylines: doubled with its sign as the last bit, and then in
-- characters of five bits from "?" on, which have a sixth bit if another follows.
local core = require("tshell.core")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local UNITS_IN_DEGREE, FIRST_CHARACTER, TURN = 50, 63, 360

local function add_line(numbers, written)
  local place, side, number, shift = { 0, 0 }, 1, 0, 0
  for at = 1, #written do
    local bits = written:byte(at) - FIRST_CHARACTER
    number, shift = number | (bits & 31) << shift, shift + 5
    if bits < 32 then
      place[side] = place[side] + (number >> 1 ~ -(number & 1))
      numbers[#numbers + 1] = place[side] / UNITS_IN_DEGREE
      side, number, shift = 3 - side, 0, 0
    end
  end
  table.move({ ts.nan, ts.nan }, 1, 2, #numbers + 1, numbers)
end

-- As (points, 2), with a row of NaN after each line.
local function points()
  if not M.decoded then
    local numbers = {}
    for written in require("tshell.plot.coastline_data"):gsub("\n", ""):gmatch("[^;]+") do
      add_line(numbers, written)
    end
    M.decoded = core.reshape(core.tensor(numbers, "float64", "cpu"), { -1, 2 })
  end
  return M.decoded
end

--- The series of the coastlines that lie within a plot's axes, which have been settled.
---@param plot table
---@return table
function M.series(plot)
  local west, east = math.min(plot.x.low, plot.x.high), math.max(plot.x.low, plot.x.high)
  local south, north = math.min(plot.y.low, plot.y.high), math.max(plot.y.low, plot.y.high)
  if plot.x.calendar or plot.y.calendar or east - west > 3 * TURN or south < -135 or north > 135 then
    text.fail("coastlines need longitudes along x, and latitudes along y")
  end
  local xs, ys = {}, {}
  for turns = (west + TURN / 2) // TURN, (east + TURN / 2) // TURN do
    local x, y = points()[":,0"] + turns * TURN, points()[":,1"]
    local is_seen = x:greater(west - 5) & x:less(east + 5) & y:greater(south - 5) & y:less(north + 5)
    local is_kept = is_seen | ts.roll(is_seen, 1) -- one point after each stretch, to lift the pen
    table.insert(xs, ts.where(is_seen, x, ts.nan)[is_kept])
    table.insert(ys, y[is_kept])
  end
  local width = east - west > TURN / 2 and 0.4 or 0.7
  return { x = core.concat(xs, 0), y = core.concat(ys, 0), style = "path", colour = 0x222222, width = width }
end

return M
