-- tshell kernel: the Jupyter kernel, and its installation.
local core = require("tshell.core")
local host = require("tshell.shell.host")
local json = require("tshell.base.json")
local options = require("tshell.shell.options")
local process = require("tshell.shell.notebook.process")
local ts = require("tshell")

local HELP = [[
tshell kernel --install [--prefix DIR]   register the Jupyter kernel, for this user or under DIR/share
tshell kernel FILE                       serve a connection file, as Jupyter asks

The kernel keeps any --threads, --device and --log that it is installed with.]]

local WAIT_MILLISECONDS = 200

local handlers = {}

local function code_of(request)
  return type(request.content.code) == "string" and request.content.code or ""
end

-- The code before the cursor, which Jupyter counts in characters.
local function before_cursor(request)
  local code, at = code_of(request), math.tointeger(request.content.cursor_pos)
  return code:sub(1, (at and at >= 0 and utf8.len(code) and utf8.offset(code, at + 1) or #code + 1) - 1)
end

local function conclude(kernel, request, content)
  if content then
    content.status = content.status or "ok"
    kernel.wire:reply(request, content)
  end
  kernel.wire:publish("status", request, { execution_state = "idle" })
end

local function handle(kernel, request)
  kernel.wire:publish("status", request, { execution_state = "busy" })
  local content = handlers[request.kind] and handlers[request.kind](kernel, request)
  if request ~= kernel.shutdown then
    conclude(kernel, request, content)
  end
end

-- What goes on while a cell runs.
local function attend(kernel)
  kernel.wire:answer_heartbeats()
  for request in kernel.wire:waiting("control") do
    handle(kernel, request)
  end
  return { kernel.wire.watched.control, kernel.wire.watched.hb }
end

local function publisher(kernel, request)
  return function(output)
    local kind = output.output_type
    output.output_type, output.execution_count = nil, kind:find("^execute_") and kernel.count or nil
    return not (request and request.content.silent == true) and kernel.wire:publish(kind, request, output)
  end
end

local function ask(kernel, request, question)
  kernel.busy = true
  local answer = kernel.evaluator:ask(question, publisher(kernel, request), function()
    return attend(kernel)
  end)
  kernel.busy, kernel.finished = false, kernel.finished or kernel.evaluator.ended or answer.leaves
  return answer
end

function handlers.kernel_info_request()
  return {
    protocol_version = require("tshell.shell.notebook.wire").VERSION,
    implementation = "tshell",
    implementation_version = ts.version,
    language_info = require("tshell.shell.notebook.ipynb").LANGUAGE,
    banner = ("tshell %s. Type help() to begin."):format(ts.version),
    help_links = json.list(),
  }
end

-- What a front end wants to know after a cell, as for a status line.
local function user_expressions(kernel, request)
  local asked, found = request.content.user_expressions, {}
  for name, code in pairs(json.is_object(asked) and asked or {}) do
    local answer = ask(kernel, request, { action = "evaluate", code = tostring(code) })
    local value = answer.failure and process.error_of(answer) or answer
    found[name], value.status, value.output_type = value, answer.failure and "error" or "ok", nil
  end
  return found
end

function handlers.execute_request(kernel, request)
  local content, code = request.content, code_of(request)
  if kernel.aborts or kernel.busy then
    return { status = "aborted", execution_count = kernel.count }
  end
  local counts = content.silent ~= true and content.store_history ~= false
  if counts then
    kernel.count = kernel.count + 1
  end
  if content.silent ~= true then
    kernel.latest = request
  end
  publisher(kernel, request)({ output_type = "execute_input", code = code })
  local answer = ask(kernel, request, {
    action = "run",
    code = require("tshell.base.base64").encode(code),
    chunk = counts and ("=in[%d]"):format(kernel.count) or "=in[]",
  })
  if not answer.failure then
    return {
      execution_count = kernel.count,
      payload = json.list({ answer.leaves and { source = "ask_exit", keepkernel = false } or nil }),
      user_expressions = user_expressions(kernel, request),
    }
  end
  local reply = process.error_of(answer)
  publisher(kernel, request)(reply)
  reply.status, reply.execution_count = "error", kernel.count
  if content.stop_on_error ~= false and content.silent ~= true then
    for waiting in kernel.wire:waiting("shell") do
      kernel.doomed[#kernel.doomed + 1] = waiting
    end
  end
  return reply
end

function handlers.complete_request(kernel, request)
  local code = before_cursor(request)
  local answer = not kernel.busy and ask(kernel, request, { action = "complete", code = code }) or {}
  local start = utf8.len(code:sub(1, answer.kept or #code)) or 0
  local words = answer.words or json.list()
  return { matches = words, cursor_start = start, cursor_end = utf8.len(code) or 0, metadata = {} }
end

-- The name at the cursor, or that of the call that it is in.
function handlers.inspect_request(kernel, request)
  local code = before_cursor(request)
  code = (code .. code_of(request):match("^[%w_]*", #code + 1)):sub(-500)
  local name = code:match("[%a_][%w_.:]*$") or code:gsub("%b()", ""):match("([%a_][%w_.:]*)%([^(]*$")
  local answer = name and not kernel.busy and ask(kernel, request, { action = "inspect", name = name }) or {}
  return { found = answer.text ~= nil, data = { ["text/plain"] = answer.text }, metadata = {} }
end

function handlers.is_complete_request(_, request)
  local code, evaluator = code_of(request), require("tshell.shell.evaluator")
  if require("tshell.shell.commands").is_command(code) or evaluator.compiles(code) then
    return { status = "complete" }
  end
  return evaluator.awaits_typing(code) and { status = "incomplete", indent = "  " } or { status = "invalid" }
end

function handlers.history_request()
  return { history = json.list() }
end

function handlers.comm_info_request()
  return { comms = {} }
end

-- There are no targets, so the front end is told at once that the comm is gone.
function handlers.comm_open(kernel, request)
  kernel.wire:publish("comm_close", request, { comm_id = request.content.comm_id, data = {} })
end

function handlers.interrupt_request()
  host.child_signal(false)
  return {}
end

local function shutdown_reply(request)
  return { restart = request.content.restart == true }
end

-- The reply says that all is safe, so the first waits until the evaluator has closed what it has open.
function handlers.shutdown_request(kernel, request)
  kernel.finished, kernel.shutdown = true, kernel.shutdown or request
  host.child_signal(false)
  return shutdown_reply(request)
end

-- After an error, the cells that were waiting are not run.
local function take_requests(kernel)
  for request in kernel.wire:waiting("shell") do
    handle(kernel, request)
    kernel.aborts = true
    while kernel.doomed[1] do
      handle(kernel, table.remove(kernel.doomed, 1))
    end
    kernel.aborts = false
    if kernel.finished then
      return
    end
  end
end

local function serve(path)
  local evaluator = process.start()
  local wire <close> = require("tshell.shell.notebook.wire").open(path)
  local kernel = { wire = wire, evaluator = evaluator, count = 0, doomed = {} }
  local parent = os.getenv("JPY_PARENT_PID")
  wire:publish("status", nil, { execution_state = "starting" })
  while not kernel.finished and (not parent or core.file_kind("/proc/" .. parent)) do
    evaluator:drain(publisher(kernel, kernel.latest))
    take_requests(kernel)
    local others = attend(kernel)
    host.wait_for(kernel.finished and 0 or WAIT_MILLISECONDS, wire.watched.shell, table.unpack(others))
  end
  evaluator:close(publisher(kernel, kernel.latest))
  if kernel.shutdown then
    conclude(kernel, kernel.shutdown, shutdown_reply(kernel.shutdown))
  end
  return 0
end

local function data_folder(prefix)
  local own, shared = os.getenv("JUPYTER_DATA_DIR") or "", os.getenv("XDG_DATA_HOME") or ""
  return prefix and prefix .. "/share/jupyter"
    or own ~= "" and own
    or shared ~= "" and shared .. "/jupyter"
    or (os.getenv("HOME") or options.refuse("there is no HOME: give --prefix")) .. "/.local/share/jupyter"
end

local function install(prefix)
  host.library("jupyter")
  local folder = data_folder(prefix) .. "/kernels/tshell"
  local argv = { host.program_path(), "kernel", "{connection_file}", table.unpack(options.common_words) }
  local spec = { argv = argv, display_name = "tshell", language = "lua" }
  require("tshell.dataset.source").new(folder):call("/", function()
    for at in (folder .. "/"):gmatch("[^/]()/") do
      local _ = core.file_kind(folder:sub(1, at - 1)) or core.make_folder(folder:sub(1, at - 1))
    end
    require("tshell.dataset.output").put(folder .. "/kernel.json", json.encode(spec, { indent = 1 }) .. "\n")
  end)
  print("installed the kernel tshell in " .. folder)
  return 0
end

-- `jupyter run` puts the names of its scripts after the connection file.
return options.command(HELP, { ["--install"] = "flag", ["--prefix"] = "value" }, function(parsed)
  local installs = parsed["--install"] and not parsed[1]
  local serves = parsed[1] and not parsed["--install"] and not parsed["--prefix"][1]
  if not installs and not serves then
    options.refuse("kernel takes --install, or a connection file")
  elseif parsed[1] and require("tshell.base.url").is_url(parsed[1]) then
    options.refuse("the connection file must be local, not a URL")
  end
  return parsed["--install"] and install(options.local_path(parsed, "--prefix")) or serve(parsed[1])
end)
