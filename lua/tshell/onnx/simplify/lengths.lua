-- Lengths that may be unknown. One is a number, or a text that stands for the same length wherever it appears.
--
-- Two equal texts are always equal lengths, and two different ones may be anything. A product has a text of its own,
-- from which its factors can be had again, so that a Reshape's -1 can be worked out.
local M = {}

local Lengths = {}
Lengths.__index = Lengths

--- One that is like no other.
function Lengths:unknown()
  self.count = self.count + 1
  return "#" .. self.count
end

--- The one that an operation on others always gives.
function Lengths:derived(...)
  local key = table.concat({ ... }, " ")
  self.named[key] = self.named[key] or self:unknown()
  return self.named[key]
end

function Lengths:from_factors(number, factors)
  if number == 0 or not factors[1] then
    return number
  elseif number == 1 and not factors[2] then
    return factors[1]
  end
  table.sort(factors)
  local length = self:derived("*", number, table.unpack(factors))
  self.factors[length] = { number = number, table.unpack(factors) }
  return length
end

function Lengths:factors_of(length)
  if type(length) == "number" then
    return { number = length }
  end
  return self.factors[length] or { number = 1, length }
end

function Lengths:product(list, first, last)
  local number, factors = 1, {}
  for i = first or 1, last or #list do
    local own = self:factors_of(list[i])
    number = number * own.number
    table.move(own, 1, #own, #factors + 1, factors)
  end
  return self:from_factors(number, factors)
end

--- `a / b` if that is certain to be whole, and else nil.
function Lengths:exact_quotient(a, b)
  local above, below = self:factors_of(a), self:factors_of(b)
  if below.number == 0 or above.number % below.number ~= 0 then
    return nil
  end
  local left = { table.unpack(above) }
  for _, factor in ipairs(below) do
    local found
    for i, other in ipairs(left) do
      found = other == factor and i or found
    end
    if not found then
      return nil
    end
    table.remove(left, found)
  end
  return self:from_factors(above.number // below.number, left)
end

function Lengths:sum(a, b)
  if type(a) == "number" and type(b) == "number" then
    return a + b
  elseif a == 0 or b == 0 then
    return a == 0 and b or a
  end
  local words = { tostring(a), tostring(b) }
  table.sort(words)
  return self:derived("+", words[1], words[2])
end

--- What two lengths broadcast to.
function Lengths:broadcast(a, b)
  if a == b or b == 1 or type(a) == "number" and a ~= 1 then
    return a
  elseif a == 1 or type(b) == "number" or self.covers[b] and self.covers[b][a] then
    return b
  elseif self.covers[a] and self.covers[a][b] then
    return a
  end
  if b < a then
    a, b = b, a
  end
  local both = self:derived("|", a, b)
  self.covers[both] = { [a] = true, [b] = true }
  return both
end

---@param list? table
---@return boolean
function M.are_numbers(list)
  for _, length in ipairs(list or { "" }) do
    if type(length) ~= "number" then
      return false
    end
  end
  return true
end

---@param a? table
---@param b? table
---@return boolean
function M.are_same(a, b)
  if not a or not b or #a ~= #b then
    return false
  end
  for i, length in ipairs(a) do
    if b[i] ~= length then
      return false
    end
  end
  return true
end

---@return table
function M.new()
  return setmetatable({ count = 0, named = {}, factors = {}, covers = {} }, Lengths)
end

return M
