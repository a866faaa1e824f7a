-- The lengths at which a user's function may do something else: the integers in its code, if that compares anything.
-- No choice of sizes to record at could find `if height == 224` by chance.
local bytecode = require("tshell.base.bytecode")
local text = require("tshell.base.text")

local MOST_FUNCTIONS = 64

local function is_users(value)
  local info = type(value) == "function" and debug.getinfo(value, "S")
  return info and info.what ~= "C" and not info.source:find("^=tshell%.")
end

-- Its upvalues and the globals that it names; and of tables among those, the fields that it names.
local function values_near(f, words)
  local near = {}
  local function add(value, depth)
    table.insert(near, value)
    for _, word in ipairs(type(value) == "table" and depth < 2 and words or {}) do
      if rawget(value, word) ~= nil then
        add(rawget(value, word), depth + 1)
      end
    end
  end
  for i = 1, debug.getinfo(f, "u").nups do
    add(select(2, debug.getupvalue(f, i)) or false, 0)
  end
  return near
end

--- In order. Also gives whether the functions, or those that they call, compare at all.
---@param functions table a set
---@return integer[]
---@return boolean
return function(functions)
  local queue, seen, found, compares = {}, {}, {}, false
  local function visit(value)
    if is_users(value) and not seen[value] and #queue < MOST_FUNCTIONS then
      seen[value] = true
      table.insert(queue, value)
    elseif math.type(value) == "integer" then
      found[value] = true
    end
  end
  for f in pairs(functions) do
    visit(f)
  end
  for _, f in ipairs(queue) do
    local compiled = bytecode.of(f)
    compares = compares or compiled.compares
    for _, word in ipairs(compiled.words) do
      compares = compares or word == "min" or word == "max"
    end
    for _, values in ipairs({ compiled.integers, values_near(f, compiled.words) }) do
      for _, value in ipairs(values) do
        visit(value)
      end
    end
  end
  return compares and text.sorted_keys(found) or {}, compares
end
