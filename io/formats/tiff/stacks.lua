-- Which pages of a TIFF form an array, and along which axes. OME, ImageJ and tifffile each tell that in the first
-- page's description. Otherwise, pages that are stored alike are one stack.
--
-- A stack is as pixels.lua takes it, and has the names of its own `dims`. It may have `scales`, which give for a
-- dimension the `step` and its `units`; the `labels` of its channels; and `attrs`.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local json = require("tshell.base.json")
local markup = require("tshell.formats.tiff.markup")
local pixels = require("tshell.formats.tiff.pixels")
local refuse = require("tshell.dataset.source").refuse
local tags = require("tshell.formats.tiff.tags")

local M = {}

local MOST_PLANES = 1 << 24

local function count_in(text, otherwise)
  if not text then
    return otherwise
  end
  local count = math.tointeger(tonumber(text))
  if not count or count < 0 or count > MOST_PLANES then
    refuse("the file is damaged: its description has '%s' for a count", text:sub(1, 20))
  end
  return count
end

-- From axes as {name, length}, the outermost first. Those of length 1 are left out, but an image always has a third.
local function stack_of(first, axes, plane)
  local stack = { first = first, dims = {}, shape = {}, plane = plane, scales = {}, attrs = {} }
  for _, axis in ipairs(axes) do
    if axis[2] ~= 1 then
      table.insert(stack.dims, axis[1])
      table.insert(stack.shape, axis[2])
    end
  end
  if array.size(stack.shape) > MOST_PLANES then
    refuse("the image has over %d planes", MOST_PLANES)
  end
  stack.has_band = #stack.dims == 0 or pixels.layout(first).samples > 1
  return stack
end

local function in_order(pages)
  return function(number)
    return { page = pages[number + 1] }
  end
end

local function set_scale(stack, dim, step, units)
  step = tonumber(step)
  if step and step > 0 and step < math.huge then
    stack.scales[dim] = { step = step, units = units }
  end
end

-- The images of OME's XML, each with its `pixels`, its `channels` and its `runs` of planes.
local function ome_images(xml)
  local images, own_id = {}, nil
  for name, attrs, text in markup.elements(xml) do
    local image = images[#images]
    if name == "OME" then
      own_id = attrs.UUID
    elseif name == "BinaryOnly" then
      return {}
    elseif name == "Image" then
      table.insert(images, { name = attrs.Name, channels = {}, runs = {} })
    elseif image and name == "Pixels" then
      image.pixels = attrs
    elseif image and name == "Channel" then
      table.insert(image.channels, attrs.Name or "")
    elseif image and name == "TiffData" then
      table.insert(image.runs, attrs)
    elseif image and name == "UUID" and image.runs[1] and text ~= own_id then
      image.runs[#image.runs].file = attrs.FileName
    end
  end
  return images
end

-- A function from a file's name to its pages. Other files of a set are opened when their planes are read.
local function pages_by_file(file, own_pages)
  local known = { [file.name:match("[^/]*$")] = own_pages }
  return function(name)
    if name and not known[name] then
      if file.bytes or name:find("[/\\\0]") then
        refuse("some of its planes are in '%s', which must lie beside it", name)
      end
      local other = require("tshell.formats.sibling")(file, file, name)
      known[name] = other:call("/", tags.pages, other)
    end
    return name and known[name] or own_pages
  end
end

-- For each plane's number, its `file` and the `index` of its page.
local function ome_places(image, axes, page_count)
  local places, total = {}, axes[1][2] * axes[2][2] * axes[3][2]
  for _, run in ipairs(image.runs[1] and image.runs or { {} }) do
    local first = 0
    for _, axis in ipairs(axes) do
      first = first * axis[2] + count_in(run["First" .. axis[1]:upper()], 0)
    end
    local start = count_in(run.IFD, 0)
    local count = count_in(run.PlaneCount or run.NumPlanes, run.IFD and 1 or page_count)
    image.planes_listed = (image.planes_listed or 0) + math.min(count, total)
    if image.planes_listed > MOST_PLANES then
      refuse("the image has over %d planes", MOST_PLANES)
    end
    for i = 0, math.min(count, total - first) - 1 do
      places[first + i] = { file = run.file, index = start + i + 1 }
    end
  end
  return places
end

local function ome_stack(image, pages, pages_of)
  local facts, axes = image.pixels, {}
  local order = (facts.DimensionOrder or ""):match("^XY([CTZ][CTZ][CTZ])$")
  if not order or order:find("(.).*%1") then
    refuse("the file is damaged: its OME metadata has no order of dimensions")
  end
  local own_run = image.runs[1] or {}
  local first = pages_of(own_run.file)[count_in(own_run.IFD, 0) + 1] or refuse("the file lacks its first plane")
  for letter in order:reverse():gmatch(".") do
    local length = count_in(facts["Size" .. letter], 1)
    if letter == "C" then
      length = length // pixels.layout(first).samples -- the samples of a pixel count among the channels
    end
    table.insert(axes, { letter:lower(), math.max(length, 1) })
  end
  local stack = stack_of(first, axes)
  local places = ome_places(image, axes, #pages)
  function stack.plane(number)
    local place = places[number] -- a plane that is not listed was never taken
    return place and { page = pages_of(place.file)[place.index] or refuse("the file lacks its plane %d", number) }
  end
  for _, letter in ipairs({ "X", "Y", "Z" }) do
    local key = "PhysicalSize" .. letter
    set_scale(stack, letter:lower(), facts[key], facts[key .. "Unit"] or "µm")
  end
  set_scale(stack, "t", facts.TimeIncrement, facts.TimeIncrementUnit or "s")
  stack.labels = table.concat(image.channels) ~= "" and image.channels or nil
  stack.attrs.long_name = image.name
  return stack
end

local function of_ome(file, pages, description)
  local stacks, pages_of = {}, pages_by_file(file, pages)
  for _, image in ipairs(ome_images(description)) do
    table.insert(stacks, image.pixels and ome_stack(image, pages, pages_of))
  end
  return stacks[1] and stacks
end

-- Past 4 GiB, ImageJ writes one directory, and then all the planes.
local function of_imagej(pages, description)
  local facts = {}
  for key, value in description:gmatch("%f[%w](%w+)=([^\n]*)") do
    facts[key] = value
  end
  local count = count_in(facts.images, #pages)
  local axes = {
    { "t", count_in(facts.frames, 1) },
    { "z", count_in(facts.slices, 1) },
    { "c", count_in(facts.channels, 1) },
  }
  if axes[1][2] * axes[2][2] * axes[3][2] ~= count then
    axes = { { "page", count } }
  end
  local plane, size = in_order(pages), pixels.plain_size(pages[1])
  if #pages == 1 and count > 1 and size then
    function plane(number)
      return { page = pages[1], shift = number * size }
    end
  elseif #pages ~= count then
    return nil -- another program has changed the pages, and kept the description
  end
  local stack = stack_of(pages[1], axes, plane)
  if facts.unit and facts.unit ~= "pixel" then
    local units = facts.unit:gsub("\\u00B5", "µ")
    set_scale(stack, "x", 1 / (pages[1]:number("x_resolution") or 0), units)
    set_scale(stack, "y", 1 / (pages[1]:number("y_resolution") or 0), units)
    set_scale(stack, "z", facts.spacing, units)
  end
  set_scale(stack, "t", facts.finterval, facts.tunit or "s")
  return { stack }
end

-- tifffile notes the array's shape, whose first axes run over the pages.
local function shaped_axes(pages)
  local description = pages[1]:text("description") or ""
  local is_json, document = core.try(json.decode, description:find("^{") and description or "null")
  if not is_json or not json.is_object(document) or not json.is_list(document.shape) then
    return nil
  end
  local letters = type(document.axes) == "string" and document.axes:lower() or ""
  local axes, product, taken = {}, 1, { x = true, y = true, q = true, i = true }
  for axis, length in ipairs(document.shape) do
    if product == #pages or math.type(length) ~= "integer" or length < 1 or length > #pages then
      break
    end
    local letter = letters:match("^%l", axis)
    local name = axis == 1 and "page" or "page_" .. axis
    if letter and not taken[letter] then
      name = letter
      taken[letter] = true
    end
    axes[axis] = { name, length }
    product = product * length
  end
  return product == #pages and axes or nil
end

local function of_alike(pages)
  local sets, by_signature = {}, {}
  for _, page in ipairs(pages) do
    local signature = pixels.layout(page).signature
    local starts_anew = (page:text("description") or ""):find('^{"shape"')
    if not by_signature[signature] or starts_anew then
      by_signature[signature] = {}
      table.insert(sets, by_signature[signature])
    end
    table.insert(by_signature[signature], page)
  end
  for i, set in ipairs(sets) do
    sets[i] = stack_of(set[1], shaped_axes(set) or { { "page", #set } }, in_order(set))
  end
  return sets
end

--- The stacks that some pages of a file form.
---@param file table
---@param pages table[]
---@return table[]
function M.of(file, pages)
  local description, stacks = pages[1]:text("description") or "", nil
  if description:find("<[%w:]*OME[%s>]") then
    stacks = of_ome(file, pages, description)
  elseif description:find("^ImageJ=") then
    stacks = of_imagej(pages, description)
  end
  return stacks or of_alike(pages)
end

--- The same stack of the pages that hang below each of its own.
---@param stack table
---@param index integer from 0
---@return table
function M.below(stack, index)
  local function subpage(page)
    page.below = page.below or {}
    page.below[index] = page.below[index] or page:subpage(index) or refuse("a plane lacks its overview")
    return page.below[index]
  end
  local smaller = setmetatable({ first = subpage(stack.first) }, { __index = stack })
  function smaller.plane(number)
    local plane = stack.plane(number)
    return plane and { page = subpage(plane.page) }
  end
  return smaller
end

return M
