-- What ecCodes tells of fields, by the names of its keys. A key is written as eccodes.c takes it: "level:d".
local core = require("tshell.core")
local helper = require("tshell.formats.helper")

local M = {}

local ROOM = 1 << 20

-- What ecCodes gives for a key that the message marks as missing.
local MISSING = { [2147483647] = true, [-1e100] = true }

local function ask(words, number, messages)
  words = words:gsub("%s+", " "):gsub("^ ", "")
  local answers = core.helper_ask("grib", words, number, ROOM, messages)
  for i, answer in ipairs(answers) do
    local next_value, keys = helper.values(answer), {}
    for name in words:gmatch("(%w+):") do
      local value = next_value()
      if value == value and not MISSING[value] then
        keys[name] = value
      end
    end
    answers[i] = keys
  end
  return answers
end

--- A table of those keys for each field, from its headers alone.
---@param fields table[]
---@param words string
---@return table[]
function M.of_headers(fields, words)
  local headers = {}
  for i, field in ipairs(fields) do
    headers[i] = field.headers
  end
  return ask(words, -1, headers)
end

--- The same, but ecCodes is asked only about the first of the fields that have the same `likeness`. Those share
--- one table.
---@param fields table[]
---@param words string
---@param likeness fun(field: table, index: integer): string
---@return table[]
function M.of_alike(fields, words, likeness)
  local numbers, firsts, found = {}, {}, {}
  for i, field in ipairs(fields) do
    local key = likeness(field, i)
    if not numbers[key] then
      table.insert(firsts, field)
      numbers[key] = #firsts
    end
    found[i] = numbers[key]
  end
  local answers = M.of_headers(firsts, words)
  for i, number in ipairs(found) do
    found[i] = answers[number]
  end
  return found
end

--- The whole message of a field.
---@param field table
---@return string
function M.message_of(field)
  return field.file:read(field.offset, field.size)
end

--- The same as `of_headers` for one field, with keys that depend on the rest of its message.
---@param field table
---@param words string
---@return table
function M.of_message(field, words)
  return ask(words, field.place, { M.message_of(field) })[1]
end

return M
