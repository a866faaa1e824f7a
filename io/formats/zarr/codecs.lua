-- From the codecs that a Zarr array's metadata names to the steps of io/codec/codec.h,
-- under numcodecs' names and settings.
--
-- A step that recodes elements also has `is_filter`, and one that compresses `compresses`.
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local json = require("tshell.base.json")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local SHUFFLES = { noshuffle = 0, shuffle = 1, bitshuffle = 2 }

local LZMA_FILTERS = {
  [0x4000000000000001] = "lzma1",
  [0x21] = "lzma2",
  [3] = "delta",
  [4] = "x86",
  [5] = "powerpc",
  [6] = "ia64",
  [7] = "arm",
  [8] = "armthumb",
  [9] = "sparc",
}

-- Python's names for their settings, and those of xz(1). A preset must come first.
local LZMA_SETTINGS = {
  { "preset", "preset" },
  { "dict_size", "dict" },
  { "lc", "lc" },
  { "lp", "lp" },
  { "pb", "pb" },
  { "dist", "dist" },
  { "start_offset", "start" },
}

local LZMA_EXTREME = 1 << 31

local function integer(value, otherwise)
  return math.type(value) == "integer" and value or otherwise
end

local function given(value)
  return not rawequal(value, json.null) and value or nil
end

-- Each gives the step for some settings and the type of the elements that come in; or nil and what it cannot do.
local STEPS = {}

local function compressor(settings, incoming)
  return {
    compresses = true,
    level = integer(settings.level or settings.clevel, 1),
    compressor = tostring(settings.cname or "lz4"),
    width = integer(settings.typesize, incoming.width),
    shuffle = SHUFFLES[settings.shuffle] or math.abs(integer(settings.shuffle, 1)),
  }
end

for _, name in ipairs({ "zlib", "gzip", "zstd", "blosc", "lz4", "bz2" }) do
  STEPS[name] = compressor
end

local function lzma_chain(filters)
  local chain = {}
  for i, filter in ipairs(filters) do
    local words = {}
    for _, names in ipairs(LZMA_SETTINGS) do
      local value = integer(filter[names[1]])
      if value then
        table.insert(words, ("%s=%d"):format(names[2], names[1] == "preset" and value % LZMA_EXTREME or value))
      end
    end
    chain[i] = ("%s:%s"):format(LZMA_FILTERS[filter.id] or "unknown", table.concat(words, ","))
  end
  return table.concat(chain, " ")
end

function STEPS.lzma(settings)
  local step = { compresses = true, level = integer(settings.preset, 6) % LZMA_EXTREME, compressor = "xz" }
  if settings.format == 2 then
    step.compressor = "alone"
  elseif settings.format == 3 then
    step.compressor = lzma_chain(settings.filters)
  end
  return step
end

function STEPS.shuffle(settings)
  return { width = integer(settings.elementsize, 4) }
end

local function checksum(usual_place)
  return function(settings)
    return { is_checksum = true, sum_first = (given(settings.location) or usual_place) == "start" }
  end
end

STEPS.crc32 = checksum("start")
STEPS.adler32 = checksum("start")
STEPS.crc32c = checksum("end")
STEPS.fletcher32 = checksum("end")

function STEPS.jenkins_lookup3(settings)
  if given(settings.prefix) then
    return nil, "a prefix"
  end
  return { is_checksum = true, seed = integer(settings.initval, 0) }
end

function STEPS.base64()
  return {}
end

function STEPS.packbits()
  return { is_filter = true, encoded = elements.parse("|u1") }
end

-- NumPy takes "float32" as well as "<f4".
local function type_named(name, otherwise)
  if not given(name) then
    return otherwise
  end
  return elements.parse(elements.code_for(name) or name)
end

local function is_real(type)
  return type.dtype and not type.inner and (type.dtype:find("int") or type.dtype:find("^float") or type.dtype == "bool")
end

local function as_counts(type)
  return type.unit and { dtype = "int64", width = 8, word = type.word } or type
end

local function of_numbers(decoded_name, encoded_name, incoming)
  local decoded = as_counts(type_named(decoded_name, incoming))
  local encoded = as_counts(type_named(encoded_name, decoded))
  if not is_real(decoded) or not is_real(encoded) then
    return nil, "elements that are not real numbers"
  end
  return { is_filter = true, decoded = decoded, encoded = encoded }
end

function STEPS.astype(settings, incoming)
  return of_numbers(settings.decode_dtype, settings.encode_dtype, incoming)
end

function STEPS.delta(settings, incoming)
  local step, problem = of_numbers(settings.dtype, settings.astype, incoming)
  if step and step.decoded.dtype == "bool" then
    return nil, "booleans"
  end
  return step, problem
end

function STEPS.fixedscaleoffset(settings, incoming)
  local step, problem = of_numbers(settings.dtype, settings.astype, incoming)
  if type(settings.scale) ~= "number" or type(settings.offset) ~= "number" or settings.scale == 0 then
    refuse("its scale or its offset is damaged")
  elseif step then
    step.scale = settings.scale
    step.offset = settings.offset
  end
  return step, problem
end

-- Its rounding needs no undoing, and filters.lua does that.
function STEPS.quantize(settings, incoming)
  local step, problem = of_numbers(settings.dtype, settings.astype, incoming)
  if step then
    step.name = "astype"
  end
  return step, problem
end

function STEPS.categorize(settings, incoming)
  local decoded, encoded = type_named(settings.dtype, incoming), type_named(settings.astype, elements.parse("|u1"))
  if not decoded.wide or decoded.width == 0 or decoded.width ~= incoming.width or not is_real(encoded) then
    return nil, "strings of no fixed length"
  end
  local labels = core.to_string(elements.encode(core.tensor(settings.labels, "string", "cpu"), decoded))
  return { is_filter = true, width = decoded.width, encoded = encoded, labels = labels }
end

local function incoming_type(layout)
  local incoming = layout.type
  for _, step in ipairs(layout.codecs) do
    incoming = step.encoded or incoming
  end
  return incoming
end

--- Adds a codec to a list of steps, or gives the layout a note of why it cannot be decoded.
---@param layout table
---@param steps table[]
---@param name string
---@param settings table
function M.add(layout, steps, name, settings)
  local is_rounding = name == "bitround" or name == "quantize"
  if is_rounding and #steps == 0 then
    layout.rounding = { bits = integer(settings.keepbits), digits = integer(settings.digits) }
  end
  if name == "vlen-utf8" or name == "vlen-bytes" then
    layout.counted = true
  elseif not STEPS[name] and not is_rounding then
    layout.note = layout.note or ("chunks encoded with '%s'"):format(name)
  elseif name ~= "bitround" then
    local step, problem = STEPS[name](settings, incoming_type(layout))
    if not step then
      layout.note = layout.note or ("chunks encoded with '%s' for %s"):format(name, problem)
    elseif not (name == "quantize" and step.decoded.dtype == step.encoded.dtype and not step.encoded.word) then
      step.name = step.name or name
      table.insert(steps, step)
    end
  end
end

return M
