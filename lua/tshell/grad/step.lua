-- One operation on a tape, as its rule sees it.
--
-- A rule is called just after its operation, as `rule(step, inputs...)`, and gives a function that turns the gradient
-- of the result into those of the inputs:
--
--     function rules.multiply(step, a, b)
--       step:keep(b, 1)               -- for the gradient of input 1
--       step:keep(a, 2)
--       return function(g) return step.parents[1] and g * b, step.parents[2] and g * a end
--     end
--
-- Only tensors that were kept may be used there, since the others are let go at once. A gradient need not undo
-- broadcasting or promotion. One that is mostly zeros may be a function instead: see `add_piece` in backward.lua. A
-- rule that finds a case it does not cover gives nil and the reason.
--
-- Rules are written in tensor operations. So they run on any device, and a tracer that is still open hears them: that
-- is how a gradient is differentiated again, or exported.
--
-- A step has:
--   parents         for each input, the step that made it; false if it does not depend on the argument
--   form            of the result: see layout.lua
--   result, settings
--   is_holomorphic  set by a rule that is written as for real numbers, and needs conjugates for complex ones
--   fuses           set by a rule whose elementwise operations are worth running in one pass
local core = require("tshell.core")

local Step = {}
Step.__index = Step

--- Holds a tensor until the gradient has passed this step, and sees to it that it has not changed by then.
---@param x Tensor|false
---@param input? integer the input whose gradient needs it; all by default
---@param other_input? integer
function Step:keep(x, input, other_input)
  if not x or input and not self.parents[input] and not self.parents[other_input] then
    return
  elseif self.tape.is_forgetful then
    self.refusal = "a value has left a function under ts.checkpoint other than as its result"
    return
  end
  core.compute(x)
  local _, storage, version = core.identity(x)
  self.kept = self.kept or {}
  self.kept[x] = version
  self.tape.kept_storages[storage] = true
end

return Step
