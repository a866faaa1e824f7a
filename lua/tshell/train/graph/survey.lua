-- The way forward through a graph, which fills its scope and decides what becomes of each If, Loop and Scan: see
-- control.lua.
--
-- Most are *opened*: `scope.opened[node]` has the scopes of copies of their subgraphs, in which the way back will be
-- written. A loop that is not opened is unrolled by the export. An If of which one branch cannot take the sample, or
-- gives other shapes, is replaced by the branch that the sample takes, and the gradient then fails in a run that
-- takes the other.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local naming = require("tshell.onnx.naming")
local recurrent = require("tshell.train.graph.recurrent")
local scopes = require("tshell.train.graph.scope")
local text = require("tshell.base.text")

local M = {}

-- Where a loop's rounds depend on values, samples have one; or if it stacks results, at least so many.
local SAMPLED_ROUNDS = 2

local survey_node

--- Goes through the nodes of the scope's graph.
---@param scope table
function M.graph(scope)
  local nodes = scope.graph.nodes
  scope.graph.nodes = {}
  for _, node in ipairs(nodes) do
    survey_node(scope, node)
  end
end

local function is_alike(a, b)
  return core.is_tensor(a) and core.is_tensor(b) and a.dtype == b.dtype and a.shape == b.shape
end

-- The ports' tensors with each free axis twice as long, at which lengths that were equal by chance differ.
local function doubled(ports)
  local tensors = {}
  for i, port in ipairs(ports) do
    tensors[i] = port.tensor
    for axis in pairs(port.symbols) do
      tensors[i] = core.concat({ tensors[i], tensors[i] }, axis)
    end
  end
  return tensors
end

local function has_ragged_outputs(inner)
  for _, port in ipairs(inner.graph.outputs) do
    if inner.ragged[port.name] then
      return true
    end
  end
  return false
end

local function open_branch(scope, body)
  local inner = scope:inner(body)
  M.graph(inner)
  local sampler = inner:sampler(naming.of(inner.graph.outputs))
  local has_run, larger = core.try(sampler, doubled(scope.job.ports))
  inner.results = { sampler(), has_run and larger or nil }
  return inner
end

-- Nil unless both branches take the sample, and give results of the same shapes.
local function open_branches(scope, node)
  local has_first, first = core.try(open_branch, scope, node.attributes.then_branch)
  local has_second, second = core.try(open_branch, scope, node.attributes.else_branch)
  if not has_first or not has_second then
    return nil
  end
  for trial = 1, math.min(#first.results, #second.results) do
    for i, port in ipairs(first.graph.outputs) do
      if not is_alike(first.results[trial][port.name], second.results[trial][second.graph.outputs[i].name]) then
        return nil
      end
    end
  end
  return { first, second }
end

local function take_one_branch(scope, node)
  local condition = node.inputs[1]
  local taken = core.flatten(scope:sample({ condition })[condition])[0]
  if scope:kind(condition) ~= scopes.CONSTANT then
    table.insert(scope.guards, { name = node.name, condition = condition, taken = taken })
  end
  local branch = node.attributes[taken and "then_branch" or "else_branch"]:copy(scope.graph)
  for i, port in ipairs(branch.outputs) do
    branch:node("Identity", { port.name }, {}, { name = node.name, outputs = { node.outputs[i] } })
  end
  for _, inner in ipairs(branch.nodes) do
    survey_node(scope, inner)
  end
end

local function admit_opened(scope, node, inners, sampled)
  scope.opened[node] = inners
  scope:admit(node, sampled)
  for _, inner in ipairs(inners) do
    for _, name in ipairs(has_ragged_outputs(inner) and node.outputs or {}) do
      scope.ragged[name] = true
    end
  end
end

local function survey_if(scope, node)
  local branches = scope:kind(node.inputs[1]) ~= scopes.CONSTANT and open_branches(scope, node)
  if branches then
    admit_opened(scope, node, branches)
  else
    take_one_branch(scope, node)
  end
end

--- How many values a Loop or a Scan carries from round to round; and how many come before them among the inputs of
--- the node and of its body, and among the body's outputs.
---@param node table
---@return integer
---@return integer
---@return integer
function M.carried(node)
  if node.op == "Loop" then
    return math.max(#node.inputs - 2, 0), 2, 1
  end
  return #node.inputs - node.attributes.num_scan_inputs, 0, 0
end

local function counter(scope, port, value, dtype)
  local is_listed = port.shape and #port.shape == 1
  return scope.job.root:weight("counter", core.tensor(is_listed and { value } or value, dtype, "cpu"))
end

local function open_body(scope, node)
  local inner, is_reached = scope:inner(node.attributes.body), scope:is_reached(node)
  local count, before = M.carried(node)
  for place, port in ipairs(inner.graph.inputs) do
    local source = node.inputs[place]
    inner.kinds[port.name] = scopes.OF_VALUES
    inner.ragged[port.name] = scope.ragged[source]
    if place == 1 and before > 0 then
      inner:stand_in(port.name, "Identity", { counter(scope, port, 0, "int64") })
    elseif place == 2 and before > 0 then
      inner:stand_in(port.name, "Identity", { counter(scope, port, true, "bool") })
    elseif place <= before + count then
      inner:stand_in(port.name, "Identity", { source })
      inner.reached[port.name] = is_reached
    else
      local axis = (node.attributes.scan_input_axes or {})[place - count] or 0
      inner:stand_in(port.name, "Gather", { source, counter(scope, {}, 0, "int64") }, { axis = axis })
      inner.reached[port.name] = scope.reached[source]
    end
  end
  M.graph(inner)
  inner.values = inner:sample(naming.of(inner.graph.inputs), naming.of(inner.graph.outputs))
  return inner
end

local function keeps_its_shapes(node, inner)
  local count, before, before_outputs = M.carried(node)
  for i = 1, count do
    local first, next_one = inner.graph.inputs[before + i], inner.graph.outputs[before_outputs + i]
    if not is_alike(inner.values[first.name], inner.values[next_one.name]) then
      return false
    end
  end
  for _, x in pairs(inner.values) do
    if not core.is_tensor(x) then
      return false
    end
  end
  return true
end

-- What the number of a loop's rounds depends on.
local function kind_of_rounds(scope, node, inner)
  if node.op == "Scan" then
    return scopes.OF_SIZES
  end
  local kind, has_condition = scope:kind(node.inputs[1]), (node.inputs[2] or "") ~= ""
  if has_condition or node.inputs[1] == "" then
    local goes_on = inner.graph.outputs[1].name
    while inner.makers[goes_on] and inner.makers[goes_on].op == "Identity" do
      goes_on = inner.makers[goes_on].inputs[1]
    end
    if goes_on ~= inner.graph.inputs[2].name then
      kind = math.max(kind, inner:kind(goes_on))
    end
  end
  return math.max(kind, scope:kind(node.inputs[2] or ""))
end

-- The loop as samples run it. If it stacks results, its rounds are one more free size, which those results have.
local function with_sampled_rounds(scope, node)
  local job, sampled = scope.job, builder.copy_node(node)
  local stacked = node.outputs[M.carried(node) + 1]
  sampled.inputs[1] = counter(scope, {}, 1, "int64")
  sampled.inputs[2] = ""
  if stacked then
    local port = { name = job.root:fresh("rounds"), measured = stacked }
    port.tensor = core.zeros(SAMPLED_ROUNDS, "bool", "cpu")
    port.symbols = { [0] = port.name }
    table.insert(job.ports, port)
    job.has_free_sizes = true
    sampled.inputs[1] = job.root:fresh("count")
    scope:stand_in(sampled.inputs[1], "Size", { port.name })
  end
  return sampled
end

local function survey_loop(scope, node)
  local inner = open_body(scope, node)
  local kind, is_steady = kind_of_rounds(scope, node, inner), keeps_its_shapes(node, inner)
  local is_plain = not next(inner.opened) and not inner.guards[1]
  if is_plain and (kind == scopes.CONSTANT or kind == scopes.OF_SIZES and not is_steady) then
    return scope:admit(node)
  elseif not is_steady and scope:is_reached(node) then
    local message = "%s: node '%s' (%s) carries a sequence or a shape that changes, and its rounds are not fixed"
    text.fail(message, scope.job.path, node.name, node.op)
  end
  admit_opened(scope, node, { inner }, kind == scopes.OF_VALUES and with_sampled_rounds(scope, node) or nil)
  for _, name in ipairs(is_steady and {} or node.outputs) do
    scope.ragged[name] = true
  end
end

function survey_node(scope, node)
  local op = node.domain == "" and node.op
  if op == "If" then
    survey_if(scope, node)
  elseif op == "Loop" or op == "Scan" then
    survey_loop(scope, node)
  elseif scope:is_reached(node) and recurrent.needs_scan(scope.job.root.origin, node.source or node) then
    for _, part in ipairs(recurrent.as_scans(scope.graph, node)) do
      survey_node(scope, part)
    end
  else
    scope:admit(node)
  end
end

return M
