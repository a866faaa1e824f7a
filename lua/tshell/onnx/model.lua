-- An ONNX model.
local core = require("tshell.core")
local text = require("tshell.text")

local M = {}

-- The key of a model's handle and facts.
local PRIVATE = {}

local Model = { __name = "model" }

---@class Model
local methods = {}

local function this(m)
  return getmetatable(m) == Model and rawget(m, PRIVATE)
    or text.fail("expected a model, not %s: methods are called with a colon", core.type_phrase(m))
end

local function names_of(ports)
  local names = {}
  for i, port in ipairs(ports) do
    names[i] = port.name
  end
  return names
end

local function value_number(m, name, role, declared)
  local handle = this(m).handle
  return core.model_find(handle, name) or text.fail(
    "%s: there is no %s '%s'%s (the %ss are: %s)", m.path, role, name,
    text.hint(name, core.model_value_names(handle)), role, text.shorten(table.concat(names_of(declared), ", "), 300)
  )
end

-- A table is read in the dtype of its input, so that no digits are lost on the way.
local function as_input(m, name, value)
  local port = m.inputs[name] or m.optional_inputs[name]
  if type(value) == "table" and not getmetatable(value) and port and port.dtype == "float64" then
    return core.tensor(value, "float64", "cpu")
  elseif type(value) == "function" or type(value) == "nil" then
    text.fail("%s: input '%s' must be a tensor, not %s", m.path, name, core.type_phrase(value))
  end
  return value
end

local function run(m, names, values, wanted)
  local fed, tensors, results = {}, {}, {}
  for i, name in ipairs(names) do
    fed[i], tensors[i] = value_number(m, name, "input", m.inputs), as_input(m, name, values[i])
  end
  for i, name in ipairs(wanted) do
    results[i] = value_number(m, name, "output", m.outputs)
  end
  return core.model_run(this(m).handle, fed, tensors, results)
end

--- Runs the model on a table of name = tensor, and gives such a table. Any inner value may be fed,
--- or asked for in `outputs`, and only what those need is computed. `m(a, b)` goes by position.
---@param inputs table
---@param options? table `outputs`, a list of names
---@return table
function methods:run(inputs, options)
  local wanted = text.check_options(options, { "outputs" }).outputs or this(self).output_names
  wanted = type(wanted) == "string" and { wanted } or wanted
  if type(inputs) ~= "table" and inputs ~= nil or rawlen(inputs or {}) > 0 then
    text.fail("%s: run takes a table of name = tensor; m(a, b) goes by position", self.path)
  end
  local names, values, results = {}, {}, {}
  for name, value in pairs(inputs or {}) do
    names[#names + 1], values[#names + 1] = name, value
  end
  for i, result in ipairs({ run(self, names, values, wanted) }) do
    results[wanted[i]] = result
  end
  return results
end

--- Moves the model, and gives it back. Its weights go to a card at its first run there, and stay.
---@param device string
---@return table
function methods:to(device)
  self.device = core.model_move(this(self).handle, device)
  return self
end

--- Frees the model's weights and plans. Tensors taken from it stay usable.
function methods:close()
  core.close(this(self).handle)
end

local fields = {}

function fields.nodes(own)
  return core.model_nodes(own.handle)
end

-- Each weight is read when it is named.
function fields.weights(own)
  local function get(_, name)
    return own.weight_sizes[name] and core.model_weight(own.handle, name)
  end
  local function all()
    local names, at = text.sorted_keys(own.weight_sizes), 0
    return function()
      at = at + 1
      return names[at], get(nil, names[at])
    end
  end
  return setmetatable({}, { __index = get, __pairs = all })
end

function Model.__index(m, key)
  if fields[key] then
    rawset(m, key, fields[key](this(m)))
    return rawget(m, key)
  end
  return methods[key]
end

function Model.__call(m, ...)
  local own, count = this(m), select("#", ...)
  if count ~= #own.input_names then
    local takes = text.count(#own.input_names, "input")
    text.fail("%s: takes %s (%s), but got %d", m.path, takes, table.concat(own.input_names, ", "), count)
  end
  return run(m, own.input_names, { ... }, own.output_names)
end

function Model.__tostring(m)
  return require("tshell.format.model")(m, this(m))
end

Model.__close = methods.close

-- A list of ports, which can also be asked for one by name.
local function port_list(ports, keep)
  local list, by_name = {}, {}
  for _, port in ipairs(ports) do
    if not keep or keep(port.name) then
      list[#list + 1], by_name[port.name] = port, port
    end
  end
  return setmetatable(list, { __index = by_name })
end

---@param path string
---@param options table
---@return table
function M.open(path, options)
  local handle = core.model_open(path, options.optimize ~= false)
  local own = core.model_facts(handle)
  local m = { [PRIVATE] = own, path = path, opset = own.opsets[""], opsets = own.opsets, producer = own.producer }
  m.inputs = port_list(own.inputs, function(name)
    return not own.weight_sizes[name]
  end)
  m.optional_inputs = port_list(own.inputs, function(name)
    return own.weight_sizes[name]
  end)
  m.outputs = port_list(own.outputs)
  own.handle, own.input_names, own.output_names = handle, names_of(m.inputs), names_of(m.outputs)
  return setmetatable(m, Model):to(options.device)
end

---@param value any
---@return boolean
function M.is_model(value)
  return getmetatable(value) == Model
end

return M
