-- LSTM, GRU and RNN as Scans, whose gradients need not be unrolled over time. The formulas are those of ONNX's
-- operators.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local ACTIVATIONS = { LSTM = { "Sigmoid", "Tanh", "Tanh" }, GRU = { "Sigmoid", "Tanh" }, RNN = { "Tanh" } }

-- These are also operators, and take no parameters.
local PLAIN_ACTIVATIONS = text.set_of("Relu Sigmoid Softplus Softsign Tanh")

local INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_STATE, PEEPHOLES = 1, 2, 3, 4, 5, 6, 8

-- The last activation of an LSTM, whose input is not clipped.
local OF_CELL = 3

local function input_of(node, place)
  local name = node.inputs[place]
  return name ~= "" and name or nil
end

local function activations_of(node)
  local names = node.attributes.activations
  return core.is_tensor(names) and core.totable(names) or names
end

--- Whether it is a recurrent node that can be written so, and that may have more than one step.
---@param m table
---@param node table as the model has it
---@return boolean
function M.needs_scan(m, node)
  local attributes = node.attributes
  if node.domain ~= "" or not ACTIVATIONS[node.op] then
    return false
  end
  for _, name in ipairs(activations_of(node) or {}) do
    if not PLAIN_ACTIVATIONS[name] then
      return false
    end
  end
  local shape = node.graph == 0 and m:shape_of(node.inputs[INPUT])
  return not (shape and shape[attributes.layout or 0] == 1)
end

-- One direction of a node. What all steps share is made in `graph`, and each step in `body`.
local Direction = {}
Direction.__index = Direction

function Direction:own_part(place)
  local name = input_of(self.node, place)
  return name and self.graph:node("Gather", { name, self.number })
end

function Direction:number_like(number)
  local weight = self.graph.root:weight("number", core.tensor(number, "float32", "cpu"))
  return self.graph:node("CastLike", { weight, self.node.inputs[RECURRENCE] })
end

function Direction:activate(which, name)
  local defaults, given = ACTIVATIONS[self.node.op], activations_of(self.node)
  local limit = self.node.attributes.clip
  if limit and which ~= OF_CELL then
    name = self.body:node("Clip", { name, self:number_like(-limit), self:number_like(limit) })
  end
  return self.body:node(given and given[self.index * #defaults + which] or defaults[which], { name })
end

local function integer(root, number)
  return root:weight("integer", core.tensor(number, "int64", "cpu"))
end

local function split(graph, name, count)
  return graph:node("Split", { name }, { axis = -1, num_outputs = count }, { outputs = count })
end

local function affine(graph, x, weights, bias)
  local product = graph:node("MatMul", { x, weights })
  return bias and graph:node("Add", { product, bias }) or product
end

-- Each gives the next states.
local STEPS = {}

function STEPS.RNN(self, driven, h)
  return self:activate(1, self.body:node("Add", { driven, affine(self.body, h, self.recurrence, self.bias) }))
end

function STEPS.GRU(self, driven, h)
  local body = self.body
  local shares, weights = { split(body, driven, 3) }, { split(self.graph, self.recurrence, 3) }
  local biases = self.bias and { split(self.graph, self.bias, 3) } or {}
  local keep = self:activate(1, body:node("Add", { shares[1], affine(body, h, weights[1], biases[1]) }))
  local reset = self:activate(1, body:node("Add", { shares[2], affine(body, h, weights[2], biases[2]) }))
  local past
  if (self.node.attributes.linear_before_reset or 0) ~= 0 then
    past = body:node("Mul", { reset, affine(body, h, weights[3], biases[3]) })
  else
    past = affine(body, body:node("Mul", { reset, h }), weights[3], biases[3])
  end
  local candidate = self:activate(2, body:node("Add", { shares[3], past }))
  return body:node("Add", { candidate, body:node("Mul", { keep, body:node("Sub", { h, candidate }) }) })
end

function STEPS.LSTM(self, driven, h, c)
  local body, peepholes = self.body, self:own_part(PEEPHOLES)
  local sums = { split(body, body:node("Add", { driven, affine(body, h, self.recurrence, self.bias) }), 4) }
  peepholes = peepholes and { split(self.graph, peepholes, 3) }
  local function gate(which, cell)
    if not peepholes then
      return self:activate(1, sums[which])
    end
    return self:activate(1, body:node("Add", { sums[which], body:node("Mul", { peepholes[which], cell }) }))
  end
  local let_in, keep = gate(1, c), gate(3, c)
  if self.node.attributes.input_forget == 1 then
    keep = body:node("Sub", { self:number_like(1), let_in })
  end
  c = body:node("Add", { body:node("Mul", { keep, c }), body:node("Mul", { let_in, self:activate(2, sums[4]) }) })
  return body:node("Mul", { gate(2, c), self:activate(OF_CELL, c) }), c
end

function Direction:first_state(place, x)
  local graph, name = self.graph, input_of(self.node, place)
  if name then
    return graph:node("Gather", { name, self.number }, { axis = self.node.attributes.layout or 0 })
  end
  local batch = graph:node("Shape", { x }, { start = 1, ["end"] = 2 })
  local width = graph:node("Shape", { self.recurrence }, { ["end"] = 1 })
  return graph:node("Expand", { self:number_like(0), graph:node("Concat", { batch, width }, { axis = 0 }) })
end

-- (time, batch, 1): whether a sequence has that step.
function Direction:running(x)
  local graph, root = self.graph, self.graph.root
  local count = graph:node("Squeeze", { graph:node("Shape", { x }, { ["end"] = 1 }) })
  local ends = { integer(root, 0), count, integer(root, 1) }
  local steps = graph:node("Unsqueeze", { graph:node("Range", ends), root:integers({ 1, 2 }) })
  local lengths = graph:node("Cast", { input_of(self.node, LENGTHS) }, { to = 7 })
  return graph:node("Less", { steps, graph:node("Unsqueeze", { lengths, root:integers({ 1 }) }) })
end

-- Gives the last states, and then the results of all steps.
function Direction:scan(x, is_reversed)
  local graph, body, node = self.graph, self.body, self.node
  local bias, input_bias = self:own_part(BIAS), nil
  if bias then
    input_bias, self.bias = split(graph, bias, 2)
  end
  self.recurrence = graph:node("Transpose", { self:own_part(RECURRENCE) })
  local inputs, states = {}, {}
  for i = 1, node.op == "LSTM" and 2 or 1 do
    inputs[i] = self:first_state(FIRST_STATE + i - 1, x)
    states[i] = body:input(graph:fresh("state"))
  end
  table.insert(inputs, affine(graph, x, graph:node("Transpose", { self:own_part(WEIGHTS) }), input_bias))
  local new = { STEPS[node.op](self, body:input(graph:fresh("driven")), table.unpack(states)) }
  local shown, directions = new[1], { is_reversed and 1 or 0 }
  if input_of(node, LENGTHS) then
    table.insert(inputs, self:running(x))
    directions[2] = directions[1]
    local is_running = body:input(graph:fresh("is_running"))
    shown = body:node("Where", { is_running, shown, self:number_like(0) })
    for i, state in ipairs(states) do
      new[i] = body:node("Where", { is_running, new[i], state })
    end
  end
  for _, name in ipairs(new) do
    body:output(name)
  end
  body:output(body:node("Identity", { shown }))
  local attributes = { body = body, num_scan_inputs = #directions, scan_input_directions = directions }
  attributes.scan_output_directions = { directions[1] }
  return graph:node("Scan", inputs, attributes, { name = node.name, outputs = #states + 1 })
end

-- The axis of directions comes after that of time.
local function join(graph, node, place, parts)
  local is_batch_first, axis = node.attributes.layout == 1, place == 1 and 1 or 0
  for i, name in ipairs(parts) do
    parts[i] = graph:node("Unsqueeze", { name, graph.root:integers({ axis }) })
  end
  local joined = graph:node("Concat", parts, { axis = axis })
  if is_batch_first then
    joined = graph:node("Transpose", { joined }, { perm = place == 1 and { 2, 0, 1, 3 } or { 1, 0, 2 } })
  end
  graph:node("Identity", { joined }, {}, { outputs = { node.outputs[place] } })
end

--- The nodes that do the same, for that graph.
---@param owner table
---@param node table
---@return table[]
function M.as_scans(owner, node)
  local graph, root, direction = owner:subgraph(), owner.root, node.attributes.direction
  local x, results = node.inputs[INPUT], { {}, {}, {} }
  if node.attributes.layout == 1 then
    x = graph:node("Transpose", { x }, { perm = { 1, 0, 2 } })
  end
  for index = 0, direction == "bidirectional" and 1 or 0 do
    local self = { graph = graph, body = graph:subgraph(), node = node, index = index }
    setmetatable(self, Direction)
    self.number = integer(root, index)
    local made = { self:scan(x, index == 1 or direction == "reverse") }
    table.insert(results[1], table.remove(made))
    table.insert(results[2], made[1])
    table.insert(results[3], made[2])
  end
  for place, name in ipairs(node.outputs) do
    if name ~= "" then
      join(graph, node, place, results[place])
    end
  end
  return graph.nodes
end

return M
