-- GRIB, editions 1 and 2, as a dataset with cfgrib's names.
--
-- A file is a heap of fields, each with its own labels. messages.lua finds them, cubes.lua sorts them, and this
-- makes nodes of the cubes. Many files are simply a larger heap.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local cubes_module = require("tshell.formats.grib.cubes")
local grids = require("tshell.formats.grib.grids")
local keys = require("tshell.formats.grib.keys")
local listed = require("tshell.dataset.node").listed
local messages = require("tshell.formats.grib.messages")
local values = require("tshell.formats.grib.values")

local M = {}

--- The dimensions along which `open_many` joins.
M.JOINED = { number = true, time = true, step = true }

local ABOUT_VARIABLE = "cfVarName:s shortName:s name:s cfName:s units:s dataType:s totalNumber:i NV:i"

local ABOUT_FILE = "edition:i centre:s centreDescription:s subCentre:i"

local function time_attrs(standard_name, long_name)
  return {
    units = "seconds since 1970-01-01T00:00:00",
    calendar = "proleptic_gregorian",
    standard_name = standard_name,
    long_name = long_name,
  }
end

local function level_attrs(units, positive, standard_name, long_name)
  return { units = units, positive = positive, standard_name = standard_name, long_name = long_name }
end

local COORDINATES = {
  number = { units = "1", standard_name = "realization", long_name = "ensemble member" },
  time = time_attrs("forecast_reference_time", "start of the forecast"),
  step = { units = "hours", standard_name = "forecast_period", long_name = "lead time" },
  valid_time = time_attrs("time", "time"),
  isobaricInhPa = level_attrs("hPa", "down", "air_pressure", "pressure"),
  isobaricInPa = level_attrs("Pa", "down", "air_pressure", "pressure"),
  heightAboveGround = level_attrs("m", "up", "height", "height above the surface"),
  heightAboveSea = level_attrs("m", "up", "altitude", "height above mean sea level"),
  depthBelowSea = level_attrs("m", "down", "depth", "depth below the sea surface"),
  hybrid = level_attrs("1", "down", "atmosphere_hybrid_sigma_pressure_coordinate", "hybrid level"),
}

local function with_meaning(node, dims, attrs)
  function node.dims()
    return array.copy(dims)
  end
  function node.attrs()
    return attributes.copy(attrs)
  end
  return node
end

-- An axis of one label is a scalar coordinate.
local function axis_node(axis)
  local dtype = math.type(axis.labels[1]) == "integer" and "int64" or "float64"
  local is_dimension = #axis.labels > 1
  local labels = core.tensor(is_dimension and axis.labels or axis.labels[1], dtype, "cpu")
  local attrs = COORDINATES[axis.name] or { long_name = axis.name }
  return with_meaning(array.of_tensor(labels), { is_dimension and axis.name or nil }, attrs)
end

local function valid_time_node(cube)
  local labels, dims, shape = {}, {}, {}
  for _, axis in ipairs(cube.axes) do
    labels[axis.key] = axis.labels
    if #axis.labels > 1 and (axis.key == "time" or axis.key == "step") then
      table.insert(dims, axis.name)
      table.insert(shape, #axis.labels)
    end
  end
  local starts = core.reshape(core.tensor(labels.time, "float64", "cpu"), { -1, 1 })
  local leads = (core.tensor(labels.step, "float64", "cpu") * 3600):round()
  return with_meaning(array.of_tensor(core.reshape(starts + leads, shape)), dims, COORDINATES.valid_time)
end

local function variable_attrs(variable, grid, coordinates)
  local about, attrs = variable.about, attributes.copy(grid.attrs)
  for _, found in ipairs({ about, variable.keys }) do
    for name, value in pairs(found) do
      attrs["GRIB_" .. name] = value
    end
  end
  attrs.long_name = about.name
  attrs.units = about.units ~= "unknown" and about.units or nil
  attrs.standard_name = about.cfName ~= "unknown" and about.cfName or nil
  attrs.coordinates = table.concat(coordinates, " ")
  if #variable.siblings > 1 then -- these are what tells it from the others of its quantity
    local first = variable.fields[1]
    local format = "its first field is for the hours %g to %g, and the levels %s to %s"
    attrs.comment = format:format(first.first_step, first.labels.step, first.labels.level, first.bottom)
  end
  return attrs
end

-- The name, or else the first of name_2, name_3... that is free.
local function free_name(name, taken)
  local chosen, number = name, 1
  while taken[chosen] do
    number = number + 1
    chosen = ("%s_%d"):format(name, number)
  end
  return chosen
end

local function usable(name)
  return (name:gsub("[/%s]", "_"))
end

local function name_of(variable)
  local about = variable.about
  if about.cfVarName and about.cfVarName ~= "unknown" then
    return usable(about.cfVarName)
  end
  return usable(about.shortName or "unknown")
end

local function group_of(cubes, grid_of, attrs)
  local names, members, coordinates_of = {}, {}, {}
  local function add(name, node)
    if not members[name] then
      table.insert(names, name)
      members[name] = node
    end
    return name
  end
  for _, cube in ipairs(cubes) do
    local coordinates = {}
    for _, axis in ipairs(cube.axes) do
      table.insert(coordinates, add(axis.name, axis_node(axis)))
    end
    for _, node in ipairs(grid_of(cube).coordinates) do
      table.insert(coordinates, add(node.name, node))
    end
    table.insert(coordinates, add("valid_time", valid_time_node(cube)))
    coordinates_of[cube] = coordinates
  end
  for _, cube in ipairs(cubes) do
    local grid, axes, dims = grid_of(cube), {}, {}
    for _, axis in ipairs(cube.axes) do
      if #axis.labels > 1 then
        table.insert(axes, axis)
        table.insert(dims, axis.name)
      end
    end
    table.move(grid.dims, 1, #grid.dims, #dims + 1, dims)
    for _, variable in ipairs(cube.variables) do
      local node = values.node(variable.fields, axes, grid)
      local own = variable_attrs(variable, grid, coordinates_of[cube])
      add(free_name(name_of(variable), members), with_meaning(node, dims, own))
    end
  end
  return listed(names, members, attributes.copy(attrs))
end

-- A group is named after its kind of level. Where several have one kind, the largest keeps that name, and the
-- others add that of their first variable.
local function groups_of(cubes, grid_of, attrs)
  local function level_of(cube)
    return usable(cube.variables[1].keys.typeOfLevel or "unknown")
  end
  local largest, names, members = {}, {}, {}
  for _, cube in ipairs(cubes) do
    local rival = largest[level_of(cube)]
    if not rival or cube.size > rival.size then
      largest[level_of(cube)] = cube
    end
  end
  for i, cube in ipairs(cubes) do
    local name = level_of(cube)
    if largest[name] ~= cube then
      name = name .. "_" .. name_of(cube.variables[1])
    end
    names[i] = free_name(name, members)
    members[names[i]] = group_of({ cube }, grid_of, attrs)
  end
  table.sort(names)
  return listed(names, members, attributes.copy(attrs))
end

-- Gives each variable what is known `about` it, and tells whether their names all differ.
local function describe_variables(cubes)
  local variables, firsts = {}, {}
  for _, cube in ipairs(cubes) do
    for _, variable in ipairs(cube.variables) do
      table.insert(variables, variable)
      table.insert(firsts, variable.fields[1])
    end
  end
  local cube_named, are_distinct = {}, true
  for i, about in ipairs(keys.of_headers(firsts, ABOUT_VARIABLE)) do
    variables[i].about = about
  end
  for _, cube in ipairs(cubes) do
    for _, variable in ipairs(cube.variables) do
      local name = name_of(variable)
      are_distinct = are_distinct and (cube_named[name] or cube) == cube
      cube_named[name] = cube
    end
  end
  return are_distinct
end

local function dataset_of(fields)
  local cubes, known_grids = cubes_module.of(fields), {}
  local function grid_of(cube)
    known_grids[cube.grid] = known_grids[cube.grid] or grids.of(cube.variables[1].fields[1])
    return known_grids[cube.grid]
  end
  local about = keys.of_headers({ fields[1] }, ABOUT_FILE)[1]
  local attrs = { Conventions = "CF-1.7", institution = about.centreDescription }
  for name, value in pairs(about) do
    attrs["GRIB_" .. name] = value
  end
  local is_one = describe_variables(cubes) and cubes_module.fit_together(cubes)
  for _, field in ipairs(fields) do
    field.headers = nil
  end
  return (is_one and group_of or groups_of)(cubes, grid_of, attrs)
end

local function labelled_fields(file, quantities)
  local fields = messages.scan(file)
  cubes_module.label(fields, quantities)
  return fields
end

---@param file table
---@return table
function M.open(file)
  return dataset_of(labelled_fields(file, {}))
end

--- The same for many files, as if they were one.
---@param files table[]
---@param whole table the source that stands for them all
---@return table
function M.open_many(files, whole)
  local all, quantities = {}, {}
  for i, file in ipairs(files) do
    local fields = file:call("/", labelled_fields, file, quantities)
    table.move(fields, 1, #fields, #all + 1, all)
    core.progress(files, "opening", i / #files)
  end
  return whole:call("/", dataset_of, all)
end

return M
