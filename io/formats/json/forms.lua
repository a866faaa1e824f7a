-- The forms in which tables and arrays are written as JSON. Each function of FORMS takes a document and the extent of
-- a value, as core.json_extent gives it, and adds what that holds to a group. json.lua has the document and the group.
local columns_of = require("tshell.formats.json.columns").read
local core = require("tshell.core")
local json = require("tshell.base.json")
local json_attributes = require("tshell.formats.json.attributes")
local refuse = require("tshell.dataset.source").refuse
local ts = require("tshell")

local FORMS = {}

local function is_any_mixed(columns)
  for _, column in ipairs(columns) do
    if column.is_mixed then
      return true
    end
  end
  return false
end

local function is_row_number(x)
  return x.size == 0 or x.dtype == "int64" and x.ndim == 1 and ts.array_equal(x, ts.arange(x.size))
end

local function add_columns(group, columns)
  for _, column in ipairs(columns) do
    group:add(column, { "row" })
  end
end

-- Labels that only number the rows say nothing.
local function add_index(group, values, columns)
  local name = "index"
  for _, column in ipairs(columns) do
    name = column.name == name and "level_0" or name
  end
  local document = group.document
  if not is_row_number(values) then
    if document.date_unit and values.dtype == "int64" and values:abs():greater(1e8):any() then
      values = document:times_of(values)
    elseif values.dtype == "int64" and values:greater(1e11):all() and (values % 1000):equal(0):all() then
      document:note('its index has numbers: give date_unit, such as "ms", if they count time from 1970')
    end
    group:add({ name = name, values = values }, { "row" })
  end
end

local function is_label(key)
  return key:find("^%-?%d+%.?%d*$") ~= nil or key:find("^%d%d%d%d%-%d%d%-%d%d") ~= nil
end

-- An object's keys are strings, whatever they were. "007" stays one.
local function typed_labels(labels)
  local first = labels.size > 0 and labels[0] or ""
  for _, dtype in ipairs(is_label(first) and { "int64", "uint64", "float64" } or {}) do
    local done, x = core.try(core.cast, labels, dtype)
    if done and ts.array_equal(core.cast(x, "string"), labels) then
      return x
    end
  end
  if not first:find("^%d%d%d%d%-%d%d%-%d%d") then
    return labels
  end
  local done, times = core.try(core.tensor, labels, "datetime", "cpu")
  return done and times or labels
end

local function add_labelled(group, columns, labels)
  add_index(group, typed_labels(labels), columns)
  add_columns(group, columns)
end

function FORMS.index(document, value, group)
  add_labelled(group, columns_of(document, value.from, { layout = "labelled rows" }))
end

function FORMS.columns(document, value, group)
  add_labelled(group, columns_of(document, value.from, { layout = "labelled cells" }))
end

-- Lists of one kind of value are an array, and those of several are the rows of a table.
local function rows_of(document, value, name)
  local how = { layout = value.kind == "lines" and "lines" or "rows", name = name }
  local columns = columns_of(document, value.from, how)
  if #columns == 1 and columns[1].is_mixed and #columns[1].shape == 2 then
    how.by_position = true
    columns = columns_of(document, value.from, how)
  end
  return columns, #columns == 1 and not columns[1].parent and not columns[1].position
end

function FORMS.records(document, value, group)
  local columns, is_array = rows_of(document, value)
  if not is_array then
    add_columns(group, columns)
  elseif columns[1].shape[1] > 0 then
    group:add(columns[1], {})
  end
end

FORMS.values = FORMS.records

local function add_declared(group, columns, names)
  local present = {}
  for _, column in ipairs(columns) do
    present[column.name] = true
    present[column.name:match("^[^.]*")] = true
    if column.parent or column.position or column.count > 0 then
      group:add(column, { "row" })
    end
  end
  for _, name in ipairs(names) do
    if not present[name] then
      group:add({ name = name, values = ts.full({ columns[1].shape[1] }, ts.nan, "float64") }, { "row" })
    end
  end
end

local function as_name(value)
  return type(value) == "string" and value or json.encode(value)
end

function FORMS.split(document, value, group)
  local members, names = document:members(value), {}
  local data = members.by_name.data or refuse('the form "split" needs the member "data"')
  local listed = document:decode(members.by_name.columns)
  for i, name in ipairs(json.is_list(listed) and listed or {}) do
    names[i] = as_name(name)
  end
  local name = document:decode(members.by_name.name)
  local how = { layout = "rows", by_position = listed ~= nil, names = names, name = name and as_name(name) }
  local columns = columns_of(document, data.from, how)
  if members.by_name.index then
    local index = columns_of(document, members.by_name.index.from, { layout = "rows", name = "index" })[1]
    if index.shape[1] ~= columns[1].shape[1] then
      refuse("its index has %d labels, and its data %d rows", index.shape[1], columns[1].shape[1])
    end
    add_index(group, index.values, columns)
  end
  add_declared(group, columns, names)
end

local SCHEMA_DTYPES = { string = "string", datetime = "datetime", number = "float64" }

function FORMS.table(document, value, group)
  local members, names, dtypes = document:members(value).by_name, {}, {}
  local schema = document:decode(members.schema)
  if not members.data or not json.is_object(schema) or not json.is_list(schema.fields) then
    refuse('the form "table" needs a "schema" with "fields", and "data"')
  end
  for i, field in ipairs(schema.fields) do
    names[i] = as_name(json.is_object(field) and field.name or refuse("a field of its schema has no name"))
    dtypes[names[i]] = SCHEMA_DTYPES[field.type]
  end
  local columns = columns_of(document, members.data.from, { layout = "rows", dtypes = dtypes })
  local is_keyed = json.is_list(schema.primaryKey) and schema.primaryKey[1] == "index" and names[1] == "index"
  if is_keyed and #columns > 1 and columns[1].name == "index" and is_row_number(columns[1].values) then
    table.remove(columns, 1)
    table.remove(names, 1)
  end
  add_declared(group, columns, names)
end

-- NumPy's names for the dtypes that have another here. Others, such as object, are left to the values.
local function declared_dtype(name)
  if type(name) ~= "string" then
    return nil
  elseif name:find("^datetime") then
    return "datetime"
  end
  if name:find("^.U%d") then
    return "string"
  end
  return core.try(core.dtype_info, name) and name or nil
end

local function add_variable(document, value, group, name)
  local members = document:members(value).by_name
  local dims, calendar = document:decode(members.dims), document:decode(members.calendar)
  if not members.data or not (json.is_list(dims) or type(dims) == "string") then
    refuse("'%s' needs its \"dims\" and its \"data\"", name)
  end
  dims = type(dims) == "string" and { dims } or dims
  local column = columns_of(document, members.data.from, {
    layout = #dims == 0 and "one row" or "rows",
    name = name,
    dtypes = { [name] = declared_dtype(document:decode(members.dtype)) },
    calendar = type(calendar) == "string" and calendar or nil,
  })[1]
  local shape = #dims == 0 and {} or column.shape
  if column.values.size == 0 and members.shape then
    shape = require("tshell.dataset.elements").check_shape(document:decode(members.shape), "shape")
  end
  if #shape ~= #dims or column.name ~= name then
    refuse("the data of '%s' is not an array of %d dimensions", name, #dims)
  end
  column.values = core.reshape(column.values, shape)
  for axis, dim in ipairs(dims) do
    dims[axis] = as_name(dim)
  end
  group:add(column, dims, json_attributes.unpack(document:decode(members.attrs), document:decode(members.attr_dtypes)))
  return #dims == 1 and dims[1] == name
end

-- As Dataset.to_dict and DataArray.to_dict give it, with what write.lua adds.
function FORMS.xarray(document, value, group)
  local members, coordinates = document:members(value).by_name, {}
  if (document:decode(members.tshell_version) or 1) ~= 1 then
    refuse("it was written by a later tshell")
  end
  for _, member in ipairs(document:members(members.coords)) do
    if not add_variable(document, member, group, member.name) then
      table.insert(coordinates, member.name)
    end
  end
  for _, member in ipairs(document:members(members.data_vars)) do
    add_variable(document, member, group, member.name)
  end
  if members.data_vars then
    group.attrs = json_attributes.unpack(document:decode(members.attrs), document:decode(members.attr_dtypes))
  else
    add_variable(document, value, group, as_name(document:decode(members.name) or "__values__"))
  end
  group.attrs.coordinates = coordinates[1] and table.concat(coordinates, " ") or group.attrs.coordinates
  for _, member in ipairs(document:members(members.groups)) do
    FORMS.xarray(document, member, group:add_group(member.name))
  end
end

local function add_scalar(document, value, group)
  local column = columns_of(document, value.from, { layout = "one row", name = value.name })[1]
  column.values = core.reshape(column.values, {})
  group:add(column, {})
end

-- Each member is a variable or a group. Lists that all have one length are the columns of a table.
function FORMS.groups(document, value, group)
  local arrays, lengths = {}, {}
  for _, member in ipairs(document:members(value)) do
    if member.kind == "object" then
      FORMS.any(document, member, group:add_group(member.name))
    elseif member.kind == "list" then
      local columns, is_array = rows_of(document, member, member.name)
      if is_array then
        table.insert(arrays, group:add(columns[1], {}))
        lengths[columns[1].shape[1]] = true
      else
        add_columns(group:add_group(member.name), columns)
      end
    else
      add_scalar(document, member, group)
    end
  end
  for _, dims in ipairs(next(lengths, (next(lengths))) == nil and arrays or {}) do
    dims[1] = "row"
  end
end

local function is_kind(member, kind)
  return member ~= nil and member.kind == kind
end

local function is_split(members)
  local named = members.by_name
  local others = #members - (named.index and 1 or 0)
  local has_names = is_kind(named.columns, "list") or named.name and named.name.kind ~= "list" and named.index
  return is_kind(named.data, "list") and others == 2 and has_names
end

local function first_key(document, object)
  local first = core.json_members(document.text, object.from, 1)[1]
  return first and first.name, first
end

-- Whether all members are objects that start with the same key, or with labels.
local function is_grid(document, members)
  local shared
  for _, member in ipairs(members) do
    if member.kind ~= "object" then
      return false
    end
    local key = first_key(document, member)
    key = key and (is_label(key) or key)
    if key and shared and key ~= shared then
      return false
    end
    shared = shared or key
  end
  return shared
end

-- Nothing but the values can tell which of two sets of names is that of the columns.
local function columns_or_index(document, value, group)
  local columns, labels = columns_of(document, value.from, { layout = "labelled cells" })
  if is_any_mixed(columns) then
    return FORMS.index(document, value, group)
  end
  document:note('its outer keys are taken for columns: give orient = "columns", "index" or "groups" to say')
  add_labelled(group, columns, labels)
end

local function form_of_object(document, value)
  local key, first = first_key(document, value)
  if key and is_label(key) and first.kind ~= "list" then
    local inner = first.kind == "object" and first_key(document, first)
    if not (inner and is_label(inner)) then
      return FORMS.index
    end
  end
  local members = document:members(value)
  local named = members.by_name
  local is_variable = is_kind(named.dims, "list") and named.data
  if is_kind(named.coords, "object") and (is_variable or is_kind(named.data_vars, "object")) then
    return FORMS.xarray
  elseif is_kind(named.schema, "object") and is_kind(named.data, "list") then
    return document:members(named.schema).by_name.fields and FORMS.table or FORMS.groups
  elseif is_split(members) then
    return FORMS.split
  end
  local inner = is_grid(document, members)
  if inner == true then
    return is_label(key) and columns_or_index or FORMS.columns
  end
  return inner and #members > 1 and columns_or_index or FORMS.groups
end

function FORMS.any(document, value, group)
  if value.kind == "object" then
    form_of_object(document, value)(document, value, group)
  elseif value.kind == "list" or value.kind == "lines" then
    FORMS.records(document, value, group)
  else
    add_scalar(document, value, group)
  end
end

return FORMS
