-- The decisions that a user's code makes on numbers during one call.
--
-- A length is a plain Lua number, so nothing tells what becomes of it. But a number can steer the code in only a few
-- ways, and each is an instruction of Lua's machine: a comparison, the bounds of a loop, a lookup in a table, or a
-- function with a corner, such as `//` or `math.min`. Each of those is noted as a `difference` of two numbers, whose
-- sign decides. branches.lua then looks for the lengths at which a difference changes its sign.
local bytecode = require("tshell.base.bytecode")
local core = require("tshell.core")

local M = {}

-- From lopcodes.h of Lua 5.4.
local GETTABLE, MODK, IDIVK, SHRI, MOD, IDIV = 12, 25, 28, 32, 37, 40
local EQ, LT, LE, EQK, EQI, GEI, CALL, TAILCALL, FORPREP = 57, 58, 59, 60, 61, 65, 68, 69, 74

-- A small integer in an instruction is stored with this added.
local EXCESS = 0x7f

-- Of the rounds of a loop and the keys of a table, so many are noted.
local MOST_VISITS, MOST_KEYS = 256, 64

-- Functions that read the user's frame are called by a reader, which is called by an observer, which the hook calls.
local USERS_LEVEL = 4

local constants_of = setmetatable({}, { __mode = "k" })

local function register(number)
  return (select(2, debug.getlocal(USERS_LEVEL, number + 1)))
end

local function constant(number)
  local f = debug.getinfo(USERS_LEVEL, "f").func
  constants_of[f] = constants_of[f] or bytecode.of(f).constants
  return constants_of[f][number + 1]
end

local function is_number(value)
  return type(value) == "number" and math.abs(value) < math.huge
end

-- By opcode, a function of an instruction's fields. It calls `note(a, b, is_equality, part)` for each two numbers that
-- decide, where `part` tells several of one instruction apart.
local READERS = {}

local function is_shape(value)
  return type(value) == "table" and getmetatable(value) == getmetatable(core.tuple({}))
end

local function note_equality(note, a, b)
  if type(a) == "string" and type(b) == "string" then
    note(tonumber(a), tonumber(b), true)
  elseif type(a) == "table" and type(b) == "table" and (is_shape(a) or is_shape(b)) then
    a = is_shape(a) and a:totable() or a
    b = is_shape(b) and b:totable() or b
    for i = 1, #a == #b and #a or 0 do
      note(a[i], b[i], true, i)
      if a[i] ~= b[i] then
        break
      end
    end
  else
    note(a, b, true)
  end
end

READERS[EQ] = function(note, a, b)
  note_equality(note, register(a), register(b))
end

READERS[EQK] = function(note, a, b)
  note_equality(note, register(a), constant(b))
end

READERS[LT] = function(note, a, b)
  note(register(a), register(b))
end

READERS[LE] = READERS[LT]

for opcode = EQI, GEI do
  READERS[opcode] = function(note, a, b)
    note(register(a), b - EXCESS, opcode == EQI)
  end
end

-- A quotient is 0, and a remainder the whole, until the divisor is reached.
READERS[MOD] = function(note, _, b, c)
  note(register(b), register(c))
end

READERS[MODK] = function(note, _, b, c)
  note(register(b), constant(c))
end

READERS[IDIV] = READERS[MOD]
READERS[IDIVK] = READERS[MODK]

READERS[SHRI] = function(note, _, b, c)
  note(register(b), 2 ^ (c - EXCESS))
end

-- Whether the loop has a first round, and a second.
READERS[FORPREP] = function(note, a)
  local first, last, step = register(a), register(a + 1), register(a + 2)
  note(last, first, false, 1)
  note(last, is_number(first) and is_number(step) and first + step, false, 2)
end

READERS[GETTABLE] = function(note, _, b, c)
  local items, wanted, count = register(b), register(c), 0
  if type(items) ~= "table" or not is_number(wanted) or is_shape(items) then
    return
  end
  for key in next, items do
    count = count + 1
    if count > MOST_KEYS then
      break
    end
    note(wanted, key, false, key)
  end
end

-- `b` is 0 if the last argument is another call, whose first result is then in its place.
READERS[CALL] = function(note, a, b)
  local f = register(a)
  if f == math.min or f == math.max then
    for i = 2, math.max(b - 1, 2) do
      note(register(a + 1), register(a + i), false, i)
    end
  elseif f == math.fmod then
    note(register(a + 1), register(a + 2))
  elseif f == math.floor or f == math.ceil then
    note(register(a + 1), 1)
  elseif f == math.abs then
    note(register(a + 1), 0)
  end
end

READERS[TAILCALL] = READERS[CALL]

local function observers_for(decisions)
  local observers, visits = {}, {}
  local address, frame
  local function note(a, b, is_equality, part)
    if is_number(a) and is_number(b) then
      local site = ("%p %s"):format(address, part)
      local decision = { key = site .. " " .. visits[address], site = site, difference = a - b }
      decision.is_equality = is_equality
      decision.where = ("%s:%d"):format(frame.short_src, frame.currentline)
      decisions[decision.key] = decision
      table.insert(decisions, decision)
    end
  end
  for opcode, read in pairs(READERS) do
    observers[opcode] = function(instruction, its_address)
      address = its_address
      visits[address] = (visits[address] or 0) + 1
      if visits[address] <= MOST_VISITS then
        frame = debug.getinfo(2, "Sl")
        read(note, instruction >> 7 & 0xff, instruction >> 16 & 0xff, instruction >> 24)
      end
    end
  end
  return observers
end

--- Calls `f`, and gives its decisions, and then what `pcall` gives. They are in order, and also by their `key`, which
--- is the same in another call. Each has its `difference`, its `site` in the code, `where` that is, and whether it
--- `is_equality`.
---@param f function
---@param argument any
---@return table
---@return boolean
---@return any
function M.of_call(f, argument)
  local decisions = {}
  return decisions, pcall(core.watch_instructions, observers_for(decisions), function()
    return f(argument)
  end)
end

return M
