-- The gradient of a model that branches or loops, as a model that does too.
--
-- An export writes down one run, so it serves only for the stretches between such nodes: see stretch.lua. The nodes
-- themselves are differentiated here, on the graph. The model's own nodes stay in it and run first. Then, from the last
-- node to the first:
--
--   If            gets a second If with the same condition. Each of its branches does what the first one's did, and
--                 goes back through that, to the values that it read from outside.
--   Loop, Scan    is made to stack the inputs of each round. A second one goes through those backwards. Each of its
--                 rounds does that round again and goes back through it. It carries the gradients of the carried
--                 values, and the sums of those of the values that the body reads from outside.
--
-- survey.lua first goes forwards, and fills a scope (scope.lua) for each graph.
local builder = require("tshell.onnx.write.builder")
local copies = require("tshell.onnx.write.copies")
local core = require("tshell.core")
local guesses = require("tshell.onnx.write.guesses")
local opsets = require("tshell.onnx.write.opsets")
local scopes = require("tshell.train.graph.scope")
local simplify = require("tshell.onnx.simplify.simplify")
local stretch = require("tshell.train.graph.stretch")
local survey = require("tshell.train.graph.survey")
local text = require("tshell.base.text")

local pass_back

-- Runtimes want the rank of what a subgraph gives.
local function port_like(name, x)
  local shape = {}
  for i = 1, x.ndim do
    shape[i] = "?"
  end
  return { name = name, dtype = x.dtype, shape = shape }
end

-- The floats that a node's subgraphs read from outside and that need a gradient, each as a `name` and a sample `x`.
local function captured_targets(scope, node)
  local reads, names, targets = builder.reads(node), {}, {}
  for i = #node.inputs + 1, #reads do
    names[reads[i]] = scope.reached[reads[i]] or nil
  end
  names = text.sorted_keys(names)
  local values = names[1] and scope:sample(names)
  for _, name in ipairs(names) do
    if scopes.is_float(values[name]) then
      table.insert(targets, { name = name, x = values[name] })
    end
  end
  return targets
end

local function back_through_if(scope, node)
  local targets, branches = captured_targets(scope, node), scope.opened[node]
  if not targets[1] then
    return
  end
  for _, inner in ipairs(branches) do
    for i, port in ipairs(inner.graph.outputs) do
      if scope.gradients[node.outputs[i]] then
        inner:add_gradient(port.name, scope.gradients[node.outputs[i]])
      end
    end
    pass_back(inner)
    inner.graph.outputs = {}
    for i, target in ipairs(targets) do
      inner.graph.outputs[i] = port_like(inner:gradient_of(target.name, target.x.dtype), target.x)
    end
  end
  local attributes = { then_branch = branches[1].graph, else_branch = branches[2].graph }
  local options = { name = node.name .. "_backward", outputs = #targets }
  for i, gradient in ipairs({ scope.graph:node("If", { node.inputs[1] }, attributes, options) }) do
    scope:add_gradient(targets[i].name, gradient)
  end
end

-- A loop that goes backwards. All its entries have a sample `x`.
--
--   states    what it carries: the `first` value, the `input` and the `output` of its body, and the `target` whose
--             gradient it ends as
--   slices    what its rounds go through: the `whole`, its `axis`, if it is read `backwards`, and the body's `input`
--   records   what it stacks: the body's `output`, and an `axis`, `backwards` and a `target` as above
local Reverse = {}
Reverse.__index = Reverse

local function entry(node, attribute, place)
  return (node.attributes[attribute] or {})[place] or 0
end

-- The node in the graph is replaced, since samples share it.
function Reverse:stack_inputs(count)
  local graph, node, inner = self.scope.graph, builder.copy_node(self.node), self.inner
  local body = node.attributes.body:copy(graph)
  node.attributes.body = body
  for i, port in ipairs(body.outputs) do
    body.outputs[i] = port.shape and port or port_like(port.name, inner.values[port.name])
  end
  for place = 1, count do
    local name = body.inputs[place].name
    table.insert(body.outputs, port_like(body:node("Identity", { name }), inner.values[name]))
    table.insert(node.outputs, graph:fresh(name .. "_rounds"))
    local whole = node.outputs[#node.outputs]
    table.insert(self.slices, { whole = whole, axis = 0, backwards = 1, input = name, x = inner.values[name] })
    for _, attribute in ipairs({ "scan_output_axes", "scan_output_directions" }) do
      local list = node.attributes[attribute] and { table.unpack(node.attributes[attribute]) }
      node.attributes[attribute] = list and table.move({ 0 }, 1, 1, #list + 1, list)
    end
  end
  for i, other in ipairs(graph.nodes) do
    graph.nodes[i] = other == self.node and node or other
  end
end

-- Gives the body's outputs their gradients, as inputs of the new body.
function Reverse:seed(count, before, before_outputs)
  local scope, node, inner = self.scope, self.node, self.inner
  for i, name in ipairs(node.outputs) do
    local output = inner.graph.outputs[before_outputs + i].name
    local x, gradient, input = inner.values[output], scope.gradients[name], scope.graph:fresh(output .. "_seed")
    if i <= count and scopes.is_float(x) then
      local state = { first = gradient or scope:zeros_like(node.inputs[before + i], x.dtype), input = input, x = x }
      state.target = node.inputs[before + i]
      state.of = inner.graph.inputs[before + i].name
      table.insert(self.states, state)
      inner:add_gradient(output, input)
    elseif gradient then
      local slice = { whole = gradient, axis = entry(node, "scan_output_axes", i - count), input = input, x = x }
      slice.backwards = 1 - entry(node, "scan_output_directions", i - count)
      table.insert(self.slices, slice)
      inner:add_gradient(output, input)
    end
  end
end

function Reverse:add_sums()
  local scope, inner = self.scope, self.inner
  for _, target in ipairs(captured_targets(scope, self.node)) do
    local state = { first = scope:zeros_like(target.name, target.x.dtype), target = target.name, x = target.x }
    state.input = scope.graph:fresh(target.name .. "_so_far")
    state.output = inner.graph:node("Add", { state.input, inner:gradient_of(target.name, target.x.dtype) })
    table.insert(self.states, state)
  end
end

function Reverse:add_scanned(first)
  local node, inner = self.node, self.inner
  for place = first, #node.inputs do
    local name = inner.graph.inputs[place].name
    local x, axis = inner.values[name], entry(node, "scan_input_axes", place - first + 1)
    local backwards = 1 - entry(node, "scan_input_directions", place - first + 1)
    table.insert(self.slices, { whole = node.inputs[place], axis = axis, backwards = backwards, input = name, x = x })
    if inner.reached[name] and scopes.is_float(x) then
      local record = { output = inner:gradient_of(name, x.dtype), axis = axis, backwards = backwards, x = x }
      record.target = node.inputs[place]
      table.insert(self.records, record)
    end
  end
end

local function column(entries, field, list)
  list = list or {}
  for _, item in ipairs(entries) do
    table.insert(list, item[field])
  end
  return list
end

local function add_ports(ports, entries, field)
  for _, item in ipairs(entries) do
    table.insert(ports, port_like(item[field], item.x))
  end
  return ports
end

-- Each of these two gives the inputs and the attributes of the node.
function Reverse:as_scan(body)
  body.inputs = add_ports(add_ports({}, self.states, "input"), self.slices, "input")
  body.outputs = add_ports(add_ports({}, self.states, "output"), self.records, "output")
  local attributes = { body = body, num_scan_inputs = #self.slices }
  attributes.scan_input_axes = column(self.slices, "axis")
  attributes.scan_input_directions = column(self.slices, "backwards")
  if self.records[1] then
    attributes.scan_output_axes = column(self.records, "axis")
    attributes.scan_output_directions = column(self.records, "backwards")
  end
  return column(self.slices, "whole", column(self.states, "first")), attributes
end

-- A Loop may have had no rounds, which a Scan cannot do everywhere.
function Reverse:as_loop(body)
  local graph, root = self.scope.graph, self.scope.job.root
  local rounds = graph:node("Squeeze", { graph:node("Shape", { self.slices[1].whole }, { ["end"] = 1 }) })
  local last = graph:node("Sub", { rounds, root:weight("one", core.tensor(1, "int64", "cpu")) })
  local round = { name = graph:fresh("round"), dtype = "int64", shape = {} }
  local goes_on = { name = graph:fresh("goes_on"), dtype = "bool", shape = {} }
  local mirrored = body:node("Sub", { last, round.name })
  for _, slice in ipairs(self.slices) do
    body:node("Gather", { slice.whole, mirrored }, {}, { outputs = { slice.input } })
  end
  body.inputs = add_ports({ round, goes_on }, self.states, "input")
  local still = { name = body:node("Identity", { goes_on.name }), dtype = "bool", shape = {} }
  body.outputs = add_ports({ still }, self.states, "output")
  local always = root:weight("true", core.tensor(true, "bool", "cpu"))
  return column(self.states, "first", { rounds, always }), { body = body }
end

local function back_through_loop(scope, node)
  local inner = scope.opened[node][1]
  local self = { scope = scope, node = node, inner = inner, states = {}, slices = {}, records = {} }
  setmetatable(self, Reverse)
  local count, before, before_outputs = survey.carried(node)
  self:stack_inputs(before + count)
  self:seed(count, before, before_outputs)
  pass_back(inner)
  for _, state in ipairs(self.states) do
    state.output = inner:gradient_of(state.of, state.x.dtype)
  end
  self:add_sums()
  self:add_scanned(before + count + 1)
  local targets = column(self.records, "target", column(self.states, "target"))
  if not targets[1] then
    return
  end
  local write = node.op == "Scan" and self.as_scan or self.as_loop
  local inputs, attributes = write(self, inner.graph)
  local options = { name = node.name .. "_backward", outputs = #targets }
  for i, gradient in ipairs({ scope.graph:node(node.op, inputs, attributes, options) }) do
    scope:add_gradient(targets[i], gradient)
  end
end

local function has_gradient(scope, node)
  for _, name in ipairs(node.outputs) do
    if scope.gradients[name] then
      return true
    end
  end
  return false
end

function pass_back(scope)
  local nodes, plain = scope.surveyed, {}
  for i = #nodes, 1, -1 do
    local node = nodes[i]
    if scope:is_reached(node) and scope.opened[node] then
      stretch.pass_back(scope, plain)
      plain = {}
      local back_through = node.op == "If" and back_through_if or back_through_loop
      if has_gradient(scope, node) then
        back_through(scope, node)
      end
    elseif scope:is_reached(node) then
      table.insert(plain, node)
    end
  end
  stretch.pass_back(scope, plain)
end

-- Each name in it is its own, and all constants are weights of the outermost graph.
local function plain_graph(m)
  local root, inputs = builder.from(m), {}
  opsets.inline_functions(root)
  opsets.upgrade(root, builder.OPSET)
  simplify.separate_names(root)
  copies.untie(root)
  guesses.untie_filled(root)
  root:forget_inner_types()
  root:each_graph(function(graph)
    for name, weight in pairs(graph == root and {} or graph.weights) do
      root.weights[name] = weight
      graph.weights[name] = nil
    end
    graph:keep_nodes(function(node)
      local value = node.op == "Constant" and node.domain == "" and builder.value_of_constant(node)
      return not (value and root:set_weight(node.outputs[1], value))
    end)
    for _, port in ipairs(graph == root and {} or graph.outputs) do
      if root.weights[port.name] then
        port.name = graph:node("Identity", { port.name })
      end
    end
  end)
  for _, port in ipairs(root.inputs) do
    if not root.weights[port.name] then
      table.insert(inputs, port)
    end
  end
  root.inputs = inputs
  return root
end

local function declared(m, name, wish, x)
  local port, shape = port_like(wish, x), m:shape_of(name)
  port.shape = shape and shape:totable() or port.shape
  return port
end

--- Each of the ports has the `name` of an input, a sample `tensor`, and the `symbols` of its free axes.
---@param m table
---@param of string[]
---@param wrt string[]
---@param ports table[]
---@return table
return function(m, of, wrt, ports)
  local root = plain_graph(m)
  local job = { root = root, path = m.path, ports = ports, one_sided = {} }
  for _, port in ipairs(ports) do
    job.has_free_sizes = job.has_free_sizes or next(port.symbols) ~= nil
  end
  local scope, ends = scopes.outermost(job), table.move(of, 1, #of, #wrt + 1, { table.unpack(wrt) })
  for _, name in ipairs(ends) do
    if root:fresh(name .. "_grad") ~= name .. "_grad" then
      text.fail("%s: two values would be called '%s_grad'", m.path, name)
    end
  end
  for _, name in ipairs(wrt) do
    scope:reach(name)
  end
  survey.graph(scope)
  local values = scope:sample(ends)
  for _, name in ipairs(of) do
    table.insert(root.inputs, declared(m, name, name .. "_grad", values[name]))
    scope:add_gradient(name, name .. "_grad")
  end
  pass_back(scope)
  root.outputs = {}
  for i, name in ipairs(wrt) do
    root:node("Identity", { scope:gradient_of(name, values[name].dtype) }, {}, { outputs = { name .. "_grad" } })
    root.outputs[i] = declared(m, name, name .. "_grad", values[name])
  end
  if next(job.one_sided) then
    local names = text.shorten(table.concat(text.sorted_keys(job.one_sided), ", "), 200)
    local message = "the branches of %s take or give other shapes, so the gradient model is for those that the sample "
      .. "takes, and raises for the others"
    core.notice(text.printable(message:format(names)))
  end
  root.metadata = {}
  root:prune()
  return root:model(m.path .. " (gradient)")
end
