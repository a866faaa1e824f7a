-- Jupyter's sockets and signed messages, in version 5.3 of its protocol.
local json = require("tshell.base.json")
local text = require("tshell.base.text")

local M = { VERSION = "5.3" }

local DELIMITER, MOST_REMEMBERED = "<IDS|MSG>", 1 << 16

local ADDRESSES = { tcp = "tcp://%s:%d", ipc = "ipc://%s-%d" }

local Wire = {}
Wire.__index = Wire

local function unique_name()
  return ("%016x%016x"):format(math.random(0), math.random(0))
end

function Wire:send(socket, route, kind, parent, content)
  local seconds, microseconds = self.zmq.clock()
  local header = {
    msg_id = unique_name(),
    session = self.session,
    username = "tshell",
    msg_type = kind,
    version = M.VERSION,
    date = ("%s.%06dZ"):format(os.date("!%Y-%m-%dT%H:%M:%S", seconds), microseconds),
  }
  local parts = { json.encode(header), parent and parent.header_text or "{}", "{}", json.encode(content) }
  local frames = { table.unpack(route) }
  frames[#route + 1], frames[#route + 2] =
    DELIMITER, self.key ~= "" and self.zmq.sign(self.hash, self.key, table.concat(parts)) or ""
  self.zmq.send(self.sockets[socket], table.move(parts, 1, 4, #frames + 1, frames))
end

function Wire:publish(kind, parent, content)
  self:send("iopub", { kind }, kind, parent, content)
end

function Wire:reply(request, content)
  self:send(request.socket, request.route, request.kind:gsub("_request$", "_reply"), request, content)
end

-- A message that is sent again is refused too.
function Wire:is_signed(signature, signed)
  if self.key == "" then
    return true
  elseif
    self.seen[signature]
    or self.seen_before[signature]
    or not select(2, self.zmq.sign(self.hash, self.key, signed, signature))
  then
    return false
  elseif self.seen.count >= MOST_REMEMBERED then
    self.seen_before, self.seen = self.seen, { count = 0 }
  end
  self.seen[signature], self.seen.count = true, self.seen.count + 1
  return true
end

local function parse(self, frames)
  local at = 1
  while frames[at] and frames[at] ~= DELIMITER do
    at = at + 1
  end
  if not frames[at + 5] or not self:is_signed(frames[at + 1], table.concat(frames, "", at + 2, at + 5)) then
    error("it is not signed with this kernel's key", 0)
  end
  local header, content = json.decode(frames[at + 2], "its header"), json.decode(frames[at + 5], "its content")
  if not json.is_object(header) or type(header.msg_type) ~= "string" or not json.is_object(content) then
    error("it has no type or no content", 0)
  end
  return {
    route = { table.unpack(frames, 1, at - 1) },
    kind = header.msg_type,
    header_text = frames[at + 2],
    content = content,
  }
end

--- The next sound message that is waiting, or nil.
function Wire:receive(socket)
  for frames in self.zmq.receive, self.sockets[socket] do
    local done, message = pcall(parse, self, frames)
    if done then
      message.socket = socket
      return message
    end
    require("tshell.core").notice("a message was dropped: " .. text.printable(message))
  end
end

--- An iterator over them.
function Wire:waiting(socket)
  return function()
    return self:receive(socket)
  end
end

function Wire:answer_heartbeats()
  for frames in self.zmq.receive, self.sockets.hb do
    self.zmq.send(self.sockets.hb, frames)
  end
end

function Wire:__close()
  self.zmq.close()
end

---@param path string of a connection file
---@return table
function M.open(path)
  local given, zmq = json.read(path), require("tshell.shell.host").library("jupyter")
  local self = setmetatable(
    { zmq = zmq, sockets = {}, watched = {}, session = unique_name(), seen = { count = 0 }, seen_before = {} },
    Wire
  )
  if not json.is_object(given) or type(given.key) ~= "string" or type(given.ip) ~= "string" then
    text.fail("%s: it is no connection file of Jupyter's", path)
  elseif given.curve_secretkey then
    text.fail("%s: it asks for CurveZMQ's encryption, which this kernel lacks", path)
  end
  local form = text.choose(path .. ": the transport", given.transport or "tcp", ADDRESSES)
  self.key, self.hash = given.key, tostring(given.signature_scheme or "hmac-sha256"):gsub("^hmac%-", "")
  zmq.sign(self.hash, "key", "")
  for _, name in ipairs({ "shell", "control", "stdin", "hb", "iopub" }) do
    local port = math.tointeger(given[name .. "_port"]) or text.fail("%s: it has no %s_port", path, name)
    local address = form:format(given.ip, port)
    self.sockets[name], self.watched[name] = zmq.listen(name == "iopub" and "publisher" or "router", address)
  end
  return self
end

return M
