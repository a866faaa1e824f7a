-- Layers without state, with PyTorch's names and layouts.
local batch_statistics = require("tshell.nn.batch_statistics")
local common = require("tshell.nn.common")
local core = require("tshell.core")
local registry = require("tshell.base.registry")
local text = require("tshell.base.text")
local ts = require("tshell")

---@class ts.nn
local M = {}

--- A fully connected layer, which computes `x:matmul(weight.T) + bias`.
---@param in_features integer
---@param out_features integer
---@param options? table `bias`, false for none
---@usage ts.nn.Linear(4, 3)(ts.ones({2, 4})).shape --> (2, 3)
M.Linear = common.class("Linear")

function M.Linear:init(in_features, out_features, options)
  common.require_sizes(self, in_features, out_features)
  self.weight = common.uniform({ out_features, in_features }, in_features)
  self.bias = text.check_options(options, { "bias" }).bias ~= false and common.uniform({ out_features }, in_features)
    or nil
end

function M.Linear:forward(x)
  local weight = self.weight
  x = common.input(self, x, weight, { axis = -1, length = weight.shape[1], names = "..., %d" })
  return common.linear(x, weight, self.bias)
end

--- A layer that looks up integer ids, such as tokens, as rows of its `weight`.
---@param count integer
---@param width integer
---@param options? table `padding_idx`, an id whose row starts as zeros, and gets no gradient
---@usage ts.nn.Embedding(10, 3)({{1, 9}}).shape --> (1, 2, 3)
M.Embedding = common.class("Embedding", nil, "padding_idx")

function M.Embedding:init(count, width, options)
  local padding_id = text.check_options(options, { "padding_idx" }).padding_idx
  common.require_sizes(self, count, width)
  self.weight = ts.randn({ count, width })
  if padding_id then
    self.weight[padding_id] = 0
    self.padding_idx = padding_id % count
  end
end

-- The check is no part of what an export records.
local function refuse_negative(layer, ids)
  local _ <close> = core.untraced()
  local may_be_negative = (core.known_bounds(ids) or -1) < 0
  if ids.size > 0 and may_be_negative and ids.device ~= "meta" and ids:min() < 0 then
    common.fail(layer, "the id %s is negative", ids:min())
  end
end

-- To a gradient and to an export, this copy is a constant.
local function padding_row(layer)
  local _ <close> = core.untraced()
  return core.copy(layer.weight[layer.padding_idx])
end

function M.Embedding:forward(ids)
  ids = core.is_tensor(ids) and ids or core.tensor(ids, nil, "cpu")
  refuse_negative(self, ids)
  ids = ids:to(self.weight.device)
  local rows = core.take(self.weight, ids, 0)
  if self.padding_idx and core.is_tracing() then
    return ts.where(core.expand_dims(ids, -1):equal(self.padding_idx), padding_row(self), rows)
  end
  return rows
end

local function init_norm(layer, shape, options, eps)
  shape = type(shape) == "table" and shape or { shape }
  common.require_sizes(layer, shape[1], table.unpack(shape, 2))
  layer.eps, layer.shape = options.eps or eps, core.tuple({ table.unpack(shape) })
  layer.weight = options.elementwise_affine ~= false and ts.ones(shape) or nil
end

-- Weights broadcast, or are absent, so the kernel would take other shapes too.
local function norm_input(layer, x)
  local like = layer.weight or {}
  x = core.is_tensor(x) and x or core.tensor(x, like.dtype, like.device)
  if x.ndim < #layer.shape or layer.shape ~= { table.unpack(x.shape:totable(), x.ndim - #layer.shape + 1) } then
    common.fail(layer, "it takes (..., %s), not %s", table.concat(layer.shape:totable(), ", "), x.shape)
  end
  return x
end

--- A layer that normalises the last axes to mean 0 and variance 1, multiplies by `weight`, and adds `bias`.
---@param shape integer|integer[] of those axes
---@param options? table `eps`, `elementwise_affine`, `bias`
---@usage ts.nn.LayerNorm(2, {eps = 0})({1.0, 3.0}) --> [-1.,  1.]
M.LayerNorm = common.class("LayerNorm", "eps", "shape")

function M.LayerNorm:init(shape, options)
  options = text.check_options(options, { "eps", "elementwise_affine", "bias" })
  if options.bias and options.elementwise_affine == false then
    common.fail(self, "bias has no effect with elementwise_affine = false")
  end
  init_norm(self, shape, options, 1e-5)
  self.bias = self.weight and options.bias ~= false and ts.zeros(self.shape) or nil
end

function M.LayerNorm:forward(x)
  return ts.layer_norm(norm_input(self, x), self.weight, self.bias, -#self.shape, self.eps)
end

--- A layer that divides by the root mean square over the last axes, and multiplies by `weight`.
---@param shape integer|integer[] of those axes
---@param options? table `eps`, as for `ts.rms_norm`; `elementwise_affine`
---@usage ts.nn.RMSNorm(2, {eps = 0})({2.0, -2.0}) --> [ 1., -1.]
M.RMSNorm = common.class("RMSNorm", "eps", "shape")

function M.RMSNorm:init(shape, options)
  init_norm(self, shape, text.check_options(options, { "eps", "elementwise_affine" }))
end

function M.RMSNorm:forward(x)
  return ts.rms_norm(norm_input(self, x), self.weight, nil, -#self.shape, self.eps)
end

--- A layer that normalises each channel of (batch, channels, ...) by its `running_mean` and `running_var`. In training
--- it uses the batch's own mean and variance, and updates the running ones.
---@param channels integer
---@param options? table `eps`, `affine`; `momentum`, the batch's share, 0.1 by default
---@usage ts.nn.BatchNorm(1, {eps = 0})({{5.0}})[0] --> [5.]
M.BatchNorm = common.class("BatchNorm", "eps momentum")

function M.BatchNorm:init(channels, options)
  options = text.check_options(options, { "eps", "affine", "momentum" })
  common.require_sizes(self, channels)
  if options.affine ~= false then
    self.weight = ts.ones(channels)
    self.bias = ts.zeros(channels)
  end
  self:register_buffer("running_mean", ts.zeros(channels))
  self:register_buffer("running_var", ts.ones(channels))
  self:register_buffer("num_batches_tracked", ts.zeros({}, "int64"))
  self.eps = options.eps
  self.momentum = common.share(self, "momentum", options.momentum or 0.1)
end

function M.BatchNorm:forward(x)
  x = core.is_tensor(x) and x or core.tensor(x, self.running_mean.dtype, self.running_mean.device)
  local momentum = common.share(self, "momentum", self.momentum)
  if not self.training then
    local y = ts.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, self.eps)
    if core.is_tracing() then
      registry.get("exporter of functions").note_batch_norm(momentum)
    end
    return y
  end
  local objection = batch_statistics.objection(x, #self.running_mean)
  if objection then
    common.fail(self, "%s", objection)
  end
  local mean, variance = batch_statistics.follow(x, self.running_mean, self.running_var, momentum)
  do
    local _ <close> = core.untraced()
    self.num_batches_tracked:add_(1)
  end
  return ts.batch_norm(x, mean, variance, self.weight, self.bias, self.eps)
end

--- A layer that, in training, sets each element to 0 with probability `p`, and scales the others up to keep the mean.
---@param p? number 0.5 by default
---@usage ts.nn.Dropout(1):train()(ts.ones(2)) --> [0., 0.]
M.Dropout = common.class("Dropout", "p")

function M.Dropout:init(p)
  self.p = common.share(self, "p", p or 0.5)
end

function M.Dropout:forward(x)
  x = core.is_tensor(x) and x or core.tensor(x)
  local p = common.share(self, "p", self.p)
  if p > 0 and not self.training and core.is_tracing() then
    return registry.get("exporter of functions").idle_dropout(x, p)
  elseif not self.training or p == 0 then
    return x
  elseif p == 1 then
    return x * 0
  end
  local is_kept = core.rand(x.shape, "float32", x.device):greater_equal(p)
  return ts.where(is_kept, x * (1 / (1 - p)), 0)
end

--- A layer that merges all axes after the first into one.
---@param options? table none
---@usage ts.nn.Flatten()(ts.ones({2, 3, 4})).shape --> (2, 12)
M.Flatten = common.class("Flatten")

function M.Flatten:init(options) -- luacheck: ignore 212 (its guard knows a method by `self`)
  text.check_options(options, {})
end

function M.Flatten:forward(x) -- luacheck: ignore 212
  x = core.is_tensor(x) and x or core.tensor(x)
  local width = 1
  for axis = 1, x.ndim - 1 do
    width = width * x.shape[axis]
  end
  return core.reshape(x, { #x, width })
end

return M
