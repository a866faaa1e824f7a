-- Reads a Python pickle as data, and calls nothing.
--
-- A pickle is a program for a stack machine. Most of its instructions build numbers, texts and containers. The rest
-- name a function or a class and call it, which is how a pickle can run any code. Here those only build a note of what
-- was asked for. Whoever reads the result decides which notes mean something.
--
-- Numbers, booleans and texts become Lua's own. Anything else is a table with a `kind`:
--
--   none                                      bytes     has its `bytes`
--   list, tuple, set    have their items      global    has the `name` of a class or a function, with its module
--   dict                has `keys`, `values`  object    has the `class` that was called, its `arguments`, and
--   long                an integer of over              perhaps a `state`, and `keys`, `values` or items
--                       64 bits               persistent    has the `id` of something that lies outside the pickle
local refuse = require("tshell.dataset.source").refuse

local M = {}

local MOST_INSTRUCTIONS, LONGEST_LINE = 20 * 1000 * 1000, 4096

local NONE = { kind = "none" }

local function damaged(reason)
  refuse("its pickle is damaged: %s", reason)
end

M.damaged = damaged

local Machine = {}
Machine.__index = Machine

function Machine:push(value)
  self.top = self.top + 1
  self.stack[self.top] = value
end

-- A mark hides what lies beneath it.
function Machine:peek()
  if self.top <= (self.marks[#self.marks] or 0) then
    damaged("it takes a value that it has not made")
  end
  return self.stack[self.top]
end

function Machine:pop()
  local value = self:peek()
  self.top = self.top - 1
  return value
end

function Machine:pop_marked()
  local mark = table.remove(self.marks) or damaged("it has no mark where it needs one")
  local items = table.move(self.stack, mark + 1, self.top, 1, {})
  self.top = mark
  return items
end

function Machine:pop_many(count)
  local items = {}
  for i = count, 1, -1 do
    items[i] = self:pop()
  end
  return items
end

function Machine:line()
  local bytes = {}
  for i = 1, LONGEST_LINE do
    bytes[i] = self.from:take(1)
    if bytes[i] == "\n" then
      return table.concat(bytes, "", 1, i - 1)
    end
  end
  damaged("a name has no end")
end

function Machine:unsigned(width)
  return self.from:number("<I" .. width, width)
end

function Machine:counted(width)
  return self.from:take(self:unsigned(width))
end

-- The container on top of the stack. An object may be one too, as an OrderedDict is.
function Machine:container(kind)
  local found = self:peek()
  if type(found) ~= "table" or found.kind ~= kind and found.kind ~= "object" then
    damaged("it adds to something that is no " .. kind)
  end
  return found
end

local function of_kind(kind, items)
  items.kind = kind
  return items
end

local function add_entries(dict, items)
  if #items % 2 ~= 0 then
    damaged("a key has no value")
  end
  dict.keys = dict.keys or {}
  dict.values = dict.values or {}
  for i = 1, #items, 2 do
    table.insert(dict.keys, items[i])
    table.insert(dict.values, items[i + 1])
  end
  return dict
end

local function add_items(container, items)
  table.move(items, 1, #items, #container + 1, container)
end

local function long_from(bytes)
  if #bytes > 8 then
    return { kind = "long", bytes = bytes }
  end
  return #bytes == 0 and 0 or (string.unpack("<i" .. #bytes, bytes))
end

local function global(module, name)
  if type(module) ~= "string" or type(name) ~= "string" then
    damaged("a class has no name")
  end
  return { kind = "global", name = module .. "." .. name }
end

local function object(class, arguments)
  if type(arguments) ~= "table" or arguments.kind ~= "tuple" then
    damaged("a call has no arguments")
  end
  return { kind = "object", class = class, arguments = arguments }
end

-- By opcode, under the names of Python's pickletools. Each gives what is to be pushed, or nothing.
local INSTRUCTIONS = {}

local function define(opcodes, action)
  for opcode, operand in pairs(opcodes) do
    INSTRUCTIONS[opcode] = function(m)
      return action(m, operand)
    end
  end
end

-- NONE, NEWTRUE, NEWFALSE
define({ N = NONE, ["\x88"] = true, ["\x89"] = false }, function(_, constant)
  return constant
end)

-- BININT, BININT1, BININT2, BINFLOAT
define({ J = "<i4", K = "<I1", M = "<I2", G = ">d" }, function(m, format)
  return m.from:number(format, string.packsize(format))
end)

-- LONG1, LONG4
define({ ["\x8a"] = 1, ["\x8b"] = 4 }, function(m, width)
  return long_from(m:counted(width))
end)

-- INT, LONG, FLOAT. Python 2 wrote these in any protocol.
define({ I = true, L = true, F = true }, function(m)
  local digits = m:line()
  if digits == "00" or digits == "01" then
    return digits == "01"
  end
  return tonumber((digits:gsub("L$", ""))) or damaged("a number cannot be read")
end)

-- SHORT_BINUNICODE, BINUNICODE, BINUNICODE8, and Python 2's SHORT_BINSTRING and BINSTRING
define({ ["\x8c"] = 1, X = 4, ["\x8d"] = 8, U = 1, T = 4 }, Machine.counted)

-- SHORT_BINBYTES, BINBYTES, BINBYTES8, BYTEARRAY8
define({ C = 1, B = 4, ["\x8e"] = 8, ["\x96"] = 8 }, function(m, width)
  return { kind = "bytes", bytes = m:counted(width) }
end)

-- EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET
define({ ["]"] = "list", [")"] = "tuple", ["\x8f"] = "set" }, function(_, kind)
  return { kind = kind }
end)

-- LIST, TUPLE, FROZENSET
define({ l = "list", t = "tuple", ["\x91"] = "set" }, function(m, kind)
  return of_kind(kind, m:pop_marked())
end)

-- TUPLE1, TUPLE2, TUPLE3
define({ ["\x85"] = 1, ["\x86"] = 2, ["\x87"] = 3 }, function(m, count)
  return of_kind("tuple", m:pop_many(count))
end)

-- EMPTY_DICT, DICT
define({ ["}"] = false, d = true }, function(m, is_marked)
  return add_entries({ kind = "dict" }, is_marked and m:pop_marked() or {})
end)

-- APPEND, APPENDS
define({ a = false, e = true }, function(m, is_marked)
  local items = is_marked and m:pop_marked() or m:pop_many(1)
  add_items(m:container("list"), items)
end)

-- SETITEM, SETITEMS
define({ s = false, u = true }, function(m, is_marked)
  local items = is_marked and m:pop_marked() or m:pop_many(2)
  add_entries(m:container("dict"), items)
end)

INSTRUCTIONS["\x90"] = function(m) -- ADDITEMS
  local items = m:pop_marked()
  add_items(m:container("set"), items)
end

-- BINPUT, LONG_BINPUT
define({ q = 1, r = 4 }, function(m, width)
  m.memo[m:unsigned(width)] = m:peek()
end)

INSTRUCTIONS["\x94"] = function(m) -- MEMOIZE
  m.memo[m.memo_count] = m:peek()
  m.memo_count = m.memo_count + 1
end

-- BINGET, LONG_BINGET
define({ h = 1, j = 4 }, function(m, width)
  local value = m.memo[m:unsigned(width)]
  if value == nil then
    damaged("it refers to a value that it has not made")
  end
  return value
end)

INSTRUCTIONS["("] = function(m) -- MARK
  table.insert(m.marks, m.top)
end

INSTRUCTIONS["0"] = function(m) -- POP
  if m.marks[#m.marks] == m.top then
    table.remove(m.marks)
  else
    m:pop()
  end
end

INSTRUCTIONS["1"] = function(m) -- POP_MARK
  m:pop_marked()
end

INSTRUCTIONS["2"] = Machine.peek -- DUP

-- PROTO, FRAME
define({ ["\x80"] = 1, ["\x95"] = 8 }, function(m, width)
  m.from:take(width)
end)

INSTRUCTIONS.c = function(m) -- GLOBAL
  local module = m:line()
  return global(module, m:line())
end

INSTRUCTIONS["\x93"] = function(m) -- STACK_GLOBAL
  return global(table.unpack(m:pop_many(2)))
end

-- REDUCE, NEWOBJ, NEWOBJ_EX
define({ R = 2, ["\x81"] = 2, ["\x92"] = 3 }, function(m, count)
  return object(table.unpack(m:pop_many(count), 1, 2))
end)

INSTRUCTIONS.i = function(m) -- INST
  local class = INSTRUCTIONS.c(m)
  return object(class, of_kind("tuple", m:pop_marked()))
end

INSTRUCTIONS.o = function(m) -- OBJ
  local items = m:pop_marked()
  local class = table.remove(items, 1)
  return object(class, of_kind("tuple", items))
end

INSTRUCTIONS.b = function(m) -- BUILD
  local state = m:pop()
  m:container("object").state = state
end

INSTRUCTIONS.Q = function(m) -- BINPERSID
  local reference = { kind = "persistent", id = m:pop() }
  table.insert(m.references, reference)
  return reference
end

local STOP = "."

--- Reads one pickle, of protocol 2 or later. Gives its value, and a list of all that it refers to outside itself.
---@param from table a cursor
---@return any
---@return table[]
function M.read(from)
  local m = { from = from, stack = {}, top = 0, marks = {}, memo = {}, memo_count = 0, references = {} }
  setmetatable(m, Machine)
  for _ = 1, MOST_INSTRUCTIONS do
    local opcode = from:take(1)
    if opcode == STOP then
      return m:pop(), m.references
    elseif not INSTRUCTIONS[opcode] then
      refuse("its pickle is damaged, or of a protocol before 2: it has the instruction 0x%02x", opcode:byte())
    end
    local value = INSTRUCTIONS[opcode](m)
    if value ~= nil then
      m:push(value)
    end
  end
  refuse("its pickle has over %d instructions", MOST_INSTRUCTIONS)
end

--- The `kind` of a value, or its Lua type.
---@param value any
---@return string
function M.kind(value)
  return type(value) == "table" and value.kind or type(value)
end

--- The name of the class or the function that would have made an object; or nil.
---@param value any
---@return string?
function M.class_of(value)
  local class = M.kind(value) == "object" and value.class
  if M.kind(class) == "persistent" and M.kind(class.id) == "tuple" then -- PyTorch once kept a class with its source
    class = class.id[2]
  end
  return M.kind(class) == "global" and class.name or nil
end

--- What a dict has under a key, or nil.
---@param dict any
---@param key any
---@return any
function M.lookup(dict, key)
  for i, own in ipairs(type(dict) == "table" and dict.keys or {}) do
    if own == key then
      return dict.values[i]
    end
  end
end

return M
