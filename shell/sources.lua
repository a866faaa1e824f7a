-- The user's code, by the short names that Lua's messages give it.
local M = {}

local known = {}

--- `chunk` is a name as `load` takes it. Without `code`, it names a file.
---@param chunk string
---@param code? string
function M.add(chunk, code)
  local short = debug.getinfo(load("", chunk), "S").short_src
  known[short], M.latest = { name = chunk:sub(2), code = code }, chunk:find("^=") and code and short
end

---@param short string
---@return boolean
function M.knows(short)
  return known[short] ~= nil or short:find("%.lua$") ~= nil
end

---@param short string
---@return string
function M.name(short)
  return known[short] and known[short].name or short
end

local function read(path)
  local file <close> = require("tshell.core").file_kind(path) == "file" and io.open(path) or nil
  return file and file:read("a")
end

local function lines_of(short)
  local code = known[short] and known[short].code
  if not code then
    code = short ~= "stdin" and read(M.name(short)) or ""
  end
  local lines = {}
  for line in code:gsub("%s+$", ""):gmatch("[^\n]*") do
    table.insert(lines, line)
  end
  return lines
end

---@param short string
---@param number integer
---@return string?
function M.line(short, number)
  local line = lines_of(short)[number]
  return line and line:find("%S") and line or nil
end

--- The lines of a function, with the comments right above it.
---@param short string
---@param first integer
---@param last integer
---@return string[]
function M.definition(short, first, last)
  local lines, kept = lines_of(short), {}
  while lines[first - 1] and lines[first - 1]:find("^%s*%-%-") do
    first = first - 1
  end
  for number = math.max(first, 1), math.min(last, #lines) do
    table.insert(kept, (lines[number]:gsub("\r$", "")))
  end
  return kept
end

return M
