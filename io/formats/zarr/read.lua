-- Zarr, of version 2 or 3: its tree of groups and arrays, and xarray's conventions for it.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local chunks = require("tshell.formats.zarr.chunks")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local json = require("tshell.base.json")
local metadata = require("tshell.formats.zarr.metadata")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local MOST_COMPARED = 64 << 10

local DOCUMENTS = { [2] = { ".zarray", ".zattrs" }, [3] = { "zarr.json" } }

-- Of a document on a server, the start is kept, to tell later whether it is still the same.
local function parse(store, key)
  local source = store.fetched[key]
  store.fetched[key] = nil
  if source == nil then
    source = store.keys:get(key)
  end
  if source and store.keys.is_remote then
    store.starts[key] = source:sub(1, MOST_COMPARED)
  end
  local document = source and json.decode(source, key)
  if source and not json.is_object(document) then
    refuse("%s is damaged", key)
  end
  return document or nil
end

-- Documents that are about to be parsed come side by side.
local function fetch_ahead(store, keys)
  local wanted = {}
  for i, key in ipairs(keys) do
    wanted[i] = { key }
  end
  for i, source in ipairs(store.keys:get_many(wanted)) do
    store.fetched[keys[i]] = source
  end
end

-- A server tells nothing of a store as a whole. So after chunks have come, their metadata must still be there. Gives
-- the key and the start of each such document.
local function witnesses_of(store, prefix)
  local keys = { prefix .. "zarr.json", prefix .. ".zarray", prefix .. ".zattrs" }
  if store.trusts_copies then
    keys = { "zarr.json", ".zmetadata" }
  end
  local witnesses = {}
  for _, key in ipairs(keys) do
    if store.starts[key] then
      table.insert(witnesses, { key, store.starts[key] })
    end
  end
  return witnesses
end

local function require_same_metadata(store, prefix)
  local witnesses, wanted = witnesses_of(store, prefix), {}
  for i, witness in ipairs(witnesses) do
    wanted[i] = { witness[1], 0, #witness[2] }
  end
  for i, start in ipairs(#wanted > 0 and store.keys:get_many(wanted) or {}) do
    if start ~= witnesses[i][2] then
      core.fail_changed("store")
    end
  end
end

-- The consolidated copy may be stale, so where the real one costs no request, that comes first.
local function document(store, key)
  local copied = store.consolidated and store.consolidated[key]
  if store.trusts_copies then
    return json.is_object(copied) and copied or nil
  end
  return parse(store, key) or json.is_object(copied) and copied or nil
end

-- The metadata under a prefix, whether it is an array's, and the attributes; or nil.
local function describe(store, prefix)
  local meta = document(store, prefix .. (store.version == 3 and "zarr.json" or ".zarray"))
  local is_array = meta and (store.version == 2 or meta.node_type == "array")
  meta = meta or store.version == 2 and document(store, prefix .. ".zgroup")
  local unknown = meta and store.version == 3 and not is_array and metadata.unknown_feature(meta)
  if unknown then
    refuse("cannot read %s", unknown)
  end
  local attrs = meta
    and (store.version == 3 and meta.attributes or store.version == 2 and document(store, prefix .. ".zattrs"))
  return meta, is_array, json.is_object(attrs) and attrs or {}
end

local function plain_attributes(given)
  local attrs = require("tshell.formats.json.attributes").unpack(given)
  for name in pairs(attrs) do
    if name:lower():find("^_nczarr") then
      attrs[name] = nil
    end
  end
  return attrs
end

local SPAN_UNITS = {
  D = "days",
  h = "hours",
  m = "minutes",
  s = "seconds",
  ms = "milliseconds",
  us = "microseconds",
  ns = "nanoseconds",
}

-- In version 2, xarray keeps _FillValue only as the fill value. But 0 is also what Zarr has there unasked, so it
-- marks missing values only where they are packed.
local function fill_attribute(meta, layout, attrs, has_dims)
  local dtype = layout.type.dtype or ""
  if meta.zarr_format == 3 then
    if type(attrs._FillValue) == "string" and dtype:find("float") then
      local bytes = require("tshell.base.base64").decode(attrs._FillValue)
      attrs._FillValue = #bytes == 8 and #attrs._FillValue == 12 and string.unpack("<d", bytes) or attrs._FillValue
    end
    return
  end
  local is_packed = attrs.scale_factor or attrs.add_offset
  local marks_missing = layout.fill:find("[^\0]") or is_packed and meta.fill_value == 0
  if has_dims and attrs._FillValue == nil and dtype:find("t%d+$") and marks_missing then
    attributes.store(attrs, "_FillValue", elements.decode(core.from_string(layout.fill), layout.type))
  end
end

local function encoding_of(layout)
  local encoding = { chunks = #layout.chunk > 0 and core.tuple(array.copy(layout.chunk)) or nil, compression = false }
  encoding.shards = layout.shard and core.tuple(array.copy(layout.shard.shape))
  for _, codec in ipairs(layout.codecs) do
    if codec.compresses then
      encoding.compression = codec.name
      encoding.complevel = codec.level > 0 and codec.level <= 9 and codec.level or nil
    end
  end
  return encoding
end

local function array_node(store, prefix, meta, given)
  local layout, attrs = metadata.layout(meta), plain_attributes(given)
  local names, dims = meta.dimension_names or given._ARRAY_DIMENSIONS, {}
  for axis = 1, #layout.shape do
    dims[axis] = json.is_list(names) and type(names[axis]) == "string" and names[axis] or ""
  end
  local characters = layout.type.dtype == "string" and layout.type.width == 1
  local function read(slab)
    if not layout.counted then
      return chunks.read_stored(store.keys, prefix, layout, slab, witnesses_of(store, prefix))
    end
    local x = chunks.read_strings(store.keys, prefix, layout, slab)
    require_same_metadata(store, prefix)
    return x
  end
  local node = elements.node(characters and elements.parse("|u1") or layout.type, layout.shape, read)
  node.read = layout.counted and read or node.read
  node.note = layout.note or node.note
  node.encoding = encoding_of(layout)
  node.characters = characters
  attrs._ARRAY_DIMENSIONS, attrs.units = nil, attrs.units or SPAN_UNITS[layout.span_unit] or layout.span_unit
  fill_attribute(meta, layout, attrs, json.is_list(names))
  function node.dims()
    return array.copy(dims)
  end
  function node.attrs()
    return attrs
  end
  return node
end

local function candidates(store, prefix)
  if not store.trusts_copies then
    return store.keys:list(prefix)
  end
  local found = {}
  for key in pairs(store.consolidated) do
    found[key:sub(1, #prefix) == prefix and key:match("^([^/]+)/[^/]+$", #prefix + 1) or ""] = true
  end
  found[""] = nil
  return text.sorted_keys(found)
end

-- Any name may be asked for, and a folder's time cannot tell whether one that it lacks was ever there.
local function may_have(store, prefix, name)
  local copies = store.consolidated or {}
  local is_copied = copies[prefix .. name .. "/zarr.json"] or copies[prefix .. name .. "/.zarray"]
  return is_copied or store.keys:may_have(prefix, name)
end

-- The keys that describe those members of a group that are not `known` yet.
local function documents_of(store, prefix, names, known)
  local keys = {}
  for _, name in ipairs(names) do
    for _, last in ipairs(known[name] == nil and DOCUMENTS[store.version] or {}) do
      table.insert(keys, ("%s%s/%s"):format(prefix, name, last))
    end
  end
  return keys
end

local function group_node(store, prefix, given)
  local node, members = {}, {}
  function node.member(name)
    local is_name = not name:find("/") and name ~= "." and name ~= ".."
    if members[name] == nil and is_name and may_have(store, prefix, name) then
      local meta, is_array, attrs = describe(store, prefix .. name .. "/")
      if not meta then
        members[name] = false
      elseif is_array then
        members[name] = array_node(store, prefix .. name .. "/", meta, attrs)
      else
        members[name] = group_node(store, prefix .. name .. "/", attrs)
      end
    end
    return members[name] or nil
  end
  function node.names()
    local names, possible = {}, candidates(store, prefix)
    if store.keys.is_remote and not store.trusts_copies then
      fetch_ahead(store, documents_of(store, prefix, possible, members))
    end
    for _, name in ipairs(possible) do
      local sound, found = core.try(node.member, name)
      names[#names + 1] = (found or not sound) and name or nil
    end
    return names
  end
  function node.attrs()
    return plain_attributes(given)
  end
  return node
end

-- Its `keys`, its `version`, and any `consolidated` metadata by key.
local function open_store(file)
  local store = { keys = require("tshell.formats.zarr.keys").new(file), starts = {}, fetched = {} }
  local root = parse(store, "zarr.json")
  store.version = root and 3 or 2
  local summary = root and root.consolidated_metadata or not root and parse(store, ".zmetadata")
  local copies = json.is_object(summary) and summary.metadata
  if json.is_object(copies) then
    store.consolidated = root and { ["zarr.json"] = root } or copies
    for path, meta in pairs(root and copies or {}) do
      store.consolidated[path .. "/zarr.json"] = meta
    end
    -- A writer reads each array's own metadata, as it would in a folder.
    store.trusts_copies = store.keys.is_remote and not file.has_turn
  end
  return store
end

local function has_objects(file)
  local is_listed, names = core.try(core.bucket_list, file:address():gsub("/+$", "") .. "/")
  return is_listed and #names > 0
end

-- Asking for the metadata as a file gives the server's own reason, such as a 403.
local function refuse_as_no_store(file)
  if file.path then
    refuse("that is a folder, and not a Zarr store")
  elseif file.is_in_bucket and has_objects(file) then
    refuse("that is a folder, and not a Zarr store: name its files by a glob")
  elseif file.is_remote then
    local address = file:address()
    local past = not file.is_in_bucket and address:find("?", 1, true) or #address + 1
    local folder = address:sub(1, past - 1):gsub("/+$", "")
    core.close(core.blob_open(folder .. "/zarr.json" .. address:sub(past)))
  end
  refuse("that is no Zarr store")
end

--- A lone array is a dataset with the one variable `__values__`.
---@param file table
---@return table
---@return string
function M.open(file)
  local store = open_store(file)
  local meta, is_array, attrs = describe(store, "")
  if store.keys.has_settled and store.keys:has_settled() then
    return M.open(file)
  elseif not meta then
    refuse_as_no_store(file)
  end
  if store.keys.is_remote then
    function file.require_current()
      require_same_metadata(store, "")
    end
  end
  if store.keys.is_folder and not is_array then
    store.keys:list("") -- now, since any writer's turn changes the folder's time
  end
  local description = ("Zarr %d store"):format(store.version)
  if is_array then
    local lone = { __values__ = array_node(store, "", meta, attrs) }
    return require("tshell.dataset.node").listed({ "__values__" }, lone), description
  end
  return group_node(store, "", attrs), description
end

return M
