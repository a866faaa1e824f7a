-- Times a GPU against the targets. A figure is the best of several batches, each ended by a wait for the card.
--
--   tshell gpu.lua PEERS [operations|resnet|minilm|decoder]     where PEERS is what gpu_peers.py wrote
--
-- With SIZE=small everything is tiny, which only shows that it runs.
local peers_path, wanted = ...
local models = dofile((arg[0]:gsub("gpu%.lua$", "gpu_models.lua")))
local is_small = os.getenv("SIZE") == "small"
local SIDE = is_small and 64 or 8192
local SECONDS = is_small and 0 or 0.5
local FORMS = { "float32", "float16", "quantised" }

local peers = {}
for line in io.lines(peers_path) do
  local name, seconds = line:match("(.*)\t(.*)")
  peers[name] = tonumber(seconds)
end

local function time(work)
  local best, count = math.huge, 1
  for _ = 1, is_small and 1 or 5 do -- in which kernels are compiled, and a model is recorded
    local _ <close> = work()
  end
  ts.gpu.synchronize()
  local deadline = ts.now() + SECONDS
  repeat
    local start = ts.now()
    for _ = 1, count do
      local _ <close> = work()
    end
    ts.gpu.synchronize()
    local elapsed = ts.now() - start
    best = math.min(best, elapsed / count)
    if elapsed < 0.02 then
      count = count * 2
    end
  until ts.now() > deadline
  return best
end

-- PyTorch has no quantised forms for a card, so those stand beside its float16.
local function report(name, seconds, figure)
  local peer = peers[name:gsub("quantised", "float16")]
  local ratio = peer and ("%.2f of PyTorch's time"):format(seconds / peer) or ""
  print(("  %-34s %12.1f us  %-24s %s"):format(name, 1e6 * seconds, figure or "", ratio))
  io.stdout:flush()
end

local on_card = { device = "cuda" }
local x = ts.randn({ SIDE, SIDE }, on_card)
local copy_rate = 2 * x.nbytes / time(function() return x:copy() end)

local function share_of_bandwidth(bytes, seconds)
  return ("%.0f%% of a copy's"):format(100 * bytes / seconds / copy_rate)
end

local has_failed = false

-- One form that fails leaves the others to be timed.
local function for_each_form(name, measure)
  for _, form in ipairs(FORMS) do
    local is_fine, reason = pcall(measure, form)
    if not is_fine then
      has_failed = true
      print(("FAILED %s %s: %s"):format(name, form, reason))
    end
    collectgarbage()
  end
end

local groups = {}

function groups.operations()
  local y, small = ts.randn({ SIDE, SIDE }, on_card), ts.ones({ 8 }, on_card)
  local half, row, KEEP = x:astype("float16"), y[0]:copy(), { keepdims = true }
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
    report(case[1], seconds, share_of_bandwidth(case[2] * x.nbytes, seconds))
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
end

local BATCHES = is_small and { 1 } or { 1, 64 }

function groups.resnet()
  print("ResNet-50; the target is PyTorch's eager time")
  for_each_form("ResNet-50", function(form)
    local m = models.resnet(form, is_small and { width = 8, side = 8, classes = 10 }):to("cuda")
    local side = m.inputs[1].shape[2]
    for _, batch in ipairs(BATCHES) do
      local images = ts.randn({ batch, 3, side, side }, on_card):astype(m.inputs[1].dtype)
      report(("ResNet-50 %s, batch %d"):format(form, batch), time(function() return m(images) end))
    end
  end)
end

function groups.minilm()
  print("MiniLM, with 128 tokens; the target is PyTorch's eager time")
  for_each_form("MiniLM", function(form)
    local m = models.minilm(form, is_small and { layers = 1, heads = 1, vocabulary = 50 }):to("cuda")
    for _, batch in ipairs(BATCHES) do
      local ids, mask = ts.randint(0, 50, { batch, 128 }), ts.ones({ batch, 128 }, "int64")
      report(("MiniLM %s, batch %d"):format(form, batch), time(function() return m(ids, mask) end))
    end
  end)
end

-- The median of the times between tokens, with all that ts.generate does for one.
local function time_of_token(m, prompt)
  local times, last = {}, ts.now()
  local function note()
    table.insert(times, ts.now() - last)
    last = ts.now()
  end
  ts.generate(m, ts.randint(0, 9, { prompt }), { max_new_tokens = is_small and 3 or 64, on_token = note })
  table.sort(times)
  return times[(#times + 1) // 2]
end

function groups.decoder()
  print("A token of 8 layers of Llama 3 8B, after 1,000; the target is 70% of a copy's bandwidth")
  local tiny = { layers = 1, heads = 4, kv_heads = 1, depth = 16, inner = 32, vocabulary = 9 }
  local prompt = is_small and 5 or 1000
  for_each_form("decoder", function(form)
    local m, weight_bytes, cache_bytes = models.decoder(form, is_small and tiny)
    local seconds = time_of_token(m:to("cuda"), prompt)
    report("decoder " .. form, seconds, share_of_bandwidth(weight_bytes + prompt * cache_bytes, seconds))
  end)
end

for _, name in ipairs(wanted and { wanted } or { "operations", "resnet", "minilm", "decoder" }) do
  assert(groups[name], "there is no such group")()
end
os.exit(not has_failed, true)
