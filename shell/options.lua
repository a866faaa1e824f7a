-- Words of the command line as options.
-- `common_words` are the options of every command that have been given.
local M = { common_words = {} }

local Usage = {}

--- Raises the error that makes tshell exit with status 2.
---@param format string
function M.refuse(format, ...)
  error(setmetatable({ message = require("tshell.base.url").printable_within(format:format(...)) }, Usage))
end

---@param problem any
---@return boolean
function M.is_usage(problem)
  return getmetatable(problem) == Usage
end

local LEVELS = { debug = true, info = true, warning = true, error = true, critical = true }

-- The options that every command takes. Each acts at once.
local COMMON = {
  ["--threads"] = function(value)
    local count = math.tointeger(tonumber(value))
    if not count or count < 1 then
      M.refuse("--threads takes a positive integer, not '%s'", value)
    end
    require("tshell.core").threads(count)
  end,
  ["--device"] = function(value)
    if value ~= "cpu" and value ~= "cuda" and not value:find("^cuda:%d+$") then
      M.refuse("--device takes cpu or cuda[:N], not '%s'", value)
    end
    require("tshell.core").default_device(value)
  end,
  ["--log"] = function(value)
    if LEVELS[value:lower()] == nil then
      M.refuse("--log takes debug, info, warning, error or critical, not '%s'", value)
    end
    require("tshell.core").notice_level(value:lower())
  end,
}

local function read_option(words, at, kinds, parsed)
  local name, attached = words[at]:match("^(%-%-[^=]+)=(.*)")
  name = name or words[at]
  if kinds[name] == "flag" and not attached then
    parsed[name] = true
    return at
  elseif kinds[name] ~= "value" and not COMMON[name] then
    local text = require("tshell.base.text")
    local hint = text.hint(name, text.sorted_keys(kinds)) .. text.hint(name, text.sorted_keys(COMMON))
    M.refuse("unknown option '%s'%s", require("tshell.base.url").printable(words[at]), hint)
  end
  local value = attached or words[at + 1] or M.refuse("%s needs a value", name)
  if COMMON[name] then
    COMMON[name](value)
    table.insert(M.common_words, name .. "=" .. value)
  else
    table.insert(parsed[name], value)
  end
  return attached and at or at + 1
end

--- Gives the plain words as a list, true under each flag that is set, and a list under each option
--- that takes values. Reading stops at a word that `ends` accepts, whose place is the second result.
---@param words string[]
---@param first integer
---@param kinds table<string, "flag"|"value">
---@param ends? fun(word: string, parsed: table): boolean
---@return table
---@return integer?
function M.parse(words, first, kinds, ends)
  local parsed, at, literal = {}, first, false
  for name, kind in pairs(kinds) do
    parsed[name] = kind == "value" and {} or nil
  end
  while words[at] do
    if words[at] == "--" and not literal then
      literal = true
    elseif words[at]:find("^%-.") and not literal then
      at = read_option(words, at, kinds, parsed)
    elseif ends and ends(words[at], parsed) then
      return parsed, at
    else
      table.insert(parsed, words[at])
    end
    at = at + 1
  end
  return parsed
end

--- A subcommand, as a function of the words and of where its own begin. It also takes --help.
---@param help string
---@param kinds table<string, "flag"|"value">
---@param run fun(parsed: table): integer
---@return function
function M.command(help, kinds, run)
  kinds["--help"], kinds["-h"] = "flag", "flag"
  return function(words, first)
    local parsed = M.parse(words, first, kinds)
    if parsed["--help"] or parsed["-h"] then
      print(help)
      return 0
    end
    return run(parsed)
  end
end

--- The value of an option that may be given once, through `convert`, which gives nil for a wrong one.
---@param parsed table
---@param name string
---@param takes? string
---@param convert? function
---@return any
function M.single(parsed, name, takes, convert)
  local word = parsed[name][1]
  if #parsed[name] > 1 then
    M.refuse("%s is given twice", name)
  end
  return word and (not convert and word or convert(word) or M.refuse("%s takes %s, not '%s'", name, takes, word))
end

--- The value of an option that names a file or a folder to be written.
---@param parsed table
---@param name string
---@return string?
function M.local_path(parsed, name)
  return M.single(parsed, name, "a local path", function(word)
    return not require("tshell.base.url").is_url(word) and word
  end)
end

---@param parsed table
---@param name string
---@return number?
function M.tolerance(parsed, name)
  return M.single(parsed, name, "a number that is not negative", function(word)
    return (tonumber(word) or -1) >= 0 and tonumber(word)
  end)
end

return M
