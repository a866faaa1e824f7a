-- Failures as text: the message, a hint, and the user's own lines.
local host = require("tshell.shell.host")
local sources = require("tshell.shell.sources")
local text = require("tshell.base.text")
local url = require("tshell.base.url")

local M = {}

local function place_of(frame)
  return ("%s:%d"):format(sources.name(frame.source), frame.line)
end

local function quoted_code(line)
  return text.shorten(text.printable(url.printable_within(line:match("^%s*(.-)%s*$"))), 100)
end

-- The message without its place, and the place. One inside tshell gives way to the user's.
local function located(trace)
  local _, message = pcall(require("tshell.show.value").show, trace.error)
  local source, line, rest = tostring(message):match("^([^\n]-):(%d+): (.*)")
  if source and source:find("^tshell%.[%l%d_.]+$") and not sources.knows(source) then
    return rest, trace[1]
  elseif source and sources.knows(source) then
    return rest, { source = source, line = tonumber(line) }
  end
  return tostring(message), not source and trace[1] or nil
end

--- The lines for what `host.guard` caught. `current` names an entry whose place goes without saying if it has
--- one line.
---@param trace any
---@param current? string
---@return string[]
function M.lines(trace, current)
  trace = type(trace) == "table" and trace or { error = trace }
  local message, at = located(trace)
  message = url.printable_within(message)
  local code = at and sources.line(at.source, at.line)
  local is_plain = not at or at.source == current and not sources.line(at.source, 2)
  message = require("tshell.shell.hints").personalised(message, code or "")
  local _, hint = host.guard(require("tshell.shell.hints").for_error, message, code or "")
  local place = is_plain and "" or place_of(at) .. ": "
  local lines = { place .. message .. (type(hint) == "string" and hint or "") }
  for _, frame in ipairs(#trace > 1 and trace or {}) do
    local own = sources.line(frame.source, frame.line)
    own = own and ": " .. quoted_code(own) or ""
    lines[#lines + 1] = ("  at %s%s%s"):format(place_of(frame), frame.name and ", in " .. frame.name or "", own)
  end
  if #trace <= 1 and code and not is_plain and at.source ~= "-e" then
    lines[2] = "    " .. quoted_code(code)
  end
  return lines
end

--- Writes what `host.guard` caught, and gives the exit status that goes with it.
---@param prefix string
---@param outcome "error"|"interrupted"
---@param trace any
---@return integer
function M.report(prefix, outcome, trace)
  local rank, ranks = require("tshell.core").rank()
  prefix = ranks > 1 and prefix:gsub(": $", (", rank %d: "):format(rank)) or prefix
  io.stdout:flush()
  if outcome == "interrupted" then
    io.stderr:write(require("tshell.core").is_terminal(2) and "\r" or "", prefix, "interrupted\n")
    return 130
  end
  -- In one piece, since ranks share the stream.
  io.stderr:write(prefix .. table.concat(M.lines(trace, sources.latest), "\n") .. "\n")
  return 1
end

return M
