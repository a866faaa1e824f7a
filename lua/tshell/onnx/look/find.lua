-- Finding nodes and values by name, pattern or operator.
local core = require("tshell.core")
local frozen = require("tshell.onnx.frozen")
local graphs = require("tshell.onnx.look.graphs")
local naming = require("tshell.onnx.naming")
local nearest = require("tshell.onnx.look.nearest")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

-- Names are full of dots and dashes, so only an anchor or a % makes a Lua pattern.
local function pattern_of(word)
  if word:find("^^") or word:find("$", -1, true) or word:find("%", 1, true) then
    return word
  end
  return word:find("[*?]") and "^" .. word:gsub("[%]%[().+$^-]", "%%%0"):gsub("%?", "."):gsub("%*+", ".*") .. "$"
end

-- A name such as "%5" is no Lua pattern, and matches only itself.
local function matcher(word)
  local pattern = pattern_of(word)
  return function(name)
    local done, found = false, nil
    if pattern and name ~= "" then
      done, found = core.try(string.find, name, pattern)
    end
    return name == word or done and found ~= nil
  end
end

local function any(list, test)
  for _, item in ipairs(list) do
    if test(item) then
      return true
    end
  end
  return false
end

local FIELDS = {
  name = function(node, test)
    return test(node.name) or node.scope and test(node.scope .. node.name)
  end,
  op = function(node, test)
    return test(node.op)
  end,
  input = function(node, test)
    return any(graphs.reads(node), test)
  end,
  output = function(node, test)
    return any(node.outputs, test)
  end,
}

local function filtered(nodes, field, word)
  local test, kept = matcher(type(word) == "string" and word or text.fail("%s must be a string", field)), {}
  for _, node in ipairs(nodes) do
    kept[#kept + 1] = FIELDS[field](node, test) and node or nil
  end
  return kept
end

local function by_word(nodes, word)
  for _, field in ipairs({ "name", "op", "output" }) do
    local found = filtered(nodes, field, word)
    if found[1] or field == "output" then
      return found
    end
  end
end

-- The node itself; or if it is another model's, those of its name.
local function like_node(nodes, given)
  local named = {}
  for _, node in ipairs(nodes) do
    if node.name == given.name and node.scope == given.scope then
      if graphs.key(node) == graphs.key(given) then
        return { node }
      end
      table.insert(named, node)
    end
  end
  return named
end

local function hint_for_nodes(m, word)
  local known = {}
  for _, node in ipairs(graphs.all_nodes(m)) do
    table.move({ node.name, node.op, node.outputs[1] }, 1, 3, #known + 1, known)
  end
  return type(word) == "string" and nearest(word, known) or ""
end

--- The nodes that `what` picks, in running order.
---@param m table
---@param what string|table|function
---@return table[]
function M.nodes(m, what)
  local nodes = graphs.all_nodes(m)
  if type(what) == "string" then
    return by_word(nodes, what)
  elseif type(what) == "table" and what.captures then
    return like_node(nodes, what)
  elseif type(what) == "table" and not what[1] then
    for field, word in pairs(text.check_options(what, text.sorted_keys(FIELDS))) do
      nodes = filtered(nodes, field, word)
    end
    return { table.unpack(nodes) }
  elseif type(what) ~= "table" and type(what) ~= "function" then
    text.fail(
      "nodes are picked by a name, a pattern, an operator, a table or a function, not %s",
      core.type_phrase(what)
    )
  end
  local picked, kept = {}, {}
  for _, part in ipairs(type(what) == "table" and naming.list(what) or {}) do
    for node in pairs(M.set_of(m, part)) do
      picked[node] = true
    end
  end
  for _, node in ipairs(nodes) do
    kept[#kept + 1] = (picked[node] or type(what) == "function" and what(frozen(node))) and node or nil
  end
  return kept
end

--- The same as a set. Raises if it is empty.
---@param m table
---@param what string|table|function
---@return table
function M.set_of(m, what)
  local set = {}
  for _, node in ipairs(M.nodes(m, what)) do
    set[node] = true
  end
  return next(set) and set or text.fail("%s: %s", m.path, M.none(m, what))
end

--- The same as a set of their keys, which outlasts the tables of the nodes; and their number.
---@param m table
---@param what string|table|function
---@return table
---@return integer
function M.keys_of(m, what)
  local keys, count = {}, 0
  for node in pairs(M.set_of(m, what)) do
    keys[graphs.key(node)], count = true, count + 1
  end
  return keys, count
end

--- What to say when `what` picks nothing.
---@param m table
---@param what any
---@return string
function M.none(m, what)
  local word = type(what) == "table" and (what.name or what.op) or what
  return ("no node matches%s%s"):format(
    type(word) == "string" and (" '%s'"):format(text.printable(word)) or "",
    hint_for_nodes(m, word)
  )
end

--- The end of the message for a name that no value has.
---@param m table
---@param name string
---@return string
function M.hint_for_value(m, name)
  for _, node in ipairs(graphs.all_nodes(m)) do
    if node.scope and any(node.outputs, matcher(name)) then
      return (" (it is inside '%s', where hooks and the debugger can see it)"):format(node.scope:sub(1, -2))
    elseif node.name == name and node.outputs[1] then
      return (" (that is a node, which makes '%s')"):format(text.printable(node.outputs[1]))
    end
  end
  return nearest(name, core.model_value_names(private.own(m).handle))
end

--- Raises unless the model's own graph has that value.
---@param m table
---@param name any
---@return integer
function M.value(m, name)
  if type(name) ~= "string" then
    text.fail("the name of a value must be a string, not %s", core.type_phrase(name))
  end
  return core.model_find(private.own(m).handle, name)
    or text.fail("%s: there is no value '%s'%s", m.path, text.printable(name), M.hint_for_value(m, name))
end

local function matching_values(m, word)
  local names, test = {}, matcher(word)
  for _, node in ipairs(pattern_of(word) and graphs.get(m).nodes or {}) do
    for _, name in ipairs(node.outputs) do
      names[#names + 1] = test(name) and name or nil
    end
  end
  return names
end

--- The names of values, each once, with every pattern replaced by the outputs of nodes that it matches.
---@param m table
---@param words string|string[]
---@return string[]
function M.values(m, words)
  local names, taken = {}, {}
  for _, word in ipairs(naming.list(words)) do
    local exact = type(word) ~= "string" or core.model_find(private.own(m).handle, word)
    local found = not exact and matching_values(m, word) or {}
    for _, name in ipairs(found[1] and found or { M.value(m, word) and word }) do
      names[#names + 1], taken[name] = not taken[name] and name or nil, true
    end
  end
  return names
end

local function show_nodes(nodes)
  local rows = {}
  for i, node in ipairs(nodes) do
    local flow = ("%s -> %s"):format(table.concat(node.inputs, ", "), table.concat(node.outputs, ", "))
    rows[i] = { text.printable((node.scope or "") .. node.name), text.printable(node.op), text.printable(flow) }
  end
  return table.concat(text.columns(rows, ""), "\n")
end

--- Nodes for the user, in a list that prints as a line each, or when it is empty as what `otherwise` gives.
---@param nodes table[]
---@param otherwise fun(): string
---@return table[]
function M.listed(nodes, otherwise)
  local list = {}
  for i, node in ipairs(nodes) do
    list[i] = frozen(node)
  end
  return setmetatable(list, {
    __tostring = function()
      return list[1] and show_nodes(list) or otherwise()
    end,
  })
end

return M
