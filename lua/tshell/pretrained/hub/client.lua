-- Requests to the hub. It sends large files on to other servers, so redirections are followed here, one at a time:
-- the token goes only with requests to the scheme, host and port of the endpoint.
local core = require("tshell.core")
local refuse = require("tshell.dataset.source").refuse
local settings = require("tshell.pretrained.hub.settings")
local url = require("tshell.base.url")

local M = {}

local MOST_REDIRECTIONS = 10

local function origin_of(address)
  return address:lower():match("^https?://[^/?#]*")
end

local function is_at_hub(address)
  return origin_of(address) == origin_of(settings.endpoint())
end

local function joined(address, location)
  if location:find("^%a[%w+.-]*:") then
    return location
  elseif location:find("^//") then
    return address:match("^%a+:") .. location
  elseif location:find("^/") then
    return address:match("^%a+://[^/?#]*") .. location
  end
  return address:match("^[^?#]*/") .. location
end

--- A part of a URL's path. `kept` has the characters that stay, besides those that always do.
---@param name string
---@param kept? string
---@return string
function M.escaped(name, kept)
  local escaped = name:gsub("[^%w._~" .. (kept or "") .. "-]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end)
  return escaped
end

local function send(address, request)
  local headers = { request.range and "Range: bytes=" .. request.range }
  local token = is_at_hub(address) and settings.token()
  if token then
    table.insert(headers, "Authorization: Bearer " .. token)
  end
  local status, answered, body = core.http_request(url.to_request(address), {
    method = request.method,
    headers = headers,
    sink = request.sink,
    retries = request.retries,
    timeout = request.timeout,
  })
  return { status = status, headers = answered, body = body, is_from_hub = is_at_hub(address) }
end

--- The answer: its `status`, `headers` and `body`, and whether it `is_from_hub`.
---@param path string what follows the endpoint
---@param request table `method`, `range`, `sink`, `retries`, `timeout`; `ends(answer)` stops at a redirection
---@return table
function M.ask(path, request)
  local address = settings.endpoint() .. path
  for _ = 0, MOST_REDIRECTIONS do
    local answer = send(address, request)
    local location = answer.status // 100 == 3 and answer.headers.location
    if not location or request.ends and request.ends(answer) then
      return answer
    end
    address = joined(address, location)
    if not origin_of(address) then
      refuse("the hub redirects to what is no http or https URL")
    end
  end
  refuse("the hub redirects more than %d times", MOST_REDIRECTIONS)
end

--- Whether the hub failed to answer, and did not refuse.
---@param answer table
---@return boolean
function M.is_outage(answer)
  return answer.status >= 500 or answer.status == 429 or answer.status == 408
end

--- Raises what an answer of 400 or more means. The server's own words are left out, since they may quote the token.
---@param answer table
---@param repository table
function M.refuse(answer, repository)
  local code = answer.headers["x-error-code"]
  local has_token = settings.token() ~= nil
  if not answer.is_from_hub then
    refuse("the server that holds the hub's files answered %d", answer.status)
  elseif code == "GatedRepo" then
    local page = url.printable(settings.endpoint() .. repository.url_path)
    if has_token then
      refuse("it is gated, and your token has no access yet: ask for that at %s", page)
    end
    refuse("it is gated: ask for access at %s, and set HF_TOKEN to your token", page)
  elseif code == "RevisionNotFound" then
    refuse("the repository has no revision '%s'", repository.revision)
  elseif code == "EntryNotFound" then
    refuse("the repository has no such file")
  elseif answer.status == 401 and has_token and code ~= "RepoNotFound" then
    refuse("the hub does not accept your token: renew the one in HF_TOKEN, or log in again")
  elseif code == "RepoNotFound" or answer.status == 401 or answer.status == 404 then
    local remedy = has_token and "your token has no access" or "needs a token in HF_TOKEN"
    refuse("the hub has no such repository, or it is private and %s", remedy)
  elseif answer.status == 403 then
    refuse("the hub denies access to it (403)")
  end
  refuse("the hub answered %d", answer.status)
end

return M
