-- JSON and JSON Lines as a dataset, which is read whole. forms.lua tells the forms apart.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local gzip = require("tshell.formats.gzip")
local json = require("tshell.base.json")
local name_set = require("tshell.dataset.node").name_set
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local ORIENTS = name_set({ "records", "columns", "index", "split", "table", "values", "xarray", "groups" }, "orient")
local DATE_UNITS = name_set({ "s", "ms", "us", "ns" }, "date_unit")
local MOST_MEMBERS, DEEPEST_GROUP, MOST_NOTES = 1 << 18, 32, 5

local function is_named_as_lines(name)
  return gzip.extension(name) == "jsonl" or gzip.extension(name) == "ndjson"
end

---@param head string
---@param name string
---@return boolean
function M.probe(head, name)
  local extension = gzip.extension(name)
  local is_named = extension == "json" or is_named_as_lines(name)
  if gzip.is_packed(head) or head:find("^\255\254") or head:find("^\254\255") then
    return is_named
  elseif head:find("[\0-\8]") or extension == "csv" or extension == "tsv" then
    return false
  elseif is_named then
    return not head:find("^%s*<") and not head:find("^version https:")
  end
  local start = core.without_mark(head)
  return (start:find('^%s*{%s*["}]') or start:find('^%s*%[%s*[%[{"%d%]-]')) ~= nil
end

-- The text, the options that bear on its columns, and the notes for the user.
local Document = {}
Document.__index = Document

function Document:note(note)
  table.insert(self.notes, note)
end

function Document:dtype_for(name)
  self.columns_seen[name] = true
  if type(self.dtype) == "table" then
    return self.dtype[name]
  end
  return self.dtype
end

function Document:times_of(counts)
  self.has_counted_times = true
  return core.times_from_counts(counts, require("tshell.dataset.elements").parse("<M8[" .. self.date_unit .. "]").unit)
end

-- The extents of an object's members, in order and `by_name`.
function Document:members(object)
  if not object then
    return { by_name = {} }
  elseif not object.members then
    object.members = core.json_members(self.text, object.from, self.members_left + 1)
    object.members.by_name = {}
    self.members_left = self.members_left - #object.members
    if self.members_left < 0 then
      refuse('it has more than 262,144 members: give orient = "index" if they are rows')
    end
    for _, member in ipairs(object.members) do
      if object.members.by_name[member.name] then
        refuse("the name '%s' is repeated", text.printable(member.name))
      end
      object.members.by_name[member.name] = member
    end
  end
  return object.members
end

-- As Lua values, or nil for what is absent or null.
function Document:decode(value)
  if value and value.kind ~= "null" then
    return json.decode(self.text:sub(value.from + 1, value.to), value.name)
  end
end

-- What becomes the node of a group.
local Group = {}
Group.__index = Group

local function new_group(document, path, depth)
  return setmetatable({ document = document, path = path, depth = depth, names = {}, members = {}, attrs = {} }, Group)
end

function Group:put(name, member)
  if self.members[name] then
    refuse("two of its members would be named '%s'", text.printable(self.path .. name))
  end
  table.insert(self.names, name)
  self.members[name] = member
  return member
end

-- Gives the list of dimensions, which may still be changed.
function Group:add(column, dims, attrs)
  local node = self:put(column.name, array.of_tensor(column.values))
  function node.dims()
    return array.copy(dims)
  end
  function node.attrs()
    return attrs or {}
  end
  if column.note then
    self.document:note(("'%s' %s"):format(self.path .. column.name, column.note))
  end
  return dims
end

function Group:add_group(name)
  if self.depth == DEEPEST_GROUP then
    refuse("its groups are nested more than %d deep", DEEPEST_GROUP)
  end
  return self:put(name, new_group(self.document, self.path .. name .. "/", self.depth + 1))
end

function Group:node()
  for name, member in pairs(self.members) do
    self.members[name] = getmetatable(member) == Group and member:node() or member
  end
  return require("tshell.dataset.node").listed(self.names, self.members, self.attrs)
end

local function check(options)
  if options.orient ~= nil then
    text.choose("orient", options.orient, ORIENTS)
  end
  if options.date_unit ~= nil then
    text.choose("date_unit", options.date_unit, DATE_UNITS)
  end
  require("tshell.dataset.source").check_kinds(options, { encoding = "string" })
  for _, dtype in pairs(type(options.dtype) == "table" and options.dtype or { options.dtype }) do
    if type(dtype) ~= "string" then
      refuse("dtype takes the name of a dtype, or a table of those by the names of columns")
    end
  end
end

-- Several values in a row are lines, and one list of objects is not, whatever the file is called.
local function top_value(source, is_lines, orient)
  local value = core.json_extent(source, 0)
  local is_alone = source:find("^[ \t\r\n]*$", value.to + 1)
  if not is_alone and not source:find("^[ \t]*[\r\n{]", value.to + 1) then
    refuse("there is more after the JSON")
  end
  local is_one_row = is_lines and not source:find("^%s*%[%s*{") or orient == "records" and value.kind ~= "list"
  if is_alone and not is_one_row then
    return value
  elseif orient and orient ~= "records" and orient ~= "values" then
    refuse('it has a value on each line, which orient = "%s" does not fit', orient)
  end
  return { kind = "lines", from = 0 }
end

local function tell(file, notes)
  for i = 1, math.min(#notes, MOST_NOTES) do
    local more = i == MOST_NOTES and #notes > i and (", and %d more like this"):format(#notes - i) or ""
    core.notice(text.printable(("%s: %s%s"):format(file.name, notes[i], more)))
  end
end

---@param file table
---@param options table
---@return table
function M.open(file, options)
  check(options)
  local document = setmetatable({
    text = require("tshell.formats.csv.text").decode(gzip.unpacked(file:read()), options.encoding),
    dtype = options.dtype,
    date_unit = options.date_unit,
    members_left = MOST_MEMBERS,
    columns_seen = {},
    notes = {},
  }, Document)
  file:release()
  local top = new_group(document, "", 0)
  local form = require("tshell.formats.json.forms")[options.orient or "any"]
  local is_lines = options.engine == "jsonl" or not options.engine and is_named_as_lines(file.name)
  form(document, top_value(document.text, is_lines, options.orient), top)
  for name in pairs(type(options.dtype) == "table" and options.dtype or {}) do
    if not document.columns_seen[name] then
      local hint = text.hint(tostring(name), text.sorted_keys(document.columns_seen))
      refuse("dtype: there is no column named '%s'%s", name, hint)
    end
  end
  if options.date_unit and not document.has_counted_times then
    refuse('date_unit is not used: give the dtype "datetime" to the columns that count time')
  end
  tell(file, document.notes)
  document.text = nil
  return top:node()
end

return M
