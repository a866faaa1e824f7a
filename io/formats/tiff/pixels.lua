-- The pixels of TIFF pages. A stack of pages is read as a chunked array, whose chunks are their tiles or strips.
--
-- A page's layout has its `height`, `width`, `samples` and element `type`; the `rows` and `columns` of a tile or a
-- strip; whether its samples lie in planes of their own, `is_planar`; and a `note` if it cannot be read. Pages that
-- can be stacked have the same `signature`.
local ahead = require("tshell.dataset.ahead")
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse
local tags = require("tshell.formats.tiff.tags")

local M = {}

local UNCOMPRESSED, OLD_JPEG, JPEG, YCBCR = 1, 6, 7, 6

local KINDS = { "u", "i", "f", "u", [6] = "c" }

local MOST_CHUNK_BYTES, PLAIN_CHUNK_BYTES = 1 << 31, 256 << 10

-- The tags that a decoder needs, beside those of the size.
local CODING = {
  compression = tags.SHORT,
  photometric = tags.SHORT,
  fill_order = tags.SHORT,
  predictor = tags.SHORT,
  subsampling = tags.SHORT,
  extra_samples = tags.SHORT,
  fax3_options = tags.LONG,
  fax4_options = tags.LONG,
  lerc_parameters = tags.LONG,
}

local function element_type(page, bits, format)
  for i = 1, math.min(page:count("bits"), 1 << 16) - 1 do
    if page:integer("bits", i) ~= bits then
      return nil, "bands with different numbers of bits"
    end
  end
  local kind, width = KINDS[format], (bits + 7) // 8
  local is_known = bits % 8 == 0 and (width & width - 1) == 0 and width > 0 or kind == "u" and bits > 0 and bits < 16
  local type = kind and is_known and elements.parse(("<%s%d"):format(kind, width))
  if not type or not type.dtype then
    return nil, ("samples of %d bits in TIFF's format %d"):format(bits, format)
  end
  return type
end

local function unreadable_coding(page)
  local compression = page:integer("compression")
  if compression == OLD_JPEG then
    return "JPEG of the kind that TIFF dropped in 1995"
  elseif page:integer("photometric") == YCBCR and compression ~= JPEG and page:integer("subsampling") ~= 1 then
    return "subsampled YCbCr, other than in JPEG"
  end
end

---@param page table
---@return table
function M.layout(page)
  if page.layout then
    return page.layout
  end
  local layout = { height = page:integer("height") or 0, width = page:integer("width") or 0 }
  layout.samples = page:integer("samples") or 1
  layout.bits = page:integer("bits") or 1
  layout.format = page:integer("sample_format") or 1
  layout.is_planar = page:integer("planar") == 2
  layout.is_tiled = page:count("tile_offsets") > 0
  layout.columns = layout.is_tiled and page:integer("tile_width") or layout.width
  layout.rows = math.min(page:integer("strip_rows") or layout.height, layout.height)
  if layout.is_tiled then
    layout.rows = page:integer("tile_height") or 0
  end
  for _, name in ipairs({ "height", "width", "samples", "rows", "columns" }) do
    if layout[name] < 1 or layout[name] >= (name == "samples" and 1 << 16 or 1 << 32) then
      refuse("the file is damaged: a page has %d as its %s", layout[name], name)
    end
  end
  layout.type, layout.note = element_type(page, layout.bits, layout.format)
  layout.note = layout.note or unreadable_coding(page)
  local words = { layout.height, layout.width, layout.samples, layout.bits, layout.format, layout.rows, layout.columns }
  for _, name in ipairs({ "planar", "compression", "photometric", "predictor", "fill_order" }) do
    table.insert(words, page:integer(name) or 1)
  end
  layout.signature = table.concat(words, " ") .. (page:bytes("jpeg_tables") or "")
  page.layout = layout
  return layout
end

-- A file of one strip, which is coded as the page's chunks are: see tiff.h.
local function decoder_settings(page, layout, rows)
  local own = {
    width = { tags.LONG, { layout.columns } },
    height = { tags.LONG, { rows } },
    strip_rows = { tags.LONG, { rows } },
    bits = { tags.SHORT, { layout.bits } },
    sample_format = { tags.SHORT, { layout.format } },
    samples = { tags.SHORT, { layout.samples } },
    strip_offsets = { tags.LONG, { 8 } },
    strip_sizes = { tags.LONG, { 1 } },
    jpeg_tables = page:count("jpeg_tables") > 0 and { tags.BYTES, page:bytes("jpeg_tables") } or nil,
  }
  for name, type in pairs(CODING) do
    local values = {}
    for i = 1, math.min(page:count(name), 1 << 16) do
      values[i] = page:integer(name, i - 1) & (type == tags.SHORT and 0xFFFF or 0xFFFFFFFF)
    end
    own[name] = values[1] and { type, values }
  end
  if layout.is_planar and layout.samples > 1 then
    own.samples[2] = { 1 }
    own.photometric = { tags.SHORT, { 1 } }
    own.extra_samples = nil
  end
  return tags.pack(own, page.order, false)
end

local function samples_in_chunk(layout)
  return layout.is_planar and 1 or layout.samples
end

local function row_bytes(layout)
  return (layout.columns * samples_in_chunk(layout) * layout.bits + 7) // 8
end

local function is_plain(page, layout)
  return not layout.is_tiled and (page:integer("compression") or UNCOMPRESSED) == UNCOMPRESSED
end

-- A strip that is not compressed may be the whole image, and is read a few rows at a time.
local function rows_of_chunk(page, layout)
  if not is_plain(page, layout) then
    return layout.rows
  end
  local rows = math.max(math.min(PLAIN_CHUNK_BYTES // row_bytes(layout), layout.rows), 1)
  while layout.rows < layout.height and layout.rows % rows ~= 0 do
    rows = rows - 1
  end
  return rows
end

-- As core.read_chunks takes it. `top` is the chunk's first row, and `across` its number in that row.
local function locate(plane, layout, rows, sample, top, across)
  local page, kind = plane.page, layout.is_tiled and "tile" or "strip"
  local down_count, across_count = -(-layout.height // layout.rows), -(-layout.width // layout.columns)
  local number = (sample * down_count + top // layout.rows) * across_count + across
  local offset, size = page:integer(kind .. "_offsets", number), page:integer(kind .. "_sizes", number)
  if not layout.is_tiled then
    rows = math.min(rows, layout.height - top)
  end
  if offset == 0 and (size or 0) == 0 then
    return {} -- GDAL leaves out tiles that are all missing
  elseif offset and is_plain(page, layout) then
    local skipped = top % layout.rows * row_bytes(layout)
    if size and size < skipped + rows * row_bytes(layout) then
      refuse("the file is damaged: a strip is too short")
    end
    offset = offset + skipped + (plane.shift or 0)
    size = rows * row_bytes(layout)
  elseif not offset or not size or size == 0 then
    refuse("the file is damaged: it does not tell where its %s %d is", kind, number)
  end
  return { page.file:blob(), offset, size, rows }
end

--- The bytes that a page takes, if others like it can follow in the file without a directory; or nil.
---@param page table
---@return integer?
function M.plain_size(page)
  local layout = M.layout(page)
  if is_plain(page, layout) then
    return row_bytes(layout) * layout.height * (layout.samples // samples_in_chunk(layout))
  end
end

--- An array node, without its dimensions and attributes. Its axes are the stack's, then the band if it `has_band`,
--- and then y and x.
---@param stack table `first`, a page; `shape`; `has_band`; `plane(number)`, which gives a `page` and any `shift`
---@param fill? string the bytes of the element where there is no tile or no plane
---@return table
function M.node(stack, fill)
  local layout = M.layout(stack.first)
  local shape, chunk, order = array.copy(stack.shape), {}, {}
  for axis = 1, #shape do
    chunk[axis] = 1
  end
  if stack.has_band then
    table.insert(shape, layout.samples)
    table.insert(chunk, samples_in_chunk(layout))
  end
  table.move({ layout.height, layout.width }, 1, 2, #shape + 1, shape)
  shape = elements.check_shape(shape, "shape")
  if layout.note then
    return { shape = shape, note = layout.note }
  end
  local rows = rows_of_chunk(stack.first, layout)
  table.move({ rows, layout.columns }, 1, 2, #chunk + 1, chunk)
  if array.size(chunk) + 0.0 > MOST_CHUNK_BYTES / layout.type.width then
    return { shape = shape, note = "tiles or strips of over 2 GiB" }
  end
  for axis = 1, #shape do
    order[axis] = axis - 1
  end
  if stack.has_band then
    table.insert(order, table.remove(order, #order - 2))
  end
  local decoding
  local node = elements.node(layout.type, shape, function(slab)
    decoding = decoding or { format = "tiff", settings = decoder_settings(stack.first, layout, rows) }
    local locations = core.chunk_places(slab, chunk)
    for i, place in ipairs(locations) do
      local number = 0
      for axis, length in ipairs(stack.shape) do
        number = number * length + place[axis]
      end
      local plane, sample = stack.plane(number), stack.has_band and place[#place - 2] or 0
      if plane and M.layout(plane.page).signature ~= layout.signature then
        refuse("its plane %d is not stored as the first one is", number)
      end
      locations[i] = plane and locate(plane, layout, rows, sample, place[#place - 1] * rows, place[#place]) or {}
    end
    local blank = fill or ("\0"):rep(layout.type.width)
    return ahead.complete(core.read_chunks(slab, chunk, order, blank, decoding, nil, locations))
  end)
  node.encoding = { chunks = core.tuple(array.copy(chunk)) }
  return node
end

return M
