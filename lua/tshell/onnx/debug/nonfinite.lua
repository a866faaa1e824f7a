-- Finds the first node that makes a NaN or an infinity by mistake.
--
-- These are on purpose: an infinity that the model or its caller wrote down, while it is only moved and
-- combined; a -Inf that a mask's own arithmetic makes, if it goes only into softmax; and a NaN that the
-- model tests for.
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local set_of = require("tshell.onnx.naming").set_of
local text = require("tshell.base.text")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local CARRIERS = set_of([[Add Sum Sub Mul Div Neg Min Max Clip Where Cast CastLike Identity Dropout Reshape Flatten
  Squeeze Unsqueeze Transpose Expand Tile Slice Split Concat Pad Trilu Gather GatherElements GatherND ScatterND
  ScatterElements ReduceMax ReduceMin MaxPool TopK LogSoftmax If Loop Scan]])
local MASK_READERS = set_of("Softmax LogSoftmax Attention MultiHeadAttention GroupQueryAttention")
local SHAPE_READERS = set_of("Shape Size Equal Less LessOrEqual Greater GreaterOrEqual IsInf IsNaN")
local MASK_MAKERS = set_of("Add Sum Sub Mul Div Cast")
local CONSTANTS = set_of("Constant ConstantOfShape")

-- Exporters mask with anything from -10,000 down.
local MASKING = 1e4

local function count(x)
  if not walk.is_float(x) or x.size == 0 then
    return { nan = 0, infinite = 0, positive = 0, least = 0, most = 0 }
  end
  local finite, nan, infinite, least, most = core.summary(core.to(x, "cpu"))
  local positive = infinite > 0 and core.totable(core.reduce.count_nonzero(x:astype("float64"):equal(math.huge))) or 0
  return {
    nan = nan,
    infinite = infinite,
    positive = positive,
    least = finite > 0 and least or 0,
    most = finite > 0 and most or 0,
  }
end

-- Whether all that reads the value is a softmax, or passes it on to one.
local function only_masks(graph, name, seen)
  local readers = graph.readers[name]
  for _, output in ipairs(graph.outputs) do
    readers = output ~= name and readers
  end
  for _, node in ipairs(readers or {}) do
    if not (seen[node] or MASK_READERS[node.op] or SHAPE_READERS[node.op]) then
      seen[node] = true
      if not (CARRIERS[node.op] and (node.bodies or only_masks(graph, node.outputs[1], seen))) then
        return false
      end
    end
  end
  return readers and true or false
end

local function is_tested_for(graph, name)
  for _, node in ipairs(graph.readers[name] or {}) do
    if node.op == "IsNaN" then
      return true
    end
  end
end

-- What the node was given: an input that was already at fault, whether any had an infinity, and whether
-- any was of a mask's size.
local function survey(at)
  local given = {}
  for i, name in ipairs(graphs.reads(at.node)) do
    local facts, owner = count(at.inputs[i]), at.frame:owner(name)
    local is_source = owner and not owner.parent and (owner.pinned[name] or not owner.graph.producers[name])
    if facts.nan > 0 or is_source and facts.positive > 0 and at.inputs[i].size > 1 then
      given.spoilt = given.spoilt or ("'%s' already holds %s"):format(name, facts.nan > 0 and "NaN" or "Inf")
    end
    given.infinite = given.infinite or facts.infinite > 0 and name
    given.huge = given.huge or facts.least <= -MASKING or at.node.op == "Mul" and facts.most >= MASKING
    given.largest = math.max(given.largest or 0, -facts.least, facts.most)
  end
  return given
end

local function is_deliberate(at, name, facts, given)
  local op, graph = at.node.op, at.frame.graph
  if facts.nan > 0 then
    return not given.spoilt and is_tested_for(graph, name)
  elseif given.infinite and CARRIERS[op] then
    return not given.spoilt
  end
  local masks = facts.positive == 0 and (op == "Log" or MASK_MAKERS[op] and given.huge)
  return masks and only_masks(graph, name, {})
end

local function cause_of(at, x, facts, given)
  if given.spoilt or given.infinite and not MASK_READERS[at.node.op] then
    return given.spoilt or ("'%s' holds an infinity"):format(given.infinite)
  elseif given.infinite then
    return "a whole row is masked"
  elseif facts.nan == 0 and x.dtype == "float16" and at.node.op ~= "Log" and at.node.op ~= "Div" then
    return ("float16 overflows past 65504, from inputs of up to %.5g"):format(given.largest or 0)
  end
  return "its inputs are finite"
end

local Finding = { __name = "finding" }

function Finding:__tostring()
  local kinds = { self.nan > 0 and self.nan .. " NaN" or nil }
  kinds[#kinds + 1] = self.inf > 0 and self.inf .. " Inf" or nil
  return text.printable(
    ("%snode '%s' (%s) made %s among the %d values of '%s': %s"):format(
      self.place and ("at %s, "):format(self.place) or "",
      self.node,
      self.op,
      table.concat(kinds, " and "),
      self.size,
      self.output,
      self.cause
    )
  )
end

--- What is wrong with the outputs of a node that has just run, or nil. One with a body is judged by the
--- nodes inside it.
---@param at table a place of the walk
---@return table?
function M.judge(at)
  local node, given = at.node, nil
  for i, name in ipairs((CONSTANTS[node.op] or node.bodies) and {} or node.outputs) do
    local facts = count(at.outputs[i])
    given = given or facts.nan + facts.infinite > 0 and survey(at)
    if facts.nan + facts.infinite > 0 and not is_deliberate(at, name, facts, given) then
      local found = { node = at:name(), op = node.op, output = name, inputs = { table.unpack(node.inputs) } }
      found.nan, found.inf, found.size = facts.nan, facts.infinite, at.outputs[i].size
      found.cause = cause_of(at, at.outputs[i], facts, given)
      return setmetatable(found, Finding)
    end
  end
end

---@param m table
---@param inputs table
---@return table?
function M.find(m, inputs)
  return walk.inspect(m, inputs, {
    enters = function()
      return true
    end,
    after = function(_, at)
      local found = M.judge(at)
      return found and coroutine.yield(found)
    end,
  })
end

return M
