-- The states of one module, and the journal that lets a call change them only if it succeeds.
--
-- A call works on a new `slots` table whose tensors are borrowed from the old one, and are copied
-- when first read. So even a change made in place leaves the old table whole, ready to be put back.
local core = require("tshell.core")

local M = {}

local States = {}
States.__index = States

-- The innermost call of each coroutine.
local calls = setmetatable({}, { __mode = "k" })

---@return table states with `names` in order, `defaults`, and `batch` while they are kept
function M.new()
  return setmetatable({ names = {}, defaults = {}, axes = {}, slots = {} }, States)
end

--- A state with `change(tensor)` in place of each tensor. It may also be a plain table of them.
---@param value any
---@param change function
---@return any
function M.map(value, change)
  if type(value) ~= "table" or getmetatable(value) then
    return core.is_tensor(value) and change(value) or value
  end
  local changed = {}
  for key, item in pairs(value) do
    changed[key] = M.map(item, change)
  end
  return changed
end

---@param value any a state
---@return any
function M.copy(value)
  return M.map(value, core.copy)
end

function States:journal()
  local call = calls[coroutine.running()]
  if call and not call.undo[self] then
    call.undo[self], self.slots = self.slots, self:borrow()
  end
end

-- New slots over the same tensors.
function States:borrow()
  local slots = {}
  for name, slot in pairs(self.slots) do
    slots[name] = { value = slot.value, borrowed = true }
  end
  return slots
end

function States:get(name)
  self:journal()
  local slot = self.slots[name]
  if slot.borrowed then
    slot.value, slot.borrowed = M.copy(slot.value), false
  end
  return slot.value
end

-- For a caller that will not write to it, and so needs no copy.
function States:peek(name)
  return self.slots[name].value
end

-- Nil for the state of a model that is fixed at one batch.
function States:batch_axis(name)
  return self.axes[name] == nil and 0 or self.axes[name] or nil
end

function States:set(name, value, borrowed)
  self:journal()
  self.slots[name] = { value = value, borrowed = borrowed }
end

function States:reset_one(name)
  local value = self.defaults[name]
  if type(value) == "function" then
    value = value(self.batch)
  elseif value and self.batch then
    value = core.broadcast_to(value, { self.batch, value.shape:unpack() })
  end
  self:set(name, value, true)
end

function States:reset()
  for _, name in ipairs(self.names) do
    self:reset_one(name)
  end
end

-- A default may be a function of the batch.
function States:register(name, default, batch_axis)
  if not self.slots[name] then
    table.insert(self.names, name)
  end
  self.defaults[name], self.axes[name] = default, batch_axis
  self:reset_one(name)
end

-- The same states, switched off.
function States:fresh()
  local other = M.new()
  for _, name in ipairs(self.names) do
    other:register(name, self.defaults[name], self.axes[name])
  end
  return other
end

local Call = {}
Call.__index = Call

function Call:succeed(...)
  self.succeeded = true
  return ...
end

-- What a call keeps, the call around it may still have to undo.
function Call:__close()
  calls[self.thread] = self.outer
  for states, slots in pairs(self.undo) do
    if not (self.succeeded and states.batch) then
      for name, slot in pairs(slots) do
        states.slots[name] = slot
      end
    elseif self.outer then
      self.outer.undo[states] = self.outer.undo[states] or slots
    end
  end
end

---@return boolean
function M.is_in_call()
  return calls[coroutine.running()] ~= nil
end

--- Starts a call. The result must be closed, after `succeed` if the changes are to stay.
---@return table
function M.begin()
  local thread = coroutine.running()
  calls[thread] = setmetatable({ thread = thread, outer = calls[thread], undo = {} }, Call)
  return calls[thread]
end

return M
