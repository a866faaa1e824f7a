-- The objects of a checkpoint that stand for arrays: PyTorch's tensors and NumPy's arrays. Each becomes a node.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local pickle = require("tshell.formats.torch.pickle")
local ts = require("tshell")

local M = {}

-- By the class of a storage, or by PyTorch's name for a dtype.
local DTYPES = {
  ["torch.BoolStorage"] = "bool",
  ["torch.ByteStorage"] = "uint8",
  ["torch.CharStorage"] = "int8",
  ["torch.ShortStorage"] = "int16",
  ["torch.IntStorage"] = "int32",
  ["torch.LongStorage"] = "int64",
  ["torch.HalfStorage"] = "float16",
  ["torch.BFloat16Storage"] = "bfloat16",
  ["torch.FloatStorage"] = "float32",
  ["torch.DoubleStorage"] = "float64",
  ["torch.ComplexFloatStorage"] = "complex64",
  ["torch.ComplexDoubleStorage"] = "complex128",
  ["torch.storage.UntypedStorage"] = "uint8",
  ["torch.QInt8Storage"] = "int8",
  ["torch.QUInt8Storage"] = "uint8",
  ["torch.QInt32Storage"] = "int32",
  ["torch.QUInt4x2Storage"] = "uint8",
  ["torch.QUInt2x4Storage"] = "uint8",
}
for dtype in ([[uint16 uint32 uint64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
  float8_e8m0fnu]]):gmatch("%S+") do
  DTYPES["torch." .. dtype] = dtype
end

local damaged = pickle.damaged

local function dtype_named(global)
  return pickle.kind(global) == "global" and DTYPES[global.name:gsub("^torch%.cuda%.", "torch.")] or nil
end

local function is_count(value)
  return math.type(value) == "integer" and value >= 0 and value < 1 << 55
end

--- The storage that a persistent reference stands for: its `key`, `dtype` and `bytes`. Nil if it is no storage.
---@param reference any
---@return table?
function M.storage_of(reference)
  local id = pickle.kind(reference) == "persistent" and reference.id
  if pickle.kind(id) ~= "tuple" or id[1] ~= "storage" then
    return nil
  end
  local dtype, key, count, view = dtype_named(id[2]), id[3], id[5], id[6]
  if not dtype or not is_count(count) or type(key) ~= "string" then
    damaged("a storage has no known type, name or size")
  end
  local storage = { key = key, dtype = dtype, bytes = count * array.width(dtype), start = 0 }
  if pickle.kind(view) == "tuple" then -- before PyTorch 0.4, a storage could be part of another
    storage.start = is_count(view[2]) and view[2] or damaged("a storage has no place")
  end
  return storage
end

local function integers(list, what)
  if pickle.class_of(list) == "torch.Size" then
    list = list.arguments[1]
  end
  if pickle.kind(list) ~= "tuple" and pickle.kind(list) ~= "list" then
    damaged("a tensor has no " .. what)
  end
  for _, item in ipairs(list) do
    if not is_count(item) then
      damaged("a tensor has no " .. what)
    end
  end
  return array.copy(list)
end

local function shape_of(list)
  return elements.check_shape(integers(list, "shape"), "shape")
end

local function is_row_major(shape, strides)
  local expected = 1
  for axis = #shape, 1, -1 do
    if shape[axis] > 1 and strides[axis] ~= expected then
      return false
    end
    expected = expected * shape[axis]
  end
  return true
end

-- A view may be transposed, repeat its elements or overlap itself. So all that the slab spans is read, and picked from.
local function gather_strided(blob, place, strides, slab)
  local positions = core.tensor(0, "int64", "cpu")
  for axis, stride in ipairs(strides) do
    local steps = ts.arange(slab.count[axis], { device = "cpu" }) * slab.step[axis] + slab.start[axis]
    positions = core.expand_dims(positions, { -1 }) + steps * stride
  end
  local first, last = positions:min(), positions:max()
  local span = { type = place.type, shape = { last + 1 }, offset = place.offset }
  local stored = elements.gather(blob, span, array.slab({ last - first + 1 }, { first }))
  return core.copy(stored[positions - first])
end

local function require_inside(storage, start, shape, strides, width)
  local last = start + 0.0
  for axis, length in ipairs(shape) do
    if length == 0 then
      return
    end
    last = last + (length - 1.0) * strides[axis]
  end
  if (last + 1) * width > storage.bytes then
    damaged("a tensor reaches outside its storage")
  end
end

-- A lazy conjugate or negation is a flag of the tensor, and is not in its storage.
local function apply_flags(node, flags)
  local read = node.read
  function node.read(slab)
    local x = read(slab)
    if pickle.lookup(flags, "conj") == true then
      x = x:conj()
    end
    return pickle.lookup(flags, "neg") == true and -x or x
  end
  return node
end

local function tensor_node(checkpoint, arguments, dtype, flags)
  local storage = M.storage_of(arguments[1]) or damaged("a tensor has no storage")
  local start = is_count(arguments[2]) and storage.start + arguments[2] or damaged("a tensor has no place")
  local shape = shape_of(arguments[3])
  local strides = integers(arguments[4], "strides")
  local type = { dtype = dtype or storage.dtype, width = array.width(dtype or storage.dtype) }
  if #strides ~= #shape then
    damaged("a tensor has no strides")
  end
  require_inside(storage, start, shape, strides, type.width)
  if checkpoint.is_big_endian then
    type.word = type.dtype:find("complex") and type.width // 2 or type.width
  end
  local node = elements.node(type, shape, function(slab)
    return checkpoint.with_storage(storage, function(blob, offset)
      local place = { type = type, shape = shape, offset = offset + start * type.width }
      if is_row_major(shape, strides) then
        return elements.gather(blob, place, slab)
      end
      return gather_strided(blob, place, strides, slab)
    end)
  end)
  return apply_flags(node, flags)
end

-- Protocol 2 has no bytes, so they are written as text with one character for each.
local function bytes_of(value)
  if pickle.class_of(value) == "_codecs.encode" and type(value.arguments[1]) == "string" then
    local encoded = value.arguments[1]
    return (encoded:gsub("([\194\195])([\128-\191])", function(high, low)
      return string.char((high:byte() & 3) << 6 | low:byte() & 63)
    end))
  elseif pickle.class_of(value) == "__builtin__.bytes" then
    return ""
  end
  if pickle.kind(value) == "bytes" then
    return value.bytes
  end
  return type(value) == "string" and value or nil
end

local function numpy_node(shape, dtype, is_fortran, data)
  local code = pickle.class_of(dtype) == "numpy.dtype" and dtype.arguments[1]
  local order = code and pickle.kind(dtype.state) == "tuple" and dtype.state[2]
  local bytes = bytes_of(data)
  if type(order) ~= "string" or type(code) ~= "string" or not code:find("^[biufcSU]%d+$") or not bytes then
    return { shape = shape, is_opaque = true, note = "a NumPy array of objects, records or times" }
  end
  local element = elements.parse(order .. code)
  if element.note then
    return { shape = shape, note = element.note }
  elseif elements.bytes(element, shape) ~= #bytes then
    damaged("a NumPy array does not fit its shape")
  end
  local strides, stride = {}, 1
  for axis, length in ipairs(shape) do
    strides[axis] = stride
    stride = stride * length
  end
  return elements.node(element, shape, function(slab)
    local blob <close> = core.blob_in_memory(bytes)
    local place = { type = element, shape = shape, offset = 0 }
    if is_fortran == true and #shape > 1 then
      return gather_strided(blob, place, strides, slab)
    end
    return elements.gather(blob, place, slab)
  end)
end

-- By the function that would rebuild the object. Each takes the checkpoint, the arguments and the state.
local BUILDERS = {}

BUILDERS["torch._utils._rebuild_tensor"] = function(checkpoint, arguments)
  return tensor_node(checkpoint, arguments)
end

BUILDERS["torch._utils._rebuild_tensor_v2"] = function(checkpoint, arguments)
  return tensor_node(checkpoint, arguments, nil, arguments[7])
end

BUILDERS["torch._utils._rebuild_tensor_v3"] = function(checkpoint, arguments)
  local dtype = dtype_named(arguments[7])
  if not dtype then
    local name = pickle.kind(arguments[7]) == "global" and arguments[7].name or "unknown"
    return { shape = shape_of(arguments[3]), note = "elements of type " .. name }
  end
  return tensor_node(checkpoint, arguments, dtype, arguments[8])
end

-- A parameter, or a subclass of Tensor, wraps a plain tensor.
local function plain_tensor(checkpoint, class, arguments)
  if pickle.kind(class) == "global" and class.name:find("^torch%._utils%._rebuild_tensor") and BUILDERS[class.name] then
    return pickle.kind(arguments) == "tuple" and BUILDERS[class.name](checkpoint, arguments) or nil
  end
end

BUILDERS["torch._utils._rebuild_parameter"] = function(checkpoint, arguments)
  local data = arguments[1]
  return pickle.kind(data) == "object" and plain_tensor(checkpoint, data.class, data.arguments) or nil
end
BUILDERS["torch._utils._rebuild_parameter_with_state"] = BUILDERS["torch._utils._rebuild_parameter"]

BUILDERS["torch._tensor._rebuild_from_type_v2"] = function(checkpoint, arguments)
  return plain_tensor(checkpoint, arguments[1], arguments[3])
end

for _, package in ipairs({ "numpy.core.", "numpy._core." }) do
  BUILDERS[package .. "multiarray._reconstruct"] = function(_, _, state)
    if pickle.kind(state) == "tuple" then
      return numpy_node(shape_of(state[2]), state[3], state[4], state[5])
    end
  end
  BUILDERS[package .. "numeric._frombuffer"] = function(_, arguments)
    local shape = shape_of(arguments[3])
    return numpy_node(shape, arguments[2], arguments[4] == "F", arguments[1])
  end
  BUILDERS[package .. "multiarray.scalar"] = function(_, arguments)
    return numpy_node({}, arguments[1], false, arguments[2])
  end
end

--- The node of an object that is an array; or nil. The checkpoint says whether it `is_big_endian`, and its
--- `with_storage(storage, action)` calls `action(blob, offset)` on a storage's bytes.
---@param checkpoint table
---@param value any
---@return table?
function M.node(checkpoint, value)
  local build = BUILDERS[pickle.class_of(value)]
  return build and build(checkpoint, value.arguments, value.state) or nil
end

return M
