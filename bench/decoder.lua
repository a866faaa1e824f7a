-- tshell's part in decoding.py:  tshell decoder.lua MODEL NEW_TOKENS PROMPTS_AS_JSON
local json = require("tshell.base.json")

local model, runs = ts.open(arg[1]), {}
for i, prompt in ipairs(json.decode(arg[3])) do
  local times, last = {}, ts.now()
  local function note_time()
    local now = ts.now()
    table.insert(times, now - last)
    last = now
  end
  local options = { max_new_tokens = tonumber(arg[2]), on_token = note_time }
  local ids = ts.generate(model, ts.tensor(prompt, "int64"), options)
  runs[i] = { times = times, tokens = ids:totable() }
end
local status <close> = assert(io.open("/proc/self/status"))
print(json.encode({ runs = runs, peak = 1024 * tonumber(status:read("a"):match("VmHWM:%s*(%d+)")) }))
