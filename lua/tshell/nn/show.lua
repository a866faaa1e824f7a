-- A module as text: its tree, with its parameters counted and its states.
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local value = require("tshell.show.value")

local function with_commas(count)
  return (tostring(count):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", ""))
end

-- By the prefix of each module, with those of the modules below it.
local function count_parameters(module)
  local counts = {}
  for path, x in module:parameters() do
    for past in ("." .. path):gmatch("()%.") do
      local prefix = path:sub(1, past - 1)
      counts[prefix] = (counts[prefix] or 0) + x.size
    end
  end
  return counts
end

local function mode_text(batch)
  return batch and (" (stateful, batch %d)"):format(batch) or " (not stateful)"
end

return function(module)
  local lines, counts, batches = {}, count_parameters(module), {}
  for _, node in ipairs(tree.nodes(module)) do
    local indent, count = ("  "):rep(node.depth), counts[node.prefix]
    batches[node.depth] = node.states.batch or false
    local mode = batches[node.depth] ~= batches[node.depth - 1] and mode_text(node.states.batch) or ""
    local label = node.depth > 0 and node.prefix:match("([^.]*)%.$") .. ": " or ""
    local size = count and (", %s parameter%s"):format(with_commas(count), count == 1 and "" or "s") or ""
    table.insert(lines, indent .. label .. node.own.name .. mode .. size)
    for _, name in ipairs(node.states.names) do
      table.insert(
        lines,
        ("%s  state %s = %s"):format(indent, text.printable(name), value.brief(node.states:peek(name)))
      )
    end
  end
  return table.concat(lines, "\n")
end
