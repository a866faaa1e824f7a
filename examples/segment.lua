-- Segment a scene that is larger than memory: look at one region at once, write the whole, and chart what int8 loses.
--
--   tshell segment.lua [SCENE [MODEL [OUT]]]
--   mpirun -n 2 tshell segment.lua s3://bucket/scene.tif unet.onnx s3://bucket/mask.zarr
--
-- The model takes (batch, bands, height, width). Without a scene and a model, it makes up small ones.
-- %% parameters
local scene_path = arg[1]
local model_path = arg[2]
local out = arg[3] or "mask.zarr"

-- %% [markdown]
-- # Segmenting a scene
--
-- The stand-ins are smooth noise on a grid of 10 m, and a U-Net that has not been trained.

-- %%
local function made_up_scene()
  local values = ts.rand({ 3, 24, 32 }):resize({ 384, 512 }, "cubic")
  local coords = { y = 4100995 - 10 * ts.arange(384), x = 500005 + 10 * ts.arange(512) }
  return ts.dataset({ image = { { "band", "y", "x" }, values }, coords = coords })
end

local function made_up_model()
  local function layer(from, to)
    return ts.nn.Conv2d(from, to, 3, { padding = 1 })
  end
  local down, bottom, up = layer(3, 8), layer(8, 8), layer(16, 2)
  local unet = ts.compile(function(image)
    local skip = down(image):relu()
    local deep = bottom(skip:max_pool(2)):relu()
    return up(ts.concat({ deep:resize({ skip.shape[2], skip.shape[3] }, "nearest"), skip }, 1))
  end)
  local free = { image = { [2] = "height", [3] = "width" } }
  return unet:to_model(ts.zeros({ 1, 3, 32, 48 }), { inputs = { "image" }, outputs = { "mask" }, dynamic = free })
end

ts.seed(0)
local image = (scene_path and ts.open(scene_path) or made_up_scene()).image
local model = model_path and ts.open(model_path) or made_up_model()
local name = model.outputs[1].name
local leads = ts.dist.rank() == 0

-- %% [markdown]
-- The graph tells how far the model looks, so the tiles have no seams. Nothing is computed until it is read.

-- %%
local options = { dims = { "band", "y", "x" }, names = { [name] = { "class" } }, pad = "reflect" }
local scores = model:over(image, options)[name]
if leads then
  print(model:receptive_field())
  local corner = { y = ts.range(0, 256), x = ts.range(0, 256) }
  scores:isel(corner):isel({ class = 0 }):plot({ title = "One region" }):show()
end

-- %% [markdown]
-- Write the whole. The ranks share the tiles, and a job that was stopped goes on where it was.

-- %%
ts.save(out, scores, { distributed = true, resume = true })

-- %% [markdown]
-- Quantise the model on tiles of the scene. Its error is a lazy variable too, which is averaged over regions.

-- %%
local small = model:quantize({ to = "int8", calibration = image, dims = options.dims })
local squares = (small:over(image, options)[name] - ts.open(out)[name]) ^ 2
if leads then
  local side = math.min(math.max(squares.shape[1] // 6, 1), 512)
  local regions = squares:coarsen({ class = squares.shape[0], y = side, x = side, boundary = "pad" })
  local errors = regions:mean():isel({ class = 0 }):sqrt():rename("int8 error"):load()
  errors:plot({ title = "RMS error of int8, by region" }):show()
  print(("the worst region has an error of %.6f"):format(errors:max()))
end
