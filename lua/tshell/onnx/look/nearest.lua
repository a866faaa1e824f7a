-- The names that come nearest to a wrong one, among many long ones.
local text = require("tshell.base.text")

local MOST_SHOWN = 3

-- Names in a model mostly differ in their middles, and only those need comparing.
local function distance(a, b)
  local head, tail, shorter = 0, 0, math.min(#a, #b)
  while head < shorter and a:byte(head + 1) == b:byte(head + 1) do
    head = head + 1
  end
  while head + tail < shorter and a:byte(-1 - tail) == b:byte(-1 - tail) do
    tail = tail + 1
  end
  return text.edit_distance(a:sub(head + 1, -1 - tail), b:sub(head + 1, -1 - tail))
end

local function ranked(name, known)
  local near, seen, limit = {}, {}, (#name + 4) // 3
  for place, candidate in ipairs(known) do
    local lower = candidate:lower()
    local far = math.abs(#lower - #name) <= limit and distance(name, lower) or math.huge
    far = #name > 2 and lower:find(name, 1, true) and math.min(far, 1.5) or far
    if far <= limit and far < #name and not seen[candidate] then
      near[#near + 1], seen[candidate], limit = { far, place, candidate }, true, math.min(limit, far + 1)
    end
  end
  table.sort(near, function(a, b)
    return a[1] < b[1] or a[1] == b[1] and a[2] < b[2]
  end)
  return near
end

--- " (did you mean 'a', 'b' or 'c'?)", or "".
---@param name string
---@param known string[]
---@return string
return function(name, known)
  local near, shown = ranked(name:lower(), known), {}
  for i = 1, math.min(#near, MOST_SHOWN) do
    shown[#shown + 1] = near[i][1] <= near[1][1] + 0.5 and ("'%s'"):format(text.printable(near[i][3])) or nil
  end
  local last = table.remove(shown)
  return last and (" (did you mean %s%s%s?)"):format(table.concat(shown, ", "), shown[1] and " or " or "", last) or ""
end
