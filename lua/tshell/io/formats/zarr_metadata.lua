-- The metadata of a Zarr array, of version 2 or 3, as one layout: `shape`, `chunk`, `type`, `order`,
-- `codecs`, `fill` (an element's bytes), `key(place)`; `counted` for strings of varying length; and for
-- shards `shard`, with its `shape`, `index_codecs` and `index_first`. `note` tells what cannot be decoded.
local array = require("tshell.io.array")
local core = require("tshell.core")
local elements = require("tshell.io.elements")
local json = require("tshell.json")
local refuse = require("tshell.io.source").refuse

local M = {}

local SHUFFLES = { noshuffle = 0, shuffle = 1, bitshuffle = 2 }
local BYTE_CODECS = { zlib = true, gzip = true, zstd = true, blosc = true, lz4 = true, crc32c = true, shuffle = true }

-- The order of bytes is part of the type, and the others only lose digits on the way in.
local NOTHING_TO_UNDO = { bytes = true, bitround = true, quantize = true }

local function integer(value, otherwise)
  return math.type(value) == "integer" and value or otherwise
end

local function add_codec(layout, codecs, name, settings)
  name = tostring(name):gsub("^numcodecs%.", "")
  if name == "vlen-utf8" or name == "vlen-bytes" then
    layout.counted = true
  elseif BYTE_CODECS[name] then
    table.insert(codecs, {
      name = name,
      level = integer(settings.level or settings.clevel, 1),
      compressor = tostring(settings.cname or "lz4"),
      width = integer(settings.elementsize or settings.typesize, name == "shuffle" and 4 or layout.type.width),
      shuffle = SHUFFLES[settings.shuffle] or math.abs(integer(settings.shuffle, 1)),
    })
  elseif not NOTHING_TO_UNDO[name] then
    layout.note = layout.note or ("chunks encoded with '%s'"):format(name)
  end
end

local NONFINITE = { NaN = 0 / 0, Infinity = math.huge, ["-Infinity"] = -math.huge, NaT = math.mininteger }

local function number_bytes(value, dtype)
  if core.is_tensor(value) then
    return core.to_string(core.cast(value, dtype))
  end
  if type(value) == "string" and value:find("^0x%x+$") then
    return string.pack("<i8", tonumber(value)):sub(1, array.width(dtype))
  end
  value = value == true and 1 or NONFINITE[value] or type(value) == "number" and value or 0
  if dtype:find("int") then
    -- Some writers have passed the largest uint64 through a float.
    value = math.tointeger(value) or math.tointeger(math.min(value - 2.0 ^ 64, -1)) or 0
  end
  return core.to_string(
    core.cast(
      core.tensor(value ~= value and math.abs(value) or value, dtype:find("int") and "int64" or "float64", "cpu"),
      dtype
    )
  )
end

local function fill_bytes(value, element)
  local width = elements.bytes(element, {})
  local bytes
  if element.dtype == "string" or element.fields or element.inner or element.note then
    value = type(value) == "string" and value or ""
    bytes = element.wide and core.to_string(core.strings_padded(core.tensor(value), true))
      or require("tshell.base64").decode(value)
  elseif element.dtype:find("complex") then
    local part, given = "float" .. 4 * width, json.is_list(value) and value or {}
    bytes = number_bytes(given[1], part) .. number_bytes(given[2], part)
  else
    bytes = number_bytes(value, element.unit and "int64" or element.dtype)
  end
  bytes = (bytes .. ("\0"):rep(width - #bytes)):sub(1, width)
  return element.word and core.to_string(core.swap_words(core.from_string(bytes), element.word)) or bytes
end

local function plain_order(rank, reversed)
  local order = {}
  for axis = 1, rank do
    order[axis] = reversed and rank - axis or axis - 1
  end
  return order
end

local function key_function(first, separator)
  separator = (separator == "." or separator == "/") and separator or refuse("its chunks' separator is damaged")
  return function(place)
    local key = table.concat(place, separator)
    return first and (key == "" and first or first .. separator .. key) or key == "" and "0" or key
  end
end

local function chunk_shape(value, rank)
  local chunk = elements.check_shape(value, "chunk shape")
  return #chunk == rank and array.size(chunk) > 0 and chunk or refuse("its chunk shape does not fit its shape")
end

-- Spans of time are their counts.
local function parse_type(layout, descr)
  layout.span_unit = type(descr) == "string" and descr:match("^.m8%[(.*)%]") or nil
  layout.type = elements.parse(layout.span_unit and descr:sub(1, 1) .. "i8" or descr)
  if elements.bytes(layout.type, {}) > 1 << 30 or layout.type.width == 0 then
    refuse("its element type is damaged")
  end
end

local function parse_version_2(meta, layout)
  parse_type(layout, meta.dtype)
  layout.chunk, layout.order = chunk_shape(meta.chunks, #layout.shape), plain_order(#layout.shape, meta.order == "F")
  layout.key = key_function(nil, type(meta.dimension_separator) == "string" and meta.dimension_separator or ".")
  local steps = json.is_list(meta.filters) and array.copy(meta.filters) or {}
  steps[#steps + 1] = json.is_object(meta.compressor) and meta.compressor or nil
  for _, step in ipairs(steps) do
    add_codec(layout, layout.codecs, step.id, step)
  end
end

local function named(entry)
  if json.is_object(entry) then
    return entry.name, json.is_object(entry.configuration) and entry.configuration or {}
  end
  return entry, {}
end

local function descr_of(data_type, order)
  local name, settings = named(data_type)
  local length, unit =
    integer(settings.length_bytes, 0),
    ("[%s%s]"):format(settings.scale_factor == 1 and "" or settings.scale_factor, settings.unit)
  if name == "structured" or name == "struct" then
    local fields = {}
    for i, field in ipairs(settings.fields) do
      fields[i] = { field.name or field[1], descr_of(field.data_type or field[2], order) }
    end
    return fields
  end
  local codes = {
    ["numpy.datetime64"] = "M8" .. unit,
    ["numpy.timedelta64"] = "m8" .. unit,
    fixed_length_utf32 = "U" .. length // 4,
    null_terminated_bytes = "S" .. length,
    raw_bytes = "V" .. length,
    string = "O",
    bytes = "O",
    variable_length_bytes = "O",
  }
  local code = codes[name] or (elements.code_for(name) or " "):sub(2)
  return code ~= "" and order .. code or nil
end

local function byte_order(codecs)
  for _, entry in ipairs(codecs) do
    local name, settings = named(entry)
    if name == "bytes" or name == "sharding_indexed" then
      return settings.codecs and byte_order(settings.codecs) or settings.endian == "big" and ">" or "<"
    end
  end
  return "<"
end

local function add_codecs(layout, entries)
  for _, entry in ipairs(entries) do
    local name, settings = named(entry)
    if name == "transpose" then
      local before = array.copy(layout.order)
      for i, axis in ipairs(#settings.order == #before and settings.order or refuse("its order of axes is damaged")) do
        layout.order[i] = before[axis + 1]
      end
    elseif name == "sharding_indexed" and #entries == 1 and not layout.shard then
      layout.shard = { shape = layout.chunk, index_codecs = {}, index_first = settings.index_location == "start" }
      layout.shard.index_format = byte_order(settings.index_codecs) .. "i8i8"
      layout.chunk = chunk_shape(settings.chunk_shape, #layout.shape)
      for _, inner in ipairs(settings.index_codecs) do
        add_codec(layout, layout.shard.index_codecs, named(inner))
      end
      add_codecs(layout, settings.codecs)
    else
      add_codec(layout, layout.codecs, name, settings)
    end
  end
end

local function parse_version_3(meta, layout)
  local grid, grid_settings = named(meta.chunk_grid)
  local scheme, key_settings = named(meta.chunk_key_encoding)
  local descr, name = descr_of(meta.data_type, byte_order(meta.codecs)), named(meta.data_type)
  parse_type(layout, descr or "|u1")
  layout.type = name == "bfloat16" and { dtype = name, width = 2 } or layout.type
  layout.note = not descr and name ~= "bfloat16" and "elements of type " .. tostring(name)
    or grid ~= "regular" and "a grid of chunks that is not regular"
    or #(meta.storage_transformers or {}) > 0 and "chunks behind a storage transformer"
    or nil
  layout.chunk = grid == "regular" and chunk_shape(grid_settings.chunk_shape, #layout.shape)
    or array.slab(layout.shape).step
  layout.order = plain_order(#layout.shape)
  layout.key = key_function(scheme ~= "v2" and "c", key_settings.separator or scheme == "v2" and "." or "/")
  add_codecs(layout, meta.codecs)
end

---@param meta table
---@return table
function M.layout(meta)
  local layout = { shape = elements.check_shape(meta.shape, "shape"), codecs = {} }
  local parse = meta.zarr_format == 3 and parse_version_3 or parse_version_2
  require("tshell.io.source").parse("its metadata is damaged", parse, meta, layout)
  if layout.counted then
    layout.type, layout.fill =
      { dtype = "string", width = 8 }, type(meta.fill_value) == "string" and meta.fill_value or ""
  else
    layout.fill = fill_bytes(meta.fill_value, layout.type)
  end
  return layout
end

return M
