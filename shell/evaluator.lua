-- Compiles and runs entries. Top-level locals last from one entry to the next.
local host = require("tshell.shell.host")
local sources = require("tshell.shell.sources")

local M = {}

-- Each lasting local, as a closure whose first upvalue is that very variable.
local cells = {}

-- Entries that have a top-level <close> stay suspended, until tshell exits.
local suspended = setmetatable({}, {
  __gc = function(threads)
    for i = #threads, 1, -1 do
      coroutine.close(threads[i])
    end
  end,
})

local function is_name(word)
  return load("local " .. word) ~= nil
end

local function words_of(code, keep)
  local list, seen = {}, {}
  for word in code:gmatch("[%a_][%w_]*") do
    list[#list + 1] = not seen[word] and keep(word) and word or nil
    seen[word] = true
  end
  return list
end

-- The code runs inside a function that has the earlier locals as upvalues. All that is added before
-- it stays on its first line, so line numbers hold.
local function compile(code, name, keep)
  local used = words_of(code, function(word)
    return cells[word]
  end)
  local declared = #used > 0 and "local " .. table.concat(used, ",") or ""
  local outer = load(declared .. " local __keep = ... return function(...) " .. code .. "\nend", name, "t")
  local entry = outer and outer(keep)
  for i = 1, entry and debug.getinfo(entry, "u").nups or 0 do
    local cell = cells[debug.getupvalue(entry, i)]
    if cell then
      debug.upvaluejoin(entry, i, cell, 1)
    end
  end
  return entry
end

-- A closure over a global has _ENV as its upvalue, and one over a constant has none.
local function keep_locals(closures)
  for name, closure in pairs(closures) do
    local upvalue, value = debug.getupvalue(closure, 1), closure()
    if upvalue == name then
      cells[name] = closure
    elseif not upvalue then
      cells[name] = function()
        return value
      end
    end
  end
end

local function run_suspended(entry)
  local thread = coroutine.create(entry)
  local results = table.pack(coroutine.resume(thread))
  if not results[1] then
    coroutine.close(thread)
    error(results[2], 0)
  end
  suspended[#suspended + 1] = coroutine.status(thread) == "suspended" and thread or nil
  return table.unpack(results, 2, results.n)
end

-- A last statement is added, which hands over a closure for every word that may be a new local. `after` runs if
-- the block gets there.
local function run_block(code, name, after)
  local fields, closes, ended = code:find("local") and words_of(code, is_name) or {}, code:find("<%s*close%s*>"), false
  for i, word in ipairs(fields) do
    fields[i] = ("%s = function() return %s end"):format(word, word)
  end
  local entry = compile(code .. "\n;__keep{" .. table.concat(fields, ",") .. "}", name, function(closures)
    keep_locals(closures)
    ended = true
    return closes and coroutine.yield()
  end) or compile(code, name) or error("the entry uses too many locals at once", 0)
  local results = table.pack((closes and run_suspended or function(f)
    return f()
  end)(entry))
  if ended and after then
    return after()
  end
  return table.unpack(results, 1, results.n)
end

local function plain_text(code)
  return (code:gsub("^\239\187\191", ""))
end

local function is_expression(code)
  return load("return nil, " .. code, "", "t") ~= nil
end

-- Where the shortest run of last lines starts that is an expression after a block; or nil.
local function expression_start(code)
  local starts = { 1 }
  for at in code:gmatch("\n()%S") do
    starts[#starts + 1] = at
  end
  for i = #starts, 1, -1 do
    if is_expression(code:sub(starts[i])) and load(code:sub(1, starts[i] - 1) .. "\n;", "", "t") then
      return starts[i]
    end
  end
end

---@param code string
---@return boolean
function M.compiles(code)
  return (load(plain_text(code), "", "t") or expression_start(plain_text(code))) ~= nil
end

--- Whether more lines could make the code compile.
---@param code string
---@return boolean
function M.is_unfinished(code)
  local _, as_expression = load("return " .. plain_text(code), "", "t")
  local _, as_block = load(plain_text(code), "", "t")
  return not M.compiles(code) and ((as_expression or ""):find("<eof>$") or as_block:find("<eof>$")) ~= nil
end

local function refuse(code, name, problem)
  -- Unless it plainly is no expression, the complaint about it as one is the more useful.
  local _, as_expression = load("return " .. code, name, "t")
  local meant_block = as_expression:find("<eof>'? expected") or not problem:find("syntax error")
  error(meant_block and problem or as_expression, 0)
end

--- Runs an expression, a block, or a block and then an expression, once; and gives its values.
---@param code string
---@param name string as `load` takes it
---@param line? integer where the code starts in the file of that name
---@return any ...
function M.run(code, name, line)
  sources.add(name, not line and code or nil)
  code = ("\n"):rep((line or 1) - 1) .. plain_text(code)
  local start = expression_start(code)
  local block = start and code:sub(1, start - 1) or code
  local function value()
    return compile("return " .. block:gsub("[^\n]+", "") .. code:sub(start), name)()
  end
  if start and not block:find("%S") then
    return value()
  end
  local compiled, problem = load(block, name, "t")
  return run_block(compiled and block or refuse(code, name, problem), name, start and value)
end

--- A script as a function; nil is standard input.
---@param path? string
---@return function
function M.load_file(path)
  sources.add(path and "@" .. path or "=stdin")
  local chunk, problem = loadfile(path, "t")
  return chunk or error(problem, 0)
end

--- The globals and the lasting locals, by name.
---@return table
function M.variables()
  local found = {}
  for name, value in next, _G do
    found[name] = value
  end
  for name, cell in pairs(cells) do
    found[name] = cell()
  end
  return found
end

--- Shows results. What `io.write` gives back is none.
function M.show(...)
  local first, count = ..., select("#", ...)
  -- The commonest case, without the time that loading the rest takes.
  if count == 1 and type(first) ~= "table" and type(first) ~= "userdata" and not package.loaded["tshell.display"] then
    print(first)
  elseif count > 1 or count == 1 and first ~= io.stdout and first ~= io.stderr then
    require("tshell.display").show("execute_result", ...)
  end
end

--- Calls `f`, reports any failure, and gives an exit status.
---@param prefix string
---@param f function
---@return integer
function M.attempt(prefix, f, ...)
  local outcome, trace = host.guard(f, ...)
  return outcome == "ok" and 0 or require("tshell.shell.errors").report(prefix, outcome, trace)
end

return M
