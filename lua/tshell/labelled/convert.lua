-- From variables and datasets to frames, and back.
local attributes = require("tshell.dataset.attributes")
local companions = require("tshell.dataset.companions")
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.dataset.lazy")
local text = require("tshell.base.text")
local tree = require("tshell.labelled.tree")
local variable = require("tshell.dataset.variable")

local M = {}

---@param value table a variable or a dataset
---@return table
function M.of(value)
  if not frames.is_labelled(value) then
    text.fail("expected a variable or a dataset, not %s: methods are called with a colon", core.type_phrase(value))
  end
  if dataset.is_dataset(value) then
    return tree.flatten(value)
  end
  return (frames.of_group(value))
end

-- CF wants bounds to have the dimensions of their coordinate, and the vertices last.
local function in_order_of(coordinate, bounds)
  local order, is_same = {}, true
  for axis, dim in ipairs(bounds.dims) do
    local place = variable.axis_of(coordinate, dim) or #bounds.dims
    order[place], is_same = axis, is_same and place == axis
  end
  if is_same then
    return bounds
  end
  return frames.change(bounds, { dims = lazy.picked(bounds.dims, order), array = lazy.transpose(bounds.array, order) })
end

local NAMES_A_COMPANION = { bounds = true, climatology = true, grid_mapping = true }

-- Attributes stop naming companions that have gone or no longer fit, and a variable lets go of those that
-- nothing names. In a dataset those stay, as its variables do.
local function settled(frame)
  local offered, kept, present = frame.companions or {}, {}, {}
  for name, coordinate in pairs(frame.coords) do
    local bounds = frames.bounds(frame, coordinate)
    present[name] = true
    if bounds then
      kept[bounds.name] = in_order_of(coordinate, bounds)
    end
  end
  for _, spec in ipairs(frame.vars) do
    present[spec.name] = frame.is_dataset or present[spec.name]
    for _, name in ipairs(companions.mapping_names(spec.attrs)) do
      kept[name] = offered[name]
    end
  end
  if not frame.is_dataset then
    kept[frame.vars[1].name] = nil
  end
  local made = frames.with_references(frame, function(name, attribute)
    return (kept[name] or present[name] or not NAMES_A_COMPANION[attribute]) and name or nil
  end)
  made.companions = frames.companions_of({ { companions = kept }, frame.is_dataset and frame or nil })
  return made
end

-- A group as dataset.lua takes it.
local function as_group(frame)
  local names, members, is_coordinate = text.sorted_keys(frame.coords), {}, {}
  for _, name in ipairs(names) do
    members[name], is_coordinate[name] = frames.change(frame.coords[name], {}), true
  end
  for _, spec in ipairs(frame.vars) do
    names[#names + 1], members[spec.name] = not members[spec.name] and spec.name or nil, frames.change(spec, {})
  end
  for _, name in ipairs(text.sorted_keys(frame.companions)) do
    if not members[name] then
      names[#names + 1], members[name] = name, frames.change(frame.companions[name], {})
      is_coordinate[name] = members[name].is_coordinate
    end
  end
  for _, below in ipairs(frame.below or {}) do
    if members[below.name] then
      text.fail("the name '%s' is taken by a group", below.name)
    end
    names[#names + 1], members[below.name] = below.name, as_group(below)
  end
  local group = require("tshell.dataset.node").listed(names, members, attributes.copy(frame.attrs))
  group.coords = is_coordinate
  return group
end

--- The variable or the dataset that a frame stands for.
---@param frame table
---@return table
function M.wrap(frame)
  frame = settled(frame)
  if frame.is_dataset then
    local top = as_group(frame.groups and tree.unflatten(frame) or frame)
    return dataset.new(top, { name = "(computed)", description = "dataset", files = {} })
  end
  local spec = frames.change(frame.vars[1], {})
  spec.coords, spec.companions = frame.coords, frame.companions
  return variable.new(spec)
end

--- The same, but a variable of rank 0 is read, and gives a Lua value.
---@param frame table
---@return any
function M.wrap_value(frame)
  local made = M.wrap(frame)
  if frame.is_dataset or #frame.vars[1].dims > 0 then
    return made
  end
  return made["..."]
end

return M
