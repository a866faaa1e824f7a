-- Finding the fields of a GRIB file, which has no table of contents.
--
-- A file is a series of messages, each from "GRIB" to "7777", perhaps with padding or a bulletin's text between
-- them. A message is a series of sections that start with their length. So the headers can be picked out, and
-- the values skipped.
--
-- A field has its `file`, the `offset` and the `size` of its message, its `place` among the fields there, the
-- bytes that define its `grid`, and `headers`, which is a message that ends before the values.
--
-- Asking ecCodes about each field would be most of an opening. But a file repeats a few quantities at a few times. So a
-- field also has its headers without the bytes of its time, as `what`, and without those of its parameter and level,
-- as `when`. Fields that share one of these get the same answers about it.
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local START = "GRIB...[\1\2]"

local MOST_SKIPPED, MOST_HEADER_BYTES, MOST_FIELDS = 1 << 20, 16 << 20, 1 << 22

local WINDOW_BYTES = 1024

local function damaged(offset, what)
  refuse("the GRIB message at byte %d is damaged: %s", offset, what)
end

-- A file whose small reads come from a window, since the end of a message and the headers of the next lie together.
local function buffered(source)
  local file, total, window, start = {}, source:size(), "", 0
  function file.size()
    return total
  end
  function file.read(_, offset, size)
    if offset < start or offset + size > start + #window then
      window = source:read(offset, math.max(size, math.min(WINDOW_BYTES, total - offset)))
      start = offset
    end
    return window:sub(offset - start + 1, offset - start + size)
  end
  return file
end

local function read(file, offset, size)
  elements.require_size(file:size(), offset + size)
  return file:read(offset, size)
end

local function read_header(file, message, offset, size)
  if size > MOST_HEADER_BYTES then
    damaged(message, "a header of over 16 MiB")
  end
  return read(file, offset, size)
end

-- What lies between messages must not be a message that has lost its first letters.
local function require_padding(skipped, offset)
  if skipped:find("7777", 1, true) and skipped:find("%z[^%z]+%z[^%z]+%z") then
    damaged(offset, "it does not start with GRIB")
  end
end

-- The offset of the first message from `at` on, or nil at the end of the file.
local function next_message(file, at)
  local left = file:size() - at
  for _, reach in ipairs({ 8, 1024, MOST_SKIPPED + 8 }) do
    local window = file:read(at, math.min(left, reach))
    local found = window:find(START)
    if found then
      require_padding(window:sub(1, found - 1), at)
      return at + found - 1
    elseif reach >= left then
      require_padding(window, at)
      if window:find("^%z*GR?I?$") or window:find("GRIB.?.?.?$") then
        elements.require_size(file:size(), file:size() + 8)
      end
      return nil
    end
  end
  refuse("the file is damaged: no GRIB message starts within 1 MiB after byte %d", at)
end

local function require_end(file, offset, size)
  if size < 16 or size > 1 << 40 then
    damaged(offset, "its length is impossible")
  elseif read(file, offset + size - 4, 4) ~= "7777" then
    damaged(offset, "it does not end where its length says")
  end
end

local function scan_edition_1(file, offset, add)
  local HAS_GRID, HAS_BITMAP, IS_LARGE = 0x80, 0x40, 0x800000
  local function length_at(at)
    return (string.unpack(">I3", read(file, at, 3)))
  end
  local size, product_size, grid_number, flags = string.unpack(">xxxxI3xI3xxxBB", read(file, offset, 16))
  local grid_at = offset + 8 + product_size
  local past = grid_at
  if flags & HAS_GRID ~= 0 then
    past = grid_at + length_at(grid_at)
  end
  -- Three bytes are too few for a large message. ECMWF then counts in units of 120 bytes, and puts what that
  -- overstates in place of the length of the values.
  if size & IS_LARGE ~= 0 then
    local excess = length_at(flags & HAS_BITMAP ~= 0 and past + length_at(past) or past)
    if excess < 120 then
      size = (size - IS_LARGE) * 120 - excess + 4
    end
  end
  require_end(file, offset, size)
  if past > offset + size - 4 then
    damaged(offset, "its sections do not fit")
  end
  local headers = read_header(file, offset, offset, past - offset)
  local grid = string.char(grid_number)
  if past > grid_at then
    grid = headers:sub(grid_at - offset + 1)
  end
  local field = { offset = offset, size = size, place = 0, grid = grid, headers = headers }
  -- The numbers are those of the specification's octets. The length of a period belongs to the quantity.
  local product = headers:sub(9, 8 + product_size)
  if #product >= 28 then
    local first, second, range_kind = product:byte(19, 21)
    local period = range_kind >= 2 and range_kind <= 5 and second - first or 0
    field.what = product:sub(1, 12) .. product:sub(18, 18) .. product:sub(21, 24) .. product:sub(26) .. period
    field.when = product:sub(1, 8) .. product:sub(13)
  end
  add(field)
  return size
end

-- For the templates of a product that are known here, the first of the 7 octets that tell when its period ends.
local PERIOD_ENDS = { [0] = false, [1] = false, [2] = false, [8] = 35, [11] = 38, [12] = 37 }

local function split_edition_2(field, discipline, sections)
  local identification, product = sections[1], sections[4]
  local period_end = PERIOD_ENDS[#product >= 34 and string.unpack(">I2", product, 8)]
  if period_end == nil then
    return
  end
  local timeless = product:sub(1, 18) .. product:sub(23)
  if period_end then
    timeless = product:sub(1, 18) .. product:sub(23, period_end - 1) .. product:sub(period_end + 7)
  end
  field.what = discipline .. identification:sub(1, 12) .. identification:sub(20) .. sections[2] .. timeless
  field.when = identification .. sections[2] .. product:sub(1, 9) .. product:sub(12, 22) .. product:sub(35)
end

-- The sections from 2, 3 or 4 on may be repeated, for more fields.
local function scan_edition_2(file, offset, add)
  local PRODUCT, DATA = 4, 7
  local indicator = read(file, offset, 16)
  local size = string.unpack(">i8", indicator, 9)
  require_end(file, offset, size)
  local sections, place, last = { "", "", "", "" }, 0, 0
  local at, past = offset + 16, offset + size - 4
  while at < past do
    local length, number = string.unpack(">I4B", read(file, at, 5))
    local follows = number == last + 1 or last == 1 and number == 3 or last == DATA and number >= 2 and number <= 4
    if length < 5 or at + length > past or number > DATA or not follows then
      damaged(offset, "its sections do not fit")
    elseif number <= PRODUCT then
      sections[number] = read_header(file, offset, at, length)
    elseif number == DATA then
      local headers = indicator .. table.concat(sections)
      local field = { offset = offset, size = size, place = place, grid = sections[3], headers = headers }
      split_edition_2(field, indicator:sub(7, 7), sections)
      add(field)
      place = place + 1
    end
    at = at + length
    last = number
  end
  if last ~= DATA then
    damaged(offset, "it has no values")
  end
  return size
end

--- The fields of a file, in their order there.
---@param source table
---@return table[]
function M.scan(source)
  local file = buffered(source)
  local fields, grids = {}, {}
  local function add(field)
    if #fields == MOST_FIELDS then
      refuse("the file has over %d fields", MOST_FIELDS)
    end
    grids[field.grid] = grids[field.grid] or field.grid -- one copy for all
    field.grid = grids[field.grid]
    field.file = source
    field.what = field.what or field.headers
    field.when = field.when or field.headers
    table.insert(fields, field)
  end
  local offset = next_message(file, 0)
  while offset do
    local scan = file:read(offset + 7, 1) == "\1" and scan_edition_1 or scan_edition_2
    local past = offset + scan(file, offset, add)
    core.progress(fields, "opening", past / file:size())
    offset = next_message(file, past)
  end
  core.progress(fields)
  if #fields == 0 then
    refuse("the file holds no GRIB message")
  end
  return fields
end

return M
