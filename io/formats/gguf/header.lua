-- The header of one GGUF file: its metadata, and where its tensors lie.
local core = require("tshell.core")
local cursor = require("tshell.formats.cursor")
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local MOST_ENTRIES, MOST_STRINGS, MOST_BYTES, DEEPEST_ARRAY = 1 << 20, 1 << 22, 1 << 28, 8
local USUAL_ALIGNMENT = 32

local STRING, ARRAY = 8, 9

-- The other types of metadata, by number.
local NUMBERS = {
  [0] = { dtype = "uint8", format = "<I1", width = 1 },
  [1] = { dtype = "int8", format = "<i1", width = 1 },
  [2] = { dtype = "uint16", format = "<I2", width = 2 },
  [3] = { dtype = "int16", format = "<i2", width = 2 },
  [4] = { dtype = "uint32", format = "<I4", width = 4 },
  [5] = { dtype = "int32", format = "<i4", width = 4 },
  [6] = { dtype = "float32", format = "<f", width = 4 },
  [7] = { dtype = "bool", format = "<I1", width = 1 },
  [10] = { dtype = "uint64", format = "<I8", width = 8 },
  [11] = { dtype = "int64", format = "<i8", width = 8 },
  [12] = { dtype = "float64", format = "<d", width = 8 },
}

-- The types of tensors by number: the name, the elements and the bytes of a block, and a dtype if it is not quantised.
local TENSOR_TYPES = {}
for number, row in pairs({
  [0] = { "f32", 1, 4, "float32" },
  [1] = { "f16", 1, 2, "float16" },
  [2] = { "q4_0", 32, 18 },
  [3] = { "q4_1", 32, 20 },
  [6] = { "q5_0", 32, 22 },
  [7] = { "q5_1", 32, 24 },
  [8] = { "q8_0", 32, 34 },
  [9] = { "q8_1", 32, 36 },
  [10] = { "q2_k", 256, 84 },
  [11] = { "q3_k", 256, 110 },
  [12] = { "q4_k", 256, 144 },
  [13] = { "q5_k", 256, 176 },
  [14] = { "q6_k", 256, 210 },
  [15] = { "q8_k", 256, 292 },
  [16] = { "iq2_xxs", 256, 66 },
  [17] = { "iq2_xs", 256, 74 },
  [18] = { "iq3_xxs", 256, 98 },
  [19] = { "iq1_s", 256, 50 },
  [20] = { "iq4_nl", 32, 18 },
  [21] = { "iq3_s", 256, 110 },
  [22] = { "iq2_s", 256, 82 },
  [23] = { "iq4_xs", 256, 136 },
  [24] = { "i8", 1, 1, "int8" },
  [25] = { "i16", 1, 2, "int16" },
  [26] = { "i32", 1, 4, "int32" },
  [27] = { "i64", 1, 8, "int64" },
  [28] = { "f64", 1, 8, "float64" },
  [29] = { "iq1_m", 256, 56 },
  [30] = { "bf16", 1, 2, "bfloat16" },
  [34] = { "tq1_0", 256, 54 },
  [35] = { "tq2_0", 256, 66 },
  [39] = { "mxfp4", 32, 17 },
}) do
  TENSOR_TYPES[number] = { name = row[1], block_length = row[2], block_bytes = row[3], dtype = row[4] }
end

local function read_count(from, most, what)
  local count = from:number("<i8", 8)
  if count < 0 or count > most then
    refuse("its header is damaged, or has over %d %s", most, what)
  end
  return count
end

local function read_string(from)
  return from:take(read_count(from, MOST_BYTES - from.at, "bytes in a text"))
end

local function read_numbers(from, type, count)
  local bytes = core.from_string(from:take(count * type.width))
  return elements.decode(core.reshape(bytes, { count, type.width }), type)
end

-- A vocabulary has so many texts that they are read in runs.
local RUN_LENGTH = 64
local RUN_OF_TEXTS = "<" .. ("s8"):rep(RUN_LENGTH)

local function read_value(from, code, depth)
  local type = NUMBERS[code]
  if code == STRING then
    return read_string(from)
  elseif type and type.dtype == "bool" then
    return from:number(type.format, 1) ~= 0
  elseif type and type.dtype == "uint64" then -- one that no Lua integer holds stays a tensor
    return core.totable(core.reshape(read_numbers(from, type, 1), {}))
  elseif type then
    return from:number(type.format, type.width)
  elseif code ~= ARRAY or depth == DEEPEST_ARRAY then
    refuse("its header is damaged: a value has the unknown type %d, or lies over %d arrays deep", code, DEEPEST_ARRAY)
  end
  local inner = from:number("<I4", 4)
  if NUMBERS[inner] then
    local most = math.max(MOST_BYTES - from.at, 0) // NUMBERS[inner].width
    return read_numbers(from, NUMBERS[inner], read_count(from, most, "numbers in an array"))
  end
  local list = {}
  local count = read_count(from, from.strings_left, "texts and arrays")
  from.strings_left = from.strings_left - count
  while #list < count do
    local has_run = inner == STRING and count - #list >= RUN_LENGTH and from.at < MOST_BYTES
    local values = has_run and from:take_if_at_hand(RUN_OF_TEXTS) or { read_value(from, inner, depth + 1) }
    table.move(values, 1, #values, #list + 1, list)
  end
  return list
end

local function read_metadata(from, count)
  local metadata = {}
  for _ = 1, count do
    local key = read_string(from)
    if metadata[key] ~= nil then
      refuse("its header is damaged: it has the key '%s' twice", text.printable(text.shorten(key, 100)))
    end
    metadata[key] = read_value(from, from:number("<I4", 4), 0)
  end
  return metadata
end

-- The file has the fastest axis first.
local function read_tensor(from)
  local tensor = { name = read_string(from) }
  local rank, lengths = from:number("<I4", 4), {}
  if rank > 16 then
    refuse("its header is damaged: a tensor has %d axes", rank)
  end
  for axis = rank, 1, -1 do
    lengths[axis] = from:number("<i8", 8)
  end
  tensor.shape = elements.check_shape(lengths, "shape")
  local number = from:number("<I4", 4)
  tensor.type = TENSOR_TYPES[number] or { name = "number " .. number }
  tensor.offset = read_count(from, 1 << 59, "bytes before a tensor")
  return tensor
end

local function place(tensor, data_start, file_size)
  local type, count = tensor.type, 1
  tensor.offset = data_start + tensor.offset
  if not type.block_length then
    return
  elseif (tensor.shape[#tensor.shape] or 1) % type.block_length ~= 0 then
    refuse("its header is damaged: the rows of '%s' are not whole blocks", text.printable(tensor.name))
  end
  for _, length in ipairs(tensor.shape) do
    count = count * length
  end
  tensor.bytes = count // type.block_length * type.block_bytes
  elements.require_size(file_size, tensor.offset + tensor.bytes)
end

local function require_version(from)
  if from:take(4) ~= "GGUF" then
    refuse("it is not a GGUF file")
  end
  local version = from:number("<I4", 4)
  if version ~= 0 and version & 0xffffff == 0 then
    refuse("it is a big-endian GGUF file: convert it with llama.cpp's gguf_convert_endian.py")
  elseif version ~= 2 and version ~= 3 then
    refuse("it has GGUF's version %d, and tshell reads 2 and 3", version)
  end
end

--- Gives the `metadata` by key, and a list of `tensors`. An array of numbers is a tensor, and any other a list. Each
--- tensor has its `name`, row-major `shape`, `type`, and `offset` in the file; and `bytes` if the type is known.
--- A type has a `name`; if it is known, a `block_length` and `block_bytes`; and a `dtype` if it is not quantised.
---@param file table a source
---@return table
function M.read(file)
  local from = cursor.new(file:blob())
  from.strings_left = MOST_STRINGS
  require_version(from)
  local tensor_count = read_count(from, MOST_ENTRIES, "tensors")
  local metadata = read_metadata(from, read_count(from, MOST_ENTRIES, "keys"))
  local tensors = {}
  for i = 1, tensor_count do
    tensors[i] = read_tensor(from)
  end
  local alignment = metadata["general.alignment"] or USUAL_ALIGNMENT
  if math.type(alignment) ~= "integer" or alignment < 1 or alignment > 1 << 30 then
    refuse("its header is damaged: general.alignment is no count of bytes")
  end
  for _, tensor in ipairs(tensors) do
    place(tensor, from.at + -from.at % alignment, from.size)
  end
  return { metadata = metadata, tensors = tensors }
end

return M
