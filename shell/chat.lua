-- tshell chat: a conversation with a pretrained model, or one answer.
local attempt = require("tshell.shell.attempt")
local core = require("tshell.core")
local host = require("tshell.shell.host")
local options = require("tshell.shell.options")
local text = require("tshell.base.text")
local ts = require("tshell")

local HELP = [[
tshell chat MODEL [-p PROMPT]

Talks with an instruct model: hf://OWNER/NAME, a folder or a GGUF file. Each line of the input is a message.
Ctrl-C ends a reply, and Ctrl-D the conversation. /reset starts it again.

  -p PROMPT            answer just that; - is all of standard input
  --system TEXT        the system's message
  --variant NAME       which of a folder's exports or files to use
  --max-new-tokens N   the longest reply; by default 1024
  --temperature T      0 takes the likeliest tokens; by default, as the model says
  --top-k N, --top-p P, --min-p P, --repetition-penalty R, --seed N
  --stop TEXT          ends a reply; may be repeated]]

local NUMBERS = { "max_new_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed" }

local function flag_of(name)
  return "--" .. name:gsub("_", "-")
end

local KINDS = { ["-p"] = "value", ["--system"] = "value", ["--variant"] = "value", ["--stop"] = "value" }
for _, name in ipairs(NUMBERS) do
  KINDS[flag_of(name)] = "value"
end

local function chat_options(parsed)
  local chosen = { system = options.single(parsed, "--system") }
  for _, name in ipairs(NUMBERS) do
    chosen[name] = options.single(parsed, flag_of(name), "a number", tonumber)
  end
  if #parsed["--stop"] > 0 then
    chosen.stop_strings = parsed["--stop"]
  end
  return chosen
end

-- A model's words must not steer the terminal.
local function show(piece)
  if core.is_terminal() then
    piece = piece:gsub("[^\n\t]+", text.printable)
  end
  io.stdout:write(piece)
  io.stdout:flush()
end

-- What was said before Ctrl-C stays in the conversation, since the user has seen it.
local function answer(chat, message)
  local pieces = {}
  local count = #chat.messages
  local outcome, trace = host.guard(chat, message, {
    on_text = function(piece)
      table.insert(pieces, piece)
      show(piece)
    end,
  })
  if outcome == "ok" or #pieces > 0 then
    print()
  end
  if outcome == "interrupted" and #pieces > 0 then
    chat.messages[count + 1] = { role = "user", content = message }
    chat.messages[count + 2] = { role = "assistant", content = table.concat(pieces) }
  end
  if outcome == "ok" then
    return 0
  end
  return require("tshell.shell.errors").report("tshell: ", outcome, trace)
end

local function read_message(on_terminal)
  if not on_terminal then
    local line = io.read("l")
    return line and line:gsub("^\239\187\191", ""):gsub("\r$", "")
  end
  local line = host.read_line("> ")
  if line and line:find("%S") then
    host.remember(line)
  end
  return line
end

local function no_completions()
  return 0, {}
end

-- Off a terminal, the status tells of any turn that failed, and Ctrl-C ends the input.
local function converse(chat)
  local on_terminal = core.is_terminal(0)
  if on_terminal then
    host.start_editor(require("tshell.shell.places").state_file("chat_history"), no_completions)
  end
  local status = 0
  while on_terminal or status ~= 130 do
    local outcome, message = host.guard(read_message, on_terminal)
    if outcome == "interrupted" then
      status = 130
    elseif outcome ~= "ok" or not message then
      break
    elseif message:find("^%s*/reset%s*$") then
      status = math.max(status, attempt("tshell: ", chat.reset, chat))
    elseif message:find("%S") then
      status = math.max(status, answer(chat, message))
    end
  end
  return on_terminal and 0 or status
end

return options.command(HELP, KINDS, function(parsed)
  if #parsed ~= 1 then
    options.refuse("chat takes one model: hf://OWNER/NAME, a folder or a GGUF file")
  end
  local prompt = options.single(parsed, "-p")
  local chosen = chat_options(parsed)
  local chat = ts.chat(ts.open(parsed[1], { variant = options.single(parsed, "--variant") }), chosen)
  if prompt == "-" then
    prompt = io.read("a"):gsub("^\239\187\191", ""):gsub("\r?\n$", "")
  end
  if prompt then
    return answer(chat, prompt)
  end
  return converse(chat)
end)
