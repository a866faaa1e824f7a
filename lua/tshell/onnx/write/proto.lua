-- The messages of onnx.proto: the numbers of their fields, and makers of the common ones.
local core = require("tshell.core")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")
local ts = require("tshell")
local wire = require("tshell.onnx.write.wire")

local M = {
  MODEL = { IR_VERSION = 1, PRODUCER = 2, GRAPH = 7, OPSETS = 8, METADATA = 14, TRAINING = 20, FUNCTIONS = 25 },
  OPSET = { DOMAIN = 1, VERSION = 2 },
  FUNCTION = { NAME = 1, INPUTS = 4, OUTPUTS = 5, NODES = 7, OPSETS = 9, DOMAIN = 10, DEFAULTS = 11, OVERLOAD = 13 },
  GRAPH = { NODES = 1, NAME = 2, WEIGHTS = 5, INPUTS = 11, OUTPUTS = 12, INNER = 13, SPARSE = 15, NOTES = 16 },
  NODE = { INPUTS = 1, OUTPUTS = 2, NAME = 3, OP = 4, ATTRIBUTES = 5, DOMAIN = 7, OVERLOAD = 8, NOTES = 9 },
  ATTRIBUTE = {
    NAME = 1,
    FLOAT = 2,
    INT = 3,
    STRING = 4,
    TENSOR = 5,
    GRAPH = 6,
    FLOATS = 7,
    INTS = 8,
    STRINGS = 9,
    TENSORS = 10,
    GRAPHS = 11,
    TYPE = 20,
    REFERENCE = 21,
    SPARSE = 22,
  },
  TENSOR = {
    DIMS = 1,
    DTYPE = 2,
    FLOATS = 4,
    STRINGS = 6,
    NAME = 8,
    RAW = 9,
    DOUBLES = 10,
    NOTE = 12,
    EXTERNAL = 13,
    LOCATION = 14,
    NOTES = 16,
  },
  SPARSE = { VALUES = 1, INDICES = 2 },
  ENTRY = { KEY = 1, VALUE = 2 },
  PORT = { NAME = 1, TYPE = 2, NOTES = 4 },
  TYPE = { TENSOR = 1, DTYPE = 1, SHAPE = 2, DIM = 1, LENGTH = 1, SYMBOL = 2 },
}

-- The start of the location of weights that are in memory: see store.lua.
M.IN_MEMORY = "/memory/"

---@param dtype string
---@return integer
---@return integer bits
function M.dtype_number(dtype)
  local number, bits = core.onnx_dtype(dtype)
  if number == 0 then
    text.fail("ONNX has no dtype for %s", dtype)
  end
  return number, bits
end

-- The first element is in the lowest bits.
local function packed(bytes, bits)
  local places = ts.arange(bits, { dtype = "uint8", device = "cpu" })
  local stream = ((core.expand_dims(bytes, 1) >> places) & 1):ravel()
  stream = core.concat({ stream, core.zeros({ -stream.size % 8 }, "uint8", "cpu") }, 0):reshape({ -1, 8 })
  return (stream << ts.arange(8, { dtype = "uint8", device = "cpu" })):sum(1):astype("uint8")
end

--- The message holds a view of the elements, unless they are scattered or on a card.
---@param name string?
---@param x Tensor
---@return table
function M.tensor(name, x)
  local number, bits = M.dtype_number(x.dtype)
  local message = wire.message():add_all(M.TENSOR.DIMS, x.shape:totable()):add(M.TENSOR.DTYPE, number)
  if not core.is_frozen(x) then
    x = core.copy(core.to(x, "cpu"))
  end
  x = core.flatten(core.freeze(x))
  if x.dtype == "string" then
    return message:add_all(M.TENSOR.STRINGS, x:totable()):add(M.TENSOR.NAME, name)
  end
  local bytes = ""
  if x.size > 0 then
    bytes = core.view(x.size == 1 and core.copy(x) or x, "uint8")
    bytes = bits < 8 and packed(bytes, bits) or bytes
  end
  return message:add(M.TENSOR.NAME, name):add(M.TENSOR.RAW, bytes)
end

--- Takes the bytes out of a TensorProto that has at least so many. Packed floats are the same bytes as raw ones.
---@param tensor table
---@param least integer
---@return Tensor?
function M.take_data(tensor, least)
  for _, number in ipairs({ M.TENSOR.RAW, M.TENSOR.FLOATS, M.TENSOR.DOUBLES }) do
    local all = tensor:all(number)
    if #all == 1 and core.is_tensor(all[1]) and wire.size(all[1]) >= least then
      tensor:set(number)
      return all[1]
    end
  end
end

local function entry(key, value)
  return wire.message():add(M.ENTRY.KEY, key):add(M.ENTRY.VALUE, tostring(value))
end

---@param tensor table
---@param location string
---@param offset integer
---@param length integer
function M.set_external(tensor, location, offset, length)
  tensor:set_all(M.TENSOR.EXTERNAL, { entry("location", location), entry("offset", offset), entry("length", length) })
  tensor:set(M.TENSOR.LOCATION, 1)
end

--- Makes a TensorProto of a model hold a view of its external data, if it has any.
---@param m table
---@param tensor table
function M.bring_inside(m, tensor)
  if (tensor:get(M.TENSOR.LOCATION) or 0) ~= 0 then
    local bytes = core.model_external(private.own(m).handle, tensor:bytes())
    tensor:set(M.TENSOR.EXTERNAL):set(M.TENSOR.LOCATION):set(M.TENSOR.RAW, bytes)
  end
end

local function tensor_type(port)
  local type = port:child(M.PORT.TYPE)
  return type and type:child(M.TYPE.TENSOR)
end

--- A port's `name` and `message`; and for a tensor, what it declares of its `dtype` and `shape`.
---@param message table
---@return table
function M.read_port(message)
  local port, tensor = { name = message:text(M.PORT.NAME) or "", message = message }, tensor_type(message)
  port.is_collection = not tensor and message:get(M.PORT.TYPE) and #message:child(M.PORT.TYPE) > 0
  port.dtype = tensor and core.dtype_of_onnx(tensor:get(M.TYPE.DTYPE) or 0)
  local shape = tensor and tensor:child(M.TYPE.SHAPE)
  if shape then
    port.shape = {}
    for i, dim in ipairs(shape:children(M.TYPE.DIM)) do
      local length, symbol = dim:get(M.TYPE.LENGTH), dim:text(M.TYPE.SYMBOL)
      if length and length >= 0 then
        port.shape[i] = length
      else
        port.shape[i] = symbol ~= "" and symbol or "?"
      end
    end
  end
  return port
end

local function write_length(dim, length)
  dim:set(M.TYPE.LENGTH):set(M.TYPE.SYMBOL)
  if math.type(length) then
    return dim:set(M.TYPE.LENGTH, length)
  end
  return dim:set(M.TYPE.SYMBOL, length ~= "?" and length or nil)
end

--- The reverse. A length is a number, a name, or "?".
---@param port table
---@return table
function M.write_port(port)
  local message = (port.message or wire.message()):copy():set(M.PORT.NAME, port.name)
  if not port.dtype then
    return message
  end
  local old = tensor_type(message)
  local tensor = (old or wire.message()):copy():set(M.TYPE.DTYPE, (M.dtype_number(port.dtype)))
  local old_dims = tensor:get(M.TYPE.SHAPE) and tensor:child(M.TYPE.SHAPE):children(M.TYPE.DIM) or {}
  local shape = port.shape and wire.message()
  for i, length in ipairs(port.shape or {}) do
    shape:add(M.TYPE.DIM, write_length((old_dims[i] or wire.message()):copy(), length))
  end
  local type = old and message:child(M.PORT.TYPE):copy() or wire.message()
  return message:set(M.PORT.TYPE, type:set(M.TYPE.TENSOR, tensor:set(M.TYPE.SHAPE, shape)))
end

local function attribute_field(value)
  local A = M.ATTRIBUTE
  if core.is_tensor(value) then
    return A.TENSOR
  elseif type(value) ~= "table" then
    local fields = { integer = A.INT, float = A.FLOAT, string = A.STRING }
    return fields[math.type(value) or type(value)]
      or text.fail("an attribute cannot be %s", core.type_phrase(value))
  end
  for _, item in ipairs(value) do
    if math.type(item) ~= "integer" then
      return type(item) == "string" and A.STRINGS or A.FLOATS
    end
  end
  return A.INTS
end

--- The value is a number, a string, a list of either, or a tensor.
---@param name string
---@param value any
---@return table
function M.attribute(name, value)
  local A = M.ATTRIBUTE
  local message, field = wire.message():add(A.NAME, name), attribute_field(value)
  if field == A.TENSOR then
    value = { M.tensor(nil, value) }
  elseif type(value) ~= "table" then
    value = { value }
  end
  for _, item in ipairs(value) do
    if field == A.FLOAT or field == A.FLOATS then
      message:add_float(field, item)
    else
      message:add(field, item)
    end
  end
  -- An attribute's type is the number of the field that holds its value, less one.
  return message:add(A.TYPE, field - 1)
end

--- Entries that are as the file has them stay untouched, and in their order.
---@param file table
---@param metadata table
function M.store_metadata(file, metadata)
  local stored, entries = {}, {}
  for _, old in ipairs(file:children(M.MODEL.METADATA)) do
    local key = old:text(M.ENTRY.KEY) or ""
    if metadata[key] == (old:text(M.ENTRY.VALUE) or "") then
      table.insert(entries, old)
    elseif metadata[key] then
      table.insert(entries, old:copy():set(M.ENTRY.VALUE, metadata[key]))
    end
    stored[key] = true
  end
  for _, key in ipairs(text.sorted_keys(metadata)) do
    if not stored[key] then
      table.insert(entries, entry(key, metadata[key]))
    end
  end
  file:set_all(M.MODEL.METADATA, entries)
end

--- A model's file as a message, with the metadata that it has now; and its graph in that.
---@param m table
---@return table
---@return table
function M.open(m)
  local file = wire.message((core.model_bytes(private.own(m).handle)))
  for key, value in pairs(m.metadata) do
    if type(key) ~= "string" or type(value) ~= "string" then
      text.fail("%s: metadata holds texts by name, and its '%s' is %s", m.path, key, core.type_phrase(value))
    end
  end
  M.store_metadata(file, m.metadata)
  return file, file:child(M.MODEL.GRAPH)
end

return M
