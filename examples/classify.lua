-- Classifies a file of images as a batch job:
--
--   tshell classify.lua IMAGES.h5 SCORES.h5
--   mpirun -n 2 tshell classify.lua IMAGES.h5 SCORES.h5
--
-- IMAGES.h5 has `images`, of 8 by 8 uint8 pixels with the channels last, and `ids`; without it, the digits
-- are used. If the job is killed, run it again.

-- %% parameters
local source = arg[1] or "images.h5"
local target = arg[2] or "scores.h5"

-- %% [markdown]
-- # Classifying a file of images

-- %%
local examples = arg[0]:match("(.*/)") or ""
local model = ts.open(examples .. "digits.onnx")
if not io.open(source) and ts.dist.rank() == 0 then
  local digits, ids = ts.open(examples .. "digits.h5").images:read(), {}
  for i = 1, #digits do
    ids[i] = ("digit-%04d"):format(i)
  end
  local grey = (digits:astype("float32") * (255 / 16)):astype("uint8")
  ts.save(source, { images = ts.stack({ grey, grey, grey }, -1), ids = ts.tensor(ids) })
end
ts.dist.barrier()
local file = ts.open(source)
ts.logging.rank_zero(ts.logging.get_logger({ name = "classify" }), ("%d images"):format(#file.images))
if ts.dist.rank() == 0 then
  ts.imshow(file.images[0], { title = file.ids[0] }):show()
end

-- %% [markdown]
-- The card is held only while a batch is computed. Without one, this runs on the CPU.

-- %%
local classify = ts.gpu.fn(function(images)
  local x = (images:astype("float32"):mean(-1) * (16 / 255)):round():astype("uint8")
  local out = model:run({ images = x }, { outputs = { "probabilities", "features" } })
  return { probabilities = out.probabilities, label = out.probabilities:argmax(1), embedding = out.features }
end)

local scores = ts.map_batches(file.images, classify, {
  batch = 64, to = target, resume = true, distributed = true, coords = { id = file.ids },
})
if ts.dist.rank() == 0 then
  print(scores)
end
