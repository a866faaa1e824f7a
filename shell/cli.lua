-- The command line. Gives a function from its words to the exit status.
local attempt = require("tshell.shell.attempt")
local core = require("tshell.core")
local evaluator = require("tshell.shell.evaluator")
local host = require("tshell.shell.host")
local options = require("tshell.shell.options")
local ts = require("tshell")

require("tshell.base.registry").register({ ["the user's code"] = "tshell.shell.sources" })

local HELP = [[
tshell is a shell for tensors and models.

  tshell [FILE...]             the prompt; each file is opened as a global named after it
  tshell SCRIPT.lua [ARG...]   run a script; - is standard input
  tshell -e CODE [FILE...]     run CODE, and print the values of an expression
  tshell tour                  a short tour, on an example model and dataset
  tshell info FILE... [--json] what is in a dataset or a model
  tshell diff A B              how two datasets, or two models, differ
  tshell run MODEL|FOLDER...   run and check ONNX models; see tshell run --help
  tshell chat MODEL            talk with a pretrained model; see tshell chat --help
  tshell simplify MODEL -o OUT the same model with fewer nodes
  tshell quantize MODEL -o OUT the model in integers; see tshell quantize --help
  tshell notebook FILE         run a notebook; see tshell notebook --help
  tshell kernel --install      register the Jupyter kernel
  tshell gpu                   the cards, who holds them, and who waits

  -i             stay at the prompt after a script or -e
  -q             no greeting
  --threads N    threads for kernels; by default, the cores that the process may use
  --device D     cpu or cuda[:N], for new tensors and models
  --log LEVEL    debug, info, warning, error or critical, for loggers; the last two hide notices
  --no-rc        do not run ~/.config/tshell/init.lua before the prompt
  --version, --help

Exit status: 0 success, 1 error, 2 wrong usage, 130 interrupted.]]

local MODULES =
  "cairo codecs cuda dnnl fftw hdf5 http image jupyter lapack markdown mpi"
  .. " oniguruma openmp sha sound soxr unicode webp xz zip"

local KINDS = {
  ["-e"] = "value",
  ["-i"] = "flag",
  ["-q"] = "flag",
  ["--no-rc"] = "flag",
  ["--version"] = "flag",
  ["--evaluator"] = "flag",
  ["--help"] = "flag",
  ["-h"] = "flag",
}

local SUBCOMMANDS = {
  chat = "tshell.shell.chat",
  diff = "tshell.shell.diff",
  gpu = "tshell.shell.gpu",
  info = "tshell.shell.info",
  kernel = "tshell.shell.notebook.kernel",
  notebook = "tshell.shell.notebook.run",
  quantize = "tshell.shell.quantize",
  run = "tshell.shell.run",
  simplify = "tshell.shell.simplify",
  tour = "tshell.shell.tour",
}

-- A pipe is taken for a script, since no dataset or model can be read from one.
local function is_script(path)
  if path == "-" or path:lower():find("%.lua$") or core.file_kind(path) == "pipe" then
    return true
  end
  local file <close> = core.file_kind(path) == "file" and io.open(path, "rb") or nil
  return file and core.without_mark(file:read(5) or ""):find("^#!")
end

local function ends_options(word, parsed)
  return #parsed == 0 and (SUBCOMMANDS[word] and #parsed["-e"] == 0 or is_script(word))
end

local function run_script(words, at)
  _G.arg = table.move(words, 0, #words, -at, {})
  evaluator.load_file(words[at] ~= "-" and words[at] or nil)(table.unpack(words, at + 1))
end

local function open_files(paths, at_prompt)
  _G.files = {}
  if #paths > 0 then
    require("tshell.shell.files").open_all(paths, at_prompt)
  end
end

local function run_batch(parsed, words, script)
  open_files(parsed, false)
  for _, code in ipairs(parsed["-e"]) do
    evaluator.show(evaluator.run(code, "=-e"))
  end
  if script then
    run_script(words, script)
  end
end

local function version()
  local lists = { [true] = {}, [false] = {} }
  for name in MODULES:gmatch("%S+") do
    table.insert(lists[core.has_module(name)], name)
  end
  local missing = lists[false][1] and "\nleft out: " .. table.concat(lists[false], " ") or ""
  return ("tshell %s\nmodules: %s%s"):format(
    ts.version,
    lists[true][1] and table.concat(lists[true], " ") or "none",
    missing
  )
end

-- The command whose help a mistake in the words points to.
local command = "tshell"

-- Gives the exit status, or the options for the prompt.
local function dispatch(words)
  local parsed, stop = options.parse(words, 1, KINDS, ends_options)
  if parsed["--help"] or parsed["-h"] or parsed["--version"] then
    print(parsed["--version"] and version() or HELP)
    return 0
  elseif parsed["--evaluator"] then
    return require("tshell.shell.notebook.serve")()
  elseif stop and SUBCOMMANDS[words[stop]] then
    for _, flag in ipairs({ "-i", "-q" }) do
      if parsed[flag] then
        options.refuse("%s before '%s' is for the prompt, and has no effect", flag, words[stop])
      end
    end
    command = "tshell " .. words[stop]
    return require(SUBCOMMANDS[words[stop]])(words, stop + 1)
  end
  local session = { quiet = parsed["-q"], rc = not parsed["--no-rc"], paths = {} }
  if not stop and #parsed["-e"] == 0 then
    session.paths, _G.files = parsed, {}
    return session
  elseif not parsed["-i"] then
    run_batch(parsed, words, stop)
    return 0
  end
  attempt("tshell: ", run_batch, parsed, words, stop)
  return session
end

return function(words)
  require("tshell.shell.globals")()
  local outcome, result = host.guard(dispatch, words)
  if outcome == "error" and options.is_usage(result.error) then
    io.stderr:write("tshell: ", result.error.message, "; see ", command, " --help\n")
    return 2
  elseif outcome ~= "ok" then
    return require("tshell.shell.errors").report("tshell: ", outcome, result)
  end
  return type(result) == "table" and require("tshell.shell.prompt")(result) or result
end
