-- A named array. Nothing is read until it is indexed.
--
-- It is made from a spec: `name`, `path`, `dims` (a list), `attrs`, `encoding`, and a lazy `array`.
-- Records have `fields` and `field(name)`, a spec; ragged rows have `rows(slab)`; what cannot be read
-- has a `note`. Those arrays have only a shape. One that was computed has its own `coords` and
-- `companions`, and the `files` that it comes from.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local fixed = require("tshell.base.fixed")
local names = require("tshell.tensor.names")
local registry = require("tshell.base.registry")
local text = require("tshell.base.text")

local M = {}

-- The key of a variable's spec, its dataset, and the method that it hides, if any.
local PRIVATE = {}

local Variable = { __name = "variable", counts_from_zero = true }

---@class Variable
local methods = {}

local fields = {}

local function this(v)
  return text.own(v, Variable, PRIVATE)
end

local function labelled()
  return registry.get("labelled computing")
end

---@param spec table
---@param reason string
function M.fail(spec, reason, ...)
  text.fail("%s%s: %s", spec.source and spec.source.name .. ": " or "", text.printable(spec.path), reason:format(...))
end

--- Calls a function, and names the variable and its file in any error.
---@param spec table
---@param action function
---@return any
function M.call(spec, action, ...)
  if spec.source then
    return spec.source:call(spec.path, action, ...)
  end
  return action(...)
end

local function lua_value(x)
  if x.ndim == 0 then
    return core.totable(x)
  end
  return x
end

local function with_rows(numbers, rows)
  if type(numbers) ~= "table" then
    return rows[numbers]
  end
  for i, number in ipairs(numbers) do
    numbers[i] = with_rows(number, rows)
  end
  return numbers
end

-- Rows are numbered as they are read, and their numbers are what is indexed.
local function read_ragged(spec, key)
  local rows = {}
  local function read(slab)
    local values, lengths = spec.rows(slab)
    local first, at = #rows + 1, 0
    for _, length in ipairs(core.flatten(lengths):totable()) do
      rows[#rows + 1], at = values[{ ("%d:%d"):format(at, at + length) }], at + length
    end
    return core.reshape(require("tshell").arange(first, #rows + 1, { device = "cpu" }), slab.count)
  end
  return with_rows(
    core.totable(array.index({ shape = spec.array.shape, dtype = "int64", read = read }, key or "...")),
    rows
  )
end

local function read_array(a, key)
  if key == nil then
    return array.whole(a)
  end
  return array.index(a, key)
end

-- Spans of time are measures, which may round. Other large integers may be names.
local function read_exactly(spec, key)
  local x = read_array(spec.array, key)
  if not spec.array.integers or require("tshell.dataset.durations").seconds(spec) then
    return x
  end
  local exact = require("tshell.dataset.cf.integers").exact(x, function()
    return read_array(spec.array.integers, key)
  end)
  return exact
    or M.fail(spec, "no dtype holds both its missing values and its integers of over 2^53: open it with decode = false")
end

local function read(spec, key)
  local _ <close> = core.on_host()
  if spec.fields then
    local record = {}
    for _, name in ipairs(spec.fields) do
      record[name] = read(spec.field(name), key)
    end
    return record
  elseif spec.rows then
    return read_ragged(spec, key)
  elseif spec.note then
    M.fail(spec, "cannot read %s", spec.note)
  end
  local x = read_exactly(spec, key)
  if spec.attrs.units then
    require("tshell.dataset.plain_spans").note(spec, x)
  end
  if key == nil then
    return x
  end
  return lua_value(x)
end

--- Reads the whole variable into a tensor. To read just a part, index the variable. HDF5's records give a table of
--- their fields, and rows of varying length a list of tensors.
---@return Tensor
---@usage v:read().shape --> (4, 2)
function methods:read()
  return read(this(self).spec)
end

-- These can be assigned to, so they are not kept with the others.
local OF_SPEC = { name = true, path = true, attrs = true, encoding = true }

function fields.shape(_, own)
  return core.tuple(array.copy(own.spec.array.shape))
end

function fields.dims(_, own)
  return core.tuple(array.copy(own.spec.dims))
end

function fields.coords(_, own)
  local coords = {}
  for name, spec in pairs(not own.dataset and own.spec.coords or {}) do
    local around = { coords = own.spec.coords, companions = own.spec.companions }
    coords[name] = M.lies_along(spec, own.spec) and M.new(M.derive(spec, around)) or nil
  end
  local offered = own.dataset and getmetatable(own.dataset).__coordinates_for(own.dataset, own.spec)
  for name, coordinate in pairs(offered or {}) do
    coords[name] = M.lies_along(this(coordinate).spec, own.spec) and coordinate or nil
  end
  return fixed.new(coords, "coords", "use :assign_coords")
end

function fields.dt(v)
  return labelled().date_parts(v)
end

function fields.ndim(v)
  return #v.shape
end

function fields.size(_, own)
  return array.size(own.spec.array.shape)
end

function fields.nbytes(v, own)
  return own.spec.array.dtype and v.size * array.width(v.dtype)
end

function fields.dtype(_, own)
  if own.spec.fields then
    return "record"
  end
  return own.spec.rows and "ragged" or own.spec.array.dtype
end

function fields.calendar(_, own)
  return own.spec.array.calendar
end

function fields.fields(_, own)
  return own.spec.fields and array.copy(own.spec.fields)
end

function fields.enum(_, own)
  return own.spec.encoding.enum
end

local function is_name(key)
  return type(key) == "string" and key:find("^[%a_][%w_]*$") and key ~= "None" and key ~= "newaxis"
end

-- A field of records wins over a method, and "/name" reaches one that a property hides.
local function field_named(own, key)
  local name = type(key) == "string" and not (OF_SPEC[key] or fields[key] or methods[key]) and key:gsub("^/", "")
  for _, field in ipairs(name and own.spec.fields or {}) do
    if field == name then
      return M.new(own.spec.field(name), own.dataset)
    end
  end
end

-- Without describing all of a dataset's members, unless one has that name.
local function is_coordinate(own, name)
  local is_member
  if own.dataset then
    is_member = own.dataset:has(name)
  else
    is_member = (own.spec.coords or {})[name] ~= nil
  end
  return is_member and fields.coords(nil, own)[name] ~= nil
end

local function refuse_field(v, key)
  local known = {}
  for _, set in ipairs({ v.coords, OF_SPEC, fields, methods, labelled().methods }) do
    local keys = text.sorted_keys(set)
    table.move(keys, 1, #keys, #known + 1, known)
  end
  local hint = require("tshell.base.habits").hint("variable", key, this(v).spec.fields or known)
  text.fail("a variable has no field '%s'%s", key, hint)
end

function Variable.__index(v, key)
  local own = this(v)
  if OF_SPEC[key] then
    return own.spec[key]
  end
  local field = own.spec.fields and field_named(own, key)
  if field then
    return field
  end
  local selected = type(key) == "table" and own.spec.array.dtype and labelled().subscript(v, own.spec.dims, key)
  if selected then
    return selected
  elseif not is_name(key) then
    return read(own.spec, key == nil and text.fail("a variable cannot be indexed by nil") or key)
  elseif fields[key] then
    own.known[key] = own.known[key] or fields[key](v, own)
    return fixed.checked(own.known[key])
  end
  local method = methods[key] or labelled().methods[key]
  if method and not methods[key] and is_coordinate(own, key) then -- it can be called as that method too
    local coordinate = this(v.coords[key])
    return M.new(coordinate.spec, coordinate.dataset, method)
  end
  return method
    or v.coords[key]
    or names.resolve("ts." .. key)
    or refuse_field(v, key)
end

local ADVICE = { name = "use :rename", dims = "use :rename", coords = "use :assign_coords", dtype = "use :astype" }

function Variable.__newindex(v, key, value)
  local own = this(v)
  if key == "attrs" or key == "encoding" then
    if value ~= nil and not require("tshell.base.kinds").is_plain(value) then
      M.fail(own.spec, "its %s must be a table, not %s", key, core.type_phrase(value))
    end
    own.spec = setmetatable({ [key] = value or {} }, { __index = own.spec })
  elseif key == "name" and not own.dataset and type(value) == "string" and value ~= "" then
    own.spec = setmetatable({ name = value, path = "/" .. value }, { __index = own.spec })
  elseif ADVICE[key] then
    M.fail(own.spec, "its %s cannot be changed: %s", key, ADVICE[key])
  else
    M.fail(own.spec, "a variable cannot be changed: change what :read() gives, and use ts.save")
  end
end

function Variable.__tensor(v)
  local spec = this(v).spec
  if spec.fields or spec.rows then
    M.fail(
      spec,
      "it has %s, and is no one tensor",
      spec.rows and "ragged rows" or "the fields " .. table.concat(spec.fields, ", ")
    )
  end
  return read(spec)
end

-- For JSON: the stored integers, and where they are missing, if the values were made from such.
function Variable.__integers(v)
  local values = this(v).spec.array
  if values.integers and v.ndim > 0 and v.size > 0 then
    return require("tshell.dataset.cf.integers").peek(values, array.slab(values.shape))
  end
end

function Variable.__len(v)
  return v.ndim > 0 and v.shape[0] or text.fail("a variable of rank 0 has no length")
end

function Variable.__call(v, ...)
  return (this(v).hidden_method or text.fail("the variable %s cannot be called", v.path))(...)
end

function Variable.__tostring(v)
  return registry.get("datasets as text").variable(v)
end

--- Gives variables or datasets their operators, and makes functions of `ts` lazy for them.
---@param class table
function M.make_labelled(class)
  for event in ("add sub mul div idiv mod pow unm band bor bxor bnot"):gmatch("%S+") do
    class["__" .. event] = core.tensor_metatable["__" .. event]
  end
  function class.__labelled(name)
    return labelled().lazy_form(name)
  end
  function class.__lt()
    text.fail("< and > give one answer: use :less, :greater and their kin")
  end
  class.__le = class.__lt
end

M.make_labelled(Variable)

--- The sources that its values come from.
---@param spec table
---@return table[]
function M.files(spec)
  return spec.files or { spec.source or nil }
end

--- The same for all in a list. Such a list may also have the set `loaded`: see destination.lua.
---@param specs table[]
---@return table[]
function M.files_of_all(specs)
  local files, seen = {}, {}
  for _, spec in ipairs(specs) do
    for trace in pairs(M.files(spec).loaded or {}) do
      files.loaded = files.loaded or {}
      files.loaded[trace] = true
    end
    for _, file in ipairs(M.files(spec)) do
      if not seen[file] then
        seen[file] = true
        table.insert(files, file)
      end
    end
  end
  return files
end

---@param spec table
---@param dataset? table
---@param hidden_method? function
---@return table
function M.new(spec, dataset, hidden_method)
  local own = { spec = spec, dataset = dataset, hidden_method = hidden_method, known = {} }
  return setmetatable({ [PRIVATE] = own }, Variable)
end

---@param value any
---@return boolean
function M.is_variable(value)
  return getmetatable(value) == Variable
end

--- The dataset that it is a member of, unless it was computed.
---@param v table
---@return table?
function M.dataset_of(v)
  return this(v).dataset
end

--- With the attributes and the encoding that the variable has now.
---@param v table
---@return table
function M.spec(v)
  return this(v).spec
end

--- A spec like another, with its own attributes and encoding.
---@param spec table
---@param changes table
---@return table
function M.derive(spec, changes)
  local attributes = require("tshell.dataset.attributes")
  changes.attrs, changes.encoding =
    changes.attrs or attributes.copy(spec.attrs), changes.encoding or attributes.copy(spec.encoding)
  return setmetatable(changes, { __index = spec })
end

--- The shape of its chunks as a list, or nil.
---@param spec table
---@return integer[]?
function M.chunks(spec)
  local chunks = spec.encoding.chunks
  return chunks and #chunks == #spec.dims and (getmetatable(chunks) and chunks:totable() or chunks) or nil
end

--- The axis, from 1, that has that name.
---@param spec table
---@param dim string
---@return integer?
function M.axis_of(spec, dim)
  for axis, name in ipairs(spec.dims) do
    if name == dim then
      return axis
    end
  end
end

--- Whether an axis, from 1, has a name of its own.
---@param spec table
---@param axis integer
---@return boolean
function M.is_named(spec, axis)
  return spec.dims[axis] ~= "dim_" .. axis - 1
end

--- Whether it is the coordinate of the dimension that it is named after.
---@param spec table
---@return boolean
function M.is_index(spec)
  return #spec.dims == 1 and spec.dims[1] == spec.name
end

--- Whether all the dimensions of a coordinate are among those of another variable.
---@param coordinate table
---@param spec table
---@return boolean
function M.lies_along(coordinate, spec)
  for axis, dim in ipairs(coordinate.dims) do
    if spec.array.shape[M.axis_of(spec, dim)] ~= coordinate.array.shape[axis] then
      return false
    end
  end
  return true
end

return M
