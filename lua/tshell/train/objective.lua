-- The loss of a module or a model on one batch, and its gradient.
local core = require("tshell.core")
local dist = require("tshell.jobs.dist")
local is_model = require("tshell.onnx.private").is_model
local kinds = require("tshell.base.kinds")
local samples = require("tshell.train.samples")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")

local Objective = {}
Objective.__index = Objective

-- `cross_entropy` takes the softmax itself. Twice, it would hardly learn.
local function output_of(m, given, loss)
  if given then
    return given
  end
  local name = m.outputs[1].name
  local producer = m:producer_of(name)
  while producer and (producer.op == "Cast" or producer.op == "Identity") do
    producer = m:producer_of(producer.inputs[1])
  end
  if loss == ts.cross_entropy and producer and producer.op == "Softmax" then
    core.notice(text.printable(("'%s' is a softmax, so the loss is taken of '%s'"):format(name, producer.inputs[1])))
    return producer.inputs[1]
  end
  return name
end

local function fixed_batch(m)
  local shape = m.inputs[1] and m.inputs[1].shape
  return shape and #shape > 0 and math.type(shape[0]) == "integer" and shape[0] or nil
end

local function by_name(m, inputs)
  local list = kinds.is_plain(inputs) and inputs or { inputs }
  if not list[1] then
    return inputs
  elseif #list ~= #m.inputs then
    text.fail("%s takes %s: give inputs as a table of name = data", m.path, text.count(#m.inputs, "input"))
  end
  local named = {}
  for i, port in ipairs(m.inputs) do
    named[port.name] = list[i]
  end
  return named
end

function Objective:predict(inputs)
  if is_model(self.net) then
    return self.net:run(by_name(self.net, inputs), { outputs = { self.output } })[self.output]
  elseif kinds.is_plain(inputs) and inputs[1] then
    return (self.net(table.unpack(inputs)))
  end
  return (self.net(inputs))
end

-- This rank's share of a batch, in pieces that the net takes at once. Each has its `count` of samples.
function Objective:pieces(columns, count, is_for_loss)
  local first = count * dist.rank() // dist.size()
  local past = count * (dist.rank() + 1) // dist.size()
  local pieces = {}
  for start = first, past - 1, self.micro_batch or count do
    local stop = math.min(start + (self.micro_batch or count), past)
    local piece = samples.map(columns, function(column)
      local is_labels = rawequal(column, columns.targets) and column.dtype:find("int")
      if stop - start < count then
        column = core.slice(column, 0, start, stop)
      end
      if is_for_loss and self.takes_host_labels and is_labels then
        return column
      end
      return core.to(column, self.device)
    end)
    if self.transform then
      piece.inputs = self.transform(piece.inputs, self.net.training)
      if piece.inputs == nil then
        text.fail("transform must return the inputs, and gave nothing")
      end
    end
    piece.count = stop - start
    table.insert(pieces, piece)
  end
  return pieces
end

local function sum_over_ranks(value)
  if dist.size() > 1 then
    return dist.allreduce(value)
  end
  return value
end

--- The mean loss of a batch, and its gradients, over all ranks.
---@param columns table
---@param count integer
---@return number
---@return table
function Objective:gradients(columns, count)
  local total, sums = 0.0, {}
  for _, piece in ipairs(self:pieces(columns, count, true)) do
    local loss, gradients = self.differentiate(self.net, piece)
    total = total + loss * (piece.count / count)
    for name, g in pairs(gradients) do
      if piece.count < count then
        g:multiply_(piece.count / count)
      end
      sums[name] = sums[name] and sums[name]:add_(g) or g
    end
  end
  for _, entry in ipairs(dist.size() > 1 and tree.trainable(self.net) or {}) do
    sums[entry.path] = dist.allreduce(sums[entry.path] or ts.zeros_like(entry.value))
  end
  return sum_over_ranks(total), sums
end

local function as_number(name, value)
  if core.is_tensor(value) and value.size == 1 then
    return value:item()
  elseif type(value) ~= "number" then
    text.fail("%s must give one number for a batch, not %s", name, core.type_phrase(value))
  end
  return value
end

--- The mean of each measure over all samples.
---@param data table see samples.lua
---@param batch integer
---@param measures table<string, function>
---@return table<string, number>
function Objective:measure(data, batch, measures)
  local means = {}
  data:each_batch(batch, nil, 0, function(columns, count)
    for _, piece in ipairs(self:pieces(columns, count)) do
      local output = self:predict(piece.inputs)
      for name, measure in pairs(measures) do
        means[name] = (means[name] or 0.0) + as_number(name, measure(output, piece.targets)) * piece.count
      end
    end
  end)
  for _, name in ipairs(text.sorted_keys(measures)) do
    means[name] = sum_over_ranks(means[name] or 0.0) / data.count
  end
  return means
end

---@param net table
---@param options table those of ts.fit
---@return table
return function(net, options)
  local self = setmetatable({ net = net, transform = options.transform, micro_batch = options.micro_batch }, Objective)
  local first = tree.trainable(net)[1]
  if not first and tree.learnable(net)[1] then
    text.fail("there is nothing to train, since all parameters are frozen")
  elseif not first then
    text.fail("there is nothing to train: it has no weights of floats. Train a model before it is quantised")
  end
  self.device = first.value.device
  -- The range of labels is checked at each step, for which the host would have to wait for a card.
  self.takes_host_labels = options.loss == ts.cross_entropy
  if is_model(net) then
    self.output = output_of(net, options.output, options.loss)
    self.micro_batch = self.micro_batch or fixed_batch(net)
  elseif options.output then
    text.fail("output names a value of a model, and has no effect on a module")
  end
  self.differentiate = ts.value_and_grad(function(_, piece)
    return (options.loss(self:predict(piece.inputs), piece.targets))
  end)
  return self
end
