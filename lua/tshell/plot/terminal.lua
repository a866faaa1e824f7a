-- A plot on the terminal, by the best means that it offers.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

local KITTY_PIECE = 4096

-- Whether it takes kitty's graphics, and then its attributes, which every terminal answers. 4 stands for sixel.
local QUESTION = "\27_Gi=31,s=1,v=1,a=q,t=d,f=24;AAAA\27\\\27[c"

local offered

local function is_plain()
  return not core.is_terminal(1) or (os.getenv("NO_COLOR") or "") ~= "" or (os.getenv("TERM") or "dumb") == "dumb"
end

-- tmux and screen answer for themselves, and then do not pass pictures on.
local function graphics()
  local chosen, term = os.getenv("TSHELL_GRAPHICS"), os.getenv("TERM") or ""
  if (chosen or "") ~= "" then
    return require("tshell.base.text").choose(
      "TSHELL_GRAPHICS",
      chosen,
      { blocks = false, kitty = "kitty", sixel = "sixel" }
    )
  elseif
    is_plain()
    or os.getenv("TMUX")
    or term:find("^screen")
    or term:find("^tmux")
    or term == "linux"
    or not core.has_module("cairo")
  then
    return false
  elseif offered == nil then
    io.stdout:flush()
    local answer = term == "xterm-kitty" and "_Gi=31;OK" or core.ask_terminal(QUESTION)
    offered = answer and (answer:find("_Gi=31;OK") and "kitty" or answer:find("%[%?[%d;]*;4[;c]") and "sixel" or false)
  end
  return offered
end

local function as_kitty(png)
  local digits, pieces = require("tshell.base.base64").encode(png), {}
  for at = 1, #digits, KITTY_PIECE do
    local keys = (at == 1 and "a=T,f=100,q=2," or "") .. (at + KITTY_PIECE <= #digits and "m=1" or "m=0")
    pieces[#pieces + 1] = ("\27_G%s;%s\27\\"):format(keys, digits:sub(at, at + KITTY_PIECE - 1))
  end
  return table.concat(pieces)
end

-- The commonest 256 of the colours at five bits a channel, and for each pixel the nearest of those.
local function indexed(pixels)
  local channels = require("tshell.plot.colours").channels
  local coarse = pixels:astype("int64") & 0xf8f8f8
  coarse = coarse | coarse >> 5 & 0x070707
  local colours = ts.unique(coarse)
  local places = ts.searchsorted(colours, coarse)
  local palette = channels(colours[ts.argsort(ts.bincount(core.flatten(places)), -1, true)[":256"]])
  local distances = (palette * palette):sum(1) - 2 * channels(colours):matmul(palette.T)
  return distances:argmin(1)[places], (palette * 100):rint():astype("int64"):totable()
end

local function shorten_run(run)
  return "!" .. #run .. run:sub(1, 1)
end

local function as_sixel(pixels)
  local places, palette = indexed(pixels)
  local out = { ('\27Pq"1;1;%d;%d'):format(pixels.shape[1], pixels.shape[0]) }
  for i, colour in ipairs(palette) do
    out[#out + 1] = ("#%d;2;%d;%d;%d"):format(i - 1, table.unpack(colour))
  end
  for top = 0, pixels.shape[0] - 1, 6 do
    local band = places[ts.range(top, top + 6)]
    local used, bits = ts.unique(band), ts.tensor({ 1, 2, 4, 8, 16, 32 }, "uint8")[ts.range(0, #band)]
    local rows = ((band:equal(used[":, None, None"]) * bits[":, None"]):sum(1) + 63):astype("uint8")
    for i, colour in pairs(used) do
      local row = core.to_string(rows[i]):gsub("%?%?%?%?+", shorten_run):gsub("~~~~+", shorten_run)
      out[#out + 1] = ("#%d%s%s"):format(colour, row, i + 1 < #used and "$" or "-")
    end
  end
  return table.concat(out) .. "\27\\"
end

--- In block characters, with colours on a terminal.
---@param plot table
---@return string
function M.blocks(plot)
  local has_all = (os.getenv("COLORTERM") or ""):find("truecolor") or os.getenv("COLORTERM") == "24bit"
  local rows = core.terminal_size()
  local depth
  if not is_plain() then
    depth = has_all and 24 or 8
  end
  local texts = { plot.panels and plot.title or nil }
  for _, panel in ipairs(plot.panels or { plot }) do
    local draw = require("tshell.plot.blocks")
    table.insert(texts, draw(panel, core.terminal_width(), rows > 0 and rows or 30, depth))
  end
  return table.concat(texts, "\n\n")
end

--- As pixels where the terminal offers them.
---@param plot table
---@return string
function M.best(plot)
  local means, draw = graphics(), require("tshell.plot.draw")
  local room = select(2, core.terminal_size())
  local scale = room > 0 and math.min(room * 0.95, room / core.terminal_width() * 100) / plot.width or 1
  scale = math.min(math.max(scale, 0.5), 3)
  if means == "kitty" then
    return as_kitty(core.to_string(draw(plot, "png", scale)))
  elseif means == "sixel" then
    return as_sixel(draw(plot, "pixels", scale))
  end
  return M.blocks(plot)
end

return M
