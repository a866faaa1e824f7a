-- Reads all of the dataset that the first argument's code gives, for data_tools.py. It writes the
-- arrays to dump.npz by number, and prints what each one is.
local json = require("tshell.base.json")

local arrays, facts, count = {}, {}, 0

local function keep(x)
  count = count + 1
  arrays[tostring(count)] = x.dtype == "datetime" and x:astype("string")
    or x.dtype == "bfloat16" and x:astype("float32")
    or x
  return count
end

local function keep_rows(rows, kept)
  for _, row in ipairs(ts.is_tensor(rows) and {} or rows) do
    keep_rows(row, kept)
  end
  kept[#kept + 1] = ts.is_tensor(rows) and keep(rows) or nil
  return kept
end

local function describe(v)
  local found = { dtype = v.dtype, dims = v.dims, shape = v.shape, calendar = v.calendar, fields = v.fields and {} }
  for _, name in ipairs(v.fields or {}) do
    found.fields[name] = describe(v["/" .. name])
  end
  local done, x = pcall(v.fields and type or v.read, v)
  if not done then
    found.error = x
  elseif v.dtype == "ragged" then
    found.rows = json.list(keep_rows(x, {}))
  elseif not v.fields then
    found.array = keep(x)
  end
  return found
end

for path, v in assert(load("return " .. arg[1]))():walk() do
  facts[path] = describe(v)
end
ts.save("dump.npz", arrays)
print(json.encode(facts))
