-- For completion: which call the cursor is in, and what its help says may be written there.
local help = require("tshell.show.help")
local members = require("tshell.shell.members")
local text = require("tshell.base.text")
local tokens = require("tshell.shell.tokens")

local M = {}

local DTYPES = [[bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64
  complex128 string datetime]]

local function append(list, more)
  return table.move(more, 1, #more, #list + 1, list)
end

-- The path in the help of a method, and how many of its parameters come before the colon.
local function method_path(object, name)
  for _, class in ipairs(help.CLASSES[members.kind(object)] or {}) do
    if help.entries()[class .. ":" .. name] then
      return class .. ":" .. name, 0
    end
  end
  return "ts." .. name, 1
end

local function count_commas(code)
  local count = 0
  for token in tokens.outermost(code) do
    if token == "," then
      count = count + 1
    end
  end
  return count
end

-- `bracket` is where the call's arguments start.
local function call_at(code, bracket)
  local before = code:sub(1, bracket - 1):gsub("%s+$", "")
  local call, given_before = {}, 0
  local owner, method = before:match("^(.*):([%w_]+)$")
  if owner then
    call.object = members.likeness_before((owner:gsub("%s+$", "")))
    call.name = method
    call.path, given_before = method_path(call.object, method)
  else
    call.name = before:match("[%w_]*$")
    call.path = before:match("%f[%w_]ts%.[%w_.]+$")
  end
  call.entry = help.entries()[call.path] or { parameters = {} }
  call.place = given_before + 1
  if code:sub(bracket, bracket) == "(" then
    call.place = call.place + count_commas(code:sub(bracket + 1))
  end
  call.parameter = call.entry.parameters[call.place] or {}
  return call
end

--- The innermost call that is open at the end of some code; or nil. It has the function's `name`, and if they are
--- known its `object`, its `path` and `entry` in the help, and the `place` and `parameter` of the last argument.
--- `depth` counts the tables that are open within that, and `key` is the one whose value is being written.
---@param code string
---@param open integer[] where the brackets are that are still open
---@return table?
function M.call_around(code, open)
  local depth = 0
  for i = #open, 1, -1 do
    local bracket = code:sub(open[i], open[i])
    if bracket == "{" then
      depth = depth + 1
    end
    local word_before = code:sub(1, open[i] - 1):match("([%w_]+)%s*$")
    if bracket ~= "[" and word_before and load("return " .. word_before .. "()") then
      local call = call_at(code, open[i])
      call.depth = depth
      call.key = depth > 0 and code:match("([%w_]+)%s*=%s*$") or nil
      return call
    end
  end
end

local function options_of_formats(field)
  local names = {}
  for _, row in ipairs(require("tshell.formats.formats").rows) do
    append(names, text.words(row[field] or ""))
  end
  return names
end

local function backquoted(about)
  local names = {}
  for name in about:gsub("as for `.-`", ""):gsub("those of `.-`", ""):gmatch("`([%l_][%w_]*)[^`]*`") do
    table.insert(names, name)
  end
  return names
end

-- The help's words on the options of a function, with those of any other that it refers to.
local function about_options(path)
  local about = ""
  for _, parameter in ipairs((help.entries()[path] or { parameters = {} }).parameters) do
    if parameter.name == "options" then
      about = parameter.about
    end
  end
  local others = { about:match("^as for `([%w_.:]+)`") }
  for other in about:gmatch("those of `([%w_.:]+)`") do
    table.insert(others, other)
  end
  for _, other in ipairs(others) do
    if not other:find("^ts%.") then
      other = path:match("^.*[.:]") .. other:match("[%w_]*$")
    end
    about = about .. "; " .. about_options(other)
  end
  return about
end

local function options(call)
  local names = backquoted(about_options(call.path))
  for place, parameter in ipairs(call.entry.parameters) do
    local can_be_named = call.path:find("^ts%.") and parameter.optional and parameter.name ~= "options"
    if can_be_named and place >= call.place then
      table.insert(names, parameter.name)
    end
  end
  if call.path == "ts.open" then
    append(names, text.words("group decode valid_range drop_variables concat_dim preprocess"))
    append(names, options_of_formats("opens"))
  elseif call.path == "ts.save" then
    append(names, options_of_formats("saves"))
  end
  local last = call.entry.parameters[#call.entry.parameters] or {}
  local gives_tensor = call.entry.result == "Tensor" or call.entry.result == "Value"
  if gives_tensor and call.path:find("^ts%.") and last.name ~= "options" then
    table.insert(names, "out")
  end
  return names
end

local function input_names(m)
  local names = {}
  for _, ports in ipairs({ m.inputs, m.optional_inputs }) do
    for _, port in ipairs(ports) do
      table.insert(names, port.name)
    end
  end
  return names
end

--- Whether the keys of the table that is being written may be dimensions, as in `v:sel{lat = 50}`.
---@param call table
---@return boolean
function M.takes_dimensions(call)
  return call.place == 1 and call.parameter.name ~= "options"
end

--- The keys that the table which is being written may have: a model's inputs, or the call's options.
---@param call table
---@return string[]
function M.keys(call)
  if call.depth ~= 1 then
    return {}
  elseif call.parameter.name == "inputs" and members.kind(call.object) == "model" then
    return input_names(call.object)
  elseif call.parameter.name and not call.parameter.optional and call.parameter.name ~= "options" then
    return {}
  end
  return options(call)
end

local function engine_names()
  local names = {}
  for i, engine in ipairs(require("tshell").io.engines()) do
    names[i] = engine.name
  end
  return names
end

local function quoted_in(about)
  local values = {}
  for value in about:gmatch('"([%w_]+)"') do
    table.insert(values, value)
  end
  return values[1] and values
end

--- The strings that the argument or the option which is being written may be; or nil if that is not known.
---@param call table
---@return string[]?
function M.values(call)
  local name = call.key or call.depth == 0 and call.parameter.name
  if name == "dtype" then
    return text.words(DTYPES)
  elseif name == "device" then
    return { "cpu", "cuda" }
  elseif name == "engine" then
    return engine_names()
  elseif name == "cmap" then
    return require("tshell.plot.colours").map_names()
  end
  for _, parameter in ipairs(call.entry.parameters) do
    if parameter.name == name and parameter.type == "string" then
      return quoted_in(parameter.about)
    end
  end
  local choices = name and about_options(call.path):match("`" .. name .. "`[%w_` ]*: ([^;]*)")
  return choices and quoted_in(choices) or nil
end

return M
