-- What the components of a tokenizer share. Each is built from its entry in tokenizer.json.
local core = require("tshell.core")
local json = require("tshell.base.json")
local origins_of = require("tshell.pretrained.tokenizer.origins")
local refuse = require("tshell.dataset.source").refuse

local M = {}

M.CHARACTER = "[\0-\127\194-\244][\128-\191]*"

-- What Rust's \w matches, as the members of a class.
M.WORD = [[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200c}\x{200d}]]

--- A setting, unless it is absent or null.
---@param value any
---@param otherwise any
---@return any
function M.setting(value, otherwise)
  if value == nil or rawequal(value, json.null) then
    return otherwise
  end
  return value
end

--- What the builder for an entry's type makes of it; nil for null.
---@param what string
---@param builders table
---@param entry any
---@return any
function M.build(what, builders, entry)
  if M.setting(entry) then
    return (builders[entry.type] or refuse("its %s '%s' is not supported", what, entry.type))(entry)
  end
end

--- A function that hands both results of each of a list of functions to the next.
---@param steps function[]
---@return function
function M.chain(steps)
  return function(value, context)
    for _, step in ipairs(steps) do
      value, context = step(value, context)
    end
    return value, context
  end
end

--- The same for a list of components.
---@param what string
---@param builders table
---@param entries table[]
---@return function
function M.sequence(what, builders, entries)
  local steps = {}
  for i, entry in ipairs(entries) do
    steps[i] = M.build(what, builders, entry)
  end
  return M.chain(steps)
end

--- A function that replaces each match by a string, or by what a function gives for it. It also takes and gives
--- origins, if they are wanted.
---@param regex userdata
---@param replacement string|function
---@return function
function M.replacer(regex, replacement)
  return function(text, origins)
    local old = core.regex_split(regex, text)
    local new = origins and table.move(old, 1, #old, 1, {}) or old
    for i = 2, #old, 2 do
      new[i] = type(replacement) == "string" and replacement or replacement(old[i])
    end
    return table.concat(new), origins and origins_of.replaced(origins, old, new)
  end
end

--- The list of what `convert(item, position)` gives for each item.
---@param list any[]
---@param convert function
---@return any[]
function M.map(list, convert)
  local converted = {}
  for i, item in ipairs(list) do
    converted[i] = convert(item, i)
  end
  return converted
end

--- Byte-level tokenizers write each byte as a printable character. Gives both directions, as tables.
---@return table
---@return table
function M.byte_alphabet()
  local characters, bytes, spare = {}, {}, 256
  for byte = 0, 255 do
    local printable = byte > 32 and byte < 127 or byte > 160 and byte ~= 173
    local character = utf8.char(printable and byte or spare)
    characters[string.char(byte)], bytes[character] = character, string.char(byte)
    spare = printable and spare or spare + 1
  end
  return characters, bytes
end

--- "always", "first" or "never": which pieces of text Metaspace puts its mark in front of.
---@param entry table
---@return string
function M.prepend_scheme(entry)
  return entry.add_prefix_space == false and "never" or M.setting(entry.prepend_scheme, "always")
end

return M
