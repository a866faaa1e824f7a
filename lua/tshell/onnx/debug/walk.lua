-- Runs a model one node at a time, as the file has it, with a visitor looking on. Each of the visitor's
-- methods gets a place, which has the `node`, its `frame`, and lists of `inputs` and `outputs`.
--
--   before   may change the inputs           enters   whether to visit the nodes inside this one
--   after    may change the outputs          failed   also gets the message; true tries again
--
-- Any of them may yield. The visitor may say that it `keeps` all values, and with `whole` that every
-- node is to run that can.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

-- One run of one graph.
local Frame = {}
Frame.__index = Frame

function Frame:get(name)
  return self.values[name]
    or self.graph.weights[name] and core.model_weight(self.own.handle, name, self.graph.number)
    or self.parent and self.parent:get(name)
end

--- The frame, from this one outwards, whose graph has that value.
function Frame:owner(name)
  local has = self.values[name] or self.graph.weights[name] or self.graph.producers[name]
  return has and self or self.parent and self.parent:owner(name)
end

local Place = {}
Place.__index = Place

--- Reads the inputs afresh.
function Place:gather()
  self.inputs = {}
  for i, name in ipairs(graphs.reads(self.node)) do
    self.inputs[i] = name ~= "" and self.frame:get(name) or nil
  end
end

--- The node's name, after those of the nodes that it lies in.
function Place:name()
  return self.frame.scope .. self.node.name
end

local function step(at, enter)
  local own = at.frame.own
  local running = own.running
  own.running = true
  local done, result =
    pcall(core.model_step, own.handle, at.frame.graph.number, at.number, at.inputs, own.supply, enter)
  own.running = running
  return done, result
end

local run_frame

local function body_frame(at, number, inputs, round)
  local outer, graph = at.frame, graphs.get(at.frame.model, number)
  local frame = { graph = graph, values = {}, pinned = {}, parent = outer, around = at, depth = outer.depth + 1 }
  frame.model, frame.own, frame.visitor, frame.scope, frame.round =
    outer.model, outer.own, outer.visitor, at:name() .. "/", round
  for i, name in ipairs(graph.inputs) do
    frame.values[name] = inputs[i]
  end
  return setmetatable(frame, Frame)
end

local function resume(round, ...)
  local done, result = coroutine.resume(round, ...)
  return done or error(result, 0), result
end

-- The engine runs the loop or picks the branch, and asks for each round. Nothing can yield through it,
-- so when a round does, the engine's run is given up, and begun again with the rounds so far at hand.
local function step_inside(at)
  local rounds = {}
  while true do
    local count, paused, said = 0, nil, nil
    local done, result = step(at, function(number, inputs)
      count = count + 1
      if not rounds[count] then
        local frame, round = body_frame(at, number, inputs, count), coroutine.create(run_frame)
        said = select(2, resume(round, frame, frame.graph.outputs))
        paused = coroutine.status(round) ~= "dead" and round
        rounds[count] = not paused and said or error("paused")
      end
      return rounds[count]
    end)
    if not paused then
      return done, result
    end
    repeat
      said = select(2, resume(paused, coroutine.yield(said)))
    until coroutine.status(paused) == "dead"
    rounds[count] = said
  end
end

local function is_supplanted(at)
  for _, name in ipairs(at.node.outputs) do
    if name ~= "" and not at.frame.pinned[name] then
      return false
    end
  end
  return true
end

local function compute(at, visitor)
  while not is_supplanted(at) do
    local done, result = (at.node.bodies and visitor.enters and visitor:enters(at) and step_inside or step)(at)
    if done then
      return result
    elseif not (visitor.failed and visitor:failed(at, result)) then
      error(result, 0)
    end
  end
  return {}
end

--- Makes the outputs known to later nodes, but for those whose values were given.
function Place:store()
  local frame = self.frame
  for i, name in ipairs(self.node.outputs) do
    if name ~= "" then
      self.outputs[i] = frame.pinned[name] and frame.values[name] or self.outputs[i]
      frame.values[name] = self.outputs[i]
    end
  end
end

local function run_node(at, visitor)
  at:gather()
  if visitor.before then
    visitor:before(at)
  end
  at.outputs = compute(at, visitor)
  at:store()
  if visitor.after then
    visitor:after(at)
  end
end

-- With them, the outputs of every supported node whose inputs can be had.
local function with_all_reached(frame, wanted)
  local names, reached = { table.unpack(wanted) }, {}
  for _, node in ipairs(frame.graph.nodes) do
    local runs = node.supported
    for _, name in ipairs(graphs.reads(node)) do
      runs = runs and (name == "" or reached[name] or not frame.graph.producers[name] and frame:owner(name))
    end
    for _, name in ipairs(node.outputs) do
      names[#names + 1], reached[name] = runs and name ~= "" and name or nil, runs or frame.values[name]
    end
  end
  return names
end

local function require_inputs(frame, needs)
  for _, port in ipairs(frame.model.inputs) do
    if needs[port.name] and not frame.values[port.name] then
      local takes = port.type or ("%s %s"):format(port.dtype or "a tensor", port.shape or "")
      frame.values[port.name] = port.kind == "optional" and core.carrier("nothing", {})
        or text.fail("%s: input '%s' is missing: it takes %s", frame.model.path, port.name, takes)
    end
  end
end

local function last_readers(graph, order, wanted)
  local last = {}
  for _, number in ipairs(order) do
    for _, name in ipairs(graphs.reads(graph.nodes[number])) do
      last[name] = number
    end
  end
  for _, name in ipairs(wanted) do
    last[name] = 0
  end
  return last
end

local function let_go(frame, names, last, number)
  for _, name in ipairs(names) do
    frame.values[name] = (last[name] or number) ~= number and frame.values[name] or nil
  end
end

function run_frame(frame, wanted)
  local visitor, graph, results = frame.visitor, frame.graph, {}
  local order, needs = graphs.needed(graph, frame.values, visitor.whole and with_all_reached(frame, wanted) or wanted)
  if not frame.parent then
    require_inputs(frame, needs)
  end
  local last = not visitor.keeps and last_readers(graph, order, wanted)
  for turn, number in ipairs(order) do
    local node = graph.nodes[number]
    run_node(setmetatable({ node = node, number = number, frame = frame, turn = turn, turns = #order }, Place), visitor)
    for _, names in ipairs(last and { graphs.reads(node), node.outputs } or {}) do
      let_go(frame, names, last, number)
    end
  end
  for i, name in ipairs(wanted) do
    results[i] = frame:get(name)
  end
  return results
end

--- A value as users get it: a copy, on the model's device.
---@param m table
---@param x Tensor
---@return any
function M.export(m, x)
  return core.value_for_user(x, m.device)
end

--- A user's value as the nodes take it.
---@param m table
---@param name string
---@param value any
---@return Tensor
function M.import(m, name, value)
  return core.model_admit(private.own(m).handle, find.value(m, name), calls.as_input(m, name, value))
end

--- Gives name = value for those that are wanted.
---@param m table
---@param inputs table name = value
---@param wanted string[]
---@param visitor table
---@return table
function M.run(m, inputs, wanted, visitor)
  local frame = { model = m, own = private.idle(m), visitor = visitor, values = {}, pinned = {}, scope = "", depth = 0 }
  frame.graph, visitor.root = graphs.get(m), setmetatable(frame, Frame)
  for name, value in pairs(inputs) do
    frame.values[name], frame.pinned[name] = M.import(m, name, value), true
  end
  for _, name in ipairs(wanted) do
    find.value(m, name)
  end
  local results = {}
  for i, x in ipairs(run_frame(frame, wanted)) do
    results[wanted[i]] = M.export(m, x)
  end
  return results
end

--- Runs a model towards its outputs with its states, which stay as they are. If the visitor yields, that
--- is the end, and what it yields is the result.
---@param m table
---@param inputs table
---@param visitor table
---@return any
function M.inspect(m, inputs, visitor)
  local run = coroutine.create(function()
    M.run(m, calls.with_states(m, inputs), private.own(m).output_names, visitor)
  end)
  return (select(2, resume(run)))
end

--- Whether it is a tensor of real floats.
---@param x Tensor?
---@return boolean
function M.is_float(x)
  return x ~= nil and not core.is_carrier(x) and x.dtype:find("float") ~= nil
end

return M
