-- The messages of onnx.proto: the numbers of their fields, and makers of the common ones.
local core = require("tshell.core")
local private = require("tshell.onnx.private")
local registry = require("tshell.base.registry")
local text = require("tshell.base.text")
local ts = require("tshell")
local wire = require("tshell.onnx.write.wire")

local M = {
  MODEL = { IR_VERSION = 1, PRODUCER = 2, GRAPH = 7, OPSETS = 8, METADATA = 14, TRAINING = 20, FUNCTIONS = 25 },
  OPSET = { DOMAIN = 1, VERSION = 2 },
  FUNCTION = { NODES = 7, DEFAULTS = 11 },
  GRAPH = { NODES = 1, NAME = 2, WEIGHTS = 5, INPUTS = 11, OUTPUTS = 12, INNER = 13, SPARSE = 15 },
  NODE = { INPUTS = 1, OUTPUTS = 2, NAME = 3, OP = 4, ATTRIBUTES = 5 },
  ATTRIBUTE = {
    NAME = 1,
    FLOAT = 2,
    INT = 3,
    STRING = 4,
    TENSOR = 5,
    GRAPH = 6,
    INTS = 8,
    TENSORS = 10,
    GRAPHS = 11,
    TYPE = 20,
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
  },
  SPARSE = { VALUES = 1, INDICES = 2 },
  ENTRY = { KEY = 1, VALUE = 2 },
  PORT = { NAME = 1, TYPE = 2 },
  TYPE = { TENSOR = 1, DTYPE = 1, SHAPE = 2, DIM = 1, LENGTH = 1, SYMBOL = 2 },
}

---@param dtype string
---@return integer
---@return integer bits
function M.dtype_number(dtype)
  local number, bits = core.onnx_dtype(dtype)
  return number > 0 and number or text.fail("ONNX has no dtype for %s", dtype), bits
end

-- The first element is in the lowest bits.
local function packed(bytes, bits)
  local places = ts.arange(bits, { dtype = "uint8", device = "cpu" })
  local stream = ((core.expand_dims(bytes, 1) >> places) & 1):ravel()
  stream = core.concat({ stream, core.zeros({ -stream.size % 8 }, "uint8", "cpu") }, 0):reshape({ -1, 8 })
  return (stream << ts.arange(8, { dtype = "uint8", device = "cpu" })):sum(1):astype("uint8")
end

---@param name string?
---@param x Tensor
---@return table
function M.tensor(name, x)
  local number, bits = M.dtype_number(x.dtype)
  local message = wire.message():add_all(M.TENSOR.DIMS, x.shape:totable()):add(M.TENSOR.DTYPE, number)
  x = core.flatten(core.copy(core.to(x, "cpu")))
  if x.dtype == "string" then
    return message:add_all(M.TENSOR.STRINGS, x:totable()):add(M.TENSOR.NAME, name)
  end
  local bytes = x.size > 0 and core.view(x, "uint8") or ""
  return message:add(M.TENSOR.NAME, name):add(M.TENSOR.RAW, bits < 8 and x.size > 0 and packed(bytes, bits) or bytes)
end

--- A length is a number, a name, or "?".
---@param name string
---@param dtype string
---@param lengths table
---@return table
function M.port(name, dtype, lengths)
  local shape, TYPE = wire.message(), M.TYPE
  for _, length in ipairs(lengths) do
    shape:add(
      TYPE.DIM,
      wire.message():add(math.type(length) and TYPE.LENGTH or TYPE.SYMBOL, length ~= "?" and length or nil)
    )
  end
  local tensor = wire.message():add(TYPE.DTYPE, (M.dtype_number(dtype))):add(TYPE.SHAPE, shape)
  return wire.message():add(M.PORT.NAME, name):add(M.PORT.TYPE, wire.message():add(TYPE.TENSOR, tensor))
end

--- The message of a port's dtype and shape, if it is a tensor.
---@param port table
---@return table?
function M.tensor_type(port)
  return port:child(M.PORT.TYPE) and port:child(M.PORT.TYPE):child(M.TYPE.TENSOR)
end

-- An attribute's type is the number of the field that holds its value, less one.
local function attribute(name, value)
  local message, A = wire.message():add(M.ATTRIBUTE.NAME, name), M.ATTRIBUTE
  local number = math.type(value) == "float" and A.FLOAT
    or math.type(value) and A.INT
    or type(value) == "string" and A.STRING
    or A.INTS
  if number == A.FLOAT then
    message:add_float(number, value)
  else
    message:add_all(number, number == A.INTS and value or { value })
  end
  return message:add(A.TYPE, number - 1)
end

--- Attributes are numbers, strings or lists of integers.
---@param op string
---@param inputs string[]
---@param output string which also names the node
---@param attributes? table
---@return table
function M.node(op, inputs, output, attributes)
  local node = wire.message():add_all(M.NODE.INPUTS, inputs):add(M.NODE.OUTPUTS, output)
  node:add(M.NODE.NAME, output):add(M.NODE.OP, op)
  for _, name in ipairs(text.sorted_keys(attributes or {})) do
    node:add(M.NODE.ATTRIBUTES, attribute(name, attributes[name]))
  end
  return node
end

-- Entries that are as the file has them stay untouched, and in their order.
local function store_metadata(m, file)
  local stored, entries = {}, {}
  for key, value in pairs(m.metadata) do
    if type(key) ~= "string" or type(value) ~= "string" then
      text.fail("%s: metadata holds texts by name, and its '%s' is %s", m.path, key, core.type_phrase(value))
    end
  end
  for _, entry in ipairs(file:children(M.MODEL.METADATA)) do
    local key = entry:text(M.ENTRY.KEY) or ""
    if m.metadata[key] then
      local is_same = m.metadata[key] == (entry:text(M.ENTRY.VALUE) or "")
      table.insert(entries, is_same and entry or entry:set(M.ENTRY.VALUE, m.metadata[key]))
    end
    stored[key] = true
  end
  for _, key in ipairs(text.sorted_keys(m.metadata)) do
    if not stored[key] then
      table.insert(entries, wire.message():add(M.ENTRY.KEY, key):add(M.ENTRY.VALUE, m.metadata[key]))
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
  store_metadata(m, file)
  return file, file:child(M.MODEL.GRAPH)
end

--- The model that such a message now describes, in memory. External weights stay where they are.
---@param m table
---@param file table
---@return table
function M.derive(m, file)
  local _ <close>, own = core.on_host(), private.own(m)
  local path = m.path:gsub(" %(changed%)$", "") .. " (changed)"
  return registry.get("opener of a model").open(
    path,
    { optimize = own.optimize, device = own.device, channel_block = own.channel_block },
    file:bytes(),
    own.handle
  )
end

--- The messages of a graph's nodes, by node. Each is given the name that tshell knows it by, which for a
--- node without one would change with its place.
---@param graph table its message
---@param nodes table[]
---@return table
function M.node_messages(graph, nodes)
  local stored, messages, taken = graph:children(M.GRAPH.NODES), {}, {}
  for _, message in ipairs(stored) do
    taken[message:text(M.NODE.NAME) or ""] = true
  end
  for _, node in ipairs(nodes) do
    messages[node] = taken[node.name] and stored[node.place] or stored[node.place]:set(M.NODE.NAME, node.name)
  end
  return messages
end

--- A function that gives names that no value or node of the model has, and none twice.
---@param m table
---@return fun(wish: string): string
function M.namer(m)
  local graphs, taken = require("tshell.onnx.look.graphs"), {}
  for _, node in ipairs(graphs.all_nodes(m)) do
    for _, name in ipairs({ node.name, table.unpack(node.outputs) }) do
      taken[name] = true
    end
  end
  return function(wish)
    while taken[wish] or core.model_find(private.own(m).handle, wish) do
      wish = wish .. "_"
    end
    taken[wish] = true
    return wish
  end
end

return M
