-- How far a job has come, and where its time goes.
local core = require("tshell.core")

local SHARES, TERMINAL_SECONDS, LOG_SECONDS = { "reading", "computing", "writing" }, 0.2, 10

local Progress = {}
Progress.__index = Progress

--- Charges the time since the last call to one of the shares.
function Progress:charge(share)
  local now = core.now()
  self[share], self.last = (self[share] or 0) + now - self.last, now
end

function Progress:line()
  local spent, parts = self.last - self.start, {}
  for i, share in ipairs(SHARES) do
    parts[i] = ("%s %.0f%%"):format(share, spent > 0 and 100 * (self[share] or 0) / spent or 0)
  end
  local left = self.done > 0
    and self.done < self.total
    and (", %.0f s left"):format(spent * (self.total / self.done - 1))
  return ("%d of %d in %.1f s%s: %s"):format(self.done, self.total, spent, left or "", table.concat(parts, ", "))
end

function Progress:show(ending)
  self.shown_at = self.last
  if self.on_terminal then
    io.stderr:write("\r\27[K", self:line(), ending)
  else
    io.stderr:write(self:line(), "\n")
  end
end

function Progress:advance(rows)
  self.done = self.done + rows
  if self.shows and self.last - self.shown_at >= (self.on_terminal and TERMINAL_SECONDS or LOG_SECONDS) then
    self:show("")
  end
end

function Progress:__close()
  return self.shows and self:show("\n")
end

--- Unless it is asked for or refused, it shows on a terminal, for rank 0.
---@param total integer rows
---@param shows? boolean
---@return table
return function(total, shows)
  local now, on_terminal = core.now(), core.is_terminal(2)
  local self = { total = total, done = 0, start = now, last = now, shown_at = now, on_terminal = on_terminal }
  self.shows = shows or shows == nil and on_terminal and core.rank() == 0
  return setmetatable(self, Progress)
end
