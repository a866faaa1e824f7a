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

---@param short string
---@param number integer
---@return string?
function M.line(short, number)
  local code, at = known[short] and known[short].code, 0
  if not code then
    code = short ~= "stdin" and read(M.name(short)) or ""
  end
  for line in code:gsub("%s+$", ""):gmatch("[^\n]*") do
    at = at + 1
    if at == number and line:find("%S") then
      return line
    end
  end
end

return M
