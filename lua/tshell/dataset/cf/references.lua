-- The attributes that name variables, in a plan that is about to be written: see plan.lua.
local companions = require("tshell.dataset.companions")
local remarks = require("tshell.dataset.remarks")
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

local M = {}

local function words_of(written)
  local words = {}
  for word in (type(written) == "string" and written or ""):gmatch("%S+") do
    words[#words + 1] = word
  end
  return words
end

local function bare(name)
  return name:match("[^/]*$")
end

local function add_bare_names(set, written)
  for _, name in ipairs(words_of(written)) do
    set[bare(name)] = true
  end
end

-- The sets of the coordinates that are `named` already, and of the variables that `describe` others.
local function survey(specs, listed_by_group)
  local named, describe = {}, {}
  add_bare_names(named, listed_by_group)
  for _, spec in ipairs(specs) do
    add_bare_names(named, spec.encoding.coordinates)
    add_bare_names(describe, (companions.bounds_name(spec.attrs)))
    add_bare_names(describe, table.concat(companions.mapping_names(spec.attrs), " "))
  end
  return named, describe
end

--- Coordinates that are not those of a dimension are named by the variables that lie along them, or else by the
--- group. A variable from a file names those that it named there, and any that nothing names.
---@param ds table
---@param specs table[] of the group's variables
---@param group table
function M.name_coordinates(ds, specs, group)
  local coords, auxiliary, listed = ds.coords, {}, {}
  local named, describe = survey(specs, ds.encoding.coordinates)
  for _, name in ipairs(text.sorted_keys(coords)) do
    auxiliary[#auxiliary + 1] = not variable.is_index(variable.spec(coords[name])) and name or nil
  end
  for i, spec in ipairs(specs) do
    local names, attrs = words_of(spec.encoding.coordinates), group.variables[i].attrs
    local takes_more = not (names[1] or coords[spec.name] or describe[spec.name])
    for _, name in ipairs(takes_more and auxiliary or {}) do
      local is_settled = spec.source ~= nil and named[name]
      names[#names + 1] = not is_settled and variable.lies_along(variable.spec(coords[name]), spec) and name or nil
    end
    attrs.coordinates = attrs.coordinates or names[1] and table.concat(names, " ")
    add_bare_names(listed, attrs.coordinates)
  end
  local names = words_of(group.attrs.coordinates)
  add_bare_names(listed, group.attrs.coordinates)
  local known = #names
  for _, name in ipairs(auxiliary) do
    names[#names + 1] = not listed[name] and name or nil
  end
  if #names > known then
    group.attrs.coordinates = table.concat(names, " ")
  end
end

-- CF looks in the group of the variable that has the attribute, and then in those above it.
local function leads_somewhere(paths, group, name)
  if name:find("^/") then
    return paths[name]
  end
  while group and name:find("^%.%./") do
    group, name = group.parent, name:sub(4)
  end
  while group and not paths[group.path .. "/" .. name] do
    group = group.parent
  end
  return group ~= nil
end

-- Some files describe a projection or a boundary in words there. That names nothing, and would be lost.
local function is_prose(attribute, attrs)
  local written = attrs[attribute]
  if attribute == "mesh" and not (attrs.location or attrs.location_index_set) then
    return true
  elseif type(written) ~= "string" or #words_of(written) < 2 then
    return false
  elseif attribute == "grid_mapping" or attribute == "cell_measures" or attribute == "formula_terms" then
    return not written:find("^%s*[^%s:]+%s*:")
  end
  return attribute ~= "ancillary_variables" and not attribute:find("coordinates$")
end

--- Takes the names of variables that are not in the file out of all attributes. Cell measures may be in another
--- file, if `external_variables` says so.
---@param top table
---@param groups table[] all in the plan
---@param file string its name
function M.drop_dangling(top, groups, file)
  local paths, external, dropped = {}, {}, {}
  add_bare_names(external, top.attrs.external_variables)
  for _, group in ipairs(groups) do
    for _, stored in ipairs(group.variables) do
      paths[stored.path] = true
    end
  end
  for _, group in ipairs(groups) do
    local function new_name(name, attribute)
      if leads_somewhere(paths, group, name) or attribute == "cell_measures" and external[name] then
        return name
      elseif leads_somewhere(paths, group, bare(name)) then
        return bare(name)
      elseif attribute ~= "coordinates" then
        dropped[("'%s' in %s"):format(name, attribute)] = true
      end
    end
    for _, stored in ipairs(group.variables) do
      stored.attrs = companions.rewrite(stored.attrs, function(name, attribute)
        return is_prose(attribute, stored.attrs) and name or new_name(name, attribute)
      end)
    end
  end
  if next(dropped) then
    local names = text.shorten(table.concat(text.sorted_keys(dropped), ", "), 200)
    remarks.add(("%s: attributes no longer name what is not in the file: %s"):format(file, names))
  end
end

return M
