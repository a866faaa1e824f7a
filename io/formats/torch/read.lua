-- PyTorch's checkpoints. A pickle describes what was saved, and refers to storages, which hold the tensors' bytes.
-- Since PyTorch 1.6 each of those is a member of a zip archive. Before, they followed the pickle in one plain file.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local cursor = require("tshell.formats.cursor")
local pickle = require("tshell.formats.torch.pickle")
local refuse = require("tshell.dataset.source").refuse
local tensors = require("tshell.formats.torch.tensors")
local text = require("tshell.base.text")
local tree = require("tshell.formats.torch.tree")

local M = {}

local LEGACY_MAGIC, LEGACY_VERSION = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", 1001

-- The archive's one folder, with its slash.
local function folder_of(file)
  local _, names = file:archive()
  for _, name in ipairs(names) do
    if name:find("^[^/]*/data%.pkl$") then
      return name:match("^[^/]*/")
    end
  end
end

local function is_zip(head)
  return head:find("^PK\3\4") ~= nil
end

---@param head string
---@param file table
---@return boolean
function M.probe(head, file)
  if is_zip(head) then
    return folder_of(file) ~= nil
  end
  return head:find("^\x80") ~= nil and head:sub(1, 32):find(LEGACY_MAGIC, 1, true) ~= nil
end

local function small_member(file, name)
  local blob <close> = file:member(name)
  return blob and core.blob_read(blob, 0, math.min(core.blob_size(blob), 16))
end

local function require_storage(storage, size)
  if not size or size < storage.bytes then
    refuse("the storage '%s' is missing or too short: the file is damaged", text.printable(storage.key))
  end
end

local function open_archive(file)
  local folder = folder_of(file) or refuse("it is a zip archive, and no PyTorch checkpoint")
  if small_member(file, folder .. "constants.pkl") then
    refuse("it is a TorchScript program, which is code: export the model to ONNX, or save its state_dict()")
  end
  local checkpoint = { is_big_endian = small_member(file, folder .. "byteorder") == "big" }
  function checkpoint.with_storage(storage, action)
    local blob <close>, is_compressed = file:member(folder .. "data/" .. storage.key)
    require_storage(storage, blob and core.blob_size(blob))
    local unpacked <close> = is_compressed and core.blob_in_memory(blob) or nil
    return action(unpacked or blob, 0)
  end
  local member <close> = file:member(folder .. "data.pkl")
  return checkpoint, (pickle.read(cursor.new(member)))
end

-- After the value comes a list of its storages' keys, and then each storage, as a count and its elements.
local function place_storages(from, references)
  local widths, places = {}, {}
  for _, reference in ipairs(references) do
    local storage = tensors.storage_of(reference)
    if storage then
      widths[storage.key] = widths[storage.key] or array.width(storage.dtype)
    end
  end
  local keys = pickle.read(from)
  for _, key in ipairs(pickle.kind(keys) == "list" and keys or refuse("its list of storages is damaged")) do
    local count = from:number("<i8", 8)
    local width = widths[key] or refuse("its list of storages is damaged")
    from:require(count * (width + 0.0))
    places[key] = { offset = from.at, size = count * width }
    from.at = from.at + count * width
  end
  return places
end

local function open_legacy(file)
  local from = cursor.new(file:blob())
  local magic = pickle.read(from)
  if pickle.kind(magic) ~= "long" or magic.bytes ~= LEGACY_MAGIC or pickle.read(from) ~= LEGACY_VERSION then
    refuse("it is not a PyTorch checkpoint")
  end
  pickle.read(from) -- the machine that wrote it, whose byte order does not matter
  local value, references = pickle.read(from)
  local places, checkpoint = place_storages(from, references), {}
  function checkpoint.with_storage(storage, action)
    local place = places[storage.key]
    require_storage(storage, place and place.size)
    return action(file:blob(), place.offset)
  end
  return checkpoint, value
end

--- A group, or an array if nothing else was saved.
---@param file table
---@return table
function M.open(file)
  local open = is_zip(file:head()) and open_archive or open_legacy
  local top = tree(open(file))
  if top.note then
    refuse("it holds only %s", top.note)
  end
  return top
end

return M
