-- Tiled GeoTIFF. Its directory comes first, so that a reader on a server finds all in one request.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local companions = require("tshell.dataset.companions")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local geo = require("tshell.formats.tiff.geo")
local markup = require("tshell.formats.tiff.markup")
local plan = require("tshell.dataset.plan")
local refuse = require("tshell.dataset.source").refuse
local remarks = require("tshell.dataset.remarks")
local tags = require("tshell.formats.tiff.tags")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local TILE, MOST_INTERLEAVED = 256, 4

-- Past this, the offsets of a classic file might not reach.
local MOST_CLASSIC_BYTES = 4000 * 1000 * 1000

local FORMATS = { unsigned = 1, signed = 2, float = 3, complex = 6 }

local COMPRESSIONS = { zlib = { code = 8, level = 6 }, zstd = { code = 50000, level = 3 } }

-- How far a coordinate may be from a regular grid, in pixels. That allows for float32.
local TOLERANCE = 0.01

---@param name string
---@param options table
---@return table
function M.target(_, name, options)
  local asked = options.compress
  if asked == nil or asked == true or asked == "gzip" or asked == "deflate" then
    asked = "zlib"
  elseif asked and not COMPRESSIONS[asked] then
    refuse("TIFF is compressed with deflate or zstd, not %s", asked)
  end
  return { conventions = true, compression = asked, name = name }
end

local function by_names(top)
  local named = {}
  for _, stored in ipairs(top.variables) do
    named[stored.name] = stored
  end
  return named
end

local function choose_image(top, named)
  local candidates = {}
  for _, stored in ipairs(top.variables) do
    if #stored.shape >= 2 and not top.coords[stored.name] then
      table.insert(candidates, stored)
    end
  end
  local image = named[top.chosen or "image"] or #candidates == 1 and candidates[1]
  if not image then
    refuse("a TIFF holds one image, and %d were given", #candidates)
  elseif #image.shape < 2 or #image.shape > 3 or array.size(image.shape) == 0 or image.dims[3] == "band" then
    local format = "a TIFF's image is (band, y, x) or (y, x), and not %s on (%s): select or transpose it"
    refuse(format, core.tuple(array.copy(image.shape)), table.concat(image.dims, ", "))
  elseif not elements.code_for(image.dtype) then
    refuse("a TIFF holds no %s: convert it with :astype first", image.dtype)
  end
  if image.dtype == "bool" then
    local read = image.read
    image.dtype = "uint8"
    function image.read(slab)
      return core.cast(read(slab), "uint8")
    end
  end
  return image
end

local function values_of(coordinate)
  return coordinate:read():astype("float64")
end

local function require_regular(values, expected, pixel, name)
  local is_near = (values - expected):abs():max() <= TOLERANCE * pixel
  if not is_near or pixel == 0 then
    refuse("a GeoTIFF needs evenly spaced coordinates, and '%s' is not: interpolate it first", name)
  end
end

local function indices(count)
  return ts.arange(0, count, 1, { dtype = "float64", device = "cpu" })
end

-- Its first value and its step. A single value takes the step that the file had.
local function spacing_of(coordinate, old_step)
  local values = values_of(coordinate)
  local step = values.size > 1 and (values[-1] - values[0]) / (values.size - 1) or tonumber(old_step) or 0
  require_regular(values, indices(values.size) * step + values[0], math.abs(step), coordinate.name)
  return values[0], step
end

-- The same for a coordinate of a rotated grid, with a step along each axis. Its edges decide.
local function rotated_spacing_of(coordinate)
  local row, column = coordinate["0,:"]:astype("float64"), coordinate[":,0"]:astype("float64")
  local across = (row[-1] - row[0]) / math.max(row.size - 1, 1)
  local down = (column[-1] - column[0]) / math.max(column.size - 1, 1)
  local last_row = coordinate["-1,:"]:astype("float64")
  local pixel = math.abs(across) + math.abs(down)
  require_regular(last_row, indices(row.size) * across + column[-1], pixel, coordinate.name)
  require_regular(column, indices(column.size) * down + row[0], pixel, coordinate.name)
  return row[0], across, down
end

local function is_number(coordinate)
  return coordinate and (coordinate.dtype:find("float") or coordinate.dtype:find("int"))
end

local function is_longitude(coordinate)
  return coordinate and tostring(coordinate.attrs.units):find("^degrees?_?[eE]") ~= nil
end

local DIRECTIONS = { x = "x", lon = "x", longitude = "x", y = "y", lat = "y", latitude = "y" }

-- "x" or "y" for an axis of a map, and otherwise nil.
local function direction_of(coordinate)
  if not coordinate then
    return nil
  elseif tostring(coordinate.attrs.units):find("^degrees?_?[nN]") then
    return "y"
  elseif is_longitude(coordinate) then
    return "x"
  end
  local standard = tostring(coordinate.attrs.standard_name):match("^projection_([xy])_coordinate$")
  return standard or DIRECTIONS[tostring(coordinate.attrs.axis):lower()] or DIRECTIONS[coordinate.name:lower()]
end

-- From the coordinates, and not from the attribute, which a selection may have outdated. Nil if there are none.
local function transform_of(coords, image, mapping)
  local x, y = coords[image.dims[#image.dims]], coords[image.dims[#image.dims - 1]]
  local old = {}
  for word in tostring(mapping.GeoTransform):gmatch("%S+") do
    table.insert(old, word)
  end
  local t
  if direction_of(y) == "x" or direction_of(x) == "y" then
    local dims = table.concat(image.dims, ", ")
    refuse("a TIFF's last two axes are y and x, and this is on (%s): select both, or transpose it", dims)
  elseif is_number(x) and is_number(y) and direction_of(x) and direction_of(y) then
    t = { [3] = 0, [5] = 0 }
    t[1], t[2] = spacing_of(x, old[2])
    t[4], t[6] = spacing_of(y, old[6])
  elseif is_number(coords.xc) and is_number(coords.yc) and coords.xc.ndim == 2 and coords.yc.ndim == 2 then
    t = {}
    t[1], t[2], t[3] = rotated_spacing_of(coords.xc)
    t[4], t[5], t[6] = rotated_spacing_of(coords.yc)
  else
    return nil
  end
  t[1] = t[1] - (t[2] + t[3]) / 2
  t[4] = t[4] - (t[5] + t[6]) / 2
  return t, x
end

local function crs_text(mapping, x)
  if not mapping then
    return is_longitude(x) and "EPSG:4326" or nil
  end
  local facts = mapping.attrs
  local written = facts.crs_wkt or facts.spatial_ref
  if type(written) == "string" then
    return written
  elseif math.type(facts.epsg) == "integer" then
    return "EPSG:" .. facts.epsg
  end
  return require("tshell.formats.tiff.mappings")(facts, x and x.attrs.units)
end

local function lies_on_earth(coords)
  for _, coordinate in pairs(coords) do
    if is_longitude(coordinate) then
      return true
    end
  end
  return false
end

-- `used` is the set of the variables that the file holds in some way. Gives what is lost of its place, or nil.
local function add_georeference(own, top, named, image, used)
  local mapping = named[companions.mapping_names(image.attrs)[1] or ""]
  local t, x = transform_of(top.coords, image, mapping and mapping.attrs or {})
  if not t then
    local has_place = mapping or lies_on_earth(top.coords)
    return has_place and "is not georeferenced, since its last two axes have no y and x: regrid it first" or nil
  end
  local written = crs_text(mapping, x)
  geo.add_tags(own, t, written and core.crs_from_text(written, true))
  for _, name in ipairs({ image.dims[#image.dims], image.dims[#image.dims - 1], "xc", "yc" }) do
    used[name] = true
  end
  if mapping then
    used[mapping.name] = true
  end
  if mapping and mapping.attrs.grid_mapping_name and not written then
    return ("has no projection: give '%s' the attribute crs_wkt"):format(mapping.name)
  end
end

local function as_text(value)
  if math.type(value) == "float" then
    return value ~= value and "nan" or ("%.17g"):format(value)
  end
  return tostring(value)
end

local BAND_ROLES = {
  { "SCALE", "scale", "scale_factor", "band_scale" },
  { "OFFSET", "offset", "add_offset", "band_offset" },
  { "UNITTYPE", "unittype", "units", "band_units" },
  { "DESCRIPTION", "description", "long_name", "band_name" },
}

local function gdal_metadata(top, image, bands, used)
  local items = {}
  local function add(name, value, more)
    local twice = markup.escape(markup.escape(as_text(value))) -- as GDAL has it
    table.insert(items, ('<Item name="%s"%s>%s</Item>'):format(markup.escape(name), more, twice))
  end
  for _, name in ipairs(text.sorted_keys(top.attrs)) do
    local value = top.attrs[name]
    if name ~= "coordinates" and (type(value) == "string" or type(value) == "number") then
      add(name, value, "")
    end
  end
  for _, row in ipairs(BAND_ROLES) do
    local name, role, attribute, coordinate = table.unpack(row)
    local own = top.coords[coordinate]
    local values = own and own.size == bands and core.flatten(own:read()):totable()
    used[coordinate] = values
    for band = 1, (values or image.attrs[attribute]) and bands or 0 do
      add(name, values and values[band] or image.attrs[attribute], (' sample="%d" role="%s"'):format(band - 1, role))
    end
  end
  return items[1] and { tags.TEXT, "<GDALMetadata>" .. table.concat(items) .. "</GDALMetadata>" }
end

local function repeated(value, count)
  local list = {}
  for i = 1, count do
    list[i] = value
  end
  return list
end

local function basic_tags(image, grid, compression)
  local kind, width = core.dtype_info(image.dtype)
  local colours = image.dtype == "uint8" and grid.bands == 3 and 3 or 1
  local fill = attributes.numbers(image.attrs._FillValue or image.attrs.missing_value)[1]
  if not fill and kind == "float" then
    fill = 0 / 0
  end
  return {
    width = { tags.LONG, { image.shape[#image.shape] } },
    height = { tags.LONG, { image.shape[#image.shape - 1] } },
    bits = { tags.SHORT, repeated(8 * width, grid.bands) },
    sample_format = { tags.SHORT, repeated(FORMATS[kind], grid.bands) },
    samples = { tags.SHORT, { grid.bands } },
    extra_samples = grid.bands > colours and { tags.SHORT, repeated(0, grid.bands - colours) } or nil,
    photometric = { tags.SHORT, { colours == 3 and 2 or 1 } },
    planar = { tags.SHORT, { grid.planes > 1 and 2 or 1 } },
    compression = { tags.SHORT, { compression and COMPRESSIONS[compression].code or 1 } },
    tile_width = { tags.LONG, { TILE } },
    tile_height = { tags.LONG, { TILE } },
    nodata = fill and { tags.TEXT, as_text(fill) },
  }
end

-- The tiles of a block of (band, y, x), and their numbers from 1. Those at the edges are padded.
local function tiles_of(x, top, left, grid)
  local tiles, numbers, each = {}, {}, grid.bands // grid.planes
  for row = 0, x.shape[1] - 1, TILE do
    for column = 0, x.shape[2] - 1, TILE do
      for plane = 0, grid.planes - 1 do
        local part = x[("%d:%d,%d:%d,%d:%d"):format(plane, plane + each, row, row + TILE, column, column + TILE)]
        local tile = core.zeros({ TILE, TILE, each }, x.dtype, "cpu")
        tile[(":%d,:%d"):format(part.shape[1], part.shape[2])] = core.transpose(part, { 1, 2, 0 })
        table.insert(tiles, tile)
        table.insert(numbers, (plane * grid.down + (top + row) // TILE) * grid.across + (left + column) // TILE + 1)
      end
    end
  end
  return tiles, numbers
end

local function write_tiles(blob, image, grid, codecs, own)
  local rank = #image.shape
  image.chunks = rank == 3 and { grid.bands, TILE, TILE } or { TILE, TILE }
  plan.each_block(image, function(slab, x)
    x = core.reshape(x, { grid.bands, slab.count[rank - 1], slab.count[rank] })
    local tiles, numbers = tiles_of(x, slab.start[rank - 1], slab.start[rank], grid)
    for i, bytes in ipairs(core.encode(tiles, codecs)) do
      own.tile_offsets[2][numbers[i]] = core.blob_size(blob)
      own.tile_sizes[2][numbers[i]] = #bytes
      core.blob_write(blob, nil, bytes)
    end
  end)
end

local function note_left_out(top, used, file_name)
  local names = {}
  for _, stored in ipairs(plan.variables(top)) do
    if not used[stored.path:sub(2)] and not stored.path:find("^/overview_%d+/") then
      table.insert(names, stored.path:sub(2))
    end
  end
  if names[1] then
    local list = text.shorten(table.concat(names, ", "), 200)
    remarks.add(("%s was written without what a GeoTIFF cannot hold: %s"):format(file_name, list))
  end
end

---@param output table
---@param top table
---@param options table
---@param target table
function M.write(output, top, options, target)
  local named = by_names(top)
  local image = choose_image(top, named)
  local rank, used = #image.shape, { [image.name] = true }
  local grid = { bands = rank == 3 and image.shape[1] or 1 }
  if grid.bands > 0xFFFF then
    refuse("a TIFF has at most 65535 bands, and its image is (band, y, x)")
  end
  grid.planes = grid.bands > MOST_INTERLEAVED and grid.bands or 1
  grid.down = -(-image.shape[rank - 1] // TILE)
  grid.across = -(-image.shape[rank] // TILE)
  local own = basic_tags(image, grid, target.compression)
  local lost = add_georeference(own, top, named, image, used)
  own.gdal_metadata = gdal_metadata(top, image, grid.bands, used)
  local is_big = grid.down * grid.across * TILE * TILE * grid.bands * array.width(image.dtype) > MOST_CLASSIC_BYTES
  own.tile_offsets = { is_big and tags.LONG8 or tags.LONG, repeated(0, grid.planes * grid.down * grid.across) }
  own.tile_sizes = { tags.LONG, array.copy(own.tile_offsets[2]) }
  core.blob_write(output.blob, 0, tags.pack(own, "<", is_big))
  local codecs = {}
  if target.compression then
    codecs[1] = { name = target.compression, level = options.level or COMPRESSIONS[target.compression].level }
  end
  plan.about(image, write_tiles, output.blob, image, grid, codecs, own)
  core.blob_write(output.blob, 0, tags.pack(own, "<", is_big))
  local bands = top.coords.band
  used.band = is_number(bands) and ts.array_equal(values_of(bands), indices(bands.size) + 1)
  if lost then
    remarks.add(target.name .. " " .. lost)
  end
  note_left_out(top, used, target.name)
end

return M
