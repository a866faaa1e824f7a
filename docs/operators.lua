-- Prints the table of docs/operators.md from the registry:  tshell docs/operators.lua
local text = require("tshell.base.text")

local operators, domains = require("tshell.core").operators(), {}
for _, full in ipairs(text.sorted_keys(operators)) do
  local domain, name = full:match("^(.-)%.?([^.]*)$")
  domains[domain] = domains[domain] or {}
  table.insert(domains[domain], operators[full] > 1 and ("%s (%d)"):format(name, operators[full]) or name)
end
print("| Domain | Operators |\n|---|---|")
for _, domain in ipairs(text.sorted_keys(domains)) do
  print(("| %s | %s |"):format(domain == "" and "default" or "`" .. domain .. "`", table.concat(domains[domain], ", ")))
end
