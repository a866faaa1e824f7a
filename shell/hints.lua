-- What a user may have meant: a name that is near, or Lua for a habit from Python.
local members = require("tshell.shell.members")
local text = require("tshell.base.text")

local M = {}

-- Each is tried on a line that does not compile, without its strings.
local SYNTAX = {
  { "!=", "not equal is ~=, and for tensors a:not_equal(b)" },
  { "[%w_%)%]]%[([^%[%]{}]*:[^%[%]%(]*)%]", 'a slice is a string: x["%s"]' },
  { "[%w_%)%]]%[([^%[%]{}%(]*,[^%[%]]*)%]", "several indices go in a table: x[{%s}]" },
  { "%([^{}]-%f[%w_]([%w_]+%s*=%s*[^=,%)][^,%)]*)[,%)]", "options go in a table, which comes last: {%s}" },
  { "%*%*", "a power is a ^ b" },
  { "[%w_%]]%s*([-+*/])=", "write it out: a = a %s b" },
  { "[%w_%)%]]%s*@%s*[%w_]", "a product of matrices is a:matmul(b)" },
  { "^%s*import%s", "the library is already there, as ts" },
  { "^%s*from%s+[%w_.]+%s+import%s", "the library is already there, as ts" },
  { "^%s*def%s", "a function is: function f(x) ... end" },
  { "%f[%w_]lambda%f[^%w_]", "a function is: function(x) return ... end" },
  { "^%s*elif%s", "write elseif" },
  { "[=%(,]%s*%[[^%[]", "a list is in braces: {1, 2}" },
  { "%[%[.*%]%s*,%s*%[", "a list is in braces: {{1, 2}, {3, 4}}" },
  { "^%s*%[[^%[]", "a list is in braces: {1, 2}" },
  { "%(%s*%([^%(%)]*,[^%(%)]*%)", "a shape is in braces: {2, 3}" },
  { "^%s*for%s.*:%s*$", "a loop is: for i = 0, n - 1 do ... end" },
  { "^%s*while%s.*:%s*$", "a loop is: while a < b do ... end" },
  { "^%s*if%s.*:%s*$", "write: if a < b then ... end" },
  { "[%w_%)%]]:([%a_][%w_]*)%s*$", "a method is called as x:%s(), and a field follows a dot" },
  { "#%s", "a comment starts with --" },
}

local NAMES = {
  np = "use ts",
  numpy = "use ts",
  torch = "use ts",
  xr = "use ts.open",
  plt = "use ts.plot, ts.hist or ts.imshow",
  None = "write nil",
  len = "a length is #x",
  str = "use tostring",
  range = "count with: for i = 0, n - 1 do ... end",
  ls = "shell commands start with !, as in !ls",
  pwd = "shell commands start with !, as in !pwd",
  exit = "leave with Ctrl-D or .quit",
  quit = "leave with Ctrl-D or .quit",
}

local TAKES_SHAPE = { zeros = true, ones = true, rand = true, randn = true, reshape = true }

local function for_global(name)
  local library = require("tshell")
  return NAMES[name] and (" (%s)"):format(NAMES[name])
    or type(library[name]) == "function" and (" (did you mean 'ts.%s'?)"):format(name)
    or text.hint(name, members.globals())
end

local function for_field(name, code)
  for before in code:gmatch("()[.:]%s*" .. name .. "%f[^%w_]") do
    local owner = members.value_before(code:sub(1, before - 1))
    local hint = owner ~= nil and text.hint(name, members.of(owner, "")) or ""
    if hint ~= "" and not hint:find("'" .. name .. "'", 1, true) then
      return hint
    end
  end
end

local function for_syntax(code)
  code = code:gsub('"[^"]*"', '""'):gsub("'[^']*'", "''"):gsub("%-%-.*", "")
  for _, habit in ipairs(SYNTAX) do
    local found = code:match(habit[1])
    if found then
      return (" (%s)"):format(habit[2]:format(found))
    end
  end
end

local function for_call(message, code)
  local called, sizes = code:match("([%w_]+)%(%s*(%-?%d+%s*,[-%d%s,]*%d)%s*%)")
  if TAKES_SHAPE[called] and message:find(called .. ": ", 1, true) == 1 then
    return (" (a shape is in braces: {%s})"):format(sizes)
  end
end

--- What to add to an error's message, or nil. `code` is the line that failed.
---@param message string
---@param code string
---@return string?
function M.for_error(message, code)
  local kind, name = message:match("a nil value %((%a+) '([%w_]+)'%)$")
  if kind then
    return kind == "global" and for_global(name)
      or (kind == "field" or kind == "method") and for_field(name, code)
      or nil
  elseif message:find(" near ['<]") then
    return for_syntax(code)
  end
  local field = message:match("attempt to call a %a+ value %(method '([%w_]+)'%)$")
  if field then
    return (" (it is a field: x.%s)"):format(field)
  end
  return for_call(message, code)
end

--- A message that shows the colon, with the user's own name for the object if the line has it.
---@param message string
---@param code string
---@return string
function M.personalised(message, code)
  local before, method = message:match("^(.*with a colon, as in )%w+:([%w_]+)%(%.%.%.%)$")
  local owner = method and code:match("([%a_][%w_.]*)%." .. method .. "%s*[({\"']")
  return owner and ("%s%s:%s(...)"):format(before, owner, method) or message
end

--- A hint for an entry that is only a name, and gave nil.
---@param code string
---@return string?
function M.for_nil(code)
  local name, field = code:match("^%s*([%a_][%w_]*)%s*$"), code:match("^[%w_.%s]*%.([%a_][%w_]*)%s*$")
  return name and name ~= "nil" and for_global(name) or field and for_field(field, code)
end

return M
