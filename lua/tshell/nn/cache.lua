-- A key-value cache that grows in place.
--
-- The cache is a view of the start of a longer buffer. Appending writes past the view, which changes
-- nothing that an older view shows, so a call that fails needs no undoing.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

local LEAST_ROOM = 16

-- For the newest view of each buffer, that buffer. Any other tensor is copied when it is appended to.
local buffers = setmetatable({}, { __mode = "k" })

local function between(first, past)
  return ("..., %d:%d, :"):format(first, past)
end

--- `past` and then `new`, along their last axis but one.
---@param past Tensor
---@param new Tensor
---@return Tensor
function M.append(past, new)
  if core.is_tracing() then -- a tracer needs the meaning, and not the buffer
    return ts.concat({ past, new }, -2)
  end
  local held, buffer = past.shape[-2], buffers[past]
  local length = held + new.shape[-2]
  if not buffer or buffer.shape[-2] < length then
    local shape = new.shape:totable()
    shape[#shape - 1] = math.max(length + length // 2, LEAST_ROOM)
    buffer = ts.zeros(shape, { dtype = new.dtype, device = new.device })
    buffer[between(0, held)] = past
  end
  buffers[past] = nil
  buffer[between(held, length)] = new
  local grown = buffer[between(0, length)]
  buffers[grown] = buffer
  return grown
end

return M
