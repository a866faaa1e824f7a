-- What the layers share.
local core = require("tshell.core")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")

local M = {}

--- Raises a message that starts with the layer's class.
---@param layer table
---@param format string
function M.fail(layer, format, ...)
  text.fail("%s: %s", tree.own(layer).name, format:format(...))
end

--- Raises unless each value is a positive integer.
---@param layer table
function M.require_sizes(layer, ...)
  for i = 1, select("#", ...) do
    local size = select(i, ...)
    if math.type(size) ~= "integer" or size < 1 then
      M.fail(layer, "its sizes must be positive integers, not %s", math.type(size) and size or core.type_phrase(size))
    end
  end
end

--- Raises unless the value lies between 0 and 1, and gives it.
---@param layer table
---@param name string
---@param value any
---@return number
function M.share(layer, name, value)
  if type(value) ~= "number" or not (value >= 0 and value <= 1) then
    M.fail(layer, "%s must be a number from 0 to 1, not %s", name, core.type_phrase(value))
  end
  return value
end

--- Whether a gradient may be asked of what runs now.
---@return boolean
function M.is_differentiated()
  return core.is_tracing() and require("tshell.grad.tape").open[1] ~= nil
end

--- A class of layers. The names of its settings are separated by spaces.
---@param name string
---@param changeable? string those that each call reads, and that may be assigned
---@param fixed? string those that shape its weights or its states
---@return table
function M.class(name, changeable, fixed)
  local class = require("tshell.nn.class").class(name)
  class.layer_settings = {}
  for setting in (changeable or ""):gmatch("%S+") do
    class.layer_settings[setting] = true
  end
  for setting in (fixed or ""):gmatch("%S+") do
    class.layer_settings[setting] = false
  end
  return class
end

--- Random weights of PyTorch's usual spread.
---@param shape integer[]
---@param fan_in number
---@return Tensor
function M.uniform(shape, fan_in)
  return ts.rand(shape):subtract_(0.5):multiply_(2 / math.sqrt(fan_in))
end

--- A tensor, where `like` is if it had to be made. Its axis `axis` must have that length.
---@param layer table
---@param x any
---@param like Tensor
---@param form table `axis`, `length`, perhaps `rank`, and the `names` of the axes
---@return Tensor
function M.input(layer, x, like, form)
  x = core.is_tensor(x) and x or core.tensor(x, like.dtype, like.device)
  if x.ndim ~= (form.rank or math.max(x.ndim, 1)) or x.shape[form.axis] ~= form.length then
    M.fail(layer, "it takes (%s), not %s", form.names:format(form.length), x.shape)
  end
  return x
end

--- A state, which the layer promises not to write to, with the batch axis of `x` in either mode.
---@param layer table
---@param name string
---@param x Tensor
---@return Tensor
function M.state(layer, name, x)
  local states = tree.own(layer).states
  local value, batch = states:peek(name), x.shape[0]
  if not core.is_tensor(value) then
    M.fail(layer, "its %s must be a tensor, not %s", name, core.type_phrase(value))
  elseif not states.batch then
    return core.broadcast_to(value, { batch, value.shape:unpack() })
  elseif value.shape[0] ~= batch then
    M.fail(layer, "its state has a batch of %d, and its input one of %d", value.shape[0], batch)
  end
  return value
end

local function affine(x, weight, bias)
  local y = core.matmul(x, weight.T)
  return bias and y:add_(bias) or y
end

local function is_plain_layer(x, weight, bias)
  local layout = require("tshell.grad.layout")
  local of_x, of_weight = layout.of(x), layout.of(weight)
  local is_plain = of_x.kind == "float" and of_x.dtype == of_weight.dtype and of_x.rank > 1 and of_weight.rank == 2
  local of_bias = bias and layout.of(bias)
  return is_plain and of_x.size > 0 and (not bias or of_bias.rank == 1 and of_bias.size == of_weight.shape[1])
end

---@param x Tensor
---@param weight Tensor (out, in)
---@param bias? Tensor
---@return Tensor
function M.linear(x, weight, bias)
  local tapes = core.is_tracing() and require("tshell.grad.tape")
  if tapes and tapes.is_alone() and is_plain_layer(x, weight, bias) then
    return tapes.as_one("linear", nil, affine, x, weight, bias or nil)
  end
  return affine(x, weight, bias)
end

return M
