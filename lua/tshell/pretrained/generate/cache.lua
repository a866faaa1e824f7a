-- A decoder that remembers the `ids` that its states have seen, so that a prompt runs only from where it differs.
local core = require("tshell.core")
local decoders = require("tshell.pretrained.generate.decoder")
local private = require("tshell.onnx.private")
local ts = require("tshell")

local M = {}

local Cache = {}
Cache.__index = Cache

---@param m table a model, whose own states are left alone
---@return table
function M.new(m)
  local stream = m:stream()
  stream:enable_statefulness(1)
  return setmetatable({ model = stream, ids = {}, reused = 0 }, Cache)
end

-- For each state, the axis on which it has an entry for each token; nil if any state has none, as in a recurrent
-- model, or has dropped the oldest.
local function token_axes(self)
  local manager = private.manager(self.model)
  local grows = { attention_mask = 1 }
  for _, pair in ipairs(manager.pairs) do
    grows[pair.input] = pair.grows
  end
  local axes = {}
  for _, name in ipairs(manager.states.names) do
    local value = manager.states:peek(name)
    if not (grows[name] and value and value.shape[grows[name]] >= #self.ids) then
      return nil
    end
    axes[name] = grows[name]
  end
  return axes
end

local function first_along(value, axis, count)
  return core.copy(value[(":, "):rep(axis) .. ":" .. count])
end

-- After a step that was interrupted, the states may be ahead of `ids`.
local function go_back_to(self, count)
  local states = private.manager(self.model).states
  if #states.names > 0 and count == #self.ids and not self.is_unsure then
    return
  end
  local axes = #states.names > 0 and count > 0 and token_axes(self)
  self.is_unsure = true
  self.ids = table.move(self.ids, 1, axes and count or 0, 1, {})
  if axes then
    for name, axis in pairs(axes) do
      states:set(name, first_along(states:peek(name), axis, count))
    end
  else
    self.model:reset_states()
  end
  self.is_unsure = false
end

--- As a decoder's.
---@param ids Tensor (1, tokens)
---@return Tensor
function Cache:step(ids)
  self.is_unsure = true
  local logits = self.decoder:step(ids)
  local list = ids[0]:totable()
  table.move(list, 1, #list, #self.ids + 1, self.ids)
  self.is_unsure = false
  return logits
end

--- The logits that follow a whole prompt. `reused` tells how many of its tokens were not run again.
---@param prompt integer[]
---@param weighs boolean whether the logits will become probabilities
---@return Tensor
function Cache:begin(prompt, weighs)
  local same = 0
  while same < #prompt - 1 and self.ids[same + 1] == prompt[same + 1] do
    same = same + 1
  end
  go_back_to(self, same)
  self.reused = #self.ids
  self.decoder = decoders.new(self.model, {}, weighs)
  local rest = table.move(prompt, self.reused + 1, #prompt, 1, {})
  return self:step(ts.tensor({ rest }, { dtype = "int64", device = "cpu" }))
end

return M
