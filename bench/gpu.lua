-- Times a GPU against the targets. `tshell gpu.lua [PEERS]`, where PEERS is what gpu_peers.py wrote.
-- A figure is the best of several batches, each ended by a wait for the card.
local peers_path = ...
local SIDE = math.tointeger(tonumber(os.getenv("SIDE") or 8192))

local peers = {}
for line in peers_path and io.lines(peers_path) or pairs({}) do
  local name, seconds = line:match("(.*)\t(.*)")
  peers[name] = tonumber(seconds)
end

local function time(work)
  local best, count, deadline = math.huge, 1, nil
  work()
  repeat
    ts.gpu.synchronize()
    local start = ts.now()
    for _ = 1, count do
      local _ <close> = work()
    end
    ts.gpu.synchronize()
    local elapsed = ts.now() - start
    deadline = deadline or ts.now() + 1
    best, count = math.min(best, elapsed / count), elapsed < 0.02 and count * 2 or count
  until ts.now() > deadline
  return best
end

local function report(name, seconds, figure)
  local peer = peers[name] and ("%.2f of the peer's time"):format(seconds / peers[name]) or ""
  print(("  %-24s %12.1f us  %-24s %s"):format(name, 1e6 * seconds, figure or "", peer))
end

local on_card = { device = "cuda" }
local x, y, small = ts.randn({ SIDE, SIDE }, on_card), ts.randn({ SIDE, SIDE }, on_card), ts.ones({ 8 }, on_card)
local half, row, KEEP = x:astype("float16"), y[0]:copy(), { keepdims = true }
print(ts.gpu.status().devices[1].name)

local copy_rate = 2 * x.nbytes / time(function() return x:copy() end)
print(("Bandwidth; the target is 85%% of a copy's, which is %.0f GB/s"):format(copy_rate / 1e9))
for _, case in ipairs({ -- a name, how many times the bytes of x move, and the work
  { "add", 3, function() return x + y end },
  { "multiply by a number", 2, function() return x * 2 end },
  { "broadcast a row", 2, function() return x + row end },
  { "exp", 2, function() return x:exp() end },
  { "add float16", 1, function() return half + 1 end },
  { "cast to float16", 1.5, function() return x:astype("float16") end },
  { "transposed copy", 2, function() return x.T:copy() end },
  { "sum", 1, function() return x:sum(KEEP) end },
  { "sum on axis 0", 1, function() return x:sum(0) end },
  { "sum on axis 1", 1, function() return x:sum(1) end },
  { "max on axis 1", 1, function() return x:max(1) end },
  { "softmax", 2, function() return x:softmax() end },
}) do
  local seconds = time(case[3])
  report(case[1], seconds, ("%.0f%% of a copy's"):format(100 * case[2] * x.nbytes / seconds / copy_rate))
end

print("Products; the target is PyTorch's time")
for _, dtype in ipairs({ "float32", "float16", "bfloat16" }) do
  local a = x[{ ts.range(0, SIDE // 2), ts.range(0, SIDE // 2) }]:astype(dtype):copy()
  local seconds = time(function() return a:matmul(a) end)
  report("matmul " .. dtype, seconds, ("%.1f TFLOP/s"):format(2 * (SIDE // 2) ^ 3 / seconds / 1e12))
end

print("Small operations; the target is half of PyTorch's time")
report("add 8 elements", time(function() return small + small end))
report("exp of 8 elements", time(function() return small:exp() end))

if peers["ResNet-50"] then
  local model, image = ts.open(peers_path .. ".onnx", on_card), ts.randn({ 1, 3, 224, 224 })
  print("A model from and to the host, beside ONNX Runtime")
  report("ResNet-50", time(function() return model(image):to("cpu") end))
end
