-- Attributes inside JSON, with their dtypes beside them: those of a scale and a fill value decide what is decoded.
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local json = require("tshell.base.json")

local M = {}

--- The attributes for json.encode, and the dtypes that it would lose; each nil if there are none.
---@param attrs table
---@param path string
---@return table?
---@return table?
function M.pack(attrs, path)
  local values, dtypes = {}, {}
  for _, name in ipairs(attributes.readable_names(attrs, path)) do
    local typed = attributes.typed(attrs, name)
    values[name] = typed
    if core.is_tensor(typed) and typed.dtype ~= "string" then
      dtypes[name] = typed.dtype
    elseif math.type(typed) == "float" and typed - typed ~= 0 then
      dtypes[name] = "float64"
    end
  end
  return next(values) and values, next(dtypes) and dtypes
end

-- Numbers that JSON lacks are strings there, and those past int64 are tensors here.
local function as_words(value)
  if not json.is_list(value) then
    return type(value) == "string" and value or json.encode(value)
  end
  local words = {}
  for i, item in ipairs(value) do
    words[i] = as_words(item)
  end
  return words
end

--- The reverse. A list of numbers or of strings is a tensor, as in other formats.
---@param values any
---@param dtypes? any
---@return table
function M.unpack(values, dtypes)
  local attrs = {}
  for name, value in pairs(json.is_object(values) and values or {}) do
    if json.is_object(dtypes) and type(dtypes[name]) == "string" then
      attributes.store(attrs, name, core.cast(core.tensor(as_words(value), "string", "cpu"), dtypes[name]))
    elseif json.is_list(value) then
      local done, x = core.try(require("tshell.dataset.build").as_tensor, value, name)
      attrs[name] = done and x or value
    elseif not rawequal(value, json.null) then
      attrs[name] = value
    end
  end
  return attrs
end

return M
