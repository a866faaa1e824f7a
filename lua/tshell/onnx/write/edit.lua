-- Replacing, inserting and removing nodes. A new part is a Lua function, which is exported on the values of a run and
-- inlined. The changed model is then run, so that a part that does not fit is refused at once.
local builder = require("tshell.onnx.write.builder")
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local export = require("tshell.onnx.export.export")
local find = require("tshell.onnx.look.find")
local inline = require("tshell.onnx.write.inline")
local kinds = require("tshell.base.kinds")
local opsets = require("tshell.onnx.write.opsets")
local text = require("tshell.base.text")
local types_of = require("tshell.onnx.write.types")
local values = require("tshell.onnx.values")

local M = {}

local Edit = {}
Edit.__index = Edit

local function start(m, options)
  local self = { model = m, graph = builder.from(m), sample = options.sample, parts = {}, changes = {} }
  return setmetatable(self, Edit)
end

function Edit:fail(place, format, ...)
  text.fail("%s: %s: %s", self.model.path, place, format:format(...))
end

local function place_of(node)
  return ("node '%s' (%s)"):format(node.name, node.op)
end

function Edit:picked_nodes(what)
  local picked, nodes = find.set_of(self.model, what), {}
  for source in pairs(picked) do
    if source.graph ~= 0 then
      self:fail(place_of(source), "it lies in a subgraph or a function, and only the outer graph's nodes can be edited")
    end
  end
  for _, node in ipairs(self.graph.nodes) do
    if picked[node.source] then
      table.insert(nodes, node)
    end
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

-- Axes are free if they are in the model. Those of one formula are equal, and so are unknown ones of one length.
function Edit:free_axes(name, x)
  local axes, shape = {}, self.model:shape_of(name)
  for axis, length in pairs(x.shape) do
    local formula = shape and #shape == x.ndim and shape[axis] or "?"
    if formula == "?" then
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
function Edit:part_for(place, f, names, found)
  local arguments, traced, fed, dynamic, key = {}, {}, {}, {}, {}
  for _, name in ipairs(names) do
    local x = found[name]
    local is_constant = name == "" or self.graph:constant(name) and not self.model.optional_inputs[name]
    if x and not core.is_tensor(x) then
      self:fail(place, "'%s' is no tensor", name)
    elseif not is_constant then
      local input = "input_" .. #traced
      table.insert(traced, x)
      table.insert(arguments, { traced = #traced })
      fed[input] = name
      dynamic[input] = self:free_axes(name, x)
      table.insert(key, ("%s %s %s"):format(x.dtype, x.shape, self.model:shape_of(name)))
    elseif takes_weights(f) then
      table.insert(arguments, { constant = x and core.freeze(x) })
      table.insert(key, name)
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
    local done, part = core.try(export.to_model, call, traced, { dynamic = dynamic })
    self.parts[key] = done and part or self:fail(place, "%s", part)
  end
  return self.parts[key], fed, { self.parts[key](table.unpack(traced)) }
end

function Edit:note_change(place, name, old, new)
  if core.is_tensor(old) and (old.dtype ~= new.dtype or old.shape ~= new.shape) then
    local readers = select(2, self.graph:links())
    local describe = values.describe
    local how = ("%s: '%s' would be %s, where it was %s"):format(place, name, describe(new), describe(old))
    if old.dtype ~= new.dtype and readers[name] then
      text.fail("%s: %s", self.model.path, how)
    end
    table.insert(self.changes, how)
  end
end

-- The part's results take those names.
function Edit:splice(part, fed, prefix, names)
  local made = inline.model(self.graph, part, fed, prefix .. "/")
  local producers, renamed = self.graph:links(), {}
  for i, name in ipairs(names) do
    local result = part.outputs[i] and made[part.outputs[i].name]
    if result and name ~= "" then
      renamed[result] = name
      producers[result].name = i == 1 and self.graph:fresh(prefix) or producers[result].name
    end
  end
  self.graph:rename(renamed)
end

-- Outputs whose shapes have changed are declared anew.
function Edit:declare_outputs(changed, results)
  local before = self:values_of(require("tshell.onnx.naming").of(self.graph.outputs))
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

local function names_around(nodes)
  local names = {}
  for _, node in ipairs(nodes) do
    table.move(node.inputs, 1, #node.inputs, #names + 1, names)
    table.move(node.outputs, 1, #node.outputs, #names + 1, names)
  end
  return names
end

function Edit:require_unused(node, first)
  local readers = select(2, self.graph:links())
  for i = first, #node.outputs do
    local name = node.outputs[i]
    if name ~= "" and (readers[name] or self.model.outputs[name]) then
      self:fail(place_of(node), "its output %d, '%s', is needed, and nothing would give it", i, name)
    end
  end
end

function Edit:drop(nodes)
  local dropped = {}
  for _, node in ipairs(nodes) do
    dropped[node] = true
    self.graph.taken[node.name] = nil
  end
  self.graph:keep_nodes(function(node)
    return not dropped[node]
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
  local found, planned = self:values_of(names_around(nodes)), {}
  for i, node in ipairs(nodes) do
    local part, fed, results = self:part_for(place_of(node), f, node.inputs, found)
    if #results > #node.outputs then
      self:fail(place_of(node), "it has %s, and the function gives %d", text.count(#node.outputs, "output"), #results)
    end
    self:require_unused(node, #results + 1)
    for k, y in ipairs(results) do
      self:note_change(place_of(node), node.outputs[k], found[node.outputs[k]], y)
    end
    planned[i] = { part = part, fed = fed }
  end
  self:drop(nodes)
  for i, node in ipairs(nodes) do
    self:splice(planned[i].part, planned[i].fed, node.name, node.outputs)
  end
  return self:finish()
end

-- The name stays with what later nodes read, unless it is an input's.
function Edit:insert_after(place, name, f, found)
  local graph = self.graph
  local part, fed, results = self:part_for(place, f, { name }, found)
  if #results ~= 1 then
    self:fail(place, "the function must give one tensor, and gives %d", #results)
  end
  self:note_change(place, name, found[name], results[1])
  opsets.upgrade(graph, part.opset)
  local producer, other = graph:links()[name], graph:fresh(name .. (self.model.inputs[name] and "_after" or "_before"))
  if producer then
    for i, output in ipairs(producer.outputs) do
      producer.outputs[i] = output == name and other or output
    end
    fed.input_0 = fed.input_0 and other
    self:splice(part, fed, name .. "_inserted", { name })
    return
  end
  for _, node in ipairs(graph.nodes) do
    builder.redirect(node, { [name] = other })
  end
  self:splice(part, fed, name .. "_inserted", { other })
end

---@param m table
---@param what any nodes, or the name of an input
---@param f function
---@param options table `sample`
---@return table
function M.insert(m, what, f, options)
  require_callable(f)
  local self, names, places = start(m, options), {}, {}
  if type(what) == "string" and m.inputs[what] then
    names[1] = what
    places[1] = ("input '%s'"):format(what)
  else
    for i, node in ipairs(self:picked_nodes(what)) do
      names[i] = node.outputs[1]
      places[i] = place_of(node)
      for _, output in ipairs(node.outputs) do
        names[i] = output == what and output or names[i]
      end
    end
  end
  local found = self:values_of(names)
  for i, name in ipairs(names) do
    self:insert_after(places[i], name, f, found)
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
function Edit:bypass(node, found)
  local graph, output, source = self.graph, node.outputs[1], nil
  for _, name in ipairs(node.source.inputs) do
    source = source or name ~= "" and not graph:constant(name) and name
  end
  if not source then
    self:fail(place_of(node), "it has no input that could take the place of its output")
  end
  self:require_unused(node, 2)
  self:note_change(place_of(node), output, found[output], found[source])
  source = self.replaced[source] or source
  self:drop({ node })
  if not self.model.outputs[output] then
    self.replaced[output] = source
    for _, other in ipairs(graph.nodes) do
      builder.redirect(other, { [output] = source })
    end
  elseif graph:links()[source] and not self.model.outputs[source] then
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
  local found = nodes[1] and self:values_of(names_around(nodes))
  for _, node in ipairs(nodes) do
    self:bypass(node, found)
  end
  return self:finish()
end

return M
