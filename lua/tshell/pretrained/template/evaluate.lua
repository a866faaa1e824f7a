-- Walks the tree of a template. A scope is a table of variables, which looks up what it lacks in the scope around it.
local budget = require("tshell.pretrained.template.budget")
local filters = require("tshell.pretrained.template.filters")
local methods = require("tshell.pretrained.template.methods")
local operators = require("tshell.pretrained.template.operators")
local values = require("tshell.pretrained.template.values")
local writing = require("tshell.pretrained.template.writing")

local M = {}

local fail, is_true = budget.fail, values.is_true

-- Of expressions, blocks and calls together.
local DEEPEST = 1000

local Renderer = {}
Renderer.__index = Renderer

local EXPRESSIONS, STATEMENTS = {}, {}

local function inner_scope(scope)
  return setmetatable({}, { __index = scope })
end

function Renderer:visit(handlers, node, scope)
  budget.spend(1)
  self.line = node.line
  self.depth = self.depth + 1
  if self.depth > DEEPEST then
    fail("it goes over %d deep: does a macro call itself without end?", DEEPEST)
  end
  local result = handlers[node.kind](self, node, scope)
  self.depth = self.depth - 1
  return result
end

function Renderer:value(node, scope)
  return self:visit(EXPRESSIONS, node, scope)
end

function Renderer:list(nodes, scope)
  local list = {}
  for i, node in ipairs(nodes) do
    list[i] = self:value(node, scope)
  end
  return list
end

function Renderer:arguments(nodes, scope)
  local arguments = self:list(nodes, scope)
  arguments.named = values.dict()
  for i, name in ipairs(nodes.names) do
    values.put(arguments.named, name, self:value(nodes.named[i], scope))
  end
  return arguments
end

-- Gives "break" or "continue" if a statement asks for that.
function Renderer:run(statements, scope)
  for _, statement in ipairs(statements) do
    local jump = self:visit(STATEMENTS, statement, scope)
    if jump then
      return jump
    end
  end
end

function Renderer:output_of(statements, scope)
  local outer = self.output
  self.output = {}
  local jump = self:run(statements, scope)
  if jump then
    fail("%s is outside a loop", jump)
  end
  local made = budget.concat(self.output)
  self.output = outer
  return made
end

-- Expressions.

function EXPRESSIONS.constant(_, node)
  return node.value
end

function EXPRESSIONS.name(_, node, scope)
  local value = scope[node.name]
  if value == nil then
    return values.undefined("'" .. node.name .. "'")
  end
  return value
end

function EXPRESSIONS.list(self, node, scope)
  return values.list(self:list(node, scope), node.kind)
end
EXPRESSIONS.tuple = EXPRESSIONS.list

function EXPRESSIONS.dict(self, node, scope)
  local dict, items = values.dict(), self:list(node, scope)
  for i = 1, #items, 2 do
    values.put(dict, items[i], items[i + 1])
  end
  return dict
end

function EXPRESSIONS.attribute(self, node, scope)
  return methods.attribute(self:value(node.subject, scope), node.name)
end

function EXPRESSIONS.item(self, node, scope)
  return methods.item(self:value(node.subject, scope), self:value(node.key, scope))
end

function EXPRESSIONS.slice(self, node, scope)
  local function bound(part)
    return part and self:value(part, scope) or nil
  end
  return methods.slice(self:value(node.subject, scope), bound(node.start), bound(node.stop), bound(node.step))
end

function EXPRESSIONS.call(self, node, scope)
  local subject = values.defined(self:value(node.subject, scope))
  if values.kind(subject) ~= "function" then
    fail("a %s cannot be called", values.kind(subject))
  end
  return subject.call(self:arguments(node.arguments, scope))
end

function EXPRESSIONS.filter(self, node, scope)
  return filters.apply(node.name, self:value(node.subject, scope), self:arguments(node.arguments, scope))
end

function EXPRESSIONS.test(self, node, scope)
  return operators.test(node.name, self:value(node.subject, scope), self:arguments(node.arguments, scope))
end

function EXPRESSIONS.sign(self, node, scope)
  local number = values.expect(values.numeric(self:value(node.subject, scope)), "number")
  return node.sign == "-" and -number or number
end

function EXPRESSIONS.arithmetic(self, node, scope)
  return operators.arithmetic(node.operator, self:value(node.left, scope), self:value(node.right, scope))
end

function EXPRESSIONS.comparison(self, node, scope)
  local left = self:value(node.operands[1], scope)
  for i, operator in ipairs(node.operators) do
    local right = self:value(node.operands[i + 1], scope)
    if not operators.COMPARISONS[operator](left, right) then
      return false
    end
    left = right
  end
  return true
end

EXPRESSIONS["not"] = function(self, node, scope)
  return not is_true(self:value(node.subject, scope))
end

EXPRESSIONS["and"] = function(self, node, scope)
  local left = self:value(node.left, scope)
  if is_true(left) == (node.kind == "or") then
    return left
  end
  return self:value(node.right, scope)
end
EXPRESSIONS["or"] = EXPRESSIONS["and"]

function EXPRESSIONS.choice(self, node, scope)
  if is_true(self:value(node.condition, scope)) then
    return self:value(node.yes, scope)
  elseif node.no then
    return self:value(node.no, scope)
  end
  return values.undefined("an `if` without an `else`")
end

function EXPRESSIONS.capture(self, node, scope)
  return self:output_of(node.body, inner_scope(scope))
end

-- Statements.

function STATEMENTS.text(self, node)
  table.insert(self.output, node.value)
end

function STATEMENTS.print(self, node, scope)
  local printed = writing.str(self:value(node.subject, scope))
  table.insert(self.output, printed)
end

STATEMENTS["if"] = function(self, node, scope)
  for _, branch in ipairs(node.branches) do
    if is_true(self:value(branch.condition, scope)) then
      return self:run(branch.body, scope)
    end
  end
  return self:run(node.otherwise or {}, scope)
end

function Renderer:assign(target, value, scope)
  if target.kind == "name" then
    scope[target.name] = value
  elseif target.kind == "attribute" then
    local namespace = self:value(target.subject, scope)
    if values.kind(namespace) ~= "namespace" then
      fail("only the attributes of a namespace can be set")
    end
    namespace.entries[target.name] = value
  else
    local items = values.items(value)
    if #items ~= #target then
      fail("%d values cannot be unpacked into %d names", #items, #target)
    end
    for i, part in ipairs(target) do
      self:assign(part, items[i], scope)
    end
  end
end

function STATEMENTS.set(self, node, scope)
  self:assign(node.target, self:value(node.subject, scope), scope)
end

local function loop_variable(items, i)
  budget.spend(4)
  local entries = { index = i, index0 = i - 1, revindex = #items - i + 1, revindex0 = #items - i, length = #items }
  entries.first = i == 1
  entries.last = i == #items
  entries.previtem = items[i - 1]
  entries.nextitem = items[i + 1]
  entries.cycle = values.callable(function(choices)
    return methods.item(values.list(choices), (i - 1) % math.max(#choices, 1))
  end)
  return { kind = "namespace", entries = entries }
end

function Renderer:items_for(node, scope)
  local subject, kept = self:value(node.subject, scope), {}
  local all = values.items(subject)
  for i = 1, #all do
    local passes = true
    if node.condition then
      local own = inner_scope(scope)
      self:assign(node.target, all[i], own)
      passes = is_true(self:value(node.condition, own))
    end
    if passes then
      kept[#kept + 1] = all[i]
    end
  end
  return kept
end

-- Each round has its own scope, which is why templates count in a namespace.
STATEMENTS["for"] = function(self, node, scope)
  local items = self:items_for(node, scope)
  for i = 1, #items do
    local own = inner_scope(scope)
    own.loop = loop_variable(items, i)
    self:assign(node.target, items[i], own)
    if self:run(node.body, own) == "break" then
      break
    end
  end
  if #items == 0 and node.otherwise then
    return self:run(node.otherwise, inner_scope(scope))
  end
end

STATEMENTS["break"] = function(_, node)
  return node.kind
end
STATEMENTS["continue"] = STATEMENTS["break"]

function STATEMENTS.macro(self, node, scope)
  scope[node.name] = values.callable(function(arguments)
    local own, bound = inner_scope(scope), { values.bind(arguments, node.parameters) }
    budget.spend(#node.parameters)
    for i, name in ipairs(node.parameters) do
      if bound[i] ~= nil then
        own[name] = bound[i]
      elseif node.defaults[i] then
        own[name] = self:value(node.defaults[i], own)
      else
        own[name] = values.undefined("the parameter '" .. name .. "'")
      end
    end
    return self:output_of(node.body, own)
  end)
end

--- `output_of(statements, scope)` renders, and `line` is where it has got to.
---@return table
function M.renderer()
  return setmetatable({ depth = 0, line = 1 }, Renderer)
end

return M
