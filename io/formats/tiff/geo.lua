-- Where a GeoTIFF lies on the Earth.
--
-- A transform is GDAL's six numbers, by which the outer corner of the pixel in a column and a row is at
--   x = t[1] + column * t[2] + row * t[3]
--   y = t[4] + column * t[5] + row * t[6]
-- A crs has its `wkt`, any `code` of EPSG, and `is_geographic`.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse
local tags = require("tshell.formats.tiff.tags")

local M = {}

local MODEL, RASTER, GEOGRAPHIC_CODE, PROJECTED_CODE, PROJECTED_NAME = 1024, 1025, 2048, 3072, 3073
local PROJECTED, GEOGRAPHIC, USER_DEFINED, AREA, POINT = 1, 2, 32767, 1, 2
local DOUBLES_TAG, TEXT_TAG = 34736, 34737

-- How ArcGIS, and GDAL after it, give a system that the keys cannot.
local ESRI = "ESRI PE String = "

-- The keys that are one number, by their own numbers. Each key is checked to lie within its tag.
local function simple_keys(page)
  local words, keys = page:list("geo_keys"), {}
  for _, word in ipairs(words) do
    if math.type(word) ~= "integer" or word < 0 or word > 0xFFFF then
      refuse("the file is damaged: its GeoTIFF keys are no numbers")
    end
  end
  local room = { [DOUBLES_TAG] = page:count("geo_doubles"), [TEXT_TAG] = #(page:text("geo_text") or "") + 1 }
  for at = 5, 4 * (words[4] or 0) + 1, 4 do
    local key, tag, count, value = table.unpack(words, at, at + 3)
    if not value or tag ~= 0 and value + count > (room[tag] or #words) then
      refuse("the file is damaged: its GeoTIFF keys are cut off")
    elseif tag == 0 then
      keys[key] = value
    end
  end
  return keys
end

--- The transform of a page, or nil.
---@param page table
---@return number[]?
function M.transform_of(page)
  local matrix, scale, tie = page:list("transformation"), page:list("pixel_scale"), page:list("tie_points")
  local t
  if #scale >= 2 and #tie >= 6 and scale[1] ~= 0 then
    t = { tie[4] - tie[1] * scale[1], scale[1], 0.0, tie[5] + tie[2] * scale[2], 0.0, -scale[2] }
  elseif #matrix == 16 then
    t = { matrix[4], matrix[1], matrix[2], matrix[8], matrix[5], matrix[6] }
  end
  if t and simple_keys(page)[RASTER] == POINT then -- the numbers are for the middle of a pixel
    t[1] = t[1] - (t[2] + t[3]) / 2
    t[4] = t[4] - (t[5] + t[6]) / 2
  end
  return t
end

local function in_our_order(page, name, dtype)
  return core.tensor(page:list(name), dtype, "cpu")
end

--- The crs of a page, or nil if it has none. It raises if PROJ does not know it.
---@param page table
---@return table?
function M.crs_of(page)
  local keys, names = simple_keys(page), page:text("geo_text") or ""
  local code = keys[PROJECTED_CODE]
  if not code and keys[MODEL] == GEOGRAPHIC then
    code = keys[GEOGRAPHIC_CODE]
  end
  local _, esri_end = names:find(ESRI, 1, true)
  if code and code ~= 0 and code ~= USER_DEFINED then
    return core.crs_from_text("EPSG:" .. code)
  elseif esri_end then
    return core.crs_from_text(names:match("^[^|]*", esri_end + 1))
  elseif keys[MODEL] == PROJECTED or keys[MODEL] == GEOGRAPHIC then
    local doubles = page:count("geo_doubles") > 0 and in_our_order(page, "geo_doubles", "float64") or ""
    return core.crs_from_keys(in_our_order(page, "geo_keys", "uint16"), doubles, names)
  end
end

--- Adds the tags for a transform, and for a crs if there is one, whose WKT is in ESRI's dialect.
---@param own table tags, as tags.pack takes them
---@param t number[]
---@param crs? table
function M.add_tags(own, t, crs)
  if t[3] == 0 and t[5] == 0 and t[2] > 0 and t[6] < 0 then
    own.pixel_scale = { tags.DOUBLE, { t[2], -t[6], 0 } }
    own.tie_points = { tags.DOUBLE, { 0, 0, 0, t[1], t[4], 0 } }
  else
    own.transformation = { tags.DOUBLE, { t[2], t[3], 0, t[1], t[5], t[6], 0, t[4], 0, 0, 0, 0, 0, 0, 0, 1 } }
  end
  if not crs then
    return
  end
  local model, last
  if crs.code and crs.code < USER_DEFINED then
    model = crs.is_geographic and GEOGRAPHIC or PROJECTED
    last = { crs.is_geographic and GEOGRAPHIC_CODE or PROJECTED_CODE, 0, 1, crs.code }
  else
    own.geo_text = { tags.TEXT, ESRI .. crs.wkt .. "|" }
    model = USER_DEFINED
    last = { PROJECTED_NAME, TEXT_TAG, #own.geo_text[2], 0 }
  end
  own.geo_keys = { tags.SHORT, { 1, 1, 0, 3, MODEL, 0, 1, model, RASTER, 0, 1, AREA, table.unpack(last) } }
end

return M
