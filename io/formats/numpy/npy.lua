-- NumPy's array format, alone in a file or as a member of an archive.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local elements = require("tshell.dataset.elements")
local refuse = require("tshell.dataset.source").refuse

local M = {}

local MAGIC, ALIGNMENT, MOST_HEADER = "\147NUMPY", 64, 1 << 20

local WORDS = { True = true, False = false }

-- A Python literal, as far as headers use them. Gives it and the place after it.
local function literal(header, at, depth)
  local quote, body, after = header:match("^%s*(['\"])(.-)%1()", at)
  local word, past = header:match("^%s*([%w%-]+)()", at)
  local opener, inside = header:match("^%s*([%[{(])()", at)
  if quote or word then
    return not quote and (tonumber((word:gsub("L$", ""))) or WORDS[word]) or body or WORDS[word], after or past
  end
  local items = opener and depth < 40 and {} or refuse("its header is damaged")
  while not header:find("^%s*[%]})]", inside) do
    local item, value
    item, inside = literal(header, inside, depth + 1)
    if opener == "{" then
      value, inside = literal(header, header:match("^%s*:()", inside) or refuse("its header is damaged"), depth + 1)
      items[tostring(item)] = value
    else
      items[#items + 1] = item or false
    end
    inside = header:match("^%s*,?()", inside)
  end
  return items, header:match("^%s*.()", inside)
end

local function read_header(blob)
  local start = core.blob_read(blob, 0, 10)
  local major = start:find("^" .. MAGIC) and start:byte(7) or refuse("it is not in NumPy's format")
  if major > 1 then
    start = core.blob_read(blob, 0, 12)
  end
  local size, offset = string.unpack(major == 1 and "<I2" or "<I4", start, 9)
  local is_known = major >= 1 and major <= 3 and size < MOST_HEADER
  local header = is_known and literal(core.blob_read(blob, offset - 1, size), 1, 0)
  if type(header) ~= "table" or type(header.fortran_order) ~= "boolean" then
    refuse("its header is damaged")
  end
  return {
    type = elements.parse(header.descr),
    shape = elements.check_shape(header.shape, "shape"),
    offset = offset - 1 + size,
  },
    header.fortran_order
end

local function reversed(list)
  local result = {}
  for i, item in ipairs(list) do
    result[#list + 1 - i] = item
  end
  return result
end

--- The node of the array in a blob. `blob_for(slab)` gives the blob whenever it is read.
---@param blob userdata
---@param blob_for function
---@return table
function M.node(blob, blob_for)
  local place, fortran = read_header(blob)
  local shape, order = place.shape, {}
  elements.require_size(core.blob_size(blob), place.type.note and 0 or place.offset + elements.bytes(place.type, shape))
  for axis = 1, #shape + 1 do
    order[axis] = axis > #shape and #shape or #shape - axis
  end
  place.shape = fortran and reversed(shape) or shape
  return elements.node(place.type, shape, function(slab)
    local whole = array.size(slab.count) == array.size(shape)
    local stored = fortran
      and { start = reversed(slab.start), count = reversed(slab.count), step = reversed(slab.step) }
    local x = elements.gather(blob_for(whole), place, stored or slab)
    return fortran and core.transpose(x, order) or x
  end)
end

---@param file table
---@return table
function M.open(file)
  return M.node(file:blob(), function()
    return file:blob()
  end)
end

-- As Unicode when all are UTF-8, and otherwise as bytes.
local function string_code(stored)
  local widths, wide = { [true] = 4, [false] = 1 }, true
  require("tshell.dataset.plan").each_run(stored, function(x)
    local done, padded = core.try(core.strings_padded, x, true)
    wide, widths[true] = wide and done, math.max(widths[true], done and padded.shape[-1] or 0)
    widths[false] = math.max(widths[false], core.strings_padded(x, false).shape[-1])
  end)
  return wide and "<U" .. widths[true] // 4 or "|S" .. widths[false]
end

local function code_of(stored)
  if stored.dtype == "datetime" and stored.calendar ~= "standard" and stored.calendar ~= "proleptic_gregorian" then
    refuse("NumPy has no %s calendar: save as netCDF, Zarr or HDF5", stored.calendar)
  end
  return stored.dtype == "string" and string_code(stored)
    or stored.dtype == "datetime" and "<M8[us]"
    or elements.code_for(stored.dtype)
    or refuse("NumPy's format has no %s: convert it with :astype first", stored.dtype)
end

--- Writes one variable of a plan.
---@param output table
---@param stored table
function M.write_array(output, stored)
  local code, shape = code_of(stored), table.concat(stored.shape, ", ") .. (#stored.shape == 1 and "," or "")
  local header, type =
    ("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }"):format(code, shape), elements.parse(code)
  require("tshell.dataset.output").write(output, function(put)
    put(MAGIC .. "\1\0" .. string.pack("<s2", header .. (" "):rep(-(#header + 11) % ALIGNMENT) .. "\n"))
    require("tshell.dataset.plan").each_run(stored, function(x)
      put(elements.encode(x, type))
    end)
  end)
end

---@return table
function M.target()
  return {}
end

---@param output table
---@param top table
function M.write(output, top)
  M.write_array(output, require("tshell.dataset.plan").only(top, "an npy file"))
end

return M
