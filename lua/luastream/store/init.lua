--- The embedded store, as one Lua state uses it. It reads at once, and waits for its commits.
local Health = require "luastream.health"
local clients = require "luastream.clients"
local core = require "luastream.core"
local ffi = require "ffi"
local files = require "luastream.files"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"

local C = core.C

---@alias luastream.Change any `ls_change *`

--- A change that has been submitted.
---@class luastream.Commit: luastream.Write
---@field result number? once it is committed
---@field package store luastream.EmbeddedStore
---@field package is_over boolean?
local Commit = { may_fail = false }
Commit.__index = Commit

--- Returns why it failed, if it did. The job has been told.
---@return string?
function Commit:await()
  while not self.is_over do
    scheduler.await(self.store.changed)
  end
  return not self.result and self.store.label .. " has failed" or nil
end

---@class luastream.EmbeddedStore
---@field handle any `ls_store *`
---@field view any `ls_view *`
---@field label string
---@field is_scratch boolean
---@field package changed luastream.Condition
---@field package port luastream.Port?
---@field package pending luastream.Queue commits, in their order
---@field package health luastream.Health
local Store = { DEFAULT_FOLDER = "streamdata" }
Store.__index = Store

---@package
---@param event any
function Store:note(event)
  if event.kind == C.LS_NOTICE then return self.health:note(event) end
  local commit = self.pending:pop()
  commit.is_over = true
  commit.result = event.value == 1 and C.ls_change_result(event.pointer) or nil
  C.ls_change_free(event.pointer)
  self.changed:notify()
end

---@param folder string?
---@return luastream.EmbeddedStore
local function new(folder)
  local self = setmetatable({
    handle = ffi.gc(C.ls_store_open(folder and files.resolve(folder)), C.ls_store_close),
    label = folder and "the store in " .. folder or "the temporary store",
    is_scratch = not folder,
    changed = scheduler.condition(),
    pending = scheduler.queue(),
  }, Store)
  self.health = Health.new(self.label, function(report) clients.on_hopeless(report) end)
  self.port = folder and scheduler.listen(function(event) self:note(event) end)
  self.view = ffi.gc(C.ls_view_new(self.handle, self.port), C.ls_view_free)
  return self
end

---@type table<string, luastream.EmbeddedStore>
local opened = {}

--- The store in a folder; by default, in that of the command line. Nothing is read or made yet.
---@param folder? string
---@return luastream.EmbeddedStore
function Store.open(folder)
  folder = folder or settings.data or Store.DEFAULT_FOLDER
  opened[folder] = opened[folder] or new(folder)
  return opened[folder]
end

--- A new store in a temporary file, which is made only when it outgrows a few megabytes.
---@return luastream.EmbeddedStore
function Store.scratch() return new(nil) end

--- Waits for its commits, and frees it.
function Store:close()
  for folder, store in pairs(opened) do
    if store == self then opened[folder] = nil end
  end
  self:await_all()
  if self.port then scheduler.close(self.port) end
  C.ls_view_free(ffi.gc(self.view, nil))
  C.ls_store_close(ffi.gc(self.handle, nil))
end

--- Makes this process the store's writer, and the store if there is none. Returns why not, if not.
---@return string?
function Store:claim()
  local problem = C.ls_store_claim(self.handle)
  if problem == nil then return nil end
  return ("cannot use %s: %s"):format(self.label, core.take_text(problem))
end

--- If reading has failed, this tells the job, and returns why. Ask before trusting that something is
--- not there.
---@return string?
function Store:problem()
  local problem = C.ls_view_problem(self.view)
  if problem == nil then return nil end
  local report = ("cannot use %s: %s"):format(self.label, ffi.string(problem))
  clients.on_hopeless(report)
  return report
end

-- Writing -----------------------------------------------------------------------------------------

--- Fill it with the `ls_change_` functions, and submit it.
---@return luastream.Change
function Store:change() return C.ls_change_new(self.handle) end

--- Adds to a change an entry that lasts for good.
---@param change luastream.Change
---@param space string
---@param key string
---@param value string? nil removes it
function Store.put(change, space, key, value)
  C.ls_change_put(change, space, key, #key, value, #(value or ""), math.huge, math.huge)
end

--- Takes over a change of a claimed store.
---@param change luastream.Change
---@return luastream.Commit
function Store:submit(change)
  local commit = setmetatable({ store = self }, Commit)
  if self.is_scratch then
    commit.is_over, commit.result = true, C.ls_change_finish(change) and 0 or nil
    self:problem()
  else
    self.pending:push(commit)
    C.ls_change_submit(change, self.port)
  end
  return commit
end

--- Submits a change and waits for it. Raises if it fails.
---@param change luastream.Change
function Store:commit(change)
  local problem = self:submit(change):await()
  if problem then error(problem, 0) end
end

--- Whether its commits wait, as for room on the disk.
---@return boolean
function Store:is_down() return self.health.down_since ~= nil end

--- Waits for all that has been submitted.
function Store:await_all()
  if self.pending:length() > 0 then self.pending:newest():await() end
end

-- Reading -----------------------------------------------------------------------------------------

--- Raises if the store cannot be read.
---@param space string
---@param key string
---@return string? value
---@return number? expires
function Store:get(space, key)
  local found = C.ls_view_entry(self.view, space, key, #key)
  if found ~= nil then return core.text(found.value), found.expires end
  local problem = self:problem()
  return problem and error(problem, 0)
end

--- An `ls_found`, with its slices as strings.
---@alias luastream.Found { name: string, value: string?, first: number, next: number, bytes: number, due: number }

--- The start of a listing. Raises if the store cannot be read.
---@param begin function one of the `ls_view_` functions that begin one
---@param wants? fun(found: any, count: integer): boolean whether to take another, after `count`
---@param ... any its arguments
---@return luastream.Found[]
function Store:list(begin, wants, ...)
  local list = {}
  begin(self.view, ...)
  while true do
    local found = C.ls_view_next(self.view)
    if found == nil or (wants and not wants(found, #list)) then break end
    list[#list + 1] = {
      name = core.text(found.name),
      value = core.text(found.value),
      first = found.first,
      next = found.next,
      bytes = found.bytes,
      due = found.due,
    }
  end
  C.ls_view_stop(self.view)
  local problem = self:problem()
  return problem and error(problem, 0) or list
end

return Store
