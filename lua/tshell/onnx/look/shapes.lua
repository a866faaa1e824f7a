-- Shapes in terms of a model's named sizes. Inference works on numbers, so it is run for a few choices
-- of them: the usual ones, each one changed, and then all changed. A length gets the formula that gives
-- it in every run, or else "?".
local core = require("tshell.core")
local example = require("tshell.onnx.example")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

-- With more sizes than this, those of one length are taken to be the same.
local MOST_APART = 8

-- The lengths that stand in for unknown ones.
local GUESS, OTHER_GUESS = 5, 7

local Shapes = {}
Shapes.__index = Shapes

function Shapes:probe(changes, guess)
  local sizes, fed, tensors, handle = {}, {}, {}, private.own(self.model).handle
  for name, length in pairs(self.usual) do
    sizes[name] = changes[name] or length
  end
  for _, port in ipairs(self.model.inputs) do
    if port.dtype and port.shape then
      fed[#fed + 1] = core.model_find(handle, port.name)
      tensors[#fed] = core.zeros(example.shape(self.model, port, sizes), port.dtype, "meta")
    end
  end
  local inference, failures, guessed = core.model_infer(handle, fed, tensors, sizes, guess or GUESS)
  return { inference = inference, failures = failures, guessed = guessed }
end

local function changed(changes, size, steps)
  local length = size.usual + steps * (size.usual >= 64 and 32 or 1)
  for _, name in ipairs(size.names) do
    changes[name] = length
  end
  return changes, length
end

function Shapes:vary(size)
  local changes, length = changed({}, size, 1)
  size.next, size.probe = length, self:probe(changes)
  return size.probe.failures <= self.base.failures
end

-- A size that breaks the model when it changes alone is tied to the others like it.
function Shapes:vary_each(names)
  local tied = {}
  for _, name in ipairs(names) do
    local size = { names = { name }, usual = self.usual[name] }
    local alone = #names <= MOST_APART and self:vary(size)
    if not alone and tied[size.usual] then
      table.insert(tied[size.usual].names, name)
    else
      self.sizes[#self.sizes + 1], tied[size.usual] = size, not alone and size or tied[size.usual]
    end
  end
  for _, size in pairs(tied) do
    size.stuck = not self:vary(size)
  end
end

function Shapes:vary_all()
  local changes = {}
  for i, size in ipairs(self.sizes) do
    size.last = size.stuck and size.usual or select(2, changed(changes, size, i + 1))
  end
  self.last = (self.sizes[1] or self.base.guessed) and self:probe(changes, OTHER_GUESS) or self.base
end

local function scaled(factor, name)
  if factor == 1 then
    return name
  end
  return math.tointeger(factor) and ("%d*%s"):format(factor, name)
    or math.tointeger(1 / factor) and ("%s/%d"):format(name, 1 / factor)
    or ("%g*%s"):format(factor, name)
end

local function as_sum(length, last, effects)
  local terms, constant, predicted = {}, length, length
  for i, effect in ipairs(effects) do
    local size = effect.size
    local slope = (effect.length - length) / (size.next - size.usual)
    terms[i] = scaled(slope, size.names[1])
    constant, predicted = constant - slope * size.usual, predicted + slope * (size.last - size.usual)
  end
  terms[#terms + 1] = constant ~= 0 and (math.tointeger(constant) or ("%.15g"):format(constant)) or nil
  return predicted == last and table.concat(terms, "+"):gsub("%+%-", "-")
end

local function as_product(length, last, effects)
  local names, factor, predicted = {}, length, length
  for i, effect in ipairs(effects) do
    local size = effect.size
    if effect.length * size.usual ~= length * size.next then
      return nil
    end
    names[i], factor, predicted = size.names[1], factor / size.usual, predicted * size.last / size.usual
  end
  return math.abs(predicted - last) < 0.5 and scaled(factor, table.concat(names, "*"))
end

-- `seen` has, for each probe, the dtype and then the lengths. A size that is usually 1 and cannot be
-- changed is a batch that the model fixes.
function Shapes:formula(seen, at)
  local length, last, effects = seen.base[at], seen.last[at], {}
  for i, size in ipairs(self.sizes) do
    local other = #seen[i] == #seen.base and seen[i][at]
    if not other and size.usual ~= 1 then
      return "?"
    end
    effects[#effects + 1] = other and other ~= length and { size = size, length = other } or nil
  end
  if #seen.last ~= #seen.base then
    return "?"
  elseif not effects[1] then
    return last == length and length or "?"
  end
  return as_product(length, last, effects) or as_sum(length, last, effects) or "?"
end

--- The dtype and the list of lengths of a value by its number, or of a node's first output by its place
--- among all nodes. Nothing if they are unknown, or it is no tensor.
---@param number integer
---@param of_node? boolean
---@return string?
---@return table?
function Shapes:of(number, of_node)
  local seen, lengths = { base = { core.inferred(self.base.inference, number, of_node) } }, {}
  seen.last = { core.inferred(self.last.inference, number, of_node) }
  for i, size in ipairs(self.sizes) do
    seen[i] = { core.inferred(size.probe.inference, number, of_node) }
  end
  for at = 2, #seen.base do
    lengths[at - 1] = self:formula(seen, at)
  end
  return seen.base[1], seen.base[1] and lengths
end

--- "batch = 1, length = 8", for the sizes that were left open.
---@return string
function Shapes:usual_text()
  local parts = {}
  for i, size in ipairs(self.sizes) do
    parts[i] = ("%s = %d"):format(text.printable(size.names[1]), size.usual)
  end
  return table.concat(parts, ", ")
end

--- `fixed` gives some of the sizes, as for example inputs.
---@param m table
---@param fixed? table
---@return table
function M.new(m, fixed)
  local usual, open = example.sizes(m, fixed or {})
  local self = setmetatable({ model = m, usual = usual, sizes = {} }, Shapes)
  self.base = self:probe({})
  self:vary_each(open)
  self:vary_all()
  return self
end

--- The same with no size fixed, which the model keeps.
---@param m table
---@return table
function M.kept(m)
  local graphs = private.own(m).graphs
  graphs.shapes = graphs.shapes or M.new(m)
  return graphs.shapes
end

return M
