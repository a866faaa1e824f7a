-- Ship a smaller model: put a classifier's preprocessing in front of it, simplify it, and quantise it within a budget.
--
--   tshell shrink.lua [OUT.onnx [MAX_ERROR]]
--
-- The result takes raw scans, 32 by 32 pixels of dark ink on white, in batches of any size.
-- %% parameters
local out = arg[1] or "small.onnx"
local max_error = tonumber(arg[2]) or 0.004

-- %% [markdown]
-- # A smaller model to ship
--
-- The classifier takes 8 by 8 cells that count ink from 0 to 16. The scans here are made from its own data.

-- %%
local examples = arg[0]:match("(.*/)") or ""
local classifier, digits = ts.open(examples .. "digits.onnx"), ts.open(examples .. "digits.h5")
local scans = (255 - digits.images:read():astype("float32"):resize({ 32, 32 }, "nearest") * 255 / 16):astype("uint8")

-- %% [markdown]
-- Write the preprocessing as a function, and export that with the classifier inside.

-- %%
local classify = ts.compile(function(scan)
  local ink = (255 - scan:astype("float32")) * (16 / 255)
  return classifier(ink[":, None"]:avg_pool(4):squeeze(1):round():astype("uint8"))
end)
local whole = classify:to_model(scans[":1"], {
  inputs = { "scan" },
  outputs = { "probabilities" },
  dynamic = { scan = { [0] = "batch" } },
})
local simple = whole:simplify()
print(("%d nodes became %d"):format(#whole.nodes, #simple.nodes))

-- %% [markdown]
-- Calibrate on half of the scans. The layers that would break the budget stay in float, and the report says why.

-- %%
local small = simple:quantize({ to = "int8", calibration = { scan = scans["0::2"] }, max_error = max_error })
print(small.report)
small.report:plot():show()

-- %% [markdown]
-- Check it on the other half, and save it.

-- %%
local expected, got = simple(scans["1::2"]), small(scans["1::2"])
print(("held-out error %.4f"):format(math.sqrt(((got - expected) ^ 2):sum() / (expected ^ 2):sum())))
print(("accuracy %.3f"):format(got:argmax(1):equal(digits.labels["1::2"]):mean()))
ts.save(out, small:with_metadata({ description = "digits, from 32 by 32 scans" }))
