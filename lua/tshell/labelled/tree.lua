-- A dataset with groups below it as one frame. What is in a group is named by its path from the top, as "sub/t", and
-- so is a dimension that is the group's own and differs from another of its name. Such a frame has `groups`, a
-- list of {path, attrs} with parents first.
local align = require("tshell.labelled.align")
local companions = require("tshell.dataset.companions")
local dataset = require("tshell.dataset.dataset")
local frames = require("tshell.labelled.frame")
local variable = require("tshell.dataset.variable")

local M = {}

local function joined(path, name)
  return path == "" and name or path .. "/" .. name
end

-- As in a saved file, the fields of records are the variables of a group.
local function as_group(member)
  local spec = variable.is_variable(member) and variable.spec(member)
  if not spec then
    return not dataset.leads_back(member) and member or nil
  elseif spec.fields and not spec.is_type then
    local contents = { attrs = spec.attrs }
    for _, name in ipairs(spec.fields) do
      contents[name] = variable.new(spec.field(name))
    end
    return require("tshell").dataset(contents)
  end
end

local function collect(nodes, node)
  nodes[#nodes + 1], node.frame, node.elsewhere = node, frames.of_group(node.ds)
  for name, member in pairs(node.ds) do
    local below = as_group(member)
    if below then
      collect(nodes, { ds = below, path = joined(node.path, name), parent = node })
    end
  end
  return nodes
end

-- The group whose dimension it is: the nearest with labels for it, or else the highest that has it at that length.
local function owner_of(node, dim)
  local owner, holder = node, node
  while holder do
    if holder.sizes[dim] == node.sizes[dim] then
      owner = holder
      if holder.frame.coords[dim] and dataset.member(holder.ds, dim) then
        break
      end
    end
    holder = holder.parent
  end
  return owner
end

local function agree(one, other, dim)
  local a, b = one.frame.coords[dim], other.frame.coords[dim]
  if one.sizes[dim] ~= other.sizes[dim] or (a == nil) ~= (b == nil) then
    return false
  end
  return not a or align.same_labels(a, b)
end

-- Groups share a dimension's plain name if theirs is the top's, or if the top has none and all of theirs agree.
local function name_dimensions(nodes)
  local first, differs = {}, {}
  for _, node in ipairs(nodes) do
    node.sizes, node.dim_names = frames.sizes(node.frame), {}
    for dim in pairs(node.sizes) do
      first[dim] = first[dim] or node
      if first[dim] ~= node and owner_of(node, dim) == node and not agree(first[dim], node, dim) then
        node.dim_names[dim], differs[dim] = joined(node.path, dim), first[dim] ~= nodes[1] or nil
      end
    end
  end
  for _, node in ipairs(nodes) do
    for dim in pairs(node.sizes) do
      local owner = dim:find("^dim_%d+$") and node or owner_of(node, dim)
      if owner ~= node then
        node.dim_names[dim] = owner.dim_names[dim]
      elseif differs[dim] or dim:find("^dim_%d+$") then
        node.dim_names[dim] = joined(node.path, dim)
      end
    end
  end
end

-- A coordinate may be that of a group above, and a grid mapping that of any group.
local function path_of(node, name, top)
  local path, prefix = node.elsewhere[name], dataset.origin(top.ds):gsub("/$", "") .. "/"
  if path and path:sub(1, #prefix) == prefix then
    return path:sub(#prefix + 1)
  end
  local holder = node
  while holder and not dataset.member(holder.ds, name) do
    holder = holder.parent
  end
  return holder and joined(holder.path, name) or name
end

local function named_by_paths(node, top)
  return frames.map(node.frame, function(spec)
    local dims = {}
    for axis, dim in ipairs(spec.dims) do
      dims[axis] = node.dim_names[dim] or dim
    end
    return frames.change(spec, { name = path_of(node, spec.name, top), dims = dims })
  end)
end

-- A dimension that only groups have gets its labels from one of them, for selecting and grouping.
local function borrow_labels(whole, part)
  for _, spec in pairs(part.coords) do
    local dim = #spec.dims == 1 and spec.dims[1]
    if dim and not whole.coords[dim] and spec.name:match("[^/]*$") == dim then
      whole.coords[dim], whole.groups.borrowed[dim] = frames.change(spec, { name = dim }), spec.name
    end
  end
end

--- The frame of a dataset and all that is below it.
---@param ds table
---@return table
function M.flatten(ds)
  local nodes = collect({}, { ds = ds, path = "" })
  local top = nodes[1].frame
  if #nodes == 1 then
    return top
  end
  name_dimensions(nodes)
  local whole = { vars = {}, coords = {}, attrs = top.attrs, is_dataset = true, groups = { borrowed = {} } }
  local parts = {}
  for i, node in ipairs(nodes) do
    parts[i] = named_by_paths(node, nodes[1])
    whole.groups[#whole.groups + 1] = node.parent and { path = node.path, attrs = node.frame.attrs }
  end
  whole.companions = frames.companions_of(parts)
  for _, part in ipairs(parts) do
    for _, spec in ipairs(part.vars) do
      whole.vars[#whole.vars + 1] = not whole.companions[spec.name] and spec or nil
    end
    for name, spec in pairs(part.coords) do
      whole.coords[name] = whole.coords[name] or spec
    end
    borrow_labels(whole, part)
  end
  return whole
end

local function split(parts, name)
  local path, own = name:match("^(.*)/([^/]*)$")
  if parts[path] then
    return path, own
  end
  return "", name
end

-- CF finds a plain name in a variable's own group or one above it.
local function seen_from(parts, path)
  return function(name)
    local home, own = split(parts, name)
    local is_above = home == "" or (path .. "/"):sub(1, #home + 1) == home .. "/"
    return is_above and own or "/" .. name
  end
end

local function put_back(parts, spec, kind)
  local path, name = split(parts, spec.name)
  local dims = {}
  for axis, dim in ipairs(spec.dims) do
    dims[axis] = select(2, split(parts, dim))
  end
  local attrs = companions.rewrite(spec.attrs, seen_from(parts, path))
  local members = parts[path][kind]
  members[kind == "vars" and #members + 1 or name] = frames.change(spec, { name = name, dims = dims, attrs = attrs })
end

--- The frame of the top group, in which `below` lists the same for those in it, each with its `name`.
---@param whole table
---@return table
function M.unflatten(whole)
  local parts = { [""] = { vars = {}, coords = {}, companions = {}, attrs = whole.attrs, below = {} } }
  for _, group in ipairs(whole.groups) do
    local parent, name = split(parts, group.path)
    parts[group.path] = { name = name, vars = {}, coords = {}, companions = {}, attrs = group.attrs, below = {} }
    table.insert(parts[parent].below, parts[group.path])
  end
  for _, spec in ipairs(whole.vars) do
    put_back(parts, spec, "vars")
  end
  for _, kind in ipairs({ "coords", "companions" }) do
    for name, spec in pairs(whole[kind]) do
      local lender = whole.coords[whole.groups.borrowed[name]]
      if not (lender and align.same_labels(lender, spec)) then
        put_back(parts, spec, kind)
      end
    end
  end
  return parts[""]
end

return M
