-- Pre-tokenizers: functions from a list of words to a list of smaller ones. Their second argument and
-- second result tell whether the list begins with the first character of the whole text.
local core = require("tshell.core")
local parts = require("tshell.pretrained.tokenizer.parts")
local patterns = require("tshell.pretrained.tokenizer.patterns")
local refuse = require("tshell.dataset.source").refuse

local BUILDERS = {}

-- Whether a piece joins the one before it, given whether each of the two is a match.
local JOINS = {
  Removed = function() end,
  Isolated = function() end,
  MergedWithPrevious = function(before, own)
    return own and not before
  end,
  MergedWithNext = function(before, own)
    return before and not own
  end,
  Contiguous = function(before, own)
    return before == own
  end,
}

local function splitter(regex, behavior, inverted)
  local joins, removes = JOINS[behavior] or refuse("the behavior '%s' is unknown", behavior), behavior == "Removed"
  return function(words, at_start)
    local pieces = {}
    for _, word in ipairs(words) do
      local before
      for i, piece in ipairs(core.regex_split(regex, word)) do
        local matches = (i % 2 == 0) ~= (inverted or false)
        if matches and removes then
          at_start = at_start and (piece == "" or (pieces[1] or "") ~= "")
        elseif piece ~= "" or i % 2 == 0 then -- an empty match parts its neighbours, and is then dropped
          local merges = before ~= nil and (pieces[#pieces] == "" or joins(before, matches))
          if merges then
            pieces[#pieces] = pieces[#pieces] .. piece
          else
            table.insert(pieces, piece)
          end
          before = matches
        end
      end
      if pieces[#pieces] == "" then
        table.remove(pieces)
      end
    end
    return pieces, at_start
  end
end

local PUNCTUATION = [=[[\p{P}!-/:-@\[-`{-~]]=]

function BUILDERS.Split(entry)
  return splitter(patterns.of(entry.pattern), entry.behavior, entry.invert)
end

function BUILDERS.Whitespace()
  return splitter(core.regex(("[%s]+|[^%s\\s]+"):format(parts.WORD, parts.WORD)), "Removed", true)
end

function BUILDERS.WhitespaceSplit()
  return splitter(core.regex([[\s+]]), "Removed")
end

function BUILDERS.CharDelimiterSplit(entry)
  return splitter(patterns.literal(entry.delimiter), "Removed")
end

function BUILDERS.Punctuation(entry)
  return splitter(core.regex(PUNCTUATION), parts.setting(entry.behavior, "Isolated"))
end

function BUILDERS.Digits(entry)
  return splitter(core.regex([[\p{N}]]), entry.individual_digits and "Isolated" or "Contiguous")
end

function BUILDERS.BertPreTokenizer()
  return BUILDERS.Sequence({ pretokenizers = { { type = "WhitespaceSplit" }, { type = "Punctuation" } } })
end

local ENGLISH_WORDS = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

function BUILDERS.ByteLevel(entry)
  local characters = parts.byte_alphabet()
  local split = entry.use_regex ~= false and splitter(core.regex(ENGLISH_WORDS), "Isolated")
  local function with_space(word)
    return word:find("^ ") and word or " " .. word
  end
  local function as_characters(word)
    return (word:gsub(".", characters))
  end
  return function(words, at_start)
    words = entry.add_prefix_space and parts.map(words, with_space) or words
    return parts.map(split and split(words) or words, as_characters), at_start
  end
end

function BUILDERS.Metaspace(entry)
  local mark, scheme = entry.replacement, parts.prepend_scheme(entry)
  local split = entry.split ~= false and splitter(patterns.literal(mark), "MergedWithNext")
  return function(words, at_start)
    words = parts.map(words, function(word, i)
      word = word:gsub(" ", { [" "] = mark })
      local prepends = scheme == "always" or scheme == "first" and at_start and i == 1
      return prepends and word:sub(1, #mark) ~= mark and mark .. word or word
    end)
    return split and split(words) or words, at_start
  end
end

function BUILDERS.Sequence(entry)
  return parts.sequence("pre-tokenizer", BUILDERS, entry.pretokenizers)
end

return function(entry)
  return parts.build("pre-tokenizer", BUILDERS, entry) or parts.sequence("", BUILDERS, {})
end
