-- Datasets and variables as text, from their metadata and the ends of their coordinates.
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local table_rows = require("tshell.dataset.rows")
local text = require("tshell.base.text")
local value = require("tshell.show.value")
local variable = require("tshell.dataset.variable")

local M = {}

local MOST_MEMBERS, MOST_ATTRIBUTES, MOST_VALUES = 60, 20, 64

-- The elements of a lazy result that printing computes, if they come from memory.
local MOST_COMPUTED = 1 << 20

local function shape_text(spec)
  local parts = {}
  for axis, name in ipairs(spec.dims) do
    parts[axis] = (variable.is_named(spec, axis) and text.printable(name) .. ": " or "") .. spec.array.shape[axis]
  end
  return "(" .. table.concat(parts, ", ") .. ")"
end

--- The first and the last of a vector of times, or nil.
---@param v table
---@return string?
---@return string?
function M.time_range(v)
  if v.dtype == "datetime" and v.ndim <= 1 and v.size > 0 then
    if v.ndim == 0 then
      return v["..."], v["..."]
    end
    return v[0], v[-1]
  end
end

local function time_text(v)
  local done, first, last = pcall(M.time_range, v)
  local span = done and first and (first == last and first or first .. " to " .. last):gsub("T00:00:00%f[^%d.]", "")
    or ""
  local usual = v.calendar == "standard" or v.calendar == "proleptic_gregorian"
  if not done then
    return "cannot be read"
  elseif usual then
    return span
  end
  return ((span .. " (" .. v.calendar .. ")"):gsub("^ ", ""))
end

local function meaning(v, spec)
  local units = type(v.attrs.units) == "string" and v.attrs.units or ""
  return spec.note and (spec.note:find("^it") and "cannot read " or "") .. spec.note
    or spec.fields and table.concat(spec.fields, ", ")
    or v.dtype == "datetime" and time_text(v)
    or units
end

local function storage(v)
  local encoding, parts = v.encoding, {}
  parts[#parts + 1] = encoding.scale_factor and encoding.dtype and "packed in " .. encoding.dtype or nil
  parts[#parts + 1] = encoding.chunks
      and "chunks " .. table.concat(getmetatable(encoding.chunks) and encoding.chunks:totable() or encoding.chunks, "x")
    or nil
  parts[#parts + 1] = type(encoding.compression) == "string" and encoding.compression or nil
  return table.concat(parts, ", ")
end

local function cells(v)
  local spec = variable.spec(v)
  local size = v.nbytes and v.dtype ~= "string" and core.format_bytes(v.nbytes) or ""
  return v.dtype or "-",
    (v.dtype or v.ndim > 0) and shape_text(spec) or "",
    size,
    text.printable(meaning(v, spec)),
    storage(v)
end

local function attribute_text(attribute)
  if core.is_tensor(attribute) and attribute.ndim == 1 and attribute.size <= 8 then
    return (tostring(attribute):gsub("%s+", " "))
  end
  return math.type(attribute) == "float" and ("%.8g"):format(attribute) or value.brief(attribute)
end

local function add_attributes(lines, attrs, most)
  local names = text.sorted_keys(attrs)
  for i = 1, math.min(#names, most) do
    table.insert(lines, ("  @%s = %s"):format(text.printable(names[i]), attribute_text(attrs[names[i]])))
  end
  if #names > most then
    table.insert(lines, ("  ... and %d more in .attrs"):format(#names - most))
  end
end

local function finish(lines, whole)
  for i = 2, whole and 0 or #lines do
    lines[i] = text.shorten(lines[i], core.terminal_width())
  end
  return table.concat(lines, "\n")
end

local function ends_of(v)
  local first, last = attribute_text(v[v.ndim == 0 and "..." or 0]), v.size > 1 and attribute_text(v[-1])
  return last and first .. " to " .. last or first
end

local function coordinate_text(v)
  local done, ends = pcall(v.dtype == "datetime" and time_text or ends_of, v)
  return v.ndim <= 1 and done and ends or shape_text(variable.spec(v))
end

-- Printing starts no long work: it shows what is in memory, and a few values from a file.
local function values_text(v)
  local spec = variable.spec(v)
  local is_quick = spec.array.dtype and v.size <= MOST_COMPUTED and table_rows.is_at_hand(spec.array)
  if spec.is_computed and not spec.array.tensor and not is_quick then
    return "lazy: :read() computes its values"
  end
  local done, shown = pcall(function()
    return spec.array.dtype and (spec.array.tensor or is_quick or v.size <= MOST_VALUES) and tostring(v:read())
  end)
  return done and shown or ""
end

---@param v table
---@return string
function M.variable(v)
  local file = variable.spec(v).source
  local heading = "variable " .. text.printable(v.path) .. (file and " in " .. text.printable(file.name) or "")
  if file and file.closed then
    return heading .. ", closed"
  end
  local lines = { (("%s: %s %s  %s  %s  %s"):format(heading, cells(v)):gsub("   +", "  "):gsub(" +$", "")) }
  local rows = {}
  for i, name in ipairs(text.sorted_keys(v.coords)) do
    rows[i] = { text.printable(name) .. " *", coordinate_text(v.coords[name]) }
  end
  table.move(text.columns(rows, "  "), 1, #rows, 2, lines)
  add_attributes(lines, v.attrs, MOST_ATTRIBUTES)
  for line in values_text(v):gmatch("[^\n]+") do
    lines[#lines + 1] = "  " .. line
  end
  return finish(lines)
end

-- The value of a variable of rank 0, in place of its size, if that is at hand.
local function with_value(row, v)
  local values = variable.spec(v).array
  if v.ndim == 0 and values.dtype and values.dtype ~= "datetime" and table_rows.is_at_hand(values) then
    local is_read, element = core.try(function()
      return attribute_text(v["..."])
    end)
    row[4] = is_read and "= " .. element or row[4]
  end
  return row
end

-- Of a large group, the first few members stand for the rest. Coordinates are starred.
local function add_rows(rows, ds, indent, room)
  local names, shown = dataset.keys(ds), 0
  local coords = #names <= 1000 and ds.coords or {}
  for name, member in pairs(ds) do
    if shown >= room.each or room.left <= 0 then
      table.insert(rows, { ("%s... %d more"):format(indent, #names - shown) })
      room.folded = true
      break
    end
    shown, room.left, name = shown + 1, room.left - 1, indent .. text.printable(name)
    if variable.is_variable(member) then
      table.insert(rows, with_value({ name .. (coords[member.name] and " *" or ""), cells(member) }, member))
    else
      local above = dataset.leads_back(member)
      table.insert(rows, { name .. "/", "", above and "a link back to " .. text.printable(above) or nil })
      if not above then
        add_rows(rows, member, indent .. "  ", room)
      end
    end
  end
end

-- Nil if it is no table, or if its values cannot be computed. Reading them will then say why.
local function as_table(ds, heading)
  local is_read, lines, size = core.try(table_rows.lines, ds)
  if not is_read or not lines then
    return nil
  end
  table.insert(lines, 1, ("%s: %s"):format(heading, size))
  add_attributes(lines, ds.attrs, MOST_ATTRIBUTES)
  return finish(lines)
end

--- A table shows its rows. With `generous`, any dataset shows many more members, and cuts no lines.
---@param ds table
---@param generous? boolean
---@return string
function M.dataset(ds, generous)
  local path, root = dataset.origin(ds)
  local group = path == "/" and "" or ("group %s of "):format(text.printable(path))
  local heading = ("%s%s %s"):format(group, root.description, text.printable(root.name))
  if root.closed then
    return heading .. ", closed"
  end
  local rows_shown = not generous and as_table(ds, heading)
  if rows_shown then
    return rows_shown
  end
  local most = generous and 8 * MOST_MEMBERS or MOST_MEMBERS
  local rows, room = {}, { left = most, each = most * 2 // 3 }
  add_rows(rows, ds, "", room)
  local lines = text.columns(rows, "  ")
  table.insert(
    lines,
    1,
    ("%s: %s%s"):format(heading, room.folded and "over " or "", text.count(most - room.left, "member"))
  )
  add_attributes(lines, ds.attrs, generous and most or MOST_ATTRIBUTES)
  return finish(lines, generous)
end

local function as_rows(ds)
  local records = require("tshell.show.records")
  local specs = #dataset.keys(ds) <= records.MOST_COLUMNS and table_rows.columns_of(ds)
  if not specs then
    return nil
  end
  local names, heads = {}, {}
  for i, spec in ipairs(specs) do
    names[i] = spec.name
    heads[spec.name] = core.totable(dataset.member(ds, spec.name)[":" .. records.MOST_ROWS])
  end
  return records.rows_of(names, specs[1].array.shape[1], function(r, name)
    return heads[name][r]
  end)
end

--- An HTML table, if the dataset is a set of columns.
---@param ds table
---@return table
function M.rich(ds)
  return require("tshell.show.records").html(as_rows(ds))
end

return M
