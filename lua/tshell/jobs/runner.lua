-- Calls a model, a module or a function on one batch, and gives its results as name = host tensor.
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")

local function by_name(names, batches)
  local named = {}
  for i, name in ipairs(names) do
    named[name] = batches[i]
  end
  return named
end

local function model_caller(m, names, wanted)
  if not names then
    names = {}
    for i, port in ipairs(m.inputs) do
      names[i] = port.name
    end
    names = m.is_stateful and getmetatable(m).__module(m).inputs or names
  end
  return function(batches)
    if #batches > #names then
      text.fail("%s takes %s, and %d were given", m.path, text.count(#names, "input"), #batches)
    end
    return m:run(by_name(names, batches), { outputs = wanted })
  end,
    m.inputs[names[1]]
end

local function named_results(wanted, ...)
  local results, count, named = { ... }, select("#", ...), {}
  if type(results[1]) == "table" and not getmetatable(results[1]) and results[1][1] == nil then
    return results[1]
  end
  while count > 0 and results[count] == nil do
    count = count - 1
  end
  for i = 1, count do
    local usual = count == 1 and "__values__" or "output_" .. i - 1
    local name = wanted and wanted[i] or usual
    named[name] = results[i] == nil and text.fail("the function gave nothing for the result '%s'", name) or results[i]
  end
  return named
end

local function function_caller(f, names, wanted)
  return function(batches)
    return named_results(wanted, f(table.unpack(names and { by_name(names, batches) } or batches)))
  end
end

local function checked(results, count)
  local on_host = {}
  for name, y in pairs(next(results) and results or text.fail("the function gave no results")) do
    if type(y) == "table" then
      y = core.tensor(y, nil, "cpu")
    end
    if type(name) ~= "string" then
      text.fail("a result's name must be a string, not %s", core.type_phrase(name))
    elseif not core.is_tensor(y) or y.ndim == 0 or y.shape[0] ~= count then
      local shown = core.is_tensor(y) and tostring(y.shape) or core.type_phrase(y)
      text.fail("the result '%s' is %s, and must have a first axis of %d, as its batch has", name, shown, count)
    end
    on_host[name] = core.tensor(y, nil, "cpu")
  end
  return on_host
end

-- A short piece is filled up with its last row.
local function in_pieces(call, batches, count, size)
  local ts, pieces, joined = require("tshell"), {}, {}
  for first = 0, count - 1, size do
    local rows, piece = ts.arange(first, first + size, { device = "cpu" }):minimum(count - 1), {}
    for i, x in ipairs(batches) do
      piece[i] = core.take(x, rows, 0)
    end
    for name, y in pairs(checked(call(piece), size)) do
      pieces[name] = pieces[name] or {}
      table.insert(pieces[name], y)
    end
  end
  for name, list in pairs(pieces) do
    joined[name] = core.slice(core.concat(list, 0), 0, 0, count)
  end
  return joined
end

--- `names` are those of the inputs, if they go by name. The result takes a list of batches and their length.
---@param f any
---@param names? string[]
---@param wanted? string|string[]
---@return function
return function(f, names, wanted)
  local is_model = kinds.class_name(f) == "model"
  if not kinds.is_callable(f) then
    text.fail("expected a model, a module or a function, not %s", core.type_phrase(f))
  end
  local call, port = (is_model and model_caller or function_caller)(
    f,
    names,
    type(wanted) == "string" and { wanted } or wanted
  )
  local fixed = port and port.shape and #port.shape > 0 and math.tointeger(math.type(port.shape[0]) and port.shape[0])
  return function(batches, count)
    if fixed and fixed ~= count then
      return in_pieces(call, batches, count, fixed)
    elseif not is_model then
      return checked(call(batches), count)
    end
    local done, results = pcall(call, batches)
    if done then
      return checked(results, count)
    elseif core.error_code() ~= "fixed batch" or count == 1 then
      error(results, 0)
    end
    fixed = 1
    return in_pieces(call, batches, count, 1)
  end
end
