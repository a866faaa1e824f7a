-- Values from the command line for the names that the cell of parameters sets. They are never run as code.
local json = require("tshell.base.json")
local options = require("tshell.shell.options")
local text = require("tshell.base.text")

local M = {}

-- For each name that a line starts by setting, whether it is a local.
local function declared(source)
  local names = {}
  for line in source:gsub(";", "\n"):gmatch("[^\n]+") do
    local own = line:match("^%s*local%s+([^=]*)")
    own = own and not own:find("^function%s") and own:gsub("%-%-.*", ""):gsub("<.->", "")
    for name in (own or line:match("^ ?([%w_][%w_%s,]*)=") or ""):gmatch("[%a_][%w_]*") do
      names[name] = names[name] or own and true or false
    end
  end
  return names
end

--- The list of what is given, each with its `name`, its `word`, and whether it `is_local`.
---@param notebook table
---@param words string[] NAME=VALUE
---@return table[]
function M.check(notebook, words)
  local names, given = {}, {}
  for _, cell in ipairs(notebook.cells) do
    for name, is_local in pairs(cell.is_parameters and declared(cell.source) or {}) do
      names[name], given.after = is_local, cell
    end
  end
  for i, word in ipairs(words) do
    local name, value = word:match("^([^=]*)=(.*)")
    local known = text.sorted_keys(names)
    if names[name] == nil then
      local list = known[1] and "it has: " .. table.concat(known, ", ")
        or "it has no cell that starts with -- %% parameters"
      options.refuse(
        "%s",
        name and ("%s has no parameter '%s'%s (%s)"):format(notebook.path, name, text.hint(name, known), list)
          or ("-p takes NAME=VALUE, not '%s'"):format(word)
      )
    end
    given[i] = { name = name, word = value, is_local = names[name] }
  end
  return given
end

local function literal(value)
  if type(value) ~= "table" then
    local digits = math.type(value) == "float" and math.abs(value) < math.huge and json.encode(value)
    return digits or ("%q"):format(value)
  end
  local items = {}
  for i, key in ipairs(text.sorted_keys(value)) do
    items[i] = (json.is_list(value) and "" or ("[%q] = "):format(key)) .. literal(value[key])
  end
  return value == json.null and "nil" or "{" .. table.concat(items, ", ") .. "}"
end

local function converted(word, kind)
  if kind == "string" or kind == "nil" then
    return word
  elseif kind == "integer" or kind == "float" then
    return tonumber(word) and (kind == "float" and tonumber(word) + 0.0 or math.tointeger(tonumber(word)))
  elseif kind == "table" then
    local done, value = pcall(json.decode, word, "")
    return done and type(value) == "table" and value or nil
  end
  return (kind == "boolean" and { ["true"] = true, ["false"] = false } or {})[word:lower()]
end

local TAKES =
  { integer = "an integer", float = "a number", boolean = "true or false", table = "a list in JSON, such as [1, 2]" }

--- The cell that sets them. `kind_of(name)` gives the type of a default.
---@param given table[]
---@param kind_of function
---@return table
function M.cell(given, kind_of)
  local lines = {}
  for i, parameter in ipairs(given) do
    local kind = kind_of(parameter.name)
    local value = converted(parameter.word, kind)
    if value == nil then
      options.refuse(
        "the parameter '%s' takes %s, not '%s'",
        parameter.name,
        TAKES[kind] or "no value from outside",
        parameter.word
      )
    end
    lines[i] = ("%s%s = %s"):format(parameter.is_local and "local " or "", parameter.name, literal(value))
  end
  return { kind = "code", source = table.concat(lines, "\n"), is_injected = true }
end

return M
