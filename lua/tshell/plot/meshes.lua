-- Fields whose places are coordinates of two dimensions, as those of a curvilinear grid are.
local axes = require("tshell.plot.axis")
local core = require("tshell.core")
local labels = require("tshell.labelled.labels")
local sources = require("tshell.plot.sources")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local TURN = 360

local function coordinate_that(v, is_wanted)
  for _, name in ipairs(text.sorted_keys(v.coords)) do
    local spec = variable.spec(v.coords[name])
    if v.coords[name].ndim > 0 and is_wanted(spec) and not tostring(spec.attrs.standard_name):find("^grid_") then
      return name
    end
  end
  text.fail("coastlines need a latitude and a longitude: name them in x and y")
end

--- The coordinates that the options ask to draw a variable by, or nil. Coastlines ask for longitudes and latitudes.
---@param v any
---@param options table
---@return table?
---@return table?
function M.coordinates(v, options)
  if not (options.x or options.y or options.coastlines) then
    return nil
  elseif not variable.is_variable(v) or v.ndim ~= 2 then
    text.fail("x, y and coastlines are for a variable of two dimensions, or for its panels")
  elseif not options.coastlines and not (options.x and options.y) then
    text.fail("give both x and y")
  end
  local x = options.x or coordinate_that(v, labels.is_longitude)
  local y = options.y or coordinate_that(v, labels.is_latitude)
  for _, name in ipairs({ x, y }) do
    if not v.coords[name] then
      text.fail("there is no coordinate '%s'%s", name, text.hint(tostring(name), text.sorted_keys(v.coords)))
    end
  end
  return v.coords[x], v.coords[y]
end

local function beside(x, reference)
  return x + TURN * ((reference - x) / TURN):rint()
end

--- The places of a variable's values by a coordinate, and a plot's axis for them. Longitudes are written in whichever
--- way has them closer together.
---@param v table
---@param coordinate table
---@return Tensor
---@return table
function M.places(v, coordinate)
  local axis = { label = sources.label(coordinate), has_labels = true }
  local x = axes.numbers(coordinate:broadcast_like(v):read(), axis)
  axis.is_longitude = labels.is_longitude(variable.spec(coordinate))
  for _, middle in ipairs(axis.is_longitude and { 0, TURN / 2 } or {}) do
    local other = beside(x, middle)
    x = ts.nanmax(other) - ts.nanmin(other) < ts.nanmax(x) - ts.nanmin(x) - TURN / 4 and other or x
  end
  return x, axis
end

-- With one more entry at each end of an axis, as far out as the next one is in.
local function widened(x, axis, is_longitude)
  local function beyond(edge, inner)
    local last, next_in = core.slice(x, axis, edge, edge + 1), core.slice(x, axis, inner, inner + 1)
    return 2 * last - (is_longitude and beside(next_in, last) or next_in)
  end
  local length = x.shape[axis]
  return core.concat({ beyond(0, 1), x, beyond(length - 1, length - 2) }, axis)
end

--- The four corners of each cell, as (cells, 4). A corner is the middle of the four places around it.
---@param x Tensor
---@param is_longitude? boolean
---@return Tensor
function M.corners(x, is_longitude)
  if x.shape[0] < 2 or x.shape[1] < 2 then
    text.fail("a field of shape %s has too few cells to tell their size by", x.shape)
  end
  local all, corners = widened(widened(x, 0, is_longitude), 1, is_longitude), {}
  local function neighbours(down, across)
    local own = all[{ ts.range(1 + down, 1 + down + x.shape[0]), ts.range(1 + across, 1 + across + x.shape[1]) }]
    return is_longitude and beside(own, x) or own
  end
  for i, way in ipairs({ { -1, -1 }, { -1, 1 }, { 1, 1 }, { 1, -1 } }) do
    local down, across = table.unpack(way)
    corners[i] = core.flatten(x + neighbours(down, 0) + neighbours(0, across) + neighbours(down, across)) / 4
  end
  return ts.stack(corners, 1)
end

--- Places with a gap wherever the next one is across the seam, so that no contour runs over the whole map.
---@param x Tensor longitudes
---@return Tensor
function M.cut_at_seam(x)
  local is_cut = false
  for axis = 0, 1 do
    local jumps = ts.diff(x, { axis = axis, append = core.slice(x, axis, -1) }):abs():greater(TURN / 2)
    is_cut = jumps:logical_or(is_cut)
  end
  return ts.where(is_cut, ts.nan, x)
end

return M
