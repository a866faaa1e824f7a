-- Gradients that are zero but for some places, as functions that add to a buffer: see `add_piece` in backward.lua.
local core = require("tshell.core")
local op = require("tshell.tensor.common").op

local M = {}

local function end_text(position)
  if position == core.OPEN_END then
    return ""
  end
  return position
end

--- A slice as an index has it.
---@param slice table `start`, `stop` and `step`, as a tracer gets them
---@return string
function M.slice_text(slice)
  return ("%s:%s:%d"):format(end_text(slice.start), end_text(slice.stop), slice.step)
end

--- `g` belongs at `buffer[key]`, which is a view.
---@param key any
---@param g Tensor
---@return function
function M.in_view(key, g)
  return function(buffer, is_zero)
    if is_zero then
      buffer[key] = g
    else
      op.add_(core.index(buffer, key), g)
    end
  end
end

--- `g` belongs where `take_along_axis(buffer, indices, axis)` reads.
---@param indices Tensor
---@param axis integer
---@param g Tensor
---@return function
function M.along_axis(indices, axis, g)
  return function(buffer)
    core.put_along_axis(buffer, indices, g, axis, "add")
  end
end

--- `g` belongs where `take(buffer, indices, axis)` reads.
---@param indices Tensor
---@param axis integer counted from the front
---@param g Tensor
---@return function
function M.taken(indices, axis, g)
  return function(buffer)
    local shape, ones = buffer.shape:totable(), {}
    for i = 1, #shape do
      ones[i] = 1
    end
    shape[axis + 1] = indices.size
    ones[axis + 1] = indices.size
    core.put_along_axis(buffer, core.reshape(indices, ones), core.reshape(g, shape), axis, "add")
  end
end

--- The whole gradient that a piece stands for.
---@param piece function
---@param shape integer[]
---@param like Tensor
---@return Tensor
function M.whole(piece, shape, like)
  local buffer = core.zeros(shape, like.dtype, like.device)
  piece(buffer, true)
  return buffer
end

return M
