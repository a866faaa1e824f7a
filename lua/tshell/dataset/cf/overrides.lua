-- The option `encoding` of ts.save, and what it leaves of a variable's own encoding.
local attributes = require("tshell.dataset.attributes")
local decode = require("tshell.dataset.cf.decode")
local packings = require("tshell.dataset.cf.packing")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

local M = {}

-- These are kept apart from a variable's own, since they win over the other options.
local ASKED = {
  chunks = "asked_chunks",
  chunksizes = "asked_chunks",
  shards = "asked_shards",
  compression = "asked_compression",
  zlib = "asked_compression",
  complevel = "asked_level",
}

local NAMES = { "shuffle", "unlimited", "coordinates", "enum", "char_dim_name" }
for _, keys in ipairs({ packings.KEYS, text.sorted_keys(ASKED) }) do
  table.move(keys, 1, #keys, #NAMES + 1, NAMES)
end

local KNOWN = require("tshell.dataset.node").name_set(NAMES, "encoding")

local function require_usable(encoding, spec)
  for name, value in pairs(encoding) do
    if not KNOWN[name] then
      refuse("an encoding has no '%s'%s", name, text.hint(tostring(name), NAMES))
    elseif value and (name == "units" or name == "calendar") and spec.array.dtype ~= "datetime" then
      refuse("only times are encoded with %s: other values have theirs in attrs", name)
    end
  end
end

local function is_scaled(encoding)
  return (encoding.scale_factor or encoding.add_offset) ~= nil
end

local function changes_any(old, asked, names)
  for _, name in ipairs(names) do
    if asked[name] ~= nil and packings.text_of(asked, name) ~= packings.text_of(old, name) then
      return true
    end
  end
  return false
end

-- What describes the old stored numbers goes. Floats need no scale, and a fill value that stood beside scaled
-- numbers, or that would, may be taken by a value.
local function forget_old_packing(spec, asked)
  local encoding, was_scaled = spec.encoding, is_scaled(spec.encoding)
  if changes_any(encoding, asked, { "dtype", "scale_factor", "add_offset", "_Unsigned", "units", "calendar" }) then
    packings.remove(encoding, packings.RANGES)
    packings.remove(spec.attrs, was_scaled and packings.RANGES or {})
    spec.was_plain = not was_scaled
  end
  if changes_any(encoding, asked, { "dtype" }) then
    spec.was_masked = was_scaled or packings.has_any(encoding, packings.FILLS)
    encoding._Unsigned = nil
    if not packings.is_integer(tostring(asked.dtype)) then
      packings.remove(encoding, { "scale_factor", "add_offset" })
    end
    if was_scaled or asked.scale_factor or asked.add_offset then
      packings.remove(encoding, packings.FILLS)
    end
  end
  if packings.has_any(asked, packings.RANGES) then
    packings.remove(encoding, packings.RANGES)
    packings.remove(spec.attrs, packings.RANGES)
  end
  if changes_any(encoding, asked, { "_FillValue" }) then
    encoding.missing_value = nil
  end
end

--- The spec with what was `asked` for it. False takes a key out, or switches off what is otherwise on.
--- It also tells whether its stored numbers `was_plain` or `was_masked` before they changed.
---@param spec table
---@param asked? table
---@return table
function M.apply(spec, asked)
  require_usable(spec.encoding, spec)
  if asked == nil then
    return spec
  elseif type(asked) ~= "table" then
    refuse("its encoding must be a table")
  end
  local repacks = asked.dtype ~= nil or packings.has_any(asked, packings.CODING)
  if repacks and packings.has_any(spec.attrs, packings.CODING) then
    spec = decode.late(spec, {})
  end
  require_usable(asked, spec)
  spec = variable.derive(spec, { asked = asked })
  forget_old_packing(spec, asked)
  for name, value in pairs(asked) do
    local key = ASKED[name] or name
    if value == false and key ~= "shuffle" and key ~= "asked_compression" and key ~= "asked_shards" then
      spec.encoding[key] = nil
    elseif key == name then
      attributes.carry(asked, spec.encoding, name)
    else
      spec.encoding[key] = value
    end
  end
  return spec
end

return M
