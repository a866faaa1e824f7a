-- Writing JSON: a table as records, a lone tensor as nested lists, and any other dataset as xarray's to_dict has it.
-- That form gains what it takes to read back the same: `dtype`, `shape`, `calendar`, `attr_dtypes` and `groups`.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local gzip = require("tshell.formats.gzip")
local json = require("tshell.base.json")
local json_attributes = require("tshell.formats.json.attributes")
local plan = require("tshell.dataset.plan")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local CELL_BYTES = 256

---@param engine string
---@param name string
---@param options table
---@return table
function M.target(engine, name, options)
  local is_lines = engine == "jsonl"
  if options.orient ~= nil then
    text.choose("orient", options.orient, { records = true, xarray = true })
  end
  local orient = is_lines and "records" or options.orient
  return { name = name, is_lines = is_lines, orient = orient, has_attributes = orient ~= "records", needs_dims = true }
end

-- Where no dtype is written, a float is read as float64, and needs all the digits of that.
local function widened(x)
  return x.dtype:find("float") and core.cast(x, "float64") or x
end

local function empty_lists(shape, axis)
  return "[" .. (shape[axis] > 0 and empty_lists(shape, axis + 1) or ""):rep(shape[axis], ",") .. "]"
end

local function put_nested(put, stored, convert)
  if array.size(stored.shape) == 0 then
    return put(empty_lists(stored.shape, 1))
  end
  local place = 0
  for slab in array.blocks(stored.shape, CELL_BYTES) do
    local x = stored.read(slab)
    put(core.json_nested(convert and convert(x) or x, stored.shape, place))
    place = place + x.size
  end
end

local function put_attributes(put, attrs, path)
  local values, dtypes = json_attributes.pack(attrs, path)
  put('"attrs": ' .. json.encode(values or {}) .. (dtypes and ', "attr_dtypes": ' .. json.encode(dtypes) or ""))
end

local function put_variable(put, stored)
  local facts = { dims = json.list(stored.dims), shape = json.list(stored.shape), dtype = stored.dtype }
  facts.calendar = stored.dtype == "datetime" and stored.calendar or nil
  put(json.encode(facts):sub(1, -2) .. ", ")
  put_attributes(put, stored.attrs, stored.path)
  put(', "data": ')
  plan.about(stored, put_nested, put, stored)
  put("}")
end

local function put_object(put, name, members, put_member)
  put((',\n"%s": {'):format(name))
  for i, member in ipairs(members) do
    put((i > 1 and ",\n" or "\n") .. json.encode(member.name) .. ": ")
    put_member(put, member)
  end
  put("}")
end

local function put_group(put, group)
  local coords, data_vars, lengths = {}, {}, {}
  for _, stored in ipairs(group.variables) do
    table.insert(group.coords[stored.name] and coords or data_vars, stored)
    for axis, dim in ipairs(stored.dims) do
      lengths[dim] = stored.shape[axis]
    end
  end
  put(('{%s"dims": %s, '):format(group.parent and "" or '"tshell_version": 1, ', json.encode(lengths)))
  put_attributes(put, group.attrs, group.path .. "/")
  put_object(put, "coords", coords, put_variable)
  put_object(put, "data_vars", data_vars, put_variable)
  if group.groups[1] then
    put_object(put, "groups", group.groups, put_group)
  end
  put("}")
end

-- Why a variable's values would not read back without their dtype and shape; or nil.
local function unfit_for_lists(stored)
  if array.size(stored.shape) == 0 then
    return "is empty"
  elseif stored.dtype:find("complex") then
    return "is complex"
  elseif stored.dtype == "datetime" and stored.calendar ~= "standard" and stored.calendar ~= "proleptic_gregorian" then
    return ("has the %s calendar"):format(stored.calendar)
  end
end

local function require_records(columns)
  for _, stored in ipairs(columns) do
    local first = columns[1]
    local is_other_dim = stored.dims[1] ~= first.dims[1] and stored.dims[1] ~= "dim_0" and first.dims[1] ~= "dim_0"
    local reason = unfit_for_lists(stored)
    if not stored.shape[1] or stored.shape[1] ~= first.shape[1] or is_other_dim then
      reason = "does not lie along the rows"
    end
    if reason then
      refuse("%s %s, so records cannot hold it: save it as .json", text.printable(stored.path), reason)
    end
  end
end

local function put_records(put, columns, is_bare, is_lines)
  require_records(columns)
  local starts, row_size, between = {}, 0, is_lines and "\n" or ",\n"
  for i, stored in ipairs(columns) do
    local before = i == 1 and "{" or ","
    starts[i] = is_bare and "" or before .. json.encode(stored.path:sub(2)) .. ":"
    row_size = row_size + array.size(stored.shape) // stored.shape[1]
  end
  put(is_lines and "" or "[")
  for rows in array.blocks({ columns[1].shape[1] }, CELL_BYTES * row_size) do
    local parts = {}
    for i, stored in ipairs(columns) do
      local slab = array.along(array.slab(stored.shape), 1, rows.start[1], rows.count[1])
      parts[i] = widened(plan.about(stored, stored.read, slab))
    end
    put(rows.start[1] > 0 and between or "")
    put(core.json_records(parts, starts, is_bare and "" or "}", between))
  end
  put(is_lines and "" or "]")
end

-- Whether its variables lose nothing but the width of their dtypes, if they are written without their metadata.
local function is_plain(top, is_bare)
  for _, stored in ipairs(top.variables) do
    local is_column = #stored.dims == 1 and (stored.dims[1] == "row" or stored.dims[1] == "dim_0")
    local has_no_names = not (table.concat(stored.dims) .. " "):gsub("dim_%d+", ""):find("%S")
    if unfit_for_lists(stored) or top.coords[stored.name] or not (is_column or is_bare and has_no_names) then
      return false
    elseif stored.shape[1] ~= top.variables[1].shape[1] then
      return false
    end
  end
  return top.variables[1] ~= nil and not top.groups[1] and not top.has_attributes
end

---@param output table
---@param top table
---@param target table
function M.write(output, top, _, target)
  local columns = plan.variables(top)
  local is_bare = #columns == 1 and columns[1].name == "__values__"
  if target.orient == "records" and not columns[1] then
    refuse("there is nothing to save")
  end
  gzip.write(output, target.name, function(put)
    if target.orient == "xarray" or not target.orient and not is_plain(top, is_bare) then
      put_group(put, top)
    elseif is_bare and not target.orient then
      put_nested(put, columns[1], widened)
    else
      put_records(put, columns, is_bare, target.is_lines)
    end
    put("\n")
  end)
end

return M
