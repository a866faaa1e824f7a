-- The rules for steps that take or give complex numbers: see rules.lua. ONNX computes with none, so a complex value is
-- two real ones, which `w:parts` gives. A rule for one gives the pair of their names.
local sizes = require("tshell.onnx.export.sizes")
local text = require("tshell.base.text")

local M = {}

-- These treat the two parts alike. With each is the number of first inputs that are split.
local LINEAR = { concat = math.huge, add = 2, subtract = 2, pad = 2 }
for name in
  pairs(text.set_of([[broadcast_to cast diagonal fit full index mean negative positive reshape slice squeeze sum take
  take_along_axis tile to_device transpose]]))
do
  LINEAR[name] = 1
end

local function real_dtype(dtype)
  return ({ complex128 = "float64", complex64 = "float32" })[dtype] or dtype
end

local function names_of(w, x, y)
  local re, im = w:parts(x)
  return w:operand(re, real_dtype(y.dtype)), w:operand(im, real_dtype(y.dtype))
end

local RULES = {}

function RULES.complex_part(w, y, settings, x)
  return (select(settings.imaginary and 2 or 1, names_of(w, x, y)))
end

function RULES.conj(w, y, _, x)
  local re, im = names_of(w, x, y)
  return { re, w:node("Neg", { im }) }
end

local function squared_magnitude(w, re, im)
  return w:node("Add", { w:node("Mul", { re, re }), w:node("Mul", { im, im }) })
end

function RULES.abs(w, y, _, x)
  return w:node("Sqrt", { squared_magnitude(w, names_of(w, x, y)) })
end

function RULES.exp(w, y, _, x)
  local re, im = names_of(w, x, y)
  local size = w:node("Exp", { re })
  return { w:node("Mul", { size, w:node("Cos", { im }) }), w:node("Mul", { size, w:node("Sin", { im }) }) }
end

local function product(w, op, a, b)
  local re = w:node("Sub", { w:node(op, { a[1], b[1] }), w:node(op, { a[2], b[2] }) })
  return { re, w:node("Add", { w:node(op, { a[1], b[2] }), w:node(op, { a[2], b[1] }) }) }
end

for name, op in pairs({ multiply = "Mul", matmul = "MatMul" }) do
  RULES[name] = function(w, y, _, a, b)
    return product(w, op, { names_of(w, a, y) }, { names_of(w, b, y) })
  end
end

function RULES.divide(w, y, _, a, b)
  local above = product(w, "Mul", { names_of(w, a, y) }, RULES.conj(w, y, nil, b))
  local below = squared_magnitude(w, names_of(w, b, y))
  return { w:node("Div", { above[1], below }), w:node("Div", { above[2], below }) }
end

-- Cut off, or padded with zeros, along the last axis but one.
local function fitted(w, name, rank, length)
  local count, axis = w:integers({ length }), w:integers({ -2 })
  name = w:node("Slice", { name, w:integers({ 0 }), count, axis })
  local widths = {}
  for i = 1, 2 * rank do
    widths[i] = 0
  end
  widths[2 * rank - 1] = w:node("Sub", { count, w:length(name, -2) })
  return w:node("Pad", { name, w:integers(widths) })
end

-- The real signal of half a spectrum is the real part of the whole transform, once each frequency that stands for its
-- mirror image too has been doubled.
local function doubled(w, name, length, dtype)
  local one, two, total = w:number(1, "int64"), w:number(2, "int64"), w:number(length, "int64")
  local twice = w:node("Mul", { w:node("Range", { w:number(0, "int64"), total, one }), two })
  local factors = w:node("Add", { w:node("Sign", { w:node("Sub", { total, twice }) }), w:node("Sign", { twice }) })
  return w:node("Mul", { name, w:node("Unsqueeze", { w:cast(factors, dtype), w:integers({ 1 }) }) })
end

-- Along the axis before the parts. OpenVINO takes axis 1 whatever it is told, so the signals are moved there and back.
local function transform(w, name, rank, attributes)
  local order = {}
  for i = 0, rank + 1 do
    order[i + 1] = i
  end
  order[2], order[rank + 1] = order[rank + 1], order[2]
  name = rank > 1 and w:node("Transpose", { name }, { perm = order }) or name
  name = w:node("DFT", { name, false, w:number(1, "int64") }, attributes)
  return rank > 1 and w:node("Transpose", { name }, { perm = order }) or name
end

-- DFT takes a batch of signals, with the parts on a last axis. OpenVINO misreads one that is real.
function RULES.fft(w, y, settings, x)
  local dtype, rank, length = real_dtype(y.dtype), #x.lengths, settings.length
  local axis, parts, order = settings.axis % rank, {}, {}
  for i, name in ipairs({ names_of(w, x, y) }) do
    parts[i] = w:node("Unsqueeze", { name, w:integers({ 0, -1 }) })
  end
  for i = 0, rank + 1 do
    order[i + 1] = i
  end
  order[axis + 2], order[rank + 1] = order[rank + 1], order[axis + 2]
  local name = w:node("Concat", parts, { axis = -1 })
  name = axis < rank - 1 and w:node("Transpose", { name }, { perm = order }) or name
  if x.lengths[axis + 1] ~= length or x.is_ragged then
    name = fitted(w, name, rank + 2, length)
  end
  if settings.real and settings.inverse then
    name = doubled(w, name, length, dtype)
  end
  name = transform(w, name, rank, { inverse = settings.inverse and 1 or 0 })
  if settings.real and not settings.inverse then
    name = w:node("Slice", { name, w:integers({ 0 }), w:integers({ y.lengths[axis + 1] }), w:integers({ -2 }) })
  end
  local scale = settings.inverse and settings.scale * length or settings.scale -- DFT divides an inverse by its length
  if math.abs(sizes.at(scale, 1) - 1) > 1e-12 or math.abs(sizes.at(scale, 2) - 1) > 1e-12 then
    name = w:node("Mul", { name, w:number(scale, dtype) })
  end
  name = axis < rank - 1 and w:node("Transpose", { name }, { perm = order }) or name
  name = w:node("Squeeze", { name, w:integers({ 0 }) })
  for i = 1, 2 do
    parts[i] = w:node("Gather", { name, w:number(i - 1, "int64") }, { axis = -1 })
  end
  return y.dtype:find("complex") and parts or parts[1]
end

local function on_each_part(rule, count)
  return function(w, y, settings, ...)
    local names = {}
    for part = 1, y.dtype:find("complex") and 2 or 1 do
      local inputs = { ... }
      for i = 1, math.min(count, #inputs) do
        inputs[i] = inputs[i] and (select(part, w:parts(inputs[i])))
      end
      local like = { dtype = real_dtype(y.dtype), lengths = y.lengths, is_ragged = y.is_ragged }
      names[part] = y.dtype ~= "bool" and rule(w, like, settings, table.unpack(inputs)) or nil
    end
    return names[2] and names or names[1]
  end
end

--- The rule for such a step, or nil.
---@param name string
---@param real_rule? function that for real numbers
---@return function?
function M.rule(name, real_rule)
  return RULES[name] or LINEAR[name] and on_each_part(real_rule, LINEAR[name])
end

--- Whether a step takes or gives complex numbers.
---@param step table
---@return boolean
function M.is_needed(step)
  for _, values in ipairs({ step.inputs, step.results }) do
    for _, value in ipairs(values) do
      if value and value.dtype:find("complex") then
        return true
      end
    end
  end
  return false
end

M.real_dtype = real_dtype

return M
