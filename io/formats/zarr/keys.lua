-- The keys of a Zarr store, in a folder, in a zip archive, on a server or in a bucket.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local METADATA = { ["zarr.json"] = true, [".zgroup"] = true, [".zarray"] = true, [".zmetadata"] = true }

--- The prefix under which an archive holds a store, or nil. One made by zipping a folder has a prefix.
---@param file table
---@return string?
function M.root_in_archive(file)
  local root
  for _, name in ipairs(select(2, file:archive())) do
    local prefix, last = name:match("^(.-)([^/]*)$")
    if METADATA[last] and (not root or #prefix < #root) then
      root = prefix
    end
  end
  return root
end

-- Each kind has `store()`, which is the engine's; the `prefix` of its keys there; and `names(folder)`.
-- In a bucket, `has_settled()` tells whether a commit was half done, and has been waited for.
local Keys = {}
Keys.__index = Keys

---@param key string
---@param offset? integer
---@param size? integer
---@return string?
function Keys:get(key, offset, size)
  return core.store_get(self:store(), self.prefix .. key, offset, size)
end

--- The same for a list of {key, offset, size}, which are in flight together. It gives false for what is missing.
---@param wanted table[]
---@return any[]
function Keys:get_many(wanted)
  local ranges = {}
  for i, range in ipairs(wanted) do
    ranges[i] = { self.prefix .. range[1], range[2], range[3] }
  end
  return require("tshell.dataset.ahead").complete(core.store_get_many(self:store(), ranges), core.store_gotten)
end

--- The names directly under a prefix, which is "" or ends in a slash, that may be members.
---@param folder string
---@return string[]
function Keys:list(folder)
  if not self.listings[folder] then
    local names = self:names(folder)
    table.sort(names)
    self.listings[folder] = names
  end
  return self.listings[folder]
end

--- False if a folder is known to have nothing of that name.
---@param folder string
---@param name string
---@return boolean
function Keys:may_have(folder, name)
  if not self.is_folder then
    return true
  end
  local names = self:list(folder)
  if not names.set then
    names.set = require("tshell.dataset.node").name_set(names, "a listing")
  end
  return names.set[name] or false
end

local function in_archive(file)
  local keys = { prefix = M.root_in_archive(file) or refuse("the archive holds no Zarr store") }
  function keys.store()
    return (file:archive())
  end
  function keys.names(_, folder)
    local found, start = {}, keys.prefix .. folder
    for _, name in ipairs(select(2, file:archive())) do
      found[name:sub(1, #start) == start and name:match("^([^/]+)/", #start + 1) or ""] = true
    end
    found[""] = nil
    return text.sorted_keys(found)
  end
  return keys
end

-- It holds no descriptor, so it stays open while its source takes turns with others.
local function with_store(location, keys, has_turn)
  local store = core.store_open(location, has_turn)
  function keys.store()
    return store
  end
  return keys
end

local function in_folder(file)
  local top, prefix = require("tshell.formats.zarr.folder").top_of(file.path)
  local keys = with_store(top, { prefix = prefix, is_folder = true })
  function file.require_current()
    core.store_require_current(keys.store(), prefix)
  end
  function keys:names(folder)
    return core.store_list(self:store(), prefix .. folder)
  end
  return keys
end

local function on_server(file)
  local keys = with_store(file:address(), { prefix = "", is_remote = true })
  -- Many servers list a folder as a page of links.
  function keys:names(folder)
    local done, page = pcall(self.get, self, folder)
    local names = {}
    for link in (done and page or ""):gmatch('href="([^"/?]+)/"') do
      names[#names + 1] = link:gsub("%%(%x%x)", function(digits)
        return string.char(tonumber(digits, 16))
      end)
    end
    return #names > 0 and names
      or refuse("the store has no consolidated metadata, and its server lists no folders: ask for members by name")
  end
  return keys
end

local function in_bucket(file)
  local top, prefix = require("tshell.formats.zarr.folder").top_of(file:address())
  local keys = with_store(top, { prefix = prefix, is_remote = true }, file.has_turn)
  function keys.names(_, folder)
    local names = {}
    for _, name in ipairs(core.bucket_list(("%s/%s%s"):format(top, prefix, folder))) do
      names[#names + 1] = not name:find("^%.tshell%-") and name:match("^(.+)/$") or nil
    end
    return names
  end
  -- The store's first answer fixes the time that it shows, so this must come after that.
  function keys:has_settled()
    if file.has_turn or not core.store_get(self:store(), ".tshell-.journal", 0, 1) then
      return false
    end
    core.bucket_settle(top)
    return true
  end
  return keys
end

---@param file table
---@return table
function M.new(file)
  local keys
  if file.path and core.file_kind(file.path) == "folder" then
    keys = in_folder(file)
  elseif file.bytes or file.path or file.held.archive or file.name:find("%.zip$") then
    keys = in_archive(file)
  elseif file.is_in_bucket then
    keys = in_bucket(file)
  else
    keys = on_server(file)
  end
  keys.listings = {}
  return setmetatable(keys, Keys)
end

return M
