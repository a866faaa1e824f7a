-- Text in CF: arrays of characters, fill values of strings, and _Encoding. Strings are UTF-8 once they are decoded.
local array = require("tshell.dataset.array")
local attributes = require("tshell.dataset.attributes")
local core = require("tshell.core")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

-- Python's names that need no conversion when they are read, and those that iconv has otherwise.
local AS_STORED = { ["utf-8"] = true, utf8 = true, ["utf-8-sig"] = true, bytes = true, none = true, [""] = true }
local ICONV_NAMES = { ["mac-roman"] = "macintosh", latin = "latin1" }

local function iconv_name(encoding)
  local name = tostring(encoding or ""):lower():gsub("_", "-")
  name = name:gsub("^latin%-", "latin"):gsub("^(utf%-%d%d)%-", "%1")
  return not AS_STORED[name] and (ICONV_NAMES[name] or name) or nil
end

--- With no conventions applied. A character is a string of its own.
---@param raw table
---@return table
function M.apart(raw)
  if not raw.characters then
    return raw
  end
  local strings = array.map(raw.array, "string", function(x)
    return core.strings_from_padded(core.expand_dims(x, { -1 }))
  end)
  return variable.derive(raw, { array = strings })
end

-- A dimension counts characters if it has no coordinate, and is only ever the last of such arrays.
local function counts_characters(dim, siblings)
  for _, other in ipairs(siblings) do
    if
      other.name == dim or variable.axis_of(other, dim) and not (other.characters and other.dims[#other.dims] == dim)
    then
      return false
    end
  end
  return true
end

--- Makes strings of the last axis of characters, and gives whether that axis is one to do so with.
---@param spec table
---@param siblings table[] the stored variables of its group
---@return boolean
function M.join(spec, siblings)
  local stored, rank = spec.array, #spec.dims
  if rank == 0 or not variable.is_named(spec, rank) or not counts_characters(spec.dims[rank], siblings) then
    return false
  end
  local width, chunks = stored.shape[rank], spec.encoding.chunks
  local function read(slab)
    return width == 0 and array.blank(spec.array, slab.count)
      or core.strings_from_padded(stored.read(array.along(slab, rank, 0, width)))
  end
  spec.encoding.char_dim_name, spec.encoding.char_width, spec.encoding.dtype = spec.dims[rank], width, "string"
  spec.encoding.chunks = rank > 1 and chunks and core.tuple({ table.unpack(chunks:totable(), 1, rank - 1) }) or nil
  spec.dims = { table.unpack(spec.dims, 1, rank - 1) }
  spec.array = { shape = { table.unpack(stored.shape, 1, rank - 1) }, dtype = "string", read = read }
  return true
end

--- A missing string is an empty one, which needs no fill value when it is written.
---@param spec table
function M.mask(spec)
  for _, name in ipairs({ "_FillValue", "missing_value" }) do
    local fill = spec.attrs[name]
    if type(fill) == "string" then
      spec.attrs[name] = nil
      spec.array = fill == "" and spec.array
        or array.map(spec.array, "string", function(x)
          return core.tensor(ts.where(x:equal(fill), "", x))
        end)
    end
  end
end

--- Applies _Encoding. ASCII is part of UTF-8.
---@param spec table
function M.recode(spec)
  if type(spec.attrs._Encoding) ~= "string" then
    return
  end
  local name = iconv_name(spec.attrs._Encoding)
  attributes.move(spec.attrs, spec.encoding, "_Encoding")
  if name and not name:find("ascii") then
    spec.array = array.map(spec.array, "string", function(x)
      return variable.call(spec, core.recode_strings, x, name, "UTF-8")
    end)
  end
end

local function encoder(encoding)
  local name = iconv_name(encoding._Encoding)
  return function(x)
    return name and core.recode_strings(x, "UTF-8", name) or x
  end
end

local function longest(strings, encode)
  local width = 1
  for slab in array.blocks(strings.shape, 64) do
    width = math.max(width, core.strings_padded(encode(array.peek(strings, slab))).shape[-1])
  end
  return width
end

local function plan_characters(spec, plan, target)
  local encoding, encode = spec.encoding, encoder(spec.encoding)
  local width = target.exists and encoding.char_width or math.max(encoding.char_width or 1, longest(spec.array, encode))
  plan.dtype, plan.characters = "uint8", width
  plan.attrs._Encoding = encoding._Encoding or plan.attrs._Encoding
  if not (plan.attrs._Encoding or encoding.char_width) then
    plan.attrs._Encoding = "utf-8"
  end
  plan.char_dim = width == encoding.char_width and encoding.char_dim_name or "string" .. width
  function plan.convert(x)
    return core.strings_padded(encode(x), false, width)
  end
end

--- Fills in the plan of a variable of strings: see encode.lua. New strings of any length are always UTF-8.
---@param spec table
---@param plan table
---@param target table
function M.plan(spec, plan, target)
  if target.no_strings or spec.encoding.char_dim_name and (target.exists or target.no_bool) then
    return plan_characters(spec, plan, target)
  end
  plan.dtype = "string"
  plan.convert = target.exists and encoder(spec.encoding) or nil
end

return M
