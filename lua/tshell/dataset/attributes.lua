-- The attributes of a group or a variable, as a plain table.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local Unreadable = { __name = "value of an unsupported type" }

function Unreadable:__tostring()
  return ("<%s>"):format(self.reason)
end

-- For each table of attributes, the tensors that were stored, which know their dtypes.
local stored = setmetatable({}, { __mode = "k" })

local function plain(x)
  if x.size == 1 then
    return core.totable(core.reshape(x, {}))
  end
  return x.size == 0 and x.dtype == "string" and "" or x
end

--- An attribute of one element is a Lua value.
---@param attrs table
---@param name string
---@param x Tensor
function M.store(attrs, name, x)
  stored[attrs] = stored[attrs] or {}
  attrs[name], stored[attrs][name] = plain(x), x
end

---@param reason string
---@return table
function M.unreadable(reason)
  return setmetatable({ reason = reason }, Unreadable)
end

---@param value any
---@return boolean
function M.is_unreadable(value)
  return getmetatable(value) == Unreadable
end

--- The stored tensor, if the value has not been changed; otherwise the value.
---@param attrs table
---@param name string
---@return any
function M.typed(attrs, name)
  local value, x = attrs[name], stored[attrs] and stored[attrs][name]
  if x and (rawequal(plain(x), value) or value ~= value and plain(x) ~= plain(x)) then
    return x
  end
  return value
end

-- Tensors, plain tables and lists can be changed in place, so two tables of attributes never share one.
local function own_copy(value, copies)
  if core.is_tensor(value) then
    return core.copy(value)
  elseif type(value) ~= "table" or getmetatable(value) and not require("tshell.base.json").is_list(value) then
    return value
  end
  copies = copies or {}
  if not copies[value] then
    copies[value] = setmetatable({}, getmetatable(value) or nil)
    for key, item in pairs(value) do
      copies[value][key] = own_copy(item, copies)
    end
  end
  return copies[value]
end

--- Copies one attribute, with its dtype.
---@param from table
---@param to table
---@param name string
function M.carry(from, to, name)
  local typed = M.typed(from, name)
  if core.is_tensor(typed) and not core.is_tensor(from[name]) then
    M.store(to, name, typed)
  else
    to[name] = own_copy(from[name])
  end
end

--- The same, and takes it out of the first table.
---@param from table
---@param to table
---@param name string
function M.move(from, to, name)
  if from[name] ~= nil then
    M.carry(from, to, name)
    from[name] = nil
  end
end

--- The numbers in a value, as a list. A uint64 past 2^63 gives the Lua integer that has its bits.
---@param value any
---@return number[]
function M.numbers(value)
  local numbers = {}
  value = core.is_tensor(value) and value.dtype == "uint64" and core.copy(value):view("int64") or value
  if core.is_tensor(value) then
    value = core.flatten(value):totable()
  elseif type(value) ~= "table" then
    value = { value }
  end
  for _, item in ipairs(value) do
    numbers[#numbers + 1] = tonumber(item)
  end
  return numbers
end

--- The names in order, for a writer. A notice tells of each that is left out.
---@param attrs table
---@param path string
---@return string[]
function M.readable_names(attrs, path)
  local names = {}
  for _, name in ipairs(text.sorted_keys(attrs)) do
    if M.is_unreadable(attrs[name]) then
      core.notice(text.printable(("%s: the attribute '%s' cannot be read, and is left out"):format(path, name)))
    else
      names[#names + 1] = name
    end
  end
  return names
end

--- A copy for JSON, with the reason in place of each value that could not be read.
---@param attrs table
---@return table
function M.plain(attrs)
  local copy = {}
  for name, value in pairs(attrs) do
    copy[name] = M.is_unreadable(value) and tostring(value) or value
  end
  return copy
end

---@param attrs table?
---@return table
function M.copy(attrs)
  local copy = {}
  for name in pairs(attrs or {}) do
    M.carry(attrs, copy, name)
  end
  return copy
end

return M
