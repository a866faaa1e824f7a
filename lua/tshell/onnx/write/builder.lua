-- The graph builder, on which every changed or new model is made.
--
-- A graph is plain tables that may be changed at will:
--
--   nodes            a list of {name, op, domain, inputs, outputs, attributes}. A name that is left out is "".
--                    An attribute that is a subgraph is such a graph too, whose `parent` is the graph around it.
--   inputs, outputs  lists of {name, dtype, shape}
--   weights          by name: {dtype, shape}, with the elements behind `graph:constant(name)`. One that `is_frozen`
--                    is not trained, and what is made of it must be marked so too. For its `role`, see notes.lua.
--   inner            by name: the types that the file declares for inner values
--
-- The outermost graph also has `opsets` and `metadata`. Whatever came from a file keeps its `message`, so that the
-- fields that tshell does not know survive: see load.lua and store.lua. No weight is read or copied on the way.
local core = require("tshell.core")
local load = require("tshell.onnx.write.load")
local store = require("tshell.onnx.write.store")
local text = require("tshell.base.text")

local M = { OPSET = 20 }

local Graph = { is_graph = true }
Graph.__index = Graph

local function new_graph(parent)
  local graph = { nodes = {}, inputs = {}, outputs = {}, weights = {}, inner = {}, parent = parent }
  graph.root = parent and parent.root or graph
  if not parent then
    graph.taken = {}
    graph.suffixes = {}
    graph.opsets = {}
    graph.metadata = {}
    graph.weight_count = 0
  end
  return setmetatable(graph, Graph)
end

--- An empty graph.
---@param opset? integer
---@return table
function M.new(opset)
  local graph = new_graph()
  graph.opsets[""] = opset or M.OPSET
  return graph
end

--- A model's graph, to change. The model stays as it is.
---@param m table
---@return table
function M.from(m)
  return load.model(m, new_graph())
end

--- An empty graph, to be an attribute of one of this one's nodes.
function Graph:subgraph()
  return new_graph(self)
end

--- A name that no value or node has, in any graph of the model.
function Graph:fresh(wish)
  local root = self.root
  local name = wish
  while root.taken[name] do
    root.suffixes[wish] = (root.suffixes[wish] or 0) + 1
    name = ("%s_%d"):format(wish, root.suffixes[wish])
  end
  root.taken[name] = true
  return name
end

--- A length is a number, a name, or "?".
function Graph:input(name, dtype, lengths)
  self.root.taken[name] = true
  table.insert(self.inputs, { name = name, dtype = dtype, shape = lengths })
  return name
end

function Graph:output(name, dtype, lengths)
  table.insert(self.outputs, { name = name, dtype = dtype, shape = lengths })
  return name
end

--- Adds a weight, or replaces that of the same name. The tensor is taken over, and becomes read-only.
function Graph:set_weight(name, x)
  local root, old = self.root, self.weights[name]
  local weight = { dtype = x.dtype, shape = x.shape, tensor = core.freeze(x) }
  root.taken[name] = true
  root.weight_count = root.weight_count + 1
  weight.place = old and old.place or root.weight_count
  weight.replaced = old and (old.replaced or not old.is_sparse and old.message)
  weight.is_frozen = old and old.is_frozen
  weight.role = old and old.role
  self.weights[name] = weight
  return name
end

--- The same, under a new name that is made of the wish.
function Graph:weight(wish, x)
  return self:set_weight(self:fresh(wish), x)
end

--- A weight that holds a list of integers, such as a shape.
function Graph:integers(list)
  return self:weight("integers", core.tensor(list, "int64", "cpu"))
end

--- The weight of that name, here or in a graph around this one.
function Graph:find_weight(name)
  if self.weights[name] or not self.parent then
    return self.weights[name]
  end
  return self.parent:find_weight(name)
end

--- Whether it is a frozen weight, or a Constant node that stands for one.
function Graph:is_frozen(name)
  local weight = self:find_weight(name)
  if weight then
    return weight.is_frozen
  end
  for _, node in ipairs(self.root.nodes) do
    if node.outputs[1] == name then
      return node.is_frozen
    end
  end
end

--- The elements of a weight or of a Constant node; or nil.
function Graph:constant(name)
  local weight = self:find_weight(name)
  if weight then
    weight.tensor = weight.tensor or weight.read()
    return weight.tensor
  end
  for _, node in ipairs(self.nodes) do
    if node.outputs[1] == name then
      return node.op == "Constant" and node.domain == "" and M.value_of_constant(node) or nil
    end
  end
  return self.parent and self.parent:constant(name)
end

local CONSTANT_DTYPES = {
  value_float = "float32",
  value_floats = "float32",
  value_int = "int64",
  value_ints = "int64",
  value_string = "string",
  value_strings = "string",
}

--- What a Constant node gives, or nil if that cannot be read.
---@param node table
---@return Tensor?
function M.value_of_constant(node)
  local kind, value = next(node.attributes)
  if CONSTANT_DTYPES[kind] then
    return core.tensor(value, CONSTANT_DTYPES[kind], "cpu")
  end
  return core.is_tensor(value) and value or nil
end

local function output_names(graph, name, outputs)
  if type(outputs) == "table" then
    for _, output in ipairs(outputs) do
      graph.root.taken[output] = true
    end
    return { table.unpack(outputs) }
  end
  local names = { name }
  for i = 2, outputs or 1 do
    names[i] = graph:fresh(name)
  end
  return names
end

--- Adds a node, and gives the names of its outputs. An input is a name, a tensor, or false if it is left out.
--- The options are its `name`, its `domain`, its `role`, and its `outputs` as a number or a list of names.
function Graph:node(op, inputs, attributes, options)
  options = options or {}
  local node = { op = op, domain = options.domain or "", inputs = {}, attributes = attributes or {} }
  node.name = self:fresh(options.name or op)
  node.role = options.role
  for i, input in ipairs(inputs) do
    if core.is_tensor(input) then
      input = self:weight(node.name .. "_constant", input)
    end
    node.inputs[i] = input or ""
  end
  while node.inputs[#node.inputs] == "" do
    table.remove(node.inputs)
  end
  node.outputs = output_names(self, node.name, options.outputs)
  self.root.opsets[node.domain] = self.root.opsets[node.domain] or 1
  table.insert(self.nodes, node)
  return table.unpack(node.outputs)
end

local NO_BODIES = {}

--- The subgraphs of a node.
---@param node table
---@return table[]
function M.bodies(node)
  local bodies = NO_BODIES
  for name, value in pairs(node.attributes) do
    if getmetatable(value) == Graph then
      bodies = { table.unpack(bodies) }
      table.insert(bodies, name == "then_branch" and 1 or #bodies + 1, value)
    end
  end
  return bodies
end

--- Calls `action` on this graph, and then on each inside it.
function Graph:each_graph(action)
  action(self)
  for _, node in ipairs(self.nodes) do
    for _, body in ipairs(M.bodies(node)) do
      body:each_graph(action)
    end
  end
end

--- The set of the names that have their values from this graph itself.
function Graph:defined()
  local names = {}
  for name in pairs(self.weights) do
    names[name] = true
  end
  for _, port in ipairs(self.inputs) do
    names[port.name] = true
  end
  for _, node in ipairs(self.nodes) do
    for _, name in ipairs(node.outputs) do
      names[name] = true
    end
  end
  names[""] = nil
  return names
end

local function add_captures(body, list)
  local seen = body:defined()
  local function add(name)
    if name ~= "" and not seen[name] then
      seen[name] = true
      table.insert(list, name)
    end
  end
  for _, node in ipairs(body.nodes) do
    for _, name in ipairs(M.reads(node)) do
      add(name)
    end
  end
  for _, port in ipairs(body.outputs) do
    add(port.name)
  end
end

--- A node's inputs, and then the values that its subgraphs read from around them.
---@param node table
---@return string[]
function M.reads(node)
  local bodies = M.bodies(node)
  if not bodies[1] then
    return node.inputs
  end
  local list = { table.unpack(node.inputs) }
  for _, body in ipairs(bodies) do
    add_captures(body, list)
  end
  return list
end

--- By the name of each value: the node that makes it; and the list of those that read it.
function Graph:links()
  local producers, readers = {}, {}
  for _, node in ipairs(self.nodes) do
    for _, name in ipairs(node.outputs) do
      producers[name] = node
    end
    for _, name in ipairs(M.reads(node)) do
      readers[name] = readers[name] or {}
      table.insert(readers[name], node)
    end
  end
  producers[""] = nil
  return producers, readers
end

local function rename_in(list, names)
  for i, name in ipairs(list) do
    list[i] = names[name] or name
  end
end

local function rename_keys(by_name, names)
  local renamed = {}
  for name, value in pairs(by_name) do
    renamed[names[name] or name] = value
  end
  return renamed
end

--- Makes a node, and its subgraphs, read other values: `names` has old = new.
---@param node table
---@param names table
function M.redirect(node, names)
  rename_in(node.inputs, names)
  for _, body in ipairs(M.bodies(node)) do
    local captured, outer = {}, {}
    add_captures(body, captured)
    for _, name in ipairs(captured) do
      outer[name] = names[name]
    end
    if next(outer) then
      body:rename(outer)
    end
  end
end

--- Gives values other names, wherever they are made or read: `names` has old = new.
function Graph:rename(names)
  for _, node in ipairs(self.nodes) do
    M.redirect(node, names)
    rename_in(node.outputs, names)
  end
  for _, ports in ipairs({ self.inputs, self.outputs }) do
    for _, port in ipairs(ports) do
      port.name = names[port.name] or port.name
    end
  end
  self.weights = rename_keys(self.weights, names)
  self.inner = rename_keys(self.inner, names)
  for _, name in pairs(names) do
    self.root.taken[name] = true
  end
end

--- Keeps the nodes that pass a test.
function Graph:keep_nodes(test)
  local kept = {}
  for _, node in ipairs(self.nodes) do
    if test(node) then
      table.insert(kept, node)
    end
  end
  self.nodes = kept
end

--- Puts each node after those that it reads. Nodes that are in order stay so.
function Graph:sort()
  local producers, sorted, seen = self:links(), {}, {}
  for _, first in ipairs(self.nodes) do
    local stack = {}
    local function open(node)
      if node and not seen[node] then
        seen[node] = true
        table.insert(stack, { node = node, reads = M.reads(node), next = 1 })
      end
    end
    open(first)
    while stack[1] do
      local top = stack[#stack]
      local name = top.reads[top.next]
      top.next = top.next + 1
      if name then
        open(producers[name])
      else
        table.insert(sorted, table.remove(stack).node)
      end
    end
  end
  self.nodes = sorted
end

--- Drops the nodes and weights that no output needs, also in subgraphs. Inputs stay, but for those that have such
--- a weight as their default.
function Graph:prune()
  self:sort()
  local needed, live = {}, {}
  for _, port in ipairs(self.outputs) do
    needed[port.name] = true
  end
  for i = #self.nodes, 1, -1 do
    local node = self.nodes[i]
    for _, name in ipairs(node.outputs) do
      live[node] = live[node] or name ~= "" and needed[name]
    end
    if live[node] then
      for _, body in ipairs(M.bodies(node)) do
        body:prune()
      end
      for _, name in ipairs(M.reads(node)) do
        needed[name] = true
      end
    end
  end
  self:keep_nodes(function(node)
    return live[node]
  end)
  for i = #self.inputs, 1, -1 do
    if self.weights[self.inputs[i].name] and not needed[self.inputs[i].name] then
      table.remove(self.inputs, i)
    end
  end
  for _, name in ipairs(text.sorted_keys(self.weights)) do
    if not needed[name] then
      self.weights[name] = nil
    end
  end
end

local function copy_of(items)
  local copy = {}
  for key, item in pairs(items) do
    copy[key] = item
  end
  return copy
end

--- A node that can be changed without changing this one. Its subgraphs are the same.
---@param node table
---@return table
function M.copy_node(node)
  local copy = copy_of(node)
  copy.inputs = copy_of(node.inputs)
  copy.outputs = copy_of(node.outputs)
  copy.attributes = copy_of(node.attributes)
  return copy
end

--- Adds a weight that is equal to another, and gives its name. Nothing is read.
function Graph:copy_weight(name, wish)
  local root, weight = self.root, copy_of(self.weights[name])
  root.weight_count = root.weight_count + 1
  weight.place = root.weight_count
  weight.declared = nil
  local new = self:fresh(wish)
  self.weights[new] = weight
  return new
end

--- A graph that can be changed without changing this one. They share their weights' elements.
function Graph:copy(parent)
  local copy = setmetatable(copy_of(self), Graph)
  copy.parent = parent
  copy.root = parent and parent.root or copy
  for field in ("nodes inputs outputs weights inner taken suffixes opsets metadata"):gmatch("%S+") do
    copy[field] = self[field] and copy_of(self[field])
  end
  for _, ports in ipairs({ copy.inputs, copy.outputs }) do
    for i, port in ipairs(ports) do
      ports[i] = copy_of(port)
    end
  end
  for i, node in ipairs(self.nodes) do
    copy.nodes[i] = M.copy_node(node)
    for name, value in pairs(node.attributes) do
      if getmetatable(value) == Graph then
        copy.nodes[i].attributes[name] = value:copy(copy)
      end
    end
  end
  return copy
end

--- Forgets the declared types of inner values, which a change may have made untrue.
function Graph:forget_inner_types()
  self:each_graph(function(graph)
    graph.inner = {}
  end)
end

--- The model that the graph now describes. The graph may be changed further.
function Graph:model(path, options)
  self:each_graph(Graph.sort)
  return store.model(self, path, options)
end

return M
