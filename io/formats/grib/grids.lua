-- The grid of a GRIB field: its dimensions, and the latitudes and longitudes of its points, as cfgrib names them.
--
-- A grid has `dims`, `shape`, the `attrs` that it adds to each variable, whether it `is_by_columns`, and
-- `coordinates`, a list of nodes with their `name`.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local keys = require("tshell.formats.grib.keys")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local MOST_POINTS = 1 << 28

local KEYS = [[gridType:s gridDefinitionDescription:s numberOfPoints:i Nx:i Ny:i N:i J:i K:i M:i pl:l
  iScansNegatively:i jScansPositively:i jPointsAreConsecutive:i iDirectionIncrementInDegrees:d
  jDirectionIncrementInDegrees:d latitudeOfFirstGridPointInDegrees:d latitudeOfLastGridPointInDegrees:d
  longitudeOfFirstGridPointInDegrees:d longitudeOfLastGridPointInDegrees:d angleOfRotationInDegrees:d
  latitudeOfSouthernPoleInDegrees:d longitudeOfSouthernPoleInDegrees:d LaDInDegrees:d LoVInDegrees:d
  Latin1InDegrees:d Latin2InDegrees:d orientationOfTheGridInDegrees:d DxInMetres:d DyInMetres:d]]

-- Whether latitude and longitude are the grid's axes, or vary along both. Any other grid is a list of points.
local LAYOUTS = {
  regular_ll = "axes",
  regular_gg = "axes",
  rotated_ll = "plane",
  rotated_gg = "plane",
  lambert = "plane",
  lambert_azimuthal_equal_area = "plane",
  albers = "plane",
  polar_stereographic = "plane",
}

-- Spherical harmonics have no points, and an unstructured grid has them in another file.
local WITHOUT_PLACES = { sh = true, rotated_sh = true, stretched_sh = true, unstructured_grid = true }

local UNITS = { latitude = "degrees_north", longitude = "degrees_east" }

-- A tensor of the latitudes and the longitudes, in the grid's shape.
local function read_places(grid, field)
  local room = 16 * array.size(grid.shape)
  local answer = core.helper_ask("grib", "places", field.place, room, { keys.message_of(field) })[1]
  local both = core.view(core.from_string(answer), "float64")
  if grid.is_by_columns then
    return core.transpose(core.reshape(both, { 2, grid.shape[2], grid.shape[1] }), { 0, 2, 1 })
  end
  return core.reshape(both, { 2, table.unpack(grid.shape) })
end

local function coordinates_of(grid, field, has_axes)
  local known
  local function values(name)
    if not known then
      local both = read_places(grid, field)
      known = {
        latitude = core.copy(both[has_axes and "0,:,0" or 0]),
        longitude = core.copy(both[has_axes and "1,0,:" or 1]),
      }
    end
    return known[name]
  end
  local nodes = {}
  for axis, name in ipairs({ "latitude", "longitude" }) do
    local node = { name = name, dtype = "float64", shape = has_axes and { grid.shape[axis] } or grid.shape }
    function node.dims()
      return has_axes and { name } or array.copy(grid.dims)
    end
    function node.attrs()
      return { units = UNITS[name], standard_name = name, long_name = name }
    end
    function node.read(slab)
      return core.copy(array.part(values(name), slab))
    end
    nodes[axis] = node
  end
  return nodes
end

--- The grid of a field.
---@param field table
---@return table
function M.of(field)
  local found = keys.of_message(field, KEYS)
  local points, layout = found.numberOfPoints or 0, LAYOUTS[found.gridType]
  if points < 1 or points > MOST_POINTS then
    refuse("the GRIB message at byte %d has %d points, and tshell takes 1 to %d", field.offset, points, MOST_POINTS)
  elseif layout and (found.Nx or 0) * (found.Ny or 0) ~= points then
    refuse("the GRIB message at byte %d is damaged: its rows and columns do not give its points", field.offset)
  end
  local grid = { dims = { "values" }, shape = { points }, attrs = {}, coordinates = {} }
  if layout then
    grid.dims = layout == "axes" and { "latitude", "longitude" } or { "y", "x" }
    grid.shape = { found.Ny, found.Nx }
    grid.is_by_columns = found.jPointsAreConsecutive == 1
  end
  found.pl = found.pl and core.view(core.from_string(found.pl), "int64")
  for name, value in pairs(found) do
    grid.attrs["GRIB_" .. name] = value
  end
  if not WITHOUT_PLACES[found.gridType] then
    grid.coordinates = coordinates_of(grid, field, layout == "axes")
  end
  return grid
end

return M
