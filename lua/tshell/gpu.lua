-- GPU functions, and the state of the cards. With no GPU to use, functions run on the CPU.
local core = require("tshell.core")
local text = require("tshell.text")

---@class ts.gpu
local M = {}

local DEFAULTS = { duration = 60, size = "large" }

-- For each decorated function: the plain one, its options and its kind.
local decorated = setmetatable({}, { __mode = "k" })
local announced = false

local function is_callable(value)
  local meta = getmetatable(value)
  return type(value) == "function" or type(meta) == "table" and meta.__call ~= nil
end

local function check_duration(seconds)
  if type(seconds) ~= "number" or seconds ~= seconds or seconds <= 0 then
    text.fail("duration must be a positive number of seconds, not %s", core.type_phrase(seconds))
  end
end

local function read_options(given)
  if type(given) == "number" or type(given) == "string" then
    given = { [type(given) == "number" and "duration" or "size"] = given }
  end
  given = text.check_options(given, { "duration", "size" })
  if given.duration ~= nil and not is_callable(given.duration) then
    check_duration(given.duration)
  end
  text.choose("size", given.size or DEFAULTS.size, { large = true, xlarge = true })
  return given
end

local function enter(options, ...)
  if is_callable(options.duration) then
    check_duration(options.duration(...))
  end
  if not announced then
    announced = true
    local absence = core.gpu_absence()
    core.notice(absence and "GPU functions run on the CPU: " .. absence
      or 'GPU functions run where their tensors are: move those with :to("cuda")')
  end
end

local function run_function(f, options, ...)
  enter(options, ...)
  return f(...)
end

-- The last result closes the coroutine when a `for` loop is left early.
local function run_generator(f, options, ...)
  enter(options, ...)
  local thread, arguments = coroutine.create(f), table.pack(...)
  local function pass_on(resumed, ...)
    if not resumed then
      coroutine.close(thread)
      error(..., 0)
    elseif coroutine.status(thread) ~= "dead" then
      return ...
    end
  end
  local function next_value()
    local passed = arguments
    arguments = { n = 0 }
    if coroutine.status(thread) ~= "dead" then
      return pass_on(coroutine.resume(thread, table.unpack(passed, 1, passed.n)))
    end
  end
  local function close()
    assert(coroutine.close(thread))
  end
  return next_value, nil, nil, setmetatable({}, { __close = close })
end

local function decorate(run, f, given)
  local before = decorated[f] and decorated[f].run == run and decorated[f]
  local options, changed = {}, not before
  for name, default in pairs(before and before.options or DEFAULTS) do
    options[name] = given[name] or default
    changed = changed or options[name] ~= default
  end
  if not changed then
    return f
  end
  local plain = before and before.plain or f
  local function wrapper(...)
    return run(plain, options, ...)
  end
  decorated[wrapper] = { plain = plain, options = options, run = run }
  return wrapper
end

local function decorator(run)
  return function(first, second)
    if is_callable(first) then
      return decorate(run, first, read_options(second))
    elseif second ~= nil then
      text.fail("expected a function, not %s", core.type_phrase(first))
    end
    local options = read_options(first)
    return function(f)
      if not is_callable(f) then
        text.fail("a GPU decorator takes a function, not %s", core.type_phrase(f))
      end
      return decorate(run, f, options)
    end
  end
end

--- Marks a function, or a module, as work for the GPU. Given only options (a table, a duration or a
--- size), it gives a decorator.
---@param f? any
---@param options? table `duration` in seconds, or a function of the arguments; `size`, "large" or "xlarge"
---@return function
---@usage ts.gpu.fn(45)(function(x) return x + 1 end)(2) --> 3
M.fn = decorator(run_function)

--- Like `fn`, for a function that yields its values. Calling the result gives an iterator.
---@param f? any
---@param options? table
---@return function
---@usage ts.gpu.generator(function(n) coroutine.yield(n) end)(3)() --> 3
M.generator = decorator(run_generator)

--- Whether there is a GPU that tshell can use; if not, also the reason.
---@return boolean
---@usage type(ts.gpu.available()) --> boolean
function M.available()
  local reason = core.gpu_absence()
  if reason then
    return false, reason
  end
  return true
end

--- A table that says whether a GPU is `available`, or the `reason` why not; their `count`; the
--- `devices` in use; and how many operations had to visit the host, as `host_visits`.
---@return table
---@usage type(ts.gpu.status().devices) --> table
function M.status()
  local available, reason = M.available()
  local status = { available = available, reason = reason, count = core.gpu_count(), devices = {}, host_visits = 0 }
  for i, device in ipairs({ core.opened_cards() }) do
    local card = core.describe_card(device)
    card.live, card.cached = core.memory(device)
    status.devices[i], status.host_visits = card, status.host_visits + card.host_visits
  end
  return status
end

--- Waits until the cards have done all that they were given. Only timing needs it.
---@usage ts.gpu.synchronize()
M.synchronize = core.synchronize

--- Whether float32 products and convolutions on a card may round their operands to TF32's 10 bits,
--- which is several times faster. They do not unless asked.
---@param allowed boolean
---@usage ts.gpu.allow_tf32(false)
M.allow_tf32 = core.allow_tf32

return M
