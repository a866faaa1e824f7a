-- Many pictures or sounds as one variable, whose first dimension runs over the files. Only the first file is read
-- when they are opened, and each of the others when it is indexed.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

local PICTURES = { name = "image", dims = { "file", "y", "x", "channel" }, options = "resize, crop or channels" }
local SOUNDS = { name = "sound", dims = { "file", "frame", "channel" }, options = "frames, mono or sample_rate" }

local function description_of(x, rate)
  return ("%s %s%s"):format(x.dtype, x.shape, rate and (" at %d Hz"):format(rate) or "")
end

local function file_names(files)
  local names = {}
  for i, file in ipairs(files) do
    names[i] = file.name
  end
  local values = array.of_tensor(core.tensor(names, "string", "cpu"))
  return { name = "file", path = "/file", dims = { "file" }, attrs = {}, encoding = {}, array = values }
end

---@param paths any[]
---@param options table
---@param open function gives the tensor of one file, and for a sound its rate
---@return table
function M.open(paths, options, open)
  local files = {}
  for i, path in ipairs(paths) do
    if type(path) ~= "string" then
      text.fail("pictures and sounds are stacked along one dimension, from a plain list of paths")
    end
    files[i] = source.new(path)
  end
  local first, rate = open(paths[1], options)
  if not core.is_tensor(first) then
    text.fail("%s is neither a picture nor a sound", files[1].name)
  end
  local kind = rate and SOUNDS or PICTURES
  local expected = description_of(first, rate)
  local function read_one(place)
    local x, own_rate = open(paths[place], options)
    local found = core.is_tensor(x) and description_of(x, own_rate) or "something else"
    if found ~= expected then
      local message = "%s is %s, but %s is %s: the option %s makes them alike"
      text.fail(message, files[place].name, found, files[1].name, expected, kind.options)
    end
    return x
  end
  local stacked = { shape = { #paths, first.shape:unpack() }, dtype = first.dtype }
  stacked.chunks = { 1, first.shape:unpack() }
  function stacked.read(slab)
    local parts = {}
    for i = 1, slab.count[1] do
      parts[i] = array.part(read_one(slab.start[1] + (i - 1) * slab.step[1] + 1), array.along(slab, 1))
    end
    return ts.stack(parts)
  end
  return variable.new({
    name = kind.name,
    path = "/" .. kind.name,
    dims = table.move(kind.dims, 1, #stacked.shape, 1, {}),
    attrs = { sample_rate = rate },
    encoding = {},
    array = stacked,
    coords = { file = file_names(files) },
    files = files,
  })
end

return M
