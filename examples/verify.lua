-- Verifies forecasts against an analysis, on its grid and at stations:
--
--   tshell verify.lua FOLDER
--
-- FOLDER holds forecast-*.grib2, analysis.nc and stations.csv, and gets scores.nc, errors.pdf and scores.pdf. If it
-- does not exist, it is made, with waves that drift east and forecasts in which they drift too slowly.

-- %% parameters
local folder = ... or "verify"

-- %% [markdown]
-- # How good are the forecasts?

-- %%
local function temperature(hours, lat, lon)
  local north, east = ts.deg2rad(lat)[":, None"], ts.deg2rad(lon)
  return 235 + 30 * north:cos() + 8 * (2 * north):sin() * north:cos() * (4 * east - hours / 14):sin()
end

local function section(number, format, ...)
  local body = string.pack(">" .. format, ...)
  return string.pack(">I4B", 5 + #body, number) .. body
end

-- The temperature at 500 hPa on a global grid of 5 degrees, in hundredths of a kelvin above 200.
local function grib_message(day, lead, field)
  local packed = {}
  for i, value in ipairs((field * 100 - 20000):rint():astype("int64"):flatten():totable()) do
    packed[i] = string.pack(">I2", value)
  end
  local corners = string.pack(">I4I4BI4I4I4I4B", 90e6, 0, 48, 90e6 + 2 ^ 31, 355e6, 5e6, 5e6, 0)
  local body = section(1, "I2I2BBBI2BBc5", 98, 0, 4, 0, 1, 2024, 1, day, "")
    .. section(3, "BI4c4Bc15I4I4c8c26", 0, field.size, "", 6, "", 72, 37, "", corners)
    .. section(4, "c12BI4BBI4Bc5", "", 1, lead, 100, 0, 50000, 255, "")
    .. section(5, "I4I2fI2I2BB", field.size, 0, 20000, 0, 2, 16, 0)
    .. section(6, "B", 255)
    .. section(7, "c" .. 2 * #packed, table.concat(packed))
  return string.pack(">c7BI8", "GRIB", 2, 20 + #body) .. body .. "7777"
end

local function make_up_files()
  assert(os.execute(("mkdir -p -- '%s'"):format((folder:gsub("'", "'\\''")))))
  local lat, lon = ts.arange(90, -91, -5):astype("float64"), ts.arange(0, 360, 5):astype("float64")
  for day = 1, 4 do
    local file <close> = assert(io.open(("%s/forecast-%d.grib2"):format(folder, day), "wb"))
    for lead = 24, 144, 24 do
      file:write(grib_message(day, lead, temperature(24 * (day - 1) + 0.88 * lead, lat, lon) + lead / 300))
    end
  end
  local time, maps = ts.date_range("2024-01-01", { periods = 40, freq = "6h" }), {}
  lat, lon = ts.arange(-88.5, 90, 3, "float64"), ts.arange(-178.5, 180, 3, "float64")
  for i = 1, #time do
    maps[i] = temperature(6 * (i - 1), lat, lon)
  end
  ts.save(folder .. "/analysis.nc", {
    t = { { "time", "lat", "lon" }, ts.stack(maps), { units = "K" } },
    coords = {
      time = time,
      lat = { "lat", lat, { units = "degrees_north" } },
      lon = { "lon", lon, { units = "degrees_east" } },
    },
  })
  local file <close> = assert(io.open(folder .. "/stations.csv", "w"))
  file:write("name,lat,lon\nOslo,59.9,10.7\nMadrid,40.4,-3.7\nDenver,39.7,-104.9\nPerth,-31.9,115.9\n")
end

if not io.open(folder) then
  make_up_files()
end
local forecast = ts.open(folder .. "/forecast-*.grib2").t
local analysis = ts.open(folder .. "/analysis.nc").t:rename({ time = "valid" })
local stations = ts.open(folder .. "/stations.csv"):set_coords("name")

-- %% [markdown]
-- The forecasts go by start and lead time. The truth is picked at their valid times, and put on their grid.

-- %%
local regridded = analysis:regrid(forecast, { method = "conservative" })
local truth = regridded:sel({ valid = forecast.valid_time })
local climate = regridded:mean("valid")
local miss = forecast - truth

-- %% [markdown]
-- The scores by lead time, weighted by area: the error, the anomaly correlation, and the error at the stations.

-- %%
local area, map = ts.cos(ts.deg2rad(forecast.latitude)), { "latitude", "longitude" }
local at_stations = miss:interp({ latitude = stations.lat, longitude = stations.lon })
local scores = ts.dataset({
  rmse = (miss ^ 2):weighted(area):mean({ "time", table.unpack(map) }):sqrt(),
  acc = ts.corr(forecast - climate, truth - climate, map, { weights = area }):mean("time"),
  station_rmse = (at_stations ^ 2):mean("time"):sqrt(),
})
ts.save(folder .. "/scores.nc", scores)
local curves = ts.panels({
  ts.plot({ globe = scores.rmse, stations = scores.station_rmse:mean("row") }, { title = "RMSE", ylabel = "K" }),
  scores.acc:plot({ title = "Anomaly correlation", ylabel = "" }),
})
ts.save(folder .. "/scores.pdf", curves)
curves:show()

-- %% [markdown]
-- Where the first forecast went wrong.

-- %%
local errors = miss:isel({ time = 0 }):contourf({
  col = "step",
  coastlines = true,
  title = "Error of the forecast from 1 January 2024, at 500 hPa",
  colorbar_label = "forecast - analysis [K]",
}) + ts.plot(stations.lon, stations.lat, { style = "scatter", color = "black" })
ts.save(folder .. "/errors.pdf", errors)
errors:show()
