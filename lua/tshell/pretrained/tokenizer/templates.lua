-- Post-processors, as templates for one text and for a pair. Each item of a template has a `type`, and
-- either the `ids` of special tokens or the number of a `text`.
local parts = require("tshell.pretrained.tokenizer.parts")
local refuse = require("tshell.dataset.source").refuse

local BUILDERS = {}

local PLAIN = { { { text = 1, type = 0 } }, { { text = 1, type = 0 }, { text = 2, type = 1 } } }

function BUILDERS.ByteLevel()
  return PLAIN
end

function BUILDERS.BertProcessing(entry)
  local first, text = { ids = { entry.cls[2] }, type = 0 }, PLAIN[1][1]
  local mark, last = { ids = { entry.sep[2] }, type = 0 }, { ids = { entry.sep[2] }, type = 1 }
  return { { first, text, mark }, { first, text, mark, PLAIN[2][2], last } }
end

function BUILDERS.RobertaProcessing(entry)
  local first, text, mark = table.unpack(BUILDERS.BertProcessing(entry)[1])
  return { { first, text, mark }, { first, text, mark, mark, { text = 2, type = 0 }, mark } }
end

function BUILDERS.TemplateProcessing(entry)
  local function item_of(item)
    local text, special = item.Sequence, item.SpecialToken
    return text and { text = text.id == "A" and 1 or 2, type = text.type_id }
      or { ids = entry.special_tokens[special.id].ids, type = special.type_id }
  end
  return { parts.map(entry.single, item_of), parts.map(entry.pair, item_of) }
end

function BUILDERS.Sequence(entry)
  local chosen = PLAIN
  for _, inner in ipairs(entry.processors) do
    local templates = parts.build("post-processor", BUILDERS, inner)
    if templates ~= PLAIN then
      chosen = chosen == PLAIN and templates or refuse("a sequence of two templates is not supported")
    end
  end
  return chosen
end

return function(entry)
  return parts.build("post-processor", BUILDERS, entry) or PLAIN
end
