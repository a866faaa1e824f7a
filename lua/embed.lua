-- Compiles Lua modules into a C array, at build time.
--
--   lua embed.lua OUT.c SYMBOL ROOT FILE...
--
-- Annotations are read on the way, so that a function's checks and its help cannot drift from its
-- source. They become two more modules: tshell.signatures (see signature.c) and tshell.manual. Classes
-- get the guard of lua/tshell/base/methods.lua.
local output, symbol, root = ...

local TYPE_LETTERS = { Tensor = "T", ["Tensor[]"] = "l", integer = "i", number = "n", boolean = "b", string = "s" }
local RESULT_LETTERS = { Tensor = "T", Value = "V" }

local signatures, manual = {}, {}

local function parameter_code(parameter)
  local type, mark = parameter.type, parameter.optional and "?" or "="
  local is_table = type == "any" or type:find("table") or type:find("Function")
  return (TYPE_LETTERS[type] or is_table and "t" or "-") .. mark .. parameter.name
end

local function read_block(lines)
  local entry = { text = {}, parameters = {}, examples = {}, codes = {} }
  for _, line in ipairs(lines) do
    local tag, rest = line:match("^@(%a+)%s*(.*)")
    local last = entry.parameters[#entry.parameters]
    if last and line:find("^  ") then -- an indented line goes on about the parameter above it
      last.about = last.about .. " " .. line:gsub("^ +", "")
    elseif tag == "param" then
      local name, mark, type, about = rest:match("^([%w_.]+)(%??)%s+(%S+)%s*(.*)")
      local parameter = { name = name, optional = mark == "?", type = type, about = about }
      table.insert(entry.parameters, parameter)
      table.insert(entry.codes, parameter_code(parameter))
    elseif tag == "return" then
      entry.result = entry.result or rest:match("^[^%s,]+")
    elseif tag == "usage" then
      table.insert(entry.examples, rest)
    elseif not tag then
      table.insert(entry.text, (line:gsub("^ ", "")))
    end
  end
  entry.text = table.concat(entry.text, " ")
  return entry
end

-- Functions of a class whose name starts with "ts" are published; methods only get help.
local function add_entry(module, class, separator, name, lines, definition)
  local entry = read_block(lines)
  local path = class .. separator .. name
  assert(#entry.examples > 0, path .. " has no @usage")
  local last = entry.parameters[#entry.parameters]
  if definition:find("%.%.%.%)") and not (last and last.name == "...") then
    table.insert(entry.parameters, { name = "...", optional = false, type = "any", about = "" })
    table.insert(entry.codes, parameter_code(entry.parameters[#entry.parameters]))
  end
  if class:find("^ts") then
    assert(not signatures[path], path .. " is defined twice")
    table.insert(entry.codes, 1, RESULT_LETTERS[entry.result] or "-")
    signatures[path] = module .. ":" .. table.concat(entry.codes, " ")
  end
  entry.codes = nil
  manual[path] = entry
end

local function read_annotations(module, source)
  local classes, block = {}, {}
  for line in source:gmatch("([^\n]*)\n") do
    if line:find("^%-%-%-") then
      table.insert(block, line:sub(4))
    elseif #block > 0 then
      local class = block[#block]:match("^@class (%S+)")
      local owner, separator, name = line:gsub("^function ", ""):match("^([%w_]+)([.:])([%w_]+)")
      if class then
        classes[line:match("^local ([%w_]+)")] = class
      elseif classes[owner] then
        add_entry(module, classes[owner], separator, name, block, line)
      end
      block = {}
    end
  end
end

-- Keys are sorted, so that builds are reproducible.
local function serialize(value)
  if type(value) ~= "table" then
    return ("%q"):format(value)
  end
  local fields = {}
  for key, item in pairs(value) do
    table.insert(fields, ("[%q]=%s"):format(key, serialize(item)))
  end
  table.sort(fields)
  return "{" .. table.concat(fields, ",") .. "}"
end

local arrays, rows = {}, {}

local function add_chunk(module, source)
  local code = string.dump(assert(load(source, "=" .. module)))
  local name = module:gsub("%.", "_")
  local bytes = code:gsub("..?.?.?.?.?.?.?.?.?.?.?.?.?.?.?.?.?.?.?", function(line)
    return table.concat({ line:byte(1, -1) }, ",") .. ",\n"
  end)
  table.insert(arrays, ("static const unsigned char %s[] = {\n%s};\n"):format(name, bytes))
  table.insert(rows, ('{"%s", %s, sizeof %s},\n'):format(module, name, name))
end

-- The addition stays on the first line, so that the others keep their numbers.
local function with_guarded_classes(source)
  if source:find("local [%w_]+ = {%s*__name =") then
    return 'local setmetatable = require("tshell.base.methods").setmetatable; ' .. source
  end
  return source
end

for _, path in ipairs({ select(4, ...) }) do
  local file <close> = assert(io.open(root .. "/" .. path))
  local source = file:read("a")
  local module = "tshell." .. path:gsub("^lua/tshell/", ""):gsub("^io/", ""):gsub("%.lua$", ""):gsub("/", ".")
  read_annotations(module, source)
  add_chunk(module, with_guarded_classes(source))
end
if next(signatures) then
  add_chunk("tshell.signatures", "return " .. serialize(signatures))
  add_chunk("tshell.manual", "return " .. serialize(manual))
end

local file <close> = assert(io.open(output, "w"))
assert(file:write('#include "lua/bind/library.h"\n', table.concat(arrays)))
assert(file:write("const tsl_chunk ", symbol, "[] = {\n", table.concat(rows), "{0}};\n"))
