-- GGUF, llama.cpp's format, as a dataset: its tensors are variables, and its metadata are attributes.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local header = require("tshell.formats.gguf.header")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

local M = {}

local refuse = source.refuse

local MOST_PARTS = 99999

local function read_part(file, stem, number, count)
  local part = require("tshell.formats.sibling")(file, file, ("%s-%05d-of-%05d.gguf"):format(stem, number, count))
  local done, contents = pcall(header.read, part)
  file:release(part.location)
  if not done then
    refuse("its part %s: %s", part.name, source.reason(contents))
  elseif contents.metadata["split.no"] ~= number - 1 or contents.metadata["split.count"] ~= count then
    refuse("%s is not part %d of %d", part.name, number, count)
  end
  return part, contents
end

-- The parts of a split model are found by their names, from any one of them. The first has the metadata.
local function read_parts(file, count)
  local stem = file.name:match("([^/]*)%-%d%d%d%d%d%-of%-%d%d%d%d%d%.gguf$")
  if not stem or math.type(count) ~= "integer" or count < 1 or count > MOST_PARTS then
    refuse("it is one of %s parts, which must lie together as NAME-00001-of-0000N.gguf and so on", tostring(count))
  end
  local model = { tensors = {} }
  for number = 1, count do
    local part, contents = read_part(file, stem, number, count)
    model.metadata = model.metadata or contents.metadata
    for _, tensor in ipairs(contents.tensors) do
      tensor.file = part
      table.insert(model.tensors, tensor)
    end
  end
  local declared = model.metadata["split.tensors.count"]
  if declared and declared ~= #model.tensors then
    refuse("its parts have %d tensors, and should have %s", #model.tensors, tostring(declared))
  end
  for _, key in ipairs({ "split.no", "split.count", "split.tensors.count" }) do
    model.metadata[key] = nil
  end
  return model
end

--- What header.lua gives, for all parts of a model together. Each tensor also has the source that it lies in as its
--- `file`, and `by_name` has them all.
---@param file table a source
---@return table
function M.contents(file)
  local model = header.read(file)
  local count = model.metadata["split.count"]
  if count and count ~= 0 and count ~= 1 then
    model = read_parts(file, count)
  end
  model.by_name = {}
  for _, tensor in ipairs(model.tensors) do
    if model.by_name[tensor.name] then
      refuse("its header is damaged: it has two tensors named '%s'", text.printable(tensor.name))
    end
    tensor.file = tensor.file or file
    model.by_name[tensor.name] = tensor
  end
  return model
end

-- Reads the blocks that a slab touches in each of its rows, and picks from their values.
local function read_quantised(tensor, slab)
  local type, last = tensor.type, #tensor.shape
  local start, count, step = slab.start[last], slab.count[last], slab.step[last]
  local final = start + (count - 1) * step
  local first_block = math.min(start, final) // type.block_length
  local block_count = math.max(start, final) // type.block_length - first_block + 1

  local shape = array.copy(tensor.shape)
  shape[last] = shape[last] // type.block_length
  local place = { type = { width = type.block_bytes }, shape = shape, offset = tensor.offset }
  local blocks = array.along(slab, last, first_block, block_count)
  blocks.step[last] = 1
  local stored = elements.gather(tensor.file:blob(), place, blocks)

  local lengths = array.copy(slab.count)
  lengths[last] = block_count * type.block_length
  local values = core.gguf_decode(type.name, core.is_dense(stored) and stored or core.copy(stored), lengths)
  if count == lengths[last] and step == 1 then
    return values
  end
  local wanted = array.along(array.slab(lengths), last, start - first_block * type.block_length, count)
  wanted.step[last] = step
  return core.copy(array.part(values, wanted))
end

local function node_of(tensor)
  local type = tensor.type
  if type.dtype then
    local element = { dtype = type.dtype, width = type.block_bytes }
    return elements.node(element, tensor.shape, function(slab)
      return elements.gather(tensor.file:blob(), { type = element, shape = tensor.shape, offset = tensor.offset }, slab)
    end)
  elseif not core.gguf_decode(type.name) then
    return { shape = tensor.shape, note = "blocks of GGUF's type " .. type.name:upper() }
  end
  local node = { shape = tensor.shape, dtype = "float32" }
  function node.read(slab)
    return read_quantised(tensor, slab)
  end
  function node.attrs()
    return { gguf_type = type.name:upper() }
  end
  return node
end

local function as_attribute(value)
  if type(value) ~= "table" then
    return value
  elseif value[1] == nil or type(value[1]) == "string" then
    return core.tensor(value, "string", "cpu")
  end
  return require("tshell.dataset.attributes").unreadable("an array of arrays")
end

---@param file table
---@return table
function M.open(file)
  local model = M.contents(file)
  local names, members, attrs = {}, {}, {}
  for i, tensor in ipairs(model.tensors) do
    names[i] = tensor.name
    members[tensor.name] = node_of(tensor)
  end
  for key, value in pairs(model.metadata) do
    attrs[key] = as_attribute(value)
  end
  return require("tshell.dataset.node").listed(names, members, attrs)
end

return M
