-- Which folders are Zarr stores, which store a group is part of, and whether one may be replaced.
--
-- A folder may also be a prefix in a bucket. There each look costs a request, so the store that a group is part of
-- is known by its name, which ends in .zarr.
local core = require("tshell.core")
local json = require("tshell.base.json")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local url = require("tshell.base.url")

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

-- For zarr.json, .zarray and .zgroup: the path, or in a bucket the contents; or false.
local function documents_in(folder)
  if url.is_bucket(folder) then
    local store <close> = core.store_open(folder, true)
    local task <close> = core.store_get_many(store, { { "zarr.json" }, { ".zarray" }, { ".zgroup" } })
    return table.unpack(core.store_gotten(task))
  end
  local found = {}
  for i, name in ipairs({ "/zarr.json", "/.zarray", "/.zgroup" }) do
    found[i] = core.file_kind(folder .. name) == "file" and folder .. name
  end
  return table.unpack(found)
end

local function parsed(folder, document)
  if not document then
    return nil
  end
  local is_json, value = core.try(url.is_bucket(folder) and json.decode or json.read, document)
  return is_json and json.is_object(value) and value or nil
end

-- "group" or "array", and the version; or nil.
local function node_kind(folder)
  local newer, older_array, older_group = documents_in(folder)
  local document = parsed(folder, newer)
  if document and document.zarr_format == 3 then
    return document.node_type == "array" and "array" or "group", 3
  elseif older_array then
    return "array", 2
  elseif older_group then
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

local function top_in_bucket(path)
  local bare = path:gsub("/+$", "")
  local top, key = bare:match("^(.-://[^/]*/.-%.zarr)/(.+)")
  if top then
    return top, key .. "/"
  end
  return bare, ""
end

local function enclosing_in_bucket(path)
  local top, prefix = top_in_bucket(path)
  local parent = path:match("^(.-://[^/]*.*)/[^/]+$")
  local kind, version
  if parent and (prefix ~= "" or not path:find("%.zarr$")) then
    kind, version = node_kind(parent)
  end
  if prefix ~= "" and kind ~= "group" then
    refuse("the group above it must exist")
  elseif prefix ~= "" then
    return top, prefix:sub(1, -2), version
  elseif kind == "group" then
    refuse("in a bucket, a group can be saved by itself only in a store whose name ends in .zarr")
  end
end

--- The outermost of the groups that a path lies in, the path's key there, and their version; or nil.
---@param path string
---@return string?
---@return string?
---@return integer?
function M.enclosing(path)
  if url.is_bucket(path) then
    return enclosing_in_bucket(path)
  end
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
  if url.is_bucket(path) then
    return top_in_bucket(path)
  end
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
  local newer, older = documents_in(folder)
  local meta = parsed(folder, newer) or parsed(folder, older)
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

-- The same in a bucket, from the list of all its keys.
local function find_foreign_key(store, keys)
  local has, tests = require("tshell.dataset.node").name_set(keys, "a listing"), {}
  local function chunk_test_at(prefix)
    if tests[prefix] == nil then
      local is_node = has[prefix .. "zarr.json"] or has[prefix .. ".zarray"]
      local folder = store .. "/" .. prefix
      tests[prefix] = is_node and node_kind(folder) == "array" and chunk_test(folder) or false
    end
    return tests[prefix]
  end
  for _, key in ipairs(keys) do
    local is_ours = DOCUMENTS[key:match("[^/]*$")]
    for past in ("/" .. key):gmatch("()/") do
      local is_chunk = not is_ours and chunk_test_at(key:sub(1, past - 1))
      is_ours = is_ours or is_chunk and is_chunk(key:sub(past))
    end
    if not is_ours then
      return key
    end
  end
end

-- What is in a folder but for the writers' own files; in a bucket, at any depth.
local function contents_of(path)
  local all, names = {}, {}
  if url.is_bucket(path) then
    all = core.bucket_list(path .. "/", true)
  elseif core.file_kind(path) == "folder" then
    all = core.list_folder(path)
  end
  for _, name in ipairs(all) do
    if not ("/" .. name):find("/%.tshell%-") and name:find("[^/]$") then
      table.insert(names, name)
    end
  end
  return names
end

--- Raises unless replacing what is at a path would delete nothing but a store.
---@param path string
function M.require_replaceable(path)
  local names = contents_of(path)
  if #names == 0 then
    return
  end
  local kind = node_kind(path)
  if not kind then
    refuse("that folder is not a Zarr store, and is left as it is")
  elseif kind == "array" and M.enclosing(path) then
    refuse("that is an array of a store, and is not replaced by a group")
  end
  local foreign
  if url.is_bucket(path) then
    foreign = find_foreign_key(path, names)
  else
    foreign = find_foreign(path, "")
  end
  if foreign then
    refuse("the store holds %s, which is no part of it, and is left as it is: move that first", text.printable(foreign))
  end
end

return M
