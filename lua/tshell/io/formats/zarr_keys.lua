-- The keys of a Zarr store, in a folder, in a zip archive or on a server.
local core = require("tshell.core")
local refuse = require("tshell.io.source").refuse
local text = require("tshell.text")

local M = {}

local METADATA = { ["zarr.json"] = true, [".zgroup"] = true, [".zarray"] = true, [".zmetadata"] = true }

--- The prefix under which an archive holds a store, or nil. One made by zipping a folder has a prefix.
---@param file table
---@return string?
function M.root_in_archive(file)
  local root
  for _, name in ipairs(select(2, file:archive())) do
    local prefix, last = name:match("^(.-)([^/]*)$")
    root = METADATA[last] and #prefix < #(root or name) and prefix or root
  end
  return root
end

local Keys = {}
Keys.__index = Keys

--- What core.fetch and core.read_chunks take for a key; nil if it is known to be missing.
---@param key string
---@return any
function Keys:locate(key)
  if self.prefix then
    return (self.file:member(self.prefix .. key))
  elseif self.file.path then
    return self.file.path .. "/" .. key
  end
  local base, query = require("tshell.io.url").to_request(self.file.location):match("^([^?]*)(.*)$")
  return ("%s/%s%s"):format(
    base:gsub("/+$", ""),
    key:gsub("[^%w/._~-]", function(byte)
      return ("%%%02X"):format(byte:byte())
    end),
    query
  )
end

---@param key string
---@param offset? integer
---@param size? integer
---@return string?
function Keys:get(key, offset, size)
  local place = self:locate(key)
  return place and core.fetch(place, offset, size)
end

local function names_in_archive(self, folder)
  local found, start = {}, self.prefix .. folder
  for _, name in ipairs(select(2, self.file:archive())) do
    found[name:sub(1, #start) == start and name:match("^([^/]+)/", #start + 1) or ""] = true
  end
  found[""] = nil
  return text.sorted_keys(found)
end

-- Many servers list a folder as a page of links.
local function names_on_page(self, folder)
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

--- The names directly under a prefix, which is "" or ends in a slash, that may be members.
---@param folder string
---@return string[]
function Keys:list(folder)
  local names = self.prefix and names_in_archive(self, folder)
    or self.file.path and core.list_folder(self.file.path .. "/" .. folder)
    or names_on_page(self, folder)
  table.sort(names)
  return names
end

---@param file table
---@return table
function M.new(file)
  local zipped = file.bytes
    or file.held.archive
    or file.path and core.file_kind(file.path) ~= "folder"
    or not file.path and file.name:find("%.zip$")
  local prefix = zipped and (M.root_in_archive(file) or refuse("the archive holds no Zarr store"))
  return setmetatable({ file = file, prefix = prefix, is_remote = not prefix and not file.path }, Keys)
end

return M
