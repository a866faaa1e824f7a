-- A Lua function as an ONNX model, for the shapes of one call.
--
-- The function runs on real tensors, and a tracer hears of each operation. One that takes a tensor which depends on
-- the arguments needs a rule, which writes its nodes. The model is then run, and must give what the function gave.
--
-- `values` has an entry for each tensor that depends on the arguments: its `name` in the graph, and the `version`
-- of its storage then. `written` has the storages that such values have been written into.
local core = require("tshell.core")
local model = require("tshell.onnx.model")
local proto = require("tshell.onnx.write.proto")
local rule_for = require("tshell.onnx.write.rules")
local text = require("tshell.base.text")
local ts = require("tshell")
local wire = require("tshell.onnx.write.wire")

local GRAPH, MODEL, IR_VERSION, OPSET = proto.GRAPH, proto.MODEL, 9, 20

local Recording = {}
Recording.__index = Recording

function Recording:name(stem)
  self.count = self.count + 1
  return ("%s_%d"):format(stem, self.count)
end

--- Adds a node, and gives the name of its output. Its inputs are names, or tensors.
function Recording:node(op, inputs, attributes)
  for i, input in ipairs(inputs) do
    inputs[i] = type(input) == "string" and input or self:operand(input)
  end
  local output = self:name(op)
  self.graph:add(GRAPH.NODES, proto.node(op, inputs, output, attributes))
  return output
end

function Recording:integers(list)
  return self:operand(core.tensor(core.integers(list, "a list"), "int64", "cpu"))
end

function Recording:reshape(x, shape)
  return self:node("Reshape", { x, self:integers(shape) }, { allowzero = 1 })
end

-- The entry holds the tensor, so that no other can get its identity.
function Recording:set_name(x, name)
  local key, _, version = core.identity(x)
  self.values[key] = { name = name, version = version, tensor = core.share(x) }
end

--- Whether a tensor's values depend on the arguments.
function Recording:depends(x)
  local key, storage = core.identity(x)
  return self.values[key] ~= nil or self.written[storage] ~= nil
end

local ALIASED = "the results would differ, since it writes to a tensor that shares its elements with another"

--- The name of a tensor, or of a weight that is made of it or of a Lua value, in a dtype or its own.
function Recording:operand(x, dtype)
  if not core.is_tensor(x) or not self:depends(x) then
    local name = self:name("weight")
    self.graph:add(GRAPH.WEIGHTS, proto.tensor(name, core.tensor(x, dtype, "cpu")))
    return name
  end
  local key, storage = core.identity(x)
  local value, write = self.values[key], self.written[storage]
  if not value or write and value.version < write.version then
    error(ALIASED, 0)
  elseif dtype and dtype ~= x.dtype then
    return self:node("Cast", { value.name }, { to = (proto.dtype_number(dtype)) })
  end
  return value.name
end

local NO_FORM = { assign = "assigning to elements", copy_into = "assigning to elements", unknown = "an operation" }

function Recording:write_nodes(operation)
  local name, y = operation.name, operation.results[1]
  if name == "read" then
    local reader = operation.settings.reader or "indexing or printing"
    error(("%s hands values to Lua, which the model could not do (a reduction can have keepdims)"):format(reader), 0)
  end
  local rule = rule_for(name)
  local made = rule and rule(self, y, operation.settings, table.unpack(operation.inputs))
  if not made then
    error(("%s has no ONNX form here"):format(NO_FORM[name] or name), 0)
  end
  return made
end

local function is_same(a, b)
  return a and b and core.identity(a) == core.identity(b)
end

function Recording:observe(operation)
  if operation.name == "random" then
    error("it draws random numbers", 0)
  end
  local target = operation.written
  local depends, has_lost_input = target and self:depends(target), false
  for _, x in ipairs(operation.inputs) do
    depends = depends or x and self:depends(x)
    has_lost_input = has_lost_input or is_same(x, target) and not self:depends(x)
  end
  if not depends then
    return
  end
  local y, made = operation.results[1], self:write_nodes(operation)
  if has_lost_input then
    error("the results would differ, since it changes a tensor in place that does not depend on the arguments", 0)
  elseif target then
    local _, storage, version = core.identity(target)
    made = self:node("Expand", { made, self:integers(y.shape) }) -- since `out` may be larger than the operands
    self.written[storage] = { version = version, tensor = target }
  end
  self:set_name(y, made)
end

-- A problem is raised where it arises, and again at the end in case the function has caught it.
function Recording:call(f, arguments)
  local _ <close> = core.trace(function(operation)
    local done, problem = pcall(self.observe, self, operation)
    if not done then
      self.problem = self.problem or "the function cannot be a model: " .. tostring(problem)
      error(self.problem, 0)
    end
  end)
  return { f(table.unpack(arguments)) }
end

function Recording:add_outputs(results)
  for i, y in ipairs(results[1] ~= nil and results or text.fail("the function returns nothing")) do
    if not core.is_tensor(y) then
      text.fail("result %d is %s, and a model gives only tensors", i, core.type_phrase(y))
    end
    local is_named, name = core.try(self.operand, self, y)
    if not is_named then
      text.fail("the function cannot be a model: %s", name)
    end
    self.graph:add(GRAPH.NODES, proto.node("Identity", { name }, "output_" .. i - 1))
    self.graph:add(GRAPH.OUTPUTS, proto.port("output_" .. i - 1, y.dtype, y.shape:totable()))
  end
end

function Recording:to_model()
  local file =
    wire.message():add(MODEL.IR_VERSION, IR_VERSION):add(MODEL.PRODUCER, "tshell"):add(MODEL.GRAPH, self.graph)
  file:add(MODEL.OPSETS, wire.message():add(proto.OPSET.DOMAIN, ""):add(proto.OPSET.VERSION, OPSET))
  return model.open("(a function)", {}, file:bytes())
end

local function require_same(m, tensors, results)
  for i, y in ipairs({ m(table.unpack(tensors)) }) do
    local expected = results[i]:to(y.device)
    local slack = y.dtype:find("float") and y.size > 0 and (y.dtype:find("16") and 1e-2 or 1e-4)
    local atol = slack and slack * ts.where(expected:isfinite(), expected:abs(), 0):max() or 0
    if not ts.allclose(y, expected, { rtol = 0, atol = atol, equal_nan = true }) then
      text.fail("the function cannot be a model: result %d would differ", i)
    end
  end
end

--- Tensors among the arguments become inputs, and any others are fixed.
---@param f function
---@return table
return function(f, ...)
  local self = { graph = wire.message():add(GRAPH.NAME, "function"), values = {}, written = {}, count = 0 }
  setmetatable(self, Recording)
  local arguments, tensors = { ... }, {}
  for i, x in ipairs(arguments) do
    if core.is_tensor(x) then
      arguments[i], tensors[#tensors + 1] = core.copy(x), x
      local name = "input_" .. #tensors - 1
      self:set_name(arguments[i], name)
      self.graph:add(GRAPH.INPUTS, proto.port(name, x.dtype, x.shape:totable()))
    end
  end
  local results = self:call(f, arguments)
  if self.problem then
    text.fail("%s", self.problem)
  end
  self:add_outputs(results)
  local m = self:to_model()
  require_same(m, tensors, results)
  return m
end
