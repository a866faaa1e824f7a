-- A file beside an open one, such as another shard of a checkpoint.
local core = require("tshell.core")
local source = require("tshell.dataset.source")

local function location_of(neighbour, name)
  if neighbour.path then
    return (neighbour.path:match("^.*/") or "./") .. name
  elseif neighbour.is_in_bucket then
    return neighbour.location:match("^.*/") .. name
  end
  local folder, query = neighbour.location:match("^([^?#]*/)[^?#]*(.*)")
  local escaped = name:gsub("[^%w/._~-]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end)
  return folder .. escaped .. query
end

--- A source for that name in the folder of `neighbour`, which has a path or a URL. Its blob is held by `holder`
--- under its location, so that closing a dataset closes all its files.
---@param holder table
---@param neighbour table
---@param name string
---@return table
return function(holder, neighbour, name)
  local sibling = source.new(location_of(neighbour, name))
  local version
  local function open()
    local blob = core.blob_open(sibling:address())
    version = version or core.blob_version(blob)
    if core.blob_version(blob) ~= version then
      core.close(blob)
      core.fail_changed("file")
    end
    return blob
  end
  function sibling.blob()
    return holder:hold(sibling.location, open)
  end
  holder.reaches_others = true
  return sibling
end
