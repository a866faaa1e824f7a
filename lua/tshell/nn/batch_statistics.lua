-- What a batch norm does in training, be it a layer or a node of a model.
local common = require("tshell.nn.common")
local core = require("tshell.core")

local M = {}

local open_exports = 0

local Export = {}

function Export.__close()
  open_exports = open_exports - 1
end

--- Until the result is closed, a function is being made into a model, and its calls must move no statistics.
---@return table
function M.during_export()
  open_exports = open_exports + 1
  return setmetatable({}, Export)
end

--- Why it cannot train on a batch; or nil.
---@param x Tensor
---@param channels integer
---@return string?
function M.objection(x, channels)
  if x.ndim < 2 or x.shape[1] ~= channels then
    return ("it takes (batch, %d, ...), not %s"):format(channels, x.shape)
  elseif x.size // channels < 2 then
    return ("in training it needs more than one value for each channel, not %s: try drop_last"):format(x.shape)
  elseif open_exports > 0 and not common.is_differentiated() then
    return "a model that is made of it in training mode would never use its running statistics: call :eval() first"
  end
  return nil
end

--- Gives the mean and the variance of each channel, and moves the running ones towards them, in place.
---@param x Tensor
---@param running_mean Tensor
---@param running_variance Tensor
---@param momentum number the batch's share
---@return Tensor
---@return Tensor
function M.follow(x, running_mean, running_variance, momentum)
  local axes, count = { 0 }, x.size // x.shape[1]
  for axis = 2, x.ndim - 1 do
    table.insert(axes, axis)
  end
  local mean, variance = core.mean(x, axes), core.variance(x, axes)
  local _ <close> = core.untraced()
  running_mean:multiply_(1 - momentum):add_(mean * momentum)
  running_variance:multiply_(1 - momentum):add_(variance * (momentum * count / (count - 1)))
  return mean, variance
end

return M
