-- Help, from the annotations of the library and the rows of the op table.
local core = require("tshell.core")
local names = require("tshell.tensor.names")
local text = require("tshell.base.text")

---@class ts
local M = {}

local OVERVIEW = [[
tshell is Lua 5.4 with the library `ts`. Arrays count from 0. A method is called
with a colon, and options come last, in a table.

  tensors   x = ts.rand({3, 4})   x["0, 1:3"]   x:mean(0)        NumPy's names
  files     ds = ts.open("data.h5")   ds.images["0:64"]   ts.save("x.npy", x)
  labels    v:sel{lat = 52}   v:groupby("time.month"):mean()     xarray's names
  models    m = ts.open("model.onnx")   m(x)   m:summary()   m:debug(inputs)
  pictures  ts.plot(y)   ts.hist(x)   ts.imshow(x)   v:plot()
  more      ts.glob   ts.chat   ts.grad   ts.fit   ts.map_batches   ts.gpu.fn

  ?sum      one function, as help("sum") gives it; any other word is looked for
  ?linalg   a list; also ?ts, ?Model, ?Variable, and ?x for a value's methods
  .help     the prompt's own commands]]

local TENSOR = [[A tensor has the fields shape, dtype, ndim, size, device, nbytes and T. Its methods are the functions
  that ?ts lists: x:f(...) is ts.f(x, ...).]]

-- By the name of a metatable, the classes whose methods its values have.
M.CLASSES = {
  dataset = { "Dataset", "Variable" },
  variable = { "Variable" },
  model = { "Model", "Module" },
  module = { "Module" },
  debugger = { "Debugger" },
  tokenizer = { "Tokenizer" },
  chat = { "Chat" },
  profile = { "Profile" },
  ["quantisation report"] = { "QuantizeReport" },
  hook = { "Hook" },
  logger = { "Logger" },
  plot = { "Plot" },
  optimiser = { "Optimiser" },
  history = { "History" },
  ["compiled function"] = { "Compiled" },
}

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

local OF_STATISTICS = "`keepdims`, `keep_attrs`, `distributed`"

-- The statistics other than the mean, and the options that only they have.
local STATISTICS = {
  ["prod min max median argmin argmax"] = "`skipna`, ",
  ["sum"] = "`skipna`, `min_count`, ",
  ["var std"] = "`skipna`, `ddof`, ",
  ["count any all"] = "",
  ["quantile"] = "`skipna`, `method`, ",
}

local function add_statistics()
  for kin, own_options in pairs(STATISTICS) do
    add_kin("Variable:mean", kin, 'v:%s("time")', "Like `mean`, over a dimension, a list of them, or all.")
    for name in kin:gmatch("%S+") do
      entries["Variable:" .. name].parameters[2] =
        { name = "options", optional = true, type = "table", about = own_options .. OF_STATISTICS }
    end
  end
  local quantile = entries["Variable:quantile"]
  quantile.text = "Like `mean`, with a share from 0 to 1, or a list of them, first."
  quantile.examples = { 'v:quantile(0.9, "time")' }
  table.insert(quantile.parameters, 1, { name = "q", type = "any", about = "" })
end

-- Every entry, under a path such as "ts.linalg.solve" or "Model:run".
function M.entries()
  if not entries then
    entries = require("tshell.manual")
    entries["Variable:mean"], entries["Variable.mean"] = entries["Variable.mean"], nil
    add_statistics()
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

local function wrap(sentences, indent)
  local words = {}
  for word in sentences:gmatch("%S+") do
    words[#words + 1] = word
  end
  return text.filled(words, indent)
end

-- Each parameter that has words about it, with those beside its name.
local function add_parameters(lines, parameters)
  local widest = 0
  for _, parameter in ipairs(parameters) do
    if parameter.about ~= "" then
      widest = math.max(widest, #parameter.name)
    end
  end
  for _, parameter in ipairs(parameters) do
    if parameter.about ~= "" then
      local label = "    " .. parameter.name
      table.insert(lines, label .. wrap(parameter.about, (" "):rep(widest + 6)):sub(#label + 1))
    end
  end
end

local function page(path, entry)
  local listed = {}
  for i, parameter in ipairs(entry.parameters) do
    listed[i] = parameter.name .. (parameter.optional and "?" or "")
  end
  local lines = { ("%s(%s)"):format(path, table.concat(listed, ", ")), wrap(entry.text, "  ") }
  add_parameters(lines, entry.parameters)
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

-- What a class such as "Model" has, or a part of the library such as "ts.linalg"; or nil.
function M.contents(owner)
  local own = {}
  for _, path in ipairs(text.sorted_keys(M.entries())) do
    local before, name = path:match("^(.*)[.:](.*)")
    own[#own + 1] = before == owner and name or nil
  end
  return own[1] and ("%s has:\n%s"):format(owner, text.filled(own, "  "))
end

local function is_luas_own(name)
  local library, field = name:match("^(%l+%d?)%.(%l+)$")
  local found = library and type(_G[library]) == "table" and _G[library][field] or _G[name]
  return type(found) == "function" and debug.getinfo(found, "S").what == "C" and not core.name_of(found)
end

-- A line for each: its name, and as much of its first sentence as fits.
local function summaries(paths)
  local rows = {}
  for i, path in ipairs(paths) do
    local about = M.entries()[path].text
    rows[i] = { path, about:match("^(.-%.) %u") or about }
  end
  local lines = text.columns(rows, "")
  for i, line in ipairs(lines) do
    lines[i] = text.shorten(line, core.terminal_width())
  end
  return table.concat(lines, "\n")
end

-- Those that have the word in their name come first. A short word must stand alone, or it would be in most of them.
local function entries_about(word)
  local pattern = word:lower():gsub("%p", "%%%0")
  local in_name, in_text = pattern, "%f[%w]" .. pattern
  if #word < 3 then
    in_name = "%f[%w]" .. pattern .. "%f[%W]"
    in_text = in_name
  end
  local named = listing(function(path)
    return path:lower():find(in_name)
  end)
  local described = listing(function(path)
    return not path:lower():find(in_name) and #word > 1 and M.entries()[path].text:lower():find(in_text)
  end)
  return table.move(described, 1, #described, #named + 1, named)
end

local function advice_on(name)
  local habits = require("tshell.base.habits")
  for _, kind in ipairs({ "ts", "variable", "dataset", "model", "ts.nn", "ts.optim" }) do
    local advice = habits.advice(kind, name)
    if advice then
      return ("tshell has no '%s': %s"):format(name, advice)
    end
  end
end

local function search(topic)
  local name = topic:gsub("^ts%.", "")
  if is_luas_own(topic) then
    return ("%s is Lua's own: see https://www.lua.org/manual/5.4/manual.html#pdf-%s"):format(topic, topic)
  end
  local matches = entries_about(name)
  local last_word = name:match("[^.:]*$")
  local is_ours = listing(function(path)
    return path:match("[^.:]*$") == last_word
  end)[1]
  local parts = { not is_ours and advice_on(last_word) or nil }
  if matches[1] then
    table.insert(parts, summaries(matches))
  end
  if not parts[1] then
    return ("no help for '%s'%s"):format(topic, text.hint(name, names.within("ts.")))
  end
  return table.concat(parts, "\n\n")
end

-- A function's page also names the methods that are called the same.
local function page_and_namesakes(name)
  local own = M.page(name)
  if not own or name:find("[.:]") then
    return own
  end
  local others = listing(function(path)
    return path:match("[^.:]*$") == name and own:sub(1, #path + 1) ~= path .. "("
  end)
  if others[1] then
    return own .. "\n" .. wrap("See also ?" .. table.concat(others, ", ?"), "  ")
  end
  return own
end

local function on_name(name)
  return M.contents(name) or M.contents("ts." .. name) or page_and_namesakes(name) or search(name)
end

-- Its parameters, where it is, and its code if that can be had.
local function on_function(f)
  local info = debug.getinfo(f, "Su")
  if info.what == "C" then
    return "a function of Lua's own: see https://www.lua.org/manual/5.4/manual.html#6"
  elseif info.source:find("^=tshell%.") then
    return "a function that tshell has made; for help on a method, name it, as in ?m:run"
  end
  local parameters = {}
  for i = 1, info.nparams do
    parameters[i] = debug.getlocal(f, i)
  end
  if info.isvararg then
    table.insert(parameters, "...")
  end
  local place = ("%s:%d"):format(info.short_src, info.linedefined)
  local lines = { ("function(%s), from %s"):format(table.concat(parameters, ", "), place) }
  local sources = require("tshell.base.registry").get("the user's code")
  for _, line in ipairs(sources and sources.definition(info.short_src, info.linedefined, info.lastlinedefined) or {}) do
    local shown = require("tshell.base.url").printable_within(line):gsub("\t", "  ")
    table.insert(lines, "  " .. text.printable(shown))
  end
  return table.concat(lines, "\n")
end

local function on_value(value)
  if type(value) == "function" then
    return on_function(value)
  elseif require("tshell.base.kinds").is_plain(value) or require("tshell.base.json").is_list(value) then
    return require("tshell.show.value").show(value)
  end
  local kind = core.type_phrase(value):gsub("^an? ", "")
  local parts = { require("tshell.show.value").brief(value) }
  for _, class in ipairs(M.CLASSES[kind] or {}) do
    parts[#parts + 1] = M.contents(class)
  end
  parts[#parts + 1] = core.is_tensor(value) and wrap(TENSOR, "  ") or nil
  return table.concat(parts, "\n")
end

--- Prints a function's signature, what it does and an example. Any other word is searched for. Of a function of
--- your own, it prints the code.
---@param topic? any a name, a function, or a value, whose methods are listed
---@usage type(ts.help) --> function
function M.help(topic)
  if type(topic) == "function" then
    topic = core.name_of(topic) or topic
  elseif rawequal(topic, require("tshell").json) then
    topic = "ts.json"
  elseif type(topic) == "table" then
    topic = core.type_phrase(topic) == "a library" and require("tshell.show.value").brief(topic)
      or tostring(topic):match("^class (.*)")
      or topic
  end
  if topic == nil then
    print(OVERVIEW)
  elseif type(topic) == "string" then
    require("tshell.show.display").page(on_name(topic))
  else
    require("tshell.show.display").page(on_value(topic))
  end
end

return M
