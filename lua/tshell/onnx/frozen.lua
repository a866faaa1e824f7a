-- Read-only views of what a model tells of its graph. The engine has the graph itself, so a change to one of
-- these tables would reach neither a run nor a saved file.
local core = require("tshell.core")
local json = require("tshell.base.json")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")

local originals = setmetatable({}, { __mode = "k" })
local views = setmetatable({}, { __mode = "k" })

-- With their metatables hidden, views pass for plain tables, and those of lists for lists that JSON gave.
local View = { __metatable = false }
local ListView = { __metatable = getmetatable(json.list()) }

local function new_view(original)
  if original[1] == nil then
    return setmetatable({}, View)
  end
  -- The engine reads lists without metamethods, but finds the items of one that was made as a tuple.
  return debug.setmetatable(core.tuple(original), ListView)
end

--- A view of a table and of the tables in it, which is the same one each time. Other values are given back.
---@param value any
---@return any
local function frozen(value)
  if type(value) ~= "table" or originals[value] or kinds.class_name(value) == "tuple" then
    return value
  elseif not views[value] then
    local view = new_view(value)
    views[value], originals[view] = view, value
  end
  return views[value]
end

function View.__index(view, key)
  return frozen(originals[view][key])
end

function View.__newindex(_, key)
  local place = type(key) == "string" and ("'%s'"):format(key) or ("entry %s"):format(key)
  text.fail(
    "%s cannot be set, since a model's graph is read-only: m:extract, m:with_sizes and m:with_weights give a "
      .. "changed model, and m:hook changes what a node does",
    place
  )
end

function View.__len(view)
  return #originals[view]
end

local function next_entry(view, key)
  local following, value = next(originals[view], key)
  return following, frozen(value)
end

function View.__pairs(view)
  return next_entry, view, nil
end

-- What the engine reads in its place, as options or as an index.
function View.__plain(view)
  local copy = {}
  for key, value in pairs(view) do
    copy[key] = value
  end
  return copy
end

function View.__names(view)
  local names = {}
  for key in pairs(originals[view]) do
    names[#names + 1] = type(key) == "string" and key or nil
  end
  return names
end

for event, handler in pairs(View) do
  ListView[event] = ListView[event] or handler
end

return frozen
