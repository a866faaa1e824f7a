-- Named tensors from files, and loading them into a module.
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")

local M = {}

-- By tensor, its version when it was loaded from a file.
local loaded_versions = setmetatable({}, { __mode = "k" })

local function version_of(x)
  return (select(3, core.identity(x)))
end

--- Whether a parameter was loaded from a file.
---@param x Tensor
---@return boolean
function M.was_loaded(x)
  return loaded_versions[x] ~= nil
end

--- Whether it was, and has not been written to since.
---@param x Tensor
---@return boolean
function M.is_as_loaded(x)
  return loaded_versions[x] == version_of(x)
end

local function open_weights(path)
  return require("tshell.dataset.open").open_as_data(path, { decode = false })
end

local MOST_LISTED = 12

-- Groups give names with dots. Variables stay unread.
local function flatten(source, prefix, flat)
  for name, value in pairs(source) do
    if dataset.is_dataset(value) or require("tshell.dataset.build").is_group(value) then
      flatten(value, prefix .. name .. ".", flat)
    else
      flat[prefix .. name] = value
    end
  end
  return flat
end

local function entries_of(source)
  if not (kinds.is_plain(source) or dataset.is_dataset(source) or kinds.class_name(source) == "weights") then
    text.fail("expected a table of name = tensor, or a file of them, not %s", core.type_phrase(source))
  end
  return flatten(source, "", {})
end

--- All the tensors of a dataset or a file, by name.
---@param source table|string
---@return table
function M.read(source)
  local file <close> = type(source) == "string" and open_weights(source) or nil
  local tensors = entries_of(file or source)
  for name, value in pairs(tensors) do
    tensors[name] = core.tensor(value)
  end
  return tensors
end

local function listing(what, names)
  local more = #names > MOST_LISTED and (", and %d more"):format(#names - MOST_LISTED) or ""
  return ("%d %s: %s%s"):format(#names, what, table.concat(names, ", ", 1, math.min(#names, MOST_LISTED)), more)
end

-- A tied parameter needs only one of its names.
local function match(parameters, given, prefix)
  local sources, faults = {}, { missing = {}, unexpected = {}, misshapen = {} }
  for _, entry in ipairs(parameters) do
    local found = given[prefix .. entry.path]
    if found ~= nil and not core.is_tensor(found) and (type(found) ~= "table" or not getmetatable(found)) then
      found = core.tensor(found, entry.value.dtype)
    end
    if found and found.shape ~= entry.value.shape then
      table.insert(faults.misshapen, ("%s is %s and should be %s"):format(entry.path, found.shape, entry.value.shape))
    end
    sources[entry.value], given[prefix .. entry.path] = sources[entry.value] or found, nil
  end
  for _, entry in ipairs(parameters) do
    faults.missing[#faults.missing + 1] = not sources[entry.value] and entry.path or nil
  end
  for _, name in ipairs(text.sorted_keys(given)) do
    faults.unexpected[#faults.unexpected + 1] = name:sub(1, #prefix) == prefix and name or nil
  end
  return sources, faults
end

local function require_fit(faults, strict)
  local parts = {}
  for _, what in ipairs(strict and { "missing", "unexpected", "misshapen" } or { "misshapen" }) do
    parts[#parts + 1] = #faults[what] > 0 and listing(what, faults[what]) or nil
  end
  if #parts > 0 then
    text.fail("load_state_dict: %s", text.printable(table.concat(parts, "; ")))
  end
end

local function replace(entry, value)
  if entry.is_in_model then
    entry.value["..."] = value
    return
  end
  for fields in pairs(tree.sharers(entry.fields)) do
    if rawequal(fields[entry.key], entry.value) then
      fields[entry.key] = value
    end
  end
end

---@param module table
---@param source table|string
---@param options table
---@return string[] missing
---@return string[] unexpected
function M.load(module, source, options)
  local file <close> = type(source) == "string" and open_weights(source) or nil
  local parameters = tree.parameters(module)
  local given, prefix = entries_of(file or source), options.prefix or ""
  for _, entry in ipairs(tree.learnable(module)) do
    if entry.home.is_model and given[prefix .. entry.path] ~= nil then -- its file has the others
      table.insert(parameters, { path = entry.path, value = entry.home.get(entry.key), is_in_model = true })
    end
  end
  local sources, faults = match(parameters, given, prefix)
  require_fit(faults, options.strict ~= false)
  for old, found in pairs(sources) do
    sources[old] = core.tensor(found, old.dtype, old.device)
  end
  for _, entry in ipairs(parameters) do
    replace(entry, sources[entry.value] or entry.value)
    if sources[entry.value] and not kinds.is_plain(source) then
      local x = entry.is_in_model and entry.value or sources[entry.value]
      loaded_versions[x] = version_of(x)
    end
  end
  return faults.missing, faults.unexpected
end

return M
