-- Addresses on the Hugging Face hub: hf://[datasets/]OWNER/NAME[@REVISION][/PATH].
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local json = require("tshell.base.json")
local repositories = require("tshell.pretrained.hub.repository")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

local refuse = source.refuse

local M = {}

local function unescaped(part)
  local plain = part:gsub("%%(%x%x)", function(digits)
    return string.char(tonumber(digits, 16))
  end)
  return plain
end

local function is_name(part)
  return part:find("^[%w_][%w_.-]*$") and not part:find("%-%-") and not part:find("%.%.")
end

-- A revision with slashes has them escaped, but for those of pull requests and conversions.
local function split_revision(rest)
  if not rest:find("^@") then
    return "main", rest
  end
  local revision, path = rest:match("^@(refs/%a+/[^/]+)(.*)")
  if not revision then
    revision, path = rest:match("^@([^/]*)(.*)")
  end
  return unescaped(revision), path
end

-- Gives the repository, and the path inside it.
local function parse(address)
  local kind = "model"
  local rest = address:match("^hf://(.*)"):gsub("^models/", "")
  if rest:find("^datasets/") then
    kind = "dataset"
    rest = rest:match("/(.*)")
  end
  local owner, name, after = rest:match("^([^/@]*)/([^/@]*)(.*)")
  if not (owner and is_name(owner) and is_name(name)) then
    refuse("an address on the hub is hf://OWNER/NAME, and may go on with @REVISION and /FILE")
  end
  local revision, path = split_revision(after)
  path = path:gsub("^/+", ""):gsub("/+$", "")
  if not folders.is_inside(revision) then
    refuse("'%s' is no revision", text.printable(revision))
  elseif path ~= "" and not folders.is_inside(path) then
    refuse("the path is not inside the repository")
  end
  return repositories.new(kind, owner .. "/" .. name, revision), path
end

local function shards_of(repository, name)
  local index = json.read(repository:fetch(name))
  local shards = {}
  for _, shard in pairs(json.is_object(index) and json.is_object(index.weight_map) and index.weight_map or {}) do
    if folders.is_inside(shard) then
      shards[(name:match("^.*/") or "") .. shard] = true
    end
  end
  return text.sorted_keys(shards)
end

local function parts_of(name)
  local stem, count = name:match("^(.*)%-%d%d%d%d%d%-of%-(%d%d%d%d%d)%.gguf$")
  local parts = {}
  for part = 1, tonumber(count or 0) do
    parts[part] = ("%s-%05d-of-%s.gguf"):format(stem, part, count)
  end
  return parts
end

-- Exporters name them after the model: model.onnx_data, model.onnx_data_1, model.onnx.data, model.data.
local function external_weights_of(repository, name)
  local found = {}
  for _, other in ipairs(text.sorted_keys(repository:files())) do
    local is_longer = other:sub(1, #name) == name and other:find("^[._]data", #name + 1)
    if is_longer or other == name:gsub("onnx$", "data") then
      table.insert(found, other)
    end
  end
  return found
end

-- The files without which that one cannot be used.
local function companions_of(repository, name)
  if name:find("%.index%.json$") then
    return shards_of(repository, name)
  elseif name:find("%.onnx$") then
    return external_weights_of(repository, name)
  end
  return parts_of(name)
end

local function fetch_named(repository, name)
  local done, path = pcall(repository.fetch, repository, name)
  if not done then
    refuse("%s: %s", text.printable(name), source.reason(path))
  end
  return path
end

local function fetch_companions(repository, name)
  for _, other in ipairs(companions_of(repository, name)) do
    fetch_named(repository, other)
  end
end

-- A folder as folder.lua describes it.
local function folder_of(repository, path, address)
  local prefix = path == "" and "" or path .. "/"
  local folder = { name = address:gsub("/+$", ""), files = {} }
  for name in pairs(repository:files()) do
    if name:sub(1, #prefix) == prefix then
      folder.files[name:sub(#prefix + 1)] = true
    end
  end
  function folder.has(name)
    return repository:has(prefix .. name)
  end
  function folder.path_of(name)
    local fetched = fetch_named(repository, prefix .. name)
    fetch_companions(repository, prefix .. name)
    return fetched
  end
  function folder.lacks(what)
    if not repository.is_whole_list then
      repository:refuse_as_uncached(what)
    end
  end
  function folder.opened()
    repository:keep_revision()
  end
  return folder
end

local function is_file(repository, path)
  if path == "" then
    return false
  elseif path:find("%.%w+$") then
    return true
  end
  for name in pairs(repository:files()) do
    if name:sub(1, #path + 1) == path .. "/" then
      return false
    end
  end
  return true
end

local function find(address)
  local repository, path = parse(address)
  if not is_file(repository, path) then
    return folder_of(repository, path, address)
  end
  local fetched = repository:fetch(path)
  fetch_companions(repository, path)
  repository:keep_revision()
  return fetched
end

--- For ts.open: the local path of a file, which is downloaded if need be; or a folder.
---@param address string
---@return string|table
function M.find(address)
  local _ <close> = core.on_host()
  local done, found = pcall(find, address)
  if not done then
    text.fail("%s: %s", text.printable(address), source.reason(found))
  end
  return found
end

return M
