-- Cuts lines that came at once, as from a paste, into the entries that typing them would have made.
local commands = require("tshell.shell.commands")
local evaluator = require("tshell.shell.evaluator")

local function is_open(entry)
  return not commands.is_command(entry) and evaluator.awaits_typing(entry)
end

local function is_remark(line)
  return not line:find("%S") or line:find("^%s*%-%-") and not line:find("^%s*%-%-%[=*%[")
end

local function indentation(text)
  return #text:match("^[ \t]*")
end

-- Scripts break long expressions before an operator or a method, as in "x\n  :sum()". Typed, the second line
-- would be a mistake; or where it starts with `-` or `.`, only its indentation tells.
local function carries_on(entry, line)
  if commands.is_command(entry) then
    return false
  end
  local stands_alone = commands.is_command(line) or evaluator.compiles(line) or evaluator.is_unfinished(line)
  local hangs = indentation(line) > indentation(entry) and line:find("^%s*[-.]")
  local joined = entry .. "\n" .. line
  return (hangs or not stands_alone) and (evaluator.compiles(joined) or evaluator.is_unfinished(joined))
end

--- The entries, and whether the last awaits more lines. Comments between entries are left out.
---@param block string
---@return string[]
---@return boolean
return function(block)
  local entries, remarks, awaits = {}, "", false
  for line in block:gsub("\r\n?", "\n"):gmatch("[^\n]*") do
    local last = #entries
    if not awaits and is_remark(line) then
      remarks = remarks .. line .. "\n"
    else
      if awaits or last > 0 and carries_on(entries[last], line) then
        entries[last] = entries[last] .. "\n" .. remarks .. line
      else
        entries[last + 1] = line
      end
      remarks, awaits = "", is_open(entries[#entries])
    end
  end
  return entries, awaits
end
