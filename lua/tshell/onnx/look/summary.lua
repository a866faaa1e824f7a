-- A graph as text, folded by the scopes in its nodes' names.
local core = require("tshell.core")
local private = require("tshell.onnx.private")
local shapes_of = require("tshell.onnx.look.shapes")
local text = require("tshell.base.text")

local SCREENFUL, MOST_LINES, LOOSE_NODES, OPERATORS_SHOWN = 60, 400, 3, 3
local SLASH = ("/"):byte()

local function amount(count)
  local unit = 1
  while count >= 999.5 and unit < 6 do
    count, unit = count / 1000, unit + 1
  end
  return count == 0 and "" or ("%.3g%s"):format(count, ({ "", "k", "M", "G", "T", "P" })[unit])
end

-- A scope's items are scopes, and the places of nodes. A node with others inside it is their scope's `own`.
local function grow_tree(names)
  local separator = table.concat(names):find("/", 1, true) and "/" or "."
  local last_part = separator == "/" and "^(.*)/([^/]*)$" or "^(.*)%.([^.]*)$"
  local before_last = "^(.*)%" .. separator
  local root = { items = {} }
  local scopes = { [""] = root }
  local function scope_at(path)
    if not scopes[path] then
      local above, own = path:match(last_part)
      local parent = scope_at(above or "")
      scopes[path] = own == "" and parent or { name = own or path, items = {} }
      if own ~= "" then
        parent.items[#parent.items + 1], parent.has_scopes = scopes[path], true
      end
    end
    return scopes[path]
  end
  for i, name in ipairs(names) do
    local following = names[i + 1] or ""
    if following:byte(#name + 1) == SLASH and following:sub(1, #name) == name then
      scope_at(name).own = i
    else
      local items = scope_at(name:match(before_last) or "").items
      items[#items + 1] = i
    end
  end
  return root, scopes, last_part
end

local function add_up(view, scope)
  local count, parameters, work, last = scope.own and 1 or 0, 0, 0, 0
  for _, item in ipairs(scope.items) do
    if type(item) == "table" then
      add_up(view, item)
      count, parameters, work, item = count + item.count, parameters + item.parameters, work + item.work, item.last
    else
      count, parameters, work = count + 1, parameters + view.parameters[item], work + view.work[item]
    end
    last = item > last and item or last
  end
  scope.count, scope.parameters, scope.work, scope.last = count, parameters, work, scope.own or last
  return scope
end

local function count_operators(view, scope, counts)
  for _, item in ipairs(scope.items) do
    if view.ops[item] then
      counts[view.ops[item]] = (counts[view.ops[item]] or 0) + 1
    else
      count_operators(view, item, counts)
    end
  end
  return counts
end

local function stretch(scope, first, last)
  return { name = "...", items = table.move(scope.items, first, last, 1, {}) }
end

-- Among scopes, a run of nodes is one line. So is the middle of a very long list.
local function shown_items(view, scope)
  local items, shown, first = scope.items, {}, 1
  if view.all then
    return items
  elseif #items > MOST_LINES then
    shown =
      table.move(items, 1, SCREENFUL, 1, { [SCREENFUL + 1] = add_up(view, stretch(scope, SCREENFUL + 1, #items - 10)) })
    return table.move(items, #items - 9, #items, SCREENFUL + 2, shown)
  end
  for i = 1, scope.has_scopes and #items + 1 or 0 do
    if math.type(items[i]) == nil then
      local run = i - first > LOOSE_NODES and { add_up(view, stretch(scope, first, i - 1)) }
        or stretch(scope, first, i - 1).items
      table.move(run, 1, #run, #shown + 1, shown)
      shown[#shown + 1], first = items[i], i + 1
    end
  end
  return scope.has_scopes and shown or items
end

-- Of layers that are alike, only the first is opened.
local function add_lines(view, scope, depth, lines, indent)
  local opened = {}
  scope.shown = scope.shown or shown_items(view, scope)
  for _, item in ipairs(scope.shown) do
    lines[#lines + 1] = { item, indent }
    local kind = type(item) == "table" and item.name ~= "..." and item.name:gsub("%d+", "") .. item.parameters
    if kind and depth > 1 and (view.all or not opened[kind] and item.count > 1) then
      opened[kind] = item.name:find("%d")
      add_lines(view, item, depth - 1, lines, indent .. "  ")
    end
  end
  return lines
end

local function fitting_lines(view, scope)
  local lines = add_lines(view, scope, 1, {}, "")
  for depth = 2, math.maxinteger do
    local deeper = add_lines(view, scope, depth, {}, "")
    if #deeper == #lines or #deeper > SCREENFUL then
      return lines
    end
    lines = deeper
  end
end

local function operators_text(view, scope)
  local counts = count_operators(view, scope, {})
  local ops = text.sorted_keys(counts)
  if scope.count == 1 then
    return ops[1]
  end
  table.sort(ops, function(a, b)
    local x = a == "Constant" and 0 or counts[a]
    local y = b == "Constant" and 0 or counts[b]
    return x > y or x == y and a < b
  end)
  local listed = table.concat(ops, " ", 1, math.min(#ops, OPERATORS_SHOWN))
  return ("%d: %s%s"):format(scope.count, listed, #ops > OPERATORS_SHOWN and " ..." or "")
end

local function cells(view, item, indent)
  local scope = type(item) == "table" and item or add_up(view, { items = { item } })
  local name = scope.name or select(2, view.names[item]:match(view.last_part)) or view.names[item]
  local dtype, lengths = view.shapes:of(scope.last, true)
  return {
    indent .. text.printable(name),
    text.printable((scope.own and view.ops[scope.own] .. " of " or "") .. operators_text(view, scope)),
    dtype and text.printable(("%s %s"):format(dtype, core.tuple(lengths))) or "?",
    amount(scope.parameters),
    amount(scope.work),
  }
end

local function chosen_scope(m, scopes, path)
  if type(path) ~= "string" then
    text.fail("scope must be a string, not %s", core.type_phrase(path))
  end
  local bare = path:gsub("/+$", "")
  local hint = not (scopes[bare] or scopes["/" .. bare])
    and require("tshell.onnx.look.nearest")(bare, text.sorted_keys(scopes))
  return scopes[bare] or scopes["/" .. bare] or text.fail("%s: there is no scope '%s'%s", m.path, path, hint)
end

---@param m table
---@param options table `scope`, `depth`, `all`, `sizes`
---@return string
return function(m, options)
  local view = { all = options.all, shapes = options.sizes and shapes_of.new(m, options.sizes) or shapes_of.kept(m) }
  view.names, view.ops, view.parameters, view.work =
    core.inferred_nodes(private.own(m).handle, view.shapes.base.inference)
  local root, scopes, last_part = grow_tree(view.names)
  local top, depth =
    add_up(view, options.scope and chosen_scope(m, scopes, options.scope) or root),
    text.optional_count("depth", options.depth)
  view.last_part = last_part
  local rows = { { "name", "operators", "output", "parameters", "multiply-adds" } }
  for i, line in
    ipairs((depth or view.all) and add_lines(view, top, depth or math.huge, {}, "") or fitting_lines(view, top))
  do
    rows[i + 1] = cells(view, line[1], line[2])
  end
  rows[#rows + 1] = { "total", text.count(top.count, "node"), "", amount(top.parameters), amount(top.work) }
  local lines, usual = text.columns(rows, ""), view.shapes:usual_text()
  lines[#lines + 1] = usual ~= "" and top.work > 0 and ("Multiply-adds are for %s."):format(usual) or nil
  return table.concat(lines, "\n")
end
