-- Runs the lines of cases.txt on the arrays of in.npz, for harness.py. It prints a line for each,
-- and writes their results to out.npz.
local device = ...
local inputs, results = ts.open("in.npz"), {}

function _G.get(name, dtype)
  local x = inputs[name]:read()
  return (dtype and x:view(dtype) or x):to(device)
end

-- For a case without operands. The others must find their device from those.
function _G.make_on_device()
  require("tshell.core").default_device(device)
end

local function keep(name, value)
  if not ts.is_tensor(value) then
    results[name] = value
    return "value"
  end
  if value.device:sub(1, #device) ~= device then
    return "misplaced"
  end
  local foreign = value.dtype == "bfloat16" or value.dtype:find("^float[468]_") or value.dtype:find("int[24]$")
  results[name] = foreign and value:to("cpu"):view(value.dtype == "bfloat16" and "uint16" or "uint8") or value:to("cpu")
  return value.dtype
end

local number = 0
for line in io.lines("cases.txt") do
  local outcome = table.pack(pcall(assert(load(line, "=case"))))
  for k = 2, outcome[1] and outcome.n or 0 do
    outcome[k] = keep(("%d_%d"):format(number, k - 2), outcome[k])
  end
  print((outcome[1] and "ok " or "error ") .. table.concat(outcome, " ", 2, outcome.n):gsub("\n", " "))
  number = number + 1
  require("tshell.core").default_device("cpu")
end
ts.save("out.npz", results)
