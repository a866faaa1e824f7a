-- ts.fit: the usual loop of training.
--
-- All that a run needs to go on is in one table: the `net`, the `optimiser`, the `seed`, how many `steps` are done, the
-- sums of the present epoch, and the `history`. Each epoch's order and each step's random numbers follow from the seed
-- and their own number. So a run that resumes from a checkpoint gives, bit for bit, what an unbroken one would.
local checkpoint = require("tshell.train.checkpoint")
local clipping = require("tshell.train.clipping")
local core = require("tshell.core")
local dist = require("tshell.jobs.dist")
local histories = require("tshell.train.history")
local kinds = require("tshell.base.kinds")
local objective_of = require("tshell.train.objective")
local parts_of = require("tshell.train.parts")
local samples = require("tshell.train.samples")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")
local fail = text.fail

---@class ts
local M = {}

local OPTIONS = {
  "inputs", "targets", "loss", "epochs", "batch", "optimizer", "lr", "clip", "shuffle", "seed", "validation", "metrics",
  "output", "transform", "micro_batch", "checkpoint", "checkpoint_every", "resume", "progress", "on_step", "on_epoch",
  "drop_last",
}

local CHECKPOINT_SECONDS, TERMINAL_SECONDS = 30, 0.2

-- What sets the uses of a run's seed apart.
local FOR_ORDER, FOR_STEP, FOR_VALIDATION = 1, 2, 3

local function is_count(value)
  return math.type(value) == "integer" and value > 0
end

local function is_positive(value)
  return type(value) == "number" and value > 0
end

local function is_of_type(name)
  return function(value)
    return type(value) == name or math.type(value) == name
  end
end

local KINDS = {
  { "epochs batch micro_batch checkpoint_every", is_count, "a positive integer" },
  { "loss transform on_step on_epoch", kinds.is_callable, "a function" },
  { "shuffle drop_last resume progress", is_of_type("boolean"), "true or false" },
  { "checkpoint output", is_of_type("string"), "a string" },
  { "seed", is_of_type("integer"), "an integer" },
  { "clip", is_positive, "a positive number" },
  { "metrics", kinds.is_plain, "a table of name = function" },
}

local function check(net, options)
  if not tree.is_module(net) then
    fail("the first argument must be a module or a model, not %s", core.type_phrase(net))
  end
  options = text.check_options(options, OPTIONS)
  for _, kind in ipairs(KINDS) do
    for name in kind[1]:gmatch("%S+") do
      if options[name] ~= nil and not kind[2](options[name]) then
        fail("%s must be %s, not %s", name, kind[3], core.type_phrase(options[name]))
      end
    end
  end
  if not options.loss then
    fail("it needs a loss, such as loss = ts.cross_entropy")
  elseif options.optimizer and kinds.class_name(options.optimizer) ~= "optimiser" then
    fail("optimizer must be one such as ts.optim.Adam{lr = 0.001}, not %s", core.type_phrase(options.optimizer))
  elseif options.optimizer and options.lr then
    fail("lr has no effect with an optimizer: give it to that")
  elseif not options.checkpoint and (options.resume ~= nil or options.checkpoint_every) then
    fail("resume and checkpoint_every have no effect without checkpoint, the name of a file")
  elseif options.metrics and not options.validation then
    fail("metrics are taken on the validation data, so they have no effect without it")
  end
  return options
end

local function split(all, validation)
  if type(validation) == "number" then
    local held = math.floor(all.count * math.min(math.max(validation, 0), 1) + 0.5)
    if held == 0 or held == all.count then
      fail("validation = %s leaves none of the %d samples for one of the two parts", validation, all.count)
    end
    return all:part(0, all.count - held), all:part(all.count - held, held)
  elseif validation == nil then
    return all
  elseif not kinds.is_plain(validation) then
    fail("validation must be a share of the samples, or {inputs = ..., targets = ...}")
  end
  text.check_options(validation, { "inputs", "targets" })
  return all, samples.new(validation.inputs, validation.targets)
end

local function measures_of(options)
  local measures = { val_loss = options.loss }
  local targets = options.targets
  if not options.metrics and options.loss == ts.cross_entropy and tostring(targets and targets.dtype):find("int") then
    measures.val_accuracy = ts.accuracy
  end
  for name, measure in pairs(options.metrics or {}) do
    if type(name) ~= "string" or name == "loss" or not kinds.is_callable(measure) then
      fail("metrics must be a table of name = function, in which no name is 'loss'")
    end
    measures["val_" .. name] = measure
  end
  return measures
end

-- Some rows from all over the data, so that a checkpoint is not taken up with other data of the same size.
local function fingerprint(data)
  local _ <close> = core.on_host()
  local blocks, sums = {}, {}
  for i = 0, 7 do
    table.insert(blocks, { (data.count - 1) * i // 7, 1 })
  end
  samples.map(data:read(blocks), function(x)
    local values = core.flatten(core.tensor(x, "float64", "cpu"))
    local sum = core.totable(core.reduce.nansum(values * ts.arange(1, values.size + 1, { dtype = "float64" })))
    table.insert(sums, ("%s %.6g"):format(x.shape, sum))
  end)
  return table.concat(sums, "; ")
end

-- As they were before any training, which turns some nodes into weights.
local function operators_of(net)
  local names = {}
  local nodes = kinds.class_name(net) == "model" and require("tshell.onnx.parameters").as_opened(net).nodes
  for i, node in ipairs(nodes or {}) do
    names[i] = node.op
  end
  return require("tshell.jobs.digest").of_texts(names)
end

local function identity_of(run, options)
  return {
    batch = run.batch,
    samples = run.data.count,
    drop_last = options.drop_last == true,
    shuffle = options.shuffle ~= false,
    seed = tostring(options.seed or "none"),
    optimizer = run.optimiser.kind,
    measures = table.concat(histories.names(run.history), ", "),
    nodes = operators_of(run.net),
    data = fingerprint(run.data),
  }
end

local function new_run(net, options)
  local run = { net = net, options = options, steps = 0, loss_sum = 0.0, weight_sum = 0 }
  run.batch = options.batch or 32
  run.epochs = options.epochs or 1
  run.checkpoint = options.checkpoint
  run.optimiser = options.optimizer or ts.optim.Adam({ lr = options.lr })
  run.data, run.validation = split(samples.new(options.inputs, options.targets), options.validation)
  run.data.drops_last = options.drop_last
  run.steps_in_epoch = run.data:count_batches(run.data.count, run.batch)
  if run.steps_in_epoch == 0 then
    fail("with drop_last, %d samples do not fill a batch of %d", run.data.count, run.batch)
  end
  run.objective = objective_of(net, options)
  run.measures = run.validation and measures_of(options) or {}
  run.history = histories.new({ loss = {}, step_loss = {} })
  for name in pairs(run.measures) do
    run.history[name] = {}
  end
  run.seed = options.seed or core.totable(core.randint(0, math.maxinteger, {}, "int64", "cpu"))
  run.on_terminal = core.is_terminal(2)
  run.shows = dist.rank() == 0 and (options.progress or options.progress == nil and run.on_terminal)
  return run
end

-- Every rank starts from the weights and the seed of the first.
local function agree(run)
  if dist.size() > 1 then
    local weights = checkpoint.weights_of(run.net)
    for _, name in ipairs(text.sorted_keys(weights)) do
      weights[name]["..."] = dist.broadcast(weights[name]):to(weights[name].device)
    end
    run.seed = dist.broadcast(run.seed)
  end
end

local function take_up_checkpoint(run)
  run.identity = identity_of(run, run.options)
  require("tshell.dataset.save").require_savable(run.checkpoint, { engine = "safetensors" })
  if run.options.resume ~= false and core.file_kind(require("tshell.dataset.source").expand(run.checkpoint)) then
    checkpoint.restore(run)
    if dist.rank() == 0 then
      core.notice(text.printable(("going on from %s, after step %d"):format(run.checkpoint, run.steps)))
    end
  end
  dist.barrier()
end

local function save(run)
  if run.checkpoint and dist.rank() == 0 then
    checkpoint.save(run)
  end
  run.saved_at = core.now()
end

local function is_save_due(run)
  if run.options.checkpoint_every then
    return run.steps % run.options.checkpoint_every == 0
  end
  return core.now() - run.saved_at >= CHECKPOINT_SECONDS
end

local function show_step(run)
  if run.shows and run.on_terminal and core.now() - run.shown_at >= TERMINAL_SECONDS then
    run.shown_at = core.now()
    local line = "\r\27[Kepoch %d of %d: step %d of %d, loss %.4g"
    local step = (run.steps - 1) % run.steps_in_epoch + 1
    io.stderr:write(line:format(#run.history + 1, run.epochs, step, run.steps_in_epoch, run.loss_sum / run.weight_sum))
  end
end

local function show_epoch(run, seconds)
  local parts = {}
  for i, name in ipairs(histories.names(run.history)) do
    parts[i] = ("%s %.4g"):format(name, run.history[name][#run.history])
  end
  local line = ("epoch %d of %d in %.1f s: %s\n"):format(#run.history, run.epochs, seconds, table.concat(parts, ", "))
  io.stderr:write(run.on_terminal and "\r\27[K" or "", line)
end

-- If one rank's function says to stop, all do.
local function goes_on(callback, ...)
  if not callback then
    return true
  end
  local stops = callback(...) == false
  return dist.allreduce(stops and 1 or 0) == 0
end

-- The generator's state counts the numbers that it has given.
local function note_draws(run)
  if run.seeded and run.seeded ~= core.generator_state() then
    run.has_drawn = true
  end
end

local function seed_for(run, purpose)
  note_draws(run)
  core.seed(samples.seed_for(run.seed, purpose, run.steps, dist.rank()))
  run.seeded = core.generator_state()
end

-- Whether a net or a loss draws random numbers shows only when it runs, so this cannot be an error.
local function note_idle_seed(run)
  note_draws(run)
  if run.options.seed and run.options.shuffle == false and run.seeded and not run.has_drawn and dist.rank() == 0 then
    core.notice("seed had no effect, since nothing was shuffled or drawn: ts.seed sets the weights of new layers")
  end
end

local function step(run, columns, count)
  seed_for(run, FOR_STEP)
  local loss, gradients, weight = run.objective:gradients(columns, count)
  if loss ~= loss or math.abs(loss) == math.huge then
    local message = "the loss is %s at step %d, which was not taken: look for NaN in the data, or lower lr"
    fail(message, math.abs(loss), run.steps + 1)
  end
  if run.options.clip then
    clipping.limit_norm(parts_of.of(gradients), run.options.clip)
  end
  run.optimiser:step(run.net, gradients)
  for _, g in pairs(gradients) do
    core.free(g)
  end
  run.steps = run.steps + 1
  run.loss_sum = run.loss_sum + loss * weight
  run.weight_sum = run.weight_sum + weight
  table.insert(run.history.step_loss, loss)
  show_step(run)
  if is_save_due(run) then
    save(run)
  end
  return goes_on(run.options.on_step, run.steps, loss)
end

local function validate(run)
  seed_for(run, FOR_VALIDATION)
  run.net:eval()
  return run.objective:measure(run.validation, run.batch, run.measures)
end

local function run_epoch(run)
  local epoch, start = #run.history, core.now()
  local seed = run.options.shuffle ~= false and samples.seed_for(run.seed, FOR_ORDER, epoch) or nil
  run.net:train()
  local is_whole = run.data:each_batch(run.batch, seed, run.steps - epoch * run.steps_in_epoch, function(columns, count)
    return step(run, columns, count)
  end)
  if not is_whole and run.steps < (epoch + 1) * run.steps_in_epoch then
    save(run)
    return false
  end
  local means = run.validation and validate(run) or {}
  means.loss = run.loss_sum / run.weight_sum
  for name, mean in pairs(means) do
    table.insert(run.history[name], mean)
  end
  run.loss_sum = 0.0
  run.weight_sum = 0
  save(run)
  if run.shows then
    show_epoch(run, core.now() - start)
  end
  return goes_on(run.options.on_epoch, epoch + 1, run.history) and is_whole
end

local Scope = {}

function Scope:__close()
  core.generator_state(self.generator)
  for own, was_training in pairs(self.modes) do
    own.is_training = was_training
  end
end

-- The caller's random numbers, and the modes of the modules, are put back.
local function scope_of(net)
  local scope = { generator = core.generator_state(), modes = {} }
  for _, node in ipairs(tree.nodes(net)) do
    scope.modes[node.own] = node.own.is_training == true
  end
  return setmetatable(scope, Scope)
end

--- Trains a module or a model in place, and gives the history of the loss. It takes shuffled batches from tensors, or
--- from variables, which may be larger than memory. With a file's name as `checkpoint`, a run that was stopped goes on
--- from where it was. docs/training.md explains the options.
---@param net any
---@param options table `inputs`, `targets`, `loss`, `epochs`, `batch`, `optimizer`, `validation`, `metrics`;
---  `lr`, `clip`, `shuffle`, `seed`, `drop_last`, `micro_batch`, `output`, `transform`;
---  `checkpoint`, `checkpoint_every`, `resume`; `progress`, `on_step`, `on_epoch`
---@return table
---@usage #ts.fit(ts.nn.Linear(1, 1), {inputs = {{1.0}}, targets = {{2.0}}, loss = ts.mse_loss, epochs = 3}).loss --> 3
function M.fit(net, options)
  local run = new_run(net, check(net, options))
  local _ <close> = scope_of(net)
  local _ <close> = run.checkpoint and dist.rank() == 0 and checkpoint.take_turn(run.checkpoint)
  run.start = run.checkpoint and require("tshell.train.start").of(net, checkpoint.weights_of(net))
  agree(run)
  if run.checkpoint then
    take_up_checkpoint(run)
  end
  run.saved_at = core.now()
  run.shown_at = run.saved_at
  local is_going = true
  while is_going and #run.history < run.epochs do
    is_going = run_epoch(run)
  end
  note_idle_seed(run)
  return run.history
end

return M
