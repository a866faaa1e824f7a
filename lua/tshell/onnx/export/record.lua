-- One call of a function, written down as steps between values.
--
-- A value never changes. It has an `id`, a `dtype`, a `shape`, and the `step` that made it, if any. It `depends` on
-- the arguments or not, and it `is_ragged` if its shape depends on their elements. It `is_learnt` if it is made from a
-- module's parameter, or from a model's weight, which is known by being read-only. A step has the `name`, the
-- `settings`, the `inputs` and the `results` of an operation of tensor/core/operation.h.
--
-- Tensors do change, and share their elements. So each has a handle, which knows its present value, and for a view
-- its `parent` and the step that made it of that. A write to a view becomes a new value of its `root`, the tensor
-- that owns the elements: the positions of the root's elements are taken through the same steps as the view, and
-- the written values are scattered to them. Other views of that root are made again when they are next used.
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")

local M = {}

-- A constant up to this size is copied at first sight, so that the function may overwrite it.
local MOST_COPIED = 4096

local ALIASED = "the results would differ, since it writes to a tensor that shares its elements with another"

local RAGGED_OPERATORS = { NonZero = true, NonMaxSuppression = true, Unique = true, Compress = true, Loop = true }

-- The recording whose function is running.
local current

-- By the identity of a meta tensor, the weight that it stands in for. The tensor keeps its entry alive.
local stand_ins = setmetatable({}, { __mode = "v" })
local owners = setmetatable({}, { __mode = "k" })

local Recording = {}
Recording.__index = Recording

function Recording:value(like, step)
  local value = { id = #self.values + 1, dtype = like.dtype, shape = like.shape, step = step }
  if core.is_tensor(like) then
    value.shape = like.shape:totable()
    if like.device ~= "meta" then
      value.tensor = like
      value.version = select(3, core.identity(like))
      self.cost = self.cost + like.size
    end
  end
  table.insert(self.values, value)
  return value
end

-- `likes` are tensors, or tables with a dtype and a shape.
function Recording:step(name, inputs, settings, likes)
  local step = { name = name, inputs = inputs, settings = settings, results = {}, scope = self.scope }
  local depends, is_ragged, is_frozen, is_learnt = false, false, false, false
  for _, input in ipairs(inputs) do
    depends = depends or input and input.depends
    is_ragged = is_ragged or input and input.is_ragged
    is_frozen = is_frozen or input and input.is_frozen
    is_learnt = is_learnt or input and input.is_learnt
  end
  for i, like in ipairs(likes) do
    local value = like and self:value(like, step)
    if value then
      value.depends = depends
      value.is_ragged = is_ragged
      value.is_frozen = is_frozen
      value.is_learnt = is_learnt
    end
    step.results[i] = value
  end
  table.insert(self.steps, step)
  return table.unpack(step.results)
end

-- The handle holds the tensor, so that no other can get its identity.
function Recording:add_root(x, value)
  local key, storage = core.identity(x)
  local handle = { tensor = core.share(x), value = value, writes = 0, storage = storage }
  handle.root = handle
  self.handles[key] = handle
  if self.roots[storage] then
    self.roots[storage].is_aliased = true
    handle.is_aliased = true
  end
  self.roots[storage] = handle
  return handle
end

-- A tensor that no operation has made is a constant: a literal, or something from outside the function.
function Recording:handle(x, is_overwritten)
  local key, storage = core.identity(x)
  if self.handles[key] then
    return self.handles[key]
  elseif self.written[storage] then
    error(ALIASED, 0)
  end
  local value, stand_in = self:value(core.share(x)), stand_ins[key]
  value.identity = key
  value.source = value.tensor
  value.name = self.weight_names[key]
  value.is_frozen = self.weight_names.frozen[key]
  value.is_learnt = self.weight_names.parameters[key] or stand_in ~= nil or core.is_frozen(x)
  if stand_in then
    value.name = stand_in.name
    value.tensor = stand_in.weight
    value.version = nil
  elseif is_overwritten then
    value.tensor = nil
  elseif value.tensor and x.size <= MOST_COPIED and not core.is_frozen(x) then
    value.tensor = core.copy(x)
    value.version = nil
  end
  return self:add_root(x, value)
end

function Recording:present_value(handle)
  if handle.writes ~= handle.root.writes then
    local inputs = { self:present_value(handle.parent) }
    handle.value = self:step(handle.made_by.name, inputs, handle.made_by.settings, { handle.tensor })
    handle.writes = handle.root.writes
  end
  return handle.value
end

local function positions_like(shape)
  return { dtype = "int64", shape = shape }
end

function Recording:positions(handle)
  local like = { positions_like(handle.value.shape) }
  if handle == handle.root then
    return self:step("positions", { handle.value }, {}, like)
  end
  return self:step(handle.made_by.name, { self:positions(handle.parent) }, handle.made_by.settings, like)
end

-- Gives a tensor a new value; or with `positions`, some elements of its root.
function Recording:write(handle, value, positions)
  local root = handle.root
  if root.is_aliased then
    error(ALIASED, 0)
  elseif positions or handle ~= root then
    value = self:step("scatter", { root.value, positions or self:positions(handle), value }, {}, { root.tensor })
    value.is_ragged = root.value.is_ragged
  end
  root.value = value
  root.writes = root.writes + 1
  self.written[root.storage] = true
end

-- The tensors in an index are the last inputs, and each item is told which.
local function number_tensors(index, first)
  for _, item in ipairs(index) do
    if item.tensor then
      item.input = first
      item.is_mask = item.tensor.dtype == "bool"
      item.rank = item.tensor.ndim
      first = first + 1
    end
    item.tensor = nil
  end
  return index
end

local function copy_index(index)
  local copy = {}
  for i, item in ipairs(index) do
    copy[i] = { kind = item.kind, start = item.start, stop = item.stop, step = item.step, tensor = item.tensor }
  end
  return copy
end

function Recording:assign(operation, target, inputs)
  local index, x, new = copy_index(operation.settings.index), operation.written, operation.inputs[2]
  local mask = #index == 1 and index[1].tensor
  if mask and mask.dtype == "bool" and mask.shape == x.shape and new.ndim == 0 then
    return self:write(target, self:step("where", { inputs[3], inputs[2], inputs[1] }, {}, { x }))
  end
  local operands = { self:positions(target), table.unpack(inputs, 3) }
  local picked = self:step("index", operands, { index = number_tensors(index, 2) }, { positions_like({}) })
  picked.is_ragged = true -- nothing here knows its shape
  self:write(target, inputs[2], picked)
end

-- What an elementwise operation would give if it had no `out`.
local function natural_result(operation)
  local operands, shape = {}, {}
  for i, x in ipairs(operation.inputs) do
    shape = core.broadcast_shapes(shape, x.shape)
    local may_be_literal = x.ndim == 0 and x.device == "cpu"
    operands[i] = may_be_literal and x or core.zeros({ 0 }, x.dtype, "cpu")
  end
  return { dtype = core.op(operation.name)(table.unpack(operands)).dtype, shape = shape:totable() }
end

function Recording:observe_write(operation, inputs, settings)
  local name, x = operation.name, operation.written
  local target = self:handle(x, true)
  if name == "assign" then
    return self:assign(operation, target, inputs)
  elseif name == "copy_into" or name == "cast" then
    return self:write(target, self:step("fit", inputs, {}, { x }))
  elseif not core.op(name) then
    return self:write(target, self:step(name, inputs, settings, { x }))
  end
  local natural = self:step(name, inputs, settings, { natural_result(operation) })
  self:write(target, self:step("fit", { natural }, {}, { x }))
end

local function makes_ragged(operation, inputs)
  if operation.name == "model" then
    for _, node in ipairs(graphs.all_nodes(operation.settings.model)) do
      if RAGGED_OPERATORS[node.op] then
        return true
      end
    end
  end
  for i, input in ipairs(operation.name == "index" and inputs or {}) do
    if i > 1 and input.dtype == "bool" and input.depends then
      return true
    end
  end
  return operation.name == "flatnonzero" and inputs[1].depends
end

local function has_known_shape(m, name)
  local shape = m:shape_of(name)
  for _, length in pairs(shape or { "?" }) do
    if length == "?" then
      return false
    end
  end
  return true
end

-- What an operation costs beyond making its results, in elements that could be made in that time.
local function work_of(operation, inputs)
  local name, first = operation.name, operation.inputs[1]
  if not first or first.device == "meta" then
    return 0
  elseif name == "attention" then
    return first.size * inputs[2].shape[#inputs[2].shape - 1] / 8
  elseif name == "matmul" or name == "conv" then
    local depth = name == "conv" and operation.inputs[2].size / inputs[2].shape[1] or inputs[1].shape[#inputs[1].shape]
    return operation.results[1].size * depth / 32
  elseif name ~= "model" then
    return 0
  end
  local bytes = 0
  for _, weight in pairs(graphs.get(operation.settings.model).weights) do
    bytes = bytes + weight.bytes
  end
  return first.size * bytes / 4096
end

function Recording:observe_results(operation, inputs, settings)
  self.cost = self.cost + work_of(operation, inputs)
  local source = operation.inputs[1] and self:handle(operation.inputs[1])
  local results = {}
  for i, y in ipairs(operation.results) do
    if y and source and core.identity(y) == core.identity(source.tensor) then
      return -- there was nothing to do
    end
    results[i] = y and core.share(y)
  end
  local values = { self:step(operation.name, inputs, settings, results) }
  local is_ragged = makes_ragged(operation, inputs)
  for i, y in ipairs(results) do
    if y and is_ragged and not (settings.model and has_known_shape(settings.model, settings.outputs[i])) then
      values[i].is_ragged = true
    end
    if y and source and select(2, core.identity(y)) == source.root.storage then
      local root = source.root
      local view = { tensor = y, value = values[i], root = root, writes = root.writes, parent = source }
      view.made_by = values[i].step
      self.handles[core.identity(y)] = view
    elseif y then
      self:add_root(y, values[i])
    end
  end
end

function Recording:is_called_by_user()
  local caller = debug.getinfo(self.thread, 1, "S")
  return caller and caller.what ~= "C" and not caller.source:find("^=tshell%.")
end

function Recording:observe(operation)
  local name = operation.name
  if name == "random" then
    error("it draws random numbers", 0)
  elseif name == "operator" then
    return
  elseif name == "read" then
    local handle = self.handles[core.identity(operation.inputs[1])]
    if handle and self:present_value(handle).depends then
      local reader = operation.settings.reader or "indexing or printing"
      error(("%s hands values to Lua, which the model could not do (a reduction can have keepdims)"):format(reader), 0)
    elseif handle and handle.value.dtype == "bool" then
      handle.value.is_tested = handle.value.is_tested or operation.settings.reader == "item" or self:is_called_by_user()
    end
    return
  end
  local inputs, settings = {}, operation.settings
  local overwritten = operation.written and select(2, core.identity(operation.written))
  for i, x in ipairs(operation.inputs) do
    inputs[i] = x and self:present_value(self:handle(x, select(2, core.identity(x)) == overwritten))
  end
  if name == "index" then
    settings = { index = number_tensors(copy_index(settings.index), 2) }
  elseif core.op(name) and name ~= "where" and (operation.written or operation.results[1].dtype == "bool") then
    settings = { operand_dtype = core.result_type(operation.inputs) }
  end
  if operation.written then
    self:observe_write(operation, inputs, settings)
  else
    self:observe_results(operation, inputs, settings)
  end
end

-- Lua has read the shape or the size of a tensor.
function Recording:measure(x)
  local handle = self.handles[core.identity(x)]
  if not handle then
    return
  elseif handle.value.is_ragged then
    error("it reads the size of a tensor whose length depends on the values", 0)
  end
  handle.value.is_measured = true
  handle.value.is_measured_by_user = handle.value.is_measured_by_user or self:is_called_by_user()
end

-- A problem is raised where it arises, and again at the end in case the function has caught it.
function Recording:guarded(method)
  return function(argument)
    local done, problem = pcall(method, self, argument)
    if not done then
      self.problem = self.problem or "the function cannot be a model: " .. tostring(problem)
      error(self.problem, 0)
    end
  end
end

function Recording:call(f, tensors)
  local _ <close> = core.trace(self:guarded(self.observe), self:guarded(self.measure))
  return pcall(f, tensors)
end

--- Calls `f` with a list of copies of the tensors; it gives a list of tensors. The recording has its `values`, its
--- `steps`, those of the values that are its `inputs` and `outputs`, and the `results`. If `f` fails, this gives
--- nil and the error.
---@param f function
---@param tensors Tensor[]
---@param weight_names table by identity
---@return table?
---@return any
function M.call(f, tensors, weight_names)
  local self = { values = {}, steps = {}, handles = {}, roots = {}, written = {}, inputs = {}, outputs = {} }
  self.weight_names = weight_names
  self.thread = coroutine.running()
  self.cost = 0
  self.scope = ""
  setmetatable(self, Recording)
  local copies = {}
  for i, x in ipairs(tensors) do
    copies[i] = core.copy(x)
    self.inputs[i] = self:add_root(copies[i], self:value(copies[i])).value
    self.inputs[i].depends = true
  end
  local outer = current
  current = self
  local done, results = self:call(f, copies)
  current = outer
  if self.problem then
    core.fail(self.problem)
  elseif not done then
    return nil, results
  end
  local note_output = self:guarded(function(_, y)
    table.insert(self.outputs, self:present_value(self:handle(y)))
  end)
  for _, y in ipairs(results) do
    note_output(y)
  end
  self.results = results
  self.handles = nil
  self.roots = nil
  return self
end

--- A meta tensor that stands for a weight, which is then never read or copied, if it is read-only.
---@param name string
---@param weight Tensor
---@return Tensor
function M.stand_in(name, weight)
  local _ <close> = core.untraced()
  local meta = core.zeros(weight.shape, weight.dtype, "meta")
  owners[meta] = { name = name, weight = weight, tensor = core.share(meta) }
  stand_ins[core.identity(meta)] = owners[meta]
  return meta
end

--- Whether the function of a recording is running.
---@return boolean
function M.is_open()
  return current ~= nil
end

--- The settings of the step that was recorded last, which may be added to.
---@return table
function M.last_settings()
  return current.steps[#current.steps].settings
end

--- Until the result is closed, the names of nodes start with this one.
---@param name string
---@return table?
function M.scope(name)
  local recording = current
  if not recording then
    return nil
  end
  local outer = recording.scope
  recording.scope = outer .. name .. "/"
  local function leave()
    recording.scope = outer
  end
  return setmetatable({}, { __close = leave })
end

return M
