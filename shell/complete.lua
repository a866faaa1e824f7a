-- Completion. Gives a function from the code before the cursor to the bytes that stay, and the words that may follow.
local core = require("tshell.core")
local members = require("tshell.shell.members")
local text = require("tshell.base.text")
local tokens = require("tshell.shell.tokens")

local KEYWORDS = "break elseif false function local repeat return then true until while"
local TAKES_PATH =
  { save = true, save_reproducer = true, trace = true, json = true, restore = true, load_state_dict = true }

local function starting(prefix, names, pattern)
  local kept = {}
  for _, name in ipairs(names) do
    kept[name] = name:sub(1, #prefix) == prefix
        and name:find(pattern or "^[^%c\"'\\]*$")
        and utf8.len(name)
        and not name:find("\194[\128-\159]")
        and true
      or nil
  end
  local list = {}
  for name in pairs(kept) do
    list[#list + 1] = name
  end
  table.sort(list)
  return list
end

local function paths(prefix)
  local folder, stem = prefix:match("^(.-)([^/]*)$")
  local place = require("tshell.dataset.source").expand(folder == "" and "./" or folder)
  local done, names = pcall(core.list_folder, place)
  local found = {}
  for _, name in ipairs(starting(stem, done and names or {})) do
    found[#found + 1] = (stem ~= "" or not name:find("^%."))
        and folder .. name .. (core.file_kind(place .. name) == "folder" and "/" or "")
      or nil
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

-- The object of the nearest method call that is open, and the method.
local function call_around(code, open)
  for i = #open, 1, -1 do
    local before = code:sub(1, open[i] - 1)
    local object, method = before:match("^(.*):([%w_]+)%s*$")
    if object or code:sub(open[i], open[i]) == "(" then
      return object and members.value_before(object), method
    end
  end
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

local function in_string(code, quote, open)
  local before, prefix = code:sub(1, quote - 1), code:sub(quote + 1)
  local indexed = before:find("%[%s*$") and members.value_before((before:gsub("%s*%[%s*$", "")))
  local object, method =
    call_around(code, table.move({ quote }, 1, before:find("[%w_]%s*$") and 1 or 0, #open + 1, open))
  local kind = not TAKES_PATH[method] and members.kind(object)
  local names = indexed and keys_of(indexed, prefix)
    or kind == "model" and names_in_model(object)
    or kind == "debugger" and names_in_model(require("tshell.onnx.debug.debugger").model_of(object))
    or (kind == "variable" or kind == "dataset") and dimensions(object)
  return quote, names and starting(prefix, names) or paths(prefix)
end

local function in_code(code, open)
  local prefix = code:reverse():match("^[%w_]*"):reverse()
  local before = code:sub(1, #code - #prefix)
  local mark = not before:find("%.%.$") and before:match("[.:]$")
  local owner = mark and members.value_before(before:sub(1, -2))
  local names = {}
  if not mark then
    names = members.globals()
  elseif owner ~= nil then
    names = members.of(owner, mark, prefix)
  end
  local object = not mark
    and before:find("[{,]%s*$")
    and code:sub(open[#open] or 0, open[#open] or 0) == "{"
    and call_around(code, open)
  if members.kind(object) == "variable" or members.kind(object) == "dataset" then
    names = starting(prefix, dimensions(object))[1] and dimensions(object) or names
  elseif not mark and prefix ~= "" then
    for word in KEYWORDS:gmatch("%S+") do
      names[#names + 1] = word
    end
  end
  return #before, starting(prefix, names, "^[%a_][%w_]*$")
end

local function complete(code)
  local command, rest = code:match("^%s*%.(%a+)%s+()")
  if code:find("^%s*%.%a*$") then
    return code:find("%."), starting(code:match("%a*$"), require("tshell.shell.commands").names())
  elseif code:find("^%s*!") or command and command ~= "time" and command ~= "state" then
    local start = command and rest or code:match("()[^%s!]*$")
    return start - 1, paths(code:sub(start))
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
