-- What is known of the values of one graph, while its gradient is written: see control.lua.
--
-- A value's `kind` says what it depends on. It is `reached` if it depends on one of those that the gradient is taken
-- for, and `ragged` if its shape depends on the values of inputs.
--
-- To export the gradient of a subgraph, one needs its values at many sizes, whether or not a run would enter it. So a
-- scope has `flat`, a list of nodes that makes all its values from the model's inputs: those of the scopes around it,
-- then some that give the subgraph's inputs as they are in a first round, and then its own.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = { CONSTANT = 0, OF_SIZES = 1, OF_VALUES = 2 }

local MEASURING = text.set_of("Shape Size")

-- The first input whose values decide the shape of the result. Those after it do too.
local SHAPED_FROM = {
  Compress = 2, ConstantOfShape = 1, Expand = 2, NonMaxSuppression = 1, NonZero = 1, OneHot = 2, Pad = 2, Range = 1,
  Reshape = 2, Resize = 2, Slice = 2, Split = 2, Squeeze = 2, Tile = 2, TopK = 2, Unique = 1, Unsqueeze = 2,
}

local Scope = {}
Scope.__index = Scope

local function inheriting(outer)
  return setmetatable({}, { __index = outer })
end

local function new_scope(job, graph, outer)
  local self = { job = job, graph = graph, opened = {}, guards = {}, gradients = {}, surveyed = {} }
  self.flat = table.move(outer.flat, 1, #outer.flat, 1, {})
  for _, field in ipairs({ "kinds", "reached", "ragged", "makers" }) do
    self[field] = inheriting(outer[field])
  end
  return setmetatable(self, Scope)
end

--- The scope of the model's own graph, which holds all weights. The job has the `root` of the gradient model, the
--- `path` for messages, and its `ports`, each with a `name`, a sample `tensor` and the `symbols` of its free axes.
---@param job table
---@return table
function M.outermost(job)
  local self = new_scope(job, job.root, { flat = {} })
  for _, port in ipairs(job.ports) do
    self.kinds[port.name] = M.OF_VALUES
  end
  return self
end

--- The scope of a copy of a subgraph of one of this one's nodes.
function Scope:inner(body)
  return new_scope(self.job, body:copy(self.graph), self)
end

function Scope:kind(name)
  return self.kinds[name] or M.CONSTANT
end

--- Makes a value one that the gradient is taken for.
function Scope:reach(name)
  self.reached[name] = true
  self.kinds[name] = M.OF_VALUES
end

function Scope:is_reached(node)
  for place, name in ipairs(MEASURING[node.op] and {} or builder.reads(node)) do
    if self.reached[name] and not (node.op == "CastLike" and place == 2) then
      return true
    end
  end
  return false
end

function Scope:makes_ragged(node)
  for place, name in ipairs(builder.reads(node)) do
    local decides_shape = place >= (SHAPED_FROM[node.op] or math.huge) and self:kind(name) == M.OF_VALUES
    if self.ragged[name] or decides_shape then
      return true
    end
  end
  return false
end

function Scope:kind_of_results(node)
  local kind = M.CONSTANT
  for _, name in ipairs(builder.reads(node)) do
    kind = math.max(kind, self:kind(name))
  end
  if not MEASURING[node.op] or self.ragged[node.inputs[1]] then
    return kind
  end
  return math.min(kind, self.job.has_free_sizes and M.OF_SIZES or M.CONSTANT)
end

--- Notes the next node of the graph. `sampled` takes its place in `flat`.
function Scope:admit(node, sampled)
  local kind, is_reached, is_ragged = self:kind_of_results(node), self:is_reached(node), self:makes_ragged(node)
  if self.opened[node] then
    kind = M.OF_VALUES
  end
  for _, name in ipairs(node.outputs) do
    if name ~= "" then
      self.kinds[name] = math.max(kind, self:kind(name))
      self.reached[name] = self.reached[name] or is_reached
      self.ragged[name] = is_ragged
      self.makers[name] = node
    end
  end
  table.insert(self.graph.nodes, node)
  table.insert(self.surveyed, node)
  table.insert(self.flat, sampled or node)
end

--- A node that gives a value in `flat` alone.
function Scope:stand_in(name, op, inputs, attributes)
  local node = { name = name, op = op, domain = "", inputs = inputs, outputs = { name }, attributes = attributes or {} }
  table.insert(self.flat, node)
end

--- A model of those of some nodes that the outputs need.
function Scope:model_of(nodes, inputs, outputs)
  local root, graph = self.job.root, builder.new()
  graph.opsets = root.opsets
  graph.origin = root.origin
  graph.nodes = table.move(nodes, 1, #nodes, 1, {})
  for name, weight in pairs(root.weights) do
    graph.weights[name] = weight
  end
  for _, name in ipairs(inputs) do
    graph.weights[graph:input(name)] = nil
  end
  for _, name in ipairs(outputs) do
    graph:output(name)
  end
  graph:prune()
  return graph:model(self.job.path)
end

--- A function from a tensor for each port of the job to the values in some lists of names, by name.
function Scope:sampler(...)
  local ports, inputs = self.job.ports, {}
  for i, port in ipairs(ports) do
    inputs[i] = port.name
  end
  local wanted = {}
  for _, names in ipairs({ ... }) do
    for _, name in ipairs(names) do
      wanted[name] = true
    end
  end
  local m = self:model_of(self.flat, inputs, text.sorted_keys(wanted))
  return function(tensors)
    local fed = {}
    for i, name in ipairs(inputs) do
      fed[name] = tensors and tensors[i] or ports[i].tensor
    end
    return m:run(fed)
  end
end

--- Those values for the job's own sample, by name.
function Scope:sample(...)
  return self:sampler(...)()
end

---@param x any
---@return boolean
function M.is_float(x)
  return core.is_tensor(x) and x.dtype:find("float") ~= nil
end

function Scope:add_gradient(name, gradient)
  local before = self.gradients[name]
  if before then
    gradient = self.graph:node("Add", { before, gradient }, {}, { name = name .. "_sum" })
  end
  self.gradients[name] = gradient
end

function Scope:zeros_like(name, dtype)
  local graph = self.graph
  return graph:node("ConstantOfShape", { graph:node("Shape", { name }) }, { value = core.zeros({ 1 }, dtype, "cpu") })
end

-- ONNX has no assertion. This looks up a row that is there only if the branch is the one that was differentiated.
function Scope:guarded(name, guard)
  local graph, root = self.graph, self.job.root
  local is_other = graph:node("Xor", { guard.condition, root:weight("taken", core.tensor(guard.taken, "bool", "cpu")) })
  local row = graph:node("Cast", { graph:node("Squeeze", { is_other }) }, { to = 7 })
  local rows = graph:node("Unsqueeze", { name, root:integers({ 0 }) })
  self.job.one_sided[guard.name] = true
  return graph:node("Gather", { rows, row }, {}, { name = "no gradient for the other branch of " .. guard.name })
end

--- The name of a value's whole gradient, which a node of this graph makes.
function Scope:gradient_of(name, dtype)
  local gradient = self.gradients[name] or self:zeros_like(name, dtype)
  for _, guard in ipairs(self.guards) do
    gradient = self:guarded(gradient, guard)
  end
  return self.graph:node("Identity", { gradient }, {}, { name = name .. "_gradient" })
end

return M
