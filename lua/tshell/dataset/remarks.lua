-- Notices about what a save has written, such as what its format could not hold. They wait until the save has
-- succeeded, since they would be untrue of one that fails.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

-- Those of the innermost save that is going on, if any.
local waiting

local Remarks = {}
Remarks.__index = Remarks

function Remarks:show()
  for _, message in ipairs(self) do
    core.notice(message)
  end
end

function Remarks:__close()
  waiting = self.outer
end

--- Until the result is closed, remarks wait there for its `show`.
---@return table
function M.collect()
  waiting = setmetatable({ outer = waiting }, Remarks)
  return waiting
end

---@param message string
function M.add(message)
  if waiting then
    table.insert(waiting, text.printable(message))
  else
    core.notice(text.printable(message))
  end
end

return M
