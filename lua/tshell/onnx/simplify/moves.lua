-- Rewrites of the nodes that only move elements: see rewrites.lua. Each entry has its operators and its rewrite.
local lengths = require("tshell.onnx.simplify.lengths")

local RESHAPING = { "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose" }

local function order_of(s, node)
  local shape, order = s:shape(node.inputs[1]), node.attributes.perm
  if not order and shape then
    order = {}
    for i = 1, #shape do
      order[i] = #shape - i
    end
  end
  return order
end

-- A Transpose does too, if it moves only axes of length 1.
local function keeps_order(s, node)
  if node.op ~= "Transpose" then
    return true
  end
  local shape, last = s:shape(node.inputs[1]), -1
  for _, axis in ipairs(shape and order_of(s, node) or {}) do
    if shape[axis + 1] ~= 1 and axis < last then
      return false
    end
    last = shape[axis + 1] ~= 1 and axis or last
  end
  return shape ~= nil
end

-- The constant that makes a Reshape of `old` give `new`, where 0 copies a length and -1 is inferred; or nil. Beside a
-- copied length, which may be 0, nothing can be inferred, unless the model had it so already.
local function constant_shape(old, new, had_open)
  local shape, open, copied = {}, 0, 0
  for i, length in ipairs(new) do
    if length == 0 then
      return nil
    elseif type(length) == "number" then
      shape[i] = length
    elseif old and old[i] == length then
      shape[i] = 0
      copied = copied + 1
    else
      shape[i] = -1
      open = open + 1
    end
  end
  if open == 0 or open == 1 and (copied == 0 or had_open) then
    return shape
  end
end

local function has_open_length(s, node)
  for _, length in ipairs(node.op == "Reshape" and s:elements(node.inputs[2]) or {}) do
    if length == -1 then
      return true
    end
  end
  return false
end

local function become_reshape(s, node, input, shape)
  node.op = "Reshape"
  node.attributes = {}
  node.inputs = { input, s:integers(shape) }
  s:read(node, 1, input)
  return "changed"
end

local function fix_shape(s, node)
  local new = not s:is_constant(node.inputs[2]) and s:shape(node.outputs[1])
  local shape = new and constant_shape(s:shape(node.inputs[1]), new, has_open_length(s, node))
  return shape and become_reshape(s, node, node.inputs[1], shape)
end

local function merge_reshapes(s, node)
  local first, new = s:maker(node.inputs[1], table.unpack(RESHAPING)), s:shape(node.outputs[1])
  if not first or not new or not keeps_order(s, first) or not keeps_order(s, node) then
    return nil
  end
  local old = s:shape(first.inputs[1])
  if lengths.are_same(old, new) then
    return s:alias(node.outputs[1], first.inputs[1])
  end
  local shape = s.uses[node.inputs[1]] == 1 and constant_shape(old, new, has_open_length(s, node))
  return shape and become_reshape(s, node, first.inputs[1], shape)
end

local function merge_transposes(s, node)
  local order, first = order_of(s, node), s:maker(node.inputs[1], "Transpose")
  local before, both, moves = first and order_of(s, first), {}, false
  for i, axis in ipairs(order or {}) do
    both[i] = before and before[axis + 1] or axis
    moves = moves or both[i] ~= i - 1
  end
  if order and not moves then
    return s:alias(node.outputs[1], before and first.inputs[1] or node.inputs[1])
  elseif order and before then
    node.attributes.perm = both
    s:read(node, 1, first.inputs[1])
    return "changed"
  end
end

-- In order, counted from the start; or nil.
local function axes_of(s, node, rank)
  local given, axes = s:list(node, "axes", 2), {}
  for i, axis in ipairs(given or {}) do
    if axis < 0 and not rank then
      return nil
    end
    axes[i] = axis < 0 and axis + rank or axis
  end
  table.sort(axes)
  return axes[1] and axes
end

local function rank_of(s, name)
  return s:shape(name) and #s:shape(name)
end

-- `outer` are axes of the larger tensor, and `inner` of the one that lacks those. Gives all as axes of the larger.
local function joined_axes(outer, inner)
  local all = { table.unpack(outer) }
  for _, axis in ipairs(inner) do
    for _, other in ipairs(outer) do
      axis = axis + (other <= axis and 1 or 0)
    end
    table.insert(all, axis)
  end
  table.sort(all)
  return all
end

local function merge_unit_axes(s, node)
  local first = s:sole_maker(node.inputs[1], node.op)
  local larger, smaller = node, first
  if node.op == "Squeeze" then
    larger, smaller = first, node
  end
  local side = node.op == "Squeeze" and "inputs" or "outputs"
  local outer = first and axes_of(s, larger, rank_of(s, larger[side][1]))
  local inner = outer and axes_of(s, smaller, rank_of(s, smaller[side][1]))
  if inner then
    s:set_list(node, "axes", 2, joined_axes(outer, inner))
    s:read(node, 1, first.inputs[1])
    return "changed"
  end
end

local REDUCTIONS = { "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2", "ReduceSumSquare" }

-- A reduction can keep or drop its axes by itself.
local function merge_into_reduction(s, node)
  local reduction = s:sole_maker(node.inputs[1], table.unpack(REDUCTIONS))
  local old, new = reduction and s:shape(reduction.inputs[1]), s:shape(node.outputs[1])
  local axes = old and new and axes_of(s, reduction, #old)
  if not axes then
    return nil
  end
  local kept, dropped = { table.unpack(old) }, { table.unpack(old) }
  for i = #axes, 1, -1 do
    kept[axes[i] + 1] = 1
    table.remove(dropped, axes[i] + 1)
  end
  if lengths.are_same(new, kept) or lengths.are_same(new, dropped) then
    reduction.attributes.keepdims = #new == #old and 1 or 0
    return s:absorb(reduction, node)
  end
end

local function fixed_cuts(s, node)
  local cuts, rank = s:cuts(node), rank_of(s, node.inputs[1])
  for _, cut in ipairs(cuts or {}) do
    if not lengths.are_numbers({ cut.start, cut.stop }) or cut.axis < 0 and not rank then
      return nil
    end
    cut.axis = cut.axis < 0 and cut.axis + rank or cut.axis
  end
  return cuts
end

local function drop_whole_slice(s, node)
  local cuts, shape = s:cuts(node), s:shape(node.inputs[1])
  for _, cut in ipairs(cuts or {}) do
    local length = shape and shape[cut.axis % #shape + 1] or s.lengths:unknown()
    if cut.step ~= 1 or select(2, s:resolve(cut, length)) ~= length then
      return nil
    end
  end
  return cuts and s:alias(node.outputs[1], node.inputs[1])
end

local function merge_slices(s, node)
  local first = s.opset >= 10 and s:sole_maker(node.inputs[1], "Slice")
  local before, own = first and fixed_cuts(s, first), fixed_cuts(s, node)
  if not before or not own then
    return nil
  end
  local lists, is_cut = { start = {}, stop = {}, axis = {}, step = {} }, {}
  for _, cut in ipairs(table.move(own, 1, #own, #before + 1, before)) do
    if is_cut[cut.axis] then
      return nil
    end
    is_cut[cut.axis] = true
    for field, list in pairs(lists) do
      table.insert(list, cut[field])
    end
  end
  node.inputs = { "", s:integers(lists.start), s:integers(lists.stop), s:integers(lists.axis), s:integers(lists.step) }
  s:read(node, 1, first.inputs[1])
  return "changed"
end

local function merge_concats(s, node)
  local inputs, has_changed, rank = {}, false, rank_of(s, node.outputs[1])
  local axis = rank and node.attributes.axis % rank
  for _, name in ipairs(node.inputs) do
    local inner = s:sole_maker(name, "Concat")
    if inner and (inner.attributes.axis == node.attributes.axis or rank and inner.attributes.axis % rank == axis) then
      table.move(inner.inputs, 1, #inner.inputs, #inputs + 1, inputs)
      has_changed = true
    elseif axis and s:shape(name)[axis + 1] == 0 then
      has_changed = true
    else
      table.insert(inputs, name)
    end
  end
  if has_changed and inputs[1] then
    node.inputs = inputs
    return "changed"
  end
end

return {
  { "Reshape Squeeze Unsqueeze Flatten", merge_into_reduction },
  { "Reshape", fix_shape },
  { "Transpose", merge_transposes },
  { "Squeeze Unsqueeze", merge_unit_axes },
  { table.concat(RESHAPING, " "), merge_reshapes },
  { "Slice", drop_whole_slice },
  { "Slice", merge_slices },
  { "Concat", merge_concats },
}
