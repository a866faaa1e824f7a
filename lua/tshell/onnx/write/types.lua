-- The dtype and the shape to declare for a value: from inference, and else from a run.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local shapes = require("tshell.onnx.look.shapes")
local text = require("tshell.base.text")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local Types = {}
Types.__index = Types

function Types:run()
  local m, seen = self.model, {}
  local function after(_, at)
    for i, name in ipairs(at.node.outputs) do
      local x = at.outputs[i]
      seen[name] = x and not core.is_collection(x) and { x.dtype, x.ndim } or false
    end
  end
  local function attempt()
    walk.run(m, calls.with_states(m, self.sample or m:example_inputs()), {}, { every_node = true, after = after })
  end
  self.problem = select(2, pcall(attempt))
  return seen
end

-- Other runtimes take sizes of one name to be equal, which a formula's rounding may not keep.
local function plain(lengths, symbols)
  for i, length in ipairs(lengths) do
    lengths[i] = (math.type(length) or symbols[length]) and length or "?"
  end
  return lengths
end

--- A value's dtype and lengths. Nothing if they cannot be told, or it is no tensor.
---@param name string
---@return string?
---@return table?
function Types:of(name)
  local dtype, lengths = shapes.kept(self.model):of(find.value(self.model, name))
  if dtype then
    return dtype, plain(lengths, self.symbols)
  end
  self.seen = self.seen or self:run()
  local seen, unknown = self.seen[name] or {}, {}
  for i = 1, seen[2] or 0 do
    unknown[i] = "?"
  end
  return seen[1], unknown
end

--- The same, but it raises.
---@param name string
---@return string
---@return table
function Types:require(name)
  local dtype, lengths = self:of(name)
  if not dtype and self.seen[name] == false then
    text.fail("%s: '%s' is no tensor, and only tensors can become inputs or outputs", self.model.path, name)
  elseif not dtype then
    local advice = self.problem and (": give a sample of inputs that run (%s)"):format(self.problem) or ""
    text.fail("%s: the type of '%s' cannot be told%s", self.model.path, name, advice)
  end
  return dtype, lengths
end

---@param m table
---@param sample? table
---@return table
function M.new(m, sample)
  local symbols = {}
  for _, port in ipairs(m.inputs) do
    for _, length in pairs(port.shape or {}) do
      symbols[length] = true
    end
  end
  return setmetatable({ model = m, sample = sample, symbols = symbols }, Types)
end

return M
