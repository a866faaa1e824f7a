-- Python's values, as a template sees them. Numbers, booleans and texts are Lua's own, and a text is counted in
-- characters. Any other value is a table with a `kind`:
--
--   none, undefined              list, tuple     have their items
--   function    has `call`       dict            has its `keys` in order, and `entries` by key
--                                namespace       has `entries`, which are its attributes; `loop` is one too
local budget = require("tshell.pretrained.template.budget")

local M = {}

local fail = budget.fail

M.NONE = { kind = "none" }

M.CHARACTER = "[\0-\x7f\xc0-\xff][\x80-\xbf]*"

---@param value any
---@return string
function M.kind(value)
  return type(value) == "table" and value.kind or type(value)
end

--- It prints as nothing and is empty, but most other uses raise, and say what was missing.
---@param what string
---@return table
function M.undefined(what)
  return { kind = "undefined", what = what }
end

---@param value any
---@return any
function M.defined(value)
  if M.kind(value) == "undefined" then
    fail("%s is undefined", value.what)
  end
  return value
end

---@param items any[]
---@param kind? string
---@return table
function M.list(items, kind)
  budget.spend(#items / 16)
  items.kind = kind or "list"
  return items
end

---@return table
function M.dict()
  return { kind = "dict", keys = {}, entries = {} }
end

---@param dict table
---@param key any
---@param value any
function M.put(dict, key, value)
  if type(key) == "table" and key ~= M.NONE or key ~= key then
    fail("a key must be a text or a number, not a %s", M.kind(key))
  elseif dict.entries[key] == nil then
    table.insert(dict.keys, key)
  end
  dict.entries[key] = value
end

--- `call(arguments)` gets a list, whose `named` is a dict.
---@param call function
---@return table
function M.callable(call)
  return { kind = "function", call = call }
end

--- The arguments of a call, in the order of the parameters' names. One that was not given is nil.
---@param arguments table
---@param names string[]
---@return any ...
function M.bind(arguments, names)
  if #arguments > #names then
    fail("a call has %d arguments, where at most %d are taken", #arguments, #names)
  end
  local bound, places = table.move(arguments, 1, #arguments, 1, {}), {}
  for place, name in ipairs(names) do
    places[name] = place
  end
  for _, name in ipairs(arguments.named.keys) do
    if not places[name] or bound[places[name]] ~= nil then
      fail("a call has the argument '%s', which is not taken there", name)
    end
    bound[places[name]] = arguments.named.entries[name]
  end
  return table.unpack(bound, 1, #names)
end

---@param value any
---@return boolean
function M.is_sequence(value)
  return M.kind(value) == "list" or M.kind(value) == "tuple"
end

--- Nil for an argument that was left out, or is None.
---@param value any
---@return any
function M.given(value)
  if value ~= M.NONE then
    return value
  end
end

--- Raises unless it is of that Lua type, or with "integer" is one.
---@param value any
---@param wanted string
---@return any
function M.expect(value, wanted)
  if type(value) ~= wanted and math.type(value) ~= wanted then
    fail("expected %s %s, not a %s", wanted == "integer" and "an" or "a", wanted, M.kind(M.defined(value)))
  end
  return value
end

---@param value any
---@return boolean
function M.is_true(value)
  local kind = M.kind(value)
  if M.is_sequence(value) then
    return #value > 0 or value.is_generator == true -- what `map` and `select` give has no length to be asked
  elseif kind == "dict" then
    return #value.keys > 0
  end
  return not (not value or value == 0 or value == "" or kind == "none" or kind == "undefined")
end

--- What a loop over it goes through, as a Lua list that must not be changed.
---@param value any
---@return any[]
function M.items(value)
  local kind = M.kind(value)
  if M.is_sequence(value) or kind == "dict" then
    local items = value.keys or value
    budget.spend(#items / 4)
    return items
  elseif kind ~= "string" and kind ~= "undefined" then
    fail("a %s has no items to go through", kind)
  end
  local characters = {}
  if kind == "string" then
    budget.spend(#value / 4)
    for character in value:gmatch(M.CHARACTER) do
      characters[#characters + 1] = character
    end
  end
  return characters
end

---@param value any
---@return integer
function M.length(value)
  if type(value) == "string" then
    budget.spend_bytes(#value)
    return utf8.len(value, 1, -1, true) or #M.items(value)
  end
  return M.is_sequence(value) and #value or #M.items(value)
end

--- True and False are numbers too.
---@param value any
---@return any
function M.numeric(value)
  if type(value) == "boolean" then
    return value and 1 or 0
  end
  return value
end

local function all_equal(a, b, keys)
  for i = 1, #(keys or a) do
    local key = keys and keys[i] or i
    if b[key] == nil or not M.equal(a[key], b[key]) then
      return false
    end
  end
  return true
end

---@param a any
---@param b any
---@return boolean
function M.equal(a, b)
  budget.spend(type(a) == "string" and 0.25 + #a / 1024 or 0.25)
  local kind = M.kind(a)
  if kind ~= M.kind(b) or type(a) ~= "table" then
    return M.numeric(a) == M.numeric(b)
  elseif M.is_sequence(a) then
    return #a == #b and all_equal(a, b)
  elseif kind == "dict" then
    return #a.keys == #b.keys and all_equal(a.entries, b.entries, a.keys)
  end
  return a == b or kind == "undefined"
end

-- Lua's own `<` goes by the locale.
local function is_text_less(a, b)
  for at = 1, math.min(#a, #b) do
    if a:byte(at) ~= b:byte(at) then
      budget.spend(at / 16)
      return a:byte(at) < b:byte(at)
    end
  end
  budget.spend(math.min(#a, #b) / 16)
  return #a < #b
end

---@param a any
---@param b any
---@return boolean
function M.is_less(a, b)
  a, b = M.numeric(M.defined(a)), M.numeric(M.defined(b))
  if M.kind(a) ~= M.kind(b) or type(a) == "table" and not M.is_sequence(a) then
    fail("a %s and a %s have no order", M.kind(a), M.kind(b))
  elseif type(a) == "number" then
    return a < b
  elseif type(a) == "string" then
    return is_text_less(a, b)
  end
  for i = 1, math.min(#a, #b) do
    if not M.equal(a[i], b[i]) then
      return M.is_less(a[i], b[i])
    end
  end
  return #a < #b
end

--- As `string.find` without patterns, which at worst compares the part at every place.
---@param text string
---@param part string
---@param from? integer
---@return integer?
function M.find(text, part, from)
  local span = #text - (from or 1) + 1
  if #part > 64 then
    budget.spend(span * (#part / 2 ^ 20))
  end
  local found = text:find(part, from, true)
  budget.spend((found and found - (from or 1) or span) / 256)
  return found
end

---@param container any
---@param item any
---@return boolean
function M.contains(container, item)
  if type(container) == "string" then
    return M.find(container, M.expect(item, "string")) ~= nil
  elseif M.kind(container) == "dict" then
    return container.entries[item] ~= nil
  end
  for _, own in ipairs(M.items(container)) do
    if M.equal(own, item) then
      return true
    end
  end
  return false
end

return M
