-- ts.display. A value's metatable may have `__terminal`, which gives what to write to a terminal in place of its
-- text, and `__rich`, which gives other forms by their MIME types.
local kinds = require("tshell.base.kinds")

---@class ts
local M = {}

-- `headings`: whether dtypes and shapes are shown with small tensors, as they are at a terminal's prompt.
-- `sink`: a notebook's function that takes a value's forms.
-- `pager`: the prompt's function that shows a text if it is too long for the screen, and gives whether it did.
M.settings = {}

-- With a pager, a list of records is not cut short until here.
local MOST_PAGED_ROWS = 10000

local function plain(value)
  if type(value) ~= "table" and type(value) ~= "userdata" then
    return tostring(value)
  end
  local records = type(value) == "table" and require("tshell.show.records")
  local rows = records and records.of_nodes(value)
  if records and not rows and M.settings.headings then
    rows = records.of_list(value, M.settings.pager and MOST_PAGED_ROWS)
  end
  if rows then
    return table.concat(require("tshell.base.text").columns(rows, ""), "\n")
  end
  return require("tshell.show.value").show(value, M.settings.headings)
end

-- Prints a text, or at the prompt pages it if it is long.
function M.page(shown)
  if not (M.settings.pager and M.settings.pager(shown)) then
    print(shown)
  end
end

-- The text of several values, in one line if each has one.
local function texts(values, on_terminal)
  local shown, separator = {}, "\t"
  for i = 1, values.n do
    shown[i] = (on_terminal and kinds.metafield(values[i], "__terminal") or plain)(values[i])
    separator = (shown[i]:find("\n") or kinds.metafield(values[i], "__terminal")) and "\n" or separator
  end
  return table.concat(shown, separator)
end

-- Values by MIME types, and Jupyter's metadata for them. Several have only their text.
function M.forms(...)
  local values, forms, about = table.pack(...), {}, {}
  if values.n == 1 and type(values[1]) == "table" then
    forms, about = (kinds.metafield(values[1], "__rich") or require("tshell.show.records").rich)(values[1])
  end
  forms["text/plain"] = texts(values)
  return forms, about or {}
end

-- `kind` is Jupyter's name for the output. If one of several values is a picture, each is an output of its own.
function M.show(kind, ...)
  local values, sink = table.pack(...), M.settings.sink
  local apart, has_picture = false, false
  for i = 1, values.n do
    apart = apart or values.n > 1 and kinds.metafield(values[i], "__rich")
    has_picture = has_picture or kinds.metafield(values[i], "__terminal")
  end
  if not sink and kind == "execute_result" and not has_picture then
    M.page(texts(values, true))
  elseif not sink then
    print(texts(values, true))
  elseif not apart then
    sink(kind, M.forms(...))
  else
    for i = 1, values.n do
      sink("display_data", M.forms(values[i]))
    end
  end
end

--- Shows values as the prompt shows results. In a notebook, plots and tables are shown inline.
---@param value any
---@usage ts.display({rows = 3})
function M.display(value, ...)
  M.show("display_data", value, ...)
end

return M
