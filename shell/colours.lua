-- The colours of what is being typed: for each byte, the digit of one of the terminal's eight colours, or 9 for
-- none. They are the terminal's own, so they suit a light background as well as a dark one.
local commands = require("tshell.shell.commands")
local tokens = require("tshell.shell.tokens")

local GREEN, YELLOW, BLUE, MAGENTA, CYAN, PLAIN = "2", "3", "4", "5", "6", "9"

local OF_KIND = { keyword = MAGENTA, string = GREEN, ["open string"] = GREEN, number = CYAN, comment = YELLOW }
local CONSTANTS = { ["true"] = true, ["false"] = true, ["nil"] = true }

local function of_lua(code)
  local runs = {}
  for token, kind, at in tokens.each(code) do
    local colour = OF_KIND[kind] or PLAIN
    if CONSTANTS[token] then
      colour = CYAN
    elseif kind == "name" and code:find("^[({\"']", at + #token) then
      colour = BLUE
    end
    table.insert(runs, colour:rep(#token))
  end
  return table.concat(runs)
end

---@param line string
---@return string
return function(line)
  if not commands.is_command(line) or line:find("\n") then
    return of_lua(line)
  end
  local command, rest = line:match("^(%s*[.?!]?%a*)(.*)")
  if command:find("%.time$") then
    return MAGENTA:rep(#command) .. of_lua(rest)
  elseif not command:find("%.") then
    command = line:match("^%s*[?!]*")
  end
  return MAGENTA:rep(#command) .. PLAIN:rep(#line - #command)
end
