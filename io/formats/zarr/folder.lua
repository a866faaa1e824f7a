-- Which folders are Zarr stores, which store a group is part of, and whether one may be replaced.
local core = require("tshell.core")
local json = require("tshell.base.json")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

-- NCZarr's are among them.
local DOCUMENTS = {
  ["zarr.json"] = true,
  [".zgroup"] = true,
  [".zarray"] = true,
  [".zattrs"] = true,
  [".zmetadata"] = true,
  [".nczarr"] = true,
  [".nczgroup"] = true,
  [".nczarray"] = true,
  [".nczattr"] = true,
}

local function read_document(path)
  if core.file_kind(path) ~= "file" then
    return nil
  end
  local is_json, document = core.try(json.read, path)
  return is_json and json.is_object(document) and document or nil
end

-- "group" or "array", and the version; or nil.
local function node_kind(folder)
  local document = read_document(folder .. "/zarr.json")
  if document and document.zarr_format == 3 then
    return document.node_type == "array" and "array" or "group", 3
  elseif core.file_kind(folder .. "/.zarray") == "file" then
    return "array", 2
  elseif core.file_kind(folder .. "/.zgroup") == "file" then
    return "group", 2
  end
end

--- Whether a path is a folder that holds a Zarr group or array.
---@param path string
---@return boolean
function M.is_store(path)
  return node_kind(path) ~= nil
end

---@param path string
---@return boolean
function M.is_array(path)
  return node_kind(path) == "array"
end

local function split(path)
  return path:match("^(.*)/([^/]+)$")
end

-- Absolute and without links, though its last part need not exist; or nil.
local function resolve(path)
  local real = core.real_path(path)
  if real then
    return real
  end
  local folder, name = split(path:find("/") and path or "./" .. path)
  folder = folder and core.real_path(folder .. "/")
  return folder and folder .. "/" .. name
end

--- The outermost of the groups that a path lies in, the path's key there, and their version; or nil.
---@param path string
---@return string?
---@return string?
---@return integer?
function M.enclosing(path)
  local real = resolve(path)
  local top, version
  local folder = real and split(real)
  while folder and folder ~= "" do
    local kind, found = node_kind(folder)
    if kind ~= "group" or found ~= (version or found) then
      break
    end
    top, version = folder, found
    folder = split(folder)
  end
  return top, top and real:sub(#top + 2), version
end

--- The folder that has the turn and the journal for a store, and the prefix of the store's keys there. A store of
--- another version is no part of the group that it lies in.
---@param path string
---@return string
---@return string
function M.top_of(path)
  local top, key, version = M.enclosing(path)
  if top and select(2, node_kind(path)) == version then
    return top, key .. "/"
  end
  return path, ""
end

-- What zarr-python leaves when it is killed in a write.
local function is_pythons_draft(key)
  return key:find("%." .. ("%x"):rep(32) .. "%.partial$") ~= nil
end

-- A function that tells whether a key below an array is one that a chunk of it could have.
local function chunk_test(folder)
  local meta = read_document(folder .. "/zarr.json") or read_document(folder .. "/.zarray")
  local is_sound, layout = core.try(require("tshell.formats.zarr.metadata").layout, meta or {})
  return function(key)
    local place = {}
    for digits in key:gmatch("%d+") do
      table.insert(place, digits)
    end
    if not is_sound then
      return key:find("^[c%d][%d./]*$") ~= nil
    end
    return #layout.shape == 0 and key == layout.key({}) or #place == #layout.shape and key == layout.key(place)
  end
end

-- The key of the first file below a prefix that Zarr has no use for. Inside an array, `array` has its `prefix`, and
-- `is_chunk`.
local function find_foreign(store, prefix, array)
  local folder = store .. "/" .. prefix
  if not array and node_kind(folder) == "array" then
    array = { prefix = prefix, is_chunk = chunk_test(folder) }
  end
  if prefix ~= "" and not core.is_writable(folder) then
    refuse("the store's folder %s cannot be emptied, so it is left as it is: permission denied", text.printable(prefix))
  end
  local names = core.list_folder(folder)
  table.sort(names)
  for _, name in ipairs(names) do
    local key, found = prefix .. name, nil
    local is_document = DOCUMENTS[name] and (not array or array.prefix == prefix)
    if name:find("^%.tshell%-") then
      found = nil
    elseif core.file_kind(folder .. name, true) == "folder" then
      found = find_foreign(store, key .. "/", array)
    elseif not (is_document or is_pythons_draft(key) or array and array.is_chunk(key:sub(#array.prefix + 1))) then
      found = key
    end
    if found then
      return found
    end
  end
end

--- Raises unless replacing what is at a path would delete nothing but a store.
---@param path string
function M.require_replaceable(path)
  if core.file_kind(path) ~= "folder" then
    return
  end
  local kind = node_kind(path)
  for _, name in ipairs(kind and {} or core.list_folder(path)) do
    if not name:find("^%.tshell%-") then
      refuse("that folder is not a Zarr store, and is left as it is")
    end
  end
  if kind == "array" and M.enclosing(path) then
    refuse("that is an array of a store, and is not replaced by a group")
  end
  local foreign = find_foreign(path, "")
  if foreign then
    refuse("the store holds %s, which is no part of it, and is left as it is: move that first", text.printable(foreign))
  end
end

return M
