-- Chat templates: the part of Jinja that models' templates use, with the settings and the functions of transformers.
--
-- lexer.lua and parser.lua make a tree, and evaluate.lua walks it over Python's kinds of values. A template can
-- reach only the variables that it is given and the functions below, and budget.lua limits its time and its memory.
local budget = require("tshell.pretrained.template.budget")
local evaluate = require("tshell.pretrained.template.evaluate")
local json = require("tshell.base.json")
local parse = require("tshell.pretrained.template.parser")
local text = require("tshell.base.text")
local values = require("tshell.pretrained.template.values")
local writing = require("tshell.pretrained.template.writing")

local M = {}

local LONGEST_SOURCE, LONGEST_RANGE, DEEPEST_VARIABLE = 1 << 20, 100000, 100

local FUNCTIONS = {}

function FUNCTIONS.raise_exception(arguments)
  error({ message = writing.str(values.bind(arguments, { "message" }) or ""), is_refusal = true }, 0)
end

-- Python's strftime is glibc's, which has a minus for numbers without their padding.
function FUNCTIONS.strftime_now(arguments)
  local format = values.expect(values.bind(arguments, { "format" }), "string")
  return (format:gsub("%%(%-?)(.?)", function(minus, letter)
    budget.spend(16)
    if not letter:find("^[aAbBcCdDeFgGhHIjmMprRSTuUVwWxXyYzZ%%]$") then
      budget.fail("strftime_now does not know '%%%s'", letter)
    end
    local written = os.date("%" .. letter)
    return minus == "" and written or (written:gsub("^[0 ]+(.)", "%1"))
  end))
end

function FUNCTIONS.range(arguments)
  local start, stop, step = values.bind(arguments, { "start", "stop", "step" })
  if stop == nil then
    start, stop = 0, start
  end
  step = values.expect(step or 1, "integer")
  local count = step ~= 0 and math.ceil((values.expect(stop, "integer") + 0.0 - values.expect(start, "integer")) / step)
  if not count or count > LONGEST_RANGE then
    budget.fail("a range needs a step, and may have at most %d numbers", LONGEST_RANGE)
  end
  local numbers = {}
  for i = 1, count do
    numbers[i] = start + (i - 1) * step
  end
  return values.list(numbers)
end

function FUNCTIONS.dict(arguments)
  local dict = values.dict()
  for _, source in ipairs({ arguments[1] or values.dict(), arguments.named }) do
    if values.kind(source) ~= "dict" or #arguments > 1 then
      budget.fail("expected a mapping, or arguments with names")
    end
    for _, key in ipairs(values.items(source)) do
      values.put(dict, key, source.entries[key])
    end
  end
  return dict
end

function FUNCTIONS.namespace(arguments)
  return { kind = "namespace", entries = FUNCTIONS.dict(arguments).entries }
end

-- A Lua table has no order, but a template that writes a tool as JSON shows one. These are the keys of messages and
-- tools, in the order in which they are always written. Any others follow them, sorted.
local USUAL_KEYS = [[role type id function name items enum description parameters arguments properties required
  content text tool_calls]]

local from_lua

local function dict_from(map, depth)
  local dict = values.dict()
  local keys = text.sorted_keys(map)
  for key in USUAL_KEYS:gmatch("%S+") do
    if map[key] ~= nil then
      values.put(dict, key, values.NONE)
    end
  end
  for _, key in ipairs(keys) do
    values.put(dict, key, from_lua(map[key], depth + 1))
  end
  return dict
end

function from_lua(value, depth)
  if type(value) == "string" or type(value) == "number" or type(value) == "boolean" then
    return value
  elseif rawequal(value, json.null) or rawequal(value, require("tshell").missing) then
    return values.NONE
  elseif type(value) ~= "table" or getmetatable(value) and not json.is_list(value) or depth > DEEPEST_VARIABLE then
    budget.fail("it can be given only texts, numbers, booleans, and tables of them up to %d deep", DEEPEST_VARIABLE)
  elseif next(value) ~= nil and value[1] == nil then
    return dict_from(value, depth)
  end
  local items = {}
  for i = 1, #value do
    items[i] = from_lua(value[i], depth + 1)
  end
  return values.list(items)
end

-- A chat renders the same template at every turn.
local last_source, last_tree

local function render(renderer, source, variables)
  if #source > LONGEST_SOURCE then
    budget.fail("it is longer than %d MiB", LONGEST_SOURCE >> 20)
  elseif source ~= last_source then
    last_tree = parse(source)
    last_source = source
  end
  local scope = {}
  for name, action in pairs(FUNCTIONS) do
    scope[name] = values.callable(action)
  end
  for name, value in pairs(variables) do
    scope[name] = from_lua(value, 0)
  end
  return renderer:output_of(last_tree, scope)
end

--- A table with a first item, or with nothing, is a list. Any other is a dict. `ts.missing` is None.
---@param source string
---@param variables table by name
---@return string
function M.render(source, variables)
  local renderer = evaluate.renderer()
  budget.start()
  local done, result = pcall(render, renderer, source, variables)
  if done then
    return result
  elseif type(result) ~= "table" then
    error(result, 0)
  end
  local message = text.printable(text.shorten(result.message, 500))
  if result.is_refusal then
    text.fail("the chat template refuses these messages: %s", message)
  end
  text.fail("the chat template, line %d: %s", result.line or renderer.line, message)
end

return M
