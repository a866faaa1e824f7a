-- Nodes that do nothing, and pairs that one node can do. A rewrite gets the sweep and the node. It gives "dropped" if
-- the node is no longer needed, "changed" if it has altered it, and otherwise nothing.
local core = require("tshell.core")
local formulas = require("tshell.onnx.simplify.formulas")
local layers = require("tshell.onnx.simplify.layers")
local lengths = require("tshell.onnx.simplify.lengths")
local moves = require("tshell.onnx.simplify.moves")
local proto = require("tshell.onnx.write.proto")
local ts = require("tshell")

local M = {}

-- By operator, the rewrites to try in turn.
local REWRITES = {}

local function define(ops, rewrite)
  for op in ops:gmatch("%S+") do
    REWRITES[op] = REWRITES[op] or {}
    table.insert(REWRITES[op], rewrite)
  end
end

local function bypass(s, node, place)
  return s:alias(node.outputs[1], node.inputs[place or 1])
end

define("Identity", bypass)

define("Dropout", function(s, node)
  local trains = (node.inputs[3] or "") ~= "" and (not s:constant(node.inputs[3]) or s:constant(node.inputs[3]):any())
  local has_mask = (node.outputs[2] or "") ~= "" and s.uses[node.outputs[2]]
  return not trains and not has_mask and bypass(s, node)
end)

define("Concat Sum Max Min Mean", function(s, node)
  return not node.inputs[2] and bypass(s, node)
end)

define("Split", function(s, node)
  return not node.outputs[2] and bypass(s, node)
end)

define("Expand Tile Reshape Flatten Squeeze", function(s, node)
  return lengths.are_same(s:shape(node.inputs[1]), s:shape(node.outputs[1])) and bypass(s, node)
end)

define("Relu", function(s, node)
  return s:maker(node.inputs[1], "Relu") and bypass(s, node)
end)

define("Not Neg", function(s, node)
  local first = s:maker(node.inputs[1], node.op)
  return first and s:alias(node.outputs[1], first.inputs[1])
end)

define("CastLike", function(s, node)
  local dtype = s.dtypes[node.inputs[2]]
  if dtype then
    node.op = "Cast"
    node.inputs[2] = nil
    node.attributes.to = proto.dtype_number(dtype)
    return "changed"
  end
end)

local WIDENINGS = {
  bool = "uint8 int8 int32 int64 float16 float32 float64",
  uint8 = "int32 int64 float16 float32 float64",
  int8 = "int32 int64 float16 float32 float64",
  int32 = "int64 float64",
  float16 = "float32 float64",
  float32 = "float64",
}

define("Cast", function(s, node)
  local from, to = s.dtypes[node.inputs[1]], s.dtypes[node.outputs[1]]
  if from and from == to then
    return bypass(s, node)
  end
  local first = from and to ~= "string" and s:maker(node.inputs[1], "Cast")
  if first and (" " .. (WIDENINGS[s.dtypes[first.inputs[1]]] or "") .. " "):find(" " .. from .. " ", 1, true) then
    s:read(node, 1, first.inputs[1])
    return "changed"
  end
end)

local function is_filled_with(s, name, number)
  local shape = s:is_constant(name) and s:shape(name)
  return shape and s.lengths:product(shape) <= 1 << 16 and ts.all(s:constant(name):equal(number)) == true
end

-- Whether the other inputs do not broadcast this one.
local function gives_the_shape(s, node, place)
  local is_alone = true
  for i, name in ipairs(node.inputs) do
    is_alone = is_alone and (i == place or s:shape(name) and #s:shape(name) == 0)
  end
  return is_alone or lengths.are_same(s:shape(node.inputs[place]), s:shape(node.outputs[1]))
end

for op, neutral in pairs({ Add = 0, Sub = 0, Mul = 1, Div = 1, Pow = 1, And = true, Or = false }) do
  local commutes = op ~= "Sub" and op ~= "Div" and op ~= "Pow"
  define(op, function(s, node)
    for place = 1, commutes and 2 or 1 do
      if is_filled_with(s, node.inputs[3 - place], neutral) and gives_the_shape(s, node, place) then
        return bypass(s, node, place)
      end
    end
  end)
end

define("Where", function(s, node)
  for place = 2, 3 do
    if is_filled_with(s, node.inputs[1], place == 2) and gives_the_shape(s, node, place) then
      return bypass(s, node, place)
    end
  end
end)

-- A Shape that is only cut can do that itself.
define("Slice Gather", function(s, node)
  local shape, elements = s.opset >= 15 and s:maker(node.inputs[1], "Shape"), s.known_elements[node.outputs[1]]
  local all = shape and elements and s:shape(shape.inputs[1])
  for first = 1, all and s:shape(node.outputs[1])[1] and #all - #elements + 1 or 0 do
    if lengths.are_same(table.move(all, first, first + #elements - 1, 1, {}), elements) then
      node.op = "Shape"
      node.inputs = {}
      node.attributes = { start = first - 1, ["end"] = first - 1 + #elements }
      s:read(node, 1, shape.inputs[1])
      return "changed"
    end
  end
end)

-- A vector of lengths that has been computed before, in whatever way, is not computed again.
define("Shape Gather Slice Concat Unsqueeze Squeeze Reshape Cast Where Add Sub Mul Div", function(s, node)
  local name = node.outputs[1]
  if not s.known_elements[name] then
    return nil
  end
  local key = ("lengths %s %d %s"):format(s.dtypes[name], #s:shape(name), table.concat(s.known_elements[name], " "))
  if s.seen[key] then
    return s:alias(name, s.seen[key])
  end
  s.seen[key] = name
end)

define("Pad", function(s, node)
  local widths = s:list(node, "pads", 2)
  return widths and not core.tensor(widths, "int64", "cpu"):any() and bypass(s, node)
end)

for _, family in ipairs({ moves, formulas, layers }) do
  for _, entry in ipairs(family) do
    define(entry[1], entry[2])
  end
end

---@param s table the sweep
---@param node table
---@return string?
function M.apply(s, node)
  for _, rewrite in ipairs(REWRITES[node.op] or {}) do
    local outcome = rewrite(s, node)
    if outcome then
      return outcome
    end
  end
end

return M
