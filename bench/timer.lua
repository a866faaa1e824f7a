-- Answers timing.py. A line is "do CODE", or "time EXPRESSION", which prints the seconds for one
-- evaluation: the median of batches that last some milliseconds each.
local BATCH_SECONDS, TOTAL_SECONDS = 0.005, 0.25

local function seconds_for(loop, count)
  local start = ts.now()
  loop(count)
  return ts.now() - start
end

local function time(expression)
  local loop = assert(load(("for _ = 1, ... do local _ = %s end"):format(expression)))
  local count, samples = 1, {}
  loop(2)
  while seconds_for(loop, count) < BATCH_SECONDS do
    count = count * 2
  end
  local deadline = ts.now() + TOTAL_SECONDS
  while #samples < 3 or ts.now() < deadline do
    table.insert(samples, seconds_for(loop, count) / count)
  end
  table.sort(samples)
  return samples[#samples // 2 + 1]
end

for line in io.lines() do
  local verb, code = line:match("(%a+) (.*)")
  print(verb == "time" and time(code) or assert(load(code))())
  io.stdout:flush()
end
