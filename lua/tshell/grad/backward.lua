-- The backward pass: from the last step of a tape to its first, each hands its gradient on to its parents.
--
-- What reaches a step is added up in its `gradient`, and in its `buffer` for pieces. A step with several results is a
-- `hub`: each result has a step of its own, which leaves its gradient in the hub's `received`.
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local text = require("tshell.base.text")
local op = require("tshell.tensor.common").op

local M = {}

-- Below so many elements, calls cost more than memory does: fusing operations and freeing early do not pay.
local LARGE = 1 << 14

-- Freed at once, a block is used again while it is still in the cache. Each step has a handle of its own on its
-- gradient, so those that rules gave can go.
local function release(g, step)
  if step.form and step.form.size >= LARGE and core.is_tensor(g) then
    core.free(g)
  end
end

-- The sum goes to a new tensor the first time, since `g` may also be another step's. Tracers get no writes.
local function add_whole(step, g)
  g = layout.fit(g, step.form)
  if not step.gradient then
    step.gradient = core.share(g)
  elseif step.owns_gradient and not core.is_tracing() then
    op.add_(step.gradient, g)
  else
    local before = step.gradient
    step.gradient = before + g
    step.owns_gradient = true
    release(before, step)
  end
end

-- `piece(buffer, is_zero)` adds to a row-major tensor of the step's shape. So a loop that takes one row of a sequence
-- in each round costs one pass over the sequence in all, and not one in each round.
local function add_piece(step, piece, like)
  if step.buffer then
    piece(step.buffer, false)
    return
  end
  local buffer = core.zeros(step.form.shape, like.dtype, like.device)
  piece(buffer, true)
  if core.is_tracing() then
    add_whole(step, buffer)
  else
    step.buffer = buffer
  end
end

M.add = add_whole

--- All that has reached a step, or nil. The step lets go of it.
---@param step table
---@return Tensor?
function M.take(step)
  if step.buffer then
    add_whole(step, step.buffer)
  end
  local g = step.gradient
  step.gradient = nil
  step.buffer = nil
  step.owns_gradient = nil
  return g
end

local function require_unchanged(step)
  for x, version in pairs(step.kept) do
    local _, storage, now = core.identity(x)
    if now ~= version then
      text.fail(
        "the derivative of %s needs a tensor that was changed in place%s: change a copy, or make a new tensor",
        step.name,
        step.tape.changed_at[storage] or ""
      )
    end
  end
end

local Fusing = {
  __close = function(self)
    core.record(self.was_recording)
  end,
}

local function run_fused(step, g)
  local _ <close> = setmetatable({ was_recording = core.record(true) }, Fusing)
  local gradients = { step.backward(g) }
  for _, gradient in pairs(gradients) do
    core.compute(gradient)
  end
  return gradients
end

local function run_rule(step, g)
  if step.is_holomorphic and step.form.kind == "complex" then
    local gradients = { step.backward(op.conj(g)) }
    for i, gradient in pairs(gradients) do
      gradients[i] = gradient and op.conj(gradient)
    end
    return gradients
  elseif step.fuses and step.form.size >= LARGE then
    return run_fused(step, g)
  end
  return { step.backward(g) }
end

local function pass_on(step, g)
  if step.refusal then
    text.fail("%s", step.refusal)
  elseif step.kept then
    require_unchanged(step)
  end
  local gradients = run_rule(step, g)
  for i, parent in ipairs(step.parents) do
    local gradient = parent and gradients[i]
    if type(gradient) == "function" then
      add_piece(parent, gradient, g)
    elseif gradient then
      add_whole(parent, gradient)
    end
  end
  release(g, step)
  for i, parent in ipairs(step.parents) do
    if parent then
      release(gradients[i], parent)
    end
  end
end

local function visit(step)
  local g = step.received or M.take(step)
  if g and step.hub then
    step.hub.received = step.hub.received or {}
    step.hub.received[step.place_in_hub] = g
  elseif g then
    pass_on(step, g)
  end
  if step.kept then
    for x in pairs(step.kept) do
      core.free(x)
    end
  end
  step.kept = nil
  step.backward = nil
  step.received = nil
end

--- Takes the steps after the first `stop` off the tape, and hands their gradients on.
---@param tape table
---@param stop integer
function M.run(tape, stop)
  local steps = tape.steps
  while #steps > stop do
    visit(table.remove(steps))
  end
end

return M
