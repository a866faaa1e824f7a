-- Replacing, inserting and removing nodes. A new part is a Lua function, which is exported on the values of a run and
-- inlined. The changed model is then run, so that a part that does not fit is refused at once. Inside a
-- subgraph, where no run is sure to come, a part must keep the shapes.
local builder = require("tshell.onnx.write.builder")
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local example = require("tshell.onnx.example")
local export = require("tshell.onnx.export.export")
local find = require("tshell.onnx.look.find")
local inline = require("tshell.onnx.write.inline")
local inner = require("tshell.onnx.write.inner")
local kinds = require("tshell.base.kinds")
local naming = require("tshell.onnx.naming")
local opsets = require("tshell.onnx.write.opsets")
local private = require("tshell.onnx.private")
local simplify = require("tshell.onnx.simplify.simplify")
local text = require("tshell.base.text")
local types_of = require("tshell.onnx.write.types")
local values = require("tshell.onnx.values")

local M = {}

local Edit = {}
Edit.__index = Edit

local function start(m, options)
  local self = { model = m, graph = builder.from(m), sample = options.sample, parts = {}, changes = {} }
  self.owners = {}
  return setmetatable(self, Edit)
end

function Edit:fail(place, format, ...)
  text.fail("%s: %s: %s", self.model.path, place, format:format(...))
end

local function place_of(node)
  return ("node '%s' (%s)"):format(node.name, node.op)
end

-- Each gets its graph among the `owners`.
function Edit:picked_nodes(what)
  local picked, nodes = find.set_of(self.model, what), {}
  for source in pairs(picked) do
    self.is_deep = self.is_deep or source.graph ~= 0
  end
  if self.is_deep then
    opsets.inline_functions(self.graph)
    simplify.separate_names(self.graph)
  end
  self.graph:each_graph(function(graph)
    for _, node in ipairs(graph.nodes) do
      if picked[node.source] then
        picked[node.source] = nil
        self.owners[node] = graph
        table.insert(nodes, node)
      end
    end
  end)
  if next(picked) then
    self:fail(place_of(next(picked)), "it calls a function, so it cannot be edited together with nodes inside others")
  end
  return nodes
end

function Edit:inputs()
  self.sample = self.sample or self.model:example_inputs()
  return self.sample
end

-- Gives name = value, in one run.
function Edit:values_of(names)
  local wanted, seen = {}, { [""] = true }
  for _, name in ipairs(names) do
    if not seen[name] then
      seen[name] = true
      table.insert(wanted, name)
    end
  end
  local ran, found = core.try(calls.run_aside, self.model, self:inputs(), wanted)
  if not ran then
    text.fail("%s: an edit needs inputs that the model runs on, as {sample = ...} (%s)", self.model.path, found)
  end
  return found
end

-- Branches may take other lengths than each other, as for two sample rates.
function Edit:samples_for_branches()
  local samples = { self:inputs() }
  for _, factor in ipairs({ 1, 0.5, 2 }) do
    local sizes = example.sizes(self.model, {})
    for name, length in pairs(sizes) do
      sizes[name] = length > 1 and math.floor(length * factor) or length
    end
    table.insert(samples, self.model:example_inputs(sizes))
  end
  return samples
end

local function add_values(found, names, tensors)
  for i, name in ipairs(names) do
    found[name] = tensors[i]
  end
end

-- The same for the inputs and the outputs of nodes, under the names that they have in the new graph.
function Edit:values_around(nodes)
  local names, sources, found = {}, {}, {}
  for _, node in ipairs(nodes) do
    sources[node.source] = true
    table.move(node.inputs, 1, #node.inputs, #names + 1, names)
    table.move(node.outputs, 1, #node.outputs, #names + 1, names)
  end
  if not self.is_deep then
    return self:values_of(names)
  end
  local around, problems = inner.around(self.model, self:samples_for_branches(), sources)
  for _, node in ipairs(nodes) do
    if not around[node.source] then
      local problem = problems[node.source] or "this run does not"
      self:fail(place_of(node), "an edit needs inputs that reach it, as {sample = ...} (%s)", problem)
    end
    add_values(found, node.inputs, around[node.source].inputs)
    add_values(found, node.outputs, around[node.source].outputs)
  end
  return found
end

-- Nil for a value of a subgraph or a function.
function Edit:known_shape(name)
  return core.model_find(private.handle(self.model), name) and self.model:shape_of(name)
end

-- Axes are free if they are in the model. Those of one formula are equal, and so are unknown ones of one length and,
-- where nothing is known, of one place from the end.
function Edit:free_axes(name, x)
  local axes, shape = {}, self:known_shape(name)
  for axis, length in pairs(x.shape) do
    local formula = shape and #shape == x.ndim and shape[axis]
    if not formula then
      axes[axis] = ("length_%d_%d"):format(length, x.ndim - axis)
    elseif formula == "?" then
      axes[axis] = "length_" .. length
    elseif type(formula) == "string" then
      axes[axis] = formula:gsub("%+", " plus ")
    end
  end
  return axes
end

-- The library's functions and layers are not given the weights, which they would take for other arguments.
local function takes_weights(f)
  return type(f) == "function" and debug.getinfo(f, "S").what ~= "C"
end

-- The function as a model, and which value feeds each of its inputs.
function Edit:part_for(graph, place, f, names, found)
  local arguments, traced, fed, dynamic, key = {}, {}, {}, {}, {}
  local ways = { frozen = {}, may_fix = self.is_deep }
  for _, name in ipairs(names) do
    local x = found[name]
    local is_constant = name == "" or graph:constant(name) and not self.model.optional_inputs[name]
    if x and not core.is_tensor(x) then
      self:fail(place, "'%s' is no tensor", name)
    elseif not is_constant then
      local input = "input_" .. #traced
      table.insert(traced, x)
      table.insert(arguments, { traced = #traced })
      fed[input] = name
      dynamic[input] = self:free_axes(name, x)
      table.insert(key, ("%s %s %s"):format(x.dtype, x.shape, self:known_shape(name)))
    elseif takes_weights(f) then
      table.insert(arguments, { constant = x and core.freeze(x) })
      table.insert(key, name)
      if graph:is_frozen(name) then
        table.insert(ways.frozen, arguments[#arguments].constant)
      end
    end
  end
  local function call(...)
    local given = {}
    for i, argument in ipairs(arguments) do
      given[i] = argument.traced and select(argument.traced, ...) or argument.constant
    end
    return f(table.unpack(given, 1, #arguments))
  end
  key = table.concat(key, "\0")
  if not self.parts[key] then
    local done, part = core.try(export.to_model, call, traced, { dynamic = dynamic }, ways)
    self.parts[key] = done and part or self:fail(place, "%s", part)
  end
  return self.parts[key], fed, { self.parts[key](table.unpack(traced)) }
end

function Edit:note_change(graph, place, name, old, new)
  if core.is_tensor(old) and (old.dtype ~= new.dtype or old.shape ~= new.shape) then
    local readers = select(2, graph:links())
    local describe = values.describe
    local how = ("%s: '%s' would be %s, where it was %s"):format(place, name, describe(new), describe(old))
    if old.dtype ~= new.dtype and readers[name] then
      text.fail("%s: %s", self.model.path, how)
    elseif graph.parent then
      text.fail("%s: %s, and inside a subgraph that must not change", self.model.path, how)
    end
    table.insert(self.changes, how)
  end
end

-- The part's results take those names.
local function splice(graph, part, fed, prefix, names)
  local made = inline.model(graph, part, fed, prefix .. "/")
  local producers, renamed = graph:links(), {}
  for i, name in ipairs(names) do
    local result = part.outputs[i] and made[part.outputs[i].name]
    if result and name ~= "" then
      renamed[result] = name
      producers[result].name = i == 1 and graph:fresh(prefix) or producers[result].name
    end
  end
  graph:rename(renamed)
end

-- Outputs whose shapes have changed are declared anew.
function Edit:declare_outputs(changed, results)
  local before = self:values_of(naming.of(self.graph.outputs))
  local types = types_of.new(changed, self:inputs())
  for _, port in ipairs(self.graph.outputs) do
    local old, new = before[port.name], results[port.name]
    if core.is_tensor(new) and (old.dtype ~= new.dtype or old.shape ~= new.shape) then
      port.dtype, port.shape = types:require(port.name)
    end
  end
end

function Edit:finish()
  local graph = self.graph
  graph:prune()
  if not self.changes[1] then
    return graph:model()
  end
  graph:forget_inner_types()
  local changed = graph:model()
  local inputs = calls.with_states(self.model, self:inputs())
  local ran, results = core.try(changed.run, changed, inputs)
  if not ran then
    text.fail("%s: %s, and then %s", self.model.path, self.changes[1], results)
  end
  self:declare_outputs(changed, results)
  return graph:model()
end

local function require_callable(f)
  if not kinds.is_callable(f) then
    text.fail("expected a function or a module, not %s", core.type_phrase(f))
  end
end

local function is_output(graph, name)
  return naming.set_of(naming.of(graph.outputs))[name]
end

function Edit:require_unused(node, first)
  local graph = self.owners[node]
  local readers = select(2, graph:links())
  for i = first, #node.outputs do
    local name = node.outputs[i]
    if name ~= "" and (readers[name] or is_output(graph, name)) then
      self:fail(place_of(node), "its output %d, '%s', is needed, and nothing would give it", i, name)
    end
  end
end

function Edit:drop(node)
  self.graph.taken[node.name] = node.source.graph ~= 0 or nil -- another subgraph may have that name too
  self.owners[node]:keep_nodes(function(other)
    return other ~= node
  end)
end

---@param m table
---@param what any
---@param f function
---@param options table `sample`
---@return table
function M.replace(m, what, f, options)
  require_callable(f)
  local self = start(m, options)
  local nodes = self:picked_nodes(what)
  local found, planned = self:values_around(nodes), {}
  for i, node in ipairs(nodes) do
    local part, fed, results = self:part_for(self.owners[node], place_of(node), f, node.inputs, found)
    if #results > #node.outputs then
      self:fail(place_of(node), "it has %s, and the function gives %d", text.count(#node.outputs, "output"), #results)
    end
    self:require_unused(node, #results + 1)
    for k, y in ipairs(results) do
      self:note_change(self.owners[node], place_of(node), node.outputs[k], found[node.outputs[k]], y)
    end
    planned[i] = { part = part, fed = fed }
  end
  for _, node in ipairs(nodes) do
    self:drop(node)
  end
  for i, node in ipairs(nodes) do
    splice(self.owners[node], planned[i].part, planned[i].fed, node.name, node.outputs)
  end
  return self:finish()
end

-- The name stays with what later nodes read, unless it is an input's.
function Edit:insert_after(graph, place, name, f, found)
  local part, fed, results = self:part_for(graph, place, f, { name }, found)
  if #results ~= 1 then
    self:fail(place, "the function must give one tensor, and gives %d", #results)
  end
  self:note_change(graph, place, name, found[name], results[1])
  opsets.upgrade(self.graph, part.opset)
  local producer, other = graph:links()[name], graph:fresh(name .. (self.model.inputs[name] and "_after" or "_before"))
  if producer then
    for i, output in ipairs(producer.outputs) do
      producer.outputs[i] = output == name and other or output
    end
    fed.input_0 = fed.input_0 and other
    splice(graph, part, fed, name .. "_inserted", { name })
    return
  end
  for _, node in ipairs(graph.nodes) do
    builder.redirect(node, { [name] = other })
  end
  splice(graph, part, fed, name .. "_inserted", { other })
end

---@param m table
---@param what any nodes, or the name of an input
---@param f function
---@param options table `sample`
---@return table
function M.insert(m, what, f, options)
  require_callable(f)
  local self = start(m, options)
  if type(what) == "string" and m.inputs[what] then
    self:insert_after(self.graph, ("input '%s'"):format(what), what, f, self:values_of({ what }))
    return self:finish()
  end
  local nodes, names = self:picked_nodes(what), {}
  local found = self:values_around(nodes)
  for i, node in ipairs(nodes) do
    names[i] = node.outputs[1]
    for place, output in ipairs(node.source.outputs) do
      names[i] = output == what and node.outputs[place] or names[i]
    end
  end
  for i, node in ipairs(nodes) do
    self:insert_after(self.owners[node], place_of(node), names[i], f, found)
  end
  return self:finish()
end

local function without(ports, name)
  local kept = {}
  for _, port in ipairs(ports) do
    if port.name ~= name then
      table.insert(kept, port)
    end
  end
  return kept
end

function Edit:remove_port(name)
  local graph = self.graph
  if self.model.outputs[name] then
    graph.outputs = without(graph.outputs, name)
    if not graph.outputs[1] then
      self:fail(("output '%s'"):format(name), "a model needs an output; to remove a node, give the node's name")
    end
    return
  end
  graph:prune()
  local readers = select(2, graph:links())[name]
  if readers and not graph.weights[name] then
    self:fail(("input '%s'"):format(name), "%s reads it", place_of(readers[1]))
  end
  graph.inputs = without(graph.inputs, name)
end

-- What read its output then reads its first input that is no constant.
function Edit:bypass(node, inputs, found)
  local graph, output, source = self.owners[node], node.outputs[1], nil
  for _, name in ipairs(inputs) do
    source = source or name ~= "" and not graph:constant(name) and name
  end
  if not source then
    self:fail(place_of(node), "it has no input that could take the place of its output")
  end
  self:require_unused(node, 2)
  self:note_change(graph, place_of(node), output, found[output], found[source])
  source = self.replaced[source] or source
  self:drop(node)
  if not is_output(graph, output) then
    self.replaced[output] = source
    for _, other in ipairs(graph.nodes) do
      builder.redirect(other, { [output] = source })
    end
  elseif graph:links()[source] and not is_output(graph, source) then
    self.replaced[source] = output
    graph:rename({ [source] = output })
  else
    graph:node("Identity", { source }, {}, { outputs = { output } })
  end
end

local function is_port(m, what)
  if type(what) ~= "string" or not (m.inputs[what] or m.optional_inputs[what] or m.outputs[what]) then
    return false
  end
  return not (m.outputs[what] and #m.outputs == 1 and find.nodes(m, { name = what })[1])
end

---@param m table
---@param what any nodes, or names of ports
---@param options table `sample`
---@return table
function M.remove(m, what, options)
  local self, picks = start(m, options), {}
  self.replaced = {}
  for _, item in ipairs(kinds.is_plain(what) and what[1] and what or { what }) do
    if is_port(m, item) then
      self:remove_port(item)
    else
      table.insert(picks, item)
    end
  end
  local nodes = picks[1] and self:picked_nodes(picks) or {}
  local found, inputs = nodes[1] and self:values_around(nodes), {}
  for i, node in ipairs(nodes) do
    inputs[i] = { table.unpack(node.inputs) } -- as they are before the first node is taken out
  end
  for i, node in ipairs(nodes) do
    self:bypass(node, inputs[i], found)
  end
  return self:finish()
end

return M
