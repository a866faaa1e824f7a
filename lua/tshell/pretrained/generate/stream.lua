-- The text of a sequence as its tokens come, in pieces that end at whole characters, up to a stop string.
--
-- A token has no text by itself: it may be half a character, and its space may depend on what is before it. So the
-- `waiting` tokens are decoded after those that were `before` them, and what that adds is their text. Of the text so
-- far, the end is `held` back for as long as it may be the start of a stop string.
local M = {}

local Stream = {}
Stream.__index = Stream

local BROKEN_CHARACTER = "\u{fffd}"

---@param options table `tokenizer`, `stop_strings`, `on_text`
---@param row integer
---@return table
function M.new(options, row)
  return setmetatable({ options = options, row = row, before = {}, waiting = {}, held = "", pieces = {} }, Stream)
end

function Stream:waiting_text()
  local tokenizer = self.options.tokenizer
  local all = table.move(self.waiting, 1, #self.waiting, #self.before + 1, { table.unpack(self.before) })
  local old = tokenizer:decode(self.before)
  local new = tokenizer:decode(all)
  if new:sub(1, #old) ~= old then -- stray bytes can spoil the characters next to them
    return tokenizer:decode(self.waiting)
  end
  return new:sub(#old + 1)
end

local function first_stop(held, stops)
  local first
  for _, stop in ipairs(stops) do
    local at = held:find(stop, 1, true)
    if at and at < (first or math.huge) then
      first = at
    end
  end
  return first
end

local function first_possible_stop(held, stops)
  for at = 1, #held do
    for _, stop in ipairs(stops) do
      if stop:sub(1, #held - at + 1) == held:sub(at) then
        return at
      end
    end
  end
  return #held + 1
end

function Stream:release(past)
  local piece = self.held:sub(1, past - 1)
  self.held = self.held:sub(past)
  if piece ~= "" then
    table.insert(self.pieces, piece)
    if self.options.on_text and self.options.on_text(piece, self.row) == false then
      self.ending = self.ending or "callback"
    end
  end
end

function Stream:take(new_text, is_last)
  local stops = self.options.stop_strings
  self.held = self.held .. new_text
  local stop = first_stop(self.held, stops)
  if stop then
    self.ending = "stop_string"
  end
  self:release(stop or is_last and #self.held + 1 or first_possible_stop(self.held, stops))
end

--- Takes a token. `ending` is set once the text has ended, to "stop_string" or "callback".
---@param id integer
function Stream:add(id)
  if not self.options.tokenizer:token(id) then -- a model may have more rows than its tokenizer has tokens
    return
  end
  table.insert(self.waiting, id)
  local new_text = self:waiting_text()
  local is_whole = new_text ~= "" and new_text:sub(-#BROKEN_CHARACTER) ~= BROKEN_CHARACTER
  if is_whole or first_stop(self.held .. new_text, self.options.stop_strings) then
    self.before = self.waiting
    self.waiting = {}
    self:take(new_text)
  end
end

--- Lets out what was held back, and gives all the text.
---@return string
function Stream:finish()
  if not self.ending then
    self:take(self:waiting_text(), true)
  end
  return table.concat(self.pieces)
end

return M
