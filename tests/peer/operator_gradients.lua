-- For each folder of ONNX's test data: the slope of its outputs along one direction of each input of floats, by the
-- rules and by central differences. It prints a line for each: the folder, the input, and the two slopes or an error.
local cases = require("tshell.onnx.cases")

local function pattern(x, phase)
  return (ts.arange(x.size, { dtype = "float64" }):reshape(x.shape) * 1.7 + phase):sin()
end

local function is_float(x)
  return type(x) == "userdata" and (x.dtype == "float32" or x.dtype == "float64") and x.size > 0
end

local function slopes(m, inputs, name)
  local function loss(x)
    local fed, total = { [name] = x }, ts.stop_gradient(x):reshape({ 1, -1 })[":, :0"]:sum(1)
    for other, value in pairs(inputs) do
      fed[other] = fed[other] or value
    end
    ts.seed(0)
    local outputs = m:run(fed)
    for place, port in ipairs(m.outputs) do
      for _, y in ipairs(type(outputs[port.name]) == "table" and outputs[port.name] or { outputs[port.name] }) do
        if is_float(y) then
          total = total + (ts.where(y:isfinite(), y, 0) * pattern(y, place)):reshape({ 1, -1 }):sum(1)
        end
      end
    end
    return total
  end
  local x = (inputs[name] + pattern(inputs[name], 2) * 0.0137):astype(inputs[name].dtype) -- off the kinks
  local way = pattern(x, 0.5)
  local by_rules = (ts.grad(loss)(x) * way):sum()
  local function at(distance)
    return loss((x + way * distance):astype(x.dtype)):item()
  end
  local before, here, after = at(-2e-3), at(0), at(2e-3)
  return by_rules, (here - before) / 2e-3, (after - here) / 2e-3
end

for _, folder in ipairs(arg) do
  local path, readers = cases.in_folder(folder)
  local m <close> = ts.open(path)
  local has_run, case = pcall(readers[1], m, {})
  has_run = has_run and pcall(m.run, m, case.inputs)
  for _, port in ipairs(has_run and m.inputs or {}) do
    if is_float(case.inputs[port.name]) then
      local line = table.pack(pcall(slopes, m, case.inputs, port.name))
      print(folder:match("[^/]*$"), port.name, (table.concat(line, "\t", 2, line.n):gsub("\n", " ")))
    end
  end
end
