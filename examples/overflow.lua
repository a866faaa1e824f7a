-- The float16 model returns NaN. Find where, try a repair, and save the fault for someone else:
--
--   tshell overflow.lua FOLDER
--
-- FOLDER holds fp32.onnx, fp16.onnx and input.npz. If it does not exist, it is made, with a copy of the
-- digits model whose second layer is scaled up so far that float16 overflows.
-- %% parameters
local folder = ... or "overflow"

-- %% [markdown]
-- # Why the float16 model returns NaN

-- %%
local function plant()
  local examples = arg[0]:match("(.*/)") or ""
  local digits = ts.open(examples .. "digits.onnx")
  local w, scale = digits.weights, 20000
  local scaled = digits:with_weights({
    ["2.weight"] = w["2.weight"] * scale, ["2.bias"] = w["2.bias"] * scale, ["6.weight"] = w["6.weight"] / scale,
  })
  assert(os.execute(("mkdir -p -- '%s'"):format((folder:gsub("'", "'\\''")))))
  ts.save(folder .. "/fp32.onnx", scaled)
  ts.save(folder .. "/fp16.onnx", scaled:to_float16())
  ts.save(folder .. "/input.npz", { images = ts.open(examples .. "digits.h5").images["0:4"] })
end

if not io.open(folder) then
  plant()
end
local fp32, fp16 = ts.open(folder .. "/fp32.onnx"), ts.open(folder .. "/fp16.onnx")
local inputs = ts.open(folder .. "/input.npz")

-- %% [markdown]
-- Stop at the first value that is not finite. The stop shows the node, its inputs and their producers.

-- %%
local d = fp16:debug(inputs)
d:break_at_nonfinite()
assert(d:continue(), "every value is finite")
local fault = d.finding

-- %% [markdown]
-- Save that node and the two before it, with what they were given.

-- %%
d:save(folder .. "/reproducer", { back = 2 })

-- %% [markdown]
-- Put the float32 value in its place, and go on.

-- %%
local wide = fp32:run(inputs, { outputs = fault.output })[fault.output]
ts.hist(wide:abs(), { title = fault.output .. " in float32; float16 ends at 65504", logy = true }):show()
d:set(fault.output, wide)
ts.save(folder .. "/repaired.npz", d:finish())

print(fp16:compare(fp32, inputs))

-- %% [markdown]
-- A model that works keeps the nodes around large values in float32.

-- %%
local ranges = fp32:ranges({ inputs })
print(ranges)
ts.save(folder .. "/mixed.onnx", fp32:to_float16({ keep = ranges.keep }))
