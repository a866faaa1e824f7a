-- Whether a job of ts.map_batches may go on from the parts that an earlier run left.
--
-- job.json has digests of the job: see identity.lua. Where one differs, or is unknown, the parts themselves are
-- asked. They know what each batch read, what it gave, and the states that it left.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local digest = require("tshell.jobs.digest")
local identity = require("tshell.jobs.identity")
local outside = require("tshell.jobs.outside")
local parts_of = require("tshell.jobs.parts")
local state = require("tshell.nn.state")
local text = require("tshell.base.text")

local M = {}

-- Entries of job.json that must be as they were.
local FIXED = { "batch", "list of outputs", "shape of the source", "model" }

-- Entries whose change may show in any row, so that every finished batch is computed again.
local ANYWHERE = {
  { key = "hooks", subject = "a model's hooks or registered operators" },
  { key = "weights", subject = "weights, or other things that the function uses," },
  { key = "datasets", subject = "datasets that the function reads" },
  { key = "function", subject = "the function, or values that it uses," },
}

-- Looking for values that a function carries along takes at most about this share of a job's time.
local LOOKING_SHARE = 1 / 50

local CHEAP_BYTES = 1 << 30

local Check = {}
Check.__index = Check

local function describe(job)
  local description, states = identity.of_function(job.f)
  local wanted, shapes = job.options.outputs or {}, {}
  for i, frame in ipairs(job.inputs) do
    local a = frame.vars[1].array
    shapes[i] = ("%s: %s %s"):format(job.names and job.names[i] or i, a.dtype, table.concat(a.shape, "x"))
  end
  description["list of outputs"] = type(wanted) == "table" and table.concat(wanted, "\n") or wanted
  description["shape of the source"] = table.concat(shapes, "\n")
  description.batch = tostring(job.size)
  description.generator = core.generator_state()
  description.source = identity.of_source(job.inputs)
  return description, states
end

function Check:refuse(reason, ...)
  text.fail(
    'cannot resume %s: %s. Leave out resume to start again, or use resume = "force" to keep the finished rows anyway',
    self.parts.path,
    reason:format(...)
  )
end

function Check:notice(remark, ...)
  core.notice(("%s: %s"):format(self.parts.path, remark:format(...)))
end

function Check:require_same(keys, now)
  for _, key in ipairs(keys) do
    if self.before[key] ~= now[key] then
      self:refuse("the %s has changed since it was begun", key)
    end
  end
end

-- Reading again is the surest check, where it costs little. Computed values are left out, since their last bits may
-- differ on another processor.
function Check:is_cheap_to_read()
  local bytes = 0
  for _, frame in ipairs(self.job.inputs) do
    local spec = frame.vars[1]
    if spec.is_computed then
      return false
    end
    bytes = bytes + array.size(spec.array.shape) * array.width(spec.array.dtype)
  end
  return bytes <= CHEAP_BYTES
end

-- Reads the finished rows again, and computes nothing.
function Check:require_same_inputs(is_in_doubt)
  local ranges, digests = {}, {}
  for _, range in ipairs(self.done) do
    digests[range] = parts_of.digests(range).inputs
    if digests[range] then
      table.insert(ranges, range)
    elseif is_in_doubt then
      self:refuse("the source may have changed, and the parts that tshell 0.1.0 wrote cannot tell")
    end
  end
  local reader <close> = self.reader_of(self.job, ranges)
  for _, range in ipairs(ranges) do
    local kept = digests[range]
    for i = 1, -((range[1] - range[2]) // self.job.size) do
      local given, first, count = reader:next()
      if digest.of_tensors(given) ~= kept[i] then
        self:refuse("the source has changed since it was begun, in rows %d to %d", first, first + count - 1)
      end
    end
  end
end

local function kept_results(arrays, offset, count)
  local _ <close> = core.on_host()
  local results = {}
  for name, a in pairs(arrays) do
    results[name] = a.read(array.along(array.slab(a.shape), 1, offset, count))
  end
  return results
end

-- Whether the finished batches from row `from` on give the same results again, bit for bit.
function Check:agrees_from(from)
  for _, range in ipairs(self.done) do
    if range[2] > from then
      local arrays = parts_of.open(range)
      local reader <close> = self.reader_of(self.job, { { math.max(range[1], from), range[2] } })
      for given, first, count in reader.next, reader do
        local kept = digest.of_tensors(kept_results(arrays, first - range[1], count))
        if digest.of_tensors(self.job.call(given, count)) ~= kept then
          return false
        end
      end
    end
  end
  return true
end

function Check:agrees_on_last_batch()
  local range = self.done[#self.done]
  return self:agrees_from(range[1] + (range[2] - range[1] - 1) // self.job.size * self.job.size)
end

-- "same" if the modules have the states that the last finished batch left, or else "other". Nil if that cannot be
-- told: only rank 0 records states, and they are of use only if no earlier batch is missing.
function Check:compare_states()
  local missing, last = self.parts:missing(self.job.length), self.done[#self.done]
  local kept = parts_of.digests(last).states or ""
  if self.job.distributed or missing[1][1] ~= last[2] or kept == "" or kept == identity.UNKNOWN then
    return nil
  end
  return kept == identity.of_states(self.states) and "same" or "other"
end

-- Format 1 knew nothing of weights, edits or lazy operations, and so one batch must speak for those.
function Check:format_1()
  local old = require("tshell.jobs.format_1")
  self:require_same({ "batch", "list of outputs" }, self.now)
  local marks = { model = old.of_model(self.job.f), source = old.of_source(self.job.inputs) }
  self:require_same({ "model", "source" }, marks)
  if not self:agrees_on_last_batch() then
    self:refuse("tshell 0.1.0 began it, and its last finished batch now gives other results")
  end
end

-- What the finished batches read from outside the program, and may have changed; or nil.
function Check:changed_outside()
  local versions = {}
  for _, range in ipairs(self.done) do
    for name, version in pairs(parts_of.digests(range).outside or {}) do
      versions[name] = versions[name] or outside.version_of(name)
      if not identity.same(version, versions[name]) then
        return ("what the function reads, such as %s,"):format(text.printable(name))
      end
    end
  end
end

-- What may have changed of that which can show in any row; or nil.
function Check:changed_anywhere()
  for _, entry in ipairs(ANYWHERE) do
    if not identity.same(self.before[entry.key], self.now[entry.key]) then
      return entry.subject
    end
  end
  return self:changed_outside()
end

-- Gives whether there was a reason to compute all the finished batches again.
function Check:repeat_all_if_needed()
  local subject = self:changed_anywhere()
  if subject then
    local advice = 'resume = "force" would keep them unchecked'
    self:notice("%s may have changed: computing the finished batches again, to compare (%s)", subject, advice)
    if not self:agrees_from(0) then
      self:refuse("%s may have changed since it was begun, and finished batches now give other results", subject)
    end
  end
  return subject ~= nil
end

function Check:carries_values()
  for _, range in ipairs(self.done) do
    if parts_of.digests(range).carries then
      return true
    end
  end
  return false
end

-- The states of modules, and the values that a function carries from batch to batch, were lost with the earlier
-- run. If the last finished batch comes out the same without them, they have no part in the results: as with a
-- count of calls, or states that are reset for each batch.
function Check:repeat_last_if_needed()
  if not self.parts:missing(self.job.length)[1] then
    return
  end
  local lacks_states = self.states[1] and self:compare_states() ~= "same"
  -- A module with the states that the last batch left cannot do that batch again.
  if not lacks_states and (self.states[1] or not self:carries_values()) then
    return
  end
  local agrees = self:agrees_on_last_batch()
  if lacks_states and (not agrees or self:compare_states() == "other") then
    self:refuse("a module is stateful, and its states were not kept: restore those that the last finished batch left")
  elseif not agrees then
    self:refuse("the function carries values from batch to batch, which were not kept, or its results are random")
  end
end

function Check:format_2()
  self:require_same(FIXED, self.now)
  local is_in_doubt = not identity.same(self.before.source, self.now.source)
  if is_in_doubt or self:is_cheap_to_read() then
    self:require_same_inputs(is_in_doubt)
  end
  if not self:repeat_all_if_needed() then
    self:repeat_last_if_needed()
  end
end

-- A job that starts from the same seed goes on where its random numbers left off, as an unbroken one would.
function Check:restore_generator()
  local kept = parts_of.digests(self.done[#self.done]).generator
  if kept and self.before.generator == self.now.generator and not self.job.distributed then
    core.generator_state(kept)
  end
end

function Check:run()
  if self.job.options.resume == "force" then
    if self.done[#self.done][2] > self.job.length then
      text.fail("cannot resume %s: it has more finished rows than the source has rows", self.parts.path)
    end
    return
  end
  -- A refusal leaves the states of modules as the user gave them.
  local call <close> = state.begin()
  if self.before.format == 1 then
    self:format_1()
  else
    self:format_2()
  end
  call:succeed()
end

-- Gives a function that tells whether anything that the job's function reaches has changed as it ran.
local function watch_for_carrying(job, at_start)
  local carries, next_look = false, 0
  return function()
    local began = core.now()
    if not carries and began >= next_look then
      local now = identity.of_function(job.f)
      carries = now["function"] ~= at_start["function"] or now.weights ~= at_start.weights
      next_look = began + (core.now() - began) / LOOKING_SHARE
    end
    return carries
  end
end

--- Leaves in `parts` what the job can use, or raises.
---@param job table
---@param parts table
---@param reader_of fun(job: table, ranges: table[]): table a reader of those rows of the source
---@return fun(): table gives what to keep with a part: a digest of the `states`, and whether the function `carries`
function M.prepare(job, parts, reader_of)
  local now, states = describe(job)
  local before = parts:prepare(job.options.resume)
  local check = { job = job, parts = parts, reader_of = reader_of, before = before, now = now, states = states }
  check.done = parts:done()
  if check.done[1] then
    setmetatable(check, Check):run()
    check:restore_generator()
  end
  parts:describe(now)
  local carries = watch_for_carrying(job, now)
  return function()
    return { states = states[1] and identity.of_states(states) or "", carries = carries() }
  end
end

return M
