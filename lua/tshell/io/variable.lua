-- An array in a file. Nothing is read until it is indexed.
local attributes = require("tshell.io.attributes")
local core = require("tshell.core")
local names = require("tshell.names")
local text = require("tshell.text")

local M = {}

-- The key of a variable's file, its entry, and the method that it hides, if any.
local PRIVATE = {}

---@class Variable
local methods = {}

local fields = {}

local function this(v)
  return type(v) == "table" and rawget(v, PRIVATE)
    or text.fail("expected a variable, not %s: methods are called with a colon", core.type_phrase(v))
end

local CF_ATTRIBUTES = { "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned" }

-- Packed numbers look like data, so they are not handed over without a word.
local function warn_if_encoded(v, own)
  if own.warned or own.file.raw then
    return
  end
  own.warned = true
  for _, name in ipairs(CF_ATTRIBUTES) do
    local value = v.attrs[name]
    if value ~= nil and value == value then
      local message = "%s: %s is read as stored, without applying its %s; {decode = false} asks for that"
      return core.notice(message:format(own.file.path, text.printable(v.path), name))
    end
  end
end

local function read(v, ...)
  local own = this(v)
  if not v.dtype then
    own.file:fail(v.path, "cannot read " .. own.entry.note)
  end
  warn_if_encoded(v, own)
  return own.file:call(core.store_read, v.path, ...)
end

--- Reads the whole array. Indexing a variable reads just a part.
---@return Tensor
function methods:read()
  return read(self)
end

function fields.attrs(v, own)
  return own.entry.kind == "array" and attributes.read(own.file, v.path) or {}
end

function fields.dims(v, own)
  local dims = own.entry.kind == "array" and own.file:call(core.store_axis_names, v.path) or {}
  for axis = 1, v.ndim do
    dims[axis] = dims[axis] ~= "" and dims[axis] or "dim_" .. axis - 1
  end
  return core.tuple(dims)
end

function fields.encoding(v, own)
  return { dtype = v.dtype, chunks = #own.entry.chunks > 0 and own.entry.chunks or nil }
end

function fields.ndim(v)
  return #v.shape
end

function fields.size(v)
  local size = 1
  for _, length in pairs(v.shape) do
    size = size * length
  end
  return size
end

function fields.nbytes(v)
  return v.dtype and v.size * select(2, core.dtype_info(v.dtype))
end

function fields.dtype()
  return nil -- of a member that cannot be read; the others have theirs
end

local Variable = { __name = "variable", __tensor = methods.read, counts_from_zero = true }

local function is_name(key)
  return type(key) == "string" and key:find("^[%a_][%w_]*$") and key ~= "None" and key ~= "newaxis"
end

function Variable.__index(v, key)
  if not is_name(key) then
    return read(v, key)
  elseif fields[key] then
    rawset(v, key, fields[key](v, this(v)))
    return rawget(v, key)
  end
  return methods[key] or names.resolve("ts." .. key) or text.fail(
    "a variable has no field '%s'%s", key, text.hint(key, { "read", "shape", "dims", "dtype", "attrs" })
  )
end

function Variable.__newindex(v)
  this(v).file:fail(v.path, "a variable cannot be changed: change what :read() gives, and use ts.save")
end

function Variable.__len(v)
  return v.ndim > 0 and v.shape[0] or text.fail("a variable of rank 0 has no length")
end

function Variable.__call(v, ...)
  return (this(v).hidden_method or text.fail("the variable %s cannot be called", v.path))(...)
end

function Variable.__tostring(v)
  return require("tshell.format.dataset").variable(v)
end

-- Arithmetic reads the whole array, as any function of tensors does.
for _, event in ipairs({ "__add", "__sub", "__mul", "__div", "__idiv", "__mod", "__pow", "__unm" }) do
  Variable[event] = core.tensor_metatable[event]
end

---@param file table
---@param path string
---@param name string
---@param entry table from core.store_describe
---@param hidden_method? function
---@return table
function M.new(file, path, name, entry, hidden_method)
  return setmetatable({
    [PRIVATE] = { file = file, entry = entry, hidden_method = hidden_method },
    name = name,
    path = path,
    shape = entry.shape,
    dtype = entry.dtype,
  }, Variable)
end

---@param value any
---@return boolean
function M.is_variable(value)
  return getmetatable(value) == Variable
end

--- The entry that the file has for it, and the file.
---@param v table
---@return table
---@return table
function M.origin(v)
  return this(v).entry, this(v).file
end

return M
