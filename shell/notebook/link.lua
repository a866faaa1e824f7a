-- Messages between a notebook's runner and its evaluator, as lines of JSON.
local host = require("tshell.shell.host")
local json = require("tshell.base.json")

local Link = {}
Link.__index = Link

function Link:send(message)
  host.send(self.descriptor, json.encode(message) .. "\n")
end

--- A message that has come whole, or nil. After the last, the link is `closed`.
function Link:receive()
  while not self.closed and not self.rest:find("\n", 1, true) do
    local piece = host.receive(self.descriptor)
    if piece == "" then
      return nil
    end
    self[#self + 1], self.rest, self.closed = self.rest, piece or "", not piece
  end
  local stop = self.rest:find("\n", 1, true)
  local line = stop and table.concat(self) .. self.rest:sub(1, stop)
  for i = stop and #self or 0, 1, -1 do
    self[i] = nil
  end
  self.rest = stop and self.rest:sub(stop + 1) or self.rest
  return line and json.decode(line, "a message")
end

--- Waits for one.
function Link:next()
  local message = self:receive()
  while not message and not self.closed do
    host.wait_for(-1, self.descriptor)
    message = self:receive()
  end
  return message
end

return function(descriptor)
  return setmetatable({ descriptor = descriptor, rest = "" }, Link)
end
