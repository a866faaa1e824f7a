-- A notebook that has run, as Markdown or as one HTML page.
local escape = require("tshell.show.records").escape
local host = require("tshell.shell.host")

local M = {}

--- "12 ms", "3.4 s"
---@param seconds number
---@return string
function M.duration(seconds)
  return seconds < 1 and ("%.0f ms"):format(1000 * seconds) or ("%.1f s"):format(seconds)
end

-- As a terminal would leave it: without colours, and without what a carriage return has written over.
local function text_of(output)
  local words = output.text or output.traceback and table.concat(output.traceback, "\n") or output.data["text/plain"]
  words = words:gsub("\27%[[%d;]*[mK]", ""):gsub("\r+\n", "\n"):gsub("%s+$", ""):gsub("[^\n]*", function(line)
    return line:find("\r", 1, true) and line:reverse():match("[^\r]*"):reverse()
  end)
  return (words:gsub("[^\n\t]+", require("tshell.base.text").printable))
end

local function fenced(words, language)
  local fence = "```"
  while words:find(fence, 1, true) do
    fence = fence .. "`"
  end
  return ("%s%s\n%s\n%s"):format(fence, language, words, fence)
end

local function picture_of(output)
  local png = output.data and output.data["image/png"]
  return png and "data:image/png;base64," .. png
end

local function with_pictures(cell)
  return (cell.source:gsub("attachment:([^%s%)]+)", cell.pictures or {}))
end

---@param notebook table
---@return string
function M.markdown(notebook)
  local parts = {}
  for _, cell in ipairs(notebook.cells) do
    parts[#parts + 1] = cell.kind == "markdown" and with_pictures(cell)
      or fenced(cell.source, cell.kind == "code" and "lua" or "")
    for _, output in ipairs(cell.outputs or {}) do
      parts[#parts + 1] = picture_of(output) and ("![plot](%s)"):format(picture_of(output))
        or output.data and output.data["text/html"]
        or fenced(text_of(output), "text")
    end
    parts[#parts + 1] = cell.seconds and ("<sub>%s</sub>"):format(M.duration(cell.seconds))
  end
  return table.concat(parts, "\n\n") .. "\n"
end

local COLOURED = { comment = true, keyword = true, number = true, string = true }

local function highlighted(code)
  local parts = {}
  for token, kind in require("tshell.shell.tokens").each(code) do
    parts[#parts + 1] = COLOURED[kind] and ('<span class="%s">%s</span>'):format(kind, escape(token)) or escape(token)
  end
  return table.concat(parts)
end

local function output_html(output)
  if picture_of(output) then
    return ('<img alt="plot" width="%d" src="%s">'):format(output.metadata["image/png"].width, picture_of(output))
  end
  local class = output.name == "stderr" and "notice" or "output"
  if output.traceback then
    class = "error"
  end
  return output.data and output.data["text/html"] and '<div class="rows">' .. output.data["text/html"] .. "</div>"
    or ('<pre class="%s">\n%s</pre>'):format(class, escape(text_of(output)))
end

local function cell_html(cell)
  if cell.kind ~= "code" then
    return cell.kind == "markdown" and host.library("markdown").to_html(with_pictures(cell))
      or ("<pre>%s</pre>"):format(escape(cell.source))
  end
  local parts = {
    ('<section><small>%s</small><pre class="code">%s</pre>'):format(
      cell.seconds and M.duration(cell.seconds) or "not run",
      highlighted(cell.source)
    ),
  }
  for i, output in ipairs(cell.outputs or {}) do
    parts[i + 1] = output_html(output)
  end
  return table.concat(parts, "\n") .. "</section>"
end

-- The policy lets the page load and run nothing.
local HEAD = [[
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1f2328; --paper: #fff; --panel: #f5f6f8; --faint: #656d76; --rule: #d8dce1;
  --keyword: #a0248c; --string: #146c43; --number: #0550ae; --error: #b42318 }
@media (prefers-color-scheme: dark) { :root { --ink: #e2e6ea; --paper: #14171b; --panel: #1f242a; --faint: #98a1ab;
  --rule: #394048; --keyword: #ee9ce0; --string: #85d6a3; --number: #84bcff; --error: #ff9b91 } }
body { font: 16px/1.55 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 58rem;
  margin: 2rem auto; padding: 0 1rem }
pre, code { font: 13px/1.45 ui-monospace, "DejaVu Sans Mono", monospace }
pre { margin: 0; padding: .6rem .9rem; overflow-x: auto }
section { position: relative; margin: 1.1rem 0 }
small { position: absolute; top: -1.05rem; right: .3rem; font-size: 11px; color: var(--faint) }
.code { background: var(--panel); border-radius: 6px }
.comment, .notice { color: var(--faint) } .keyword { color: var(--keyword) } .string { color: var(--string) }
.number { color: var(--number) } .error { color: var(--error); border-left: 3px solid; white-space: pre-wrap }
img { display: block; max-width: 100%; margin: .6rem 0 }
.rows { overflow-x: auto; padding: .6rem .3rem }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid var(--rule) }
</style>
]]

---@param notebook table
---@return string
function M.html(notebook)
  local parts, title = {}, nil
  for i, cell in ipairs(notebook.cells) do
    parts[i], title = cell_html(cell), title or cell.kind == "markdown" and cell.source:match("^#+ ([^\n]+)")
  end
  return ("%s<title>%s</title>\n%s\n</html>\n"):format(
    HEAD,
    escape(title or notebook.path:match("[^/]*$")),
    table.concat(parts, "\n")
  )
end

return M
