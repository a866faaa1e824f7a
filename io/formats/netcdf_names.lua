-- The names that netCDF allows. Others are written as they are, with a notice, since most readers take most.
local core = require("tshell.core")
local plan = require("tshell.dataset.plan")
local remarks = require("tshell.dataset.remarks")
local text = require("tshell.base.text")

local MOST_BYTES = 256

local function is_composed(name)
  local checked, composed = core.try(core.normal_form, name, true, false)
  return utf8.len(name) and (not checked or composed == name)
end

local function fault_of(name)
  return #name > MOST_BYTES and ("is over %d bytes long"):format(MOST_BYTES)
    or not name:find("^[%w_\128-\255]") and "does not start with a letter, a digit or an underscore"
    or name:find("[%c/]") and "has a slash or a control character"
    or name:find(" $") and "ends in a space"
    or name:find("[\128-\255]") and not is_composed(name) and "is not UTF-8 in Unicode's composed form, NFC"
end

local function names_in(top)
  local names = {}
  for group in plan.groups(top) do
    for _, list in ipairs({ { group }, group.dims, group.variables }) do
      for _, item in ipairs(list) do
        names[item.name or "root"] = true
        for name in pairs(item.attrs or {}) do
          names[tostring(name)] = true
        end
      end
    end
  end
  return text.sorted_keys(names)
end

---@param top table a plan
---@param file string its name
return function(top, file)
  for _, name in ipairs(names_in(top)) do
    if fault_of(name) then
      local message = "%s: netCDF's own library may fail on the name '%s', which %s"
      return remarks.add(message:format(file, text.shorten(name, 60), fault_of(name)))
    end
  end
end
