-- Decoders: functions from a list of tokens to a list of the pieces of a text.
local parts = require("tshell.pretrained.tokenizer.parts")
local patterns = require("tshell.pretrained.tokenizer.patterns")

local BUILDERS = {}

local REPLACEMENT = "\u{fffd}"

-- The longest starts of a character that lack its end.
local UNFINISHED = {
  "^\240[\144-\191][\128-\191]?", "^[\241-\243][\128-\191][\128-\191]?", "^\244[\128-\143][\128-\191]?",
  "^\224[\160-\191]", "^[\225-\236\238\239][\128-\191]", "^\237[\128-\159]", "^.",
}

local function past_unfinished(bytes, at)
  for _, pattern in ipairs(UNFINISHED) do
    local _, last = bytes:find(pattern, at)
    if last then
      return last + 1
    end
  end
end

local function as_utf8(bytes)
  local pieces, at = {}, 1
  while at and at <= #bytes do
    local _, bad = utf8.len(bytes, at)
    table.insert(pieces, bad and bytes:sub(at, bad - 1) .. REPLACEMENT or bytes:sub(at))
    at = bad and past_unfinished(bytes, bad)
  end
  return table.concat(pieces)
end

local function each(convert)
  return function(tokens)
    return parts.map(tokens, function(token, i)
      return convert(token, i, #tokens)
    end)
  end
end

local function replace(text, old, new)
  return (text:gsub(old:gsub("%p", "%%%0"), { [old] = new }))
end

-- An added token with a character outside the alphabet is its own bytes.
function BUILDERS.ByteLevel()
  local _, bytes = parts.byte_alphabet()
  local as_bytes = each(function(token)
    for character in token:gmatch(parts.CHARACTER) do
      if not bytes[character] then
        return token
      end
    end
    return (token:gsub(parts.CHARACTER, bytes))
  end)
  return function(tokens)
    return { as_utf8(table.concat(as_bytes(tokens))) }
  end
end

local CLEANUPS = {
  { " .", "." }, { " ?", "?" }, { " !", "!" }, { " ,", "," }, { " ' ", "'" }, { " n't", "n't" }, { " 'm", "'m" },
  { " do not", " don't" }, { " 's", "'s" }, { " 've", "'ve" }, { " 're", "'re" },
}

function BUILDERS.WordPiece(entry)
  return each(function(token, i)
    if i > 1 then
      token = token:sub(1, #entry.prefix) == entry.prefix and token:sub(#entry.prefix + 1) or " " .. token
    end
    for _, cleanup in ipairs(entry.cleanup and CLEANUPS or {}) do
      token = token:find(cleanup[1], 1, true) and replace(token, cleanup[1], cleanup[2]) or token
    end
    return token
  end)
end

function BUILDERS.Metaspace(entry)
  local prepends = parts.prepend_scheme(entry) ~= "never"
  return each(function(token, i)
    return replace(token, entry.replacement, i == 1 and prepends and "" or " ")
  end)
end

function BUILDERS.BPEDecoder(entry)
  return each(function(token, i, count)
    return replace(token, entry.suffix, i == count and "" or " ")
  end)
end

function BUILDERS.Replace(entry)
  local replace_all = parts.replacer(patterns.of(entry.pattern), entry.content)
  return each(function(token)
    return (replace_all(token))
  end)
end

function BUILDERS.Strip(entry)
  local content = entry.content
  return each(function(token)
    for _ = 1, entry.start do
      token = token:sub(1, #content) == content and token:sub(#content + 1) or token
    end
    for _ = 1, entry.stop do
      token = token:sub(-#content) == content and token:sub(1, -#content - 1) or token
    end
    return token
  end)
end

function BUILDERS.Fuse()
  return function(tokens)
    return { table.concat(tokens) }
  end
end

function BUILDERS.ByteFallback()
  return function(tokens)
    local pieces, bytes = {}, ""
    for i = 1, #tokens + 1 do
      local digits = tokens[i] and tokens[i]:match("^<0x(%x%x)>$")
      if digits then
        bytes = bytes .. string.char(tonumber(digits, 16))
      else
        pieces[#pieces + 1] = bytes ~= "" and (utf8.len(bytes) and bytes or REPLACEMENT:rep(#bytes)) or nil
        pieces[#pieces + 1], bytes = tokens[i], ""
      end
    end
    return pieces
  end
end

function BUILDERS.Sequence(entry)
  return parts.sequence("decoder", BUILDERS, entry.decoders)
end

local function with_spaces(tokens)
  return { table.concat(tokens, " ") }
end

return function(entry)
  return parts.build("decoder", BUILDERS, entry) or with_spaces
end
