-- The derivatives of two layers that a tape may hear of as one operation each: see `as_one` in tape.lua. They are not
-- differentiated again, so they may write in place. They get the caller's handles, and keep others.
local core = require("tshell.core")
local layout = require("tshell.grad.layout")

local rules = {}

local function kept(step, x)
  local own = core.share(x)
  step:keep(own)
  return own
end

-- `x` times the transposed weight, plus the bias.
function rules.linear(step, x, weight)
  local parents, shape = step.parents, layout.of(weight).shape
  weight = parents[1] and kept(step, weight)
  x = parents[2] and kept(step, x)
  return function(g)
    local rows = g
    if step.form.rank ~= 2 then
      rows = core.reshape(g, { -1, shape[1] })
      x = parents[2] and core.reshape(x, { -1, shape[2] })
    end
    return parents[1] and core.matmul(g, weight),
      parents[2] and core.matmul(rows.T, x),
      parents[3] and core.reduce.sum(rows, 0)
  end
end

-- The mean over labels, which have a length of 1 on the axis of the classes.
function rules.cross_entropy(step, logits, labels)
  local axis = step.settings.axis
  logits = kept(step, logits)
  labels = kept(step, labels)
  return function(g)
    local gradient = core.softmax(logits, axis)
    core.put_along_axis(gradient, labels, -1, axis, "add")
    return gradient:multiply_(g / labels.size)
  end
end

return rules
