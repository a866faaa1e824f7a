-- The evaluator's side: it answers requests until its link closes.
local base64 = require("tshell.base64")
local evaluator = require("tshell.shell.evaluator")
local host = require("tshell.shell.host")
local session = require("tshell.shell.session")

local answers = {}

function answers.run(request)
  local code = base64.decode(request.code)
  if request.script then
    _G.arg = _G.arg or { [0] = request.script }
  end
  if request.typed then
    session.enter(code)
  else
    session.run(code, request.chunk, request.line)
  end
  return { leaves = session.finished }
end

function answers.evaluate(request)
  return { ["text/plain"] = require("tshell.display").text((evaluator.run(request.code, "=expression"))) }
end

function answers.kind(request)
  local value = evaluator.variables()[request.name]
  return { kind = math.type(value) or type(value) == "table" and getmetatable(value) and "object" or type(value) }
end

function answers.complete(request)
  local kept, words = require("tshell.shell.complete")(request.code)
  return { kept = kept, words = require("tshell.json").list(words) }
end

function answers.inspect(request)
  local members, help = require("tshell.shell.members"), require("tshell.help")
  local value, owner, name = members.value_before(request.name), request.name:match("^(.*)[.:]([%w_]+)$")
  local class = owner and select(2, members.kind(members.value_before(owner)))
  local page = class and help.page(class .. ":" .. name)
    or (value == nil or type(value) == "function") and help.page(request.name)
  return { text = page or value ~= nil and require("tshell.format.value").brief(value) or nil }
end

-- Ctrl-C counts only while a request is being answered, and never cuts a message in two.
local function whole(f, ...)
  local _ <close> = host.hold_interrupts(true)
  return f(...)
end

return function()
  host.hold_interrupts(true)
  local link, settings = require("tshell.shell.notebook.link")(host.child_ready()), require("tshell.display").settings
  io.stdout:setvbuf("line")
  _G.files, settings.headings = {}, true
  function settings.sink(kind, data, metadata)
    io.stdout:flush()
    whole(function()
      link:send({ output_type = kind, data = data, metadata = metadata })
      link:next()
    end)
  end
  for request in link.next, link do
    if not request.action then
      break
    end
    local outcome, answer = host.guard(function()
      local _ <close> = host.hold_interrupts(false)
      return answers[request.action](request)
    end)
    io.stdout:flush()
    link:send(
      outcome == "ok" and answer
        or { failure = outcome == "error" and require("tshell.shell.errors").lines(answer) or { outcome } }
    )
  end
  return 0
end
