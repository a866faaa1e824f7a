-- A model with other sizes, weights, names or metadata.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local example = require("tshell.onnx.example")
local impossible = require("tshell.onnx.simplify.impossible")
local kinds = require("tshell.base.kinds")
local graphs = require("tshell.onnx.look.graphs")
local nearest = require("tshell.onnx.look.nearest")
local private = require("tshell.onnx.private")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")
local values = require("tshell.onnx.values")

local M = {}

local function fix_port(port, lengths, is_input)
  for i, length in ipairs(port.shape or {}) do
    local by_place = is_input and lengths[("%s:%d"):format(port.name, i - 1)]
    port.shape[i] = by_place or lengths[length] or length
  end
  return port
end

local function has_branches(m)
  for _, node in ipairs(graphs.all_nodes(m)) do
    if node.op == "If" and m.opset >= 7 then
      return true
    end
  end
  return false
end

-- Simplifying finds them, and the other nodes stay as they are.
local function without_impossible_branches(m)
  local simplified, root = builder.from(m), builder.from(m)
  require("tshell.onnx.simplify.simplify").graph(simplified)
  if simplified.always_fails then
    text.fail("%s: node '%s' cannot take those sizes", m.path, simplified.always_fails.name)
  end
  for _, emptied in ipairs(simplified.emptied or {}) do
    root:each_graph(function(graph)
      for _, node in ipairs(graph.nodes) do
        if node.source == emptied.source then
          impossible.empty_branch(graph, node, emptied.which, emptied.dtypes)
        end
      end
    end)
  end
  return simplified.emptied and root:model() or m
end

---@param m table
---@param sizes table
---@return table
function M.with_sizes(m, sizes)
  local lengths, open = example.sizes(m, sizes)
  for _, name in ipairs(open) do
    lengths[name] = nil
  end
  if not next(lengths) then
    text.fail("%s: none of its inputs has such a size", m.path)
  end
  local graph = builder.from(m)
  for _, port in ipairs(graph.inputs) do
    fix_port(port, lengths, true)
  end
  for _, port in ipairs(graph.outputs) do
    fix_port(port, lengths)
  end
  for name, message in pairs(graph.inner) do
    graph.inner[name] = proto.write_port(fix_port(proto.read_port(message), lengths))
  end
  return has_branches(m) and without_impossible_branches(graph:model()) or graph:model()
end

local function require_table(value, form)
  if type(value) ~= "table" or rawlen(value) > 0 then
    text.fail("expected a table of %s", form)
  end
  return value
end

local function like_weight(m, name, x)
  local weights = private.facts(m).weights
  local old = weights[name]
  if not old then
    text.fail("%s: there is no weight '%s'%s", m.path, name, nearest(tostring(name), text.sorted_keys(weights)))
  elseif not core.is_tensor(x) then
    x = getmetatable(x) and values.read(x) or values.in_dtype(x, old.dtype)
  end
  local converts = x.dtype == old.dtype or x.dtype:find("float") and old.dtype:find("float")
  if x.shape ~= old.shape or not converts then
    text.fail("%s: weight '%s' is %s %s, not %s", m.path, name, old.dtype, old.shape, values.describe(x))
  end
  return core.tensor(x, old.dtype)
end

---@param m table
---@param weights table
---@return table
function M.with_weights(m, weights)
  local graph = builder.from(m)
  for _, name in ipairs(text.sorted_keys(require_table(weights, "name = tensor"))) do
    graph:set_weight(name, like_weight(m, name, weights[name]))
  end
  return graph:model()
end

---@param m table
---@param entries table
---@return table
function M.with_metadata(m, entries)
  local graph = builder.from(m)
  for key, value in pairs(require_table(entries, "name = text")) do
    if type(key) ~= "string" or type(value) ~= "string" and value ~= false then
      text.fail("%s: metadata holds texts by name, and its '%s' is %s", m.path, key, core.type_phrase(value))
    end
    graph.metadata[key] = value or nil
  end
  return graph:model()
end

-- All that can be renamed, as sets by kind.
local function names_in(root)
  local found = { value = {}, node = {}, size = {} }
  root:each_graph(function(graph)
    for name in pairs(graph:defined()) do
      found.value[name] = true
    end
    for _, node in ipairs(graph.nodes) do
      found.node[node.name] = true
    end
  end)
  for _, ports in ipairs({ root.inputs, root.outputs }) do
    for _, port in ipairs(ports) do
      for _, length in ipairs(port.shape or {}) do
        if type(length) == "string" and length ~= "?" then
          found.size[length] = true
        end
      end
    end
  end
  return found
end

-- Sorts the renamings by kind. Two sizes may be given one name, which says that they are equal.
local function check_renaming(m, names, found)
  local by_kind, given = { value = {}, node = {}, size = {} }, { value = {}, node = {} }
  for _, old in ipairs(text.sorted_keys(names)) do
    local new, is_known = names[old], false
    if type(new) ~= "string" or new == "" or new:find("%z") then
      text.fail("%s: the new name of '%s' must be a text that is not empty", m.path, old)
    end
    for _, kind in ipairs({ "value", "node", "size" }) do
      if found[kind][old] then
        if given[kind] and (given[kind][new] or found[kind][new] and not names[new]) then
          text.fail("%s: '%s' cannot become '%s': another %s has that name", m.path, old, new, kind)
        elseif given[kind] then
          given[kind][new] = true
        end
        by_kind[kind][old] = new
        is_known = true
      end
    end
    if not is_known then
      local known = text.sorted_keys(found.value)
      table.move(text.sorted_keys(found.node), 1, #text.sorted_keys(found.node), #known + 1, known)
      text.fail("%s: no value, node or size is named '%s'%s", m.path, old, nearest(tostring(old), known))
    end
  end
  return by_kind
end

-- Each graph renames only what it defines, and in two steps, so that names can be swapped.
local function rename_values(root, names)
  local back = {}
  for old, new in pairs(names) do
    back["\0" .. old] = new
  end
  root:each_graph(function(graph)
    local own = {}
    for name in pairs(graph:defined()) do
      own[name] = names[name] and "\0" .. name
    end
    graph:rename(own)
  end)
  root:each_graph(function(graph)
    graph:rename(back)
  end)
end

-- Only its name marks an adapter, and with it the other weights as frozen.
local function keep_adapters_alone_trained(root, names)
  local is_adapter, is_needed = require("tshell.onnx.learnt").is_adapter, false
  for old, new in pairs(names) do
    is_needed = is_needed or is_adapter(old) and not is_adapter(new)
  end
  for name, weight in pairs(is_needed and root.weights or {}) do
    weight.is_frozen = not is_adapter(name)
  end
end

---@param m table
---@param names table old = new
---@return table
function M.rename(m, names)
  if not kinds.is_plain(names) then
    text.fail("expected a table of old name = new name")
  end
  local root = builder.from(m)
  local renamed = check_renaming(m, require_table(names, "old name = new name"), names_in(root))
  keep_adapters_alone_trained(root, renamed.value)
  rename_values(root, renamed.value)
  root:each_graph(function(graph)
    for _, node in ipairs(graph.nodes) do
      node.name = renamed.node[node.name] or node.name
    end
    for _, ports in ipairs({ graph.inputs, graph.outputs }) do
      for _, port in ipairs(ports) do
        fix_port(port, renamed.size)
      end
    end
    for name, message in pairs(next(renamed.size) and graph.inner or {}) do
      graph.inner[name] = proto.write_port(fix_port(proto.read_port(message), renamed.size))
    end
  end)
  return root:model()
end

return M
