-- Reading ahead.
--
-- A lazy read is Lua code that plans, and then a task that fetches and decodes bytes. A reader is a coroutine
-- that runs such code. Whenever it comes to a task, that goes to a thread in the background, and the reader
-- yields. So the caller computes while the next bytes are decoded, and Lua stays on one thread.
local array = require("tshell.dataset.array")
local core = require("tshell.core")

local M = {}

local MOST_READERS = 6

-- The threads of each reader, by its coroutine.
local backgrounds = setmetatable({}, { __mode = "k" })

--- Gives a task's result, and closes the task.
---@param task userdata
---@param finish? function gives the result of a task that has no tensor
---@return any
function M.complete(task, finish)
  local _ <close> = task
  local background = backgrounds[coroutine.running()]
  if background and coroutine.isyieldable() then
    core.background_start(background, task)
    coroutine.yield(task)
  end
  return (finish or core.task_finish)(task)
end

--- Whether readers can be started here. A GPU function's tensors must stay on its own thread.
---@return boolean
function M.is_possible()
  return not backgrounds[coroutine.running()] and not core.leased_device()
end

-- A reader has its `coroutine` until it ends, and then waits either for a `task` or for its `value` to be taken.
local function stop(reader)
  local thread = reader.coroutine
  reader.coroutine = nil
  reader.task = nil
  if thread then
    coroutine.close(thread)
  end
end

local function advance(reader)
  while reader.coroutine and not reader.value and (not reader.task or core.task_is_done(reader.task)) do
    local is_sound, task, value = coroutine.resume(reader.coroutine)
    if is_sound and (task or value) then
      reader.task, reader.value = task, value
    else
      stop(reader)
    end
  end
end

local Readers = {}
Readers.__index = Readers

--- Lets those go on whose tasks are done. It does not wait.
function Readers:advance()
  for _, reader in ipairs(self) do
    advance(reader)
  end
end

--- A reader's next value. Nil if it has failed: the caller then does that work itself, and so meets the error
--- at its own place.
---@param number integer
---@return any
function Readers:receive(number)
  local reader = self[number]
  self:advance()
  while reader.coroutine and not reader.value do
    core.background_wait(self.background)
    self:advance()
  end
  local value = reader.value
  reader.value = nil
  advance(reader)
  return value
end

function Readers:__close()
  core.close(self.background)
  for _, reader in ipairs(self) do
    stop(reader)
  end
end

local function send(value)
  coroutine.yield(nil, value)
end

--- Runs work(number, send) in each of `count` readers, which end when the result is closed.
---@param count integer
---@param work fun(number: integer, send: function)
---@return table
function M.start(count, work)
  local readers = setmetatable({ background = core.background_new(count) }, Readers)
  for number = 1, count do
    local thread = coroutine.create(function()
      work(number, send)
    end)
    backgrounds[thread] = readers.background
    readers[number] = { coroutine = thread }
  end
  return readers
end

--- As array.each, for an array on a server: the next few blocks are on their way while one is visited.
---@param a table
---@param slab table
---@param visit function
function M.each(a, slab, visit)
  local width, parts = array.width(a.dtype), {}
  for part, at in array.parts(a, slab, width) do
    table.insert(parts, { slab = part, at = at })
  end
  local count = 0
  if #parts > 1 and M.is_possible() then
    local fitting = array.budget // 4 // (width * array.size(parts[2].slab.count))
    count = math.min(#parts, MOST_READERS, math.floor(fitting))
  end
  local readers <close> = count > 0
    and M.start(count, function(first, deliver)
      for i = first, #parts, count do
        deliver(a.read(parts[i].slab))
      end
    end)
  for i, part in ipairs(parts) do
    core.progress(parts, "reading", (i - 1) / #parts)
    local x <close> = readers and readers:receive((i - 1) % count + 1) or a.read(part.slab)
    visit(x, part.at)
  end
  core.progress(parts)
end

return M
