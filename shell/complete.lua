-- Completion. Gives a function from the code before the cursor to the bytes that stay, and the words that may follow.
local arguments = require("tshell.shell.arguments")
local core = require("tshell.core")
local members = require("tshell.shell.members")
local text = require("tshell.base.text")
local tokens = require("tshell.shell.tokens")

local KEYWORDS = "break elseif false function local repeat return then true until while"
local TAKES_PATH =
  { save = true, save_reproducer = true, trace = true, json = true, restore = true, load_state_dict = true }

local NAME = "^[%a_][%w_]*$"

-- A name that would end its string, or move the cursor, is not offered.
local function can_be_typed(name)
  return name:find("^[^%c\"'\\]*$") and utf8.len(name) and not name:find("\194[\128-\159]")
end

-- Those of some names that start with a prefix and fit a pattern, sorted, and each once.
local function starting(prefix, names, pattern)
  local seen, list = {}, {}
  for _, name in ipairs(names) do
    if not seen[name] and name:sub(1, #prefix) == prefix and can_be_typed(name) and name:find(pattern or "") then
      seen[name] = true
      table.insert(list, name)
    end
  end
  table.sort(list)
  return list
end

local function paths(prefix, only_folders)
  local folder, stem = prefix:match("^(.-)([^/]*)$")
  local place = require("tshell.dataset.source").expand(folder == "" and "./" or folder)
  local done, names = pcall(core.list_folder, place)
  local found = {}
  for _, name in ipairs(starting(stem, done and names or {})) do
    local is_wanted = stem ~= "" or not name:find("^%.")
    if is_wanted and core.file_kind(place .. name) == "folder" then
      table.insert(found, folder .. name .. "/")
    elseif is_wanted and not only_folders then
      table.insert(found, folder .. name)
    end
  end
  return found
end

-- Where the string that is still open starts; and the brackets that are, with the innermost last.
local function scan(code)
  local open = {}
  for token, kind, at in tokens.each(code) do
    if kind == "open string" then
      return at, open
    elseif kind == "symbol" and token:find("[%(%[{]") then
      open[#open + 1] = at
    elseif kind == "symbol" and token:find("[%)%]}]") then
      open[#open] = nil
    end
  end
  return nil, open
end

local function names_in_model(m)
  local names = members.of(m.weights, ".")
  for _, node in ipairs(m.nodes) do
    table.move({ node.name, node.op, table.unpack(node.outputs) }, 1, #node.outputs + 2, #names + 1, names)
  end
  for _, port in ipairs(m.inputs) do
    names[#names + 1] = port.name
  end
  return names
end

local function dimensions(object)
  local names = text.sorted_keys(object.coords)
  return table.move(
    members.kind(object) == "variable" and object.dims:totable() or text.sorted_keys(object.dims),
    1,
    64,
    #names + 1,
    names
  )
end

-- A path in a dataset goes on inside its groups.
local function keys_of(object, prefix)
  local folder, stem = prefix:match("^(.*/)(.*)")
  local kind = members.kind(object)
  if kind ~= "dataset" then
    return kind ~= "variable" and not core.is_tensor(object) and members.of(object, ".") or {}
  end
  local dataset = require("tshell.dataset.dataset")
  local names = dataset.names_from(object, prefix)
  local done, group = pcall(getmetatable(object).__index, object, folder)
  for _, name in ipairs(folder and done and dataset.is_dataset(group) and dataset.names_from(group, stem) or {}) do
    names[#names + 1] = folder .. name
  end
  return names
end

local function is_labelled(object)
  return members.kind(object) == "variable" or members.kind(object) == "dataset"
end

-- The names that an object's methods take as strings; or nil.
local function names_within(object)
  if members.kind(object) == "model" then
    return names_in_model(object)
  elseif members.kind(object) == "debugger" then
    return names_in_model(require("tshell.onnx.debug.debugger").model_of(object))
  elseif members.kind(object) == "dataset" then
    local names = dimensions(object)
    local own = require("tshell.dataset.dataset").names_from(object, "")
    return table.move(own, 1, #own, #names + 1, names)
  elseif members.kind(object) == "variable" then
    return dimensions(object)
  end
end

local function in_string(code, quote, open)
  local before, prefix = code:sub(1, quote - 1), code:sub(quote + 1)
  local indexed = before:find("%[%s*$") and members.value_before((before:gsub("%s*%[%s*$", "")))
  if indexed then
    return quote, starting(prefix, keys_of(indexed, prefix))
  end
  if before:find("[%w_]%s*$") then
    table.insert(open, quote) -- it is a call's only argument, as in f"text"
  end
  local call = arguments.call_around(before, open)
  local names = call and arguments.values(call)
  if call and not names and not TAKES_PATH[call.name] then
    names = names_within(call.object)
  end
  return quote, names and starting(prefix, names) or paths(prefix)
end

-- What may be the key of the table that is being written as an argument.
local function keys_for(call)
  local names = arguments.keys(call)
  if is_labelled(call.object) and arguments.takes_dimensions(call) then
    local dims = dimensions(call.object)
    table.move(dims, 1, #dims, #names + 1, names)
  end
  return names
end

-- A key that is no name, such as a model's input "input.1", needs brackets.
local function as_keys(prefix, names)
  local words = starting(prefix, names, NAME)
  if words[1] then
    return words
  end
  for i, name in ipairs(starting(prefix, names)) do
    words[i] = ('["%s"]'):format(name)
  end
  return words
end

local function in_code(code, open)
  local prefix = code:reverse():match("^[%w_]*"):reverse()
  local before = code:sub(1, #code - #prefix)
  local mark = not before:find("%.%.$") and before:match("[.:]$")
  if mark then
    local owner = members.likeness_before((before:sub(1, -2):gsub("%s+$", "")))
    return #before, starting(prefix, owner ~= nil and members.of(owner, mark, prefix) or {}, NAME)
  end
  local is_key = open[1] and code:sub(open[#open], open[#open]) == "{" and before:find("[{,]%s*$")
  local call = is_key and arguments.call_around(before, open)
  local keys = call and as_keys(prefix, keys_for(call)) or {}
  if keys[1] then
    return #before, keys
  end
  local names = members.globals()
  if prefix ~= "" then
    local keywords = text.words(KEYWORDS)
    table.move(keywords, 1, #keywords, #names + 1, names)
  end
  return #before, starting(prefix, names, NAME)
end

local function complete(code)
  local command, rest = code:match("^%s*%.(%a+)%s+()")
  if code:find("^%s*%.%a*$") then
    return code:find("%."), starting(code:match("%a*$"), require("tshell.shell.commands").names())
  elseif code:find("^%s*!") or command and command ~= "time" and command ~= "state" then
    local start = command and rest or code:match("()[^%s!]*$")
    return start - 1, paths(code:sub(start), command == "cd")
  end
  local quote, open = scan(code)
  if quote then
    return in_string(code, quote, open)
  end
  local kept, words = in_code(code, open)
  local topic = not words[1] and code:match("^%s*%?%s*([%w_]+)$")
  return kept, topic and starting(topic, require("tshell.tensor.names").within("ts.")) or words
end

return function(code)
  local done, kept, words = pcall(complete, code)
  if not done then
    return #code, {}
  end
  return kept or #code, words or {}
end
