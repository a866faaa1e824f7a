-- Turns the tokens of a template into a tree, by recursive descent. Each node has a `kind` and a `line`.
local lexer = require("tshell.pretrained.template.lexer")
local text = require("tshell.base.text")
local values = require("tshell.pretrained.template.values")

local DEEPEST = 100

local CONSTANTS = { ["true"] = true, True = true, ["false"] = false, False = false }
CONSTANTS.none, CONSTANTS.None = values.NONE, values.NONE

local ENDS = { ["end"] = "the end", close = "the end of the tag" }

local MARKUP = text.set_of("safe escape e")

local COMPARISONS = text.set_of("== != < <= > >=")

-- From the loosest to the tightest. In Jinja even `**` groups from the left.
local ARITHMETIC = { text.set_of("+ -"), text.set_of("~"), text.set_of("* / // %"), text.set_of("**") }

local Parser = {}
Parser.__index = Parser

function Parser:peek(ahead)
  return self.tokens[math.min(self.at + (ahead or 0), #self.tokens)]
end

function Parser:next()
  local token = self:peek()
  self.at = self.at + 1
  return token
end

-- Whether the next token is that name or symbol, or of that kind.
function Parser:sees(word, ahead)
  local token = self:peek(ahead)
  if token.kind == "name" or token.kind == "symbol" then
    return token.value == word
  end
  return token.kind == word
end

function Parser:accept(word)
  return self:sees(word) and self:next()
end

function Parser:unexpected(wanted)
  local token = self:peek()
  local found = ENDS[token.kind] or ("'%s'"):format(text.shorten(tostring(token.value), 30))
  lexer.fail(token.line, "expected %s, not %s", wanted, found)
end

function Parser:expect(word)
  return self:accept(word) or self:unexpected(ENDS[word] or "'" .. word .. "'")
end

function Parser:name()
  return self:peek().kind == "name" and self:next().value or self:unexpected("a name")
end

function Parser:node(kind, fields)
  fields.kind = kind
  fields.line = self:peek(-1).line
  return fields
end

function Parser:nested(rule, ...)
  self.depth = self.depth + 1
  if self.depth > DEEPEST then
    lexer.fail(self:peek().line, "it is nested over %d deep", DEEPEST)
  end
  local result, more = rule(self, ...)
  self.depth = self.depth - 1
  return result, more
end

-- Calls `item` on each entry of a list with commas, up to the closing symbol.
function Parser:each_until(closing, item)
  while not self:accept(closing) do
    item()
    if not self:sees(closing) then
      self:expect(",")
    end
  end
end

-- Expressions.

function Parser:arguments()
  local arguments = { names = {}, named = {} }
  self:each_until(")", function()
    if self:peek().kind == "name" and self:sees("=", 1) then
      table.insert(arguments.names, self:name())
      self:next()
      table.insert(arguments.named, self:expression())
    else
      table.insert(arguments, self:expression())
    end
  end)
  return arguments
end

function Parser:collection()
  local items = {}
  if self:accept("[") then
    self:each_until("]", function()
      table.insert(items, self:expression())
    end)
    return self:node("list", items)
  elseif self:accept("{") then
    self:each_until("}", function()
      table.insert(items, self:expression())
      self:expect(":")
      table.insert(items, self:expression())
    end)
    return self:node("dict", items)
  elseif not self:accept("(") then
    self:unexpected("a value")
  end
  local inner = self:sees(")") and self:node("tuple", {}) or self:tuple(self.expression)
  self:expect(")")
  return inner
end

function Parser:primary()
  local kind = self:peek().kind
  if kind == "name" then
    local name = self:name()
    if CONSTANTS[name] ~= nil then
      return self:node("constant", { value = CONSTANTS[name] })
    end
    return self:node("name", { name = name })
  elseif kind ~= "constant" then
    return self:collection()
  end
  local value = self:next().value
  while type(value) == "string" and self:peek().kind == "constant" and type(self:peek().value) == "string" do
    value = value .. self:next().value
  end
  return self:node("constant", { value = value })
end

function Parser:bound()
  return not self:sees(":") and not self:sees("]") and self:expression()
end

function Parser:subscript(subject)
  local start = self:bound()
  local node
  if self:accept(":") then
    local stop = self:bound()
    local step = self:accept(":") and self:bound()
    node = self:node("slice", { subject = subject, start = start, stop = stop, step = step })
  else
    node = self:node("item", { subject = subject, key = start or self:unexpected("a value") })
  end
  self:expect("]")
  return node
end

function Parser:postfix(node)
  while true do
    if self:accept("(") then
      node = self:node("call", { subject = node, arguments = self:arguments() })
    elseif self:accept("[") then
      node = self:subscript(node)
    elseif not self:accept(".") then
      return node
    elseif math.type(self:peek().value) == "integer" then
      node = self:node("item", { subject = node, key = self:primary() })
    else
      node = self:node("attribute", { subject = node, name = self:name() })
    end
  end
end

function Parser:filter(subject)
  local name = self:name()
  local arguments = self:accept("(") and self:arguments() or { names = {}, named = {} }
  return self:node("filter", { subject = subject, name = name, arguments = arguments, is_markup = MARKUP[name] })
end

-- In Jinja, a text that is added to one that was marked as safe has its HTML escaped, even with escaping off.
function Parser:sum(left, right)
  local function escaped(node)
    if node.is_markup or not (left.is_markup or right.is_markup) then
      return node
    end
    return self:node("filter", { subject = node, name = "escape", arguments = { names = {}, named = {} } })
  end
  local node = self:node("arithmetic", { operator = "+", left = escaped(left), right = escaped(right) })
  node.is_markup = left.is_markup or right.is_markup
  return node
end

-- A test may take one argument without brackets, as in `n is divisibleby 3`.
function Parser:test(subject)
  local is_negated = self:accept("not")
  local name, arguments = self:name(), { names = {}, named = {} }
  local kind = self:peek().kind
  if self:accept("(") then
    arguments = self:arguments()
  elseif kind == "name" or kind == "constant" or self:sees("[") or self:sees("{") then
    if not (self:sees("else") or self:sees("or") or self:sees("and")) then
      arguments[1] = self:postfix(self:primary())
    end
  end
  local node = self:node("test", { subject = subject, name = name, arguments = arguments })
  return is_negated and self:node("not", { subject = node }) or node
end

function Parser:signed()
  local sign = self:accept("-") or self:accept("+")
  if sign then
    return self:node("sign", { sign = sign.value, subject = self:nested(self.signed) })
  end
  return self:postfix(self:primary())
end

function Parser:filtered()
  local node = self:signed()
  while self:sees("|") or self:sees("is") do
    node = self:next().value == "|" and self:filter(node) or self:test(node)
  end
  return node
end

function Parser:arithmetic(level)
  if not ARITHMETIC[level] then
    return self:filtered()
  end
  local node = self:arithmetic(level + 1)
  while self:peek().kind == "symbol" and ARITHMETIC[level][self:peek().value] do
    local operator = self:next().value
    local right = self:arithmetic(level + 1)
    if operator == "+" then
      node = self:sum(node, right)
    else
      node = self:node("arithmetic", { operator = operator, left = node, right = right })
    end
  end
  return node
end

function Parser:comparison_operator()
  if self:peek().kind == "symbol" and COMPARISONS[self:peek().value] or self:sees("in") then
    return self:next().value
  elseif self:sees("not") and self:sees("in", 1) then
    self.at = self.at + 2
    return "not in"
  end
end

function Parser:comparison()
  local operands, operators = { self:arithmetic(1) }, {}
  for operator in self.comparison_operator, self do
    table.insert(operators, operator)
    table.insert(operands, self:arithmetic(1))
  end
  return operators[1] and self:node("comparison", { operands = operands, operators = operators }) or operands[1]
end

function Parser:negation()
  if self:accept("not") then
    return self:node("not", { subject = self:nested(self.negation) })
  end
  return self:comparison()
end

function Parser:conjunction()
  local node = self:negation()
  while self:accept("and") do
    node = self:node("and", { left = node, right = self:negation() })
  end
  return node
end

function Parser:disjunction()
  local node = self:conjunction()
  while self:accept("or") do
    node = self:node("or", { left = node, right = self:conjunction() })
  end
  return node
end

function Parser:conditional()
  local node = self:disjunction()
  while self:accept("if") do
    local condition = self:disjunction()
    node = self:node("choice", { yes = node, condition = condition, no = self:accept("else") and self:expression() })
  end
  return node
end

function Parser:expression()
  return (self:nested(self.conditional))
end

-- One of what `rule` reads, or several with commas.
function Parser:tuple(rule)
  local items = { rule(self) }
  if not self:sees(",") then
    return items[1]
  end
  while self:accept(",") and not (self:sees("close") or self:sees(")")) do
    table.insert(items, (rule(self)))
  end
  return self:node("tuple", items)
end

-- Statements. Each is called after its keyword.

local STATEMENTS = {}

function Parser:target()
  if self:accept("(") then
    local inner = self:nested(self.tuple, self.target)
    self:expect(")")
    return inner
  end
  local node = self:node("name", { name = self:name() })
  return self:accept(".") and self:node("attribute", { subject = node, name = self:name() }) or node
end

function Parser:statement(endings)
  local token = self:next()
  if token.kind == "text" then
    return self:node("text", { value = token.value })
  elseif token.kind == "{{" then
    local node = self:node("print", { subject = self:tuple(self.expression) })
    self:expect("close")
    return node
  end
  local keyword = self:name()
  if not STATEMENTS[keyword] then
    local wanted = endings ~= "" and (", where %s is due"):format(endings:match("%S+$")) or ""
    lexer.fail(token.line, "the tag '%s' is not supported%s", keyword, wanted)
  end
  local node = STATEMENTS[keyword](self)
  node.line = token.line
  self:expect("close")
  return node
end

-- The statements up to a tag that is among `endings`, and that tag's keyword.
function Parser:statements(endings)
  local list, is_ending = {}, text.set_of(endings)
  while not (self:sees("{%") and is_ending[self:peek(1).value]) do
    if self:peek().kind == "end" then
      return endings == "" and list or lexer.fail(self:peek().line, "%s is missing", endings:match("%S+$"))
    end
    table.insert(list, self:statement(endings))
  end
  self:next()
  return list, self:name()
end

function Parser:body(endings)
  self:expect("close")
  return self:nested(self.statements, endings)
end

STATEMENTS["if"] = function(self)
  local branches, ending = {}, "elif"
  while ending == "elif" do
    local branch = { condition = self:tuple(self.disjunction) }
    branch.body, ending = self:body("elif else endif")
    table.insert(branches, branch)
  end
  return self:node("if", { branches = branches, otherwise = ending == "else" and self:body("endif") })
end

STATEMENTS["for"] = function(self)
  local node = { target = self:tuple(self.target) }
  self:expect("in")
  node.subject = self:tuple(self.disjunction)
  node.condition = self:accept("if") and self:expression()
  local ending
  node.body, ending = self:body("else endfor")
  node.otherwise = ending == "else" and self:body("endfor")
  return self:node("for", node)
end

-- The output of a block as a value, after any filters. The block itself comes after them.
function Parser:captured(has_filter, ending)
  local block = self:node("capture", {})
  local node = block
  while has_filter or self:accept("|") do
    node = self:filter(node)
    has_filter = false
  end
  block.body = self:body(ending)
  return node
end

function STATEMENTS.set(self)
  local target = self:tuple(self.target)
  local value = self:accept("=") and self:tuple(self.expression) or self:captured(false, "endset")
  return self:node("set", { target = target, subject = value })
end

function STATEMENTS.filter(self)
  return self:node("print", { subject = self:captured(true, "endfilter") })
end

-- It marks the assistant's part for training, and changes no text.
function STATEMENTS.generation(self)
  return self:node("print", { subject = self:captured(false, "endgeneration") })
end

function STATEMENTS.macro(self)
  local node = { name = self:name(), parameters = {}, defaults = {} }
  self:expect("(")
  self:each_until(")", function()
    table.insert(node.parameters, self:name())
    node.defaults[#node.parameters] = self:accept("=") and self:expression()
  end)
  node.body = self:body("endmacro")
  return self:node("macro", node)
end

for _, keyword in ipairs({ "break", "continue" }) do
  STATEMENTS[keyword] = function(self)
    return self:node(keyword, {})
  end
end

---@param source string
---@return table[] its statements
return function(source)
  return (setmetatable({ tokens = lexer.tokens(source), at = 1, depth = 0 }, Parser):statements(""))
end
