-- Gives a function that sets up the globals which the user's code starts with.
local ts = require("tshell")

-- As unset globals these would be nil, and `{keepdims = True}` an empty table.
local PYTHONS = { True = "true", False = "false", None = "nil, or ts.newaxis in an index" }

local function unset_global(_, name)
  if PYTHONS[name] then
    error(("%s is Python's: write %s"):format(name, PYTHONS[name]), 2)
  end
end

return function()
  _G.ts = ts
  setmetatable(_G, { __index = unset_global })
  function _G.help(...)
    ts.help(...)
  end
end
