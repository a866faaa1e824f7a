-- The structure of TIFF and BigTIFF: a chain of pages, each a directory of numbered tags.
--
-- A tag's values lie in its entry if they fit there, and otherwise elsewhere in the file. They are read only when
-- they are asked for, since the list of a large image's tiles takes megabytes.
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local MOST_PAGES, MOST_TAGS, MOST_LISTED, MOST_TAG_BYTES = 1 << 20, 4096, 1 << 18, 1 << 30

local NUMBERS = {
  kind = 254,
  width = 256,
  height = 257,
  bits = 258,
  compression = 259,
  photometric = 262,
  fill_order = 266,
  description = 270,
  strip_offsets = 273,
  samples = 277,
  strip_rows = 278,
  strip_sizes = 279,
  x_resolution = 282,
  y_resolution = 283,
  planar = 284,
  fax3_options = 292,
  fax4_options = 293,
  software = 305,
  date = 306,
  predictor = 317,
  colormap = 320,
  tile_width = 322,
  tile_height = 323,
  tile_offsets = 324,
  tile_sizes = 325,
  subpages = 330,
  extra_samples = 338,
  sample_format = 339,
  jpeg_tables = 347,
  subsampling = 530,
  pixel_scale = 33550,
  tie_points = 33922,
  transformation = 34264,
  geo_keys = 34735,
  geo_doubles = 34736,
  geo_text = 34737,
  gdal_metadata = 42112,
  nodata = 42113,
  lerc_parameters = 50674,
}

-- As string.pack names them, by TIFF's numbers. Types 5 and 10 are fractions.
local TYPES = { "B", "B", "I2", "I4", "I4I4", "b", "B", "i2", "i4", "i4i4", "f", "d", "I4", [16] = "I8", [17] = "i8" }
TYPES[18] = "I8"

M.TEXT, M.SHORT, M.LONG, M.BYTES, M.DOUBLE, M.LONG8 = 2, 3, 4, 7, 12, 16

local Page = {}
Page.__index = Page

local function read(file, offset, size)
  if offset < 0 then
    refuse("the file is damaged: a place in it is out of range")
  end
  elements.require_size(file:size(), offset + 0.0 + size)
  return file:read(offset, size)
end

--- How many values a tag has; 0 if it is absent.
---@param name string
---@return integer
function Page:count(name)
  local entry = self.entries[NUMBERS[name]]
  return entry and entry.count or 0
end

--- The bytes of a tag's values, as they are stored; or nil.
---@param name string
---@return string?
function Page:bytes(name)
  local entry = self.entries[NUMBERS[name]]
  if entry and not entry.bytes then
    if entry.count < 0 or entry.count > MOST_TAG_BYTES // entry.width then
      refuse("the file is damaged: its tag %d has %d values", NUMBERS[name], entry.count)
    end
    local size = entry.count * entry.width
    if size <= #entry.field then
      entry.bytes = entry.field:sub(1, size)
    else
      entry.bytes = read(self.file, string.unpack(self.order .. "I" .. #entry.field, entry.field), size)
    end
  end
  return entry and entry.bytes
end

--- One of a tag's values, by default the first; or nil.
---@param name string
---@param index? integer from 0
---@return number?
function Page:number(name, index)
  index = index or 0
  if index >= self:count(name) then
    return nil
  end
  local entry = self.entries[NUMBERS[name]]
  local value, divisor = string.unpack(self.order .. TYPES[entry.type], self:bytes(name), 1 + index * entry.width)
  if entry.type == 5 or entry.type == 10 then
    return value / divisor
  end
  return value
end

--- The same for a tag that counts something.
---@param name string
---@param index? integer
---@return integer?
function Page:integer(name, index)
  local value = self:number(name, index)
  if value and (math.type(value) ~= "integer" or value < 0) then
    refuse("the file is damaged: its tag %d is no count", NUMBERS[name])
  end
  return value
end

--- All of a tag's values.
---@param name string
---@return number[]
function Page:list(name)
  if self:count(name) > MOST_LISTED then
    refuse("its tag %d has over %d values", NUMBERS[name], MOST_LISTED)
  end
  local values = {}
  for i = 1, self:count(name) do
    values[i] = self:number(name, i - 1)
  end
  return values
end

---@param name string
---@return string?
function Page:text(name)
  local bytes = self:bytes(name)
  return bytes and bytes:match("^[^\0]*")
end

-- The page at an offset, and the offset of the next. `form` has the `file`, its byte `order`, and `is_big`.
local function read_page(form, offset)
  local count_format = form.order .. (form.is_big and "I8" or "I2")
  local entry_format = form.order .. (form.is_big and "I2I2i8c8" or "I2I2I4c4")
  local link_format = form.order .. (form.is_big and "i8" or "I4")
  local count = string.unpack(count_format, read(form.file, offset, count_format:packsize()))
  if count < 1 or count > MOST_TAGS then
    refuse("the file is damaged: the page at byte %d has %d tags", offset, count)
  end
  local size = count * entry_format:packsize() + link_format:packsize()
  local bytes, at = read(form.file, offset + count_format:packsize(), size), 1
  local page = setmetatable({ file = form.file, order = form.order, is_big = form.is_big, entries = {} }, Page)
  for _ = 1, count do
    local number, type, values, field
    number, type, values, field, at = string.unpack(entry_format, bytes, at)
    if TYPES[type] and not page.entries[number] then
      page.entries[number] = { type = type, width = TYPES[type]:packsize(), count = values, field = field }
    end
  end
  return page, (string.unpack(link_format, bytes, at))
end

--- One of the pages that hang below this one, such as a smaller copy of it; or nil.
---@param index integer from 0
---@return table?
function Page:subpage(index)
  local offset = self:integer("subpages", index)
  return offset and (read_page(self, offset))
end

--- The chain of a file's pages.
---@param file table
---@return table[]
function M.pages(file)
  local head = read(file, 0, 8)
  local form = { file = file, order = head:find("^II") and "<" or ">" }
  form.is_big = string.unpack(form.order .. "I2", head, 3) == 43
  local offset = string.unpack(form.order .. "I4", head, 5)
  if form.is_big then
    offset = string.unpack(form.order .. "i8", read(file, 8, 8))
  end
  local pages, seen = {}, {}
  while offset ~= 0 do
    if seen[offset] then
      refuse("the file is damaged: its pages form a circle")
    elseif #pages == MOST_PAGES then
      refuse("the file has over %d pages", MOST_PAGES)
    end
    seen[offset] = true
    pages[#pages + 1], offset = read_page(form, offset)
  end
  if #pages == 0 then
    refuse("the file has no image: it may not have been written to its end")
  end
  return pages
end

local function packed(order, type, values)
  if type == M.TEXT then
    return values .. "\0"
  elseif type == M.BYTES then
    return values
  end
  local parts = {}
  for i, value in ipairs(values) do
    parts[i] = string.pack(order .. TYPES[type], value)
  end
  return table.concat(parts)
end

--- The start of a file of one page: its header, its directory and its tags' values.
---@param tags table by name, {type, values}; the values are a list, or for TEXT and BYTES a string
---@param order string "<" or ">"
---@param is_big boolean
---@return string
function M.pack(tags, order, is_big)
  local names = {}
  for name in pairs(tags) do
    table.insert(names, name)
  end
  table.sort(names, function(a, b)
    return NUMBERS[a] < NUMBERS[b]
  end)
  local mark = order == "<" and "II" or "MM"
  local word = is_big and 8 or 4
  local parts, values = { string.pack(order .. "c2I2I4I2", mark, 42, 8, #names) }, {}
  if is_big then
    parts[1] = string.pack(order .. "c2I2I2I2I8I8", mark, 43, 8, 0, 16, #names)
  end
  local at = #parts[1] + #names * (4 + 2 * word) + word
  for _, name in ipairs(names) do
    local type = tags[name][1]
    local bytes = packed(order, type, tags[name][2])
    local count, field = #bytes // TYPES[type]:packsize(), bytes
    if #bytes > word then
      field = string.pack(order .. "I" .. word, at)
      table.insert(values, bytes .. ("\0"):rep(#bytes % 2))
      at = at + #values[#values]
    end
    table.insert(parts, string.pack(("%sI2I2I%dc%d"):format(order, word, word), NUMBERS[name], type, count, field))
  end
  return table.concat(parts) .. ("\0"):rep(word) .. table.concat(values)
end

return M
