-- How two models differ, in structure and in weights. Nodes are paired by their first output.
local arrays = require("tshell.dataset.diff")
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local naming = require("tshell.onnx.naming")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")
local ts = require("tshell")

local function shown(value)
  local format = require("tshell.show.value")
  return text.shorten((type(value) == "table" and format.show or format.brief)(value):gsub("%s+", " "), 200)
end

local function compare_sets(diff, prefix, ones, others, compare)
  local all = {}
  for _, set in ipairs({ ones, others }) do
    for key in pairs(set) do
      all[key] = true
    end
  end
  for _, key in ipairs(text.sorted_keys(all)) do
    if ones[key] == nil or others[key] == nil then
      diff.report(prefix .. key, ones[key] == nil and "only in the second" or "only in the first")
    else
      compare(diff, prefix .. key, ones[key], others[key], key)
    end
  end
end

local function compare_values(diff, path, a, b)
  if core.is_tensor(a) and core.is_tensor(b) then
    for _, entry in ipairs(arrays.datasets(ts.dataset({ x = a }), ts.dataset({ x = b }), diff.tolerance)) do
      diff.report(path, not entry.difference:find("^dims") and entry.difference or nil)
    end
  elseif not arrays.same_value(a, b) then
    diff.report(path, ("%s against %s"):format(shown(a), shown(b)))
  end
end

local function by_first_output(graph)
  local nodes = {}
  for _, node in ipairs(graph.nodes) do
    nodes[table.concat(node.outputs, "\0"):match("[^\0]+") or node.name] = node
  end
  return nodes
end

local compare_graphs

local function compare_nodes(diff, path, a, b)
  compare_values(
    diff,
    path .. " operator",
    (a.domain .. "." .. a.op):gsub("^%.", ""),
    ((b.domain .. "." .. b.op):gsub("^%.", ""))
  )
  compare_values(diff, path .. " inputs", a.inputs, b.inputs)
  compare_values(diff, path .. " outputs", a.outputs, b.outputs)
  compare_sets(diff, path .. " attribute ", a.attributes, b.attributes, compare_values)
  for _, number in ipairs(a.bodies or {}) do
    for _, other in ipairs(b.bodies or {}) do
      local one, two = graphs.get(diff[1], number), graphs.get(diff[2], other)
      if one.name == two.name then
        compare_values(diff, ("%s %s inputs"):format(path, one.name), one.inputs, two.inputs)
        compare_values(diff, ("%s %s outputs"):format(path, one.name), one.outputs, two.outputs)
        compare_graphs(diff, ("%s %s "):format(path, one.name), one, two)
      end
    end
  end
end

function compare_graphs(diff, prefix, a, b)
  compare_sets(diff, prefix .. "node making ", by_first_output(a), by_first_output(b), compare_nodes)
  compare_sets(diff, prefix .. "weight ", a.weights, b.weights, function(_, path, _, _, name)
    local one = core.model_weight(private.own(diff[1]).handle, name, a.number)
    compare_values(diff, path, one, core.model_weight(private.own(diff[2]).handle, name, b.number))
  end)
end

local function port_texts(ports)
  local texts = {}
  for i, port in ipairs(ports) do
    texts[port.name] = ("number %d, %s %s"):format(i, port.type or port.dtype or "?", port.shape or "")
  end
  return texts
end

-- Their types are those of their weights, and they have no place in a call.
local function optional_names(m)
  return naming.set_of(naming.of(m.optional_inputs))
end

local function opsets_of(m)
  local opsets = {}
  for domain, version in pairs(m.opsets) do
    opsets[domain == "" and "ai.onnx" or domain] = version
  end
  return opsets
end

--- A list of {path, difference}, which is empty when they are the same.
---@param a table
---@param b table
---@param tolerance table `rtol`, `atol`
---@return table[]
return function(a, b, tolerance)
  local found, diff = {}, { a, b, tolerance = tolerance }
  function diff.report(path, difference)
    found[#found + 1] = difference and { path = path, difference = difference }
  end
  compare_sets(diff, "opset ", opsets_of(a), opsets_of(b), compare_values)
  compare_sets(diff, "metadata ", a.metadata, b.metadata, compare_values)
  compare_sets(diff, "input ", port_texts(a.inputs), port_texts(b.inputs), compare_values)
  compare_sets(diff, "optional input ", optional_names(a), optional_names(b), compare_values)
  compare_sets(diff, "output ", port_texts(a.outputs), port_texts(b.outputs), compare_values)
  compare_graphs(diff, "", graphs.get(a), graphs.get(b))
  return found
end
