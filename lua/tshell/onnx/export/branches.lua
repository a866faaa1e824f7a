-- Finding the lengths at which a user's function decides otherwise, so that its model is compared with it there.
--
-- No choice of lengths could meet `if height * 2 == 448` by chance. But decisions.lua gives the difference of the two
-- sides in each call, and two calls show where that comes to 0. A call there may reach decisions that no earlier one
-- did, as in `height == 224 and width == 224`, and those are followed in their turn. A decision whose other side
-- cannot be tried is refused.
local text = require("tshell.base.text")

local MOST_GUESSES, MOST_CALLS = 40, 400

-- A straight line overshoots on a curve, so a length grows by no more than this factor at once.
local MOST_GROWTH = 8

local CANNOT_FOLLOW = "the function cannot be a model with free sizes: what it does at %s depends on '%s', and %s"

local Search = {}
Search.__index = Search

local function changed(lengths, name, length)
  local copy = {}
  for other, own in pairs(lengths) do
    copy[other] = own
  end
  copy[name] = length
  return copy
end

local function sign(number)
  if number == 0 then
    return 0
  end
  return number > 0 and 1 or -1
end

-- The decisions at those lengths. The first call that reaches a site is where the search for that one starts.
function Search:call(lengths, cause)
  local key = self.free:describe(lengths)
  if self.calls[key] then
    return self.calls[key]
  end
  self.count = self.count + 1
  if self.count > MOST_CALLS and cause then
    text.fail(CANNOT_FOLLOW, cause.where, self.free.names[1], "it has too many cases to try")
  end
  local decisions, is_new = self.compare(lengths, cause and cause.where), {}
  self.calls[key] = decisions
  for _, decision in ipairs(decisions) do
    is_new[decision.site] = is_new[decision.site] or not self.sites[decision.site]
    self.sites[decision.site] = true
    if is_new[decision.site] then
      table.insert(self.open, { decision = decision, lengths = lengths })
    end
  end
  return decisions
end

-- One decision as one size changes. A point on it has a `length`, and the `difference` there, or nil if the
-- decision is not reached.
local Line = {}
Line.__index = Line

function Line:point(length)
  local same = self.search:call(changed(self.lengths, self.name, length), self.decision)[self.decision.key]
  return { length = length, difference = same and same.difference }
end

-- Nil if the decision does not depend on this size. A quotient is flat nearby, and shows that only far away.
function Line:second_point()
  local free, name = self.search.free, self.name
  local start = self.lengths[name]
  for _, length in ipairs({ start + free.steps[name], start - free.steps[name], free.largest[name] }) do
    local point = length >= 1 and self:point(length)
    if point and point.difference and point.difference ~= self.decision.difference then
      return point
    elseif point and not point.difference and length == free.largest[name] then
      return point
    end
  end
end

local function root_through(a, b)
  if not a.difference or not b.difference or a.difference == b.difference then
    return nil
  end
  local root = a.length - a.difference * (b.length - a.length) / (b.difference - a.difference)
  return math.floor(math.max(math.min(root, 2 ^ 53), 0) + 0.5)
end

-- The sign changes between `near` and `far`. Halving is slow but sure, so it takes every other turn.
function Line:narrow(near, far)
  local follows_line = true
  while math.abs(far.length - near.length) > 1 and far.difference ~= 0 do
    local low, high = math.min(near.length, far.length), math.max(near.length, far.length)
    local guess = follows_line and root_through(near, far) or (low + high) // 2
    local point = self:point(math.max(low + 1, math.min(guess, high - 1)))
    if point.difference and sign(point.difference) == sign(near.difference) then
      near = point
    else
      far = point
    end
    follows_line = not follows_line
  end
  return far
end

-- The first point at which the sign is another. Nil if there is none; with a reason if there may be one.
function Line:turning_point(second)
  local first, limit = self:point(self.lengths[self.name]), self.search.free:limit(self.name)
  if first.difference == 0 then
    return first
  end
  for _ = 1, MOST_GUESSES do
    if not second.difference or sign(second.difference) ~= sign(first.difference) then
      return self:narrow(first, second)
    end
    local guess = root_through(first, second)
    if not guess then
      return nil -- it has come to a bound
    elseif math.abs(first.difference) < math.abs(second.difference) then
      first, second = second, first
    end
    if guess == second.length then
      guess = guess + sign(second.length - first.length)
    end
    if guess < 1 and second.length == 1 then
      return nil
    elseif guess > limit and second.length * MOST_GROWTH > limit then
      return nil, ("would change at about %d, which is too large to try"):format(guess)
    end
    first = second
    second = self:point(math.max(1, math.min(guess, second.length * MOST_GROWTH)))
  end
  return nil, "it is not clear at which length that changes"
end

-- Gives whether the other side has been tried, and else perhaps why not.
function Line:cross()
  local second = self:second_point()
  if not second then
    return false
  end
  local turn, obstacle = self:turning_point(second)
  if not turn or not turn.difference then
    return false, obstacle
  end
  self:point(math.max(turn.length - 1, 1))
  self:point(turn.length + 1)
  if self.decision.is_equality and turn.difference ~= 0 then
    return false, "no length was found at which the two sides are equal"
  elseif self.decision.is_equality then
    self.search.exact[self.name] = turn.length
  end
  return true
end

function Search:follow(decision, lengths)
  local is_crossed, obstacle, obstructed
  for _, name in ipairs(self.free.names) do
    local line = setmetatable({ search = self, decision = decision, lengths = lengths, name = name }, Line)
    local has_crossed, reason = line:cross()
    is_crossed = is_crossed or has_crossed
    if reason and not obstacle then
      obstacle = reason
      obstructed = name
    end
  end
  if obstacle and not is_crossed then
    text.fail(CANNOT_FOLLOW, decision.where, obstructed, obstacle)
  end
end

-- Two tests may both be made before either is acted on.
function Search:call_at_all_exact_lengths()
  local free, growth, most_growth = self.free, 1, 1
  for name, length in pairs(self.exact) do
    growth = growth * length / free.usual[name]
    most_growth = math.max(most_growth, free:limit(name) / free.usual[name])
  end
  if growth <= most_growth then
    self:call(free:with(self.exact))
  end
end

--- Has the model compared with the function at the usual checks, and on both sides of each decision on a free size.
---@param free table see free.lua
---@param compare function of the lengths and of the line that led to them; it gives the decisions of the call
return function(free, compare)
  local self = { free = free, compare = compare, calls = {}, count = 0, sites = {}, open = {}, exact = {} }
  setmetatable(self, Search)
  for _, lengths in ipairs(free:checks()) do
    self:call(lengths)
  end
  if free:is_read("is_measured") then
    for _, task in ipairs(self.open) do
      self:follow(task.decision, task.lengths)
    end
    self:call_at_all_exact_lengths()
  end
end
