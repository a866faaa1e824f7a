-- Regular expressions. Those of tokenizer.json are written for Oniguruma, and are put into PCRE2's syntax.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse

local M = {}

-- These go between the brackets of a class.
M.SPACE = [[\t-\r\x{85}\p{Z}]]
M.WORD = [[\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189}]]

local IN_CLASS = { s = M.SPACE, w = M.WORD, h = "0-9a-fA-F" }

-- Outside a class, Oniguruma also takes Latin-1's superscripts and fractions for parts of words.
local ALONE = { s = IN_CLASS.s, w = M.WORD .. [[\xb2\xb3\xb9\xbc-\xbe]], h = IN_CLASS.h }

-- Those that PCRE2 reads more narrowly or widely.
local GRAPHIC = [[\p{L}\p{M}\p{N}\p{P}\p{S}\p{Cf}\p{Co}]]
local POSIX = {
  alnum = [[\p{Alphabetic}\p{Nd}]],
  alpha = [[\p{Alphabetic}]],
  blank = [[\t\p{Zs}]],
  graph = GRAPHIC,
  lower = [[\p{Lowercase}]],
  print = GRAPHIC .. [[\p{Zs}]],
  punct = [[\p{P}\p{S}]],
  space = M.SPACE,
  upper = [[\p{Uppercase}]],
  word = M.WORD,
}

-- Escapes that are one character to Oniguruma, and more than that to PCRE2.
local PLAIN = { ["\\v"] = [[\x0b]], ["\\V"] = "V", ["\\Q"] = "Q", ["\\E"] = "E", ["\\p"] = "p", ["\\P"] = "P" }

local BOUNDARIES = { ["\\b"] = "(?:(?<=W)(?!W)|(?<!W)(?=W))", ["\\B"] = "(?:(?<=W)(?=W)|(?<!W)(?!W))" }

local CHARACTER = ".[\128-\191]*"

local TOKENS = { "^\\[pPx]%b{}", "^\\x%x%x?", "^\\u%x%x%x%x", "^\\" .. CHARACTER, "^" .. CHARACTER }

local function token_at(source, at)
  for _, form in ipairs(TOKENS) do
    local token = source:match(form, at)
    if token then
      return token, at + #token
    end
  end
  refuse("its pattern '%s' has a class that does not end", source)
end

-- To PCRE2, a script's bare name also means the punctuation that is used with it.
local function respelt(token)
  local script, changes = token:gsub("^(\\[pP]{^?)(%a%a%a+})$", "%1sc:%2")
  return changes > 0 and core.try(core.regex, script) and script
    or PLAIN[token]
    or (token:gsub("^\\u(%x+)$", "\\x{%1}"))
end

-- The members that a shorthand such as \w stands for, and whether it means all others.
local function shorthand(token, sets)
  local letter = token:match("^\\(%a)$")
  return letter and sets[letter:lower()], letter and letter:find("%u")
end

local function bracketed(members, negated)
  return (negated and "[^" or "[") .. members .. "]"
end

local read_class

-- Up to `&&` or the end of a class: its plain members, and patterns for those that PCRE2 cannot hold in one.
local function read_union(source, at, first)
  local members, others = "", {}
  while not (source:find("^%]", at) and at > first or source:find("^&&", at)) do
    local posix, token, past = source:match("^%[:^?%a+:%]", at), token_at(source, at)
    local set, negated = shorthand(token, IN_CLASS)
    if posix then
      token, past, set, negated = posix, at + #posix, POSIX[posix:match("%a+")], posix:find("%^")
    end
    if token == "[" then
      others[#others + 1], past = read_class(source, past)
    elseif set and negated then
      others[#others + 1] = bracketed(set, true)
    else
      members = members .. (set or token:find("^[%]^]") and "\\" .. token or respelt(token))
    end
    at = past
  end
  return members, others, at
end

local function any_of(members, others)
  others[#others + 1] = members ~= "" and bracketed(members) or nil
  return "(?>" .. table.concat(others, "|") .. ")"
end

-- From just after its bracket. Classes may be nested, and `&&` intersects them.
function read_class(source, start)
  local negated = source:find("^^", start)
  local first = negated and start + 1 or start
  local members, others, at = read_union(source, first, first)
  if not others[1] and source:find("^%]", at) then
    return bracketed(members, negated), at + 1
  end
  local class = any_of(members, others)
  while source:find("^&&", at) do
    members, others, at = read_union(source, at + 2, first)
    class = ("(?=%s)%s"):format(any_of(members, others), class)
  end
  return (negated and "(?:(?!%s)(?s:.))" or "(?:%s)"):format(class), at + 1
end

-- Oniguruma's flag m is PCRE2's s.
local function read_atom(source, at)
  local flags, token, past = source:match("^%(%?[imx-]+[:)]", at), token_at(source, at)
  local set, negated = shorthand(token, ALONE)
  if flags then
    return flags:gsub("m", "s"), at + #flags
  elseif token == "[" then
    return read_class(source, past)
  end
  local boundary = BOUNDARIES[token] and BOUNDARIES[token]:gsub("W", bracketed(ALONE.w))
  return boundary or set and bracketed(set, negated) or respelt(token), past
end

-- A plus after a count repeats it, and a question mark after an exact one makes it optional. Flags on their own
-- open a group, which takes in the alternatives that follow; `unclosed` has their ends, by depth.
local function translated(source)
  local pieces, groups, unclosed, at, last = {}, {}, {}, 1, 1
  while at <= #source do
    local count = source:match("^{%d+,?%d*}", at) or source:match("^{,%d+}", at)
    if count and pieces[1] then
      at = at + #count
      local repeated = source:find(count:find(",") and "^%+" or "^[+?]", at)
      pieces[last] = (repeated and "(?:" or "") .. pieces[last]
      pieces[#pieces + 1] = count:gsub("^{,", "{0,") .. (repeated and ")" or "")
    else
      local mark, piece, past = source:sub(at, at), read_atom(source, at)
      if mark == "(" and piece:find("%)$") then
        piece, unclosed[#groups] = piece:sub(1, -2) .. ":", (unclosed[#groups] or "") .. ")"
      elseif mark == "(" then
        table.insert(groups, #pieces + 1)
      elseif mark == ")" then
        piece, unclosed[#groups] = (unclosed[#groups] or "") .. piece, nil
      end
      pieces[#pieces + 1], at = piece, past
      last = mark == ")" and table.remove(groups) or #pieces
    end
  end
  return table.concat(pieces) .. (unclosed[0] or "")
end

--- An expression in Oniguruma's syntax.
---@param source string
---@return userdata
function M.regex(source)
  return core.regex("(?m)" .. translated(source))
end

--- An expression that matches just that text.
---@param text string
---@return userdata
function M.literal(text)
  return core.regex((text:gsub("[^%w\128-\255]", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end)))
end

--- From {String = ...} or {Regex = ...}.
---@param entry table
---@return userdata
function M.of(entry)
  return entry.Regex and M.regex(entry.Regex) or M.literal(entry.String)
end

return M
