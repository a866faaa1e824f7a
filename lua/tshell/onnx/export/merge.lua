-- Several recordings of one function as one, in which each number that differs among them is a Size.
local core = require("tshell.core")
local sizes = require("tshell.onnx.export.sizes")
local ts = require("tshell")

local M = {}

-- A literal up to this size may be made of lengths.
local MOST_FOLLOWED = 64

local function same_form(a, b)
  if type(a) == "number" and type(b) == "number" then
    return true
  elseif core.is_tensor(a) and core.is_tensor(b) then
    return ts.array_equal(a, b, true)
  elseif type(a) ~= "table" or type(b) ~= "table" or getmetatable(a) then
    return a == b
  end
  for key, item in pairs(a) do
    if not same_form(item, b[key]) then
      return false
    end
  end
  return #a == #b
end

local function same_ids(a, b)
  for i = 1, math.max(#a, #b) do
    if (a[i] and a[i].id) ~= (b[i] and b[i].id) then
      return false
    end
  end
  return true
end

local function is_same_step(a, b)
  return a and b and a.name == b.name and same_ids(a.inputs, b.inputs) and same_form(a.settings, b.settings)
end

local function elements_of(x)
  return core.totable(core.flatten(x))
end

-- Leaves in the other value its `elements`, if it is a literal that has changed.
local function compare_constants(own, other)
  local x, y = own.tensor, other.tensor
  if own.identity == other.identity and (own.version == other.version and own.version or core.is_frozen(x)) then
    return nil
  elseif not (x and y) then
    return nil
  elseif x.shape == y.shape and x.size == 1 and x.ndim == 0 and core.totable(x) == core.totable(y) then
    return nil
  elseif x.shape == y.shape and ts.array_equal(x, y, x.dtype:find("float") ~= nil) then
    return nil
  elseif own.identity == other.identity then
    return "it changes a tensor from outside it, which a module's state could hold"
  elseif x.shape ~= y.shape or x.size > MOST_FOLLOWED or type(elements_of(x)[1]) ~= "number" then
    return ("it makes a tensor of shape %s from a Lua table, where it made one of %s"):format(y.shape, x.shape)
  end
  other.elements = elements_of(y)
end

--- Nil if the other recording did the same as the first but for numbers, and else how it differs. It lets go of
--- its tensors.
---@param first table
---@param other table
---@return string?
function M.difference(first, other)
  for i = 1, math.max(#first.steps, #other.steps) do
    local a, b = first.steps[i], other.steps[i]
    if not is_same_step(a, b) then
      local message = "it takes another path (%s, where it did %s), as a branch or a loop over a size does"
      return message:format(b and b.name or "nothing more", a and a.name or "nothing more")
    end
  end
  if #first.values ~= #other.values or not same_ids(first.outputs, other.outputs) then
    return "it gives other results"
  end
  for i, own in ipairs(first.values) do
    local value = other.values[i]
    if own.dtype ~= value.dtype or #own.shape ~= #value.shape then
      return ("%s gives another dtype or rank"):format(own.step and own.step.name or "a literal")
    end
    local problem = own.identity and compare_constants(own, value)
    if problem then
      return problem
    end
    value.tensor = nil
    value.source = nil
  end
  other.results = nil
end

-- Also gives whether anything in it varies.
local function merged(versions)
  local first = versions[1]
  if type(first) == "number" then
    local size = sizes.of(versions)
    return size, sizes.is_size(size)
  elseif type(first) ~= "table" or getmetatable(first) then
    return first, false
  end
  local result, varies = {}, false
  for key in pairs(first) do
    local items = {}
    for i, version in ipairs(versions) do
      items[i] = version[key]
    end
    local item, item_varies = merged(items)
    result[key] = item
    varies = varies or item_varies
  end
  return result, varies
end

local function merge_field(recordings, list, at, field)
  local versions = {}
  for i, recording in ipairs(recordings) do
    versions[i] = recording[list][at][field]
  end
  return merged(versions)
end

local function merge_elements(recordings, value)
  local versions, varies = {}, false
  for _, recording in ipairs(recordings) do
    varies = varies or recording.values[value.id].elements
  end
  for i, recording in ipairs(varies and recordings or {}) do
    versions[i] = recording.values[value.id].elements or elements_of(value.tensor)
  end
  return varies and merged(versions) or nil
end

--- Gives the values of the first recording their `lengths`, and literals that vary their `literal`; and its steps
--- their `parameters`. A value `varies` unless it is the same in every call. It may be done again with more recordings.
---@param recordings table[]
function M.merge(recordings)
  local first = recordings[1]
  for i, value in ipairs(first.values) do
    value.lengths = merge_field(recordings, "values", i, "shape")
    value.literal = value.identity and merge_elements(recordings, value)
    value.varies = value.depends or value.literal ~= nil
  end
  for i, step in ipairs(first.steps) do
    local varies
    step.parameters, varies = merge_field(recordings, "steps", i, "settings")
    for _, input in ipairs(step.inputs) do
      varies = varies or input and input.varies
    end
    for _, value in ipairs(step.results) do
      if value then
        value.varies = varies
      end
    end
  end
end

return M
