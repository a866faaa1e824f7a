-- Computes each line of cases.txt on `ds`, `v` and `w`, for labelled_tools.py. It prints what each result is,
-- and writes its arrays to out.npz by number.
local json = require("tshell.base.json")

local arrays, count = {}, 0

local function keep(x)
  count = count + 1
  arrays[tostring(count)] = x.dtype == "datetime" and x:astype("string") or x
  return count
end

-- A part is read first, so that it cannot come from a whole that was kept.
local function describe(v)
  local part = v.ndim > 0 and keep(v[("1::2,"):rep(v.ndim) .. "..."]) or nil
  return { dims = v.dims, dtype = v.dtype, part = part, array = keep(v:read()) }
end

local function facts_of(result)
  if type(result) ~= "table" then
    return { value = keep(ts.tensor(result, { dtype = math.type(result) == "float" and "float64" or nil })) }
  end
  local facts = { coords = {}, vars = {} }
  for name, coordinate in pairs(result.coords) do
    facts.coords[name] = describe(coordinate)
  end
  if getmetatable(result).__name == "variable" then
    facts.vars[""] = describe(result)
  else
    for _, name in ipairs(result:keys()) do
      facts.vars[name] = not facts.coords[name] and describe(result[name]) or nil
    end
  end
  return facts
end

ts.memory_budget(tonumber(arg[2]))
local ds = ts.open(arg[1])
local names = setmetatable({ ds = ds, v = ds.v, w = ds.w }, { __index = _G })
for line in io.lines("cases.txt") do
  local done, facts = pcall(function()
    return facts_of(assert(load("return " .. line, "=case", "t", names))())
  end)
  print((json.encode(done and facts or { error = facts }):gsub("\n", "")))
end
ts.save("out.npz", arrays)
