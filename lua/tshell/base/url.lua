-- URLs: the form that is shown, and the form that is requested.
-- What stands before the at sign, the query and the fragment may be secrets, and are never shown.
local M = {}

local SCHEME = "%a[%w+.-]*://"

--- Of any scheme. A stray space or a chain such as "zip::s3://" does not make it a file's name.
---@param path string
---@return boolean
function M.is_url(path)
  return path:find("^%s*%a[%w+.:-]*://") ~= nil
end

--- Whether it is in an object store. All after the bucket's name is then a key, letter for letter.
---@param path string
---@return boolean
function M.is_bucket(path)
  return path:find("^s3://") ~= nil or path:find("^gs://") ~= nil
end

-- The host and the port of an authority; nil if what follows the colon is no port.
local function host_of(authority)
  local place = authority:match("[^@]*$")
  local host, port = place:match("^(.*):(%d+)$")
  host = host or place
  if host:find("^%[.*%]$") or not host:find(":") then
    return host, port
  end
end

-- A password that holds a bare /, ? or # ends the authority early: "me:pa/ss@host" reads as the host "me".
-- An at sign further on may also be a plain part of the path, so it depends on how much this looks like a host.
local function may_be_cut(authority, rest)
  local host, port = host_of(authority)
  if not host then
    return true
  elseif not rest:find("@") or not authority:find(":") then
    return false
  end
  local is_host = host:find("[.[]") or host:lower() == "localhost" or (port and authority:find("@"))
  return not is_host
end

--- A URL without its user, password, query and fragment. Any other text is given back as it is.
---@param word string
---@return string
function M.printable(word)
  local start, authority, rest = word:match("^(.-://)([^/?#]*)(.*)")
  if not start then
    start, authority, rest = word:match("^(https?:/)([^/?#]*)(.*)") -- as a library of paths leaves it
  end
  if not start and word:find("^[^/:@%s]+:[^/@%s]+@[%w.-]+:?%d*/") then -- its scheme was left out
    start, authority, rest = "", word:match("^([^/]*)(.*)")
  end
  if not start then
    return word
  end
  local path, tail = rest:match("^([^?#]*)(.*)")
  if not may_be_cut(authority, rest) then
    return start .. authority:match("[^@]*$") .. path
  end
  -- Only what lies after the last at sign and before the first question mark is safe on either reading.
  local safe = not tail:find("@") and path:match("@[^@]*$")
  return start .. "..." .. (safe or "")
end

-- The place of the last character of a URL in running text: before its closing quote, or else before a space.
local function end_in(text, first)
  local quote = text:sub(first - 1, first - 1):match("[\"']")
  local closing = quote and text:match("^[^\n]-()" .. quote .. "%f[%s\0),;:.}%]]", first)
  return (closing or text:match("()[,;:)]*%f[%s\0]", first)) - 1
end

--- A message or a line of code, with each URL in its printable form.
---@param text string
---@return string
function M.printable_within(text)
  if not text:find("://", 1, true) then
    return text
  end
  local pieces, at = {}, 1
  while true do
    local first = text:find("%f[%a]" .. SCHEME, at)
    if not first then
      return table.concat(pieces) .. text:sub(at)
    end
    local last = end_in(text, first)
    pieces[#pieces + 1] = text:sub(at, first - 1) .. M.printable(text:sub(first, last))
    at = last + 1
  end
end

--- What is given to the engine. It raises a bare reason for a URL that must not be requested.
---@param url string
---@return string
function M.to_request(url)
  local scheme, authority, rest = url:match("^%s*(.-)://([^/?#]*)(.*)")
  if M.is_bucket(url) then
    if authority:find("[:@]") then
      error("a bucket's URL takes no keys, host or port: those are set in the environment", 0)
    elseif not authority:find("^[%w._-]+$") or rest:find("^[?#]") then
      error("a bucket's name has only letters, digits, dots, hyphens and underscores", 0)
    end
    return url
  elseif not scheme:lower():find("^https?$") then
    error(("only http, https, s3 and gs URLs can be read, not %s"):format(scheme), 0)
  end
  -- "name:8080" is taken at its word. Otherwise a part of the password would be looked up as a host.
  if may_be_cut(authority, rest) and not authority:find("^[^@:]*:%d+$") then
    error("the URL has no clear host and port: in a password or a path, write / ? # @ as %2F %3F %23 %40", 0)
  end
  -- libcurl would end the password at its first at sign.
  local login, place = authority:match("^(.*)(@[^@]*)$")
  if login then
    authority = login:gsub("@", "%%40") .. place
  end
  return scheme .. "://" .. authority .. rest:match("^[^#]*")
end

return M
