-- Where the hub and its cache are, from the environment variables that Python's client reads too.
local core = require("tshell.core")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

local M = {}

local USUAL_ENDPOINT = "https://huggingface.co"
local USUAL_PATIENCE = 10
local TRUE_WORDS = text.set_of("1 ON YES TRUE")

-- The first of those variables that is set and not empty.
local function variable(...)
  for _, name in ipairs({ ... }) do
    local value = os.getenv(name)
    if value and value ~= "" then
      return value
    end
  end
end

local function is_set(...)
  return TRUE_WORDS[(variable(...) or ""):upper()] == true
end

local function home()
  return source.expand(variable("HF_HOME") or (variable("XDG_CACHE_HOME") or "~/.cache") .. "/huggingface")
end

---@return string
function M.cache()
  return source.expand(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or home() .. "/hub")
end

---@return string
function M.endpoint()
  local endpoint = variable("HF_ENDPOINT") or USUAL_ENDPOINT
  if not endpoint:lower():find("^https?://") then
    source.refuse("HF_ENDPOINT must start with https:// or http://")
  end
  return (endpoint:gsub("/+$", ""))
end

---@return boolean
function M.is_offline()
  return is_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
end

--- The seconds to wait for the hub, when the cache has an earlier answer.
---@return integer
function M.patience()
  local seconds = tonumber(variable("HF_HUB_ETAG_TIMEOUT") or USUAL_PATIENCE) or USUAL_PATIENCE
  return math.ceil(math.max(1, math.min(seconds, 600)))
end

local function stored_token()
  local path = source.expand(variable("HF_TOKEN_PATH") or home() .. "/token")
  local file <close> = core.file_kind(path) == "file" and io.open(path, "rb") or nil
  return file and file:read("a")
end

---@return string?
function M.token()
  if is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") then
    return nil
  end
  local token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") or stored_token() or ""
  token = token:gsub("^\239\187\191", ""):match("^%s*(.-)%s*$")
  if token:find("[^!-~]") then
    source.refuse("the hub's token has a space or a character that no token has: look at HF_TOKEN, or log in again")
  end
  return token ~= "" and token or nil
end

return M
