-- The finished results of ts.map_batches, kept apart from its output until all are there.
--
-- The folder OUTPUT.parts has `job.json`, with the `format` and what the job was, and a file FIRST-END.npz
-- for each stretch of rows. That holds `names`, and for the Nth of them, from 1, the array `N`. Since
-- format 2 it also has digests: `inputs`, one for each batch; `states`, for those after the last batch;
-- `outside`, a JSON object with the version of all that the function read (see outside.lua); `carries`, for
-- whether it has changed any value that it reaches; and `generator`, the state of the random numbers.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local json = require("tshell.base.json")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local FORMAT = 2
local ENOTEMPTY = 39

local Parts = {}
Parts.__index = Parts

-- Only a real folder is refused as not empty, so a link is never followed.
local function remove(path)
  if select(3, os.remove(path)) == ENOTEMPTY then
    for _, name in ipairs(core.list_folder(path)) do
      remove(path .. "/" .. name)
    end
    os.remove(path)
  end
end

-- Release 0.1.0 also wrote the output itself among the parts. A link holds no data, and is never followed.
local function can_go(self, name)
  local is_ours = name == "job.json" or name:find("^%d+%-%d+%.npz$") or name:find("^%.tshell%-")
  local is_output = name == "whole-" .. self.path:match("[^/]*$")
  return is_ours or is_output or not core.file_kind(self.folder .. "/" .. name, true)
end

local function names_in(self)
  return core.file_kind(self.folder) and core.list_folder(self.folder) or {}
end

--- Waits for any other job with the same output. The result must be closed.
---@return userdata
function Parts:take_turn()
  return require("tshell.dataset.source").new(self.path):call("/", core.take_turn, self.folder)
end

-- Another program may have a job.json too.
local function is_described_by_us(self)
  local is_json, found = core.try(json.read, self.folder .. "/job.json")
  return is_json and json.is_object(found) and math.type(found.format) == "integer" and found["list of outputs"] ~= nil
end

local function read_description(self)
  local before = json.read(self.folder .. "/job.json")
  if before.format ~= 1 and before.format ~= FORMAT then
    text.fail("%s: it is from a later tshell: remove it to start again", self.folder)
  end
  return before
end

local function read_all_of(range)
  M.digests(range)
  for _, a in pairs(M.open(range)) do
    assert(array.whole(a).shape[0] == range[2] - range[1])
  end
end

-- A damaged part can be made again, and that is better known now than at the end of the job. A failure of the
-- machine is raised.
local function drop_damaged(self)
  for _, range in ipairs(self:done()) do
    local file <close> = require("tshell.dataset.source").new(range[3])
    file:call("/", file.blob, file)
    if not core.try(read_all_of, range) then
      core.notice(("%s is damaged: its rows will be computed again"):format(range[3]))
      os.remove(range[3])
    end
  end
end

--- With `resume`, keeps what an earlier run left, and gives its description. Otherwise makes an empty folder,
--- which must then be described.
function Parts:prepare(resume)
  local is_described = is_described_by_us(self)
  if is_described and resume then
    local before = read_description(self)
    drop_damaged(self)
    return before
  end
  for _, name in ipairs(names_in(self)) do
    if not (is_described and can_go(self, name) or name:find("^%.tshell%-")) then
      text.fail("%s is in the way: it holds files that are not tshell's", self.folder)
    end
  end
  self:discard()
  if not core.file_kind(self.folder) then
    core.make_folder_like(self.folder, self.path)
  end
end

function Parts:describe(job)
  job.format = FORMAT
  require("tshell.dataset.source")
    .new(self.folder)
    :call("/", require("tshell.dataset.output").put, self.folder .. "/job.json", json.encode(job))
end

--- Its mark goes last, so that a kill on the way leaves a folder that is still known. Files that others have put
--- there stay.
function Parts:discard()
  for _, name in ipairs(names_in(self)) do
    if name ~= "job.json" and can_go(self, name) then
      remove(self.folder .. "/" .. name)
    end
  end
  os.remove(self.folder .. "/job.json")
  if core.file_kind(self.folder, true) == "folder" then
    os.remove(self.folder)
  end
end

--- The stretches that are done, in order, as {first, the one after the last}.
function Parts:done()
  local ranges = {}
  for _, name in ipairs(core.list_folder(self.folder)) do
    local first, past = name:match("^(%d+)%-(%d+)%.npz$")
    ranges[#ranges + 1] = first and { tonumber(first), tonumber(past), self.folder .. "/" .. name }
  end
  table.sort(ranges, function(a, b)
    return a[1] < b[1]
  end)
  return ranges
end

--- The same for those that are not.
function Parts:missing(length)
  local ranges, at = {}, 0
  for _, range in ipairs(self:done()) do
    ranges[#ranges + 1], at = range[1] > at and { at, range[1] } or nil, math.max(at, range[2])
  end
  ranges[#ranges + 1] = at < length and { at, length } or nil
  return ranges
end

--- `digests` has the list `inputs`, the texts `states` and `generator`, the table `outside`, and the boolean `carries`.
function Parts:add(first, past, results, digests)
  local names, contents = text.sorted_keys(results), {}
  for i, name in ipairs(names) do
    contents[tostring(i)] = results[name]
  end
  contents.names = core.tensor(names, "string", "cpu")
  contents.inputs = core.tensor(digests.inputs, "string", "cpu")
  contents.states = core.tensor({ digests.states }, "string", "cpu")
  contents.generator = core.tensor({ digests.generator }, "string", "cpu")
  contents.outside = core.tensor({ json.encode(digests.outside) }, "string", "cpu")
  contents.carries = core.tensor({ digests.carries }, "bool", "cpu")
  ts.save(("%s/%d-%d.npz"):format(self.folder, first, past), contents)
end

--- The lazy arrays of a stretch that is done, by name.
---@param range table
---@return table
function M.open(range)
  local ds, arrays = require("tshell.dataset.open").open_sharing(range[3]), {}
  for i, name in pairs(ds.names:read()) do
    arrays[name] = require("tshell.dataset.variable").spec(ds[tostring(i + 1)]).array
  end
  return arrays
end

--- The digests that a stretch was added with. One that was written in format 1 has none.
---@param range table
---@return table
function M.digests(range)
  local ds <close> = require("tshell.dataset.open").open_sharing(range[3])
  if not require("tshell.dataset.dataset").member(ds, "inputs") then
    return {}
  end
  return {
    inputs = ds.inputs:read():totable(),
    states = ds.states[0],
    generator = ds.generator[0],
    outside = json.decode(ds.outside[0], range[3]),
    carries = ds.carries[0],
  }
end

--- Lazy arrays by name, each from a list of such tables in order.
---@param pieces table[]
---@return table
function M.joined(pieces)
  local arrays = {}
  for name, first in pairs(pieces[1]) do
    local list = {}
    for i, piece in ipairs(pieces) do
      list[i] = piece[name]
      local fits = list[i] and #text.sorted_keys(piece) == #text.sorted_keys(pieces[1]) and list[i].dtype == first.dtype
      if not fits or not array.agree(list[i].shape, first.shape, 1) then
        text.fail("the result '%s' does not have the same dtype and shape in every batch", name)
      end
    end
    arrays[name] = array.concat(list, 1)
  end
  return arrays
end

function Parts:arrays()
  local pieces = {}
  for i, range in ipairs(self:done()) do
    pieces[i] = M.open(range)
  end
  return M.joined(pieces)
end

---@param path string of the output
---@return table
function M.new(path)
  -- The parts of an output in a bucket wait in the working folder.
  local start = require("tshell.base.url").is_bucket(path) and path:match("[^/]*$") or path
  return setmetatable({ path = path, folder = start .. ".parts" }, Parts)
end

return M
