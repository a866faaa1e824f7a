-- Fails each allocation, read and write of some work in turn: tshell faults.lua CODE
-- Each time it must raise for that reason, or give what it gives unharmed; and leave nothing behind.
local core = require("tshell.core")

local work = assert(load("return " .. arg[1]) or load(arg[1]))

local function held()
  collectgarbage()
  collectgarbage()
  return ("%d bytes, %d handles, %d files"):format(
    ts.memory().cpu.live,
    #core.list_folder("/proc/self/fd"),
    #core.list_folder(".")
  )
end

local function is_cause(message)
  return message:lower():find("out of memory")
    or message:lower():find("input/output error")
    or message:lower():find("no space left")
end

core.notice_level("error")
work()
local expected, before, count, failures = ts.json((work())), held(), 0, 0
repeat
  count = count + 1
  core.fail_at(count)
  local done, result = pcall(work)
  local left = core.fail_at(0)
  failures = failures + (done and 0 or 1)
  if done and ts.json(result) ~= expected or not done and not is_cause(result) then
    print(("%d: %s"):format(count, done and "gave " .. ts.json(result) or result))
  end
  result = nil -- luacheck: ignore 311
  if held() ~= before then
    print(("%d: left %s, and not %s"):format(count, held(), before))
    before = held()
  end
until left > 0
assert(failures > 0, "nothing failed")
