-- Compiles and runs entries. Top-level locals last from one entry to the next.
local host = require("tshell.shell.host")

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
local function compile(code, name)
  local used = words_of(code, function(word)
    return cells[word]
  end)
  local declared = #used > 0 and "local " .. table.concat(used, ",") or ""
  local outer = load(declared .. " return function(...) " .. code .. "\nend", "=" .. name, "t")
  local entry = outer and outer()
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
  local resumed, problem = coroutine.resume(thread, function(closures)
    keep_locals(closures)
    table.insert(suspended, thread)
    coroutine.yield()
  end)
  if not resumed then
    coroutine.close(thread)
    error(problem, 0)
  end
end

-- Adds a last statement that hands over a closure for every word that may be a new local.
local function compile_block(code, name)
  local fields = code:find("local") and words_of(code, is_name) or {}
  for i, word in ipairs(fields) do
    fields[i] = ("%s = function() return %s end"):format(word, word)
  end
  local entry = #fields > 0 and compile(code .. "\n;(...){" .. table.concat(fields, ",") .. "}", name)
  if not entry then
    return compile(code, name)
  end
  return function()
    if code:find("<%s*close%s*>") then
      return run_suspended(entry)
    end
    return entry(keep_locals)
  end
end

local function plain_text(code)
  return (code:gsub("^\239\187\191", ""))
end

--- Whether more lines could make the code compile.
---@param code string
---@return boolean
function M.is_unfinished(code)
  local _, as_expression = load("return " .. plain_text(code), "", "t")
  local _, as_block = load(plain_text(code), "", "t")
  return as_expression ~= nil and as_block ~= nil
    and (as_expression:find("<eof>$") or as_block:find("<eof>$")) ~= nil
end

--- Runs an expression or a block, once, and gives its values.
---@param code string
---@param name string what errors call it
---@return any ...
function M.run(code, name)
  code = plain_text(code)
  if load("return " .. code, "", "t") then
    return compile("return " .. code, name)()
  end
  local block, problem = load(code, "=" .. name, "t")
  if not block then
    -- Unless it plainly is no expression, the complaint about it as one is the more useful.
    local _, as_expression = load("return " .. code, "=" .. name, "t")
    local meant_block = as_expression:find("<eof>'? expected") or not problem:find("syntax error")
    error(meant_block and problem or as_expression, 0)
  end
  return compile_block(code, name)()
end

--- A script as a function; nil is standard input.
---@param path? string
---@return function
function M.load_file(path)
  local chunk, problem = loadfile(path, "t")
  return chunk or error(problem, 0)
end

--- The globals and the lasting locals, by name.
---@return table
function M.variables()
  local found = {}
  for name, value in pairs(_G) do
    found[name] = value
  end
  for name, cell in pairs(cells) do
    found[name] = cell()
  end
  return found
end

--- Whether dtypes and shapes are shown with small tensors, as they are on a terminal.
M.headings = false

--- Prints results.
function M.show(...)
  local shown, separator = table.pack(...), "\t"
  for i = 1, shown.n do
    local value = shown[i]
    local is_object = type(value) == "table" or type(value) == "userdata"
    shown[i] = is_object and require("tshell.format.value").show(value, M.headings) or tostring(value)
    separator = shown[i]:find("\n") and "\n" or separator
  end
  if shown.n > 0 then
    print(table.concat(shown, separator))
  end
end

--- Writes what `host.guard` caught, and gives the exit status that goes with it.
---@param prefix string
---@param outcome "error"|"interrupted"
---@param trace any
---@return integer
function M.report(prefix, outcome, trace)
  local rank, ranks = require("tshell.core").rank()
  prefix = ranks > 1 and prefix:gsub(": $", (", rank %d: "):format(rank)) or prefix
  io.stdout:flush()
  if outcome == "interrupted" then
    io.stderr:write(host.is_terminal(2) and "\r" or "", prefix, "interrupted\n")
    return 130
  end
  trace = type(trace) == "table" and trace or { error = trace }
  local _, message = pcall(require("tshell.format.value").show, trace.error)
  -- In one piece, since ranks share the stream.
  io.stderr:write(prefix .. tostring(message):gsub("^stdin:1: ", ""):gsub("^%-e:1: ", "") .. "\n")
  for _, frame in ipairs(#trace > 1 and trace or {}) do
    io.stderr:write("  at ", frame, "\n")
  end
  return 1
end

--- Calls `f`, reports any failure, and gives an exit status.
---@param prefix string
---@param f function
---@return integer
function M.attempt(prefix, f, ...)
  local outcome, trace = host.guard(f, ...)
  return outcome == "ok" and 0 or M.report(prefix, outcome, trace)
end

return M
