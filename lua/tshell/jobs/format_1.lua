-- How a job.json of format 1 describes a job's source and model. These texts were stored, so they must not change.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local identity = require("tshell.jobs.identity")
local kinds = require("tshell.base.kinds")
local variable = require("tshell.dataset.variable")

local M = {}

-- SIZE:SECONDS.NANOSECONDS for each file.
local function add_stamps(stamps, path)
  for _, file in ipairs(identity.files_under(path)) do
    stamps[#stamps + 1] = core.file_stamp(file.path)
  end
end

local function hash(x)
  return core.hash(x.dtype == "string" and core.strings_counted(x) or x)
end

-- The first row and the last; but all of an array in memory in place of its first.
local function add_rows(marks, a)
  for _, row in ipairs({ 0, a.shape[1] - 1 }) do
    marks[#marks + 1] = hash(row == 0 and a.tensor or a.read(array.along(array.slab(a.shape), 1, row, 1)))
  end
end

---@param inputs table[] frames of one variable each
---@return string
function M.of_source(inputs)
  local marks, seen = {}, {}
  for _, frame in ipairs(inputs) do
    local spec = frame.vars[1]
    marks[#marks + 1] = ("%s %s %s"):format(spec.name, spec.array.dtype, table.concat(spec.array.shape, "x"))
    for _, file in ipairs(variable.files(spec)) do
      if file.path and not seen[file] then
        add_stamps(marks, file.path)
      end
      seen[file] = true
    end
    if array.size(spec.array.shape) > 0 then
      add_rows(marks, spec.array)
    end
  end
  return hash(core.from_string(table.concat(marks, "\n")))
end

---@param f any
---@return string
function M.of_model(f)
  local stamps = {}
  if kinds.class_name(f) == "model" then
    add_stamps(stamps, f.path)
  end
  return table.concat(stamps)
end

return M
