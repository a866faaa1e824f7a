-- TIFF as a dataset: the variable `image`, its coordinates, and groups for its overviews and for any other images.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local geo = require("tshell.formats.tiff.geo")
local listed = require("tshell.dataset.node").listed
local markup = require("tshell.formats.tiff.markup")
local pixels = require("tshell.formats.tiff.pixels")
local stacks = require("tshell.formats.tiff.stacks")
local tags = require("tshell.formats.tiff.tags")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

-- The bits of a page's kind.
local IS_SMALLER, IS_MASK = 1, 4

local MOST_OVERVIEWS = 32

local NOT_FINITE = { nan = 0 / 0, ["-nan"] = 0 / 0, inf = math.huge, ["-inf"] = -math.huge }

-- Names that GDAL's metadata may bring from a file that it was made of, and that would be applied wrongly here.
local APPLIED = { _FillValue = true, missing_value = true, scale_factor = true, add_offset = true }
for name in ("coordinates grid_mapping valid_range valid_min valid_max _Unsigned"):gmatch("%S+") do
  APPLIED[name] = true
end

local Group = {}
Group.__index = Group

function Group:add(name, node, dims, attrs)
  table.insert(self.names, name)
  self.members[name] = node
  if dims then
    function node.dims()
      return array.copy(dims)
    end
    function node.attrs()
      return attributes.copy(attrs)
    end
  end
end

function Group:add_values(name, values, dtype, dims, attrs)
  self:add(name, array.of_tensor(core.tensor(values, dtype, "cpu")), dims, attrs)
end

-- A coordinate that is start + the sum of index * step over its axes.
function Group:add_linear(name, dims, shape, start, steps, attrs)
  local node = { shape = shape, dtype = "float64" }
  function node.read(slab)
    local sum = start
    for axis, step in ipairs(steps) do
      local index = ts.arange(0, slab.count[axis], 1, { dtype = "float64", device = "cpu" })
      index = index * slab.step[axis] + slab.start[axis]
      sum = (axis < #steps and core.reshape(index, { -1, 1 }) or index) * step + sum
    end
    return sum
  end
  self:add(name, node, dims, attrs)
end

-- What GDAL notes: `attrs` of the whole, and for each of its roles a table by the band.
local function gdal_metadata(page)
  local found = { attrs = {}, scale = {}, offset = {}, description = {}, unittype = {} }
  for name, attrs, value in markup.elements(page:text("gdal_metadata") or "") do
    local band = name == "Item" and math.tointeger(tonumber(attrs.sample or ""))
    value = markup.unescape(value) -- GDAL escapes twice
    if band and attrs.role ~= "attrs" and found[attrs.role or ""] then
      found[attrs.role][band + 1] = value
    elseif name == "Item" and attrs.name and not attrs.sample and not attrs.domain and not APPLIED[attrs.name] then
      found.attrs[attrs.name] = value
    end
  end
  return found
end

-- The list for all bands, and whether they all have the same; or nil if none has any.
local function for_each_band(by_band, count, convert, otherwise)
  if not next(by_band) then
    return nil
  end
  local list, are_same = {}, true
  for band = 1, count do
    list[band] = by_band[band] and convert(by_band[band]) or otherwise
    are_same = are_same and list[band] == list[1]
  end
  return list, are_same
end

local BAND_ROLES = {
  { role = "scale", attribute = "scale_factor", coordinate = "band_scale", convert = tonumber, otherwise = 1 },
  { role = "offset", attribute = "add_offset", coordinate = "band_offset", convert = tonumber, otherwise = 0 },
  { role = "unittype", attribute = "units", coordinate = "band_units", convert = tostring, otherwise = "" },
  { role = "description", attribute = "long_name", coordinate = "band_name", convert = tostring, otherwise = "" },
}

-- What all bands have alike is an attribute, and the rest a coordinate. Scales and offsets go together.
local function add_bands(group, metadata, count, attrs, coordinates)
  group:add_values("band", ts.arange(1, count + 1, 1, { device = "cpu" }), "int64", { "band" })
  local _, has_one_scale = for_each_band(metadata.scale, count, tonumber, 1)
  local _, has_one_offset = for_each_band(metadata.offset, count, tonumber, 0)
  for _, row in ipairs(BAND_ROLES) do
    local list, are_same = for_each_band(metadata[row.role], count, row.convert, row.otherwise)
    local is_number = row.convert == tonumber
    if is_number and (has_one_scale == false or has_one_offset == false) then
      are_same = false
    end
    if are_same and list[1] ~= row.otherwise then
      attrs[row.attribute] = is_number and list[1] + 0.0 or list[1]
    elseif list and not are_same then
      group:add_values(row.coordinate, list, is_number and "float64" or "string", { "band" })
      table.insert(coordinates, row.coordinate)
    end
  end
end

-- As an element of the image; or nil if there is none, or no element can be it.
local function nodata_of(page, dtype)
  local written = (page:text("nodata") or ""):lower():match("%S+")
  local value = NOT_FINITE[written] or tonumber(written)
  if not value or not dtype or dtype:find("complex") then
    return nil
  end
  local exact = core.tensor({ value }, math.type(value) == "integer" and "int64" or "float64", "cpu")
  local element = core.cast(exact, dtype)
  return (dtype:find("float") or element[0] == value) and element or nil
end

local function axis_attrs(crs, letter)
  if crs and crs.is_geographic then
    local name = letter == "x" and "longitude" or "latitude"
    return { units = letter == "x" and "degrees_east" or "degrees_north", standard_name = name, long_name = name }
  end
  local unit = crs and crs.wkt:match('.*UNIT%["([^"]*)"')
  return {
    standard_name = crs and ("projection_%s_coordinate"):format(letter),
    units = ({ metre = "m", Meter = "m" })[unit] or unit,
  }
end

-- `shrink` is how many of the full image's pixels one of these spans, along x and y.
local function add_georeference(group, about, layout, shrink, attrs, coordinates)
  local mapping = { crs_wkt = about.crs and about.crs.wkt, epsg = about.crs and about.crs.code }
  mapping.spatial_ref = mapping.crs_wkt
  mapping.tie_points = about.tie_points
  local t = about.transform
  if t then
    t = { t[1], t[2] * shrink.x, t[3] * shrink.y, t[4], t[5] * shrink.x, t[6] * shrink.y }
    mapping.GeoTransform = ("%.17g %.17g %.17g %.17g %.17g %.17g"):format(table.unpack(t))
    local x, y = t[1] + (t[2] + t[3]) / 2, t[4] + (t[5] + t[6]) / 2
    if t[3] == 0 and t[5] == 0 then
      group:add_linear("y", { "y" }, { layout.height }, y, { t[6] }, axis_attrs(about.crs, "y"))
      group:add_linear("x", { "x" }, { layout.width }, x, { t[2] }, axis_attrs(about.crs, "x"))
    else
      local shape = { layout.height, layout.width }
      group:add_linear("yc", { "y", "x" }, shape, y, { t[6], t[5] }, axis_attrs(about.crs, "y"))
      group:add_linear("xc", { "y", "x" }, shape, x, { t[3], t[2] }, axis_attrs(about.crs, "x"))
      table.insert(coordinates, "yc xc")
    end
  end
  if next(mapping) then
    group:add_values("spatial_ref", 0, "int64", {}, mapping)
    attrs.grid_mapping = "spatial_ref"
  end
end

-- A microscope's positions count from the middle of the full image's first pixel.
local function add_scales(group, stack, lengths, shrink)
  for _, dim in ipairs({ "t", "z", "y", "x" }) do
    local scale, factor = stack.scales[dim], shrink[dim] or 1
    if scale and lengths[dim] and not group.members[dim] then
      local start = (factor - 1) / 2 * scale.step
      group:add_linear(dim, { dim }, { lengths[dim] }, start, { factor * scale.step }, { units = scale.units })
    end
  end
  if stack.labels and #stack.labels == lengths.c then
    group:add_values("c", stack.labels, "string", { "c" })
  end
end

local function add_colormap(group, page)
  local count = page:count("colormap")
  if page:integer("photometric") == 3 and count > 0 and count % 3 == 0 then
    local table_of = core.reshape(core.tensor(page:list("colormap"), "uint16", "cpu"), { 3, -1 })
    group:add("colormap", array.of_tensor(core.copy(table_of.T)), { "index", "rgb" }, {})
  end
end

-- `about` is what is known of the full image: its `layout`, `transform`, `crs`, `tie_points`, `metadata`, `nodata`.
local function group_of(stack, about, masks)
  local group = setmetatable({ names = {}, members = {} }, Group)
  local layout, attrs, coordinates = pixels.layout(stack.first), attributes.copy(stack.attrs), {}
  local shrink = { x = about.layout.width / layout.width, y = about.layout.height / layout.height }
  local nodata = about.nodata and layout.type and about.nodata.dtype == layout.type.dtype and about.nodata
  local node, dims, lengths = pixels.node(stack, nodata and core.to_string(nodata)), array.copy(stack.dims), {}
  table.move({ "band", "y", "x" }, stack.has_band and 1 or 2, 3, #dims + 1, dims)
  for axis, dim in ipairs(dims) do
    lengths[dim] = node.shape[axis]
  end
  if stack.has_band then
    add_bands(group, about.metadata, layout.samples, attrs, coordinates)
  end
  add_georeference(group, about, layout, shrink, attrs, coordinates)
  add_scales(group, stack, lengths, shrink)
  if nodata then
    attributes.store(attrs, "_FillValue", nodata)
  end
  attrs.coordinates = coordinates[1] and table.concat(coordinates, " ")
  group:add("image", node, dims, attrs)
  add_colormap(group, stack.first)
  for _, page in ipairs(masks) do
    local own = pixels.layout(page)
    if own.width == layout.width and own.height == layout.height and own.samples == 1 and not group.members.mask then
      local plane = { page = page }
      local single = { first = page, shape = {} }
      function single.plane()
        return plane
      end
      group:add("mask", pixels.node(single), { "y", "x" }, { long_name = "0 where there is no data" })
    end
  end
  return group
end

local function describe(file, page)
  local layout = pixels.layout(page)
  local about = { layout = layout, transform = geo.transform_of(page), metadata = gdal_metadata(page) }
  about.nodata = nodata_of(page, layout.type and layout.type.dtype)
  if not about.transform and page:count("tie_points") > 0 and page:count("tie_points") % 6 == 0 then
    about.tie_points = core.tensor(page:list("tie_points"), "float64", "cpu")
  end
  local is_known, crs = core.try(geo.crs_of, page)
  if is_known then
    about.crs = crs
  else
    core.notice(text.printable(("%s is opened without its projection: %s"):format(file.name, crs)))
  end
  return about
end

local function image_node(file, stack, smaller, masks, others)
  local about = describe(file, stack.first)
  local group, overviews = group_of(stack, about, masks), {}
  for index = 0, math.min(stack.first:count("subpages"), MOST_OVERVIEWS) - 1 do
    table.insert(overviews, stacks.below(stack, index))
  end
  table.move(smaller, 1, #smaller, #overviews + 1, overviews)
  for i, overview in ipairs(overviews) do
    local below = group_of(overview, about, masks)
    group:add("overview_" .. i, listed(below.names, below.members))
  end
  for i, other in ipairs(others) do
    group:add("series_" .. i + 1, image_node(file, other, {}, {}, {}))
  end
  local attrs = about.metadata.attrs
  for _, name in ipairs({ "software", "date", "description" }) do
    local value = stack.first:text(name)
    attrs[name] = value ~= "" and value or attrs[name]
  end
  return listed(group.names, group.members, attrs)
end

---@param file table
---@return table
function M.open(file)
  local full, smaller, masks = {}, {}, {}
  for _, page in ipairs(tags.pages(file)) do
    local kind = page:integer("kind") or 0
    if kind & IS_MASK ~= 0 and full[1] then
      table.insert(masks, page)
    elseif kind & IS_SMALLER ~= 0 and full[1] then
      table.insert(smaller, page)
    else
      table.insert(full, page)
    end
  end
  local others = stacks.of(file, full)
  local first = table.remove(others, 1)
  return image_node(file, first, smaller[1] and stacks.of(file, smaller) or {}, masks, others)
end

return M
