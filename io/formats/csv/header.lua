-- Finding the row that names the columns of a table, if there is one.
--
-- Typical rows show which columns hold numbers, times or booleans. The data starts at the latest where a row fits
-- those, and the header is a row above it that clashes with them. With no such columns, only widths tell.
local core = require("tshell.core")
local csv_text = require("tshell.formats.csv.text")
local refuse = require("tshell.dataset.source").refuse
local samples = require("tshell.formats.csv.sample")
local units = require("tshell.formats.csv.units")

local M = {}

local FIRST_YEAR, LAST_YEAR = 1500, 2200

local function row_at(search, index)
  return samples.row(search.sample, search.profile, index)
end

-- Only for a guess: with the option, the user has settled it.
local function note_guess(search, format, ...)
  if search.options.header == nil then
    table.insert(search.notes, format:format(...))
  end
end

local function fits(row)
  return row.fit > 0 and row.clash == 0
end

local function first_sure_data(search)
  local sample = search.sample
  for index = 1, #sample do
    local row = sample[index]
    if row.width >= sample.width and row.filled >= search.profile.filled and fits(row_at(search, index)) then
      return index
    end
  end
  return #sample + 1
end

-- The first column needs no name, since it may name the rows.
local function names_every_column(search, row)
  for i = 2, search.profile.extent do
    if search.profile[i].used and (row.cells[i] or "") == "" then
      return false
    end
  end
  return row.width <= search.sample.width or search.sample.span.delimiter ~= " "
end

-- Whether what clashes comes again further down, or is one word all along, as marks of missing values do.
local function has_placeholders(search, row)
  local words, count = {}, 0
  for i, column in ipairs(search.profile) do
    local cell = row.cells[i]
    if column.typed and row.kinds[i] == "text" then
      if column.seen[cell] then
        return true
      end
      count = count + (words[cell] and 0 or 1)
      words[cell] = true
    end
  end
  return count == 1 and row.clash > 1
end

local function has_repeats(cells)
  local seen = {}
  for _, cell in ipairs(cells) do
    if seen[cell] then
      return true
    end
    seen[cell] = true
  end
  return false
end

local function rows_of_names(search, data)
  local exact, wider = {}, {}
  for index = 1, data - 1 do
    local row = search.sample[index].width >= search.profile.extent and row_at(search, index)
    if row and row.fit == 0 and row.clash > 0 and names_every_column(search, row) then
      table.insert(row.width > search.sample.width and wider or exact, row)
    end
  end
  while #exact + #wider > 1 and #exact > 0 do
    local last, below = exact[#exact], search.sample[data]
    local starts_anew = last.after_gap and below and not below.after_gap
    if starts_anew or not units.judge(last.cells, search.profile) and not has_placeholders(search, last) then
      break
    end
    table.remove(exact)
  end
  return #exact > 0 and exact or { wider[#wider] }
end

local function has_data_between(search, top, bottom)
  for index = top + 1, bottom - 1 do
    if search.sample[index].width == search.sample.width and fits(row_at(search, index)) then
      return true
    end
  end
  return false
end

-- Of several rows that could name the columns, the upper ones may be titles, or the lower ones units or bad data.
local function choose_names(search, rows, data)
  local last, previous = rows[#rows], rows[#rows - 1]
  local options, below = search.options, search.sample[data]
  if not previous or last.after_gap and below and not below.after_gap then
    return last
  elseif search.profile.typed == 1 or options.units == false or has_data_between(search, rows[1].index, last.index) then
    return rows[1]
  elseif options.units then
    return previous
  elseif has_repeats(previous.cells) or previous.cells[1]:find("[:=]") or previous.index < last.index - 1 then
    return last
  elseif #rows > 2 and (search.profile.text > 0 or 3 * #rows > #search.sample.full) then
    return rows[1]
  elseif #rows > 2 or search.sample.span.delimiter == " " then
    note_guess(search, "line %d is read as the header, under a title: give skip or units if it is not", last.line)
    return last
  end
  local message = "line %d may be the header, units or data: give {skip = %d}, {units = true} or {units = false}"
  refuse(message, last.line, last.line - 1)
end

-- The whole numbers in the columns of numbers, if there is nothing else and each is greater than the last.
local function rising_numbers(search, row)
  local numbers = {}
  for i, column in ipairs(search.profile) do
    if column.typed and not (i == 1 and row.kinds[1] ~= column.kind) then
      local number = column.kind == "number" and (row.cells[i] or ""):find("^%d+$") and tonumber(row.cells[i])
      if not number or #numbers > 0 and number <= numbers[#numbers] then
        return {}
      end
      table.insert(numbers, number)
      numbers.over_decimals = numbers.over_decimals ~= false and column.decimals
      numbers.over_years = numbers.over_years or next(column.seen):find("^[12]%d%d%d$")
    end
  end
  return numbers
end

local function is_steady(numbers)
  for i = 3, #numbers do
    if numbers[i] - numbers[i - 1] ~= numbers[2] - numbers[1] then
      return false
    end
  end
  return #numbers > 1
end

local function are_years(numbers)
  return #numbers > 0 and numbers[1] >= FIRST_YEAR and numbers[#numbers] <= LAST_YEAR
end

-- A number such as 01 is unlike a column whose numbers are shorter, or have decimals.
local function has_odd_padding(search, row)
  local found = false
  for i, column in ipairs(search.profile) do
    local cell = row.cells[i] or ""
    if column.typed and not cell:find("^%d+$") then
      return false
    end
    for below in pairs(column.kind == "number" and cell:find("^0%d") and column.seen or {}) do
      found = found or below:find("%d") and (#below < #cell or below:find("[.,]"))
    end
  end
  return found
end

local function has_known_word(search, row)
  for i, column in ipairs(search.profile) do
    if column.kind == "text" and column.seen[row.cells[i]] then
      return true
    end
  end
  return false
end

-- Numbers name the columns beside an empty corner, as pandas writes them, or where they are unlike those below.
local function is_numbered_header(search, row)
  if row.index == #search.sample then
    return false
  end
  local numbers = rising_numbers(search, row)
  local counts_up = numbers[1] == 0 and numbers[#numbers] == #numbers - 1
  if row.cells[1] == "" and (counts_up or search.profile[1].kind and search.profile[1].kind ~= "number") then
    return true
  end
  local years = are_years(numbers) and not numbers.over_years and (row.words > 0 or numbers.over_decimals)
  local stands_out = row.words > 0 and not is_steady(rising_numbers(search, row_at(search, row.index + 1)))
  local series = #numbers > 2 and is_steady(numbers) and (numbers.over_decimals or stands_out)
  local names_labels = row.kinds[1] == "text" and search.profile[1].digits and not row.cells[1]:find("%d")
  if names_labels and search.profile[1].kind == "text" and #numbers > 1 then
    series = true -- as "gene" over g1 and g2
  end
  local are_odd = years and (#numbers > 1 or row.words > 0) or has_odd_padding(search, row)
  if are_odd and not has_known_word(search, row) or series then
    note_guess(search, "line %d is read as the header: give {header = false} if it is data", row.line)
    return true
  end
  return false
end

local function has_decimals(row)
  for i, kind in ipairs(row.kinds) do
    if kind == "time" or kind == "number" and row.cells[i]:find("[.,]") then
      return true
    end
  end
  return false
end

-- A header that leaves columns unnamed, or names some by numbers.
local function partial_header(search, data)
  local best
  for index = 1, data - 1 do
    local row = search.sample[index].width == search.sample.width and row_at(search, index)
    local is_data = row and row.fit > 0 and (row.clash == 0 or has_placeholders(search, row))
    if is_data or row and row.fit >= row.clash and row.fit > 0 and has_decimals(row) and row.kinds[1] ~= "text" then
      break
    elseif row and (row.clash > 0 or row.words > 0) and (not best or row.filled > best.filled) then
      best = row
    end
  end
  if best and best.fit > 0 and not is_steady(rising_numbers(search, best)) then
    note_guess(search, "line %d is read as the header: give {header = false} if it is data", best.line)
  end
  return best
end

-- R leaves out the cell over the names of the rows.
local function header_over_row_names(search)
  local sample, first = search.sample, search.sample.full[1]
  local row = row_at(search, first.index - 1)
  if not row or row.width ~= sample.width - 1 or row.filled < row.width or first.after_gap then
    return nil
  end
  local above, label = sample[row.index - 1], row_at(search, first.index)
  if above and above.width == row.width and row.width > 1 and not row.after_gap then
    return nil
  end
  local is_marked = row.quoted[1] and label.quoted[1] or sample.span.text:find("^ ", row.from + 1)
  local are_labels = search.profile[1].kind == "text" or label.cells[1]:find("^[01]$") and row.width > 1
  local is_plausible = are_labels and row.words == row.width and (row.width > 1 or search.profile.typed > 0)
  if search.profile[1].repeats or not (is_marked or is_plausible or search.options.header) then
    return nil
  elseif not is_marked and sample.span.delimiter ~= "\t" then
    note_guess(search, "line %d has a cell less than the rows, so they start with their names: or give skip", row.line)
  end
  return { cells = { "", table.unpack(row.cells) }, index = row.index, line = row.line, names_rows = true }
end

local function comment_cells(search, comment)
  local delimiter = search.sample.span.delimiter
  local is_name = delimiter ~= " " and (comment:find("^# of ") or comment:sub(2, 2) == delimiter)
  local bare = is_name and comment or comment:gsub("^[#%%/!]+ *", "")
  local span = csv_text.with(search.sample.span, { text = bare, from = 0, to = #bare })
  if span.aligned then
    span.delimiter = " "
  end
  local cells, kinds = core.csv_cells(span)
  for _, kind in ipairs(kinds) do
    if kind == "text" and #cells == search.sample.width and bare:find("[%a\128-\255]") then
      return cells
    end
  end
end

-- NumPy and many instruments write the header as the last comment, or as the last but one over the units.
local function commented_header(search)
  local comments = search.comments
  local last = #comments
  while last > 0 and not comments[last]:find("[%w\128-\255]") do
    last = last - 1
  end
  local cells = last > 0 and not comments[last]:find("^```") and comment_cells(search, comments[last])
  if not cells or #cells == 1 and cells[1]:find(" ") then
    return nil
  end
  local above = last > 1 and units.judge(cells, search.profile) and comment_cells(search, comments[last - 1])
  if above then
    return { cells = above, units = cells, index = 0, comment = last - 1 }
  end
  return { cells = cells, index = 0, comment = last }
end

local function header_over_values(search)
  local data = first_sure_data(search)
  local rows = rows_of_names(search, data)
  if #rows > 0 then
    return choose_names(search, rows, data)
  end
  local found = header_over_row_names(search) or commented_header(search)
  if found then
    return found
  end
  local partial = partial_header(search, data)
  if partial and partial.filled > 1 then
    return partial
  end
  local first = row_at(search, partial and partial.index + 1 or search.sample.full[1].index)
  return first and is_numbered_header(search, first) and first or partial
end

-- With only text, the header is the first row that is not sparse, as titles are.
local function header_over_text(search)
  local sample, extent = search.sample, search.profile.extent
  local found = header_over_row_names(search)
  local commented = not found and commented_header(search)
  if found or commented and search.comments[commented.comment]:find("^#%S") and sample.width > 1 then
    return found or commented
  end
  for index, row in ipairs(sample) do
    if row.width >= extent and (2 * row.filled > extent or row_at(search, index).cells[1] == "") then
      local above = sample[index - 1]
      if above and above.filled > 1 and above.width < extent and not row.after_gap and sample.span.delimiter ~= " " then
        refuse("line %d may be a title or the header: give skip or delimiter", above.line)
      end
      return row_at(search, index)
    end
  end
  return row_at(search, 1)
end

-- Where the data starts if no row names the columns. A narrower row just above could be lost, so that is a doubt.
local function start_without_header(search)
  local sample, first = search.sample, search.sample.full[1]
  local above = not first.after_gap and row_at(search, first.index - 1)
  if not above or search.options.header == false and not fits(above) then
    return first.index
  elseif search.options.header == false then
    local index = above.index
    while index > 1 and fits(row_at(search, index - 1)) do
      index = index - 1
    end
    return index
  end
  local is_spaced = sample.span.delimiter == " "
  local is_title = above.words > 0 and (above.width == 1 and sample.width > 2 or is_spaced and above.fit == 0)
  is_title = is_title or not table.concat(above.cells):find("[%w\128-\255]")
  if not is_title and not is_spaced and above.words > 0 and samples.has_number(above) then
    note_guess(search, "line %d is read as a title, and the columns have no names: or give skip", above.line)
  elseif not is_title and not (is_spaced and above.clash > above.fit) then
    local message = "line %d has %d of %d cells, and may be a title, the header or data: give skip, header or delimiter"
    refuse(message, above.line, above.width, sample.width)
  end
  return first.index
end

local function note_possible_header(search, row)
  local numbers = rising_numbers(search, row)
  local counts_up = #numbers > 2 and numbers[1] == 0 and is_steady(numbers)
  counts_up = counts_up or numbers[1] == 0 and numbers[#numbers] == #numbers - 1 and numbers.over_decimals
  local has_new_words = row.words > 0 and not has_known_word(search, row)
  if has_new_words or counts_up or are_years(numbers) and #numbers > 1 then
    note_guess(search, "line %d is read as data: give {header = true} if it names the columns", row.line)
  end
end

local function guess_header(search)
  local profile = search.profile
  if profile.typed > 0 or profile.text == 0 and row_at(search, 1).words == 0 then
    return header_over_values(search)
  end
  return header_over_text(search)
end

-- With `skip` the table starts on the next row, so the guess only says what that row is.
local function header_after_skip(search)
  local first = row_at(search, 1)
  local over_names = search.sample.full[1].index == 2 and header_over_row_names(search)
  if over_names or search.options.header then
    return over_names or first
  elseif fits(first) then
    return commented_header(search) or is_numbered_header(search, first) and first
  end
  return (first.clash > 0 or first.words > 0) and first
end

--- Gives the header or nil, and the index of the row after it. A header has `cells` and an `index`, which is 0 if it is
--- the `comment` of that number; then it may have `units` too.
---@param search table the `sample`, its `profile`, the `comments` above it, the `options`, and a list for `notes`
---@return table?
---@return integer
function M.find(search)
  local options = search.options
  local found
  if options.skip and options.header == false then
    return nil, 1
  elseif options.skip then
    found = header_after_skip(search)
  else
    found = guess_header(search)
  end
  if found and options.header ~= false then
    return found, found.index + 1
  elseif found and not found.names_rows then
    return nil, math.max(found.index, 1)
  elseif options.header then
    local first = row_at(search, search.sample.full[1].index)
    return first, first.index + 1
  end
  local start = options.skip and 1 or start_without_header(search)
  note_possible_header(search, row_at(search, start))
  return nil, start
end

return M
