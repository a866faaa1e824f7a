-- Differentiates each line of cases.txt, an expression over the operands a, b, c... of in.npz, and writes out.npz.
--
--   tshell gradients.lua DEVICE ORDER
--
-- An expression's results are weighted by fixed numbers and added up. With an ORDER, it also measures the derivatives
-- up to that order along one direction, once by the rules and once by central differences.
local device, order = arg[1], tonumber(arg[2])
local STEP = 1e-6

local stored, out = {}, {}
for name, variable in pairs(ts.open("in.npz")) do
  stored[name] = variable
end

local function pattern(x, phase)
  local angles = ts.arange(x.size, { dtype = "float64", device = x.device }):reshape(x.shape) * 1.7 + phase
  if x.dtype:find("complex") then
    return (-angles:astype("complex128")):sqrt():exp():astype(x.dtype)
  end
  return angles:sin():astype(x.dtype)
end

local function inner(x, y)
  local product = (x:conj() * y):reshape({ 1, -1 }):real()
  return product:astype("float64"):sum(1)
end

local function as_loss(f)
  return function(operands)
    local total = 0
    for place, y in ipairs({ f(operands) }) do
      y = type(y) == "number" and ts.tensor(y, "float64", device) or y:to(device)
      if y.dtype:find("float") or y.dtype:find("complex") then
        total = total + inner(pattern(y, place), y)
      end
    end
    return total
  end
end

local function moved(operands, distance)
  local others = {}
  for name, x in pairs(operands) do
    others[name] = x
    if x.dtype:find("float") or x.dtype:find("complex") then
      others[name] = x + pattern(x, name:byte()) * distance
    end
  end
  return others
end

local function slope_of(loss)
  return function(operands)
    local total = 0
    for name, g in pairs(ts.grad(loss)(operands)) do
      total = total + inner(pattern(g, name:byte()), g)
    end
    return total
  end
end

local function run_case(number, code)
  local operands = {}
  for name in ("abcde"):gmatch(".") do
    local key = ("%d_%s"):format(number, name)
    operands[name] = stored[key] and stored[key]:read():to(device)
  end
  local views, body = code:match("^(.-)|(.*)$")
  assert(load("local o = ...; " .. views))(operands)
  local source = "local o = ...; local a, b, c, d, e = o.a, o.b, o.c, o.d, o.e; "
  local loss = as_loss(load(source .. "return " .. body) or assert(load(source .. body)))
  for name, g in pairs(ts.grad(loss)(operands)) do
    assert(g.dtype == operands[name].dtype and g.shape == operands[name].shape, "a gradient is not like its operand")
    out[("%d_%s"):format(number, name)] = g:astype(g.dtype:find("complex") and "complex128" or "float64"):to("cpu")
  end
  for level = 1, order do
    local difference = (loss(moved(operands, STEP)) - loss(moved(operands, -STEP))) / (2 * STEP)
    loss = slope_of(loss)
    out[("%d_order_%d"):format(number, level)] = ts.concat({ loss(operands), difference }):to("cpu")
  end
end

local number = 0
for code in io.lines("cases.txt") do
  local done, problem = pcall(run_case, number, code)
  print(done and "ok" or (problem:gsub("\n", " ")))
  number = number + 1
end
ts.save("out.npz", out)
