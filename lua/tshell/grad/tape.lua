-- A tape: the operations that a function does with its argument, in order, each with the way back.
--
-- The tape is a tracer (see tensor/core/operation.h). A tensor is *tracked* if it depends on the argument, and then
-- `step_of` has the step that made it. An operation with a tracked input gets a step, from its rule: see step.lua.
--
-- Writes make this harder, because a write through one view changes every other view of that memory. So the tape also
-- keeps a `memory` for each storage that holds tracked values: a `step` for the newest contents, where those lie, and
-- how many `writes` there have been. A tensor whose step is older than the last write is looked up there instead.
--
-- Nothing may become a zero in silence. Reading a tracked value into Lua raises at once. An operation without a rule
-- gets a step with a `refusal`, which is raised if a gradient reaches it.
local Step = require("tshell.grad.step")
local core = require("tshell.core")
local layers = require("tshell.grad.rules.layers")
local layout = require("tshell.grad.layout")
local operators = require("tshell.grad.operators")
local rules = require("tshell.grad.rules")

local Tape = {}
Tape.__index = Tape

-- The tapes that are recording now, the innermost last.
local M = { open = {} }

---@return table
function M.new()
  local tape = { steps = {}, step_of = {}, memories = {}, kept_storages = {}, changed_at = {} }
  return setmetatable(tape, Tape)
end

-- " at FILE:LINE", of the user's code.
function Tape:where()
  for level = 0, math.huge do
    local frame = debug.getinfo(self.thread, level, "Sl")
    if not frame then
      return ""
    elseif frame.currentline > 0 and not frame.source:find("^=tshell%.") then
      return (" at %s:%d"):format(frame.short_src, frame.currentline)
    end
  end
end

--- A new last step.
---@param name string
---@param parents table
---@param form? table
---@param backward? function
---@return table
function Tape:add(name, parents, form, backward)
  -- The fields that it will get are named, so that the table is made once at its full size.
  local step = { tape = self, name = name, parents = parents, form = form, backward = backward, writes = nil,
    result = nil, settings = nil, kept = nil, gradient = nil }
  self.steps[#self.steps + 1] = step
  return setmetatable(step, Step)
end

function Tape:refuse(step, reason)
  step.refusal = ("%s%s has no derivative%s"):format(step.name, self:where(), reason and ": " .. reason or "")
end

--- Makes `step` the one that made `x`.
---@param x Tensor
---@param step table
function Tape:track(x, step)
  local id, storage = core.identity(x)
  local memory = self.memories[storage]
  if not memory then
    memory = { step = step, form = step.form, place = core.storage_place(x), writes = 0 }
    self.memories[storage] = memory
  end
  step.writes = memory.writes
  self.step_of[id] = step
end

--- Makes a constant of a tensor that has its storage to itself.
---@param x Tensor
function Tape:forget(x)
  local id, storage = core.identity(x)
  self.step_of[id] = nil
  self.memories[storage] = nil
end

--- Tracks `x` as the argument, or as a part of it, and gives its step. That is on no list: it only gathers a gradient.
---@param x Tensor
---@param has_views boolean whether views of it that were made earlier count as it
---@return table
function Tape:add_argument(x, has_views)
  local device = x.device -- in a GPU function, asking brings it to the card
  local form, place = layout.of(x), core.storage_place(x)
  local id, storage = core.identity(x)
  local step = { form = form, place = place, device = device, writes = 0, gradient = nil, taken = nil }
  local memory = self.memories[storage]
  if not memory then
    self.memories[storage] = { arguments = { has_views and step or nil }, writes = 0 }
  elseif has_views then
    table.insert(memory.arguments, step)
  end
  self.step_of[id] = step
  return step
end

-- The step for a view of memory whose contents the `sources` made. Each has a `step`, a `form` and a `place`.
function Tape:view_of(sources, form, place)
  local region, parents, regions = layout.region(form, place), {}, {}
  for _, source in ipairs(sources) do
    if source.form == form and source.place == place and #sources == 1 then
      return source.step
    end
    local other = layout.region(source.form, source.place)
    if source.form.dtype ~= form.dtype or other.first <= region.last and region.first <= other.last then
      table.insert(parents, source.step)
      table.insert(regions, other)
    end
  end
  if #parents == 0 then
    return false
  end
  local step = self:add("a view", parents, form, function(g)
    local gradients = {}
    for i, other in ipairs(regions) do
      gradients[i] = layout.transfer(g, region, other)
    end
    return table.unpack(gradients)
  end)
  if sources[1].form.dtype ~= form.dtype then
    self:refuse(step, "it has another dtype than the memory that was written")
  end
  return step
end

local function as_sources(arguments, dtype)
  local sources = {}
  for _, step in ipairs(arguments) do
    if step.form.dtype == dtype then
      table.insert(sources, { step = step, form = step.form, place = step.place })
    end
  end
  return sources
end

--- The step that made the present values of `x`, or false.
---@param x Tensor
---@return table|false
function Tape:find(x)
  local id, storage = core.identity(x)
  local step, memory = self.step_of[id], self.memories[storage]
  if not memory or step and step.writes == memory.writes then
    return step or false
  end
  local form, place = layout.of(x), core.storage_place(x)
  if memory.arguments and step == nil then
    step = self:view_of(as_sources(memory.arguments, form.dtype), form, place)
  elseif memory.writes > 0 and memory.step then
    step = self:view_of({ memory }, form, place)
  else
    return false
  end
  if step then
    step.writes = memory.writes
  end
  self.step_of[id] = step
  return step
end

-- Also for the views that are looked up in its memory.
function Tape:replace_step(x, step)
  local memory, before = self.memories[select(2, core.identity(x))], self.step_of[core.identity(x)]
  if memory and memory.step == before then
    memory.step = step
  end
  self:track(x, step)
end

--- Tracks several results of one step. Its `backward` gets a table of their gradients, by place.
---@param hub table
---@param results table tensors, or false
function Tape:track_all(hub, results)
  for place, y in ipairs(results) do
    local form = y and layout.of(y)
    if form and form.is_continuous then
      local step = self:add(hub.name, {}, form)
      step.hub = hub
      step.place_in_hub = place
      self:replace_step(y, step)
    end
  end
end

function Tape:apply_rule(operation, parents, result, form)
  local step = self:add(operation.name, parents, form)
  local rule, reason = rules.of[operation.name], nil
  if rule then
    step.result = result
    step.settings = operation.settings
    step.backward, reason = rule(step, table.unpack(operation.inputs))
  end
  if not step.backward then
    self:refuse(step, reason)
  end
  return step
end

-- The step for all of a storage, of which `written` has replaced one part. Either may be false.
function Tape:overwrite(memory, written, region, whole_form, whole_place)
  local before = memory.step and self:view_of({ memory }, whole_form, whole_place)
  if not before and not written then
    return false
  end
  return self:add("a write", { before or false, written }, whole_form, function(g)
    local positions = layout.positions(region, 0, g.device)
    local rest = before and core.put_along_axis(core.copy(g), positions, 0, 0)
    return rest, written and core.reshape(core.take(g, positions, 0), region.shape)
  end)
end

function Tape:note_contents(target, written)
  local id, storage = core.identity(target)
  local form, place = layout.of(target), core.storage_place(target)
  local memory = self.memories[storage] or { writes = 0 }
  if memory.form == form and memory.place == place or form.size == layout.room(place) then
    memory.step = written
  else
    local region = layout.region(form, place)
    form, place = layout.whole(form, region.room)
    memory.step = self:overwrite(memory, written, region, form, place)
  end
  memory.form = form
  memory.place = place
  memory.writes = memory.writes + 1
  for _, step in ipairs({ written, memory.step }) do
    if step then
      step.writes = memory.writes
    end
  end
  self.memories[storage] = memory
  self.step_of[id] = written
end

function Tape:observe_write(operation, parents, is_tracked)
  local target = operation.written
  local _, storage = core.identity(target)
  if self.kept_storages[storage] then
    self.changed_at[storage] = self.changed_at[storage] or self:where()
  end
  local memory, form = self.memories[storage], layout.of(target)
  if memory and memory.arguments then
    error("the argument that is being differentiated was changed in place: change a copy of it", 0)
  elseif form.size == 0 or not memory and not (is_tracked and form.is_continuous) then
    return nil
  end
  if operation.name == "unknown" then -- which may add to what is there
    table.insert(parents, self:find(target))
    is_tracked = is_tracked or parents[#parents]
  end
  local step = is_tracked and self:apply_rule(operation, parents, operation.results[1], form)
  self:note_contents(target, step)
  return step
end

-- An ONNX operator has just run. If it is made of tensor operations, those are on the tape already.
function Tape:observe_operator(operation, parents)
  local op, y = operation.settings.op, operation.results[1]
  local has_lost_track = y and layout.of(y).is_continuous and not self:find(y)
  if operators.rounds(op) then
    error("rounding to integers has no derivative: differentiate the model as it was before it was quantised", 0)
  end
  local reason = operators.obstacle(op, parents, has_lost_track)
  if reason then
    local hub = self:add(("node '%s' (%s)"):format(operation.settings.node, op), parents)
    self:refuse(hub, reason)
    self:track_all(hub, operation.results)
  end
end

local function refuse_read(reader)
  local message = "%s takes a value that is being differentiated out of tensors, so its gradient would be lost: "
    .. "keep it a tensor, or pass it through ts.stop_gradient first"
  error(message:format(reader and "it" or "this"), 0)
end

function Tape:record_operation(operation, parents)
  local name, results = operation.name, operation.results
  if name == "read" then
    refuse_read(operation.settings.reader)
  elseif name == "operator" then
    return self:observe_operator(operation, parents)
  elseif #results > 1 then
    local hub = self:apply_rule(operation, parents, results)
    self:track_all(hub, results)
    return hub
  end
  local y = results[1]
  local form = layout.of(y)
  if form.is_continuous then
    local step = self:apply_rule(operation, parents, y, form)
    self:track(y, step)
    return step
  elseif name == "reinterpret" or form.kind == "string" then
    refuse_read(name)
  end
end

-- The collector would free these handles too, but by then they would have held much memory for nothing.
local function release(tensors, kept)
  for _, x in ipairs(tensors) do
    if x and not (kept and kept[x]) then
      core.free(x)
    end
  end
end

function Tape:observe(operation)
  local parents, is_tracked, step = {}, false, nil
  for i, x in ipairs(operation.inputs) do
    parents[i] = x and self:find(x)
    if parents[i] then
      is_tracked = true
    end
  end
  if operation.written then
    step = self:observe_write(operation, parents, is_tracked)
    core.free(operation.written)
  elseif is_tracked then
    step = self:record_operation(operation, parents)
  end
  if not operation.is_announced then
    release(operation.inputs, step and step.kept)
    release(operation.results, step and step.kept)
  end
end

--- Whether one tape is all that would hear of an operation.
---@return boolean
function M.is_alone()
  return M.open[1] ~= nil and M.open[2] == nil and core.count_tracers() == 1
end

--- Calls `compute` with some tensors, and tells a tape that `is_alone` of that as one operation. For small tensors, a
--- step costs more than the arithmetic does.
---@param name string that of its rule in layers.lua
---@param settings table?
---@param compute function
---@return Tensor
function M.as_one(name, settings, compute, ...)
  local _ <close> = core.untraced()
  local tape, inputs, y = M.open[1], { ... }, compute(...)
  local parents, is_tracked = {}, false
  for i = 1, #inputs do
    parents[i] = tape:find(inputs[i])
    is_tracked = is_tracked or parents[i]
  end
  if is_tracked then
    local step = tape:add(name, parents, layout.of(y))
    step.settings = settings
    step.backward = layers[name](step, ...)
    tape:track(y, step)
  end
  return y
end

local Recording = {}

function Recording:__close()
  for i = #M.open, 1, -1 do
    if M.open[i] == self.tape then
      table.remove(M.open, i)
    end
  end
  local _ <close> = self.tracer
end

--- Records until the result is closed.
---@return table
function Tape:record()
  self.thread = coroutine.running()
  local function observe(operation)
    self:observe(operation)
  end
  local function follows(x)
    return self:find(x)
  end
  table.insert(M.open, self)
  return setmetatable({ tape = self, tracer = core.trace(observe, nil, follows) }, Recording)
end

return M
