-- A notebook in Jupyter's format, version 4. A cell that has run has `outputs` in that format, and `seconds`.
local json = require("tshell.base.json")
local text = require("tshell.base.text")

local M = {}

M.LANGUAGE = { name = "lua", version = "5.4", mimetype = "text/x-lua", file_extension = ".lua", pygments_lexer = "lua" }

-- Text that may be stored as a list of lines; or nil.
local function joined(stored)
  local done, whole = pcall(table.concat, stored)
  if done and json.is_list(stored) then
    return whole
  end
  return type(stored) == "string" and stored or nil
end

local function object(value)
  return json.is_object(value) and value or {}
end

local function tags_of(cell)
  local tags = object(cell.metadata).tags
  local set = {}
  for _, tag in ipairs(json.is_list(tags) and tags or {}) do
    set[tag] = true
  end
  return set
end

local function outputs_of(cell)
  local outputs = {}
  for i, output in ipairs(json.is_list(cell.outputs) and cell.outputs or {}) do
    outputs[i] = object(output)
    outputs[i].text, outputs[i].data = joined(outputs[i].text), outputs[i].data and object(output.data)
    for kind, form in pairs(outputs[i].data or {}) do
      outputs[i].data[kind] = not kind:find("json$") and joined(form) or form
    end
  end
  return outputs
end

-- Markdown names them as attachment:NAME.
local function pictures_of(cell)
  local pictures = {}
  for name, bundle in pairs(object(cell.attachments)) do
    for _, kind in ipairs({ "image/gif", "image/jpeg", "image/png" }) do
      local digits = joined(object(bundle)[kind])
      pictures[name] = digits and ("data:%s;base64,%s"):format(kind, digits:gsub("[^%w+/=]", "")) or pictures[name]
    end
  end
  return pictures
end

local function read_cell(cell, place)
  local kind, source, title = cell.cell_type, joined(cell.source), object(cell.metadata).title
  if kind ~= "code" and kind ~= "markdown" and kind ~= "raw" then
    text.fail("%s is not code, markdown or raw", place)
  end
  local tags = tags_of(cell)
  return {
    kind = kind,
    source = (source or text.fail("%s has no text as its source", place)):gsub("\r\n", "\n"),
    title = type(title) == "string" and title:match("[^\r\n]*") or nil,
    is_parameters = tags.parameters,
    is_injected = tags["injected-parameters"],
    is_skipped = tags["skip-execution"],
    may_raise = tags["raises-exception"],
    pictures = pictures_of(cell),
    stored = outputs_of(cell),
    original = cell,
  }
end

--- Its cells and its metadata.
---@param contents string
---@param path string
---@return table[]
---@return table
function M.read(contents, path)
  local document, cells = object(json.decode(contents, path)), {}
  local about = object(document.metadata)
  local language = object(about.language_info).name or object(about.kernelspec).language or "lua"
  if document.nbformat ~= 4 or not json.is_list(document.cells) then
    text.fail("%s: it is no Jupyter notebook of format 4", path)
  elseif tostring(language):lower() ~= "lua" then
    text.fail("%s: its language is %s, and tshell runs Lua", path, text.printable(tostring(language)))
  end
  for i, cell in ipairs(document.cells) do
    cells[i] = read_cell(object(cell), ("%s: cell %d"):format(path, i))
  end
  return cells, about
end

local function as_lines(whole)
  local lines = json.list()
  for line in whole:gmatch("[^\n]*\n?") do
    lines[#lines + 1] = line ~= "" and line or nil
  end
  return lines
end

-- A cell keeps its id if that is sound, and no earlier cell's.
local function ids_of(cells)
  local ids, taken, number = {}, {}, 0
  for i, cell in ipairs(cells) do
    local id = (cell.original or {}).id
    if type(id) == "string" and #id <= 64 and id:find("^[%w_-]+$") and not taken[id] then
      ids[i], taken[id] = id, true
    end
  end
  for i = 1, #cells do
    while not ids[i] do
      number = number + 1
      ids[i] = not taken["cell-" .. number] and "cell-" .. number or nil
    end
  end
  return ids
end

local function add_results(made, cell, keeps_outputs)
  if keeps_outputs or cell.is_skipped then
    made.execution_count, made.outputs = (cell.original or {}).execution_count or json.null, json.list(cell.stored)
  else
    made.execution_count, made.outputs = cell.count or json.null, json.list(cell.outputs)
    made.metadata.tshell = cell.seconds and { seconds = math.floor(cell.seconds * 1e4) / 1e4 }
    made.metadata.execution = nil -- Jupyter's times for an earlier run
  end
end

local function cell_of(cell, id, keeps_outputs)
  local original = cell.original or {}
  local made = { id = id, cell_type = cell.kind, source = as_lines(cell.source), metadata = object(original.metadata) }
  local tags = require("tshell.shell.notebook.script").tags(cell)
  made.metadata.tags = made.metadata.tags or tags[1] and tags or nil
  made.metadata.title = cell.title
  if cell.kind == "code" then
    add_results(made, cell, keeps_outputs)
  else
    made.attachments = original.attachments
  end
  return made
end

---@param notebook table
---@return string
function M.write(notebook)
  local cells, ids, about = json.list(), ids_of(notebook.cells), notebook.metadata or {}
  for i, cell in ipairs(notebook.cells) do
    cells[i] = cell_of(cell, ids[i], notebook.keeps_outputs)
  end
  about.kernelspec, about.language_info = { name = "tshell", display_name = "tshell", language = "lua" }, M.LANGUAGE
  about.orig_nbformat = nil -- the format forbids writing it
  return json.encode({ cells = cells, metadata = about, nbformat = 4, nbformat_minor = 5 }, { indent = 1 }) .. "\n"
end

return M
