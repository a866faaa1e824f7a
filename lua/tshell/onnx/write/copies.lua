-- Parameters that a file stores as copies of others.
--
-- PyTorch's exporters store equal parameters once. In a new net that is every bias of zeros, every scale of ones, and
-- every layer that was cloned. They are equal only until the first step of training, so each must get a weight of its
-- own. The newer exporter leaves notes of what it has merged: see torch_notes.lua. For a file with no trace of it, see
-- guesses.lua.
--
-- The older one writes each further parameter as an Identity of the first, and one that is really shared as one weight
-- that several nodes read. The exception is a weight that it has computed, such as a transposed one, and named
-- "onnx::MatMul_18". It computes that again for each call of a layer, so there an Identity may also stand for the same
-- parameter.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local notes = require("tshell.onnx.write.notes")
local text = require("tshell.base.text")
local torch_notes = require("tshell.onnx.write.torch_notes")

local M = {}

local MEAN, VARIANCE = 4, 5

--- Whether a weight, or nil, is of the kind that can be trained.
---@param weight? table
---@return boolean
function M.is_parameter(weight)
  return weight ~= nil and weight.dtype:find("^b?float[136]") ~= nil and #weight.shape > 0
end

local is_parameter = M.is_parameter

--- Whether a weight has one number all through.
---@param graph table
---@param name string
---@return boolean
function M.is_filled(graph, name)
  local _ <close> = core.on_host()
  local x = core.flatten(graph:constant(name))
  return x.size > 0 and x[0] == x[-1] and x:min() == x:max()
end

local PRODUCTS = text.set_of("Conv ConvTranspose Gemm MatMul")

--- Whether its Constant nodes are parameters, as they are in Paddle's exports. An edit may have added some weights to
--- such a model, so this goes by where most of its layers' numbers are.
---@param graph table
---@return boolean
function M.has_weights_in_nodes(graph)
  local in_weights, in_nodes, producers = 0, 0, graph:links()
  for _, weight in pairs(graph.weights) do
    if is_parameter(weight) and notes.role_of_weight(weight) ~= notes.CONSTANT then
      in_weights = in_weights + array.size(weight.shape:totable())
    end
  end
  for _, node in ipairs(graph.nodes) do
    local maker = PRODUCTS[node.op] and producers[node.inputs[2]]
    if maker and maker.op == "Constant" and core.is_tensor(maker.attributes.value) then
      in_nodes = in_nodes + maker.attributes.value.size
      producers[node.inputs[2]] = nil
    end
  end
  return in_nodes >= in_weights
end

local function port_names(graph)
  local is_port = {}
  for _, ports in ipairs({ graph.inputs, graph.outputs }) do
    for _, port in ipairs(ports) do
      is_port[port.name] = true
    end
  end
  return is_port
end

--- By the name of each such weight that is no port, the `node` and the `place` of each input that reads it, but for
--- the statistics of batch norms.
---@param graph table
---@return table<string, table[]>
function M.uses_of_parameters(graph)
  local is_port, uses = port_names(graph), {}
  for _, node in ipairs(graph.nodes) do
    for place, name in ipairs(node.inputs) do
      local weight = graph.weights[name]
      local is_statistic = node.op == "BatchNormalization" and place >= MEAN
      if is_parameter(weight) and not (is_port[name] or weight.is_sparse or is_statistic) then
        uses[name] = uses[name] or {}
        table.insert(uses[name], { node = node, place = place })
      end
    end
  end
  return uses
end

--- Makes some uses of a weight read a copy of it, and gives the name of that.
---@param graph table
---@param name string
---@param wish string
---@param uses table[]
---@return string
function M.give_copy(graph, name, wish, uses)
  local copy = graph:copy_weight(name, wish)
  for _, use in ipairs(uses) do
    use.node.inputs[use.place] = copy
  end
  return copy
end

--- Says of a weight that it is not to be trained, if it might otherwise be.
---@param graph table
---@param name string
function M.mark_constant(graph, name)
  local weight = graph:find_weight(name)
  if is_parameter(weight) then
    weight.role = notes.CONSTANT
  end
end

--- Says of a weight that it is one parameter, if it might otherwise be taken for several.
---@param graph table
---@param name string
function M.mark_shared(graph, name)
  local weight = graph.weights[name]
  if is_parameter(weight) and not notes.role_of_weight(weight) and M.is_filled(graph, name) then
    weight.role = notes.SHARED
  end
end

--- The same for each weight that is read more than once.
---@param graph table
function M.mark_all_shared(graph)
  for name, uses in pairs(M.uses_of_parameters(graph)) do
    if uses[2] then
      M.mark_shared(graph, name)
    end
  end
end

-- A list of groups of uses, each with its `owner`. The first keeps the weight. Nil if a node has no note.
local function grouped_by_owner(known, name, uses)
  local groups, group_of = {}, {}
  for _, use in ipairs(uses) do
    local owner = known:owner(use.node, use.place)
    if not owner then
      return nil
    elseif not group_of[owner] then
      group_of[owner] = { owner = owner }
      table.insert(groups, owner == known:own_parameter(name) and 1 or #groups + 1, group_of[owner])
    end
    table.insert(group_of[owner], use)
  end
  return groups
end

--- Gives each parameter that PyTorch's notes tell apart a weight of its own, and marks the weights that are constants.
--- Tells whether it has added any.
---@param graph table
---@return boolean
function M.untie_by_notes(graph)
  local known, uses, has_added = torch_notes.of(graph), M.uses_of_parameters(graph), false
  for _, name in ipairs(text.sorted_keys(uses)) do
    local groups = not notes.role_of_weight(graph.weights[name]) and grouped_by_owner(known, name, uses[name]) or {}
    for i = #groups, 1, -1 do
      local group, own = groups[i], name
      if i > 1 then
        own = M.give_copy(graph, name, known:real_name(group.owner) or name, group)
        has_added = true
      end
      if group.owner == torch_notes.CONSTANT then
        M.mark_constant(graph, own)
      elseif group[2] then
        M.mark_shared(graph, own)
      end
    end
  end
  return has_added
end

-- The stored vector that is added to a node's result, or nil.
local function bias_of(graph, readers, copied, node)
  local follower = readers[node.outputs[1]] and readers[node.outputs[1]][1]
  for _, name in ipairs(follower and follower.op == "Add" and follower.inputs or {}) do
    if graph.weights[name] or copied[name] then
      return name
    end
  end
end

-- The nodes of a layer's second call are named "/fc_1/MatMul", where those of the first are "/fc/MatMul".
local function without_call_numbers(name)
  return (name:gsub("_%d+/", "/"))
end

local function is_called_again(graph, readers, copied, identity)
  local again = readers[identity.outputs[1]][1]
  if not identity.outputs[1]:find("^onnx::") then
    return false
  end
  local bias = bias_of(graph, readers, copied, again)
  for _, reader in ipairs(readers[identity.inputs[1]]) do
    if bias and bias == bias_of(graph, readers, copied, reader) then
      return true
    elseif not bias and without_call_numbers(reader.name) == without_call_numbers(again.name) then
      return true
    end
  end
  return false
end

local function untie_identities(graph, is_port)
  local _, readers = graph:links()
  local copied, is_untied = {}, {}
  for _, node in ipairs(graph.nodes) do
    if node.op == "Identity" and is_parameter(graph.weights[node.inputs[1]]) then
      copied[node.outputs[1]] = node
    end
  end
  for _, node in ipairs(graph.nodes) do
    local source, name = node.inputs[1], node.outputs[1]
    local is_copy = copied[name] and readers[name] and #readers[source] > 1 and not (is_port[source] or is_port[name])
    if is_copy and not is_called_again(graph, readers, copied, node) then
      is_untied[node] = true
    end
  end
  graph:keep_nodes(function(node)
    if is_untied[node] then
      graph:set_weight(node.outputs[1], graph:constant(node.inputs[1]))
      graph.weights[node.outputs[1]].is_frozen = node.is_frozen
    end
    return not is_untied[node]
  end)
  return next(is_untied) ~= nil
end

-- A statistic is never the same thing as a parameter. Only a ts.nn.BatchNorm shares its own among several nodes.
local function untie_statistics(graph, is_port)
  local _, readers = graph:links()
  local has_changed = false
  for _, node in ipairs(graph.nodes) do
    local may_be_merged = node.op == "BatchNormalization" and not notes.role_of_node(node)
    for _, place in ipairs(may_be_merged and { MEAN, VARIANCE } or {}) do
      local name = node.inputs[place]
      if is_parameter(graph.weights[name]) and #readers[name] > 1 and not is_port[name] then
        table.remove(readers[name])
        node.inputs[place] = graph:weight(name .. "_statistic", graph:constant(name))
        has_changed = true
      end
    end
  end
  return has_changed
end

--- Gives each such parameter of the outermost graph a weight of its own. Tells whether there was any.
---@param graph table
---@return boolean
function M.untie(graph)
  local is_port = port_names(graph)
  local had_identities = untie_identities(graph, is_port)
  local had_statistics = untie_statistics(graph, is_port)
  if had_identities then
    M.mark_all_shared(graph)
  end
  return M.untie_by_notes(graph) or had_identities or had_statistics
end

return M
