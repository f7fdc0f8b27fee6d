---@meta luastream
-- The library, for lua-language-server. Streams and option tables are in generated.lua, which the
-- build writes from the schemas that check scripts.

--- Seconds, or text such as "500ms" or "1h30m".
---@alias luastream.Duration number|string
--- Bytes, or text such as "64MiB".
---@alias luastream.Size number|string
--- A dotted path such as "user.id", or a function that gives the key.
---@alias luastream.Key string|fun(doc: any, msg: luastream.Message): any
--- "-", a path, a glob, a server's address, a list, or a function that is called until it returns nil.
---@alias luastream.Source string|any[]|fun(): any

--- What travels beside a doc. It is valid until the step returns.
---@class luastream.Message
---@field key string? It travels to the sink.
---@field time number Epoch seconds.
---@field headers luastream.Headers They travel to the sink.
---@field meta table<string, any> For later steps; it does not reach the sink.
---@field source luastream.Position Where the message was read.
---@field attempt integer From 1.
---@field rail integer? Of a batch with rails.
---@field parts luastream.Message[] Of a batch: its messages, each of which can be rejected alone.
local Message = {}

--- The message's bytes; nil for a tombstone.
---@return string
function Message:bytes() end

--- Fails the message, whatever the step returns.
---@param reason? any
---@return nil
function Message:reject(reason) end

---@class luastream.Position
---@field path string?
---@field entry string? In an archive.
---@field line integer?
---@field topic string?
---@field partition integer?
---@field offset integer?
---@field bucket string?
---@field object string?

--- Names and values in order, where a name may repeat.
---@class luastream.Headers
local Headers = {}

--- The last value of the name, or nil.
---@param name string
---@return any
function Headers:get(name) end

--- Replaces every header of the name by one.
---@param name string
---@param value any
function Headers:set(name, value) end

--- Appends a header.
---@param name string
---@param value any
function Headers:add(name, value) end

--- Removes every header of the name.
---@param name string
function Headers:remove(name) end

---@return { name: string, value: any }[]
function Headers:list() end

--- What a handler is told.
---@class luastream.Error
---@field kind "decode"|"rejected"|"error"|"sink"
---@field message string
---@field step string The name of the step that failed.
---@field where string? The script and its line.

--- JSON values by key.
---@class luastream.Cache
local Cache = {}

--- A new copy of the value; nil on a miss.
---@param key any
---@return any
function Cache:get(key) end

--- Returns at once. The message moves on when the write is confirmed.
---@param key any
---@param value any
function Cache:set(key, value) end

--- Sets the key only if it has no value, and returns whether it did.
---@param key any
---@param value any
---@return boolean
function Cache:add(key, value) end

---@param key any
function Cache:delete(key) end

---@class luastream.Redis
local Redis = {}

--- Returns text, a number, nil, or a list in which nil is `ls.null`. An error reply is raised.
---@param ... string|number
---@return any
function Redis:call(...) end

--- A total that all threads share.
---@class luastream.Counter
local Counter = {}

--- Adds to the total, and returns it.
---@param amount? number 1 by default
---@return number
function Counter:add(amount) end

---@return number
function Counter:get() end

---@class luastream.Reply
---@field status integer
---@field headers table<string, string> By name, in any case.
---@field body string
local Reply = {}

--- The body's value. Raises if it is not JSON.
---@return any
function Reply:json() end

---@class luastream.RequestOptions: luastream.HttpOptions
---@field url string
---@field method? string By default GET, or POST with a body.
---@field body? any A string as it is; anything else as JSON.

---@class luastream
---@field version string
---@field null userdata JSON's null.
---@field drop userdata What a step returns to drop its message.
---@field tombstone userdata The doc of a record without a value.
local ls = { json = {}, log = {}, time = {}, hash = {}, base64 = {}, http = {} }

--- Starts a pipeline.
---@param address luastream.Source
---@param options? luastream.SourceOptions
---@return luastream.Stream
function ls.from(address, options) end

--- Joins streams. Each keeps its own order.
---@param ... luastream.Stream
---@return luastream.Stream
function ls.merge(...) end

--- The messages that a source holds now, as a list.
---@param address luastream.Source
---@param options? luastream.SourceOptions
---@return any[]
function ls.read(address, options) end

---@param address string such as "memory:" or "redis://host:6379/0"
---@param options? luastream.CacheOptions
---@return luastream.Cache
function ls.cache(address, options) end

---@param address string such as "redis://host:6379/0"
---@param options? luastream.RedisOptions
---@return luastream.Redis
function ls.redis(address, options) end

---@param options luastream.Settings
function ls.configure(options) end

--- An environment variable. Raises if it is not set and there is no default.
---@param name string
---@param default? any
---@return any
function ls.env(name, default) end

--- The table of that name. Steps that use it run on one thread.
---@param name string
---@return table
function ls.state(name) end

---@param name string
---@return luastream.Counter
function ls.counter(name) end

--- True for nil and `ls.null`.
---@param value any
---@return boolean
function ls.is_null(value) end

--- Marks a table as a list, so that it is written as one even when it is empty.
---@param list? table
---@return table
function ls.array(list) end

--- Epoch seconds.
---@return number
function ls.now() end

--- Waits, while other work goes on.
---@param duration luastream.Duration
function ls.sleep(duration) end

--- A random UUID.
---@return string
function ls.uuid() end

---@param text string
---@return any
function ls.json.decode(text) end

---@param value any
---@return string
function ls.json.encode(value) end

function ls.log.debug(...) end

function ls.log.info(...) end

function ls.log.warn(...) end

function ls.log.error(...) end

--- Epoch seconds, from RFC 3339 or by a strptime pattern.
---@param text string
---@param pattern? string
---@return number
function ls.time.parse(text, pattern) end

--- RFC 3339 in UTC, or by a strftime pattern.
---@param seconds number
---@param pattern? string
---@return string
function ls.time.format(seconds, pattern) end

---@param text string|number
---@return string hex
function ls.hash.sha256(text) end

---@param secret string
---@param text string|number
---@return string hex
function ls.hash.hmac_sha256(secret, text) end

---@param bytes string
---@return string
function ls.base64.encode(bytes) end

--- Also takes the URL alphabet and missing padding.
---@param text string
---@return string
function ls.base64.decode(text) end

--- A status outside 2xx raises, unless `accept` lists it.
---@param url string
---@param options? luastream.HttpOptions
---@return luastream.Reply
function ls.http.get(url, options) end

---@param url string
---@param body? any a string as it is; anything else as JSON
---@param options? luastream.HttpOptions
---@return luastream.Reply
function ls.http.post(url, body, options) end

---@param options luastream.RequestOptions
---@return luastream.Reply
function ls.http.request(options) end

--- Percent-encodes text, to be one part of a URL's path. Raises on "", "." and "..".
---@param value string|number
---@return string
function ls.http.escape(value) end

return ls
