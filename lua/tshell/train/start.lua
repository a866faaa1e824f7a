-- The weights that a run starts from, as digests, so that its checkpoint is not taken up over others.
--
-- Every weight that is not trained counts, since the checkpoint does not hold it. One that is trained counts if it came
-- from a file. A new layer's does not: without a seed it differs each time, and the checkpoint replaces it.
-- Each weight is read once, which is less than one step of training does.
local core = require("tshell.core")
local digest = require("tshell.jobs.digest")
local nn_weights = require("tshell.nn.weights")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")

local M = {}

-- What a model's weight starts from, or nil if that does not count.
local function of_model(home, name, is_trained)
  if not home.is_taken(name) then
    return home.as_opened(name)
  end
  local x = home.get(name)
  if not is_trained[x] or nn_weights.is_as_loaded(x) then
    return x
  elseif not nn_weights.was_loaded(x) and not home.is_added(name) then
    return home.as_opened(name)
  end
  return nil
end

--- The digests, by the weights' names.
---@param net table
---@param trained table<string, Tensor> the weights that the checkpoint holds
---@return table<string, string>
function M.of(net, trained)
  local _ <close> = core.on_host()
  local digests, is_trained = {}, {}
  for _, x in pairs(trained) do
    is_trained[x] = true
  end
  for _, entry in ipairs(tree.learnable(net)) do
    local x = not entry.home.is_model and entry.home.get(entry.key)
    if x and (not is_trained[x] or nn_weights.is_as_loaded(x)) then
      digests[entry.path] = digest.of_tensor(x)
    end
  end
  for _, node in ipairs(tree.nodes(net)) do
    local home = node.own.learnable and node.own.learnable()
    for name in pairs(home and home.every_name() or {}) do
      local x = of_model(home, name, is_trained)
      digests[node.prefix .. name] = x and digest.of_tensor(x)
    end
  end
  return digests
end

--- The name of a weight that is neither as an earlier run started with it nor as that left it, or nil.
---@param now table<string, string>
---@param earlier table<string, string>
---@param left table<string, Tensor> the weights of its checkpoint
---@return string?
function M.first_changed(now, earlier, left)
  for _, name in ipairs(text.sorted_keys(now)) do
    local has_changed = earlier[name] ~= nil and earlier[name] ~= now[name]
    if has_changed and not (left[name] and digest.of_tensor(left[name]) == now[name]) then
      return name
    end
  end
  return nil
end

return M
