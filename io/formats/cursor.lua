-- Reading a blob from front to back in small pieces, for headers whose length is not known beforehand.
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")

local M = {}

local FIRST_WINDOW, LARGEST_WINDOW = 1 << 14, 1 << 22

local Cursor = {}
Cursor.__index = Cursor

--- `at` is the offset of the next byte.
---@param blob userdata
---@return table
function M.new(blob)
  return setmetatable({ blob = blob, size = core.blob_size(blob), at = 0, window = "", window_at = 0 }, Cursor)
end

--- Raises unless so many more bytes are there. A count that overflowed is negative.
---@param count number
function Cursor:require(count)
  if count < 0 or count > self.size - self.at then
    elements.require_size(self.size, self.at + (count < 0 and 2.0 ^ 63 or count + 0.0))
  end
end

-- Makes the window hold the next bytes, and gives their place in it.
local function reach(self, count)
  local place = self.at - self.window_at + 1
  if place < 1 or count < 0 or count > #self.window - place + 1 then
    self:require(count)
    local ahead = math.min(math.max(2 * #self.window, FIRST_WINDOW), LARGEST_WINDOW, self.size - self.at)
    self.window = core.blob_read(self.blob, self.at, math.max(count, ahead))
    self.window_at = self.at
    place = 1
  end
  self.at = self.at + count
  return place
end

---@param count integer
---@return string
function Cursor:take(count)
  local place = reach(self, count)
  return self.window:sub(place, place + count - 1)
end

--- One number, in a format of `string.unpack` that takes so many bytes.
---@param format string
---@param width integer
---@return number
function Cursor:number(format, width)
  local place = reach(self, width)
  return (string.unpack(format, self.window, place))
end

--- The values of a format whose length is not known; or nil, if they reach past what has been read so far.
---@param format string
---@return any[]?
function Cursor:take_if_at_hand(format)
  local results = { pcall(string.unpack, format, self.window, self.at - self.window_at + 1) }
  if not table.remove(results, 1) then
    return nil
  end
  self.at = self.window_at + table.remove(results) - 1
  return results
end

return M
