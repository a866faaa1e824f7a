-- Datasets and variables as text, from their metadata alone.
local core = require("tshell.core")
local dataset = require("tshell.io.dataset")
local text = require("tshell.text")
local value = require("tshell.format.value")
local variable = require("tshell.io.variable")

local M = {}

local MOST_MEMBERS, MOST_ATTRIBUTES = 60, 20

local function shape_text(v)
  local parts = {}
  for axis, name in pairs(v.dims) do
    parts[axis + 1] = (name ~= "dim_" .. axis and text.printable(name) .. ": " or "") .. v.shape[axis]
  end
  return "(" .. table.concat(parts, ", ") .. ")"
end

-- The dtype, the shape, and the size or why it cannot be read.
local function cells(v)
  local entry = variable.origin(v)
  local note = text.printable(entry.kind == "damaged" and "cannot read " .. entry.note or entry.note)
  if entry.kind ~= "array" then
    return "-", "", note
  end
  return v.dtype or "-", shape_text(v), v.dtype == "string" and "" or v.dtype and core.format_bytes(v.nbytes) or note
end

local function attribute_text(attribute)
  if core.is_tensor(attribute) and attribute.ndim == 1 and attribute.size <= 8 then
    return (tostring(attribute):gsub("%s+", " "))
  end
  return math.type(attribute) == "float" and ("%.8g"):format(attribute) or value.brief(attribute)
end

local function add_attributes(lines, attrs)
  local names = text.sorted_keys(attrs)
  for i = 1, math.min(#names, MOST_ATTRIBUTES) do
    table.insert(lines, ("  @%s = %s"):format(text.printable(names[i]), attribute_text(attrs[names[i]])))
  end
  if #names > MOST_ATTRIBUTES then
    table.insert(lines, ("  ... and %d more in .attrs"):format(#names - MOST_ATTRIBUTES))
  end
end

local function finish(lines)
  for i = 2, #lines do
    lines[i] = text.shorten(lines[i], core.terminal_width())
  end
  return table.concat(lines, "\n")
end

---@param v table
---@return string
function M.variable(v)
  local _, file = variable.origin(v)
  local heading = ("variable %s in %s"):format(text.printable(v.path), text.printable(file.path))
  if not file.store then
    return heading .. ", closed"
  end
  local lines = { (("%s: %s %s %s"):format(heading, cells(v)):gsub(" +$", "")) }
  add_attributes(lines, v.attrs)
  return finish(lines)
end

local function member_rows(ds, top)
  local rows = {}
  for path, member, above in dataset.descendants(ds) do
    if #rows == MOST_MEMBERS then
      return rows, true
    end
    local name = text.printable(path:sub(#top + 2))
    if variable.is_variable(member) then
      table.insert(rows, { name, cells(member) })
    elseif above or not pairs(member)() then
      table.insert(rows, { name .. "/", "-", "", above and "a link back to " .. text.printable(above) or "empty" })
    end
  end
  return rows, false
end

---@param ds table
---@return string
function M.dataset(ds)
  local path, file = dataset.origin(ds)
  local group = path == "/" and "" or ("group %s of "):format(text.printable(path))
  local heading = ("%s%s %s"):format(group, file.description, text.printable(file.path))
  if not file.store then
    return heading .. ", closed"
  end
  local rows, more = member_rows(ds, (path:gsub("^/$", "")))
  local lines = text.columns(rows, "  ")
  table.insert(lines, 1, ("%s: %s%s"):format(heading, more and "over " or "", text.count(#rows, "member")))
  lines[#lines + 1] = more and "  ... :walk() gives them all" or nil
  add_attributes(lines, ds.attrs)
  return finish(lines)
end

return M
