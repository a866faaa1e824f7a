-- The derivatives of matrix products, einsum and Fourier transforms.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local op = common.op

local rules = {}

local function as_rows(x)
  local form = layout.of(x)
  if form.rank == 2 then
    return x
  end
  local rows = 1
  for axis = 1, form.rank - 1 do
    rows = rows * form.shape[axis]
  end
  return core.reshape(x, { rows, form.shape[form.rank] })
end

-- `a.mT` times `g`. It is laid out as `b` is, so that the gradient of a weight that was used transposed needs no copy.
local function right_gradient(a, g, b_rank, transposes)
  if b_rank == 2 then -- the whole batch in one product
    a = as_rows(a)
    g = as_rows(g)
  end
  if transposes then
    return core.matmul(g.mT, a).mT
  end
  return core.matmul(a.mT, g)
end

function rules.matmul(step, a, b)
  local parents, a_rank = step.parents, a.ndim
  local b_form, transposes = layout.of(b), core.is_by_columns(b)
  step:keep(b, 1)
  step:keep(a, 2)
  step.is_holomorphic = true
  return function(g)
    -- A vector on the right is a column, and one on the left a row.
    if b_form.rank == 1 then
      g = core.expand_dims(g, -1)
      b = parents[1] and core.expand_dims(b, -1)
    end
    if a_rank == 1 then
      g = core.expand_dims(g, -2)
      a = parents[2] and core.expand_dims(a, 0)
    end
    local of_b = parents[2] and right_gradient(a, g, math.max(b_form.rank, 2), transposes)
    if of_b and b_form.rank == 1 then
      of_b = core.squeeze(of_b, -1)
    end
    return parents[1] and core.matmul(g, b.mT), of_b
  end
end

local LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

local function unused_letters(equation)
  return (LETTERS:gsub(".", function(letter)
    return equation:find(letter, 1, true) and ""
  end))
end

local function implicit_output(inputs)
  return "..." .. LETTERS:gsub(".", function(letter)
    return select(2, inputs:gsub(letter, "")) ~= 1 and ""
  end)
end

-- The subscripts of each operand and of the output, with letters in place of "...".
local function spell_out(equation, forms)
  local inputs, output = equation:match("^(.-)%->(.*)$")
  inputs = inputs or equation
  output = output or implicit_output(inputs)
  local spare, terms, most = unused_letters(equation), {}, 0
  for term in (inputs .. ","):gmatch("([^,]*),") do
    local count = forms[#terms + 1].rank - #term:gsub("%.%.%.", "")
    most = math.max(most, count)
    table.insert(terms, (term:gsub("%.%.%.", spare:sub(1, count):reverse())))
  end
  return terms, (output:gsub("%.%.%.", spare:sub(1, most):reverse()))
end

-- The gradient and the other operands, contracted to this one's subscripts. A subscript that it repeats is tied to a
-- new one by an identity matrix, and one that stands nowhere else comes from a vector of ones.
local function operand_gradient(g, operands, terms, output, place, shape)
  local subscripts, factors, wanted = { output }, { g }, ""
  for i, term in ipairs(terms) do
    if i ~= place then
      table.insert(subscripts, term)
      table.insert(factors, operands[i])
    end
  end
  local elsewhere, spare = table.concat(subscripts), unused_letters(table.concat(terms))
  for axis, length in ipairs(shape) do
    local letter = terms[place]:sub(axis, axis)
    if wanted:find(letter) then
      local places = common.positions(length, g)
      table.insert(subscripts, letter .. spare:sub(axis, axis))
      table.insert(factors, core.cast(op.equal(core.expand_dims(places, 1), places), g.dtype))
      letter = spare:sub(axis, axis)
    elseif not elsewhere:find(letter) then
      table.insert(subscripts, letter)
      table.insert(factors, core.full(length, 1, g.dtype, g.device))
    end
    wanted = wanted .. letter
  end
  local gradient = core.einsum(table.concat(subscripts, ",") .. "->" .. wanted, factors)
  return core.broadcast_to(gradient, core.broadcast_shapes(gradient.shape, shape))
end

function rules.einsum(step, ...)
  local operands, forms = { ... }, {}
  for i, operand in ipairs(operands) do
    forms[i] = layout.of(operand)
    for other = 1, #operands do
      if other ~= i then
        step:keep(operand, other)
      end
    end
  end
  step.is_holomorphic = true
  return function(g)
    local terms, output = spell_out(step.settings.equation:gsub(" ", ""), forms)
    local gradients = {}
    for i, parent in ipairs(step.parents) do
      gradients[i] = parent and operand_gradient(g, operands, terms, output, i, forms[i].shape)
    end
    return table.unpack(gradients)
  end
end

-- A half spectrum stands for a whole one, in which all but its ends come twice.
local function count_twice(spectrum, axis, length)
  local places = common.positions(spectrum.shape[axis], spectrum)
  local is_end = op.logical_or(op.equal(places, 0), op.equal(places * 2, length))
  local last = common.moveaxis(spectrum, axis, -1)
  return common.moveaxis(op.where(is_end, last, last * 2), -1, axis)
end

-- The adjoint of a transform is the opposite one. The input was first cut or padded to its length.
function rules.fft(step)
  local settings, form = step.settings, step.parents[1].form
  local axis = settings.axis % form.rank
  return function(g)
    local gives_reals = settings.real and settings.inverse
    local gradient = core.fft(g, axis, settings.length, not settings.inverse, gives_reals, settings.scale)
    if gives_reals then
      gradient = count_twice(gradient, axis, settings.length)
    end
    local before, after = {}, {}
    for i, length in ipairs(form.shape) do
      before[i] = 0
      after[i] = length - gradient.shape[i - 1]
    end
    return core.pad(gradient, before, after, "constant")
  end
end

return rules
