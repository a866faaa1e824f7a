-- A repository on the hub at one revision, and its part of the cache. That is laid out as Python's client has it:
--
--   models--OWNER--NAME/refs/main               the commit that this revision last stood for
--                       blobs/HASH              the contents of a file
--                       snapshots/COMMIT/FILE   a link to its blob
--                       .no_exist/COMMIT/FILE   an empty file: the commit is known not to have this one
--
-- The hub is asked what a branch stands for at each opening. If it cannot be asked, the cache's answer serves.
local client = require("tshell.pretrained.hub.client")
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local json = require("tshell.base.json")
local output = require("tshell.dataset.output")
local settings = require("tshell.pretrained.hub.settings")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

local refuse = source.refuse

local M = {}

local Repository = {}
Repository.__index = Repository

local function is_hash(word, digits)
  return type(word) == "string" and #word == digits and not word:find("[^0-9a-f]")
end

local function is_commit(word)
  return is_hash(word, 40)
end

local function contents_of(path)
  local file <close> = core.file_kind(path) == "file" and io.open(path, "rb") or nil
  return file and file:read("a")
end

-- What is only remembered must not stop anyone from using a cache that is read-only.
local function remember(path, contents)
  if contents_of(path) ~= contents then
    pcall(function()
      core.make_folder(path:match("^(.*)/"))
      output.put(path, contents)
    end)
  end
end

---@param kind string "model" or "dataset"
---@param name string "OWNER/NAME"
---@param revision string
---@return table
function M.new(kind, name, revision)
  local self = setmetatable({ kind = kind, name = name, revision = revision }, Repository)
  self.root = ("%s/%ss--%s"):format(settings.cache(), kind, name:gsub("/", "--"))
  self.url_path = (kind == "dataset" and "/datasets/" or "/") .. name
  if settings.is_offline() then
    self.why_offline = "HF_HUB_OFFLINE is set"
  end
  if is_commit(revision) then
    self.commit = revision
  end
  self.was_cached = self:last_commit() ~= nil
  return self
end

function Repository:last_commit()
  local commit = self.commit or (contents_of(self.root .. "/refs/" .. self.revision) or ""):match("%x+")
  return is_commit(commit) and commit or nil
end

-- The hub's answer; or nil if it cannot be asked, and the cache may serve instead.
function Repository:ask(path, request)
  if self.why_offline then
    return nil
  end
  local has_fallback = core.file_kind(self.root .. "/snapshots") and not self.has_answered
  if has_fallback then
    request.retries = 0
    request.timeout = settings.patience()
  end
  settings.token() -- whose own problems are no outage
  settings.endpoint()
  local done, answer = pcall(client.ask, path, request)
  if not done then
    self.why_offline = ("the hub cannot be reached: %s"):format(source.reason(answer))
  elseif client.is_outage(answer) then
    self.why_offline = ("the hub answered %d"):format(answer.status)
  else
    self.has_answered = true
    return answer
  end
  if not has_fallback and not self.has_answered then
    refuse("it is not in the cache, and %s", self.why_offline)
  elseif has_fallback then
    core.notice(("%s is taken from the cache, since %s"):format(self.name, self.why_offline))
  end
end

function Repository:settle_on(commit)
  if not is_commit(commit) then
    refuse("the hub's answer names no commit: is HF_ENDPOINT a Hugging Face hub?")
  end
  self.commit = self.commit or commit
end

function Repository:settle_on_cache()
  self.commit = self:last_commit() or refuse("it is not in the cache, and %s", self.why_offline)
end

--- Makes the revision stand for this commit in the cache. If it stood for another, that waits until the files are
--- there, so that a commit that is half downloaded does not hide a whole one.
function Repository:keep_revision()
  if self.commit ~= self.revision then
    remember(self.root .. "/refs/" .. self.revision, self.commit)
  end
end

function Repository:place_of(name)
  return ("%s/snapshots/%s/%s"):format(self.root, self.commit, name)
end

function Repository:absence_of(name)
  return ("%s/.no_exist/%s/%s"):format(self.root, self.commit, name)
end

--- The set of its files. If the hub cannot be asked, those that are cached, and `is_whole_list` is then not set.
---@return table<string, boolean>
function Repository:files()
  if self.listed then
    return self.listed
  end
  local path = ("/api/%ss/%s/revision/%s"):format(self.kind, self.name, client.escaped(self.commit or self.revision))
  local answer = self:ask(path, { method = "GET" })
  if not answer then
    self:settle_on_cache()
    self.listed = folders.files_in(self:place_of(""))
    return self.listed
  elseif answer.status >= 300 then
    client.refuse(answer, self)
  end
  local done, facts = core.try(json.decode, answer.body, "the hub's answer")
  if not (done and json.is_object(facts) and json.is_list(facts.siblings)) then
    refuse("the hub's answer is no list of files: is HF_ENDPOINT a Hugging Face hub?")
  end
  self:settle_on(facts.sha)
  self.listed = {}
  self.is_whole_list = true
  for _, entry in ipairs(facts.siblings) do
    if json.is_object(entry) and folders.is_inside(entry.rfilename) then
      self.listed[entry.rfilename] = true
    end
  end
  return self.listed
end

--- True or false; or nil for a file that is not cached, if the hub could not be asked and never was.
---@param name string
---@return boolean?
function Repository:has(name)
  if self:files()[name] then
    return true
  elseif not folders.is_inside(name) then -- on a disk, such a name would stand for another file
    return false
  elseif self.is_whole_list then
    remember(self:absence_of(name), "")
    return false
  elseif core.file_kind(self:absence_of(name)) then
    return false
  end
end

local function names_large_file(answer)
  return answer.headers["x-linked-etag"] ~= nil
end

local function file_from(answer, name)
  local headers = answer.headers
  local hash = (headers["x-linked-etag"] or headers.etag or ""):gsub("^W/", ""):gsub('"', "")
  if not is_hash(hash, 40) and not is_hash(hash, 64) then
    refuse("the hub gives no hash of it: is HF_ENDPOINT a Hugging Face hub?")
  end
  local size = headers["x-linked-size"]
  if answer.status == 200 and not size and not headers["content-encoding"] then
    size = headers["content-length"]
  end
  return { name = name, hash = hash, size = math.tointeger(tonumber(size or "")) }
end

function Repository:url_path_of(name)
  local revision = client.escaped(self.commit or self.revision)
  return ("%s/resolve/%s/%s"):format(self.url_path, revision, client.escaped(name, "/"))
end

function Repository:link(name, hash)
  local place = self:place_of(name)
  local _, depth = name:gsub("/", "")
  core.make_folder(place:match("^(.*)/"))
  if core.file_kind(place) ~= "file" then
    os.remove(place) -- a link whose blob was deleted
    core.make_link(("../"):rep(depth + 2) .. "blobs/" .. hash, place)
  end
end

function Repository:is_cached(name)
  return self.commit ~= nil and core.file_kind(self:place_of(name)) == "file"
end

--- The local path of a file, which is downloaded if need be.
---@param name string
---@return string
function Repository:fetch(name)
  if self:is_cached(name) then
    return self:place_of(name)
  end
  local commit
  local answer = self:ask(self:url_path_of(name), {
    method = "HEAD",
    ends = function(redirection)
      commit = redirection.headers["x-repo-commit"] or commit
      return names_large_file(redirection)
    end,
  })
  if not answer then
    self:settle_on_cache()
    return self:is_cached(name) and self:place_of(name) or self:refuse_as_uncached("the file")
  elseif answer.status >= 400 then
    client.refuse(answer, self)
  end
  self:settle_on(self.commit or answer.headers["x-repo-commit"] or commit)
  if not self:is_cached(name) then
    local file = file_from(answer, name)
    file.url_path = self:url_path_of(name)
    core.make_folder(self.root .. "/blobs")
    require("tshell.pretrained.hub.download").fetch(file, self.root .. "/blobs/" .. file.hash, self)
    self:link(name, file.hash)
    if not self.was_cached then
      self:keep_revision()
    end
  end
  return self:place_of(name)
end

---@param what string
function Repository:refuse_as_uncached(what)
  refuse("it is only partly downloaded: the cache lacks %s, and %s", text.printable(what), self.why_offline)
end

return M
