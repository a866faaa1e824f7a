-- The runner's side of an evaluator, which is another process.
local host = require("tshell.shell.host")
local json = require("tshell.base.json")

local M = {}

local WAIT_MILLISECONDS, CLOSING_SECONDS = 100, 5

local Process = {}
Process.__index = Process

-- A character that is cut off waits for its rest.
local function whole_characters(bytes)
  local start = bytes:sub(-3):match("[\194-\244][\128-\191]*$")
  local cut = start and not utf8.len(start) and #start or 0
  return bytes:sub(1, #bytes - cut), bytes:sub(#bytes - cut + 1)
end

-- Jupyter's streams are Unicode. A stray byte becomes the replacement character, and spoils no other.
local function as_unicode(bytes)
  local parts, at = {}, 1
  while true do
    local is_whole, stray = utf8.len(bytes, at)
    parts[#parts + 1] = bytes:sub(at, is_whole and -1 or stray - 1)
    if is_whole then
      return table.concat(parts, "\u{fffd}")
    end
    at = stray + 1
  end
end

-- A pipe holds less than one read takes, so this gets all that was written before.
function Process:drain(on_output)
  for _, stream in ipairs(self.streams) do
    local piece = not stream.closed and host.receive(stream.descriptor)
    local words
    words, stream.rest = whole_characters(stream.rest .. (piece or ""))
    stream.closed = not piece
    if words ~= "" then
      on_output({ output_type = "stream", name = stream.name, text = as_unicode(words) })
    end
  end
end

-- At a request's end no rest will come.
function Process:flush(on_output)
  for _, stream in ipairs(self.streams) do
    if stream.rest ~= "" then
      on_output({ output_type = "stream", name = stream.name, text = as_unicode(stream.rest) })
      stream.rest = ""
    end
  end
end

function Process:wait(others)
  local watched = { self.link.descriptor, table.unpack(others or {}) }
  for _, stream in ipairs(self.streams) do
    watched[#watched + 1] = not stream.closed and stream.descriptor or nil
  end
  host.wait_for(WAIT_MILLISECONDS, table.unpack(watched))
end

function Process:ending()
  if not self.ended then
    local status, killer = host.child_wait()
    self.ended = {
      status = status,
      failure = {
        killer and "tshell was killed: " .. killer or ("the code ended tshell, with status %d"):format(status),
      },
    }
  end
  return self.ended
end

--- The answer to a request, which has a `failure` if it failed. `on_output` gets Jupyter's outputs as they come.
--- `meanwhile` is called between waits, and gives descriptors to watch.
function Process:ask(request, on_output, meanwhile)
  self.link:send(request)
  while not self.link.closed do
    local message = self.link:receive()
    self:drain(on_output)
    if message and not message.output_type then
      self:flush(on_output)
      return message
    elseif message then
      on_output(message)
      self.link:send(json.list())
    elseif not self.link.closed then
      self:wait(meanwhile and meanwhile())
    end
  end
  return self:ending()
end

--- Lets it close what it has open, for a while.
function Process:close(on_output)
  local deadline = require("tshell").now() + CLOSING_SECONDS
  self.link:send({})
  while not self.link.closed and require("tshell").now() < deadline do
    self:wait()
    self.link:receive()
    self:drain(on_output)
  end
  if not self.link.closed then
    host.child_signal(true)
  end
  self:ending()
end

---@return table
function M.start()
  local words = { table.unpack(require("tshell.shell.options").common_words) }
  words[#words + 1] = "--evaluator"
  local output, errors, control = host.child_start(table.unpack(words))
  local streams =
    { { name = "stdout", descriptor = output, rest = "" }, { name = "stderr", descriptor = errors, rest = "" } }
  return setmetatable({ link = require("tshell.shell.notebook.link")(control), streams = streams }, Process)
end

--- The output for an answer that failed.
---@param answer table
---@return table
function M.error_of(answer)
  local name = answer.failure[1] == "interrupted" and "Interrupted" or "Error"
  return { output_type = "error", ename = name, evalue = answer.failure[1], traceback = json.list(answer.failure) }
end

return M
