-- ts.concat and ts.merge, on frames.
local array = require("tshell.dataset.array")
local companions = require("tshell.dataset.companions")
local compute = require("tshell.labelled.compute")
local core = require("tshell.core")
local diff = require("tshell.dataset.diff")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.dataset.lazy")
local meaning = require("tshell.dataset.join_meaning")
local text = require("tshell.base.text")
local units = require("tshell.dataset.units")
local variable = require("tshell.dataset.variable")

local M = {}

-- Variables that are joined end to end need not have one name, so they go by this one.
local LONE = ""

local function item(i)
  return "item " .. i
end

-- All the specs of a frame, by name.
local function members_of(frame, lone_name)
  local members = {}
  for _, spec in ipairs(frame.vars) do
    members[not frame.is_dataset and lone_name or spec.name] = spec
  end
  for _, specs in ipairs({ frame.coords, frame.companions }) do
    for name, spec in pairs(specs) do
      members[name] = spec
    end
  end
  return members
end

-- The frames with their spans of time in common units, and the members of each.
local function comparable(list, lone_name)
  local made, members = {}, {}
  for i, frame in ipairs(list) do
    members[i] = members_of(frame, lone_name)
  end
  for i, converted in ipairs(meaning.converted_spans(members)) do
    made[i] = frames.map(list[i], function(spec, is_coordinate)
      return converted[not (is_coordinate or list[i].is_dataset) and lone_name or spec.name] or spec
    end)
    members[i] = members_of(made[i], lone_name)
  end
  return made, members
end

local function mapping_names(frame)
  local names = {}
  for _, spec in ipairs(frame.vars) do
    for _, name in ipairs(companions.mapping_names(spec.attrs)) do
      names[name] = true
    end
  end
  for name, spec in pairs(frame.companions or {}) do
    names[name] = names[name] or spec.attrs.grid_mapping_name ~= nil or nil
  end
  return names
end

-- The specs of a name in the items that have one, and a function that tells which item each is in.
local function namesakes(members, name)
  local specs, items = {}, {}
  for i, own in ipairs(members) do
    if own[name] then
      table.insert(specs, own[name])
      table.insert(items, i)
    end
  end
  return specs, function(place)
    return item(items[place])
  end
end

local function end_to_end(specs, dim, lengths)
  local model, arrays = meaning.first_along(specs, dim), {}
  local dims = model and model.dims or { dim, table.unpack(specs[1].dims) }
  local axis = variable.axis_of({ dims = dims }, dim)
  for i, spec in ipairs(specs) do
    arrays[i] = lazy.laid_along(spec, dims, dim, lengths[i])
    if not arrays[i] then
      text.fail("'%s' has other dimensions in item %d than in the first", spec.name, i)
    elseif not array.agree(arrays[1].shape, arrays[i].shape, axis) then
      text.fail("'%s' has other lengths in item %d than in the first, apart from '%s'", spec.name, i, dim)
    end
  end
  local changes = { dims = dims, array = array.concat(arrays, axis), files = variable.files_of_all(specs) }
  changes.array.chunks = arrays[1].chunks
  changes.attrs, changes.encoding = meaning.described(specs)
  return frames.change(specs[1], changes)
end

-- Variables of different names that are stacked, such as the inputs of a model, are each a quantity of their own.
-- The whole is called only what they all are.
local function as_channels(specs)
  local first, differs = specs[1], {}
  for _, spec in ipairs(specs) do
    differs.name = differs.name or spec.name ~= first.name
    differs.long_name = differs.long_name or spec.attrs.long_name ~= first.attrs.long_name
    differs.standard_name = differs.standard_name or spec.attrs.standard_name ~= first.attrs.standard_name
    differs.units = differs.units or not units.same(tostring(spec.attrs.units), tostring(first.attrs.units))
  end
  if not differs.name then
    return specs
  end
  local channels = {}
  for i, spec in ipairs(specs) do
    channels[i] = frames.change(spec, {})
    for _, name in ipairs({ "units", "long_name", "standard_name" }) do
      if differs[name] then
        channels[i].attrs[name] = nil
      end
    end
  end
  return channels
end

local function all_same(specs)
  for _, other in ipairs(specs) do
    if not compute.same_labels(specs[1], other) then
      return false
    end
  end
  return true
end

-- The lone grid mapping of an item is held against the first's, whatever it is called there.
local function joined_mapping(list, members, spec)
  local specs = {}
  for i, frame in ipairs(list) do
    local names = text.sorted_keys(mapping_names(frame))
    specs[i] = members[i][spec.name] or #names == 1 and members[i][names[1]] or spec
  end
  meaning.check_mappings(specs, item)
  return frames.change(spec, { attrs = (meaning.described(specs)) })
end

-- Bounds get the dimension if their coordinate did, and are left out unless all the items have them.
local function joined_bounds(list, coordinate, dim, lengths)
  local specs = {}
  for i, frame in ipairs(list) do
    specs[i] = frames.bounds(frame, frame.coords[coordinate.name])
    if not specs[i] then
      return not variable.axis_of(coordinate, dim) and specs[1] or nil
    end
  end
  meaning.check(specs, item)
  if not variable.axis_of(coordinate, dim) then
    return all_same(specs) and specs[1] or text.fail("the bounds '%s' differ between the items", specs[1].name)
  end
  local vertices = specs[1].dims[#specs[1].dims]
  for i, spec in ipairs(specs) do
    local dims = array.copy(spec.dims)
    dims[#dims] = vertices
    specs[i] = frames.change(spec, { dims = dims })
  end
  return end_to_end(specs, dim, lengths)
end

--- A frame of only the coordinates of dimensions, less those in a set.
---@param frame table
---@param left_out table
---@return table
function M.indexes_of(frame, left_out)
  return frames.map(frame, function(spec, is_coordinate)
    return is_coordinate and variable.is_index(spec) and not left_out[spec.name] and spec or nil
  end)
end

--- Along a dimension that they have, or a new first one. The other dimensions must agree.
---@param given table[] frames
---@param dim string
---@return table
function M.concat(given, dim)
  local _ <close> = core.on_host()
  local list, members = comparable(given, LONE)
  local first, others, lengths = list[1], {}, {}
  for i, frame in ipairs(list) do
    if frame.is_dataset ~= first.is_dataset then
      text.fail("item %d does not have the same variables as the first", i)
    elseif frame.coords[dim] and not first.coords[dim] then
      text.fail("'%s' is in item %d, and not in the first", dim, i)
    end
    for _, spec in ipairs(frame.is_dataset and frame.vars or {}) do
      if not members[1][spec.name] then
        text.fail("item %d does not have the same variables as the first, which lacks '%s'", i, spec.name)
      end
    end
    lengths[i], others[i] = frames.sizes(frame)[dim] or 1, M.indexes_of(frame, { [dim] = true })
  end
  compute.align(others)
  local mappings = mapping_names(first)
  local made = frames.map(first, function(spec, is_coordinate, is_companion)
    if mappings[spec.name] and is_coordinate and not variable.axis_of(spec, dim) then
      return joined_mapping(list, members, spec)
    elseif is_companion and not mappings[spec.name] then
      return nil
    end
    local name, specs = (is_coordinate or first.is_dataset) and spec.name or LONE, {}
    for i, own in ipairs(members) do
      specs[i] = own[name] or text.fail("'%s' is in the first item, and not in item %d", spec.name, i)
    end
    if name == LONE and not meaning.first_along(specs, dim) then
      specs = as_channels(specs)
    end
    meaning.check(specs, item)
    local varies = not is_coordinate or spec.name == dim or meaning.first_along(specs, dim) or not all_same(specs)
    return varies and end_to_end(specs, dim, lengths) or spec
  end)
  for name, coordinate in pairs(made.coords) do
    local bounds = frames.bounds(first, first.coords[name]) and joined_bounds(list, coordinate, dim, lengths)
    if bounds then
      made.companions[bounds.name] = bounds
    end
  end
  return made
end

-- An axis that its file did not name has nothing to do with those of other arrays.
local function without_unnamed_axes(spec)
  local dims, shape = {}, {}
  for axis, dim in ipairs(spec.dims) do
    if not ("/" .. dim):find("/dim_%d+$") then
      table.insert(dims, dim)
      table.insert(shape, spec.array.shape[axis])
    end
  end
  return { name = spec.name, dims = dims, array = { shape = shape } }
end

local function merged_coordinates(list)
  local outlines = {}
  for i, frame in ipairs(list) do
    outlines[i] = frames.map(frame, function(spec, is_coordinate)
      return is_coordinate and spec or without_unnamed_axes(spec)
    end)
  end
  return compute.align(outlines)
end

local function merged_companions(list, members)
  local merged, mappings = frames.companions_of(list), {}
  for _, frame in ipairs(list) do
    for name in pairs(mapping_names(frame)) do
      mappings[name] = true
    end
  end
  for name in pairs(mappings) do
    local specs, place = namesakes(members, name)
    if #specs > 1 then
      meaning.check_mappings(specs, place)
    end
  end
  for name in pairs(merged) do
    if not mappings[name] and not all_same((namesakes(members, name))) then
      text.fail("the bounds '%s' differ between the items", name)
    end
  end
  return merged
end

--- A dataset of all their variables. Two of one name must be equal.
---@param given table[] frames
---@return table
function M.merge(given)
  local _ <close> = core.on_host()
  local list, members = comparable(given)
  local merged = { vars = {}, coords = merged_coordinates(list), is_dataset = true }
  merged.attrs, merged.companions = list[1].is_dataset and list[1].attrs or {}, merged_companions(list, members)
  for name in pairs(merged.coords) do
    meaning.check(namesakes(members, name))
  end
  merged.groups = frames.groups_of(list)
  local by_name = {}
  for i, frame in ipairs(list) do
    for _, spec in ipairs(frame.vars) do
      local before = by_name[spec.name] or merged.coords[spec.name]
      if spec.name == frames.UNNAMED then
        text.fail("item %d has no name: give it one with rename", i)
      elseif before and diff.differ(before, spec) then
        text.fail("'%s' differs between the items: rename one", spec.name)
      elseif before then
        meaning.check(namesakes(members, spec.name))
      elseif not merged.companions[spec.name] then
        table.insert(merged.vars, spec)
      end
      by_name[spec.name] = spec
    end
  end
  return merged
end

return M
