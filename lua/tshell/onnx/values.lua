-- Lua values on their way into a model.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

-- A table is read in a dtype that loses none of its digits, and that an empty one cannot tell.
local function as_tensor(value, dtype)
  local exact = kinds.is_plain(value) and (dtype == "float64" or #value == 0)
  if core.is_tensor(value) then
    return value
  end
  return core.tensor(value, exact and dtype or nil, "cpu")
end

--- Lua values that are to replace a tensor of that dtype. They do not pass through float32, nor lose fractions.
---@param value any
---@param dtype string
---@param device? string
---@return Tensor
function M.in_dtype(value, dtype, device)
  local exact = dtype:find("int") and core.tensor(value, "float64", "cpu")
  if exact and exact:floor():not_equal(exact):ravel():any() then
    text.fail("%s holds only whole numbers", dtype)
  end
  return core.tensor(value, dtype, device)
end

local function as_map(value, port)
  local keys, values = text.sorted_keys(value), {}
  for i, key in ipairs(keys) do
    values[i] = value[key]
  end
  return core.collection("map", { as_tensor(keys, port.key_dtype), as_tensor(values, port.element.dtype) })
end

--- A list, a table or nil as the sequence, map or optional that the port declares.
---@param value any
---@param port table?
---@return any
function M.for_port(value, port)
  local kind = port and port.kind
  if kind == "optional" then
    return value == nil and core.collection("nothing", {}) or M.for_port(value, port.element)
  elseif not kinds.is_plain(value) or not kind then
    return type(value) == "table"
        and getmetatable(value)
        and require("tshell.dataset.variable").is_variable(value)
        and value:read()
      or value
  elseif kind == "map" then
    return as_map(value, port)
  elseif kind == "tensor" then
    return as_tensor(value, port.dtype)
  end
  local items = {}
  for i, item in ipairs(value) do
    items[i] = M.for_port(item, port.element)
    items[i] = type(items[i]) == "number" and core.tensor(item, port.element.dtype, "cpu") or items[i]
  end
  return core.collection("sequence", items)
end

--- What a Lua operator gave: a list of tensors is a sequence. Other lists take the dtype of `old`, if any.
---@param value any
---@param old? Tensor what it replaces
---@return any
function M.from_operator(value, old)
  if kinds.is_plain(value) and (#value == 0 or core.is_tensor(value[1])) then
    return core.collection("sequence", value)
  elseif kinds.is_plain(value) and old and not core.is_collection(old) then
    return M.in_dtype(value, old.dtype, old.device)
  end
  return value == nil and core.collection("nothing", {}) or as_tensor(value)
end

--- A value's name as a file of arrays has it, where slashes part groups.
---@param name string
---@return string
function M.plain_name(name)
  return (name:gsub("/+", "/"):gsub("^/", ""))
end

--- The arrays of a dataset by such names, not yet read. A plain table is given back.
---@param source table
---@return table
function M.members(source)
  if not require("tshell.dataset.dataset").is_dataset(source) then
    return source
  end
  local members = {}
  for path, variable in source:walk() do
    members[M.plain_name(path)] = variable
  end
  return members
end

---@param member any a variable, or what a tensor can be made of
---@param dtype? string whose digits a table must keep
---@return Tensor
function M.read(member, dtype)
  return require("tshell.dataset.variable").is_variable(member) and member:read() or as_tensor(member, dtype)
end

--- The arrays of a dataset as a model's inputs. Any other object is given back.
---@param m table
---@param source table
---@return table
function M.inputs_from(m, source)
  local members, inputs, names = M.members(source), {}, {}
  if members == source then
    return source
  end
  for _, name in ipairs(core.model_value_names(private.own(m).handle)) do
    names[M.plain_name(name)] = name
  end
  for name, member in pairs(members) do
    inputs[names[name] or name] = member:read()
  end
  return inputs
end

--- "float32 (2, 3)", "a sequence of 4"
---@param value any
---@return string
function M.describe(value)
  if core.is_tensor(value) then
    return ("%s %s"):format(value.dtype, value.shape)
  elseif kinds.is_plain(value) then
    local count = #text.sorted_keys(value)
    return (#value == count and type(value[1]) ~= "number" and "a sequence of %d" or "a map of %d"):format(count)
  end
  return value == nil and "nothing" or tostring(value)
end

return M
