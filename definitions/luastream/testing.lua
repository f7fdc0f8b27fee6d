---@meta luastream.testing

---@class luastream.SendOptions
---@field key? string|number
---@field time? number Epoch seconds.
---@field headers? table By name, or as `msg.headers:list()` gives them.
---@field object? string Its key in a bucket, for `msg.source`.
---@field entry? string In an archive.

---@class luastream.WrittenMessage
---@field doc any
---@field bytes string?
---@field key string?
---@field time number
---@field headers luastream.Headers

--- A script that runs with nothing outside it. A name is a topic, a path or URL or the end of one,
--- "stdin" or "stdout".
---@class luastream.TestRun
---@field status integer? The exit status, once it has ended.
---@field log string What it wrote to stderr.
local Run = {}

--- Gives a source a doc, and runs all that takes no time.
---@param name string
---@param doc any
---@param with? luastream.SendOptions
---@return luastream.TestRun
function Run:send(name, doc, with) end

--- Gives a source a record as it is, such as one that is not JSON.
---@param name string
---@param bytes string?
---@param with? luastream.SendOptions
---@return luastream.TestRun
function Run:send_bytes(name, bytes, with) end

--- Lets time pass.
---@param duration luastream.Duration
---@return luastream.TestRun
function Run:advance(duration) end

--- Ends the sources, lets the time pass that the rest needs, and returns the exit status.
---@return integer
function Run:finish() end

--- The docs that have been written to an address.
---@param name string
---@return any[]
function Run:output(name) end

--- The same, with their keys, times and headers.
---@param name string
---@return luastream.WrittenMessage[]
function Run:messages(name) end

--- The nth cache that the script made.
---@param number? integer by default the first
---@return luastream.Cache
function Run:cache(number) end

--- What the run has added to an `ls.counter`.
---@param name string
---@return number
function Run:counter(name) end

---@class luastream.testing
local testing = {}

--- Loads a script, raising if it is wrong, and starts it. The run before it is stopped.
---@param path string
---@param options? luastream.TestOptions
---@return luastream.TestRun
function testing.start(path, options) end

--- Starts a script, gives its sources their docs, and finishes it.
---@param path string
---@param inputs table<string, any[]> by name
---@param options? luastream.TestOptions
---@return luastream.TestRun
function testing.run(path, inputs, options) end

return testing
