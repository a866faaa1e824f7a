-- Contours, as series of a plot. A field has its `values`, and the `places` of those: (rows, columns, 2), in the
-- numbers of the plot's axes.
local colours = require("tshell.plot.colours")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

local INK = 0x222222

--- A field from its values and their places along the rows and the columns, each of which may be a matrix. Longitudes
--- that go all the way round are joined across their seam.
---@param values Tensor
---@param x Tensor
---@param y Tensor
---@param is_longitude? boolean
---@return table
function M.field(values, x, y, is_longitude)
  if is_longitude and x.ndim == 1 and x.size > 2 and math.abs(math.abs(x[-1] - x[0] + x[1] - x[0]) - 360) < 1e-3 then
    local turn = x[1] > x[0] and 360 or -360
    x = core.concat({ x["-1:"] - turn, x, x[":1"] + turn }, 0)
    values = core.concat({ values[":,-1:"], values, values[":,:1"] }, 1)
  end
  y = y.ndim == 1 and y[":,None"] or y
  return { values = values, places = ts.stack({ ts.broadcast_arrays(x, y) }, -1) }
end

local function traced(field, level, closes)
  local points = core.contour(field.values, field.places, level, closes)
  return { x = points[":,0"], y = points[":,1"] }
end

--- A line for each level, with its value written on it. Among both signs, those below 0 are dashed.
---@param field table
---@param levels number[]
---@param options table `color`, `labels`
---@return table[]
function M.lines(field, levels, options)
  local all, texts = {}, colours.texts_of(levels)
  for i, level in ipairs(levels) do
    all[i] = traced(field, level, false)
    all[i].style, all[i].colour, all[i].width = "path", colours.named(options.color) or INK, 0.9
    all[i].dash = level < 0 and levels[#levels] >= 0 and 3 or nil
    all[i].inscription = options.labels ~= false and texts[i] or nil
  end
  return all
end

--- An area for each band of a scale. Each is all that is above its lower level, and is painted over by the next.
---@param field table
---@param scale table
---@return table[]
function M.areas(field, scale)
  local all, lower = {}, { table.unpack(scale.levels) }
  if scale.extended.below then
    table.insert(lower, 1, -math.huge)
  end
  for i, colour in ipairs(scale.map) do
    all[i] = traced(field, lower[i], true)
    all[i].style, all[i].colour = "area", colour
  end
  return all
end

return M
