-- Rolls a forecast model forward, and scores it:
--
--   tshell forecast.lua FOLDER
--
-- FOLDER holds analysis.nc and step.onnx, and gets forecast.zarr and rmse.nc. If it does not exist, it is made,
-- with waves that drift east and a model that only moves them by one cell.

-- %% parameters
local folder = ... or "forecast"
local start = "2020-01-02T06"
local steps = 20

-- %% [markdown]
-- # A forecast, and its error

-- %%
local function make_up_files()
  local hours = ts.arange(0, 240, 6)
  local level, lat, lon = ts.tensor({ 250, 500, 850 }), ts.arange(84, -90, -12):astype("float32"), ts.arange(0, 360, 10)
  local phase = ts.deg2rad(lon - 1.8 * hours[":, None, None, None"]):astype("float32")
  local size = ts.deg2rad(lat):cos()[":, None"] * (level:astype("float32") / 500)[":, None, None"]
  local dims, time = { "time", "level", "lat", "lon" }, ts.tensor("2020-01-01", { dtype = "datetime" }) + hours * 3600
  assert(os.execute(("mkdir -p -- '%s'"):format((folder:gsub("'", "'\\''")))))
  ts.save(folder .. "/analysis.nc", {
    t = { dims, 260 + 15 * size * (3 * phase):sin(), { units = "K" } },
    u = { dims, 20 * size * (2 * phase):cos(), { units = "m/s" } },
    coords = { time = time, level = level, lat = lat, lon = lon },
  })
  local drift = ts.compile(function(state)
    return ts.concat({ state["..., -1:"], state["..., :-1"] }, -1)
  end)
  ts.save(folder .. "/step.onnx", drift, { inputs = { ts.zeros({ 1, 2, 2, #lat, #lon }) } })
end

if not io.open(folder) then
  make_up_files()
end
local analysis = ts.open(folder .. "/analysis.nc"):sel({ level = { 500, 850 } })
local first = analysis:sel({ time = start })

-- %% [markdown]
-- The variables are stacked, and the model's output is its next input.

-- %%
local model = ts.open(folder .. "/step.onnx")
local stacked = ts.concat({ first.t, first.u }, "variable"):read()["None"]
model:register_state({ input = model.inputs[1].name, output = model.outputs[1].name, default = stacked })
model:enable_statefulness(1)

local dims = { "time", "level", "lat", "lon" }
for step = 1, steps do
  model()
  local state, valid = model[model.inputs[1].name], first.time:read():reshape({ 1 }) + step * 6 * 3600
  ts.save(folder .. "/forecast.zarr", {
    t = { dims, state[":, 0"], first.t.attrs },
    u = { dims, state[":, 1"], first.u.attrs },
    coords = { time = valid, lead = { "time", { step * 6 } }, level = first.level, lat = first.lat, lon = first.lon },
  }, { append = step > 1 and "time" or nil })
end

-- %% [markdown]
-- The error by lead time, weighted by area.

-- %%
local forecast = ts.open(folder .. "/forecast.zarr")
local miss = forecast - analysis:sel({ time = forecast.time })
local rmse = ts.sqrt((miss ^ 2):weighted(ts.cos(ts.deg2rad(forecast.lat))):mean({ "lat", "lon" }))
ts.save(folder .. "/rmse.nc", rmse)
ts.plot(forecast.lead, rmse.t, { xlabel = "lead time [h]", ylabel = "RMSE of t [K]" }):show()
