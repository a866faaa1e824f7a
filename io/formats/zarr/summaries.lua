-- Keeping consolidated metadata true. Any group above a node may have a copy of that node's metadata, and other
-- readers trust the first copy that they find.
local core = require("tshell.core")
local json = require("tshell.base.json")

local M = {}

local Summaries = {}
Summaries.__index = Summaries

local function copies_in(document, version)
  local holder = document
  if version == 3 then
    holder = document.consolidated_metadata
  end
  return json.is_object(holder) and json.is_object(holder.metadata) and holder.metadata or nil
end

-- The copies that the group under a prefix has, by their names; or nil.
local function copies_of(self, prefix)
  local key = prefix .. (self.version == 3 and "zarr.json" or ".zmetadata")
  if self.documents[key] == nil then
    local source = core.store_get(self.store, key)
    local document = source and json.decode_to_edit(source, key)
    self.documents[key] = json.is_object(document) and copies_in(document, self.version) and document or false
  end
  return self.documents[key] and copies_in(self.documents[key], self.version) or nil
end

-- Calls visit(copies, rest) for each set of copies above a prefix. `rest` is the prefix as seen from there.
local function each_above(self, prefix, visit)
  local function descend(copies, rest)
    visit(copies, rest)
    -- In version 3, the copy of a group may have copies of its own.
    for past in rest:gmatch("()/.") do
      local group = self.version == 3 and copies[rest:sub(1, past - 1)]
      local inner = json.is_object(group) and copies_in(group, 3)
      if inner and next(inner) then
        descend(inner, rest:sub(past + 1))
      end
    end
  end
  for first in ("/" .. prefix):gmatch("()/") do
    local rest = prefix:sub(first)
    local copies = (rest ~= "" or self.version == 2) and copies_of(self, prefix:sub(1, first - 1))
    if copies then
      descend(copies, rest)
    end
  end
end

--- Replaces the copies of an array's metadata.
---@param prefix string
---@param meta table
function Summaries:update_array(prefix, meta)
  local attrs = self.version == 2 and core.store_get(self.store, prefix .. ".zattrs")
  each_above(self, prefix, function(copies, rest)
    local name = self.version == 3 and rest:sub(1, -2) or rest .. ".zarray"
    if copies[name] then
      copies[name] = meta
    end
    if copies[rest .. ".zattrs"] and attrs then
      copies[rest .. ".zattrs"] = json.decode_to_edit(attrs, ".zattrs")
    end
  end)
end

--- Replaces the copies of a group and all below it. The new ones have their names as seen from that group.
---@param prefix string
---@param new table
function Summaries:replace_group(prefix, new)
  each_above(self, prefix, function(copies, rest)
    if rest == "" then
      return
    end
    for name in pairs(copies) do
      if (name .. "/"):sub(1, #rest) == rest then
        copies[name] = nil
      end
    end
    for name, document in pairs(new) do
      copies[name == "" and rest:sub(1, -2) or rest .. name] = document
    end
  end)
  self.documents[prefix .. ".zmetadata"] = nil
end

--- Calls put(key, document) for each that may have changed, the outermost last.
---@param put function
function Summaries:write(put)
  local keys = require("tshell.base.text").sorted_keys(self.documents)
  table.sort(keys, function(a, b)
    return #a > #b or #a == #b and a < b
  end)
  for _, key in ipairs(keys) do
    if self.documents[key] then
      put(key, self.documents[key])
    end
  end
end

---@param store userdata the outermost group
---@param version integer
---@return table
function M.new(store, version)
  return setmetatable({ store = store, version = version, documents = {} }, Summaries)
end

return M
