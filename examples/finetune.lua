-- Adapts an ONNX classifier to new data:
--
--   tshell finetune.lua DATA.h5 TUNED.onnx
--
-- DATA.h5 has `images`, of 8 by 8 uint8 pixels from 0 to 16, and `labels`; without it, the digits are turned on their
-- side. If the job is killed, run it again.

-- %% parameters
local source = arg[1] or "turned.h5"
local target = arg[2] or "tuned.onnx"

-- %% [markdown]
-- # Adapting a model to new data
--
-- The model has only seen upright digits, and does badly on these.

-- %%
local examples = arg[0]:match("(.*/)") or ""
if not io.open(source) then
  local digits = ts.open(examples .. "digits.h5")
  ts.save(source, { images = digits.images:read():swapaxes(1, 2):flip(1), labels = digits.labels:read() })
end
local data = ts.open(source)
local model = ts.open(examples .. "digits.onnx")
local images, labels = data.images["-120:"], data.labels["-120:"]
print(("accuracy before: %.3f"):format(ts.accuracy(model(images), labels)))

-- %% [markdown]
-- The last 120 samples are held out. The training is stopped in its second epoch, as a kill would stop it.

-- %%
local function fine_tune(m, on_step)
  return ts.fit(m, {
    inputs = data.images,
    targets = data.labels,
    validation = 120 / #data.labels,
    output = "logits",
    loss = ts.cross_entropy,
    optimizer = ts.optim.AdamW({ lr = 3e-3 }),
    epochs = 8,
    seed = 0,
    checkpoint = target .. ".checkpoint",
    on_step = on_step,
  })
end

fine_tune(model, function(step)
  return step < 20
end)

-- %% [markdown]
-- A model that is opened afresh goes on from the checkpoint, and ends where an unbroken run would.

-- %%
model = ts.open(examples .. "digits.onnx")
local history = fine_tune(model)
history:plot({ logy = true }):show()
print(history)

-- %% [markdown]
-- Which strokes decide the answer now?

-- %%
model:plot_saliency(images[":4"], { of = "logits", method = "integrated_gradients" }):show()
ts.save(target, model)
print(("accuracy after: %.3f"):format(ts.accuracy(ts.open(target)(images), labels)))
