-- Where each byte of a normalized text came from. Origins have two lists with an entry for each byte: `first` and
-- `past` are the bounds, from 1, of the bytes of the user's text that it stands for.
--
-- Normalizers take origins as a second argument and give new ones as a second result, but only when offsets are wanted.
local M = {}

--- Those of a part of a text that is still as it was given.
---@param text string
---@param start integer the place of that part
---@return table
function M.unchanged(text, start)
  local origins = { first = {}, past = {} }
  for first, past in text:gmatch("()[\0-\127\194-\244][\128-\191]*()") do
    for at = first, past - 1 do
      origins.first[at] = start + first - 1
      origins.past[at] = start + past - 1
    end
  end
  return origins
end

--- The origins after each piece of a text has become a new one. All bytes of a piece that changed stand for the whole
--- of the old one; those that are put in stand for the character before, or at the start for the one after.
---@param origins table
---@param old string[]
---@param new string[]
---@return table
function M.replaced(origins, old, new)
  local made = { first = {}, past = {} }
  local at = 1
  for i, piece in ipairs(old) do
    local last = math.max(at + #piece - 1, 1)
    for k = 1, #new[i] do
      local is_same = new[i] == piece
      table.insert(made.first, origins.first[is_same and at + k - 1 or math.min(at, last)])
      table.insert(made.past, origins.past[is_same and at + k - 1 or last])
    end
    at = at + #piece
  end
  return made
end

return M
