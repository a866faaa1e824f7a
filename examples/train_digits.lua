-- Trains a network like that of digits.onnx from nothing, and saves it as ONNX:
--
--   tshell train_digits.lua trained.onnx

-- %% parameters
local target = arg[1] or "trained.onnx"

-- %% [markdown]
-- # Training a classifier of digits

-- %%
local digits = ts.open((arg[0]:match("(.*/)") or "") .. "digits.h5")
local nn = ts.nn
ts.seed(0)
local net = nn.Sequential({
  function(images) return images:astype("float32"):expand_dims(1) / 16 end,
  nn.Conv2d(1, 16, 3, { padding = 1 }),
  ts.relu,
  nn.Conv2d(16, 32, 3, { padding = 1 }),
  ts.relu,
  function(x) return ts.max_pool(x, 2) end,
  nn.Flatten(),
  nn.Linear(32 * 4 * 4, 10),
})

-- %%
local history = ts.fit(net, {
  inputs = digits.images,
  targets = digits.labels,
  validation = 0.2,
  loss = ts.cross_entropy,
  optimizer = ts.optim.AdamW({ lr = 3e-3 }),
  epochs = 12,
})
history:plot():show()
print(("accuracy on the digits that it has not seen: %.3f"):format(history.val_accuracy[#history]))

-- %%
local ports = { inputs = { "images" }, outputs = { "logits" }, dynamic = { images = { [0] = "batch" } } }
ts.save(target, ts.compile(net):to_model(digits.images[":2"], ports))
