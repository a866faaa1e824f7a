-- MATLAB's versions 5 to 7. After a header, each variable is one element: a type, a size, and bytes that may be
-- compressed. matio makes sense of one variable at a time, in a helper: see matio.c for its answers.
--
-- A variable can only be read whole, so the last one that was read is kept.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local helper = require("tshell.formats.helper")
local refuse = require("tshell.dataset.source").refuse
local values = require("tshell.formats.matlab.values")

local M = {}

local HEADER_BYTES, MATRIX, COMPRESSED, OPAQUE = 128, 14, 15, 17

-- Enough to hold the name and the shape of an array, also when they are compressed.
local HEAD_BYTES = 16 << 10

local MOST_VARIABLES = 1 << 20

-- The bytes of all values go to `parts`, and a value has their numbers there.
local function parse_value(next_value, parts)
  local function keep()
    table.insert(parts, next_value() or false)
    return #parts
  end
  local value = { kind = next_value(), shape = {} }
  for axis = 1, next_value() do
    value.shape[axis] = next_value()
  end
  local count = array.size(elements.check_shape(value.shape, "shape"))
  if value.kind == "numbers" or value.kind == "sparse" then
    value.dtype = next_value()
    value.is_logical = next_value() == 1
    value.is_complex = next_value() == 1
    value.real = keep()
    value.imaginary = keep()
  end
  if value.kind == "sparse" then
    value.rows = keep()
    value.starts = keep()
  elseif value.kind == "text" then
    value.bits = next_value()
    value.codes = keep()
  elseif value.kind == "struct" then
    value.fields = {}
    for i = 1, next_value() do
      value.fields[i] = next_value()
    end
    count = count * #value.fields
  end
  if value.kind == "struct" or value.kind == "cell" then
    for i = 1, count do
      value[i] = parse_value(next_value, parts)
    end
  end
  return value
end

-- Gives the name, the value, and its parts. A double may be stored in one byte.
local function ask(book, words, bytes)
  local answer = core.helper_ask("matlab", words, 0, 16 * #bytes + (1 << 16), { book.header .. bytes })[1]
  local next_value, parts = helper.values(answer), {}
  local name = next_value()
  return name, parse_value(next_value, parts), parts
end

-- It is expanded here, since matio does not check the sum at its end.
local function read_element(book, element)
  if element.type == MATRIX then
    return book.file:read(element.offset, element.size + 8)
  end
  local bytes = core.decode(book.file:read(element.offset + 8, element.size), { { name = "zlib" } })
  if #bytes < 8 or string.unpack(book.order .. "I4", bytes, 5) > #bytes - 8 + 7 then
    refuse("it is damaged: it is shorter than it says")
  end
  return bytes
end

-- An object of a class, such as a table, has its name where others have their shape, and matio passes it over.
local function object_name(book, bytes)
  if #bytes < 32 or string.unpack(book.order .. "I4", bytes, 17) & 0xFF ~= OPAQUE then
    return nil
  end
  local word, size = string.unpack(book.order .. "I4I4", bytes, 25)
  if word >> 16 ~= 0 then
    return bytes:sub(29, 28 + math.min(word >> 16, 4))
  end
  return bytes:sub(33, 32 + math.min(size, 2048))
end

local function read_whole(book, element)
  book.kept = nil
  local bytes = read_element(book, element)
  local name = object_name(book, bytes)
  if name then
    return name, { kind = "object" }
  end
  local value, parts
  name, value, parts = ask(book, "whole", bytes)
  book.kept = { element = element, parts = parts }
  return name, value
end

-- A part of a variable, as a flat tensor.
local function part_of(book, element, number, dtype)
  if not book.kept or book.kept.element ~= element then
    read_whole(book, element)
  end
  local parts = book.kept.parts
  if not core.is_tensor(parts[number]) then
    local bytes = parts[number] or ""
    if #bytes % array.width(dtype) ~= 0 then
      refuse("it is damaged: its values are cut off")
    end
    parts[number] = #bytes > 0 and core.view(core.from_string(bytes), dtype) or core.zeros({ 0 }, dtype, "cpu")
  end
  return parts[number]
end

local function dtype_of(value)
  if value.is_complex then
    return values.complex_dtype(value.dtype)
  elseif value.is_logical then
    return "bool"
  end
  return value.kind == "sparse" and "float64" or value.dtype
end

-- `pick` takes from a flat part what is wanted.
local function read_numbers(value, part, pick)
  local real = pick(part(value.real, value.dtype))
  if value.is_complex then
    return values.complex(real, pick(part(value.imaginary, value.dtype)))
  end
  return value.is_logical and core.cast(real, "bool") or core.copy(real)
end

local function numbers_node(value, part)
  local stored = { shape = values.reversed(value.shape), dtype = dtype_of(value) }
  function stored.read(slab)
    return read_numbers(value, part, function(flat)
      if flat.size ~= array.size(stored.shape) then
        refuse("it is damaged: its values do not fit its shape")
      end
      return array.part(core.reshape(flat, stored.shape), slab)
    end)
  end
  return values.numbers(stored)
end

local function text_node(value, part)
  return values.text(value.shape, function()
    if value.bits == 8 or value.bits == 16 or value.bits == 32 then
      return part(value.codes, "uint" .. value.bits):totable()
    end
    local bytes, codes = core.to_string(part(value.codes, "uint8")), {}
    if not utf8.len(bytes) then
      refuse("it is damaged: its text is not UTF-8")
    end
    for _, code in utf8.codes(bytes) do
      table.insert(codes, code)
    end
    return codes
  end)
end

local function node_of(value, part)
  if value.kind == "numbers" then
    return numbers_node(value, part)
  elseif value.kind == "text" then
    return text_node(value, part)
  elseif value.kind == "empty" then
    return values.empty({ 0, 0 }, "float64")
  elseif value.kind == "sparse" then
    return values.sparse(value.shape, dtype_of(value), function()
      return read_numbers(value, part, core.flatten), part(value.rows, "uint32"), part(value.starts, "uint32")
    end)
  elseif value.kind == "cell" then
    return values.cell(value.shape, function(index)
      return node_of(value[index], part)
    end)
  elseif value.kind == "struct" then
    return values.struct(value.shape, value.fields, function(index, field)
      return node_of(value[(index - 1) * #value.fields + field], part)
    end)
  end
  return values.unreadable(value.kind)
end

-- Of a large array of numbers, only the head is read.
local function describe(book, element)
  if element.size > HEAD_BYTES then
    local is_numbers, name, value = core.try(ask, book, "head", book.file:read(element.offset, HEAD_BYTES))
    if is_numbers then
      return name, value
    end
  end
  return read_whole(book, element)
end

local function list_elements(book)
  local file, found, offset = book.file, {}, HEADER_BYTES
  local objects_at = string.unpack(book.order .. "i8", book.header, 117) -- the insides of all objects
  while offset < file:size() do
    elements.require_size(file:size(), offset + 8)
    local type, size = string.unpack(book.order .. "I4I4", file:read(offset, 8))
    if type ~= MATRIX and type ~= COMPRESSED then
      refuse("the file is damaged: no variable starts at byte %d", offset)
    elseif #found == MOST_VARIABLES then
      refuse("the file has over %d variables", MOST_VARIABLES)
    end
    elements.require_size(file:size(), offset + 8 + size)
    if offset ~= objects_at and size > 0 then
      table.insert(found, { type = type, offset = offset, size = size })
    end
    offset = offset + 8 + size
  end
  return found
end

---@param file table
---@return table
function M.open(file)
  elements.require_size(file:size(), HEADER_BYTES)
  local book = { file = file, header = file:read(0, HEADER_BYTES) }
  book.order = book.header:sub(-2) == "IM" and "<" or ">"
  local names, latest = {}, {}
  for _, element in ipairs(list_elements(book)) do
    local name, value = describe(book, element)
    if name ~= "" and not latest[name] then
      table.insert(names, name)
    end
    latest[name] = { element = element, value = value }
  end
  return values.group(names, function(index)
    local found = latest[names[index]]
    return node_of(found.value, function(number, dtype)
      return part_of(book, found.element, number, dtype)
    end)
  end)
end

return M
