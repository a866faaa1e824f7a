-- Looks into values for completion and hints. It runs none of the user's code, and reads no array.
local core = require("tshell.core")
local evaluator = require("tshell.shell.evaluator")

local M = {}

local TENSOR_FIELDS = "shape dtype ndim size device nbytes T"

local CLASSES = require("tshell.show.help").CLASSES

-- By the name of a metatable, the fields that are not methods.
local FIELDS = {
  dataset = "attrs coords dims encoding",
  variable = "attrs calendar coords dims dt dtype encoding name nbytes ndim path shape size",
  model = "device inputs is_stateful nodes opset outputs path state_pairs unsupported weights",
  debugger = "error finding finished node outputs",
  module = "is_stateful",
  tokenizer = "kind path size",
  logger = "file format level name",
}

local BUILT_IN = require("tshell.base.text").set_of([[_G _VERSION arg assert collectgarbage coroutine debug dofile error
  getmetatable help io ipairs load loadfile math next os package pairs pcall print rawequal rawget rawlen rawset require
  select setmetatable string table tonumber tostring ts type utf8 warn xpcall]])

--- Whether it is a global that is there before the user has made any.
---@param name any
---@return boolean
function M.is_built_in(name)
  return BUILT_IN[name] == true
end

local function meta_field(value, name)
  local meta = debug.getmetatable(value)
  if meta and name == "__index" then
    return require("tshell.base.methods").index_of(meta)
  end
  return meta and rawget(meta, name)
end

local function is_ours(f)
  return type(f) == "function" and debug.getinfo(f, "S").source:find("^=tshell%.") ~= nil
end

--- The name of its metatable.
---@param value any
---@return string?
function M.kind(value)
  return meta_field(value, "__name")
end

local function is_field(key, fields)
  return (" " .. (fields or "") .. " "):find(" " .. tostring(key) .. " ", 1, true)
end

local function get(value, key, depth)
  local index, kind = meta_field(value, "__index"), M.kind(value)
  if type(value) == "table" and rawget(value, key) ~= nil then
    return rawget(value, key)
  elseif type(index) == "table" then
    return (depth or 0) < 20 and get(index, key, (depth or 0) + 1) or nil
  elseif core.is_tensor(value) then
    return is_field(key, TENSOR_FIELDS) and value[key] or nil
  elseif kind == "module" then
    return require("tshell.nn.tree").own(value).fields[key]
  elseif
    is_ours(index)
    and (CLASSES[kind] or meta_field(value, "__names"))
    and (kind ~= "variable" or tostring(key):find("^[%a_][%w_]*$") and key ~= "None" and key ~= "newaxis")
  then
    local done, found = pcall(index, value, key)
    return done and found or nil
  end
end

--- The keys of the names and constant indices with which some code ends, as in `a.b["c"][1]`; or nil.
local function chain_before(code)
  local keys = {}
  while true do
    local rest, key = code:match("^(.*)%[%s*[\"']([^\"'\\]*)[\"']%s*%]$")
    if not rest then
      rest, key = code:match("^(.*)%[%s*(%d+)%s*%]$")
      key = tonumber(key or "")
    end
    local name = not rest and code:reverse():match("^[%w_]*[%a_]%f[^%w_]")
    if name then
      rest, key = code:sub(1, -#name - 1), name:reverse()
    end
    table.insert(keys, 1, key)
    if not rest or name and not (rest:find("%.$") and not rest:find("%.%.$")) then
      return rest and not rest:find(":$") and keys or nil
    end
    code = name and rest:sub(1, -2) or rest
  end
end

--- The value of such a chain.
---@param code string
---@return any
function M.value_before(code)
  local keys = chain_before(code)
  local value = keys and evaluator.variables()[keys[1]]
  for i = 2, keys and #keys or 0 do
    value = get(value, keys[i])
  end
  return value
end

-- These give a tensor, whatever they are called on.
local GIVES_TENSOR = { read = true }

local function gives_tensor(path)
  local entry = require("tshell.show.help").entries()[path]
  return entry ~= nil and (entry.result == "Tensor" or entry.result == "Value")
end

-- The code before the brackets with which it ends; or nil.
local function before_arguments(code)
  local closing = { [")"] = "%b)(", ["}"] = "%b}{" }
  local pattern = closing[code:sub(-1)]
  local arguments = pattern and code:reverse():match("^" .. pattern)
  return arguments and code:sub(1, -#arguments - 1)
end

--- As `value_before`, but the code may also end in calls, as in `v:sel{lat = 50}:mean()`. None is made. What is given
--- only stands for the result: most methods of tensors, variables and datasets give another with the same members.
---@param code string
---@return any
function M.likeness_before(code)
  local called = before_arguments(code)
  if not called then
    return M.value_before(code)
  end
  local before, method = called:match("^(.*):([%w_]+)$")
  local object = before and M.likeness_before((before:gsub("%s+$", "")))
  local is_labelled = M.kind(object) == "variable" or M.kind(object) == "dataset"
  if is_labelled and not GIVES_TENSOR[method] then
    return object
  elseif is_labelled or core.is_tensor(object) or gives_tensor(called:match("%f[%w_]ts%.[%w_.]+$")) then
    return require("tshell").zeros({ 0 }, "bool", "cpu")
  end
end

--- For code such as `m:run`, the method's path in the manual, "Model:run"; or nil.
---@param code string
---@return string?
function M.method_path(code)
  local owner, name = code:match("^(.*)[.:]([%w_]+)$")
  for _, class in ipairs(owner and CLASSES[M.kind(M.value_before(owner))] or {}) do
    if require("tshell.show.help").entries()[class .. ":" .. name] then
      return class .. ":" .. name
    end
  end
end

local function add_keys(names, t)
  for key in next, t do
    names[#names + 1] = type(key) == "string" and key or nil
  end
  return names
end

---@return string[]
function M.globals()
  return add_keys({}, evaluator.variables())
end

local function append(names, list)
  return table.move(list, 1, #list, #names + 1, names)
end

local function add_methods(names, classes)
  for path in pairs(require("tshell.show.help").entries()) do
    local class, name = path:match("^(%a+)[:.]([%w_]+)$")
    names[#names + 1] = class and is_field(class, classes) and name or nil
  end
end

local function add_inherited(names, value, wants_methods)
  for _ = 1, 20 do
    for key, item in next, type(value) == "table" and value or {} do
      names[#names + 1] = type(key) == "string"
          and not key:find("^__")
          and (not wants_methods or type(item) == "function")
          and key
        or nil
    end
    value = type(meta_field(value, "__index")) == "table" and meta_field(value, "__index") or nil
  end
  return names
end

--- The names that can follow it: after "." its fields, after ":" its methods, and after "" both.
---@param value any
---@param mark string
---@param prefix? string names that do not start so may be left out
---@return string[]
function M.of(value, mark, prefix)
  local kind, names = M.kind(value), {}
  local fields = FIELDS[kind] or core.is_tensor(value) and TENSOR_FIELDS
  if mark ~= "." then
    add_methods(names, table.concat(CLASSES[kind] or {}, " "))
    append(
      names,
      (core.is_tensor(value) or kind == "variable" and prefix ~= "") and require("tshell.tensor.names").within("ts.")
      or {}
    )
  end
  for name in (mark ~= ":" and fields or ""):gmatch("%S+") do
    names[#names + 1] = name
  end
  if kind == "dataset" or kind == "variable" then
    return mark == ":" and names
      or kind == "variable" and add_keys(names, value.coords)
      or append(names, require("tshell.dataset.dataset").names_from(value, prefix or ""))
  elseif kind == "module" then
    local own = require("tshell.nn.tree").own(value)
    return mark == ":" and add_inherited(names, own.class, true)
      or add_keys(add_keys(names, own.fields), own.states.slots)
  elseif is_ours(meta_field(value, "__names")) then
    return append(names, meta_field(value, "__names")(value))
  end
  if CLASSES[kind] and (mark == ":" or kind == "model") then
    return names
  end
  return add_inherited(names, value, mark == ":")
end

return M
