-- Entries, as the prompt, notebooks and the kernel run them; and `ts.shell`, which acts on them.
local commands = require("tshell.shell.commands")
local evaluator = require("tshell.shell.evaluator")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = { finished = false }

local succeeded, count, last_entry = {}, 0, ""

local function keep_and_show(code, ...)
  if select("#", ...) > 0 then
    _G._ = ...
  end
  local may_surprise = select("#", ...) == 1 and (not ... or type((...)) == "function")
  local hint = may_surprise and require("tshell.shell.hints").for_result(code, ...)
  if not code:find(";%s*$") then
    evaluator.show(...)
  end
  if hint and hint ~= "" then
    io.stdout:flush()
    io.stderr:write(hint:sub(2), "\n")
  end
end

--- Runs Lua, shows its value, and keeps that in `_`.
---@param code string
---@param chunk? string its name, as `load` takes it
---@param line? integer where it starts there
function M.run(code, chunk, line)
  count = count + 1
  keep_and_show(code, evaluator.run(code, chunk or ("=in[%d]"):format(count), line))
end

-- What was pasted may have commands among its Lua. Each piece has its `text`, and the `line` where that starts.
local function pieces_of(entry)
  local pieces, code, start, number = {}, "", 1, 0
  local function end_code()
    pieces[#pieces + 1] = code:find("%S") and { text = code:match("^(.*%S)"), line = start } or nil
    code, start = "", number + 1
  end
  for line in entry:gmatch("[^\n]*") do
    number = number + 1
    local may_go_on = line:find("^%s") and code:find("%S")
    if commands.is_command(line) and not may_go_on and not evaluator.is_unfinished(code) then
      end_code()
      pieces[#pieces + 1] = { text = line, line = number, is_command = true }
    else
      code = code .. line .. "\n"
    end
  end
  end_code()
  return pieces
end

--- The same for what a user has typed, which may hold commands. What succeeds is kept for `.save`.
---@param entry string
---@param chunk? string
function M.enter(entry, chunk)
  for _, piece in ipairs(pieces_of(entry)) do
    local code = piece.is_command and commands.as_lua(piece.text) or piece.text
    local is_work = not (code:find("^ts%.shell%.") or code:find("^help%("))
    last_entry = is_work and piece.text or last_entry
    M.run(("\n"):rep(piece.line - 1) .. code, chunk)
    if is_work or code:find("^ts%.shell%.cd%(") then
      table.insert(succeeded, code)
    end
  end
end

local function print_rows(rows)
  for _, line in ipairs(text.columns(rows, "")) do
    print(text.shorten(line, require("tshell.core").terminal_width()))
  end
end

local shell = {}

function shell.open(path)
  require("tshell.shell.files").open(path, true)
end

function shell.cd(path)
  require("tshell.base.working_folder").change(require("tshell.dataset.source").expand(path or "~"))
  print(text.printable(require("tshell.core").real_path(".") or path))
end

function shell.vars()
  local variables, rows = evaluator.variables(), {}
  for name in pairs(variables) do
    if name == "_" or name == "files" or require("tshell.shell.members").is_built_in(name) then
      variables[name] = nil
    end
  end
  for i, name in ipairs(text.sorted_keys(variables)) do
    rows[i] = { tostring(name), require("tshell.show.value").brief(variables[name]) }
  end
  print_rows(rows)
end

function shell.time(code)
  local start = ts.now()
  local results = table.pack(evaluator.run(code, "=.time"))
  io.stdout:flush()
  io.stderr:write(("%.3f ms\n"):format(1000 * (ts.now() - start)))
  succeeded[#succeeded + 1] = code
  return table.unpack(results, 1, results.n)
end

local function edited(path)
  local editor = (os.getenv("VISUAL") or "") ~= "" and os.getenv("VISUAL")
    or (os.getenv("EDITOR") or "") ~= "" and os.getenv("EDITOR")
    or "vi"
  io.stdout:flush()
  if not os.execute(("%s '%s'"):format(editor, (path:gsub("^%-", "./-"):gsub("'", "'\\''")))) then
    text.fail("%s failed, so nothing is run", editor)
  end
  local file <close> = io.open(path)
  return file and file:read("a") or ""
end

function shell.edit(path)
  path = path and require("tshell.dataset.source").expand(path)
  local own = not path and os.tmpname()
  local _ <close> = own
    and setmetatable({}, {
      __close = function()
        os.remove(own .. ".lua")
        os.remove(own)
      end,
    })
  if own then
    os.rename(own, own .. ".lua") -- so that only the user can read it
    require("tshell.dataset.output").put(own .. ".lua", last_entry .. "\n")
  end
  local code = edited(path or own .. ".lua"):gsub("%s+$", "")
  if own and M.remember then
    M.remember(code)
  end
  M.enter(code)
end

-- The files that were opened become parameters.
function shell.save(path)
  local parameters, opening, cells = {}, {}, {}
  for i, file in ipairs(require("tshell.shell.files").opened) do
    local shown = require("tshell.base.url").printable(file.path)
    if shown ~= file.path then
      local message = "%s is saved without its password and query: give the whole URL with -p %s_path=URL"
      require("tshell.core").notice(message:format(shown, file.name))
    end
    parameters[i] = ("local %s_path = %q"):format(file.name, shown)
    opening[i] = ("%s = ts.open(%s_path)\nfiles[%d] = %s"):format(file.name, file.name, file.place, file.name)
  end
  if parameters[1] then
    cells[1] = { kind = "code", is_parameters = true, source = table.concat(parameters, "\n") }
    cells[2] = { kind = "code", source = table.concat(opening, "\n") }
  end
  for _, code in ipairs(succeeded) do
    local shown = require("tshell.base.url").printable_within(code)
    if shown ~= code then
      require("tshell.core").notice(("cell %d is saved without the password and query of its URL"):format(#cells + 1))
    end
    cells[#cells + 1] = { kind = "code", source = shown }
  end
  path = require("tshell.dataset.source").expand(path)
  require("tshell.shell.notebook.files").write(path, { path = path, cells = cells })
  print(("wrote %s to %s"):format(text.count(#cells, "cell"), path))
end

function shell.help()
  print_rows(commands.rows())
end

function shell.quit()
  M.finished = true
end

ts.shell = shell

return M
