-- A plot as text, in Unicode's block characters. `depth` is the bits of a colour: 24, 8, or nil for none.
local axes = require("tshell.plot.axis")
local raster = require("tshell.plot.raster")
local series_of = require("tshell.plot.series")
local text = require("tshell.base.text")
local ts = require("tshell")
local wrap = require("tshell.plot.wrap")

local RESET = "\27[0m"

-- Lines of this colour get the terminal's own, since its background may be dark.
local INK = 0x222222

local function characters(written)
  local list = {}
  for character in written:gmatch(utf8.charpattern) do
    list[#list + 1] = character
  end
  return list
end

local QUARTERS, EIGHTHS, SHADES =
  characters(" ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█"),
  characters(" ▁▂▃▄▅▆▇█"),
  characters("·░▒▓█")

-- Of the 256 colours, a cube of six levels and 24 greys are the same on every terminal.
local function nearest_of_256(red, green, blue)
  local function level(byte)
    if byte < 48 then
      return 0
    end
    return byte < 115 and 1 or (byte - 35) // 40
  end
  local is_grey = math.max(red, green, blue) - math.min(red, green, blue) < 12 and green > 4 and green < 247
  return is_grey and 232 + math.min((green - 3) // 10, 23) or 16 + 36 * level(red) + 6 * level(green) + level(blue)
end

local function paint(colour, depth, behind)
  local red, green, blue, layer = colour >> 16 & 255, colour >> 8 & 255, colour & 255, behind and 48 or 38
  return depth == 24 and ("\27[%d;2;%d;%d;%dm"):format(layer, red, green, blue)
    or ("\27[%d;5;%dm"):format(layer, nearest_of_256(red, green, blue))
end

local function painted(words, colour, depth)
  return depth and colour and paint(colour, depth) .. words .. RESET or words
end

-- Calls set(x, y) for each cell that a series touches.
local function trace(points, style, set)
  local last
  for _, at in ipairs(points:totable()) do
    local from, is_there = style ~= "dots" and last or at, at[1] == at[1] and at[2] == at[2]
    local steps = is_there
      and math.min(math.ceil(math.max(math.abs(at[1] - from[1]), math.abs(at[2] - from[2]), 1)), 4000)
    for i = 1, steps or 0 do
      set(
        math.floor(from[1] + (at[1] - from[1]) * i / steps + 0.5),
        math.floor(from[2] + (at[2] - from[2]) * i / steps + 0.5)
      )
    end
    last = is_there and at or nil
  end
end

-- Calls set(row, column, colour), from 1, for each cell of a picture that a line or a dot lies on.
local function trace_over(plot, rows, columns, set)
  if plot and plot.picture.overlay then
    require("tshell.plot.overlay").trace(plot.picture.overlay, rows, columns, set)
  end
  for _, series in ipairs(plot and plot.series or {}) do
    if series.style ~= "area" then
      trace(series_of.points(plot, series, columns - 1, rows - 1), series.style, function(x, y)
        if x >= 0 and x < columns and y >= 0 and y < rows then
          set(y + 1, x + 1, series.colour)
        end
      end)
    end
  end
end

local function shaded_rows(picture, rows, columns, plot)
  local shares, present = raster.shares(picture, rows, columns)
  local lines = ts.where(present, (shares:mean(-1) * #SHADES):astype("int64"):minimum(#SHADES - 1) + 1, 0):totable()
  for _, row in ipairs(lines) do
    for c, shade in ipairs(row) do
      row[c] = SHADES[shade] or " "
    end
  end
  trace_over(plot, rows, columns, function(row, column)
    lines[row][column] = "+"
  end)
  for r, row in ipairs(lines) do
    lines[r] = table.concat(row)
  end
  return lines
end

-- A colour of 0 is none.
local function two_cells(top, bottom, depth)
  if top ~= 0 and bottom ~= 0 then
    return paint(top, depth) .. paint(bottom, depth, true) .. "▀"
  elseif top | bottom == 0 then
    return RESET .. " "
  end
  return RESET .. paint(top | bottom, depth) .. (top == 0 and "▄" or "▀")
end

-- With the series of a plot over it, if one is given.
local function picture_rows(picture, rows, columns, depth, plot)
  if not depth then
    return shaded_rows(picture, rows, columns, plot)
  end
  local colours, lines = raster.colours(picture, 2 * rows, columns):totable(), {}
  trace_over(plot, 2 * rows, columns, function(row, column, colour)
    colours[row][column] = 0xff000000 | colour
  end)
  for r = 1, rows do
    local cells = {}
    for c, top in ipairs(colours[2 * r - 1]) do
      cells[c] = two_cells(top, colours[2 * r][c], depth)
    end
    lines[r] = table.concat(cells) .. RESET
  end
  return lines
end

local function series_rows(plot, rows, columns, depth)
  local quarters, colours, lines = {}, {}, {}
  for _, series in ipairs(plot.series) do
    trace(series_of.points(plot, series, 2 * columns - 1, 2 * rows - 1), series.style, function(x, y)
      local cell = x >= 0 and x < 2 * columns and y // 2 * columns + x // 2
      quarters[cell] = (quarters[cell] or 0) | 1 << x % 2 + y % 2 * 2
      colours[cell] = series.colour ~= INK and series.colour or nil
    end)
  end
  for r = 0, rows - 1 do
    local cells = {}
    for cell = r * columns, (r + 1) * columns - 1 do
      cells[#cells + 1] = painted(QUARTERS[(quarters[cell] or 0) + 1], colours[cell], depth)
    end
    lines[r + 1] = table.concat(cells)
  end
  return lines
end

-- A column has the tallest bar that it meets, so that none is lost.
local function bar_rows(plot, rows, columns, depth)
  local series, heights, lines = plot.series[1], {}, {}
  local edges = (axes.share(plot.x, series.x) * columns):clip(-1, columns + 1):totable()
  for i, share in ipairs(axes.share(plot.y, series.y):totable()) do
    local left, right = math.min(edges[i], edges[i + 1]), math.max(edges[i], edges[i + 1])
    local first = math.min(math.max(math.floor(left + 0.5), 0) + 1, columns)
    local is_seen = share > 0 and right > 0 and left < columns
    for c = first, is_seen and math.max(math.floor(right + 0.5), first) or 0 do
      heights[c] = math.max(heights[c] or 0, math.ceil(math.min(share, 1) * rows * 8))
    end
  end
  for r = 1, rows do
    local cells = {}
    for c = 1, columns do
      cells[c] = EIGHTHS[math.min(math.max((heights[c] or 0) - 8 * (rows - r), 0), 8) + 1]
    end
    lines[r] = painted(table.concat(cells), series.colour, depth)
  end
  return lines
end

-- The line with the ticks, and the one with their texts.
local function lying_axis(axis, columns, margin)
  local rule, names = characters(("─"):rep(columns)), ""
  local ticks = axes.ticks(axis, function(words)
    return (text.width(words) + 4) / columns
  end)
  for _, tick in ipairs(ticks) do
    local at = math.floor(tick.share * (columns - 1) + 0.5)
    local start =
      math.max(math.min(margin + at - text.width(tick.text) // 2, margin + columns - text.width(tick.text)), 0)
    rule[at + 1] = "┬"
    names = start >= text.width(names) and names .. (" "):rep(start - text.width(names)) .. tick.text
      or (" "):rep(start) .. tick.text .. names:sub(start + #tick.text + 1)
  end
  return table.concat(rule), names
end

local function row_names(axis, rows)
  local names, widest = {}, 0
  for _, tick in
    ipairs(axes.ticks(axis, function()
      return 2 / rows
    end))
  do
    names[math.min(math.floor((1 - tick.share) * rows) + 1, rows)], widest =
      tick.text, math.max(widest, text.width(tick.text))
  end
  return names, widest
end

local function centred(words, margin, columns)
  return words and (" "):rep(math.max(margin + (columns - text.width(words)) // 2, 0)) .. words
end

local function add_key(lines, plot, margin, columns, depth)
  local named = {}
  for i, series in ipairs(series_of.named(plot, 12)) do
    named[i] = painted("■ ", series.colour, depth) .. series.label
  end
  local is_named = {}
  for _, mark in ipairs(plot.picture and plot.picture.overlay and plot.picture.overlay.marks or {}) do
    if mark.label and not is_named[mark.label] and #named < 12 then
      is_named[mark.label] = true
      table.insert(named, painted("■ ", mark.colour, depth) .. mark.label)
    end
  end
  lines[#lines + 1] = named[1] and (" "):rep(margin) .. table.concat(named, "   ")
  if plot.scale then
    local length = math.min(math.max(columns, 30), 60)
    local bar = picture_rows(raster.bar(plot.scale.map), 1, length, depth)[1]
    lines[#lines + 1] = (" "):rep(margin) .. bar .. (plot.scale.label and " " .. plot.scale.label or "")
    lines[#lines + 1] = select(2, lying_axis(plot.scale, length, margin))
  end
end

-- A character is about twice as tall as it is wide. Few cells get a whole number of characters each.
local function fit(plot, rows, columns)
  if not plot.aspect then
    return rows, columns
  end
  local cells = plot.picture and not plot.x.has_labels and plot.picture.values.shape[0] or math.huge
  local halves = math.min(2 * rows, math.floor(columns / plot.aspect))
  halves = halves >= cells and math.min(halves // cells, 4) * cells or halves
  return math.max(-(-halves // 2), 1), math.max(math.floor(halves * plot.aspect + 0.5), 1)
end

---@param plot table
---@param width integer in characters
---@param height integer
---@param depth? integer
---@return string
return function(plot, width, height, depth)
  local rows = math.max(math.min(height - 9, plot.picture and 24 or 14), 4)
  local margin = select(2, row_names(plot.y, rows)) + 3
  local columns
  rows, columns = fit(plot, rows, math.max(math.min(width, 110) - margin - 1, 8))
  local names = row_names(plot.y, rows)
  local lines = wrap(plot.title or "", function(line)
    return text.width(line) <= width - margin
  end, 6)
  for i, line in ipairs(lines) do
    lines[i] = centred(line, margin, columns)
  end
  lines[#lines + 1] = plot.y.label
  local is_bars = #plot.series == 1 and plot.series[1].style == "bars"
  local body = plot.picture and picture_rows(plot.picture, rows, columns, depth, plot)
    or (is_bars and bar_rows or series_rows)(plot, rows, columns, depth)
  for r, row in ipairs(body) do
    local name = names[r] or ""
    lines[#lines + 1] = (" "):rep(math.max(margin - 2 - text.width(name), 0))
      .. name
      .. (plot.y.hidden and "  " or names[r] and " ┤" or " │")
      .. row:gsub(" +$", "")
  end
  if not plot.x.hidden then
    local rule, ticks = lying_axis(plot.x, columns, margin)
    table.move(
      { (" "):rep(margin - 1) .. "└" .. rule, ticks, centred(plot.x.label, margin, columns) },
      1,
      3,
      #lines + 1,
      lines
    )
  end
  add_key(lines, plot, margin, columns, depth)
  return table.concat(lines, "\n")
end
