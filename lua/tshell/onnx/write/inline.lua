-- Putting one model's nodes into another's graph.
local builder = require("tshell.onnx.write.builder")
local copies = require("tshell.onnx.write.copies")
local opsets = require("tshell.onnx.write.opsets")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")

local M = {}

-- The other graph knows nothing of the files beside this model.
local function fetch_external_data(m, part)
  part:each_graph(function(graph)
    for _, weight in pairs(graph.weights) do
      if weight.is_sparse then
        weight.tensor = weight.read()
        weight.message = nil
        weight.is_sparse = nil
      elseif weight.message then
        proto.bring_inside(m, weight.message)
      end
    end
    for _, node in ipairs(graph.nodes) do
      for _, attribute in ipairs(node.message and node.message:children(proto.NODE.ATTRIBUTES) or {}) do
        for _, tensor in ipairs(attribute:children(proto.ATTRIBUTE.TENSOR)) do
          proto.bring_inside(m, tensor)
        end
      end
    end
  end)
end

local function meet_opsets(root, part)
  opsets.upgrade(part, root.opsets[""] or builder.OPSET)
  opsets.upgrade(root, part.opsets[""])
  opsets.upgrade(part, root.opsets[""])
  for domain, version in pairs(part.opsets) do
    root.opsets[domain] = math.max(root.opsets[domain] or version, version)
  end
end

-- Cuts the graph off at values that are fed, which may be inner ones.
local function cut_at(part, fed)
  for _, node in ipairs(part.nodes) do
    for i, name in ipairs(node.outputs) do
      if fed[name] then
        node.outputs[i] = part:fresh(name .. "_unused")
      end
    end
  end
  for name in pairs(fed) do
    part.weights[name] = nil
  end
  part.inputs = {}
  part:prune()
end

-- Two calls of one model share its weights.
local function move_weights(graph, m, part, names, prefix)
  local root = graph.root
  root.inlined = root.inlined or {}
  root.inlined[m] = root.inlined[m] or {}
  local shared, uses = root.inlined[m], copies.uses_of_parameters(part)
  for _, name in ipairs(text.sorted_keys(part.weights)) do
    local weight = part.weights[name]
    local is_own = weight.read ~= nil
    if is_own and root.weights[shared[name] or ""] then
      names[name] = shared[name]
      if uses[name] and #uses[name] == 1 then
        copies.mark_shared(root, shared[name])
      end
    else
      names[name] = graph:fresh(prefix .. name)
      root.weight_count = root.weight_count + 1
      weight.place = root.weight_count
      root.weights[names[name]] = weight
      shared[name] = is_own and names[name] or nil
    end
  end
  part.weights = {}
end

-- Names go by way of ones that no model has, since the new name of one value may be the old name of another.
local function rename_all(graph, part, names, prefix)
  local final, count = {}, 0
  local function pass_through(name)
    count = count + 1
    local temporary = "\0" .. count
    final[temporary] = name
    return temporary
  end
  part:each_graph(function(inner)
    local first = {}
    for _, name in ipairs(text.sorted_keys(inner:defined())) do
      first[name] = pass_through(graph:fresh(prefix .. name))
    end
    for name, new in pairs(inner == part and names or {}) do
      first[name] = pass_through(new)
    end
    inner:rename(first)
  end)
  part:each_graph(function(inner)
    inner:rename(final)
    for _, node in ipairs(inner.nodes) do
      if node.outputs[1] ~= prefix .. node.name then
        node.name = graph:fresh(prefix .. node.name)
      else
        node.name = node.outputs[1]
      end
    end
  end)
end

--- Adds the nodes and weights of a model that its outputs need. Gives output = its name in the graph. Both are
--- brought to the later of their opsets. Names are kept where they are free.
---@param graph table
---@param m table
---@param fed table name in the model = name in the graph
---@param prefix? string for all its names
---@param wanted? string[] values, by default its outputs
---@return table
function M.model(graph, m, fed, prefix, wanted)
  local part = builder.from(m)
  opsets.inline_functions(part)
  meet_opsets(graph.root, part)
  if wanted then
    part.outputs = {}
    for _, name in ipairs(wanted) do
      part:output(name)
    end
  end
  local results, old_outputs, names = {}, {}, {}
  for i, port in ipairs(part.outputs) do
    old_outputs[i] = port.name
  end
  cut_at(part, fed)
  copies.untie_by_notes(part) -- some of those notes stay behind
  fetch_external_data(m, part)
  part:forget_inner_types()
  for name, value in pairs(fed) do
    names[name] = value
  end
  move_weights(graph, m, part, names, prefix or "")
  rename_all(graph, part, names, prefix or "")
  part:each_graph(function(inner)
    inner.root = graph.root
    if inner.parent == part then
      inner.parent = graph
    end
  end)
  table.move(part.nodes, 1, #part.nodes, #graph.nodes + 1, graph.nodes)
  for i, port in ipairs(part.outputs) do
    results[old_outputs[i]] = port.name
  end
  return results
end

return M
