-- Protocol Buffers messages that can be changed, and keep every field that is not.
--
-- A message is a list of fields {number, wire type, payload}. A payload is an integer, a string, a tensor
-- that stands for its bytes, or another message, once it has been opened.
local core = require("tshell.core")

local M = {}

local VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

local Message = {}
Message.__index = Message

---@param bytes? string|Tensor
---@return table
function M.message(bytes)
  return setmetatable(bytes and core.wire_fields(bytes) or {}, Message)
end

local function is_message(payload)
  return getmetatable(payload) == Message
end

local function field_of(number, payload)
  return { number, math.type(payload) == "integer" and VARINT or BYTES, payload }
end

function Message:add(number, payload)
  self[#self + 1] = payload and field_of(number, payload)
  return self
end

function Message:add_all(number, payloads)
  for _, payload in ipairs(payloads) do
    self:add(number, payload)
  end
  return self
end

function Message:add_float(number, value)
  self[#self + 1] = { number, FIXED32, (("<I4"):unpack(("<f"):pack(value))) }
  return self
end

--- Puts the payloads where the first of that number was, in place of them all.
function Message:set_all(number, payloads)
  local fields, placed = table.move(self, 1, #self, 1, {}), false
  table.move({}, 1, #fields, 1, self)
  for _, field in ipairs(fields) do
    if field[1] ~= number then
      self[#self + 1] = field
    elseif not placed then
      placed = self:add_all(number, payloads)
    end
  end
  return placed or self:add_all(number, payloads)
end

function Message:set(number, payload)
  return self:set_all(number, { payload })
end

function Message:all(number)
  local payloads = {}
  for _, field in ipairs(self) do
    payloads[#payloads + 1] = field[1] == number and field[3] or nil
  end
  return payloads
end

function Message:get(number)
  return table.remove(self:all(number))
end

function Message:text(number)
  local payload = self:get(number)
  return core.is_tensor(payload) and core.to_string(payload) or payload
end

--- The messages in a repeated field. Changes to them are changes to this one.
function Message:children(number)
  for _, field in ipairs(self) do
    if field[1] == number and field[2] == BYTES and not is_message(field[3]) then
      field[3] = M.message(field[3])
    end
  end
  return self:all(number)
end

function Message:child(number)
  return table.remove(self:children(number))
end

--- Keeps only those messages in a repeated field that pass the test.
function Message:filter(number, test)
  local kept = {}
  for _, child in ipairs(self:children(number)) do
    kept[#kept + 1] = test(child) and child or nil
  end
  return self:set_all(number, kept)
end

local function varint(value)
  local bytes = ""
  while value >> 7 ~= 0 do
    bytes, value = bytes .. string.char(value & 0x7f | 0x80), value >> 7
  end
  return bytes .. string.char(value)
end

local FORMS = { [FIXED64] = "<i8", [FIXED32] = "<I4" }

---@param payload string|Tensor
---@return integer
function M.size(payload)
  return core.is_tensor(payload) and payload.nbytes or #payload
end

local function add_parts(message, parts)
  local total = 0
  for _, field in ipairs(message) do
    local kind, payload, at, size = field[2], field[3], #parts + 1, 0
    parts[at] = varint(field[1] << 3 | kind)
    if kind ~= BYTES then
      parts[at] = parts[at] .. (kind == VARINT and varint(payload) or FORMS[kind]:pack(payload))
    else
      parts[at + 1] = not is_message(payload) and payload or nil
      size = is_message(payload) and add_parts(payload, parts) or M.size(payload)
      parts[at] = parts[at] .. varint(size)
    end
    total = total + #parts[at] + size
  end
  return total
end

--- Its bytes as a list of strings and tensors, and their number.
function Message:parts()
  local parts, joined, first = {}, {}, 1
  local size = add_parts(self, parts)
  for i = 1, #parts + 1 do
    if type(parts[i]) ~= "string" then
      joined[#joined + 1] = table.concat(parts, "", first, i - 1)
      joined[#joined + 1], first = parts[i], i + 1
    end
  end
  return joined, size
end

--- Its bytes as one tensor.
function Message:bytes()
  local parts = self:parts()
  for i, part in ipairs(parts) do
    parts[i] = type(part) == "string" and core.from_string(part) or part
  end
  return core.concat(parts, 0)
end

return M
