-- Gives a model's lazy outputs the dimensions, coordinates and projection of the data.
--
-- Along each dimension, an output lies on a grid: so many cells, at j * stride + offset in cells of the data. Outputs
-- on one grid share a dimension. It has the data's name if it is the data's own grid, or else the first one.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.dataset.lazy")
local longitudes = require("tshell.labelled.longitudes")
local meaning = require("tshell.labelled.meaning")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local function is_unchanged(place, length)
  return place.length == length and (place.is_unlabelled or place.down == place.up and place.offset == 0)
end

local function key_of(place, length)
  if is_unchanged(place, length) then
    return "unchanged"
  elseif place.is_unlabelled then
    return tostring(place.length)
  end
  return ("%d %d/%d %.9g"):format(place.length, place.down, place.up, place.offset)
end

-- For each dimension, the list of its grids. Each has its `name`, its `place`, and whether it `has_labels`.
local function name_grids(request, outputs)
  local grids = {}
  for _, dim in ipairs(request.dims) do
    local list, by_key = {}, {}
    for _, output in ipairs(outputs) do
      local place = output.places[dim]
      if place then
        local key = key_of(place, request.sizes[dim])
        if not by_key[key] then
          by_key[key] = { place = place, name = ("%s_%s"):format(output.name, dim), is_unchanged = key == "unchanged" }
          table.insert(list, by_key[key])
        end
        by_key[key].has_labels = by_key[key].has_labels or not place.is_unlabelled
        output.grids[dim] = by_key[key]
      end
    end
    local main = by_key.unchanged or list[1]
    if main then
      main.name = dim
    end
    grids[dim] = list
  end
  return grids
end

-- An outermost cell of the data ends at the pole at the latest. So its parts share what it has from its `inner_edge`
-- on, of the `width` that it would have otherwise.
local function short_of_poles(latitudes, inner_edge, width)
  local outer_edge = inner_edge + width
  local share = (outer_edge:clip(-90, 90) - inner_edge) / width
  return ts.where(outer_edge:abs():greater(90), inner_edge + (latitudes - inner_edge) * share, latitudes):clip(-90, 90)
end

-- The labels between those of the data lie on a line through their neighbours, and so do those past its ends.
local function interpolated(spec, axis, place)
  local source, length = spec.array, spec.array.shape[axis]
  local a = { shape = array.copy(source.shape), dtype = "float64", calendar = source.calendar }
  if source.dtype == "datetime" then
    a.dtype = "datetime"
  end
  a.shape[axis] = place.length
  function a.read(slab)
    local numbers = ts.arange(slab.count[axis], { dtype = "float64", device = "cpu" })
    local cells = numbers * slab.step[axis] + slab.start[axis]
    local positions = cells * place.down / place.up + place.offset
    local below = core.cast(positions:floor():clip(0, length - 2), "int64")
    local near = array.along(slab, axis, below:min(), below:max() - below:min() + 2)
    near.step[axis] = 1
    local labels = core.cast(array.read(source, near), a.dtype)
    local lower = core.take(labels, below - near.start[axis], axis - 1)
    local rise = core.take(labels, below - near.start[axis] + 1, axis - 1) - lower
    if longitudes.is_longitude(spec) then
      rise = ts.where(rise:abs():greater(180), rise - 360 * rise:sign(), rise)
    end
    local result = lower + rise * lazy.spread(positions - below, { axis }, #a.shape)
    -- A coordinate may be named "lat" and count something else.
    if longitudes.is_latitude(spec) and not labels:abs():greater(90):any() then
      local outwards = core.cast(positions:greater(length - 1.5), "float64") - core.cast(positions:less(0.5), "float64")
      return short_of_poles(result, lower + rise / 2, rise * lazy.spread(outwards, { axis }, #a.shape))
    end
    return result
  end
  return a
end

-- The array of a coordinate on another grid, or nil if it cannot be told.
local function regridded(spec, axis, place)
  local source, start, step = spec.array, math.tointeger(place.offset), place.down
  local length = source.shape[axis]
  if place.up == 1 and start and start >= 0 and start + (place.length - 1) * step < length then
    local part = array.along(array.slab(source.shape), axis, start, place.length)
    part.step[axis] = step
    return lazy.slice(source, part, {})
  end
  local is_number = source.dtype ~= "string" and source.dtype ~= "bool"
  if not variable.is_index(spec) and (not is_number or source.dtype:find("int")) then -- flags and names
    local middles = ts.arange(place.length, { dtype = "float64", device = "cpu" }) * step / place.up + place.offset
    return lazy.take(source, axis, core.cast((middles + 0.5):floor():clip(0, length - 1), "int64"))
  elseif is_number and length > 1 then
    return interpolated(spec, axis, place)
  end
end

-- A model may swap its axes, and then a coordinate that has both follows.
local function in_order_of(dims, spec)
  local order, is_same = {}, true
  for _, dim in ipairs(dims) do
    local axis = variable.axis_of(spec, dim)
    if axis then
      table.insert(order, axis)
      is_same = is_same and axis == #order
    end
  end
  if is_same or #order < #spec.dims then
    return spec
  end
  return frames.change(spec, { dims = lazy.picked(spec.dims, order), array = lazy.transpose(spec.array, order) })
end

-- A coordinate as one output has it, or nil. On a grid with a name of its own, it has one too.
local function coordinate_for(request, output, spec)
  local is_other, name = output.is_other, spec.name
  for axis, dim in ipairs(spec.dims) do
    local grid = output.grids[dim]
    if grid and not grid.has_labels or not grid and not is_other[dim] then
      return nil
    elseif grid and not grid.is_unchanged then
      local a = regridded(spec, axis, grid.place)
      if not a then
        return nil
      end
      local dims, attrs = array.copy(spec.dims), meaning.attrs(spec.attrs, { kind = "interpolate" })
      dims[axis] = grid.name
      if grid.name ~= dim then
        name = ("%s_%s"):format(grid.name:sub(1, -#dim - 2), request.coords[spec.name].name)
      end
      spec = frames.change(spec, { dims = dims, array = a, attrs = attrs, encoding = {} })
    end
  end
  return frames.change(in_order_of(output.dims, spec), { name = name })
end

-- GDAL's six numbers: the corner's x, and x's steps along a row and down a column; then the same for y.
local function transform_on(written, grids)
  local t = {}
  for word in tostring(written):gmatch("%S+") do
    table.insert(t, tonumber(word))
  end
  for column, dim in ipairs({ "x", "y" }) do
    if #t ~= 6 or not (grids[dim] and #grids[dim] == 1 and grids[dim][1].has_labels) then
      return nil
    end
    local place = grids[dim][1].place
    local stride = place.down / place.up
    local corner = place.offset + 0.5 - stride / 2
    for _, first in ipairs({ 1, 4 }) do
      t[first] = t[first] + corner * t[first + column]
      t[first + column] = t[first + column] * stride
    end
  end
  return ("%.17g %.17g %.17g %.17g %.17g %.17g"):format(table.unpack(t))
end

-- Bounds stay only along dimensions that are as they were.
local function companions_for(request, grids)
  local is_changed, kept = {}, {}
  for dim, list in pairs(grids) do
    is_changed[dim] = not list[1] or nil
    for _, grid in ipairs(list) do
      is_changed[dim] = is_changed[dim] or grid.name == dim and not (grid.is_unchanged and grid.has_labels) or nil
    end
  end
  local has_new_grid = false
  for _, list in pairs(grids) do
    has_new_grid = has_new_grid or #list > 1 or list[1] and not list[1].is_unchanged
  end
  for name, spec in pairs(request.companions) do
    kept[name] = spec
    if has_new_grid and spec.attrs.GeoTransform then
      local attrs = attributes.copy(spec.attrs)
      attrs.GeoTransform = transform_on(attrs.GeoTransform, grids)
      kept[name] = frames.change(spec, { attrs = attrs })
    end
    for _, dim in ipairs(spec.dims) do
      if is_changed[dim] then
        kept[name] = nil
      end
    end
  end
  return kept
end

local function given_names(request, output, count)
  local all = request.options.names or {}
  local names = all[output.name] or all[output.value]
  if type(names) == "string" then
    names = { names }
  end
  if names and #names ~= count then
    local message = "'%s' has %d of its own axes, and names gives %d"
    request:fail(message, output.name, count, #names)
  end
  return names
end

-- The axes that are not the data's are numbered as in the model, unless the user has named them.
local function dims_of(request, output)
  local dims, open = array.copy(request.others), {}
  for dim, place in pairs(output.places) do
    if not place.is_unlabelled then
      dims[#request.others + place.axis] = output.grids[dim].name
    end
  end
  for axis = #request.others + 1, #output.array.shape do
    if not dims[axis] then
      table.insert(open, axis)
      dims[axis] = ("%s_dim_%d"):format(output.name, axis - #request.others)
    end
  end
  local names = given_names(request, output, #open)
  for dim, place in pairs(output.places) do
    if place.is_unlabelled and not names then
      dims[#request.others + place.axis] = output.grids[dim].name
    end
  end
  for i, axis in ipairs(names and open or {}) do
    dims[axis] = names[i]
  end
  return dims
end

local function attrs_of(request, output)
  local attrs = {}
  for _, input in ipairs(request.inputs) do
    attrs.grid_mapping = attrs.grid_mapping or input.spec.attrs.grid_mapping
  end
  if output.value ~= output.name then
    attrs.long_name = output.value
  end
  return attrs
end

-- Many a model calls its output y, as the data does a coordinate.
local function variable_name(request, value)
  local name = value:gsub("^/+", ""):gsub("/", "_")
  if request.coords[name] or request.companions[name] then
    local message = "the output '%s' is called '%s_output', since the data has a coordinate of that name"
    core.notice(text.printable(message:format(value, name)))
    return name .. "_output"
  end
  return name
end

local function check_names(request, outputs)
  local is_known, known = {}, {}
  for i, output in ipairs(outputs) do
    if is_known[output.name] then
      request:fail("'%s' would be called '%s', as another output is: m:rename changes it", output.value, output.name)
    end
    known[i] = output.name
    is_known[output.name] = true
    is_known[output.value] = true
  end
  local names = request.options.names or {}
  if type(names) ~= "table" or names[1] ~= nil then
    request:fail("names must be a table of output = list of names")
  end
  for name in pairs(names) do
    if not is_known[name] then
      request:fail("names has '%s', which is not among the outputs%s", name, text.hint(name, known))
    end
  end
end

local function require_one_length(request, vars)
  local sizes = {}
  for _, spec in ipairs(vars) do
    local is_own = {}
    for axis, dim in ipairs(spec.dims) do
      if type(dim) ~= "string" or is_own[dim] or (sizes[dim] or spec.array.shape[axis]) ~= spec.array.shape[axis] then
        request:fail("'%s' cannot be the name of axis %d of '%s'", dim, axis - 1, spec.name)
      end
      is_own[dim] = true
      sizes[dim] = spec.array.shape[axis]
    end
  end
end

--- Each output has the name of its `value`, its `array`, its `places` as in layout.lua, and whether it `is_tiled`.
---@param request table
---@param outputs table[]
---@return table a dataset
function M.dataset(request, outputs)
  local is_other = {}
  for _, dim in ipairs(request.others) do
    is_other[dim] = true
  end
  for _, output in ipairs(outputs) do
    output.name = variable_name(request, output.value)
    output.grids = {}
    output.is_other = is_other
  end
  check_names(request, outputs)
  local grids = name_grids(request, outputs)
  local frame = { vars = {}, coords = {}, is_dataset = true, companions = companions_for(request, grids) }
  for i, output in ipairs(outputs) do
    output.dims = dims_of(request, output)
    local spec = { name = output.name, dims = output.dims, array = output.array, files = request.files }
    local encoding = { chunks = output.is_tiled and output.array.chunks or nil }
    frame.vars[i] = frames.change(spec, { attrs = attrs_of(request, output), encoding = encoding })
    for _, name in ipairs(text.sorted_keys(request.coords)) do
      local coordinate = coordinate_for(request, output, request.coords[name])
      if coordinate then
        frame.coords[coordinate.name] = frame.coords[coordinate.name] or coordinate
      end
    end
  end
  require_one_length(request, frame.vars)
  return convert.wrap(frame)
end

return M
