-- Lazy arrays of the values that stored numbers stand for. The packing is that of packing.lua, and may also have
-- the `limits` of valid elements.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local packings = require("tshell.dataset.cf.packing")
local ranges = require("tshell.dataset.cf.ranges")
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

local M = {}

-- The paths of the variables that have had their notice. Many files of one kind get one between them.
local noticed = {}

-- What messages need of a spec. An array that held on to the spec would keep all its attributes in memory.
local function place_of(spec)
  return { source = spec.source, path = spec.path }
end

local function note_invalid(place, found)
  if found and not noticed[place.path] then
    noticed[place.path] = true
    local message = "%s%s: values outside its valid range are missing: open with {valid_range = false} to keep them"
    core.notice(text.printable(message:format(place.source and place.source.name .. ": " or "", place.path)))
  end
end

-- The distinct fill values and the limits, as the kernels take them. They are made at the first read, since a file
-- may have thousands of variables that are only listed.
local function masks_of(packing, dtype)
  if #packing.fills == 1 and packing.meant == dtype then
    return packing.fills[1], packing.limits
  elseif not packing.masks then
    local fills, seen = { core.uninitialized({ 0 }, packing.meant) }, {}
    for _, fill in ipairs(packing.fills) do
      local bytes = core.to_string(fill)
      fills[#fills + 1] = not seen[bytes] and fill or nil
      seen[bytes] = true
    end
    packing.masks = { core.cast(core.concat(fills, 0), dtype), packing.limits and core.cast(packing.limits, dtype) }
  end
  return packing.masks[1], packing.masks[2]
end

-- The kernels have no floats of under 32 bits.
local function working_dtype(dtype)
  return dtype:find("float") and array.width(dtype) < 4 and "float32" or dtype
end

-- Statistics take values as they are stored, and unpack them in float64 on the way. They know of one fill value, so
-- any other missing cells get that first.
local function each_packed(place, stored, packing)
  if stored.dtype:find("int64") or working_dtype(stored.dtype) ~= stored.dtype then
    return nil
  end
  return function(slab, visit)
    local fills, limits = masks_of(packing, stored.dtype)
    local mark = packing.fills[1]
    if not mark and limits then
      mark = packings.is_integer(stored.dtype) and ranges.outside(packing) or packings.element(packing, 0 / 0)
    end
    local rule = { fill = mark and mark:item(), scale = packing.scale, offset = packing.offset or 0 }
    array.each(stored, slab, function(x, at)
      if limits or fills.size > 1 then
        x = core.is_dense(x) and not stored.tensor and x or core.copy(x)
        note_invalid(place, core.mark_missing(x, mark, fills, limits))
      end
      visit(x, at, rule)
    end)
  end
end

--- Floats, with NaN in missing cells. A large slab is read in parts, so that its stored form is never all in
--- memory beside the result.
---@param spec table
---@param stored table a lazy array in the meant dtype
---@param packing table
---@param dtype string
---@return table
function M.floats(spec, stored, packing, dtype)
  local place = place_of(spec)
  local working, chunks = working_dtype(stored.dtype), variable.chunks(spec)
  local scale = packing.scales and (packing.scale or 1) or nil
  local function unpack(x, out)
    local fills, limits = masks_of(packing, working)
    x = x.dtype == working and x or x:astype(working)
    note_invalid(place, core.unpack(x, out, fills, limits, scale, packing.offset or 0))
    return out
  end
  local function read(slab)
    if stored.dtype == dtype then
      local x = array.read(stored, slab)
      x = core.is_dense(x) and x or core.copy(x)
      return unpack(x, x)
    end
    local out, rows = core.uninitialized(slab.count, dtype), slab.count[1] or 1
    local unit = chunks and chunks[1] or 1
    local each, region = rows, array.regions[stored]
    -- A pass must see the whole slab, or it would copy the chunks of each part anew for the next slab.
    if out.nbytes >= 1 << 24 and not (region and region:has_copy_for(slab) and out.nbytes <= array.budget // 8) then
      each = math.max(-(-rows // (8 * unit)) * unit, 1)
    end
    for first = 0, rows - 1, each do
      local count = math.min(each, rows - first)
      local x <close> =
        array.read(stored, count == rows and slab or array.along(slab, 1, slab.start[1] + first * slab.step[1], count))
      unpack(x, count == rows and out or out[{ ("%d:%d"):format(first, first + count) }])
      core.progress(out, "reading", (first + count) / rows)
    end
    return out
  end
  local made = { shape = stored.shape, dtype = dtype, chunks = chunks, read = read, inputs = { stored } }
  function made.needs(slab) -- so that a pass copies the stored numbers, which are smaller
    return { slab }
  end
  made.each = each_packed(place, stored, packing)
  made.integers = stored.dtype:find("int64") and not packing.scales and stored or nil
  return made
end

-- Whole counts stay integers, in which the least one is missing.
local function integer_counts(place, stored, packing)
  return array.map(stored, "int64", function(x)
    local fills, limits = masks_of(packing, "int64")
    if limits and stored.dtype == "uint64" and limits[1] < 0 then
      limits[1] = math.maxinteger
    end
    local not_a_time = core.tensor(math.mininteger, "int64", "cpu")
    local wide = x.dtype == "int64" and core.copy(x) or core.cast(x, "int64")
    wide = core.is_dense(wide) and wide or core.copy(wide)
    note_invalid(place, core.mark_missing(wide, not_a_time, fills, limits))
    return wide
  end)
end

--- Times, with NaT in missing cells.
---@param spec table
---@param stored table a lazy array in the meant dtype
---@param packing table
---@param unit table from core.time_unit
---@return table
function M.times(spec, stored, packing, unit)
  local place = place_of(spec)
  local is_integral = packings.is_integer(stored.dtype) and not packing.scales
  local counts = is_integral and integer_counts(place, stored, packing) or M.floats(spec, stored, packing, "float64")
  local times = array.map(counts, "datetime", function(x)
    return variable.call(place, core.times_from_counts, x, unit)
  end)
  times.calendar = unit.calendar
  return times
end

return M
