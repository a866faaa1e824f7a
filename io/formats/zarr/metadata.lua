-- The metadata of a Zarr array, of version 2 or 3, as one layout: `shape`, `chunk`, `type`, `order`,
-- `codecs`, `fill` (an element's bytes), `key(place)`; `counted` for strings of varying length; and for
-- shards `shard`, with its `shape`, `index_codecs` and `index_first`. `note` tells what cannot be decoded,
-- and `rounding` the `bits` or `digits` that new values keep.
local array = require("tshell.dataset.array")
local codecs = require("tshell.formats.zarr.codecs")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local json = require("tshell.base.json")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local set_of = require("tshell.base.text").set_of

local FIELDS = {
  group = set_of("zarr_format node_type attributes consolidated_metadata"),
  array = set_of(
    "zarr_format node_type attributes shape data_type chunk_grid chunk_key_encoding fill_value codecs "
      .. "storage_transformers dimension_names"
  ),
}

-- The others have "numcodecs." in front in version 3, where a bare name such as packbits is another codec.
local BARE_CODECS = set_of("gzip zlib zstd blosc lz4 crc32c shuffle bitround vlen-utf8 vlen-bytes")

-- Of what decides where a chunk and its elements lie.
local SETTINGS = {
  regular = set_of("chunk_shape"),
  default = set_of("separator"),
  v2 = set_of("separator"),
  bytes = set_of("endian"),
  transpose = set_of("order"),
  sharding_indexed = set_of("chunk_shape codecs index_codecs index_location"),
}

local function cannot_read(layout, format, ...)
  layout.note = layout.note or text.printable(format:format(...))
end

local function may_be_ignored(extension)
  return json.is_object(extension) and extension.must_understand == false
end

local function unknown_key(object, known)
  for _, key in ipairs(text.sorted_keys(object)) do
    if not known[key] and not may_be_ignored(object[key]) then
      return key
    end
  end
end

local function integer(value, otherwise)
  return math.type(value) == "integer" and value or otherwise
end

local NONFINITE = { NaN = 0 / 0, nan = 0 / 0, Infinity = math.huge, ["-Infinity"] = -math.huge, NaT = math.mininteger }

local function number_bytes(value, dtype)
  if core.is_tensor(value) then
    return core.to_string(core.cast(value, dtype))
  end
  if type(value) == "string" and value:find("^0x%x+$") then
    return string.pack("<i8", tonumber(value)):sub(1, array.width(dtype))
  end
  if type(value) == "string" then
    value = NONFINITE[value] or tonumber(value) or refuse("its fill value %s is unknown", text.quote(value))
  end
  if type(value) ~= "number" then
    value = value == true and 1 or 0
  elseif value ~= value then
    value = math.abs(value) -- Lua's own NaN has its sign bit set
  end
  if dtype:find("int") then
    -- Some writers have passed the largest uint64 through a float.
    value = math.tointeger(value) or math.tointeger(math.min(value - 2.0 ^ 64, -1)) or 0
  end
  local wide = core.tensor(value, dtype:find("int") and "int64" or "float64", "cpu")
  return core.to_string(core.cast(wide, dtype))
end

local function fill_bytes(value, element)
  local width = elements.bytes(element, {})
  local bytes
  if element.dtype == "string" or element.fields or element.inner or element.note then
    value = type(value) == "string" and value or ""
    bytes = element.wide and core.to_string(core.strings_padded(core.tensor(value), true))
      or require("tshell.base.base64").decode(value)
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
    if key == "" then
      return first or "0"
    end
    return first and first .. separator .. key or key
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
    codecs.add(layout, layout.codecs, (tostring(step.id):gsub("^numcodecs%.", "")), step)
  end
  if (meta.zarr_format or 2) ~= 2 then
    cannot_read(layout, "version %s of Zarr", json.encode(meta.zarr_format))
  elseif meta.order ~= "F" and (meta.order or "C") ~= "C" then
    cannot_read(layout, "chunks in the order %s", json.encode(meta.order))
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
      if not fields[i][2] then
        return nil
      end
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

local function byte_order(entries)
  for _, entry in ipairs(entries) do
    local name, settings = named(entry)
    if name == "sharding_indexed" then
      return byte_order(settings.codecs)
    elseif name == "bytes" then
      local orders = { little = "<", big = ">", [json.null] = "<" }
      return orders[settings.endian or "little"] or refuse("its order of bytes is unknown")
    end
  end
  return "<"
end

-- As `named`, and notes any setting that is not understood.
local function checked(layout, entry)
  local name, settings = named(entry)
  local key = SETTINGS[name] and unknown_key(settings, SETTINGS[name])
  if key then
    cannot_read(layout, "chunks with the setting '%s' of '%s'", key, name)
  end
  return tostring(name), settings
end

-- The filters come before the codec `bytes`, so only what the last of them gives is stored in that order.
local function set_byte_order(layout, order)
  local last = layout.codecs[#layout.codecs]
  if order == ">" and last and last.encoded and last.encoded.width > 1 then
    last.encoded = { dtype = last.encoded.dtype, width = last.encoded.width, word = last.encoded.width }
  end
end

local function add_codec(layout, steps, entry)
  local name, settings = checked(layout, entry)
  if name:find("^numcodecs%.") or BARE_CODECS[name] then
    codecs.add(layout, steps, (name:gsub("^numcodecs%.", "")), settings)
  elseif name ~= "bytes" and not may_be_ignored(entry) then
    cannot_read(layout, "chunks encoded with '%s'", name)
  end
end

local function add_transpose(layout, order)
  local before = array.copy(layout.order)
  for i, axis in ipairs(#order == #before and order or refuse("its order of axes is damaged")) do
    layout.order[i] = before[axis + 1]
  end
  for _, step in ipairs(layout.codecs) do
    if step.name == "delta" or step.name == "packbits" then
      cannot_read(layout, "chunks that are transposed after '%s'", step.name)
    end
  end
end

local function add_shard(layout, settings)
  local location = settings.index_location or "end"
  layout.shard = { shape = layout.chunk, index_codecs = {}, index_first = location == "start" }
  layout.shard.index_format = byte_order(settings.index_codecs) .. "i8i8"
  layout.chunk = chunk_shape(settings.chunk_shape, #layout.shape)
  for _, entry in ipairs(settings.index_codecs) do
    add_codec(layout, layout.shard.index_codecs, entry)
  end
  for _, step in ipairs(layout.shard.index_codecs) do
    if not step.is_checksum then
      cannot_read(layout, "shards whose index is encoded with '%s'", step.name)
    end
  end
  if location ~= "start" and location ~= "end" then
    cannot_read(layout, "shards whose index_location is %s", json.encode(location))
  end
end

local function add_codecs(layout, entries)
  for _, entry in ipairs(entries) do
    local name, settings = checked(layout, entry)
    if name == "transpose" then
      add_transpose(layout, settings.order)
    elseif name == "sharding_indexed" and #entries == 1 and not layout.shard then
      add_shard(layout, settings)
      add_codecs(layout, settings.codecs)
    elseif name == "bytes" and layout.codecs[1] then
      layout.type.word = nil
      set_byte_order(layout, byte_order({ entry }))
    else
      add_codec(layout, layout.codecs, entry)
    end
  end
end

--- What a document of version 3 has that must be understood and is not; or nil.
---@param meta table
---@return string?
function M.unknown_feature(meta)
  if meta.zarr_format ~= 3 then
    return ("version %s of Zarr"):format(json.encode(meta.zarr_format))
  elseif not FIELDS[meta.node_type] then
    return ("a node of type %s"):format(json.encode(meta.node_type))
  end
  local field = unknown_key(meta, FIELDS[meta.node_type])
  return field and ("metadata with the field %s, which must be understood"):format(text.quote(field))
end

local function parse_version_3(meta, layout)
  layout.note = M.unknown_feature(meta)
  local grid, grid_settings = checked(layout, meta.chunk_grid)
  local scheme, key_settings = checked(layout, meta.chunk_key_encoding)
  local descr, name = descr_of(meta.data_type, byte_order(meta.codecs)), named(meta.data_type)
  parse_type(layout, descr or "|u1")
  if name == "bfloat16" then
    layout.type = { dtype = name, width = 2, word = byte_order(meta.codecs) == ">" and 2 or nil }
  elseif not descr then
    cannot_read(layout, "elements of type %s", name)
  end
  for _, transformer in ipairs(meta.storage_transformers or {}) do
    if not may_be_ignored(transformer) then
      cannot_read(layout, "chunks behind the storage transformer '%s'", (named(transformer)))
    end
  end
  if grid == "regular" then
    layout.chunk = chunk_shape(grid_settings.chunk_shape, #layout.shape)
  else
    layout.chunk = array.slab(layout.shape).step
    cannot_read(layout, "chunks in the grid '%s', which is not regular", grid)
  end
  if scheme == "default" then
    layout.key = key_function("c", key_settings.separator or "/")
  elseif scheme == "v2" then
    layout.key = key_function(nil, key_settings.separator or ".")
  else
    cannot_read(layout, "chunks with the key encoding '%s'", scheme)
  end
  layout.order = plain_order(#layout.shape)
  add_codecs(layout, meta.codecs)
end

---@param meta table
---@return table
function M.layout(meta)
  local layout = { shape = elements.check_shape(meta.shape, "shape"), codecs = {} }
  local parse = (meta.zarr_format == 3 or meta.node_type) and parse_version_3 or parse_version_2
  require("tshell.dataset.source").parse("its metadata is damaged", parse, meta, layout)
  if layout.counted then
    layout.type, layout.fill =
      { dtype = "string", width = 8 }, type(meta.fill_value) == "string" and meta.fill_value or ""
  else
    layout.fill = fill_bytes(not layout.note and meta.fill_value, layout.type)
  end
  return layout
end

return M
