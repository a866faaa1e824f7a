-- From a merged recording to a graph. A value that is the same in every call becomes a weight. Any other gets nodes
-- from the rule for its step, which writes them with the methods here.
local builder = require("tshell.onnx.write.builder")
local complex = require("tshell.onnx.export.complex_rules")
local copies = require("tshell.onnx.write.copies")
local core = require("tshell.core")
local inline = require("tshell.onnx.write.inline")
local opsets = require("tshell.onnx.write.opsets")
local proto = require("tshell.onnx.write.proto")
local rule_for = require("tshell.onnx.export.rules")
local sizes = require("tshell.onnx.export.sizes")
local text = require("tshell.base.text")

local M = {}

-- A constant above this size is not written out if a node can make it, or a view of a weight.
local LARGE = 1024
local FILLERS = { full = true, ramp = true, broadcast_to = true, positions = true }
local VIEWS = { transpose = true, reshape = true, squeeze = true, slice = true, index = true }

local LITERAL_DTYPES = { float32 = true, float64 = true, int64 = true }

local Writer = {}
Writer.__index = Writer

local function refuse(format, ...)
  text.fail("the function cannot be a model: " .. format, ...)
end

local function is_view_of_weight(value)
  if not value.step then
    return value.name or value.tensor and value.tensor.size > LARGE and core.is_frozen(value.tensor)
  end
  return VIEWS[value.step.name] and is_view_of_weight(value.step.inputs[1])
end

local function is_data(value)
  local x = value.tensor
  if value.varies or not x or value.version and value.version ~= select(3, core.identity(x)) then
    return false
  end
  return not value.step or not (FILLERS[value.step.name] and x.size > LARGE or is_view_of_weight(value))
end

--- Adds a node, and gives the names of its outputs. Its inputs are names, values, or false.
function Writer:node(op, inputs, attributes, options)
  local names = {}
  for i, input in ipairs(inputs) do
    names[i] = type(input) == "table" and self:operand(input) or input
  end
  for name, value in pairs(attributes or {}) do
    for _, item in ipairs(type(value) == "table" and not sizes.is_size(value) and value or { value }) do
      if sizes.is_size(item) then
        refuse("the %s of %s changes with the free sizes, and ONNX needs it fixed", name, op)
      end
    end
  end
  options = options or {}
  options.name = self.scope .. op
  return self.graph:node(op, names, attributes, options)
end

function Writer:cast(name, dtype)
  return self:node("Cast", { name }, { to = (proto.dtype_number(dtype)) })
end

-- Makes something once for each key.
function Writer:once(key, make, ...)
  self.made[key] = self.made[key] or make(self, ...)
  return self.made[key]
end

local function small_constant(self, values, dtype)
  return self.graph:weight("constant", core.tensor(values, dtype, "cpu"))
end

--- A number or a Size, as a tensor of rank 0.
function Writer:number(number, dtype)
  if not sizes.is_size(number) then
    return self:once(("%s %q"):format(dtype, number), small_constant, number, dtype)
  end
  return self:once(("%s %p"):format(dtype, number), function()
    local is_integer = sizes.is_integer(number)
    local name = self:node("Squeeze", { self:size(number), self:integers({ 0 }) })
    return dtype == (is_integer and "int64" or "float64") and name or self:cast(name, dtype)
  end)
end

-- The lengths that the graph has at this step: those of its inputs, those that Lua has read, and then all others.
function Writer:atoms()
  local atoms, seen = {}, {}
  local function add(value)
    for i, length in ipairs(value.is_ragged and {} or value.lengths) do
      if sizes.is_size(length) and not seen[length] then
        seen[length] = true
        table.insert(atoms, { size = length, value = value, axis = i - 1, symbol = self.symbols[length] })
      end
    end
  end
  for _, value in ipairs(self.recording.inputs) do
    add(value)
  end
  for _, is_measured in ipairs({ true, false }) do
    for i = 1, self.horizon do
      local value = self.recording.values[i]
      if value.depends and (value.is_measured or false) == is_measured and (is_measured or self.names[value]) then
        add(value)
      end
    end
  end
  return atoms
end

--- The length of an axis of a tensor in the graph, as a vector of one.
function Writer:length(name, axis)
  return self:once(("length %d %s"):format(axis, name), function()
    return self:node("Shape", { name }, { start = axis, ["end"] = axis ~= -1 and axis + 1 or nil })
  end)
end

function Writer:formula(formula, dtype)
  if type(formula) == "number" then
    return self:once(("%s [%q]"):format(dtype, formula), small_constant, { formula }, dtype)
  elseif not formula.op then
    local value = formula.value.dtype:find("complex") and self:parts(formula.value) or formula.value
    local length = self:length(self:operand(value), formula.axis)
    return dtype == "int64" and length or self:cast(length, dtype)
  end
  local operands = {}
  for i, operand in ipairs(formula) do
    operands[i] = self:formula(operand, dtype)
  end
  return self:node(formula.op == "FloorDiv" and "Div" or formula.op, operands) -- which divides nothing negative
end

--- A Size as a vector of one, of int64 or float64.
function Writer:size(size)
  return self:once(size, function()
    local formula = sizes.formula(size, self:atoms(), self.is_dense)
    if not formula then
      self.unexplained = size
      refuse("%s gets a number that changes with the free sizes (%s...), by no formula that is known", self.doing, size)
    end
    return self:formula(formula, sizes.is_integer(size) and "int64" or "float64")
  end)
end

--- A list of numbers, Sizes and names of vectors, as one vector of int64.
function Writer:integers(list)
  local parts, plain = {}, {}
  local function flush()
    table.insert(parts, self:once("integers " .. table.concat(plain, " "), small_constant, plain, "int64"))
    plain = {}
  end
  for _, item in ipairs(list) do
    if type(item) == "number" then
      table.insert(plain, item)
    else
      if plain[1] then
        flush()
      end
      table.insert(parts, type(item) == "string" and item or self:size(item))
    end
  end
  if plain[1] or not parts[1] then
    flush()
  end
  if not parts[2] then
    return parts[1]
  end
  return self:once("concat " .. table.concat(parts, " "), self.node, "Concat", parts, { axis = 0 })
end

--- The length of a value's axis: a number, or the name of a vector of one.
function Writer:length_of(value, axis)
  local length = value.lengths[axis % #value.lengths + 1]
  if value.is_ragged or sizes.is_size(length) then
    return self:length(self:operand(value), axis)
  end
  return length
end

--- A value's shape, as a vector.
function Writer:shape_of(value)
  for _, length in ipairs(value.lengths) do
    if sizes.is_size(length) then
      return self:node("Shape", { value })
    end
  end
  return value.is_ragged and self:node("Shape", { value }) or self:integers(value.lengths)
end

local function varying_literal(self, value)
  if #value.lengths == 0 then
    return self:number(value.literal[1], value.dtype)
  end
  local parts = {}
  for i, element in ipairs(value.literal) do
    parts[i] = self:node("Unsqueeze", { self:number(element, value.dtype), self:integers({ 0 }) })
  end
  return self:node("Reshape", { self:node("Concat", parts, { axis = 0 }), self:integers(value.lengths) })
end

local function weight_of(self, value, dtype)
  local x = value.tensor
  if x.ndim == 0 and not value.name and LITERAL_DTYPES[x.dtype] and dtype ~= "bool" then
    return self:number(core.totable(core.cast(x, dtype)), dtype)
  elseif dtype ~= x.dtype or not core.is_frozen(x) then
    x = core.tensor(x, dtype, "cpu") -- the caller's own tensor may change later
  end
  local name = self.graph:weight(value.name or "weight", x)
  self.graph.weights[name].is_frozen = value.is_frozen
  if not value.is_learnt then
    copies.mark_constant(self.graph, name)
  end
  return name
end

--- The name of a value, in a dtype or its own.
function Writer:operand(value, dtype)
  dtype = dtype or value.dtype
  if value.dtype:find("complex") then
    refuse("%s is complex, and ONNX takes only its real and imaginary parts", self.doing)
  end
  if is_data(value) and (dtype == value.dtype or not is_view_of_weight(value)) then
    return self:once(("weight %d %s"):format(value.id, dtype), weight_of, value, dtype)
  elseif value.literal and #value.lengths == 0 then
    return self:number(value.literal[1], dtype)
  elseif dtype ~= value.dtype then
    return self:once(("cast %d %s"):format(value.id, dtype), self.cast, self:operand(value), dtype)
  elseif value.literal then
    self.names[value] = self.names[value] or varying_literal(self, value)
  elseif not self.names[value] and value.step then
    self:write_step(value.step)
  elseif not self.names[value] then
    refuse("the results would differ, since it changes a tensor from outside it, which a module's state could hold")
  end
  return self.names[value]
end

local function part_of(self, value, imaginary)
  local part = { dtype = complex.real_dtype(value.dtype), lengths = value.lengths, is_ragged = value.is_ragged }
  part.id = -2 * value.id - (imaginary and 1 or 0)
  if not value.dtype:find("complex") then
    self.names[part] = self:node("Expand", { self:number(0, value.dtype), self:shape_of(value) })
  elseif is_data(value) then
    part.tensor = core.copy(core.complex_part(value.tensor, imaginary))
  elseif not value.step then
    refuse("its inputs cannot be complex")
  else
    if not self.names[value] then
      self:write_step(value.step)
    end
    self.names[part] = self.names[value][imaginary and 2 or 1]
  end
  return part
end

--- The real and the imaginary part of a value, as values.
function Writer:parts(value)
  local re = value.dtype:find("complex") and self:once("re " .. value.id, part_of, value, false) or value
  return re, self:once("im " .. value.id, part_of, value, true)
end

--- The number that a value of one element is in every call, or nil.
function Writer.constant_number(_, value)
  return is_data(value) and value.tensor.ndim == 0 and core.totable(value.tensor) or nil
end

-- Models keep the opset that they have until all rules have written theirs.
function Writer:call_model(step)
  local m, fed = step.settings.model, {}
  for i, name in ipairs(step.settings.inputs) do
    local port = m.inputs[name] or m.optional_inputs[name]
    fed[name] = self:operand(step.inputs[i], port and port.dtype)
  end
  local call = { model = m, fed = fed, wanted = step.settings.outputs, scope = self.scope, names = {} }
  for i in ipairs(call.wanted) do
    call.names[i] = self.graph:fresh("result")
  end
  table.insert(self.calls, call)
  return table.unpack(call.names)
end

function Writer:write_step(step)
  local outer = { scope = self.scope, doing = self.doing, horizon = self.horizon }
  self.scope = step.scope
  self.doing = step.name
  self.horizon = (step.results[1] or step.results[2]).id - 1
  local rule, names = rule_for(step.name), {}
  if complex.is_needed(step) then
    rule = complex.rule(step.name, rule)
  end
  if step.name == "model" then
    names = { self:call_model(step) }
  elseif step.name == "given_node" then
    local given = step.parameters
    names = { self:node(given.op, step.inputs, given.attributes, { domain = given.domain, outputs = #step.results }) }
  elseif rule then
    names = { rule(self, step.results[1], step.parameters, table.unpack(step.inputs)) }
  end
  if not names[1] and step.name == "unknown" then
    refuse("it does something that has no ONNX form, such as ts.tensor of a list of tensors: use ts.stack for that")
  elseif not names[1] then
    local dtype = step.inputs[1] and step.inputs[1].dtype or step.results[1].dtype
    refuse("%s of %s has no ONNX form", step.name, dtype)
  end
  for i, value in ipairs(step.results) do
    self.names[value] = names[i]
  end
  for field, before in pairs(outer) do
    self[field] = before
  end
end

-- Steps are written in their order, which also keeps the recursion through `operand` shallow.
function Writer:write_steps()
  local steps, needed, live = self.recording.steps, {}, {}
  for _, value in ipairs(self.recording.outputs) do
    needed[value] = true
  end
  for i = #steps, 1, -1 do
    for _, value in ipairs(steps[i].results) do
      live[i] = live[i] or value and needed[value] and not is_data(value)
    end
    for _, value in ipairs(live[i] and steps[i].inputs or {}) do
      needed[value] = true
    end
  end
  for i, step in ipairs(steps) do
    if live[i] and not self.names[step.results[1]] then
      self:write_step(step)
    end
  end
end

function Writer:inline_models()
  local graph, results = self.graph, {}
  for _, call in ipairs(self.calls) do
    opsets.upgrade(graph, call.model.opset or builder.OPSET)
  end
  for _, call in ipairs(self.calls) do
    for name, value in pairs(call.fed) do
      call.fed[name] = results[value] or value
    end
    local made = inline.model(graph, call.model, call.fed, call.scope, call.wanted)
    for i, name in ipairs(call.wanted) do
      results[call.names[i]] = made[name]
    end
  end
  if next(results) then
    graph:rename(results)
  end
end

function Writer:output_shape(value, port)
  local shape = {}
  for i, length in ipairs(value.lengths) do
    local symbol = port.symbols[i - 1]
    if value.is_ragged then
      shape[i] = symbol or "?"
    elseif sizes.is_size(length) then
      local formula = sizes.formula(length, self.named_sizes, false)
      local described = formula and sizes.describe(formula)
      shape[i] = symbol or described or ("%s_%d"):format(port.name, i - 1)
    elseif symbol then
      text.fail("dynamic: axis %d of '%s' has length %d whatever the free sizes are", i - 1, port.name, length)
    else
      shape[i] = length
    end
  end
  return shape
end

-- A value takes the name of its output, unless it is an input, a weight or another output.
function Writer:name_outputs()
  local graph, renamed = self.graph, {}
  local producers = graph:links()
  for _, port in ipairs(graph.outputs) do
    local name = port.name
    port.name = port.wanted
    if producers[name] and not renamed[name] then
      renamed[name] = port.name
    else
      graph:node("Identity", { name }, {}, { outputs = { port.name } })
    end
  end
  graph:rename(renamed)
end

function Writer:add_inputs(ports)
  for i, value in ipairs(self.recording.inputs) do
    local shape = { table.unpack(value.lengths) }
    for _, axis in ipairs(text.sorted_keys(ports[i].symbols)) do
      local size, symbol = shape[axis + 1], ports[i].symbols[axis]
      shape[axis + 1] = symbol
      if not self.symbols[size] then
        self.symbols[size] = symbol
        table.insert(self.named_sizes, { size = size, symbol = symbol })
      end
    end
    for axis, length in ipairs(shape) do
      shape[axis] = sizes.is_size(length) and "?" or length
    end
    if value.dtype:find("complex") then
      refuse("input '%s' is complex: give its real and imaginary parts", ports[i].name)
    end
    self.names[value] = self.graph:input(ports[i].name, value.dtype, shape)
  end
end

--- Gives the graph. Each port has a `name`, and the `symbols` of its free axes.
function Writer:write(inputs, outputs)
  for _, port in ipairs(outputs) do
    self.graph.taken[port.name] = true
  end
  self:add_inputs(inputs)
  self:write_steps()
  for i, value in ipairs(self.recording.outputs) do
    self.graph:output(self:operand(value), value.dtype, self:output_shape(value, outputs[i]))
    self.graph.outputs[i].wanted = outputs[i].name
  end
  copies.mark_all_shared(self.graph)
  self:inline_models()
  self:name_outputs()
  self.graph:prune()
  return self.graph
end

--- If its `write` fails for want of a formula, the Size is left as `unexplained`.
---@param recording table
---@param is_dense boolean
---@return table
function M.new(recording, is_dense)
  local self = { recording = recording, is_dense = is_dense, graph = builder.new(), scope = "", doing = "a result" }
  self.horizon = #recording.values
  for _, field in ipairs({ "names", "made", "calls", "symbols", "named_sizes" }) do
    self[field] = {}
  end
  return setmetatable(self, Writer)
end

return M
