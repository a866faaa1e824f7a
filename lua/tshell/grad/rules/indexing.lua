-- The derivatives of reading and writing at positions.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local pieces = require("tshell.grad.pieces")
local op = common.op

local rules = {}

local WORDS = { ["new axis"] = "None", ellipsis = "..." }

-- The index as Lua writes it, and the tensors in it, which are kept.
local function key_of(step)
  local key, tensors = {}, {}
  for i, item in ipairs(step.settings.index) do
    if item.kind == "tensor" then
      step:keep(item.tensor)
      table.insert(tensors, item.tensor)
      key[i] = item.tensor
    elseif item.kind == "slice" then
      key[i] = pieces.slice_text(item)
    else
      key[i] = WORDS[item.kind] or item.start
    end
  end
  return key, tensors
end

local function numbered(shape, like)
  local count = 1
  for _, length in ipairs(shape) do
    count = count * length
  end
  return core.reshape(common.positions(count, like), shape)
end

function rules.index(step)
  local key, tensors = key_of(step)
  local form = step.parents[1].form
  return function(g)
    if #tensors == 0 then
      return pieces.in_view(key, g)
    elseif #key == 1 and common.is_integer(tensors[1]) then
      return pieces.taken(tensors[1], 0, g)
    end
    local sources = core.index(numbered(form.shape, g), key)
    return core.reshape(pieces.whole(pieces.taken(sources, 0, g), { form.size }, g), form.shape)
  end
end

-- Where a position is written twice, only the value that stayed has a gradient.
local function of_those_that_stayed(picked, shape, write, read)
  local numbers = numbered(picked.shape:totable(), picked)
  local writers = core.zeros(shape, "int64", picked.device)
  write(writers, numbers)
  return op.where(op.equal(read(writers), numbers), picked, 0)
end

local function overwriting(step, value_place, may_repeat, write, read)
  return function(g)
    local gradients = { false, false, false }
    if step.parents[1] then
      gradients[1] = core.copy(g)
      write(gradients[1], 0)
    end
    if step.parents[value_place] and may_repeat then
      gradients[value_place] = of_those_that_stayed(read(g), step.form.shape, write, read)
    elseif step.parents[value_place] then
      gradients[value_place] = read(g)
    end
    return table.unpack(gradients)
  end
end

function rules.assign(step)
  local key, tensors = key_of(step)
  local function write(x, value)
    x[key] = value
  end
  local function read(x)
    return core.index(x, key)
  end
  return overwriting(step, 2, #tensors > 0, write, read)
end

function rules.take(step, _, indices)
  step:keep(indices)
  return function(g)
    return pieces.taken(indices, step.settings.axis % step.parents[1].form.rank, g)
  end
end

-- The result may be wider than `x`, where that was broadcast.
function rules.take_along_axis(step, _, indices)
  step:keep(indices)
  local axis, form = step.settings.axis % step.form.rank, step.parents[1].form
  return function(g)
    local piece, shape = pieces.along_axis(indices, axis, g), common.shape_with(g, axis, form.shape[axis + 1])
    if core.tuple(shape) == form.shape then
      return piece
    end
    return pieces.whole(piece, shape, g)
  end
end

-- The old contents are gone. So they get the gradient where no value equals the result, and else those values share it.
local function merging_extremes(step, x, indices, values)
  local axis = step.settings.axis
  step:keep(x)
  step:keep(values)
  return function(g)
    local wins = op.equal(core.take_along_axis(x, indices, axis), values)
    local counts = pieces.whole(pieces.along_axis(indices, axis, core.cast(wins, g.dtype)), step.form.shape, g)
    local shares = core.take_along_axis(g / op.maximum(counts, 1), indices, axis)
    return op.where(op.equal(counts, 0), g, 0), false, op.where(wins, shares, 0)
  end
end

function rules.put_along_axis(step, x, indices, values)
  local axis, merge = step.settings.axis, step.settings.merge
  step:keep(indices)
  local function write(target, value)
    core.put_along_axis(target, indices, value, axis)
  end
  local function read(source)
    return core.take_along_axis(source, indices, axis)
  end
  if not merge then
    return overwriting(step, 3, true, write, read)
  elseif merge == "multiply" then
    return nil, "multiplying in place has lost the old values"
  elseif merge ~= "add" then
    return merging_extremes(step, x, indices, values)
  end
  return function(g)
    return g, false, step.parents[3] and read(g)
  end
end

function rules.sort(step, x)
  local axis = step.settings.axis % layout.of(x).rank
  step:keep(x)
  return function(g)
    return pieces.along_axis(core.sort(x, axis, step.settings.descending, true), axis, g)
  end
end

return rules
