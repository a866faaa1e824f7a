-- `m.weights`: a model's weights by name, each read when it is asked for.
local core = require("tshell.core")
local text = require("tshell.base.text")

---@param own table what the model keeps to itself
---@return table
return function(own)
  local function names()
    return text.sorted_keys(own.weights)
  end
  local function get(_, name)
    if own.refresh and not own.running then
      own.refresh()
    end
    return own.weights[name] and core.model_weight(own.handle, name)
  end
  local function all()
    local list, at = names(), 0
    return function()
      at = at + 1
      return list[at], get(nil, list[at])
    end
  end
  local function listing()
    local rows = {}
    for i, name in ipairs(names()) do
      rows[i] = { text.printable(name), own.weights[name].dtype, tostring(own.weights[name].shape) }
    end
    return rows[1] and table.concat(text.columns(rows, ""), "\n") or "no weights"
  end
  local function refuse(_, name)
    text.fail("a model's weights cannot be set: m:with_weights{[%q] = ...} gives a model with another", tostring(name))
  end
  return setmetatable({}, {
    __name = "weights",
    __index = get,
    __newindex = refuse,
    __pairs = all,
    __tostring = listing,
    __names = names,
  })
end
