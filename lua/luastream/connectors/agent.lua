--- A connector's own Lua state, on its own thread. It runs no user code, so its talk with a server
--- goes on whatever a step does.
local buffer = require "string.buffer"
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"

local C, context = core.C, core.context

local agent = {}

--- Starts one, whose events go to `port`.
---@param start function `ls_agent_start` or `ls_agent_sink`, whose result this returns
---@param module string returns what `agent.main` makes
---@param port luastream.Port
---@param task table plain data
---@return any
function agent.start(start, module, port, task)
  local argument = buffer.encode(task)
  return start(context.job, port, module, argument, #argument)
end

--- An agent's life. LS_CLOSED follows when `run` has returned.
---@param run fun(task: any) must listen to the inbox before it first waits
---@return fun(): integer
function agent.main(run)
  return function()
    math.randomseed(C.ls_now() * 1e6)
    return scheduler.run(function()
      run(buffer.decode(ffi.string(context.argument.data, context.argument.length)))
      return 0
    end)
  end
end

--- Sends an event to the agent's port.
---@param kind integer
---@param value integer
function agent.tell(kind, value) C.ls_port_send(context.parent, kind, value, nil) end

---@param notice integer an `ls_notice`
---@param text string?
function agent.notify(notice, text)
  C.ls_port_send(context.parent, C.LS_NOTICE, notice, C.strdup(text))
end

---@param text string
function agent.warn(text) agent.notify(C.LS_WARNING, text) end

return agent
