-- The range of each value over many samples, to see what float16 can hold.
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local text = require("tshell.base.text")
local walk = require("tshell.onnx.debug.walk")

local LARGEST_HALF, MOST_SHOWN = 65504, 30

-- A mask of the least float32 is clipped, and stays a mask.
local MASK = -1e30

local Report = { __name = "range report" }

function Report:__tostring()
  local rows = { { "value", "node", "operator", "least", "most" } }
  for i = 1, math.min(#self.overflows, MOST_SHOWN) do
    local row = self.overflows[i]
    local least, most = ("%.5g"):format(row.least), ("%.5g"):format(row.most)
    rows[i + 1] = { text.printable(row.value), text.printable(row.node or ""), row.op, least, most }
  end
  if #self.overflows > MOST_SHOWN then
    table.insert(rows, { ("... %d more"):format(#self.overflows - MOST_SHOWN) })
  end
  local lines = self.overflows[1] and text.columns(rows, "  ") or {}
  local heading = "%d of %d values would overflow float16, over %s"
  table.insert(lines, 1, heading:format(#self.overflows, #self.rows, text.count(self.samples, "sample")))
  return table.concat(lines, "\n")
end

local function bounds(x)
  local finite, _, _, least, most = core.summary(core.to(x, "cpu"))
  if finite > 0 and least <= MASK then
    return bounds(x:greater(MASK):where(x, math.min(math.max(most, -1), 0)))
  elseif finite == 0 then
    return math.huge, -math.huge
  end
  return least, most
end

local Visitor = {}
Visitor.__index = Visitor

function Visitor.enters()
  return true
end

function Visitor:note(at, name, x, node)
  if not walk.is_float(x) or x.size == 0 then
    return
  end
  local owner = at.frame:owner(name)
  local key, is_weight = owner.scope .. name, owner:is_weight(name)
  local row = self.values[key]
  if not row then
    row = { value = key, op = is_weight and "weight" or "input" }
    if node then
      row.node = at:name()
      row.op = node.op
    end
    self.values[key] = row
    self.users[row] = {}
    table.insert(self.rows, row)
  end
  self.users[row][at:name()] = true
  if node or not (owner.graph.producers[name] or is_weight and row.least) then
    local least, most = bounds(x)
    row.least = math.min(row.least or least, least)
    row.most = math.max(row.most or most, most)
  end
end

function Visitor:after(at)
  for i, name in ipairs(graphs.reads(at.node)) do
    self:note(at, name, at.inputs[i])
  end
  for i, name in ipairs(at.node.outputs) do
    self:note(at, name, at.outputs[i], at.node)
  end
end

local function each_sample(samples)
  if type(samples) == "function" then
    return samples
  end
  local is_list = type(samples) == "table" and rawlen(samples) > 0
  local list = is_list and samples or { samples }
  local at = 0
  return function()
    at = at + 1
    return list[at]
  end
end

---@param m table
---@param samples table|function
---@return table
return function(m, samples)
  local seen = setmetatable({ values = {}, rows = {}, users = {} }, Visitor)
  local count = 0
  for inputs in each_sample(samples) do
    walk.inspect(m, inputs, seen)
    count = count + 1
  end
  if count == 0 then
    text.fail("there are no samples")
  end
  local report = { samples = count, overflows = {}, rows = seen.rows, values = seen.values }
  local keep = {}
  for _, row in ipairs(seen.rows) do
    if row.least and math.max(-row.least, row.most) > LARGEST_HALF then
      table.insert(report.overflows, row)
      for name in pairs(seen.users[row]) do
        keep[name] = true
      end
    end
  end
  report.keep = text.sorted_keys(keep)
  return setmetatable(report, Report)
end
