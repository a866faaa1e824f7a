-- Protocol Buffers messages that can be changed, and keep every field that is not.
--
-- A message is a list of fields {number, wire type, payload}. A payload is an integer, a string, a tensor
-- that stands for its bytes, or another message, once it has been opened.
local core = require("tshell.core")

local M = {}

local VARINT, BYTES, FIXED32 = 0, 2, 5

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
  if payload then
    self[#self + 1] = field_of(number, payload)
  end
  return self
end

--- A message with the same fields. Setting one of them leaves this one as it is.
function Message:copy()
  return setmetatable(table.move(self, 1, #self, 1, {}), Message)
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
  local fields, is_placed = self:copy(), false
  for i = #self, 1, -1 do
    self[i] = nil
  end
  for _, field in ipairs(fields) do
    if field[1] ~= number then
      self[#self + 1] = field
    elseif not is_placed then
      self:add_all(number, payloads)
      is_placed = true
    end
  end
  if not is_placed then
    self:add_all(number, payloads)
  end
  return self
end

function Message:set(number, payload)
  return self:set_all(number, { payload })
end

function Message:all(number)
  local payloads = {}
  for _, field in ipairs(self) do
    if field[1] == number then
      payloads[#payloads + 1] = field[3]
    end
  end
  return payloads
end

--- The last of that number, which is the one that counts.
function Message:get(number)
  for i = #self, 1, -1 do
    if self[i][1] == number then
      return self[i][3]
    end
  end
  return nil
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

---@param payload string|Tensor
---@return integer
function M.size(payload)
  return core.is_tensor(payload) and payload.nbytes or #payload
end

--- Its bytes as a list of strings and tensors, and their number.
Message.parts = core.wire_parts

--- Its bytes as one tensor.
function Message:bytes()
  local parts = self:parts()
  for i, part in ipairs(parts) do
    if type(part) == "string" then
      parts[i] = core.from_string(part)
    end
  end
  return core.concat(parts, 0)
end

return M
