-- Batches of lazy arrays. They are read in groups of whole chunks, by readers that keep ahead of the caller.
local ahead = require("tshell.dataset.ahead")
local array = require("tshell.dataset.array")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

local M = {}

local GROUP_BYTES, LEAST_GROUPS, MOST_READERS = 4 << 20, 3, 4

local function group_rows(sources, size)
  local bytes, unit = 0, 1
  for _, source in ipairs(sources) do
    local a = source.array
    bytes = bytes
      + array.size(a.shape) / math.max(a.shape[source.axis], 1) * (a.dtype == "string" and 64 or array.width(a.dtype))
    unit = math.max(unit, a.chunks and a.chunks[source.axis] or 1)
  end
  local rows = math.min(math.max(unit, GROUP_BYTES // math.max(bytes, 1)), array.budget // 8 // math.max(bytes, 1))
  return math.max(-(-math.floor(rows) // size), 1) * size
end

local function groups_of(ranges, rows)
  local groups = {}
  for _, range in ipairs(ranges) do
    for first = range[1], range[2] - 1, rows do
      groups[#groups + 1] = { first, math.min(rows, range[2] - first) }
    end
  end
  return groups
end

local function read_group(sources, group)
  local _ <close>, tensors = core.on_host(), {}
  for i, source in ipairs(sources) do
    local slab = array.along(array.slab(source.array.shape), source.axis, group[1], group[2])
    tensors[i] = array.size(slab.count) > 0 and source.array.read(slab) or array.blank(source.array, slab.count)
  end
  return tensors
end

-- What is already in memory needs no reader.
local function start_readers(sources, groups)
  local on_disk = false
  for _, source in ipairs(sources) do
    on_disk = on_disk or source.on_disk
  end
  if not on_disk or #groups < LEAST_GROUPS or not ahead.is_possible() then
    return nil
  end
  local count = math.min(math.max(core.threads() // 2, 1), MOST_READERS)
  return ahead.start(count, function(first, send)
    for i = first, #groups, count do
      send(read_group(sources, groups[i]))
    end
  end)
end

local Reader = {}
Reader.__index = Reader

function Reader:__close()
  local _ <close> = self.ahead
  self.ahead = nil
end

function Reader:next_group()
  self.at = self.at + 1
  self.group, self.offset = self.groups[self.at], 0
  self.tensors = self.group and self.ahead and self.ahead:receive((self.at - 1) % #self.ahead + 1)
  if not self.tensors then
    self:__close()
    self.tensors = self.group and read_group(self.sources, self.group)
  end
end

--- The next batch of each source, where it starts, and its length; or nil.
function Reader:next()
  if not self.group or self.offset >= self.group[2] then
    self:next_group()
  elseif self.ahead then
    self.ahead:advance()
  end
  if self.group then
    local batches, first = {}, self.offset
    self.offset = math.min(first + self.size, self.group[2])
    for i, x in ipairs(self.tensors) do
      batches[i] = core.slice(x, self.sources[i].axis - 1, first, self.offset)
    end
    return batches, self.group[1] + first, self.offset - first
  end
end

--- A source for a reader.
---@param spec table
---@param dim string
---@return table
function M.source(spec, dim)
  return { array = spec.array, axis = variable.axis_of(spec, dim), on_disk = variable.files(spec)[1] ~= nil }
end

--- Each range is {first, the one after the last}. The reader must be closed.
---@param sources table[]
---@param size integer
---@param ranges table[]
---@return table
function M.reader(sources, size, ranges)
  local groups = groups_of(ranges, group_rows(sources, size))
  return setmetatable(
    { sources = sources, size = size, groups = groups, at = 0, ahead = start_readers(sources, groups) },
    Reader
  )
end

---@param size any
---@return integer
function M.check_size(size)
  return math.type(size) == "integer" and size > 0 and size
    or text.fail("a batch must be a positive integer, not %s", core.type_phrase(size))
end

---@param value table a variable or a dataset
---@param size integer
---@param dim? any
---@return function
function M.of(value, size, dim)
  local frame, sources, names = convert.of(value), {}, {}
  local name, length = frames.dim(frame, dim or select(2, frames.sizes(frame))[1] or text.fail("it has no dimension"))
  frames.map(frame, function(spec, is_coordinate)
    if variable.axis_of(spec, name) and (frame.is_dataset or not is_coordinate) then
      sources[#sources + 1], names[#names + 1] = M.source(spec, name), spec.name
    end
  end)
  local reader = M.reader(sources, M.check_size(size), { { 0, length } })
  local function step()
    local batches, start = reader:next()
    local named = {}
    for i, x in ipairs(batches or {}) do
      named[names[i]] = x
    end
    return batches and (frame.is_dataset and named or batches[1]), start
  end
  return step, nil, nil, reader
end

return M
