-- Small helpers for messages and listings.
local core = require("tshell.core")

local M = {}

--- Raises a formatted message, after the user's line and the function that they called.
---@param format string
function M.fail(format, ...)
  core.fail(require("tshell.base.url").printable_within(format:format(...)))
end

--- What an object of a class keeps under a private key. Raises for any other value.
---@param object any
---@param class table its metatable
---@param key table
---@return table
function M.own(object, class, key)
  return getmetatable(object) == class and rawget(object, key)
    or M.fail("expected a %s, not %s: methods are called with a colon", class.__name, core.type_phrase(object))
end

--- Numbers come first, then the other keys in the order of their text.
---@param set table
---@return any[]
function M.sorted_keys(set)
  local keys = {}
  for key in pairs(set) do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    if (type(a) == "number") ~= (type(b) == "number") then
      return type(a) == "number"
    end
    return type(a) == "number" and a < b or type(a) ~= "number" and tostring(a) < tostring(b)
  end)
  return keys
end

--- How many letters must be added, dropped, changed, or swapped with a neighbour, to make one of the other.
---@param a string
---@param b string
---@return integer
function M.edit_distance(a, b)
  local two_above, above = {}, {}
  for j = 0, #b do
    above[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local changed = above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
      row[j] = math.min(changed, above[j] + 1, row[j - 1] + 1)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], two_above[j - 2] + 1)
      end
    end
    two_above, above = above, row
  end
  return above[#b]
end

--- " (did you mean 'x'?)" when `name` may be a slip of the fingers for one of `known`; otherwise "".
---@param name string
---@param known string[]
---@return string
function M.hint(name, known)
  local most_slips = #name < 6 and 1 or 2
  local best
  for _, candidate in ipairs(known) do
    if math.abs(#candidate - #name) <= most_slips then
      local slips = M.edit_distance(name:lower(), candidate:lower())
      if slips <= most_slips and slips < #name then
        best = candidate
        most_slips = slips - 1
      end
    end
  end
  return best and (" (did you mean '%s'?)"):format(best) or ""
end

-- Options that are true or false wherever they are taken. In Lua, 0 and "false" would count as true.
local SWITCHES = {}
for name in ([[affine after all ascending batch_first bias bidirectional causal center drop elementwise_affine
  extrapolate fail_fast include_lowest interleaved keep_attrs keepdims left optimize pct quiet
  roll_coords separate skipna special strict
  truncation]]):gmatch("%S+") do
  SWITCHES[name] = true
end

--- Raises on a key of `options` that is not among `known`, and on a switch that is not true or false.
---@param options table?
---@param known string[]
---@return table options or an empty table for nil
function M.check_options(options, known)
  if options ~= nil and type(options) ~= "table" then
    M.fail("options must be a table, not %s", core.type_phrase(options))
  end
  local allowed = {}
  for _, name in ipairs(known) do
    allowed[name] = true
  end
  for name, value in pairs(options or {}) do
    if allowed[name] and SWITCHES[name] and type(value) ~= "boolean" then
      M.fail("%s must be true or false, not %s", name, core.type_phrase(value))
    elseif not allowed[name] then
      local hint = M.hint(tostring(name), known)
      local all = (" (the options are: %s)"):format(#known > 0 and table.concat(known, ", ") or "none")
      M.fail("unknown option '%s'%s", name, hint ~= "" and hint or all)
    end
  end
  return options or {}
end

--- An option that must be nil, or a whole number that is not negative.
---@param what string
---@param value any
---@return integer?
function M.optional_count(what, value)
  local count = type(value) == "number" and math.tointeger(value)
  return value
    and (count and count >= 0 and count or M.fail("%s must be a whole number, not %s", what, core.type_phrase(value)))
end

--- Raises unless `value` is a key of `choices`, and gives what is under it.
---@param what string
---@param value any
---@param choices table
---@return any
function M.choose(what, value, choices)
  if choices[value] == nil then
    M.fail("%s must be one of %s, not '%s'", what, table.concat(M.sorted_keys(choices), ", "), value)
  end
  return choices[value]
end

local ESCAPES = { ["\n"] = "\\n", ["\t"] = "\\t", ["\r"] = "\\r" }

local function escape(byte)
  return ESCAPES[byte] or ("\\x%02x"):format(byte:byte())
end

--- Text from a file, made safe for a terminal: control characters and stray bytes are escaped.
---@param text string
---@return string
function M.printable(text)
  local unsafe = utf8.len(text) and "[\0-\31\127]" or "[\0-\31\127-\255]"
  return (
    text:gsub(unsafe, escape):gsub("\194[\128-\159]", function(control)
      return (control:gsub(".", escape))
    end)
  )
end

---@param text string
---@return string
function M.quote(text)
  return '"' .. M.printable((text:gsub('["\\]', "\\%0"))) .. '"'
end

---@param text string
---@return integer
function M.width(text)
  return utf8.len(text) or #text
end

--- Cuts text to a width, and marks the cut.
---@param text string
---@param width integer
---@return string
function M.shorten(text, width)
  if M.width(text) <= width then
    return text
  end
  local keep = math.max(width - 3, 1)
  return text:sub(1, utf8.len(text) and utf8.offset(text, keep + 1) - 1 or keep) .. "..."
end

--- Rows of cells as lines with aligned columns.
---@param rows string[][]
---@param indent string
---@return string[]
function M.columns(rows, indent)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do
      widths[i] = math.max(widths[i] or 0, (i < #row or i > 3) and M.width(cell) or math.min(#cell, 1))
    end
  end
  for r, row in ipairs(rows) do
    local cells = {}
    for i, cell in ipairs(row) do
      cells[i] = widths[i] > 0 and cell .. (" "):rep(widths[i] - M.width(cell) + 2) or ""
    end
    lines[r] = indent .. table.concat(cells):gsub(" +$", "")
  end
  return lines
end

--- Words in as few lines as the terminal's width allows, up to 100.
---@param words string[]
---@param indent string
---@return string
function M.filled(words, indent)
  local lines, width = {}, math.min(core.terminal_width(), 100) - #indent
  for _, word in ipairs(words) do
    local joined = lines[1] and lines[#lines] .. " " .. word
    if joined and M.width(joined) <= width then
      lines[#lines] = joined
    else
      lines[#lines + 1] = word
    end
  end
  return indent .. table.concat(lines, "\n" .. indent)
end

--- "[1, 0]", for a row-major position in a block that may start elsewhere than at 0.
---@param flat integer
---@param lengths integer[]
---@param start? integer[]
---@return string
function M.place(flat, lengths, start)
  local place = {}
  for axis = #lengths, 1, -1 do
    place[axis], flat = (start and start[axis] or 0) + flat % lengths[axis], flat // lengths[axis]
  end
  return "[" .. table.concat(place, ", ") .. "]"
end

--- "1 node", "3 nodes"
---@param count integer
---@param noun string
---@return string
function M.count(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

--- Lists of the items that have the same key, in the order in which the keys first come.
---@param items any[]
---@param key_of function
---@return table[]
function M.grouped(items, key_of)
  local groups, by_key = {}, {}
  for _, item in ipairs(items) do
    local key = key_of(item)
    if not by_key[key] then
      by_key[key] = {}
      table.insert(groups, by_key[key])
    end
    table.insert(by_key[key], item)
  end
  return groups
end

--- The words of a text, in order.
---@param written string
---@return string[]
function M.words(written)
  local words = {}
  for word in written:gmatch("%S+") do
    table.insert(words, word)
  end
  return words
end

--- The set of the words in a text.
---@param words string
---@return table<string, boolean>
function M.set_of(words)
  local set = {}
  for word in words:gmatch("%S+") do
    set[word] = true
  end
  return set
end

return M
