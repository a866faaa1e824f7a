-- The attributes of a group or a variable, as a plain table.
local core = require("tshell.core")

local M = {}

-- How HDF5's dimension scales and netCDF keep their books.
local HIDDEN = {
  DIMENSION_LIST = true, REFERENCE_LIST = true, _NCProperties = true, _nc3_strict = true,
  _Netcdf4Coordinates = true, _Netcdf4Dimid = true,
}

local Unreadable = { __name = "value of an unsupported type" }

function Unreadable:__tostring()
  return ("<%s>"):format(self.reason)
end

-- For each table of attributes, the tensors that were stored, which know their dtypes.
local stored = setmetatable({}, { __mode = "k" })

local function plain(x)
  return x.size == 1 and core.totable(core.reshape(x, {})) or x
end

--- An attribute of one element is a Lua value.
---@param file table
---@param path string
---@return table
function M.read(file, path)
  local attrs, tensors = {}, {}
  for _, name in ipairs(file:call(core.store_attribute_names, path)) do
    if not HIDDEN[name] then
      local x, reason = file:try(core.store_attribute, path, name)
      attrs[name], tensors[name] = setmetatable({ reason = reason }, Unreadable), x
      if x then
        attrs[name] = plain(x)
      end
    end
  end
  if attrs.CLASS == "DIMENSION_SCALE" then
    attrs.CLASS, attrs.NAME = nil, nil
  end
  stored[attrs] = tensors
  return attrs
end

--- What to write for an attribute: the stored tensor, if the value has not been changed.
---@param attrs table
---@param name string
---@return any
function M.to_write(attrs, name)
  local value, x = attrs[name], stored[attrs] and stored[attrs][name]
  if x and (plain(x) == value or value ~= value and plain(x) ~= plain(x)) then
    return x
  end
  return value
end

return M
