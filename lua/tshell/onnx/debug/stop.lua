-- Where the debugger stands, as text.
local core = require("tshell.core")
local format = require("tshell.show.value")
local graphs = require("tshell.onnx.look.graphs")
local summary = require("tshell.show.summary")
local text = require("tshell.base.text")
local values = require("tshell.onnx.values")

local function contents(x)
  if core.is_collection(x) then
    return values.describe(core.value_for_user(x, "cpu")), ""
  end
  local short = x.ndim <= 1 and x.size <= 6 and x.size > 0
  return summary.heading(x), short and format.brief(x) or summary.statistics(x)
end

local function origin(frame, name)
  local owner = frame:owner(name)
  local node = not owner.pinned[name] and owner.graph.producers[name]
  if owner.replaced and owner.replaced[name] then
    return "set by hand"
  elseif not node then
    return owner:is_weight(name) and "weight" or "input"
  elseif name:find(node.name .. "_output", 1, true) == 1 then
    return "from " .. node.op
  end
  return ("from %s (%s)"):format(node.name, node.op)
end

local function attributes(node)
  local parts = {}
  for i, name in ipairs(text.sorted_keys(node.attributes)) do
    local value = node.attributes[name]
    local is_list = type(value) == "table"
    local shown = is_list and format.show(value)
      or math.type(value) == "float" and ("%.7g"):format(value)
      or format.brief(value)
    parts[i] = ("%s = %s"):format(name, text.shorten(shown:gsub("%s+", " "), 60))
  end
  return parts[1] and "  " .. text.printable(table.concat(parts, ", "))
end

local function heading(at, phase)
  local around = at.frame.around
  local repeats = around and around.node.op ~= "If" and #around.node.domain == 0
  local round = repeats and (", round %d"):format(at.frame.round) or ""
  return text.printable(("%s %s (%s), node %d of %d%s"):format(phase, at:name(), at.node.op, at.turn, at.turns, round))
end

local function add_inputs(rows, at)
  for i, name in ipairs(graphs.reads(at.node)) do
    if at.inputs[i] then
      local kind, about = contents(at.inputs[i])
      table.insert(rows, { "in", text.printable(name), kind, about, text.printable(origin(at.frame, name)) })
    end
  end
  return rows
end

local function add_outputs(rows, at)
  for i, name in ipairs(at.outputs and at.node.outputs or {}) do
    rows[#rows + 1] = at.outputs[i] and { "out", text.printable(name), contents(at.outputs[i]) }
  end
  return rows
end

-- Where a terminal is too narrow, each value's numbers go under its name.
local function laid_out(rows)
  local lines, fits = text.columns(rows, "  "), true
  for _, line in ipairs(lines) do
    fits = fits and (text.width(line) <= core.terminal_width() or not core.is_terminal())
  end
  for i, row in ipairs(fits and {} or rows) do
    lines[i] = ("  %-3s  %s%s\n       %s  %s"):format(row[1], row[2], row[5] and "  " .. row[5] or "", row[3], row[4])
  end
  return lines
end

local function joined(lines, more)
  return table.concat(table.move(more, 1, #more, #lines + 1, lines), "\n")
end

local M = {}

---@param at table a place of the walk
---@param phase string
---@return string
function M.stop(at, phase)
  return joined({ heading(at, phase), attributes(at.node) or nil }, laid_out(add_outputs(add_inputs({}, at), at)))
end

--- What the node that has just run made.
---@param at table
---@return string
function M.results(at)
  return joined({ text.printable("ran " .. at:name()) }, laid_out(add_outputs({}, at)))
end

return M
