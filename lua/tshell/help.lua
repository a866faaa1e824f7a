-- Help, from the annotations of the library and the rows of the op table.
local core = require("tshell.core")
local names = require("tshell.names")
local text = require("tshell.text")

---@class ts
local M = {}

local OVERVIEW = [[
tshell is Lua 5.4 with the library `ts`. Arrays count from 0, and options come last, in a table.

  x = ts.rand({3, 4})   x["0, 1:3"]   x:mean(0)      tensors, under NumPy's names
  ds = ts.open("data.h5")   ds.images["0:64"]        netCDF, HDF5, Zarr and more; also ts.save
  v:sel{lat = 52}   v:groupby("time.month"):mean()   lazy, under xarray's names; also ts.map_batches
  m = ts.open("model.onnx")   y = m(x)               ONNX models; also m:summary(), m:debug(inputs)
  ts.plot(y)   ts.hist(x)   ts.imshow(x)   v:plot()  pictures, in the terminal or through ts.save
  ts.nn.class   ts.generate   ts.gpu.fn              stateful modules, text, GPU functions

  help("sum") or ?sum   one function       help("ts"), help("linalg"), help("Model")   lists
  .help                 the prompt's own commands]]

local function op_entry(name, row)
  local operands = row.on_floats and { "{0.25, 0.5}", "2", "3" } or { "{1, 6}", "3" }
  local entry = { text = row.help, parameters = {}, result = "Tensor", in_place = true }
  for i = 1, row.arity do
    entry.parameters[i] = { name = string.char(96 + i), type = "Tensor", about = "" }
  end
  entry.examples = { ("ts.%s(%s)"):format(name, table.concat(operands, ", ", 1, row.arity)) }
  return entry
end

local entries

-- Entries for the methods that are made in a loop beside a documented one.
local function add_kin(like, names_of_kin, example, about)
  for name in names_of_kin:gmatch("%S+") do
    local parameters = { table.unpack(entries[like].parameters, like == "Logger:log" and 2 or 1) }
    entries[like:gsub(":.*", ":" .. name)] =
      { text = about, parameters = parameters, examples = { example:format(name) } }
  end
end

-- Every entry, under a path such as "ts.linalg.solve" or "Model:run".
function M.entries()
  if not entries then
    entries = require("tshell.manual")
    entries["Variable:mean"], entries["Variable.mean"] = entries["Variable.mean"], nil
    add_kin(
      "Variable:mean",
      "sum prod var std min max median count any all argmin argmax",
      'v:%s("time")',
      "Like `mean`, with the same options."
    )
    add_kin(
      "Variable:mean",
      "quantile",
      'v:%s(0.9, "time")',
      "Like `mean`, with a share from 0 to 1, or a list of them, first."
    )
    add_kin(
      "Logger:log",
      "debug info warning error critical",
      'ts.logging.get_logger({name = "job", file = "job.log"}):%s("%%d rows", 3)',
      "Like `log`, at that level."
    )
    for name, row in pairs((core.op_tables())) do
      entries["ts." .. name] = entries["ts." .. name] or op_entry(name, row)
    end
  end
  return entries
end

local function wrap(words, indent)
  local lines, width = { "" }, math.min(core.terminal_width(), 100) - #indent
  for word in words:gmatch("%S+") do
    if lines[#lines] ~= "" and text.width(lines[#lines] .. word) >= width then
      table.insert(lines, "")
    end
    lines[#lines] = lines[#lines] .. (lines[#lines] == "" and "" or " ") .. word
  end
  return indent .. table.concat(lines, "\n" .. indent)
end

local function page(path, entry)
  local listed, rows = {}, {}
  for i, parameter in ipairs(entry.parameters) do
    listed[i] = parameter.name .. (parameter.optional and "?" or "")
    rows[#rows + 1] = parameter.about ~= "" and { parameter.name, parameter.about } or nil
  end
  local lines = { ("%s(%s)"):format(path, table.concat(listed, ", ")), wrap(entry.text, "  ") }
  table.move(text.columns(rows, "    "), 1, #rows, #lines + 1, lines)
  if entry.in_place then
    table.insert(lines, ("  Takes {out = y}. a:%s_(...) works in place."):format(path:sub(4)))
  end
  for _, example in ipairs(entry.examples) do
    table.insert(lines, "  > " .. example:gsub(" %-%-> ", "\n  "))
  end
  return table.concat(lines, "\n")
end

local function listing(keep)
  local paths = {}
  for _, path in ipairs(text.sorted_keys(M.entries())) do
    paths[#paths + 1] = keep(path) and path or nil
  end
  return paths
end

-- The page of one function, or nil.
function M.page(topic)
  local name = topic:gsub("^ts%.", "")
  for _, form in ipairs({ name, name:match("(.*)_$") or name .. "_" }) do
    local path = M.entries()[form] and form or "ts." .. (names.aliases[form] or form)
    if M.entries()[path] then
      return page(path, M.entries()[path])
    end
  end
  local ending = name:match("[^.:]*$")
  local matches = listing(function(path)
    return path:match("[^.:]*$") == ending
  end)
  local path = #matches == 1 and matches[1] or name:find("[.:]") and M.entries()["ts." .. ending] and "ts." .. ending
  return path and page(path, M.entries()[path]) or nil
end

local function search(topic)
  local name = topic:gsub("^ts%.", "")
  local matches = listing(function(path)
    return (path .. " " .. M.entries()[path].text):lower():find(name:lower(), 1, true)
  end)
  if #matches == 0 then
    return ("no help for '%s'%s"):format(topic, text.hint(name, names.within("ts.")))
  end
  return wrap(table.concat(matches, " "), "")
end

--- Prints a function's signature, what it does and an example. Any other word is searched for.
---@param topic? any a name or a function
---@usage type(ts.help) --> function
function M.help(topic)
  if type(topic) == "function" then
    topic = core.name_of(topic) or text.fail("that function is not one of tshell's")
  elseif tostring(topic):find("^class ") then
    topic = tostring(topic):sub(7)
  elseif topic ~= nil and type(topic) ~= "string" then
    topic = core.is_tensor(topic) and "ts" or core.type_phrase(topic):gsub("^a ", "")
  end
  print(topic and (M.page(topic) or search(topic)) or OVERVIEW)
end

return M
