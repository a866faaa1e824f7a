-- The values around nodes that lie in subgraphs, which no run gives as outputs.
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local function always()
  return true
end

--- Calls `action(name, x)` each time that a run reads or makes one of some values. Names must not repeat in the model.
---@param m table
---@param inputs table
---@param wanted table a set of names
---@param action function
function M.watch(m, inputs, wanted, action)
  local function hand_over(names, tensors)
    for i, name in ipairs(names) do
      if wanted[name] and tensors[i] then
        action(name, tensors[i])
      end
    end
  end
  local function after(_, at)
    hand_over(at.node.inputs, at.inputs)
    hand_over(at.node.outputs, at.outputs)
  end
  walk.inspect(m, inputs, { enters = always, after = after })
end

-- By each node that has subgraphs around this one, the number of that subgraph.
local function way_to(m, target)
  local owners, way = {}, {}
  for _, node in ipairs(graphs.all_nodes(m)) do
    for _, number in ipairs(node.bodies or {}) do
      owners[number] = node
    end
  end
  local number = target.graph
  while number ~= 0 do
    way[owners[number]] = number
    number = owners[number].graph
  end
  return way
end

local function filled_like(x, value)
  return core.full(x.shape, value, x.dtype, x.device)
end

-- Makes a Loop have a round, or turns an If that went the wrong way before.
local function steer(at, turned)
  local op, inputs = at.node.op, at.inputs
  if op == "If" and turned[at.node] then
    inputs[1] = inputs[1]:logical_not()
  elseif op == "Loop" then
    inputs[1] = inputs[1] and core.cast(inputs[1]:maximum(filled_like(inputs[1], 1)), inputs[1].dtype)
    inputs[2] = inputs[2] and filled_like(inputs[2], true)
  end
end

-- Notes the first values around each of the nodes that it comes to, and ends once it has those of the target. It gives
-- an If on the way that has taken the other branch.
local function run_towards(m, inputs, nodes, found, target, turned)
  local way, visitor = way_to(m, target), { enters = always }
  function visitor.before(_, at)
    local around = at.frame.around and at.frame.around.node
    if way[around] and way[around] ~= at.node.graph then
      coroutine.yield(around)
    elseif way[at.node] then
      steer(at, turned)
    end
  end
  function visitor.after(_, at)
    if nodes[at.node] and not found[at.node] then
      found[at.node] = { inputs = {}, outputs = {} }
      for side, values in pairs(found[at.node]) do
        for i in ipairs(at.node[side]) do
          values[i] = at[side][i] and walk.export(m, at[side][i])
        end
      end
    end
    if found[target] then
      coroutine.yield()
    elseif way[at.node] then
      coroutine.yield(at.node)
    end
  end
  return walk.inspect(m, inputs, visitor)
end

local function reach(m, inputs, nodes, found, target)
  local turned = {}
  while not found[target] do
    local astray = run_towards(m, inputs, nodes, found, target, turned)
    if not astray or turned[astray] then
      return
    end
    turned[astray] = true
  end
end

--- By node, its `inputs` and `outputs` as they first are in a run on one of the samples. A branch that the run would
--- not take is entered all the same. A node that cannot be reached is left out, and the second result may say why.
---@param m table
---@param samples table[]
---@param nodes table a set
---@return table
---@return table
function M.around(m, samples, nodes)
  local found, problems = {}, {}
  for _, target in ipairs(graphs.all_nodes(m)) do
    for _, inputs in ipairs(nodes[target] and samples or {}) do
      local has_run, problem = core.try(reach, m, inputs, nodes, found, target)
      if not has_run then
        problems[target] = problems[target] or problem
      end
    end
  end
  return found, problems
end

return M
