-- safetensors: a JSON header, and then the arrays' bytes.
local array = require("tshell.dataset.array")
local elements = require("tshell.dataset.elements")
local json = require("tshell.base.json")
local json_attributes = require("tshell.formats.json.attributes")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local MOST_HEADER = 100 * 1000 * 1000

-- The format has metadata only for the whole file. Under this key, that has each array's dimensions and attributes.
local VARIABLES_KEY, VARIABLES_VERSION = "tshell.variables", 1

local DTYPES = {
  BOOL = "bool",
  U8 = "uint8",
  I8 = "int8",
  U16 = "uint16",
  I16 = "int16",
  U32 = "uint32",
  I32 = "int32",
  U64 = "uint64",
  I64 = "int64",
  F16 = "float16",
  BF16 = "bfloat16",
  F32 = "float32",
  F64 = "float64",
  C64 = "complex64",
  F8_E4M3 = "float8_e4m3fn",
  F8_E5M2 = "float8_e5m2",
  F8_E8M0 = "float8_e8m0fnu",
  F8_E4M3FNUZ = "float8_e4m3fnuz",
  F8_E5M2FNUZ = "float8_e5m2fnuz",
}

local function node_of(file, entry, start)
  local offsets = json.is_object(entry) and entry.data_offsets
  local span = elements.check_shape(type(offsets) == "table" and { offsets[1] }, "place")
  local dtype, shape = DTYPES[entry.dtype], elements.check_shape(entry.shape, "shape")
  local element = dtype and { dtype = dtype, width = array.width(dtype) }
    or { width = 1, note = "elements of type " .. tostring(entry.dtype) }
  if
    not span[1]
    or math.type(offsets[2]) ~= "integer"
    or dtype and offsets[2] - span[1] ~= elements.bytes(element, shape)
  then
    refuse("its header is damaged: an array's place does not fit its shape")
  end
  elements.require_size(file:size(), start + offsets[2])
  local node = elements.node(element, shape, function(slab)
    return elements.gather(file:blob(), { type = element, shape = shape, offset = start + span[1] }, slab)
  end)
  node.offset = start + span[1] -- for a model that maps the file
  return node
end

local function describe(node, facts)
  local dims = json.is_list(facts.dims) and #facts.dims == #node.shape and facts.dims or {}
  for _, dim in ipairs(dims) do
    if type(dim) ~= "string" then
      refuse("its header is damaged: a dimension has no name")
    end
  end
  function node.dims()
    return array.copy(dims)
  end
  function node.attrs()
    return json_attributes.unpack(facts.attrs, facts.attr_dtypes)
  end
end

local function describe_all(members, encoded)
  local document = type(encoded) == "string" and json.decode(encoded, VARIABLES_KEY)
  local is_known = json.is_object(document) and document.version == VARIABLES_VERSION
  if not is_known or not json.is_object(document.variables) then
    refuse("its attributes are damaged, or were written by a later tshell")
  end
  for name, facts in pairs(document.variables) do
    if members[name] and json.is_object(facts) then
      describe(members[name], facts)
    end
  end
end

---@param file table
---@return table
function M.open(file)
  local size = string.unpack("<i8", file:read(0, 8))
  local header = size >= 0 and size < MOST_HEADER and json.decode(file:read(8, size), "its header")
  if not json.is_object(header) then
    refuse("its header is damaged")
  end
  local metadata, members = header.__metadata__, {}
  header.__metadata__ = nil
  for name, entry in pairs(header) do
    members[name] = node_of(file, entry, 8 + size)
  end
  if json.is_object(metadata) and metadata[VARIABLES_KEY] then
    describe_all(members, metadata[VARIABLES_KEY])
    metadata[VARIABLES_KEY] = nil
  end
  return require("tshell.dataset.node").listed(
    text.sorted_keys(members),
    members,
    json.is_object(metadata) and metadata or nil
  )
end

---@return table
function M.target()
  return { has_attributes = true }
end

local function code_of(stored)
  for code, dtype in pairs(DTYPES) do
    if dtype == stored.dtype then
      return code
    end
  end
  refuse("%s: safetensors has no %s: convert it with :astype first", stored.path, stored.dtype)
end

local function facts_of(stored)
  local facts = {}
  facts.attrs, facts.attr_dtypes = json_attributes.pack(stored.attrs, stored.path)
  for axis, dim in ipairs(stored.dims) do
    facts.dims = dim ~= "dim_" .. axis - 1 and stored.dims or facts.dims
  end
  return next(facts) and facts
end

-- It holds only strings. The attributes of a group have its path in front, as its arrays have.
local function metadata_of(top)
  local metadata, variables = {}, {}
  for group in require("tshell.dataset.plan").groups(top) do
    for _, name in ipairs(require("tshell.dataset.attributes").readable_names(group.attrs, group.path .. "/")) do
      local value = group.attrs[name]
      metadata[(group.path .. "/" .. name):sub(2)] = type(value) == "string" and value or json.encode(value)
    end
    for _, stored in ipairs(group.variables) do
      variables[stored.path:sub(2)] = facts_of(stored)
    end
  end
  if next(variables) then
    metadata[VARIABLES_KEY] = json.encode({ version = VARIABLES_VERSION, variables = variables })
  end
  return next(metadata) and metadata
end

-- The widest elements go first, so that all are aligned.
---@param output table
---@param top table
function M.write(output, top)
  local plan = require("tshell.dataset.plan")
  local all, header, at = plan.variables(top), { __metadata__ = metadata_of(top) }, 0
  table.sort(all, function(a, b)
    local wider = array.width(a.dtype) - array.width(b.dtype)
    return wider > 0 or wider == 0 and a.path < b.path
  end)
  for _, stored in ipairs(all) do
    local past = at + array.size(stored.shape) * array.width(stored.dtype)
    header[stored.path:sub(2)], at =
      { dtype = code_of(stored), shape = json.list(stored.shape), data_offsets = { at, past } }, past
  end
  require("tshell.dataset.output").write(output, function(put)
    local encoded = json.encode(header)
    put(string.pack("<s8", encoded .. (" "):rep(-#encoded % 8)))
    for _, stored in ipairs(all) do
      plan.each_run(stored, put)
    end
  end)
end

return M
