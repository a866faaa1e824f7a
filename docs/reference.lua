-- Prints docs/reference.md from the help:  tshell docs/reference.lua > docs/reference.md
local entries, text = require("tshell.show.help").entries(), require("tshell.base.text")

local sections = {}
for _, path in ipairs(text.sorted_keys(entries)) do
  local heading, names = path:match("^(.*)[.:]"), {}
  for i, parameter in ipairs(entries[path].parameters) do
    names[i] = parameter.name .. (parameter.optional and "?" or "")
  end
  local call = ("%s(%s)"):format(path:sub(#heading + 2), table.concat(names, ", "))
  sections[heading] = sections[heading] or {}
  table.insert(sections[heading], ("| `%s` | %s |"):format(call, (entries[path].text:gsub("|", "\\|"))))
end

print(
  "# Reference\n\n`docs/reference.lua` makes this page from the help. "
    .. "At the prompt, `?name` adds options and an example."
)
for _, wants_library in ipairs({ true, false }) do
  for _, heading in ipairs(text.sorted_keys(sections)) do
    if (heading:find("^ts") ~= nil) == wants_library then
      print(("\n## %s\n\n| Call | Does |\n|---|---|\n%s"):format(heading, table.concat(sections[heading], "\n")))
    end
  end
end
