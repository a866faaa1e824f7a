-- A template's filters, which follow `|`. Each takes the value and the arguments.
local budget = require("tshell.pretrained.template.budget")
local methods = require("tshell.pretrained.template.methods")
local operators = require("tshell.pretrained.template.operators")
local values = require("tshell.pretrained.template.values")
local writing = require("tshell.pretrained.template.writing")

local M = {}

local bind, expect, fail, given = values.bind, values.expect, budget.fail, values.given
local is_true, items_of, str = values.is_true, values.items, writing.str

local OF_TEXT = methods.BY_KIND.string

local NO_ARGUMENTS = { named = values.dict() }

local FILTERS = {}

---@param name any
---@param value any
---@param arguments table
---@return any
function M.apply(name, value, arguments)
  if not FILTERS[name] then
    fail("the filter '%s' is not supported", str(name))
  end
  budget.spend_bytes(type(value) == "string" and #value or 0)
  return FILTERS[name](value, arguments)
end

local function plain(name, action)
  FILTERS[name] = function(value, arguments)
    bind(arguments, {})
    return action(value)
  end
end

-- Texts.

for name, method in pairs({ upper = "upper", lower = "lower", capitalize = "capitalize", trim = "strip" }) do
  FILTERS[name] = function(value, arguments)
    return OF_TEXT[method](str(value), arguments)
  end
end

function FILTERS.replace(value, arguments)
  local old, new, count = bind(arguments, { "old", "new", "count" })
  return OF_TEXT.replace(str(value), { str(old), str(new), count, named = NO_ARGUMENTS.named })
end

plain("string", str)

plain("safe", str)

-- Unlike the method, it starts words only after spaces, hyphens and brackets.
plain("title", function(value)
  return (str(value):gsub("[^-%s({%[<]+", function(word)
    budget.spend(4)
    return OF_TEXT.capitalize(word, NO_ARGUMENTS)
  end))
end)

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&#34;", ["'"] = "&#39;" }

plain("escape", function(value)
  budget.spend_bytes(5 * #str(value))
  return (str(value):gsub("[&<>\"']", ENTITIES))
end)
FILTERS.e = FILTERS.escape

function FILTERS.format(value, arguments)
  bind({ named = arguments.named }, {})
  return writing.percent_format(str(value), arguments)
end

local function indentation(width)
  return type(width) == "string" and width or operators.arithmetic("*", " ", width)
end

function FILTERS.indent(value, arguments)
  local width, first, blank = bind(arguments, { "width", "first", "blank" })
  local indent, lines = indentation(width or 4), OF_TEXT.splitlines(expect(value, "string") .. "\n", NO_ARGUMENTS)
  budget.spend_bytes(#indent * #lines)
  for i, line in ipairs(lines) do
    if i == 1 and is_true(first) or i > 1 and (line ~= "" or is_true(blank)) then
      lines[i] = indent .. line
    end
  end
  return budget.concat(lines, "\n")
end

-- As transformers has it, and not as Jinja does: it escapes no HTML, and keeps the order of keys.
function FILTERS.tojson(value, arguments)
  local ascii, indent, separators, sort = bind(arguments, { "ensure_ascii", "indent", "separators", "sort_keys" })
  local style = { ensure_ascii = is_true(ascii), sort_keys = is_true(sort), colon = ": " }
  style.indent = given(indent) and indentation(indent)
  style.comma = style.indent and "," or ", "
  if given(separators) then
    style.comma = expect(methods.item(separators, 0), "string")
    style.colon = expect(methods.item(separators, 1), "string")
  end
  return writing.json(value, style)
end

-- Numbers.

local function number_from(value)
  value = values.numeric(values.defined(value))
  if type(value) == "string" and not value:find("[xX]") then
    return tonumber(value)
  end
  return type(value) == "number" and value or nil
end

function FILTERS.int(value, arguments)
  local otherwise, number = bind(arguments, { "default" }), number_from(value)
  local truncated = number and math.tointeger(number >= 0 and math.floor(number) or math.ceil(number))
  return truncated or otherwise or 0
end

function FILTERS.float(value, arguments)
  local otherwise, number = bind(arguments, { "default" }), number_from(value)
  return number and number + 0.0 or otherwise or 0.0
end

plain("abs", function(value)
  return math.abs(expect(values.numeric(value), "number"))
end)

function FILTERS.round(value, arguments)
  local digits, method = bind(arguments, { "precision", "method" })
  digits = expect(digits or 0, "integer")
  if digits < 0 or digits > 20 then
    fail("round takes a precision from 0 to 20")
  elseif method == "ceil" or method == "floor" then
    return math[method](expect(value, "number") * 10 ^ digits) / 10 ^ digits
  elseif math.type(value) == "integer" or math.abs(expect(value, "number")) >= 2 ^ 53 or value ~= value then
    return value
  end
  return tonumber(("%." .. digits .. "f"):format(value)) + 0.0
end

-- Any value.

function FILTERS.default(value, arguments)
  local otherwise, also_if_false = bind(arguments, { "default_value", "boolean" })
  if values.kind(value) ~= "undefined" and (is_true(value) or not is_true(also_if_false)) then
    return value
  elseif otherwise == nil then
    return ""
  end
  return otherwise
end
FILTERS.d = FILTERS.default

-- Sequences.

plain("length", values.length)
FILTERS.count = FILTERS.length

local function copied(value)
  local items = items_of(value)
  return table.move(items, 1, #items, 1, {})
end

local function generator(items)
  items.is_generator = true
  return values.list(items)
end

plain("list", function(value)
  return values.list(copied(value))
end)

plain("reverse", function(value)
  return methods.slice(type(value) == "string" and value or values.list(copied(value)), nil, nil, -1)
end)

for name, place in pairs({ first = 0, last = -1 }) do
  plain(name, function(value)
    return methods.item(values.list(copied(value)), place)
  end)
end

plain("items", function(value)
  if values.kind(value) == "undefined" then
    return generator({})
  elseif values.kind(value) ~= "dict" then
    fail("only a mapping has items, and not a %s", values.kind(value))
  end
  return generator(methods.BY_KIND.dict.items(value, NO_ARGUMENTS))
end)

-- What an item has under a path such as "function.name". With no path, the item itself.
local function at_path(item, path)
  if type(path) ~= "string" then
    return given(path) and methods.item(item, path) or item
  end
  for part in path:gmatch("[^.]+") do
    budget.spend(1)
    item = methods.item(item, part:find("^%d+$") and math.tointeger(tonumber(part)) or part)
  end
  return item
end

function FILTERS.join(value, arguments)
  local separator, path = bind(arguments, { "d", "attribute" })
  local pieces = {}
  for i, item in ipairs(items_of(value)) do
    pieces[i] = str(at_path(item, path))
  end
  return budget.concat(pieces, str(separator or ""))
end

function FILTERS.sum(value, arguments)
  local path, total = bind(arguments, { "attribute", "start" })
  total = total or 0
  for _, item in ipairs(items_of(value)) do
    total = operators.arithmetic("+", total, at_path(item, path))
  end
  return total
end

local function rest_of(arguments, first)
  return table.move(arguments, first, #arguments, 1, { named = arguments.named })
end

function FILTERS.map(value, arguments)
  local results = {}
  for i, item in ipairs(is_true(value) and items_of(value) or {}) do
    budget.spend(1)
    if #arguments > 0 then
      results[i] = M.apply(arguments[1], item, rest_of(arguments, 2))
    else
      local path, otherwise = bind(arguments, { "attribute", "default" })
      results[i] = at_path(item, path or fail("map needs a filter or an attribute"))
      if values.kind(results[i]) == "undefined" and given(otherwise) ~= nil then
        results[i] = otherwise
      end
    end
  end
  return generator(results)
end

local function selector(keeps, by_attribute)
  return function(value, arguments)
    local test_at, kept = by_attribute and 2 or 1, {}
    for _, item in ipairs(is_true(value) and items_of(value) or {}) do
      budget.spend(1)
      local subject = item
      if by_attribute then
        subject = at_path(item, arguments[1] or fail("the name of an attribute is missing"))
      end
      local passes = is_true(subject)
      if arguments[test_at] then
        passes = operators.test(arguments[test_at], subject, rest_of(arguments, test_at + 1))
      end
      if passes == keeps then
        kept[#kept + 1] = item
      end
    end
    return generator(kept)
  end
end

FILTERS.select, FILTERS.selectattr = selector(true, false), selector(true, true)
FILTERS.reject, FILTERS.rejectattr = selector(false, false), selector(false, true)

local function sort_key(item, path, is_case_sensitive)
  local key = at_path(item, path)
  if type(key) == "string" and not is_true(is_case_sensitive) then
    budget.spend_bytes(#key)
    return OF_TEXT.lower(key, NO_ARGUMENTS)
  end
  return key
end

-- Equal items keep their order.
local function sorted(value, is_reversed, is_case_sensitive, path)
  local rows, items = {}, {}
  local all = items_of(value)
  for place = 1, #all do
    rows[place] = { item = all[place], place = place, key = sort_key(all[place], path, is_case_sensitive) }
  end
  table.sort(rows, function(a, b)
    if values.equal(a.key, b.key) then
      return a.place < b.place
    end
    return values.is_less(a.key, b.key) ~= is_true(is_reversed)
  end)
  for i, row in ipairs(rows) do
    items[i] = row.item
  end
  return values.list(items)
end

function FILTERS.sort(value, arguments)
  return sorted(value, bind(arguments, { "reverse", "case_sensitive", "attribute" }))
end

function FILTERS.dictsort(value, arguments)
  local is_case_sensitive, by, is_reversed = bind(arguments, { "case_sensitive", "by", "reverse" })
  return sorted(FILTERS.items(value, NO_ARGUMENTS), is_reversed, is_case_sensitive, by == "value" and "1" or "0")
end

for name, is_reversed in pairs({ min = false, max = true }) do
  FILTERS[name] = function(value, arguments)
    return methods.item(sorted(value, is_reversed, bind(arguments, { "case_sensitive", "attribute" })), 0)
  end
end

function FILTERS.unique(value, arguments)
  local is_case_sensitive, path = bind(arguments, { "case_sensitive", "attribute" })
  local seen, kept = values.list({}), {}
  for _, item in ipairs(items_of(value)) do
    local key = sort_key(item, path, is_case_sensitive)
    if not values.contains(seen, key) then
      seen[#seen + 1] = key
      kept[#kept + 1] = item
    end
  end
  return generator(kept)
end

return M
