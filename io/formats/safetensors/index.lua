-- A checkpoint in several safetensors files, whose index tells which of them has each array.
local core = require("tshell.core")
local json = require("tshell.base.json")
local json_attributes = require("tshell.formats.json.attributes")
local safetensors = require("tshell.formats.safetensors.safetensors")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

local refuse = source.refuse

local M = {}

local MOST_INDEX_BYTES = 100 * 1000 * 1000

--- The names of the indexes in a folder.
---@param folder string
---@return string[]
function M.in_folder(folder)
  local found = {}
  for _, name in ipairs(core.list_folder(folder)) do
    found[#found + 1] = name:find("%.safetensors%.index%..*json$") and name or nil
  end
  table.sort(found)
  return found
end

local function index_of(file)
  if not file.path or core.file_kind(file.path) ~= "folder" then
    return file
  end
  local names = M.in_folder(file.path)
  if #names ~= 1 then
    refuse("the folder has %d indexes of checkpoints: open one of %s", #names, table.concat(names, ", "))
  end
  return source.new(file.path .. "/" .. names[1])
end

-- Only the name is checked: in Hugging Face's cache, each file is a link to another folder.
local function require_shard_name(index, name)
  if type(name) ~= "string" or ("/" .. name .. "/"):find("/%.%./") or name:find("^/") or name:find("[\0\\]") then
    refuse("the shard %s is not inside the index's folder", text.printable(json.encode(name)))
  elseif not name:find("%.safetensors$") then
    refuse("the shard '%s' is no safetensors file: export the weights to safetensors", text.printable(name))
  elseif index.bytes then
    refuse("an index needs its path, to find its shards")
  end
end

local function open_shard(file, index, name)
  require_shard_name(index, name)
  local shard = require("tshell.formats.sibling")(file, index, name)
  local done, node = pcall(safetensors.open, shard)
  file:release(shard.location) -- a checkpoint may have more shards than a process has descriptors
  return done and node or refuse("%s: %s", shard.name, source.reason(node))
end

-- The index's metadata, and what all shards say alike, such as the `format` that transformers asks for.
local function attributes_of(document, shards)
  local attrs, all = json_attributes.unpack(document.metadata) or {}, {}
  for _, shard in pairs(shards) do
    table.insert(all, shard.attrs())
  end
  for name, value in pairs(all[1] or {}) do
    local is_shared = attrs[name] == nil
    for _, other in ipairs(all) do
      is_shared = is_shared and rawequal(other[name], value)
    end
    if is_shared then
      attrs[name] = value
    end
  end
  return attrs
end

---@param file table
---@return table
function M.open(file)
  local index = index_of(file)
  local _ <close> = index ~= file and index or nil
  local document = index:size() < MOST_INDEX_BYTES and json.decode(index:read(), "its index")
  if not json.is_object(document) or not json.is_object(document.weight_map) then
    refuse("it is not the index of a checkpoint, which has a weight_map and under 100 MB")
  end
  file.reaches_others = true
  local names, members, shards = text.sorted_keys(document.weight_map), {}, {}
  for _, name in ipairs(names) do
    local shard = document.weight_map[name]
    shards[shard] = shards[shard] or open_shard(file, index, shard)
    members[name] = shards[shard].member(name)
      or refuse("the shard '%s' has no array '%s'", text.printable(shard), text.printable(name))
  end
  return require("tshell.dataset.node").listed(names, members, attributes_of(document, shards))
end

return M
