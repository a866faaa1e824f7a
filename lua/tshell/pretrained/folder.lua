-- The folder of a pretrained model, which may be on this machine or on the hub. Either has:
--
--   name            for messages
--   files           the set of the paths in it
--   has(name)       true or false; nil if that is unknown, since the hub cannot be asked
--   path_of(name)   where that file is on this machine, after any download
--   lacks(what)     raises if the reason that something is missing may be an unfinished download
--   opened()        says that all that the model needs has been fetched
local core = require("tshell.core")
local json = require("tshell.base.json")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")
local working_folder = require("tshell.base.working_folder")

local M = {}

-- Such as onnx/model.onnx, or cpu_and_mobile/cpu-int4/model.onnx.
local MOST_DEPTH = 3

local MOST_SETTINGS_BYTES = 32 << 20

--- Whether a name that comes from a file or a server stays inside the folder that it is put after.
---@param name any
---@return boolean
function M.is_inside(name)
  return type(name) == "string" and not name:find("[%c\\]") and not ("/" .. name .. "/"):find("/%.?%.?/")
end

local function add_files(files, root, prefix, depth)
  for _, name in ipairs(core.list_folder(root .. "/" .. prefix)) do
    local kind = core.file_kind(root .. "/" .. prefix .. name)
    if kind == "file" then
      files[prefix .. name] = true
    elseif kind == "folder" and depth < MOST_DEPTH and not name:find("^%.") then
      core.try(add_files, files, root, prefix .. name .. "/", depth + 1) -- one that cannot be read has no model
    end
  end
end

---@param path string
---@return table<string, boolean>
function M.files_in(path)
  local files = {}
  if core.file_kind(path) == "folder" then
    add_files(files, path, "", 1)
  end
  return files
end

---@param path string
---@return table
function M.at(path)
  path = path:gsub("(.)/+$", "%1")
  local folder = { name = path, files = M.files_in(path) }
  working_folder.before_change(folder, function()
    path = working_folder.absolute(path)
  end)
  function folder.has(name)
    return folder.files[name] == true
  end
  function folder.path_of(name)
    return path .. "/" .. name
  end
  function folder.lacks() end
  function folder.opened() end
  return folder
end

--- A file's bytes.
---@param path string
---@return string
function M.read(path)
  local file <close> = source.new(path)
  return file:call("/", file.read, file)
end

-- To a setting, null means the same as absence.
local function without_nulls(value)
  if json.is_object(value) then
    for key, item in pairs(value) do
      if rawequal(item, json.null) then
        value[key] = nil
      else
        without_nulls(item)
      end
    end
  end
  return value
end

--- A JSON file of settings, without its nulls; nil if the folder has none. Then the names that were null.
---@param folder table
---@param name string
---@return table?
---@return table<string, boolean>?
function M.settings(folder, name)
  if not folder.has(name) then
    return nil
  end
  local path = folder.path_of(name)
  if select(2, core.file_stamp(path)) > MOST_SETTINGS_BYTES then
    source.refuse("%s is larger than the %s that settings may take", name, core.format_bytes(MOST_SETTINGS_BYTES))
  end
  local document = json.decode(M.read(path), text.printable(name))
  if not json.is_object(document) and not json.is_list(document) then
    source.refuse("%s holds no settings", text.printable(name))
  end
  local nulls = {}
  for key, item in pairs(document) do
    nulls[key] = rawequal(item, json.null) or nil
  end
  return without_nulls(document), nulls
end

return M
