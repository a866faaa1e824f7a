-- The transaction in which a dataset is saved to a path.
--
-- A destination has the `transaction`, the `path`, and whether something `exists` there. For a folder, its `key`
-- is that under which the transaction knows it, and `top` is the outermost group of the store if the transaction
-- is for the inside of that. The key of that group itself is "".
local core = require("tshell.core")
local registry = require("tshell.base.registry")

local M = {}

local Destination = {}
Destination.__index = Destination

-- The version of each file after this process last wrote it.
local own_versions = {}

local function folders()
  return registry.get("folders of stores")
end

--- Keeps others from changing the store that is to be replaced, until the destination is closed.
function Destination:hold_old_store()
  if not self.top and self.exists then
    self.old_store = core.transaction_begin(self.path, true)
  end
end

--- For new contents that come from these sources. If one is the target itself, whatever another process has written
--- there since it was opened would be lost, so that raises.
---@param sources table[]
function Destination:require_current(sources)
  local target, seen = core.real_path(self.path), {}
  for _, file in ipairs(target and sources or {}) do
    local is_target = not seen[file] and file.path and core.real_path(file.path) == target
    seen[file] = true
    if is_target and file.require_current then
      file.require_current()
    elseif is_target and file.version then
      core.transaction_depend_on_target(self.transaction)
      local now = core.file_version(target)
      if now ~= file.version and now ~= own_versions[target] then
        core.fail_changed("file")
      end
    end
  end
end

function Destination:commit()
  core.transaction_commit(self.transaction)
  local target = core.real_path(self.path)
  if target and core.file_kind(target) == "file" then
    own_versions[target] = core.file_version(target)
  end
end

function Destination:__close()
  local _ <close> = self.transaction
  local _ <close> = self.old_store
end

local function is_store(path)
  return core.file_kind(path) == "folder" and folders().is_store(path)
end

local function begin_once(path, changes, is_folder)
  local self = setmetatable({ path = path }, Destination)
  if changes and is_store(path) then
    local top, prefix = folders().top_of(path)
    self.top, self.key = top, prefix:sub(1, -2)
  elseif is_folder then
    self.top, self.key = folders().enclosing(path)
  end
  local transaction, name = core.transaction_begin(self.top or path, self.top ~= nil)
  self.transaction, self.key = transaction, self.key or name
  return self
end

--- Waits for the path's turn. The result must be closed.
---@param path string
---@param changes boolean whether what is there is to be changed, and not replaced
---@param is_folder boolean whether a new one would be a Zarr store
---@return table
function M.begin(path, changes, is_folder)
  while true do
    local destination = begin_once(path, changes, is_folder)
    local checked, has_store = pcall(is_store, path)
    destination.exists = has_store or core.file_kind(path) == "file"
    -- While this process waited, another may have made the store, whose turn is inside it.
    if checked and not (changes and has_store and not destination.top) then
      return destination
    end
    destination:__close()
    if not checked then
      error(has_store, 0)
    end
  end
end

return M
