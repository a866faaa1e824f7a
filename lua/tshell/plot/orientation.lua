-- Which way a variable lies in a picture: north up, east to the right, and depth and pressure growing downward.
local core = require("tshell.core")
local labels = require("tshell.labelled.labels")
local text = require("tshell.base.text")
local ts = require("tshell")
local units = require("tshell.dataset.units")
local variable = require("tshell.dataset.variable")

local M = {}

local is_latitude = labels.is_latitude

-- As CF has it, pressure needs no `positive`.
local function grows_downward(spec)
  local positive, written = spec.attrs.positive, spec.attrs.units
  if type(positive) == "string" then
    return positive:lower() == "down"
  end
  local is_pressure = type(written) == "string" and (units.same(written, "Pa") or units.same(written, "hPa"))
  return is_pressure or spec.attrs.standard_name == "depth" or spec.name:lower() == "depth"
end

M.grows_downward = grows_downward

-- "X", "Y", "Z" or nil, by CF's signs or the usual names.
local function role_of(spec)
  local standard_name, axis = tostring(spec.attrs.standard_name), spec.attrs.axis
  if is_latitude(spec) or axis == "Y" or standard_name:find("^projection_y") or spec.name == "y" then
    return "Y"
  elseif labels.is_longitude(spec) or axis == "X" or standard_name:find("^projection_x") or spec.name == "x" then
    return "X"
  elseif axis == "Z" or spec.attrs.positive or grows_downward(spec) then
    return "Z"
  end
end

local function is_numeric(v)
  return v.dtype:find("float") or v.dtype:find("int")
end

-- The first coordinate of a kind that varies, with no more than its last two dimensions.
local function coordinate_that(v, is_wanted)
  for _, name in ipairs(text.sorted_keys(v.coords)) do
    local coordinate = v.coords[name]
    if coordinate.size > 1 and is_numeric(coordinate) and is_wanted(variable.spec(coordinate)) then
      coordinate = coordinate:squeeze()
      while coordinate.ndim > 2 do
        coordinate = coordinate:isel({ [coordinate.dims[0]] = 0 })
      end
      return coordinate
    end
  end
end

-- The usual step of a coordinate along a dimension, or 0 unless most steps go the same way. Seams, poles and
-- blanked land have a few that do not.
local function trend(coordinate, dim)
  local axis = coordinate and variable.axis_of(variable.spec(coordinate), dim)
  if not axis then
    return 0
  end
  local steps = core.flatten(ts.diff(coordinate:read():astype("float64"), { axis = axis - 1 }))
  steps = steps[steps:abs():greater(0)]
  if steps.size == 0 or math.abs(steps:sign():mean()) <= 0.5 then
    return 0
  end
  return ts.median(steps)
end

local function own_coordinate(v, dim)
  local coordinate = v.coords[dim]
  return coordinate and coordinate.ndim == 1 and is_numeric(coordinate) and coordinate or nil
end

local function is_projected(v, dim)
  local attrs = own_coordinate(v, dim) and v.coords[dim].attrs or {}
  return tostring(attrs.standard_name):find("^projection_") or attrs.units == "m" or attrs.units == "km"
end

-- WRF's dimensions have no coordinates.
local NAMED = { south_north = "Y", south_north_stag = "Y", west_east = "X", west_east_stag = "X" }

-- The dimension for each role.
local function roles_of(v, latitude, longitude)
  local roles = {}
  for _, dim in ipairs(v.dims:totable()) do
    local role = own_coordinate(v, dim) and role_of(variable.spec(v.coords[dim])) or NAMED[dim]
    if role then
      roles[role] = dim
    end
  end
  if latitude and latitude.ndim == 2 and not (roles.Y and is_projected(v, roles.Y)) then
    local first, second = latitude.dims:unpack()
    local down, across = math.abs(trend(latitude, first)), math.abs(trend(latitude, second))
    if across > down or across == down and roles.Y == second then
      first, second = second, first
    end
    roles.Y, roles.X = first, second
  elseif latitude and longitude and latitude.ndim == 1 and longitude.ndim == 1 and latitude.dims ~= longitude.dims then
    roles.Y, roles.X = latitude.dims[0], longitude.dims[0]
  end
  return roles
end

local function is_ordered(x)
  return ts.diff(x):greater(0):all() or ts.diff(x):less(0):all()
end

-- Whether what `coordinate` measures falls as the dimension's own labels, or its positions, grow.
local function runs_against(v, dim, coordinate)
  if is_projected(v, dim) then
    return false
  end
  local own = trend(own_coordinate(v, dim), dim)
  return trend(coordinate, dim) * (own < 0 and -1 or 1) < 0
end

local function may_be_colours(v, dim)
  local length, coordinate = v.shape[-1], v.coords[dim]
  local is_labelled = coordinate and (coordinate.dtype == "datetime" or role_of(variable.spec(coordinate)))
  return v.dims[-1] == dim and (length == 3 or length == 4) and not is_labelled
end

--- A variable with the dimensions of its map, or of its vertical section, as rows and columns; and whether the
--- other dimension is then one of panels, though its length would suit colours.
---@param v table
---@return table
---@return boolean
function M.arranged(v)
  local roles = roles_of(v, coordinate_that(v, is_latitude), coordinate_that(v, labels.is_longitude))
  local rows, columns = roles.Y, roles.X
  if not (rows and columns) and roles.Z and v.ndim >= 2 then
    rows, columns = roles.Z, v.dims[-1] == roles.Z and v.dims[-2] or v.dims[-1]
    if v.dims[-1] ~= roles.Z and v.dims[-2] ~= roles.Z then
      return v, false
    end
  end
  if not (rows and columns) or rows == columns then
    return v, false
  end
  if own_coordinate(v, rows) and not is_ordered(v.coords[rows]:read():astype("float64")) then
    v = v:sortby(rows)
  end
  local last = v.dims[-1]
  if last ~= rows and last ~= columns and may_be_colours(v, last) then
    return v:transpose("...", rows, columns, last), false
  end
  return v:transpose("...", rows, columns), v.ndim == 3
end

--- Whether the labels or positions of the rows grow downward, and those of the columns leftward. The first is nil
--- where nothing tells.
---@param v table
---@param rows string
---@param columns string
---@return boolean?
---@return boolean
function M.directions(v, rows, columns)
  local latitude, own = coordinate_that(v, is_latitude), own_coordinate(v, rows)
  local longitude = coordinate_that(v, labels.is_longitude)
  local is_track = latitude and longitude and latitude.ndim == 1 and latitude.dims == longitude.dims
  local is_map = latitude and not is_track and variable.axis_of(variable.spec(latitude), rows) ~= nil
  local is_leftward = is_map and runs_against(v, columns, longitude) or false
  if own and grows_downward(variable.spec(own)) then
    return true, is_leftward
  elseif is_map then
    return runs_against(v, rows, latitude), is_leftward
  elseif NAMED[rows] then
    return false, is_leftward
  end
  return nil, is_leftward
end

return M
