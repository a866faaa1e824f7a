-- A CF grid mapping that has no WKT, as a string for PROJ.
local attributes = require("tshell.dataset.attributes")

local ORIGIN = { lat_0 = "latitude_of_projection_origin", lon_0 = "longitude_of_projection_origin" }
local MERIDIAN = { lat_0 = "latitude_of_projection_origin", lon_0 = "longitude_of_central_meridian" }
local POLE = { lat_0 = "latitude_of_projection_origin", lon_0 = "straight_vertical_longitude_from_pole" }

-- PROJ's name, CF's names for its origin, and PROJ's name for CF's first standard parallel.
local PROJECTIONS = {
  albers_conical_equal_area = { "aea", MERIDIAN, "lat_1" },
  azimuthal_equidistant = { "aeqd", ORIGIN },
  lambert_azimuthal_equal_area = { "laea", ORIGIN },
  lambert_conformal_conic = { "lcc", MERIDIAN, "lat_1" },
  latitude_longitude = { "longlat", {} },
  mercator = { "merc", { lon_0 = ORIGIN.lon_0 }, "lat_ts" },
  polar_stereographic = { "stere", POLE, "lat_ts" },
  stereographic = { "stere", ORIGIN },
  transverse_mercator = { "tmerc", MERIDIAN },
}

local METRES = { m = 1, metre = 1, meter = 1, metres = 1, meters = 1, km = 1000 }

--- Nil for a mapping that is not known here, or that lacks a parameter.
---@param attrs table the mapping's
---@param units any those of x and y
---@return string?
return function(attrs, units)
  local row, words = PROJECTIONS[attrs.grid_mapping_name], {}
  if not row or row[1] ~= "longlat" and not METRES[units] then
    return nil
  end
  local function number(name, index)
    return attributes.numbers(attrs[name])[index or 1]
  end
  local function add(key, value)
    words[#words + 1] = value and ("+%s=%.17g"):format(key, value)
  end
  for key, name in pairs(row[2]) do
    if not number(name) then
      return nil
    end
    add(key, number(name))
  end
  if row[3] then
    add(row[3], number("standard_parallel"))
  end
  if row[3] == "lat_1" then
    add("lat_2", number("standard_parallel", 2) or number("standard_parallel"))
  end
  if row[1] ~= "longlat" then
    add("k_0", number("scale_factor_at_projection_origin") or number("scale_factor_at_central_meridian"))
    add("x_0", (number("false_easting") or 0) * METRES[units])
    add("y_0", (number("false_northing") or 0) * METRES[units])
    add("to_meter", METRES[units])
  end
  add("pm", number("longitude_of_prime_meridian"))
  local radius, flattening = number("earth_radius") or number("semi_major_axis"), number("inverse_flattening") or 0
  add("a", radius)
  if not radius then
    table.insert(words, "+datum=WGS84")
  elseif flattening > 0 then
    add("rf", flattening)
  else
    add("b", number("semi_minor_axis") or radius)
  end
  return ("+proj=%s %s +type=crs"):format(row[1], table.concat(words, " "))
end
