-- Plausible inputs for a model, from what it declares and what its inputs are called.
local core = require("tshell.core")
local has = require("tshell.onnx.naming").has
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local TOKENS, PIXELS, SAMPLES, SAMPLE_RATE = 8, 224, 512, 16000

-- For shapes alone, since an empty cache would hide how they depend on it.
local PAST = 3

local function is_rate(name)
  return has(name, "^sr$", "sampl.*rate")
end

local function is_cache(name)
  return has(name, "past", "cache", "state$", "^state", "^[hc]%d*$", "^[hc]_?in$") and not has(name, "hidden_state")
end

local function is_batch(symbol, axis, port)
  local first = axis == (port.shape[0] ~= symbol and is_cache(port.name) and 1 or 0)
  return has(symbol, "batch") or first and #port.shape > 1 and not has(symbol, "seq", "time", "len")
end

local function is_total(symbol)
  return has(symbol, "^total", "past.*%+")
end

-- For a length that nobody has chosen.
local function usual_length(plan, symbol, axis, port)
  if is_batch(symbol, axis, port) then
    return plan.take("batch") or 1
  elseif is_total(symbol) then
    return plan.length("past_sequence_length", 0) + plan.length("sequence_length", TOKENS)
  elseif has(symbol, "past") or has(port.name, "past") then
    return plan.length("past_sequence_length", 0)
  elseif has(symbol, "channel") or #port.shape == 4 and axis == 1 and port.shape[3] ~= 3 and port.shape[3] ~= 1 then
    return 3
  elseif has(symbol, "height", "width") or #port.shape == 4 then
    return PIXELS
  end
  if plan.listens then
    return SAMPLES
  end
  return has(symbol, "seq") and plan.length("sequence_length", TOKENS) or TOKENS
end

local function place_of(port, axis)
  return ("%s:%d"):format(port.name, axis)
end

local function shape_of(plan, port)
  local shape = {}
  for axis, length in pairs(port.shape or { [0] = 1 }) do
    local symbol = type(length) == "string" and length
    shape[axis + 1] = not symbol and length
      or plan.take(place_of(port, axis))
      or plan.take(symbol)
      or usual_length(plan, symbol, axis, port)
  end
  return shape
end

-- The same every time, and without drawing on the user's generator.
local function noise(shape)
  local counts =
    ts.arange(ts.zeros(shape, { dtype = "bool", device = "cpu" }).size, { dtype = "float64", device = "cpu" })
  return (((counts + 1) * 12.9898):sin() * 43758.5453 % 1):reshape(shape)
end

-- The fewest rows of a table that these ids are looked up in, after any changes of shape.
local function rows_for(m, name)
  local reached, rows = { [name] = true }, nil
  for _, node in ipairs(m.nodes) do
    if
      reached[node.inputs[1]] and has(node.op, "^reshape", "^cast", "squeeze$", "^identity", "^flatten", "^transpose")
    then
      reached[node.outputs[1]] = true
    elseif has(node.op, "^gather$", "^gatherblock") and reached[node.inputs[2]] and m.weights[node.inputs[1]] then
      rows = math.min(rows or math.huge, m.weights[node.inputs[1]].shape[0])
    end
  end
  return rows
end

local function integers_for(plan, port, shape)
  local name, here = port.name, { dtype = "int64", device = "cpu" }
  if is_rate(name) or has(name, "length", "lens?$") then
    return ts.full(shape, is_rate(name) and SAMPLE_RATE or plan.length("sequence_length", TOKENS), here)
  elseif has(name, "position") and #shape > 0 then
    return ts.zeros(shape, here) + ts.arange(shape[#shape], here) + plan.length("past_sequence_length", 0)
  elseif has(name, "type_ids", "segment") then
    return ts.zeros(shape, here)
  end
  return ts.floor(noise(shape) * (rows_for(plan.model, name) or port.dtype == "uint8" and 256 or 2))
end

local function tensor_for(plan, port, name)
  local shape, dtype = shape_of(plan, port), port.dtype or "float32"
  local function filled(value)
    return ts.full(shape, value, { dtype = dtype, device = "cpu" })
  end
  if dtype == "string" then
    return filled("text")
  elseif has(name, "use_cache") then
    return filled(plan.length("past_sequence_length", 0) > 0)
  elseif has(name, "mask") or dtype == "bool" then
    return filled(true)
  elseif dtype:find("int") then
    return ts.tensor(integers_for(plan, port, shape), { dtype = dtype, device = "cpu" })
  end
  return is_cache(name) and filled(0) or ts.tensor(noise(shape), { dtype = dtype, device = "cpu" })
end

local function value_for(plan, port, name)
  port = setmetatable({ name = name }, { __index = port })
  if port.kind == "map" then
    local key = port.key_dtype == "string" and "text" or 0
    return { [key] = port.element.dtype == "string" and "text" or 1 }
  elseif port.element then
    local inner = value_for(plan, port.element, name)
    return port.kind == "sequence" and { inner } or inner
  end
  return tensor_for(plan, port, name)
end

-- Every name that a size can be given by, and whether messages list it.
local function symbols_of(m)
  local symbols = { batch = true }
  for _, port in ipairs(m.inputs) do
    local inner = port
    while inner.element do
      inner = inner.element
    end
    for axis, length in pairs(inner.shape or {}) do
      if type(length) == "string" then
        symbols[place_of(port, axis)] = false
        symbols[length == "?" and place_of(port, axis) or length] = true
      end
    end
  end
  return symbols
end

local function check_sizes(m, sizes)
  local symbols, known = symbols_of(m), {}
  for _, symbol in ipairs(text.sorted_keys(symbols)) do
    known[#known + 1] = symbols[symbol] and symbol or nil
  end
  if type(sizes) ~= "table" then
    text.fail("sizes are a table of name = length, not %s", core.type_phrase(sizes))
  end
  for name, length in pairs(sizes) do
    if symbols[name] == nil then
      local hint = text.hint(tostring(name), known)
      text.fail("%s: no size is named '%s'%s (the sizes are: %s)", m.path, name, hint, table.concat(known, ", "))
    end
    text.optional_count(("the size '%s'"):format(name), length)
  end
end

local function plan_for(m, sizes)
  local plan = { model = m }
  function plan.take(symbol)
    return math.tointeger(sizes[symbol])
  end
  function plan.length(symbol, usual)
    return plan.take(symbol) or plan.take((symbol:gsub("sequence_length", "seq_len"))) or usual
  end
  for _, port in ipairs(m.inputs) do
    plan.listens = plan.listens or is_rate(port.name)
  end
  return plan
end

--- A number for each size that the inputs leave open, by its name or else as "INPUT:AXIS"; and the list of
--- those that are not among `fixed`. A total follows from the others, and is left out.
---@param m table
---@param fixed table<string, integer>
---@return table<string, integer>
---@return string[]
function M.sizes(m, fixed)
  check_sizes(m, fixed)
  local plan, sizes, open = plan_for(m, fixed), {}, {}
  for _, port in ipairs(m.inputs) do
    for axis, symbol in pairs(port.shape or {}) do
      local place = place_of(port, axis)
      local name = (symbol == "?" or fixed[place]) and place or symbol
      if type(symbol) == "string" and not sizes[name] and (fixed[name] or not is_total(symbol)) then
        local chosen = plan.take(name) or is_batch(symbol, axis, port) and plan.take("batch")
        local usual = usual_length(plan, symbol, axis, port)
        if chosen then
          sizes[name] = chosen
        else
          sizes[name] = usual > 0 and usual or PAST
          table.insert(open, name)
        end
      end
    end
  end
  return sizes, open
end

--- An input's lengths, for the numbers that `M.sizes` gives.
---@param m table
---@param port table
---@param sizes table<string, integer>
---@return integer[]
function M.shape(m, port, sizes)
  return shape_of(plan_for(m, sizes), port)
end

---@param m table
---@param sizes table<string, integer>
---@return table
function M.inputs(m, sizes)
  check_sizes(m, sizes)
  local plan, inputs = plan_for(m, sizes), {}
  for _, port in ipairs(m.inputs) do
    inputs[port.name] = value_for(plan, port, port.name)
  end
  return inputs
end

return M
