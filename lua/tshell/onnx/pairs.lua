-- Which outputs of a model feed which of its inputs at the next call, and the shapes of those states.
--
-- A pair has its `input` and `output` names, the input's `port`, and a `batch_axis` and a `default` or else a
-- `doubt`. One that `grows` has an axis that starts empty.
local core = require("tshell.core")
local has = require("tshell.onnx.naming").has
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local RENAMINGS = {
  { "past_key_values", "present" },
  { "past", "present" },
  { "past", "new" },
  { "$", "N" },
  { "$", "n" },
  { "0$", "n" },
  { "$", "_out" },
  { "$", "_next" },
  { "$", "_new" },
  { "^", "new_" },
  { "^", "next_" },
  { "^", "out_" },
  { "^", "output_" },
  { "_in$", "_out" },
  { "^in_", "out_" },
  { "^input_", "output_" },
  { "_len$", "_next_len" },
}

local function is_cache(name)
  return has(name, "past", "cache")
end

local function is_named_as_state(name)
  local named = is_cache(name) or has(name, "state", "^[hc]_?%d*$", "^[hc]%d*_in$", "^in_[hc]%d*$", "^hidden$")
  return named and not has(name, "hidden_states", "use_cache", "cache_position", "len")
end

local function can_feed(output, input)
  local fits = output.kind == "tensor" and input.kind == "tensor" and output.dtype == input.dtype
  return fits and (not output.shape or not input.shape or #output.shape == #input.shape)
end

-- Its name, and the renaming that gave it.
local function output_for(m, port)
  for _, renaming in ipairs(RENAMINGS) do
    local name, changes = port.name:gsub(renaming[1], renaming[2], 1)
    if changes > 0 and m.outputs[name] and can_feed(m.outputs[name], port) then
      return name, renaming
    end
  end
end

local function open_axes(shape)
  local axes = {}
  for axis, length in pairs(shape) do
    axes[#axes + 1] = type(length) == "string" and axis or nil
  end
  return axes
end

-- PyTorch makes up names for open axes from the name of their input, and those tell nothing.
local function is_length(symbol)
  return has(symbol, "past", "seq", "len", "time") and not has(symbol, "_dynamic_axes_%d+$")
end

local ATTENTION = { GroupQueryAttention = true, MultiHeadAttention = true }

local function feeds_only_attention(m, name)
  local readers = require("tshell.onnx.look.graphs").get(m).readers[name] or {}
  for _, node in ipairs(readers) do
    if not ATTENTION[node.op] then
      return false
    end
  end
  return #readers > 0
end

-- The port with the lengths that the model tells in other ways. sherpa-onnx stores them as metadata, and then
-- what is left is the batch. Attention takes an empty cache of any width, so such a width can start as 0.
local function settled_port(m, port)
  local settled = { name = port.name, dtype = port.dtype, shape = port.shape }
  if not port.shape then
    return settled
  end
  local lengths = port.shape:totable()
  for _, axis in ipairs(open_axes(port.shape)) do
    local stored = tostring(m.metadata[("%s_dim%d"):format(port.name, axis)]):match("^%d+$")
    if stored and math.tointeger(stored) then
      lengths[axis + 1], settled.is_sized = math.tointeger(stored), true
    end
  end
  local has_open_width = #lengths == 4 and type(lengths[3]) == "string" and type(lengths[4]) == "string"
  if has_open_width and feeds_only_attention(m, port.name) then
    lengths[4] = 0
  end
  settled.shape = core.tuple(lengths)
  return settled
end

local function leads_an_input(m, symbol)
  for _, port in ipairs(m.inputs) do
    if port.shape and #port.shape > 1 and port.shape[0] == symbol and not is_named_as_state(port.name) then
      return true
    end
  end
  return false
end

-- The axis, or false if the model is fixed at one batch, or nil if it cannot be told.
local function find_batch_axis(m, port)
  local candidates = {}
  for _, axis in ipairs(open_axes(port.shape)) do
    local symbol = port.shape[axis]
    if has(symbol, "batch") or symbol ~= "?" and not is_length(symbol) and leads_an_input(m, symbol) then
      return axis
    end
    candidates[#candidates + 1] = not is_length(symbol) and axis or nil
  end
  local may_grow = is_cache(port.name) and not port.is_sized and not has(port.name, "len")
  if may_grow and #open_axes(port.shape) == #candidates then
    table.remove(candidates) -- which is its length
  end
  if #candidates == 0 then
    return false
  end
  return #candidates == 1 and candidates[1] or nil
end

-- Besides the batch, only the length of a cache may be open.
local function check_other_axes(pair)
  for _, axis in ipairs(open_axes(pair.port.shape)) do
    if axis ~= pair.batch_axis then
      if pair.grows or not (is_cache(pair.input) or is_length(pair.port.shape[axis])) then
        return ("the length of axis %d is not declared: give a default"):format(axis)
      end
      pair.grows = axis
    end
  end
end

local function new_pair(m, given)
  local port = settled_port(m, m.inputs[given.input] or m.optional_inputs[given.input])
  local pair = { input = given.input, output = given.output, port = port, batch_axis = given.batch_axis }
  pair.default = given.default ~= nil and core.tensor(given.default, port.dtype, "cpu") or m.weights[given.input]
  if pair.batch_axis == nil and port.shape then
    pair.batch_axis = find_batch_axis(m, port)
    pair.doubt = pair.batch_axis == nil and "its batch axis cannot be told: give batch_axis" or nil
  end
  if not pair.default then
    pair.doubt = pair.doubt or not port.shape and "its shape is not declared: give a default" or check_other_axes(pair)
  end
  return pair
end

--- The usual pairs, by their names. Where the states come back as "new_..." or "next_...", so does any other
--- input that is one, whatever it is called.
---@param m table
---@return table[]
function M.find(m)
  local found, renews = {}, {}
  for _, port in ipairs(m.inputs) do
    local output, renaming = output_for(m, port)
    if output and is_named_as_state(port.name) then
      renews[renaming] = has(renaming[2], "new", "next")
    end
  end
  for i, port in ipairs(m.inputs) do
    local output, renaming = output_for(m, port)
    if output and (is_named_as_state(port.name) or is_cache(port.name) or i > 1 and renews[renaming]) then
      table.insert(found, new_pair(m, { input = port.name, output = output }))
    end
  end
  return found
end

local function require_port(m, name, role, ...)
  local names = {}
  for _, ports in ipairs({ ... }) do
    for _, port in ipairs(ports) do
      if port.name == name then
        return port
      end
      table.insert(names, port.name)
    end
  end
  text.fail("register_state: %s has no %s '%s' (it has: %s)", m.path, role, name, table.concat(names, ", "))
end

--- A pair as the user declares it.
---@param m table
---@param given table
---@return table
function M.declared(m, given)
  text.check_options(given, { "input", "output", "batch_axis", "default" })
  local input = require_port(m, given.input, "input", m.inputs, m.optional_inputs)
  local rank = input.shape and #input.shape or math.huge
  if not can_feed(require_port(m, given.output, "output", m.outputs), input) then
    text.fail("register_state: '%s' cannot feed '%s': their dtypes or ranks differ", given.output, given.input)
  elseif
    given.batch_axis and (math.type(given.batch_axis) ~= "integer" or given.batch_axis < 0 or given.batch_axis >= rank)
  then
    text.fail("register_state: '%s' has no axis %s", given.input, given.batch_axis)
  end
  local pair = new_pair(m, given)
  return pair.doubt and text.fail("register_state: '%s': %s", given.input, pair.doubt) or pair
end

--- An input that may be a state, of those that are in no pair; and an output that might feed it, if any.
---@param m table
---@param paired table the set of the names that are in pairs
---@return string?
---@return string?
function M.suspect(m, paired)
  for i = #m.inputs, 1, -1 do
    local port = m.inputs[i]
    if not paired[port.name] and not has(port.name, "%.encoder%.", "cross") and (port.dtype or ""):find("float") then
      for j = #m.outputs, 1, -1 do
        local output = m.outputs[j]
        local alike = output.shape and output.shape == port.shape and can_feed(output, port)
        if alike and i > 1 and not paired[output.name] and (not next(paired) or is_named_as_state(port.name)) then
          return port.name, output.name
        end
      end
      if is_named_as_state(port.name) and #m.inputs > 1 then
        return port.name
      end
    end
  end
end

--- Why the pair cannot have that batch, or nil.
---@param pair table
---@param batch integer
---@return string?
function M.misfit(pair, batch)
  local shape = pair.default and pair.default.shape or pair.port.shape
  local declared = pair.batch_axis and (pair.port.shape or { [pair.batch_axis] = "?" })[pair.batch_axis]
  local fits = type(declared) == "string" or declared == batch or not declared and batch == 1
  for _, length in pairs(not declared and shape or {}) do
    fits = fits or length == batch
  end
  return not fits and ("the model fixes its shape at %s, which is no batch of %d"):format(shape, batch) or nil
end

--- The state before the first call. A default may have the batch axis, or lack it.
---@param pair table
---@param batch integer
---@return Tensor
function M.initial(pair, batch)
  local x, axis = pair.default, pair.batch_axis
  x = x and axis and pair.port.shape and x.ndim == #pair.port.shape - 1 and core.expand_dims(x, { axis }) or x
  local shape = (x or pair.port).shape:totable()
  for i, length in ipairs(shape) do
    local is_open = type(length) == "string" or x and length == 1
    if i - 1 == axis and is_open and batch then
      shape[i] = batch
    else
      shape[i] = type(length) == "string" and 0 or length
    end
  end
  return x and core.broadcast_to(x, shape) or ts.zeros(shape, { dtype = pair.port.dtype, device = "cpu" })
end

return M
