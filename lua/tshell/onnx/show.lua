-- A model as text, without reading its weights.
local core = require("tshell.core")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local MOST_PORTS, MOST_PAIRS = 16, 6

local function add_ports(rows, role, ports)
  for i = 1, math.min(#ports, MOST_PORTS) do
    local port = ports[i]
    local shape = port.shape and text.printable(tostring(port.shape)) or ""
    table.insert(rows, { role, text.printable(port.name), port.type or port.dtype or port.kind, shape })
  end
  if #ports > MOST_PORTS then
    table.insert(rows, { role, ("... %d more"):format(#ports - MOST_PORTS) })
  end
end

local function add_pairs(rows, m)
  local all, keeper = m.state_pairs, private.keeper(m)
  for i = 1, math.min(#all, MOST_PAIRS) do
    local pair = all[i]
    local about = pair.doubt or pair.batch_axis and "batch axis " .. pair.batch_axis or "fixed batch"
    about = keeper and ("%s, now %s"):format(about, keeper.states:peek(pair.input).shape) or about
    table.insert(rows, { "state", text.printable(("%s <- %s, %s"):format(pair.input, pair.output, about)) })
  end
  rows[#rows + 1] = #all > MOST_PAIRS and { "state", ("... %d more"):format(#all - MOST_PAIRS) } or nil
end

-- The most first, in lines that fit the terminal.
local function add_counts(lines, label, counts, describe)
  local names, width = text.sorted_keys(counts), math.min(core.terminal_width(), 100)
  table.sort(names, function(a, b)
    return counts[a] > counts[b] or counts[a] == counts[b] and a < b
  end)
  for i, name in ipairs(names) do
    local entry = text.printable(describe(name, counts[name])) .. (i < #names and "," or "")
    if i == 1 or text.width(lines[#lines] .. entry) >= width then
      table.insert(lines, i == 1 and ("  %s:"):format(label) or "   ")
    end
    lines[#lines] = lines[#lines] .. " " .. entry
  end
end

local function add_contents(lines, m, operators, weights)
  add_counts(lines, "operators", operators, function(op, count)
    return ("%d %s"):format(count, op)
  end)
  add_counts(lines, "weights", weights, function(dtype, bytes)
    return ("%s of %s"):format(core.format_bytes(bytes), dtype)
  end)
  local others = {}
  for domain, version in pairs(m.opsets) do
    others[domain] = domain ~= "" and version or nil
  end
  add_counts(lines, "other opsets", others, function(domain, version)
    return ("%s %d"):format(domain, version)
  end)
end

local function heading(m, facts, weights)
  local bytes = 0
  for _, count in pairs(weights) do
    bytes = bytes + count
  end
  local parts = { text.count(facts.node_count, "node"), core.format_bytes(bytes) .. " of weights" }
  parts[#parts + 1] = m.opset and "opset " .. m.opset
  parts[#parts + 1] = m.device ~= "cpu" and "on " .. m.device or nil
  parts[#parts + 1] = m.is_stateful and "stateful" or nil
  if facts.producer ~= "" then
    parts[#parts + 1] = ("from %s %s"):format(facts.producer, facts.producer_version):gsub(" $", "")
  end
  return text.printable(("ONNX model %s: %s"):format(m.path, table.concat(parts, ", ")))
end

return function(m, facts)
  if facts.closed then
    return ("ONNX model %s, closed"):format(text.printable(m.path))
  end
  local rows = {}
  add_ports(rows, "input", m.inputs)
  add_ports(rows, "output", m.outputs)
  add_pairs(rows, m)
  local lines = text.columns(rows, "  ")
  local operators, weights = core.model_counts(facts.handle)
  table.insert(lines, 1, heading(m, facts, weights))
  add_contents(lines, m, operators, weights)
  if #m.unsupported > 0 then
    local names = table.concat(m.unsupported, ", ")
    table.insert(lines, "  unsupported operators: " .. text.printable(names))
  end
  return table.concat(lines, "\n")
end
