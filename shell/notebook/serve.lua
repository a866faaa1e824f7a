-- The evaluator's side: it answers requests until its link closes.
local base64 = require("tshell.base.base64")
local evaluator = require("tshell.shell.evaluator")
local host = require("tshell.shell.host")
local session = require("tshell.shell.session")

local answers = {}

-- A Lua file holds no commands, and neither does a stored cell that is sound Lua, such as `ds` and then `.time`.
local function is_only_lua(request, code)
  return request.line
    or request.script and evaluator.compiles(code) and not require("tshell.shell.commands").is_command(code)
end

function answers.run(request)
  local code = base64.decode(request.code)
  if request.script then
    _G.arg = _G.arg or { [0] = request.script }
  end
  if is_only_lua(request, code) then
    session.run(code, request.chunk, request.line)
  else
    session.enter(code, request.chunk)
  end
  return { leaves = session.finished }
end

function answers.evaluate(request)
  local data, metadata = require("tshell.show.display").forms((evaluator.run(request.code, "=expression")))
  return { data = data, metadata = metadata }
end

function answers.kind(request)
  local value = evaluator.variables()[request.name]
  return { kind = math.type(value) or type(value) == "table" and getmetatable(value) and "object" or type(value) }
end

function answers.complete(request)
  local kept, words = require("tshell.shell.complete")(request.code)
  return { kept = kept, words = require("tshell.base.json").list(words) }
end

function answers.inspect(request)
  local members, help = require("tshell.shell.members"), require("tshell.show.help")
  local value, method = members.value_before(request.name), members.method_path(request.name)
  local page = (method or value == nil or type(value) == "function") and help.page(method or request.name)
  return { text = page or value ~= nil and require("tshell.show.value").brief(value) or nil }
end

-- Ctrl-C counts only while a request is being answered, and never cuts a message in two.
local function whole(f, ...)
  local _ <close> = host.hold_interrupts(true)
  return f(...)
end

return function()
  host.hold_interrupts(true)
  local link = require("tshell.shell.notebook.link")(host.child_ready())
  local settings = require("tshell.show.display").settings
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
