-- A GPU function gives its context back after cuBLAS, cuFFT and cuSOLVER have run in it, and takes it again.
--
--   TSHELL_GPU_IDLE=0 tshell context.lua TOP-FOLDER
local checks = dofile(... .. "/tests/gpu/checks.lua")

-- A context takes hundreds. Others who use the card meanwhile would spoil this measure.
local MOST_KEPT_MIB = 64

-- nil without the driver's own tool.
local function used_mib()
  local pipe <close> = io.popen("nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits 2>/dev/null")
  local total
  for line in pipe:lines() do
    total = tonumber(line) and (total or 0) + tonumber(line)
  end
  return total
end

local x = ts.eye(64) * 2
local work = ts.gpu.fn(function()
  return x:matmul(ts.linalg.inv(x)):sum() + ts.fft.rfft(x):abs():max()
end)

local before = used_mib()
for round = 1, 3 do
  checks.run("round " .. round, function()
    assert(math.abs(work() - 66) < 1e-3, "the result is wrong")
    os.execute("sleep 0.5")
    assert(not checks.card().context, "tshell still has its context")
    local after = used_mib()
    if before and after then
      print(("the cards hold %d MiB more than at the start"):format(after - before))
      assert(after - before <= MOST_KEPT_MIB, "the context is still on the card")
    end
  end)
end
checks.finish()
