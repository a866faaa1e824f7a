-- Boxes, masks and their labels over a picture.
--
-- An overlay has its `marks`, each with a `colour`, perhaps a `label`, and either `sides` (left, top, right, bottom) or
-- a `middle`, as shares of the plot's width and height. For masks it has a `tint`: the colour over each cell, or NaN.
local colours = require("tshell.plot.colours")
local core = require("tshell.core")
local series_of = require("tshell.plot.series")
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

local FONT, LINE, WHITE = 11, 15, 0xffffff

local function read_labels(given)
  local labels = core.is_tensor(given) and given:totable() or given
  if labels ~= nil and type(labels) ~= "table" then
    text.fail("labels must be a list, not %s", core.type_phrase(given))
  end
  local list = {}
  for i, label in ipairs(labels or {}) do
    if type(label) ~= "string" and type(label) ~= "number" then
      text.fail("a label is a text or a number, not %s", core.type_phrase(label))
    end
    list[i] = text.printable(tostring(label))
  end
  return labels and list
end

local function read_boxes(given)
  local boxes = core.tensor(given, "float64", "cpu")
  if boxes.size == 0 then
    return {}
  elseif boxes.ndim == 0 or boxes.ndim > 2 or boxes.shape[-1] ~= 4 or not boxes:isfinite():all() then
    text.fail("boxes are (boxes, 4) finite numbers, left, top, right and bottom in pixels; not %s", boxes.shape)
  end
  boxes = boxes:reshape({ -1, 4 })
  if boxes[":, 2:"]:less(boxes[":, :2"]):any() then
    text.fail("a box ends before it starts: give left, top, right and bottom, and not a width and a height")
  end
  return boxes:totable()
end

-- The number of the mask on each cell, from 1, or 0; and how many there are. Later masks lie on top.
local function read_masks(given, rows, columns)
  local masks = core.tensor(given, nil, "cpu")
  if masks.ndim < 2 or masks.ndim > 3 or masks.shape[-2] ~= rows or masks.shape[-1] ~= columns then
    text.fail("masks must be (%d, %d) as the picture is, or a stack of those; not %s", rows, columns, masks.shape)
  elseif masks.ndim == 2 and masks.dtype:find("int") and masks:min() >= 0 then
    return masks:astype("int64"), nil
  elseif masks.size > 0 and not masks:equal(0):logical_or(masks:equal(1)):all() then
    text.fail("masks must be true or false, or a map of classes from 0: compare scores with a threshold first")
  end
  masks = masks.ndim == 2 and masks["None"] or masks
  local numbers = ts.zeros({ rows, columns }, { dtype = "int64", device = "cpu" })
  for i, mask in ipairs(ts.unstack(masks)) do
    numbers[mask:astype("bool")] = i
  end
  return numbers, #masks
end

-- Marks with the same label have the same colour.
local function colour_of(labels, number)
  local known = {}
  local count = 0
  for i = 1, labels and number or 0 do
    if not known[labels[i]] then
      count = count + 1
      known[labels[i]] = count
    end
  end
  return series_of.colour(labels and known[labels[number]] or number)
end

local function share_at(edges, place)
  local places = ts.arange(#edges, { dtype = "float64", device = "cpu" })
  return ts.interp(core.tensor({ place }, "float64", "cpu"), places, edges)[0]
end

local function add_boxes(overlay, picture, boxes, labels)
  for i, box in ipairs(boxes) do
    local x1, x2 = share_at(picture.x_edges, box[1]), share_at(picture.x_edges, box[3])
    local y1, y2 = share_at(picture.y_edges, box[2]), share_at(picture.y_edges, box[4])
    local sides = { math.min(x1, x2), math.min(y1, y2), math.max(x1, x2), math.max(y1, y2) }
    table.insert(overlay.marks, { sides = sides, label = labels and labels[i], colour = colour_of(labels, i) })
  end
end

-- The label stands on the mask's own cell that is nearest to its middle.
local function middle_of(picture, is_inside)
  local cells = ts.argwhere(is_inside):astype("float64") + 0.5
  local cell = cells[(cells - cells:mean(0)):square():sum(1):argmin()]
  return { share_at(picture.x_edges, cell[1]), share_at(picture.y_edges, cell[0]) }
end

local function add_masks(overlay, picture, numbers, labels, is_named)
  local rows, columns = numbers.shape:unpack()
  overlay.tint = ts.full({ rows, columns, 3 }, ts.nan, { dtype = "float32", device = "cpu" })
  for _, number in ipairs(ts.unique(numbers[numbers:greater(0)]):totable()) do
    local colour = colour_of(labels, number)
    local is_inside = numbers:equal(number)
    overlay.tint[is_inside] = colours.channels(core.tensor({ colour }, "int64", "cpu"))[0]
    if labels and is_named then
      table.insert(overlay.marks, { middle = middle_of(picture, is_inside), label = labels[number], colour = colour })
    end
  end
end

--- Gives a picture the overlay that the options of ts.imshow ask for.
---@param picture table
---@param options table
function M.add(picture, options)
  local overlay = { marks = {} }
  local labels = read_labels(options.labels)
  local boxes = options.boxes and read_boxes(options.boxes)
  if labels and boxes and #labels ~= #boxes then
    text.fail("there are %d labels for %d boxes", #labels, #boxes)
  elseif not boxes and not options.masks then
    text.fail("labels have no use without boxes or masks")
  end
  if options.masks then
    local numbers, count = read_masks(options.masks, picture.values.shape[0], picture.values.shape[1])
    if labels and (count and #labels ~= count or #labels < numbers:max()) then
      text.fail("there are %d labels for %d masks", #labels, count or numbers:max())
    end
    add_masks(overlay, picture, numbers, labels, not boxes)
  end
  add_boxes(overlay, picture, boxes or {}, labels)
  picture.overlay = overlay
end

local function around(left, top, right, bottom)
  return core.tensor({ left, top, right, top, right, bottom, left, bottom, left, top }, "float64", "cpu")
end

-- It stays within the frame.
local function draw_label(canvas, mark, x, y, across, frame)
  local width = core.canvas_text(canvas, mark.label, nil, nil, nil, nil, WHITE, FONT) + 6
  local left = math.max(math.min(x - across * width, frame.x + frame.width - width), frame.x)
  local top = math.max(math.min(y, frame.y + frame.height - LINE), frame.y)
  core.canvas_mark(canvas, "area", around(left, top, left + width, top + LINE), mark.colour, 1, 1)
  core.canvas_text(canvas, mark.label, left + 3, top + LINE / 2, 0, false, WHITE, FONT)
end

--- The boxes and the labels. The tint is part of the picture's colours.
---@param canvas userdata
---@param overlay table
---@param frame table the `x`, `y`, `width` and `height` of the picture
function M.draw(canvas, overlay, frame)
  local function place(across, down)
    return frame.x + across * frame.width, frame.y + down * frame.height
  end
  core.canvas_mark(canvas, "clip", around(frame.x, frame.y, place(1, 1)))
  for _, mark in ipairs(overlay.marks) do
    if mark.sides then
      local left, top = place(mark.sides[1], mark.sides[2])
      core.canvas_mark(canvas, "line", around(left, top, place(mark.sides[3], mark.sides[4])), mark.colour, 2, 1)
    end
  end
  for _, mark in ipairs(overlay.marks) do
    local x, y = place(table.unpack(mark.sides or mark.middle, 1, 2))
    local is_seen = x <= frame.x + frame.width and y <= frame.y + frame.height and (mark.sides or mark.middle)[1] >= 0
    if mark.label and is_seen and mark.sides then
      draw_label(canvas, mark, x - 1, y - LINE, 0, frame)
    elseif mark.label and is_seen then
      draw_label(canvas, mark, x, y - LINE / 2, 0.5, frame)
    end
  end
  core.canvas_mark(canvas, "clip", core.tensor({}, "float64", "cpu"))
end

--- For a terminal: calls `set(row, column, colour)` for each pixel on the outline of a box, counted from 1.
---@param overlay table
---@param rows integer
---@param columns integer
---@param set function
function M.trace(overlay, rows, columns, set)
  for _, mark in ipairs(overlay.marks) do
    local sides = mark.sides or { 2, 2, 2, 2 }
    local left, top = math.floor(sides[1] * columns) + 1, math.floor(sides[2] * rows) + 1
    local right, bottom = math.max(math.ceil(sides[3] * columns), left), math.max(math.ceil(sides[4] * rows), top)
    for row = math.max(top, 1), math.min(bottom, rows) do
      for column = math.max(left, 1), math.min(right, columns) do
        if row == top or row == bottom or column == left or column == right then
          set(row, column, mark.colour)
        end
      end
    end
  end
end

return M
