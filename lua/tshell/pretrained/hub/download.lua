-- One file, from the hub into the cache.
--
-- It grows as BLOB.incomplete, which outlives a kill so that the next download goes on from there. That is why it is
-- no draft of a transaction. It gets its name only when its hash is right, so nothing wrong is ever opened.
local client = require("tshell.pretrained.hub.client")
local core = require("tshell.core")
local source = require("tshell.dataset.source")

local refuse = source.refuse

local M = {}

-- An attempt that brings more bytes is not counted.
local MOST_FRUITLESS_ATTEMPTS = 3

local SHA256_DIGITS = 64

local function size_of(path)
  local _, size = core.file_stamp(path)
  return size or 0
end

local function require_written(path, done, problem)
  if not done then
    refuse("%s cannot be written: %s", path, problem:gsub("^.*: ", ""))
  end
  return done
end

-- A large file is named by its SHA-256, and any other as git names it.
local function hash_of(path, expected)
  local blob <close> = core.blob_open(path)
  if #expected == SHA256_DIGITS then
    return core.sha("sha256", "", blob)
  end
  return core.sha("sha1", ("blob %d\0"):format(core.blob_size(blob)), blob)
end

local Progress = {
  __close = function(self)
    core.progress(self, self.name, 1)
  end,
}

-- Adds what the hub sends of the rest. Gives its answer; or nil and why the connection broke.
local function fetch_rest(file, partial)
  local progress <close> = setmetatable({ name = file.name }, Progress)
  local output <close> = require_written(partial, io.open(partial, "r+b"))
  local at = output:seek("end")
  local has_begun = false
  local write_problem
  local function take(piece, status)
    if not has_begun and status == 200 then -- a server that knows no ranges starts from the beginning
      at = output:seek("set")
    end
    has_begun = true
    at = at + #piece
    if at > (file.size or math.huge) then
      refuse("the hub sends more than the %d bytes that it announced", file.size)
    end
    write_problem = select(2, output:write(piece))
    require_written(partial, not write_problem, write_problem)
    core.progress(progress, file.name, math.min(at / (file.size or math.huge), 0.999))
  end
  local request = { method = "GET", range = at > 0 and at .. "-" or nil, sink = take }
  local done, answer = pcall(client.ask, file.url_path, request)
  require_written(partial, not write_problem, write_problem)
  require_written(partial, output:flush())
  if not done then
    return nil, source.reason(answer)
  end
  return answer
end

local function complete(file, partial, repository)
  local fruitless = 0
  require_written(partial, io.open(partial, "ab")):close()
  while size_of(partial) < (file.size or math.huge) do
    local before = size_of(partial)
    local answer, problem = fetch_rest(file, partial)
    if answer and not file.size and (answer.status < 300 or answer.status == 416) then
      return
    elseif answer and answer.status >= 300 and not client.is_outage(answer) then
      client.refuse(answer, repository)
    elseif size_of(partial) == before then
      fruitless = fruitless + 1
    end
    if fruitless == MOST_FRUITLESS_ATTEMPTS then
      refuse(
        "it is only partly downloaded, %s of %s (%s): open it again to go on",
        core.format_bytes(before),
        file.size and core.format_bytes(file.size) or "an unknown size",
        problem or "the hub answered " .. answer.status
      )
    end
  end
end

--- Makes the file `blob`, unless it is there.
---@param file table its `name`, `url_path`, `hash`, and `size` if that is known
---@param blob string
---@param repository table
function M.fetch(file, blob, repository)
  local _ <close> = core.take_turn(blob)
  local partial = blob .. ".incomplete"
  while core.file_kind(blob) ~= "file" do
    local has_earlier_bytes = size_of(partial) > 0
    complete(file, partial, repository)
    if hash_of(partial, file.hash) == file.hash then
      require_written(blob, os.rename(partial, blob))
    else
      os.remove(partial)
      if not has_earlier_bytes then
        refuse("it came damaged, since its hash is not the one that the hub gives: open it again")
      end
    end
  end
end

return M
