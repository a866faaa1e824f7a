-- ts.save: tensors, variables, datasets and tables of them, to a file.
local attributes = require("tshell.io.attributes")
local core = require("tshell.core")
local dataset = require("tshell.io.dataset")
local source = require("tshell.io.source")
local text = require("tshell.text")
local variable = require("tshell.io.variable")

---@class ts
local M = {}

local function check(job, path, done, reason)
  if not done then
    text.fail("%s: %s%s", job.path, path == "/" and "" or text.printable(path) .. ": ", reason)
  end
end

-- A lone Lua float keeps all its digits.
local function as_tensor(job, path, value)
  local kind = type(value)
  local usable = core.is_tensor(value) or kind == "number" or kind == "boolean" or kind == "string"
    or kind == "table" and (not getmetatable(value) or getmetatable(value).counts_from_zero)
  check(job, path, usable, "cannot save " .. core.type_phrase(value))
  return core.is_tensor(value) and value or core.tensor(value, math.type(value) == "float" and "float64" or nil, "cpu")
end

local function add_attributes(job, path, attrs)
  if not job.has_attributes then
    job.dropped = job.dropped or next(attrs) ~= nil
    return
  end
  for _, name in ipairs(text.sorted_keys(attrs)) do
    local label = ("%s, attribute '%s'"):format(path, name)
    local value = as_tensor(job, label, attributes.to_write(attrs, name))
    check(job, label, core.writer_attribute(job.writer, path, name, value))
  end
end

local function add_variable(job, path, v)
  if variable.origin(v).kind ~= "type" then
    local x <close> = v:read()
    check(job, path, core.writer_add(job.writer, path, x))
    add_attributes(job, path, v.attrs)
  end
end

local function add_group(job, path)
  if path ~= "" then
    check(job, path, core.writer_add(job.writer, path))
  end
end

local function add_dataset(job, path, ds)
  add_group(job, path)
  add_attributes(job, path == "" and "/" or path, ds.attrs)
  local top = dataset.origin(ds):gsub("^/$", "")
  for inner, member, above in dataset.descendants(ds) do
    local place = path .. inner:sub(#top + 1)
    check(job, place, not above, "cannot save a link back to a group above")
    if variable.is_variable(member) then
      add_variable(job, place, member)
    else
      add_group(job, place)
      add_attributes(job, place, member.attrs)
    end
  end
end

local function is_group(value)
  return type(value) == "table" and not getmetatable(value) and #value == 0
end

local function add(job, path, value)
  if variable.is_variable(value) then
    add_variable(job, path, value)
  elseif dataset.is_dataset(value) then
    add_dataset(job, path, value)
  elseif is_group(value) then
    check(job, path, not job.open[value], "the table contains itself")
    job.open[value] = true
    add_group(job, path)
    for _, name in ipairs(text.sorted_keys(value)) do
      check(job, path .. "/", type(name) == "string" and name ~= "", "a table to save needs names for keys")
      add(job, path .. "/" .. name, value[name])
    end
    job.open[value] = nil
  else
    check(job, path, core.writer_add(job.writer, path, as_tensor(job, path, value)))
  end
end

--- Writes a tensor, a variable, a dataset or a table of name = value, in the format that the
--- extension names: .h5, .hdf5, .npy or .npz. An older file is replaced only by a whole new one.
---@param path string
---@param value any
---@param compress? boolean deflate the arrays of an HDF5 or npz file
---@usage ts.save("x.h5", {a = ts.ones({2, 3})}); return ts.open("x.h5").a.shape --> (2, 3)
function M.save(path, value, compress)
  local job = { path = source.expand(path), open = {} }
  job.writer, job.has_attributes = core.writer_new(job.path, compress)
  local _ <close> = job.writer
  local name = variable.is_variable(value) and value.name or "__values__"
  add(job, (is_group(value) or dataset.is_dataset(value)) and "" or "/" .. name, value)
  check(job, "/", core.writer_finish(job.writer))
  if job.dropped then
    core.notice(("%s was written without attributes, which its format cannot hold"):format(job.path))
  end
end

return M
