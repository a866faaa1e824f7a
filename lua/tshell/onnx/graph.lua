-- A model's graph as JSON or DOT: a node for each operator and each value, and edges between them.
local core = require("tshell.core")
local json = require("tshell.base.json")
local naming = require("tshell.onnx.naming")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

local MOST_SHOWN = 16

local function plain_attributes(attributes)
  local plain = {}
  for name, value in pairs(attributes) do
    local large = core.is_tensor(value) and value.size > MOST_SHOWN
    plain[name] = large and require("tshell.onnx.values").describe(value)
      or type(value) == "table" and json.list(table.move(value, 1, #value, 1, {}))
      or value
  end
  return plain
end

local function value_node(m, name, seen)
  local declared = m.inputs[name] or m.optional_inputs[name] or m.outputs[name]
  local weight = private.facts(m).weights[name]
  local facts = seen[name] or weight or declared or {}
  local role = weight and "weight" or "inner"
  if m.inputs[name] then
    role = "input"
  elseif m.outputs[name] then
    role = "output"
  end
  return { name = name, node_type = "InputOutput", role = role, dtype = facts.dtype, shape = facts.shape }
end

local function widened(graph, chosen)
  local graphs, wider = require("tshell.onnx.look.graphs"), {}
  for node in pairs(chosen) do
    wider[node] = true
    for _, name in ipairs(graphs.reads(node)) do
      wider[graph.producers[name] or node] = true
    end
    for _, name in ipairs(node.outputs) do
      for _, reader in ipairs(graph.readers[name] or {}) do
        wider[reader] = true
      end
    end
  end
  return wider
end

--- The nodes of a part, in order.
---@param m table
---@param part table `nodes` and `around`, or `inputs` and `outputs`
---@return table[]
function M.part(m, part)
  local find, graphs = require("tshell.onnx.look.find"), require("tshell.onnx.look.graphs")
  local graph, nodes = graphs.get(m), {}
  text.check_options(part, { "nodes", "around", "inputs", "outputs" })
  if part.nodes and (part.inputs or part.outputs) then
    text.fail("a part is some nodes, or what lies between inputs and outputs, and not both")
  elseif part.around and not (part.nodes or part.inputs or part.outputs) then
    text.fail("around has no effect without nodes, inputs or outputs")
  end
  local chosen = part.nodes and find.set_of(m, part.nodes) or {}
  local given = naming.set_of(find.values(m, part.inputs or {}))
  local wanted = part.nodes and {} or find.values(m, part.outputs or graph.outputs)
  for _, number in ipairs((graphs.needed(graph, given, wanted))) do
    chosen[graph.nodes[number]] = true
  end
  for _ = 1, text.optional_count("around", part.around) or 0 do
    chosen = widened(graph, chosen)
  end
  for _, node in ipairs(graphs.all_nodes(m)) do
    nodes[#nodes + 1] = chosen[node] and node or nil
  end
  return nodes
end

--- Edges name nodes by their place in the list, from 0, since an operator and a value may share a name.
---@param m table
---@param seen? table the dtype and shape that each value had in a run
---@param part? table[] some of its nodes
---@return table
function M.describe(m, seen, part)
  local nodes, edges, places = json.list(), json.list(), {}
  local function place_of(name)
    if not places[name] then
      places[name] = #nodes
      table.insert(nodes, value_node(m, name, seen or {}))
    end
    return places[name]
  end
  for _, port in ipairs(part and {} or m.inputs) do
    place_of(port.name)
  end
  for _, node in ipairs(part or m.nodes) do
    local at = #nodes
    table.insert(nodes, {
      name = node.name,
      node_type = "Operator",
      op = node.op,
      domain = node.domain,
      supported = node.supported,
      attributes = plain_attributes(node.attributes),
    })
    for _, names in ipairs({ node.inputs, node.captures, node.outputs }) do
      for _, name in ipairs(names) do
        if name ~= "" then
          table.insert(
            edges,
            names == node.outputs and { at, place_of(name), "output" } or { place_of(name), at, "input" }
          )
        end
      end
    end
  end
  return { nodes = nodes, edges = edges }
end

local function label(...)
  local lines = {}
  for i, line in ipairs({ ... }) do
    lines[i] = text.shorten(text.printable(line), 60):gsub('["\\]', "\\%0")
  end
  return '"' .. table.concat(lines, "\\n") .. '"'
end

local COLOURS = { input = "palegreen", output = "lightblue", weight = "gray92", inner = "white" }

local function dot_node(node)
  if node.node_type == "Operator" then
    return ("label=%s, shape=box, fillcolor=%s"):format(
      label(node.op, node.name),
      node.supported and "wheat" or "tomato"
    )
  end
  local facts = node.dtype and ("%s %s"):format(node.dtype, node.shape or "")
  return ("label=%s, fillcolor=%s"):format(label(node.name, facts or nil), COLOURS[node.role])
end

local function to_dot(graph)
  local lines = { "digraph model {", '  node [style=filled, fontname="sans-serif", fontsize=10];' }
  for i, node in ipairs(graph.nodes) do
    table.insert(lines, ("  n%d [%s];"):format(i - 1, dot_node(node)))
  end
  for _, edge in ipairs(graph.edges) do
    table.insert(lines, ("  n%d -> n%d;"):format(edge[1], edge[2]))
  end
  return table.concat(lines, "\n") .. "\n}"
end

M.FORMATS = { json = json.encode, dot = to_dot }

return M
