-- Drives the executor one node at a time, as the file has it, with a visitor looking on. The engine holds the
-- values and decides what runs next: see graph/run/run.h. This gives its stops the form that Lua tools want.
--
-- Each of the visitor's methods gets a place, which has the `node`, its `frame`, and lists of `inputs` and `outputs`.
--
--   before   may change the inputs           enters   whether to stop at the nodes inside this one
--   after    may change the outputs          failed   also gets the message; true tries again
--
-- Any of them may yield. The visitor may say that it `keeps` all values, that it wants `every_node` to run that can,
-- and that it `is_timed`, which gives each place its `seconds`.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local private = require("tshell.onnx.private")

local M = {}

-- One run of one graph. Its values can be had while the run is in it, and those of the outermost afterwards too.
local Frame = {}
Frame.__index = Frame

--- The frame, from this one outwards, whose graph has that value.
function Frame:owner(name)
  if self.given[name] or self.graph.weights[name] or self.graph.producers[name] then
    return self
  end
  return self.parent and self.parent:owner(name)
end

function Frame:get(name)
  local owner = self:owner(name)
  return owner and core.run_get(self.own.handle, self.run, owner.depth, name) or nil
end

--- Whether the value is a weight that nothing has replaced.
function Frame:is_weight(name)
  return self.graph.weights[name] ~= nil and not self.given[name]
end

--- Replaces a value for good: the node that makes it no longer does.
function Frame:pin(name, x)
  core.run_set(self.own.handle, self.run, self.depth, name, x, true)
  self.given[name], self.pinned[name] = true, true
end

local Place = {}
Place.__index = Place

local function values_named(frame, names)
  local values = {}
  for i, name in ipairs(names) do
    if name ~= "" then
      values[i] = frame:get(name)
    end
  end
  return values
end

--- Reads the inputs afresh, or once the node has run, its outputs.
function Place:gather()
  if self.outputs then
    self.outputs = values_named(self.frame, self.node.outputs)
  else
    self.inputs = values_named(self.frame, graphs.reads(self.node))
  end
end

--- Hands changed outputs to later nodes, but for those that are pinned.
function Place:store()
  local frame = self.frame
  for i, name in ipairs(self.node.outputs) do
    if name ~= "" and self.outputs[i] then
      core.run_set(frame.own.handle, frame.run, frame.depth, name, self.outputs[i], false)
    end
  end
  self:gather()
end

--- The node's name, after those of the nodes that it lies in.
function Place:name()
  return self.frame.scope .. self.node.name
end

local function inner_frame(around, number, round)
  local outer = around.frame
  local frame = {
    model = outer.model,
    own = outer.own,
    run = outer.run,
    graph = graphs.get(outer.model, number),
    given = {},
    pinned = {},
    parent = outer,
    around = around,
    depth = outer.depth + 1,
    scope = around:name() .. "/",
    round = round,
  }
  for _, name in ipairs(frame.graph.inputs) do
    frame.given[name] = true
  end
  return setmetatable(frame, Frame)
end

local function outer_place(at, depth)
  while at.frame.depth > depth do
    at = at.frame.around
  end
  return at
end

-- The place before a node, given the last place and where the engine now stands.
local function next_place(root, last, depth, graph, round, number, turn, turns)
  local frame = root
  if depth > 0 then
    local is_deeper = depth > last.frame.depth
    frame = not is_deeper and outer_place(last, depth).frame
    if is_deeper or frame.round ~= round then
      frame = inner_frame(outer_place(last, depth - 1), graph, round)
    end
  end
  local at = { node = frame.graph.nodes[number], frame = frame, turn = turn, turns = turns, seconds = 0 }
  setmetatable(at, Place):gather()
  return at
end

-- Gives the message of a failure.
local function advance(at, visitor)
  local own, enters = at.frame.own, not at.outputs and at.node.bodies and visitor.enters and visitor:enters(at)
  local was_running = own.running
  own.running = true
  local done, result =
    pcall(core.run_advance, own.handle, at.frame.run, own.supply, at.inputs, enters, visitor.is_timed)
  own.running = was_running
  if not done then
    return result
  end
  while at and visitor.is_timed do
    at.seconds, at = at.seconds + result, at.frame.around
  end
end

local function raise_at(at, problem)
  while at.frame.around and type(problem) == "string" do
    at = at.frame.around
    problem = ("node '%s' (%s): %s"):format(at.node.name, at.node.op, problem)
  end
  error(problem, 0)
end

-- An error inside a subgraph names the nodes around it.
local function call(visitor, method, at)
  if not visitor[method] then
    return
  elseif not at.frame.around then
    return visitor[method](visitor, at)
  end
  local done, problem = pcall(visitor[method], visitor, at)
  if not done then
    raise_at(at, problem)
  end
end

local function drive(root, visitor)
  local at, problem
  while true do
    local stop, depth, graph, round, number, turn, turns = core.run_where(root.own.handle, root.run)
    if not stop then
      return
    elseif problem then
      at = outer_place(at, depth)
      if at.outputs or not (visitor.failed and visitor:failed(at, problem)) then
        raise_at(at, problem)
      end
    elseif stop == "before" then
      at = next_place(root, at, depth, graph, round, number, turn, turns)
      call(visitor, "before", at)
    else
      at = outer_place(at, depth)
      at.outputs = {}
      at:gather()
      call(visitor, "after", at)
    end
    problem = advance(at, visitor)
  end
end

--- A value as users get it: a copy, on the model's device.
---@param m table
---@param x Tensor
---@return any
function M.export(m, x)
  return core.value_for_user(x, m.device)
end

local function start(m, inputs, wanted, visitor)
  local own = private.idle(m)
  local root = { model = m, own = own, graph = graphs.get(m), given = {}, pinned = {}, scope = "", depth = 0 }
  local fed, tensors, results = {}, {}, {}
  for name, value in pairs(inputs) do
    table.insert(fed, find.value(m, name))
    table.insert(tensors, calls.as_input(m, name, value))
    root.given[name], root.pinned[name] = true, true
  end
  for _, port in ipairs(m.inputs) do
    root.given[port.name] = root.given[port.name] or port.kind == "optional" or nil
  end
  for i, name in ipairs(wanted) do
    results[i] = find.value(m, name)
  end
  root.run = core.run_start(own.handle, fed, tensors, results, visitor.every_node, visitor.keeps)
  return setmetatable(root, Frame)
end

--- Gives name = value for those that are wanted. The visitor gets the outermost frame as its `root`.
---@param m table
---@param inputs table name = value
---@param wanted string[]
---@param visitor table
---@return table
function M.run(m, inputs, wanted, visitor)
  local root, results = start(m, inputs, wanted, visitor), {}
  local _ <close> = not visitor.keeps and root.run or nil
  visitor.root = root
  drive(root, visitor)
  for _, name in ipairs(wanted) do
    results[name] = M.export(m, root:get(name))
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
  local done, result = coroutine.resume(run)
  coroutine.close(run)
  if not done then
    error(result, 0)
  end
  return result
end

--- Whether it is a tensor of real floats.
---@param x Tensor?
---@return boolean
function M.is_float(x)
  return x ~= nil and not core.is_collection(x) and x.dtype:find("float") ~= nil
end

return M
