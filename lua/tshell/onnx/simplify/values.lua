-- The elements of the short integer vectors that shapes are computed in. Each rule gets the sweep and a node whose
-- output has at most one axis, and gives a list of lengths or nothing. Booleans are 0 and 1.
local lengths = require("tshell.onnx.simplify.lengths")

local RULES = {}

function RULES.Shape(s, node)
  return s:part_of_shape(node)
end

function RULES.Size(s, node)
  local shape = s:shape(node.inputs[1])
  return shape and { s.lengths:product(shape) }
end

local function unchanged(s, node)
  return s:elements(node.inputs[1])
end

RULES.Identity = unchanged
RULES.Reshape = unchanged
RULES.Squeeze = unchanged
RULES.Unsqueeze = unchanged

-- A length is taken to fit int32. Numbers that may not are left to the engine.
function RULES.Cast(s, node)
  local elements, dtype = s:elements(node.inputs[1]), s.dtypes[node.outputs[1]]
  for _, element in ipairs(dtype == "int32" and elements or {}) do
    if not s.is_length[element] and not (math.type(element) and math.abs(element) < 1 << 31) then
      return nil
    end
  end
  return dtype ~= "bool" and elements or nil
end

function RULES.Concat(s, node)
  local all = {}
  for _, name in ipairs(node.inputs) do
    local elements = s:elements(name)
    if not elements then
      return nil
    end
    table.move(elements, 1, #elements, #all + 1, all)
  end
  return all
end

function RULES.Gather(s, node)
  local elements, places, picked = s:elements(node.inputs[1]), s:elements(node.inputs[2]), {}
  if not elements or not lengths.are_numbers(places) then
    return nil
  end
  for i, place in ipairs(places) do
    picked[i] = elements[place < 0 and place + #elements + 1 or place + 1]
    if not picked[i] then
      return nil
    end
  end
  return picked
end

function RULES.Slice(s, node)
  local elements, cuts, picked = s:elements(node.inputs[1]), s:cuts(node), {}
  if not elements or not cuts or #cuts ~= 1 then
    return nil
  end
  local first, count = s:resolve(cuts[1], #elements)
  for i = 1, first and count or 0 do
    picked[i] = elements[first + (i - 1) * cuts[1].step + 1]
  end
  return first and picked
end

function RULES.ReduceProd(s, node)
  local elements = s:elements(node.inputs[1])
  return elements and node.attributes.noop_with_empty_axes ~= 1 and { s.lengths:product(elements) } or nil
end

local function elementwise(combine)
  return function(s, node)
    local operands, count, results = {}, 1, {}
    for i, name in ipairs(node.inputs) do
      operands[i] = s:elements(name)
      if not operands[i] then
        return nil
      end
      count = #operands[i] == 1 and count or #operands[i]
    end
    for i = 1, count do
      local items = {}
      for k, operand in ipairs(operands) do
        items[k] = operand[i] or operand[1]
      end
      results[i] = combine(s, table.unpack(items)) or s.lengths:unknown()
    end
    return results
  end
end

local function is_natural(s, element)
  return s.is_length[element] or math.type(element) and element >= 0
end

-- A sum or a product of lengths is not negative either.
local function noting(s, result, a, b)
  if type(result) == "string" and is_natural(s, a) and is_natural(s, b) then
    s.is_length[result] = true
  end
  return result
end

RULES.Add = elementwise(function(s, a, b)
  return noting(s, s.lengths:sum(a, b), a, b)
end)

RULES.Mul = elementwise(function(s, a, b)
  return noting(s, s.lengths:product({ a, b }), a, b)
end)

RULES.Sub = elementwise(function(s, a, b)
  if a == b then
    return 0
  end
  return math.type(b) and s.lengths:sum(a, -b) or s.lengths:derived("-", a, b)
end)

RULES.Div = elementwise(function(s, a, b)
  if math.type(a) and math.type(b) and a >= 0 and b > 0 then
    return a // b
  end
  return noting(s, math.type(b) and s.lengths:exact_quotient(a, b) or s.lengths:derived("/", a, b), a, b)
end)

RULES.Equal = elementwise(function(s, a, b)
  if a == b then
    return 1
  end
  local differ = math.type(a) and math.type(b)
    or s.is_length[a] and math.type(b) and b < 0
    or s.is_length[b] and math.type(a) and a < 0
  return differ and 0
end)

RULES.Where = elementwise(function(_, condition, a, b)
  if condition == 1 or a == b then
    return a
  end
  return condition == 0 and b
end)

return RULES
