-- What the compiled form of a Lua function shows of the globals and the numbers that it uses. Lua 5.4's ldump.c
-- writes that form.
local M = {}

local HEADER_BYTES = 32
local INTEGER, FLOAT, SHORT_STRING, LONG_STRING = 3, 19, 4, 20
local OP_GETUPVAL = 9

local Reader = {}
Reader.__index = Reader

function Reader:take(format)
  local value, next_at = string.unpack(format, self.dump, self.at)
  self.at = next_at
  return value
end

-- Seven bits a byte, with the top bit set in the last.
function Reader:size()
  local size = 0
  repeat
    local byte = self:take("B")
    size = size << 7 | byte & 0x7f
  until byte >= 0x80
  return size
end

function Reader:string()
  return self:take("c" .. math.max(self:size() - 1, 0))
end

function Reader:constants()
  local constants = {}
  for i = 1, self:size() do
    local tag = self:take("B")
    if tag == SHORT_STRING or tag == LONG_STRING then
      constants[i] = self:string()
      table.insert(self.words, constants[i])
    elseif tag == INTEGER then
      constants[i] = self:take("j")
    elseif tag == FLOAT then
      constants[i] = self:take("n")
    end
  end
  return constants
end

-- Reads a function and those inside it. `find_globals` takes its upvalues, and gives the number of _ENV among them.
function Reader:prototype(find_globals)
  self:string() -- its source
  table.insert(self.pieces, self.dump:sub(self.kept_from, self.at - 1))
  self:size() -- its first and last lines, which a comment above it would move
  self:size()
  self.kept_from = self.at
  self:take("c3") -- its parameters and registers
  local fetched = {}
  for _ = 1, self:size() do
    local instruction = self:take("I4")
    if instruction & 0x7f == OP_GETUPVAL then
      fetched[instruction >> 16 & 0xff] = true
    end
  end
  local constants = self:constants()
  local upvalues = {}
  for number = 0, self:size() - 1 do
    upvalues[number] = { is_local = self:take("B") ~= 0, index = self:take("B"), kind = self:take("B") }
  end
  -- A global with a plain name is looked up without fetching _ENV itself.
  local globals = find_globals(upvalues)
  self.computes_names = self.computes_names or fetched[globals] or false
  for _ = 1, self:size() do
    self:prototype(function(inner)
      for number, upvalue in pairs(inner) do
        if not upvalue.is_local and upvalue.index == globals then
          return number
        end
      end
    end)
  end
  self:take("c4") -- four empty lists of what a debugger would use
  return constants
end

local function number_of_globals(f)
  for i = 1, debug.getinfo(f, "u").nups do
    if debug.getupvalue(f, i) == "_ENV" then
      return i - 1
    end
  end
end

--- Gives a function's `code`; its `words`, which are its constant strings, with the names of its globals among
--- them; its own `constants`, by their numbers from 1; and whether it `computes_names` of globals, as in
--- `_ENV[name]`.
---@param f function
---@return table
function M.of(f)
  local reader = { dump = string.dump(f, true), at = HEADER_BYTES + 1, words = {}, pieces = {}, kept_from = 1 }
  setmetatable(reader, Reader)
  local constants = reader:prototype(function()
    return number_of_globals(f)
  end)
  assert(reader.at == #reader.dump + 1, "this Lua has a compiled form that tshell does not know")
  local code = table.concat(reader.pieces) .. reader.dump:sub(reader.kept_from)
  return { code = code, words = reader.words, constants = constants, computes_names = reader.computes_names }
end

return M
