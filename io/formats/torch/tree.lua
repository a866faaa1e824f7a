-- From the value in a checkpoint's pickle to a tree of nodes. Dicts, and lists of more than plain values, are groups.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local nodes = require("tshell.dataset.node")
local pickle = require("tshell.formats.torch.pickle")
local refuse = require("tshell.dataset.source").refuse
local tensors = require("tshell.formats.torch.tensors")
local text = require("tshell.base.text")

local MOST_MEMBERS, DEEPEST = 2 * 1000 * 1000, 100

local MAPPINGS = text.set_of("collections.OrderedDict collections.defaultdict collections.Counter")

local NOTES = {
  ["torch._utils._rebuild_sparse_tensor"] = "a sparse tensor: save it after .to_dense()",
  ["torch._utils._rebuild_qtensor"] = "a quantised tensor: save it after .dequantize()",
  ["torch._utils._rebuild_meta_tensor_no_storage"] = "a tensor of the meta device, which has no values",
}

local function dtype_of(value)
  if type(value) == "number" then
    return math.type(value) == "integer" and "int64" or "float64"
  end
  if type(value) == "boolean" then
    return "bool"
  end
  return type(value) == "string" and "string" or nil
end

-- The one dtype that holds all items of a list, or nil.
local function common_dtype(list)
  local common = dtype_of(list[1])
  for _, item in ipairs(list) do
    local dtype = dtype_of(item)
    if dtype ~= common then
      local is_exact = type(item) == "number" and math.abs(item) <= 2 ^ 53
      if not (is_exact and type(list[1]) == "number" and math.abs(list[1]) <= 2 ^ 53) then
        return nil
      end
      common = "float64"
    end
  end
  return common
end

local function constant(value, dtype)
  return array.of_tensor(core.tensor(value, dtype, "cpu"))
end

local function unreadable(value)
  local class = pickle.class_of(value)
  local what = "Python's " .. pickle.kind(value)
  if pickle.kind(value) == "global" then
    what = "a reference to " .. value.name
  elseif class and pickle.lookup(value.state, "_parameters") then
    what = ("the module %s, which is code: save its state_dict()"):format(class)
  elseif class then
    what = NOTES[class] or ("an object of %s, which only its own code can make"):format(class)
  end
  return { shape = {}, is_opaque = true, note = text.printable(text.shorten(what, 300)) }
end

local function key_name(key, place)
  if type(key) == "boolean" then
    return key and "True" or "False"
  elseif type(key) == "table" or key == "" or tostring(key):find("\0") then
    return "key_" .. place - 1
  end
  return tostring(key)
end

local function is_mapping(value)
  return pickle.kind(value) == "dict" or MAPPINGS[pickle.class_of(value)]
end

-- A Counter gets its entries as an argument, and in Python 2 so did an OrderedDict.
local function entries_of(value)
  if not is_mapping(value) then
    local keys = {}
    for i = 1, #value do
      keys[i] = i - 1
    end
    return keys, value
  elseif value.keys then
    return value.keys, value.values
  elseif pickle.kind(value.arguments[1]) == "dict" then
    return entries_of(value.arguments[1])
  end
  local keys, values = {}, {}
  for i, pair in ipairs(pickle.kind(value.arguments[1]) == "list" and value.arguments[1] or {}) do
    if type(pair) ~= "table" or #pair ~= 2 then
      pickle.damaged("a key has no value")
    end
    keys[i], values[i] = pair[1], pair[2]
  end
  return keys, values
end

local Builder = {}
Builder.__index = Builder

-- A pickle can name one container many times over, so it is the members of the tree that are counted.
function Builder:count(members)
  self.members = self.members + members
  if self.members > MOST_MEMBERS then
    refuse("it holds over %d values", MOST_MEMBERS)
  end
end

-- None is no array, so it is an attribute.
function Builder:group(container, depth)
  if self.open[container] then
    return { shape = {}, note = "a container that holds itself" }
  elseif depth > DEEPEST then
    refuse("its containers lie over %d deep", DEEPEST)
  end
  self.open[container] = true
  local keys, values = entries_of(container)
  local names, members, attrs = {}, {}, {}
  self:count(#keys)
  for i, key in ipairs(keys) do
    local name = key_name(key, i)
    if members[name] or attrs[name] then
      name = ("%s~%d"):format(name, i - 1)
    end
    if pickle.kind(values[i]) == "none" then
      attrs[name] = "None"
    else
      table.insert(names, name)
      members[name] = self:node(values[i], depth + 1)
    end
  end
  self.open[container] = nil
  return nodes.listed(names, members, attrs)
end

function Builder:node(value, depth)
  if pickle.class_of(value) == "torch.Size" then
    value = value.arguments[1]
  end
  local kind = pickle.kind(value)
  if dtype_of(value) then
    return constant(value, dtype_of(value))
  elseif kind == "list" or kind == "tuple" then
    self:count(#value // 16)
    local dtype = common_dtype(value)
    return dtype and constant(array.copy(value), dtype) or self:group(value, depth)
  elseif is_mapping(value) then
    return self:group(value, depth)
  end
  return tensors.node(self.checkpoint, value) or unreadable(value)
end

---@param checkpoint table as tensors.lua takes it
---@param value any
---@return table
return function(checkpoint, value)
  return setmetatable({ checkpoint = checkpoint, members = 0, open = {} }, Builder):node(value, 0)
end
