-- Makes weather.nc, which the manual's examples use:
--
--   tshell make_weather.lua weather.nc
--
-- The temperatures are made up: warm tropics, seasons, and waves that drift east.
local time = ts.date_range("2020-01-01", "2020-12-31")
local lat, lon = ts.arange(80, -81, -10):astype("float32"), ts.arange(0, 360, 15):astype("float32")

local day = ts.arange(#time):astype("float32")[":, None, None"]
local north, east = ts.deg2rad(lat)[":, None"], ts.deg2rad(lon)
local climate = 251 + 47.3 * north:cos()
local season = -north:sin() * (12 + 5 * (2 * east - 3.5):cos()) * ts.cos(2 * ts.pi * (day - 15) / #time)
local waves = 3 * (2 * north):sin() * (4 * east - 2 * ts.pi * day / 12):sin()

local weather = ts.dataset({
  t2m = {
    dims = { "time", "lat", "lon" },
    data = climate + season + waves,
    attrs = { long_name = "air temperature", units = "K" },
  },
  coords = {
    time = time,
    lat = { dims = { "lat" }, data = lat, attrs = { units = "degrees_north" } },
    lon = { dims = { "lon" }, data = lon, attrs = { units = "degrees_east" } },
  },
  attrs = { title = "Made-up daily temperatures" },
})
local packed = { t2m = { dtype = "int16", scale_factor = 0.25, add_offset = 270 } }
ts.save(arg[1] or "weather.nc", weather, { encoding = packed, level = 9 })
