-- The weights that a graph is built over. A checkpoint has the set of their `names`, and `get(name)`. That gives a
-- `shape`, as a list, and either a `tensor`, or `blocks` of some packed `format`.
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local json = require("tshell.base.json")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")
local ts = require("tshell")

local refuse = source.refuse

local M = {}

--- A tensor over some bytes of a mapped file. It is copied only if it is not aligned there.
---@param file Tensor as core.map_file gives it
---@param offset integer
---@param dtype string
---@param shape integer[]
---@return Tensor
function M.mapped(file, offset, dtype, shape)
  local array = require("tshell.dataset.array")
  local width = array.width(dtype)
  local bytes = file[("%d:%d"):format(offset, offset + width * array.size(shape))]
  return core.reshape(core.view(offset % width == 0 and bytes or core.copy(bytes), dtype), shape)
end

local function add_safetensors(getters, path)
  local file <close> = source.new(path)
  local group = file:call("/", require("tshell.formats.safetensors.safetensors").open, file)
  local bytes = file:call("/", core.map_file, path)
  for _, name in ipairs(group.names()) do
    local node = group.member(name)
    getters[name] = function()
      if node.note then
        refuse("its weight '%s' has %s", text.printable(name), node.note)
      end
      return M.mapped(bytes, node.offset, node.dtype, node.shape)
    end
  end
end

local function add_pytorch(getters, path)
  local file = ts.open(path, { decode = false })
  for _, name in ipairs(file:keys()) do
    getters[name] = function()
      return require("tshell.dataset.dataset").member(file, name):read()
    end
  end
end

local function files_of(folder, name)
  if not name:find("%.index%.json$") then
    return { name }
  end
  local shards = {}
  for _, shard in pairs(folders.settings(folder, name).weight_map) do
    if not folders.is_inside(shard) then
      refuse("the shard %s is not inside the index's folder", text.printable(json.encode(shard)))
    elseif not folder.has(shard) then
      refuse("it is only partly downloaded: %s is missing", text.printable(shard))
    end
    shards[shard] = true
  end
  return text.sorted_keys(shards)
end

---@param folder table
---@param name string of its safetensors file, its PyTorch file, or the index of their shards
---@return table
function M.open(folder, name)
  local getters = {}
  for _, file in ipairs(files_of(folder, name)) do
    local path = folder.path_of(file)
    local head <close> = source.new(path)
    if head:call("/", head.head, head):find("^version https://git%-lfs") then
      refuse("it is only partly downloaded: %s is a pointer of Git LFS, which git lfs pull fills", text.printable(file))
    end
    local add = name:find("safetensors") and add_safetensors or add_pytorch
    add(getters, path)
  end
  local function get(weight)
    local tensor = getters[weight]()
    return { tensor = tensor, shape = tensor.shape:totable() }
  end
  return { names = getters, get = get }
end

return M
