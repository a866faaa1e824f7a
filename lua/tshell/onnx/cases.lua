-- What a model is to be run on, from a folder of test data or from files of arrays. A case has
-- `inputs`, the list of `expected` {name, value}, and perhaps a `name`.
local core = require("tshell.core")
local dataset = require("tshell.dataset.dataset")
local json = require("tshell.base.json")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")
local url = require("tshell.base.url")
local ts = require("tshell")

local M = {}

local fail = text.fail

local function numbered(folder, pattern)
  local by_number, paths = {}, {}
  for _, name in ipairs(core.list_folder(folder)) do
    by_number[tonumber(name:match(pattern)) or -1] = name
  end
  by_number[-1] = nil
  for i, number in ipairs(text.sorted_keys(by_number)) do
    paths[i] = folder .. "/" .. by_number[number]
  end
  return paths
end

-- A file is bound by the name stored inside it. Without one, or if `by_place` and that name means
-- nothing, it goes by its place.
local function read_values(m, paths, ports, by_place)
  local handle, list, taken = private.handle(m), {}, {}
  for i, path in ipairs(paths) do
    local value, name = core.model_read_value(handle, path, function(stored)
      local known = ports[stored]
        or m.optional_inputs[stored]
        or not by_place and not stored:find("\0") and core.model_find(handle, stored)
      return known and stored
        or (stored == "" or by_place) and ports[i] and ports[i].name
        or fail("%s: the model has nothing named '%s'", path, text.printable(stored))
    end)
    list[i], taken[name] = { name, value }, taken[name] and fail("%s: '%s' is given twice", path, name) or true
  end
  return list
end

local function read_case(m, files, by_place)
  local case = { name = files.name, inputs = {}, expected = read_values(m, files.outputs, m.outputs, by_place) }
  for _, entry in ipairs(read_values(m, files.inputs, m.inputs, by_place)) do
    case.inputs[entry[1]] = entry[2]
  end
  return case
end

local function within(folder, path)
  return path:find("^/") and path or folder .. "/" .. path
end

local function listed_files(folder, listing, key)
  local paths = {}
  for i, path in ipairs(json.is_list(listing[key]) and listing[key] or { false }) do
    paths[i] = type(path) == "string" and within(folder, path)
      or fail("%s/inputs.json: '%s' must be a list of paths", folder, key)
  end
  return paths
end

local function listed_folder(folder)
  local listing = json.read(folder .. "/inputs.json")
  if not json.is_object(listing) or type(listing.modelpath) ~= "string" then
    fail("%s/inputs.json: it needs the keys modelpath, inputs and outputs", folder)
  end
  local files = { inputs = listed_files(folder, listing, "inputs"), outputs = listed_files(folder, listing, "outputs") }
  return within(folder, listing.modelpath), {
    function(m)
      return read_case(m, files)
    end,
  }
end

--- The path of a folder's model, and for each of its cases a function from the model to that case.
---@param folder string
---@return string
---@return function[]
function M.in_folder(folder)
  if core.file_kind(folder .. "/inputs.json") then
    return listed_folder(folder)
  elseif not core.file_kind(folder .. "/model.onnx") then
    fail("%s: the folder has neither model.onnx nor inputs.json", folder)
  end
  local readers, sets = {}, numbered(folder, "^test_data_set_(%d+)$")
  for i, set in ipairs(sets) do
    local files = { inputs = numbered(set, "^input_(%d+)%.pb$"), outputs = numbered(set, "^output_(%d+)%.pb$") }
    files.name = #sets > 1 and set:match("[^/]*$") or nil
    readers[i] = function(m)
      return read_case(m, files, true)
    end
  end
  return folder .. "/model.onnx", #readers > 0 and readers or fail("%s: the folder has no test_data_set_N", folder)
end

-- A list of {name, array}. A lone tensor has no name, unless it is a TensorProto.
local function arrays_in(m, path)
  local arrays = {}
  if path:find("%.pb$") and not url.is_url(path) then
    local value, name = core.model_read_value(private.handle(m), path, function(stored)
      return (stored:gsub("\0", ""))
    end)
    return { { name ~= "" and name or nil, value } }
  end
  local file = ts.open(path)
  if core.is_tensor(file) then
    return { { nil, file } }
  elseif not dataset.is_dataset(file) then
    fail("%s: that is a model, not a file of arrays", url.printable(path))
  end
  for member, array in file:walk() do
    table.insert(arrays, { member:sub(2), array:read() })
  end
  return arrays
end

-- numpy.savez calls arrays that have no names arr_0, arr_1 and so on.
local function port_for(ports, given, name, alone)
  local position = name and tonumber(name:match("^arr_(%d+)$"))
  if ports[name] or position and ports[position + 1] then
    return (ports[name] or ports[position + 1]).name
  end
  for _, port in ipairs((not name or alone and #ports == 1) and ports or {}) do
    if not given[port.name] then
      return port.name
    end
  end
  return name
end

local function set(given, name, array, path)
  if not name or given[name] then
    local reason = name and ("'%s' is given twice"):format(name) or "every input already has a value"
    fail("%s: %s", url.printable(path), reason)
  end
  given[name] = array
end

local function bind_one(m, given, name, path)
  local arrays = arrays_in(m, path)
  for _, entry in ipairs(arrays) do
    if #arrays == 1 or entry[1] == name then
      return set(given, name, entry[2], path)
    end
  end
  fail("%s: it has %s, and none is named '%s'", url.printable(path), text.count(#arrays, "array"), name)
end

-- A name that the model knows is kept, unless that would feed a file's only array to an inner value.
local function name_for(m, ports, given, name, alone)
  local known = name and core.model_find(private.handle(m), name)
  local kept = known and (ports[name] or not alone or m.optional_inputs[name] or ports == m.outputs)
  return kept and name or port_for(ports, given, name, alone)
end

local function read_arrays(m, words, ports)
  local given = {}
  for _, word in ipairs(words) do
    local name, path = word:match("^(.-)=(.*)")
    if name and not core.file_kind(word) and not url.is_url(word) then
      bind_one(m, given, name, path)
    else
      local arrays = arrays_in(m, word)
      for _, entry in ipairs(arrays) do
        set(given, name_for(m, ports, given, entry[1], #arrays == 1), entry[2], word)
      end
    end
  end
  return given
end

--- The case that the command line describes. With no files of inputs, it has plausible ones.
---@param m table
---@param settings table `inputs` and `expect`, lists of FILE or NAME=FILE; `sizes`
---@return table
function M.from_files(m, settings)
  local case = { invented = #settings.inputs == 0, expected = {} }
  case.inputs = case.invented and m:example_inputs(settings.sizes) or read_arrays(m, settings.inputs, m.inputs)
  local expected = read_arrays(m, settings.expect, m.outputs)
  for i, name in ipairs(text.sorted_keys(expected)) do
    case.expected[i] = { name, expected[name] }
  end
  if #settings.expect > 0 and #case.expected == 0 then
    fail("%s: it has no arrays to compare with", url.printable(settings.expect[1]))
  end
  return case
end

return M
