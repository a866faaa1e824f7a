-- Files of the command line and of .open, as globals named after them.
local attempt = require("tshell.shell.attempt")
local evaluator = require("tshell.shell.evaluator")
local ts = require("tshell")

local M = { opened = {} }

local function global_name(path)
  local base = path:gsub("/+$", ""):match("[^/]*$")
  local stem = (base:match("(.+)%.") or base):gsub(utf8.len(base) and utf8.charpattern or ".", function(char)
    return char:match("^[A-Za-z0-9_]$") or "_"
  end)
  local taken = evaluator.variables()
  if load("local " .. stem) and taken[stem] == nil and stem ~= "_" and stem ~= "_ENV" then
    return stem
  end
  local name, number = "f_" .. stem, 1
  while taken[name] ~= nil do
    number = number + 1
    name = "f_" .. stem .. number
  end
  return name
end

---@param path string
---@param announce boolean
---@param place? integer its position in `files`; the next one by default
function M.open(path, announce, place)
  local value, name = ts.open(path), global_name(require("tshell.base.url").printable(path))
  place = place or #_G.files + 1
  _G[name], _G.files[place] = value, value
  -- A saved notebook opens all its files first, in the folder where the session began.
  local working_folder = require("tshell.base.working_folder")
  if working_folder.has_changed then
    path = working_folder.absolute(require("tshell.dataset.source").expand(path))
  end
  table.insert(M.opened, { name = name, path = path, place = place })
  if announce then
    print(("%s = %s"):format(name, require("tshell.show.value").brief(value)))
  end
end

--- At the prompt, a file that cannot be opened is reported, and the others are still opened.
---@param paths string[]
---@param at_prompt boolean
---@param announce? boolean
---@return integer status
function M.open_all(paths, at_prompt, announce)
  local status = 0
  for place, path in ipairs(paths) do
    if at_prompt then
      status = math.max(status, attempt("error: ", M.open, path, announce, place))
    else
      M.open(path, false)
    end
  end
  return status
end

return M
