-- The variables that CF attributes name. Bounds and grid mappings are companions: they describe where a
-- variable's cells lie, so they go wherever it goes, though they are not among its coordinates.
local attributes = require("tshell.dataset.attributes")
local dataset = require("tshell.dataset.dataset")
local variable = require("tshell.dataset.variable")

local M = {}

--- The attributes by which a coordinate names the edges of its cells.
M.BOUNDS = { "bounds", "climatology" }

-- Each of these gives the text with `new_name(name)` for each name in it, and without those for which that is nil.

local function rewrite_list(written, new_name)
  local kept = {}
  for name in written:gmatch("%S+") do
    kept[#kept + 1] = new_name(name)
  end
  return table.concat(kept, " ")
end

-- "area: cell_area volume: cell_volume"
local function rewrite_terms(written, new_name)
  local kept, is_whole = {}, true
  for term, name in written:gmatch("([^%s:]+)%s*:%s*(%S+)") do
    local new = new_name(name)
    kept[#kept + 1] = new and term .. ": " .. new
    is_whole = is_whole and new ~= nil
  end
  return table.concat(kept, " "), is_whole
end

-- A formula that lacks a term would mean that the term is zero.
local function rewrite_formula(written, new_name)
  local rewritten, is_whole = rewrite_terms(written, new_name)
  return is_whole and rewritten or ""
end

-- "crs", or mappings with the coordinates that each is for: "osgb: x y wgs84: lat lon"
local function rewrite_mappings(written, new_name)
  if not written:find(":") then
    return rewrite_list(written, new_name)
  end
  local kept = {}
  for entry in written:gsub("([^%s:]+)%s*:", "\n%1: "):gmatch("\n([^\n]+)") do
    local mapping, coordinates = entry:match("^(.-):(.*)")
    if mapping then
      mapping, coordinates = new_name(mapping), rewrite_list(coordinates, new_name)
      kept[#kept + 1] = mapping and coordinates ~= "" and mapping .. ": " .. coordinates or nil
    end
  end
  return table.concat(kept, " ")
end

local REWRITERS = {
  ancillary_variables = rewrite_list,
  bounds = rewrite_list,
  cell_measures = rewrite_terms,
  climatology = rewrite_list,
  coordinates = rewrite_list,
  formula_terms = rewrite_formula,
  grid_mapping = rewrite_mappings,
  quantization = rewrite_list,
}

--- The set of the attributes that name the parts of a geometry, or of a UGRID mesh.
M.STRUCTURE = {}
for attribute in ([[geometry interior_ring node_count part_node_count mesh location_index_set node_coordinates
  edge_coordinates face_coordinates volume_coordinates edge_node_connectivity face_node_connectivity
  face_edge_connectivity face_face_connectivity edge_face_connectivity boundary_node_connectivity
  volume_node_connectivity volume_edge_connectivity volume_face_connectivity volume_volume_connectivity
  volume_shape_type]]):gmatch("%S+") do
  M.STRUCTURE[attribute], REWRITERS[attribute] = true, rewrite_list
end

--- Attributes in which the variables that they name have other names. A name for which `new_name` gives nil is
--- left out, and so is an attribute that then names nothing. If no name changes, it gives `attrs` itself.
---@param attrs table
---@param new_name fun(name: string, attribute: string): string?
---@return table
function M.rewrite(attrs, new_name)
  local result = attrs
  for attribute, written in pairs(attrs) do
    if REWRITERS[attribute] and type(written) == "string" then
      local changes = false
      local rewritten = REWRITERS[attribute](written, function(name)
        local new = new_name(name, attribute)
        changes = changes or new ~= name
        return new
      end)
      if changes then
        result = result == attrs and attributes.copy(attrs) or result
        result[attribute] = rewritten ~= "" and rewritten or nil
      end
    end
  end
  return result
end

--- The names of the grid mappings in a variable's attributes.
---@param attrs table
---@return string[]
function M.mapping_names(attrs)
  local written, names = attrs.grid_mapping, {}
  if type(written) == "string" then
    for name in written:gmatch(written:find(":") and "([^%s:]+)%s*:" or "%S+") do
      names[#names + 1] = name
    end
  end
  return names
end

--- The name of a coordinate's bounds, and the attribute that gives it.
---@param attrs table
---@return string?
---@return string?
function M.bounds_name(attrs)
  for _, attribute in ipairs(M.BOUNDS) do
    if type(attrs[attribute]) == "string" then
      return attrs[attribute]:match("%S+"), attribute
    end
  end
end

--- Whether a spec has the dimensions of a coordinate, in any order, and one more for the vertices of the cells.
---@param bounds table
---@param coordinate table
---@return boolean
function M.can_bound(bounds, coordinate)
  return #bounds.dims == #coordinate.dims + 1 and variable.lies_along(coordinate, bounds)
end

local function named_by(v, name)
  local holder = variable.dataset_of(v)
  if holder then
    return dataset.search(holder, name)
  end
  local spec = (variable.spec(v).companions or {})[name]
  return spec and variable.new(variable.derive(spec, {}))
end

--- The bounds of some coordinates and the grid mappings of some variables, by the names that the attributes use.
---@param coords table name = variable
---@param variables table[]
---@return table name = variable
function M.find(coords, variables)
  local found = {}
  for _, coordinate in pairs(coords) do
    local name = M.bounds_name(coordinate.attrs)
    local bounds = name and named_by(coordinate, name)
    if bounds and M.can_bound(variable.spec(bounds), variable.spec(coordinate)) then
      found[name] = bounds
    end
  end
  for _, v in ipairs(variables) do
    for _, name in ipairs(M.mapping_names(v.attrs)) do
      found[name] = not coords[name] and named_by(v, name) or nil
    end
  end
  return found
end

--- The companions of a variable, whether it is in a dataset or was computed.
---@param v table
---@return table name = variable
function M.of(v)
  return M.find(v.coords, { v })
end

return M
