-- Child processes that read for this one, and send it what they find.
local array = require("tshell.io.array")
local core = require("tshell.core")
local parcel = require("tshell.stream.parcel")

local M = {}

local Workers = {}
Workers.__index = Workers

local function channel_of(worker)
  return function(x)
    return core.worker_pass(worker, x) or error("the other process has gone", 0)
  end
end

--- Whether a worker's next value came, and the value. If not, the caller does that work itself.
---@param number integer
---@return boolean
---@return any
function Workers:receive(number)
  if not self[number] then
    return false
  end
  return pcall(parcel.receive, channel_of(self[number]))
end

function Workers:__close()
  for number, worker in ipairs(self) do
    self[number] = worker and core.close(worker) and false or false
  end
end

--- Runs work(number, send) in each of `count` children, which end when the result is closed.
---@param count integer
---@param work fun(number: integer, send: function)
---@return table
function M.start(count, work)
  local workers = setmetatable({}, Workers)
  if count > 0 then
    collectgarbage() -- else a child would finalise what is the parent's
  end
  for number = 1, count do
    workers[number] = core.worker_start(function(own)
      array.in_reader = true
      work(number, function(value)
        parcel.send(parcel.pack(value), channel_of(own))
      end)
    end) or false
  end
  return workers
end

return M
