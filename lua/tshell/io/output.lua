-- Files that are being written.
local core = require("tshell.core")
local refuse = require("tshell.io.source").refuse

local M = {}

local function require_done(done, reason)
  return done or refuse("%s", (reason:gsub("^.*: ", ""):gsub("^%u", string.lower)))
end

--- Makes a file, and calls action(put, file). `put` takes strings, and tensors for their bytes.
---@param path string
---@param action function
function M.write(path, action)
  local file = require_done(io.open(path, "wb"))
  local done, problem = pcall(action, function(...)
    for _, part in ipairs({ ... }) do
      if type(part) == "string" then
        require_done(file:write(part))
      else
        core.write_tensor(file, part)
      end
    end
  end, file)
  local closed, reason = file:close()
  require_done(done and closed or not done and error(problem, 0), reason)
end

--- With `whole`, the file appears only once it is complete.
---@param path string
---@param contents string
---@param whole? boolean
function M.put(path, contents, whole)
  local draft <close>, place = table.unpack(whole and { core.draft_new(path, "file") } or {})
  M.write(place or path, function(put)
    put(contents)
  end)
  if draft then
    core.draft_publish(draft)
  end
end

local function list_files(folder, prefix, names)
  local found = core.list_folder(folder .. "/" .. prefix)
  table.sort(found)
  for _, name in ipairs(found) do
    if core.file_kind(folder .. "/" .. prefix .. name) == "folder" then
      list_files(folder, prefix .. name .. "/", names)
    else
      names[#names + 1] = prefix .. name
    end
  end
  return names
end

--- Makes a zip archive. `fill(folder)` writes its members there; it may give their names, and then
--- writes member N as the file N.
---@param path string
---@param compress any
---@param fill fun(folder: string): string[]?
function M.zip(path, compress, fill)
  local _ <close>, folder = core.draft_new(path .. ".members", "folder")
  local numbered, files = fill(folder), {}
  local names = numbered or list_files(folder, "", {})
  for i, name in ipairs(names) do
    files[i] = folder .. "/" .. (numbered and i or name)
  end
  if #names == 0 then
    return M.put(path, "PK\5\6" .. ("\0"):rep(18)) -- libzip writes no empty archive
  end
  core.zip_pack(path, names, files, compress)
end

return M
