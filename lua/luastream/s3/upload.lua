--- One object in the making. It keeps only the tickets of its messages, and one part of its bytes.
local buffer = require "string.buffer"
local core = require "luastream.core"
local time = require "luastream.library.time"
local uuid = require "luastream.library.uuid"

local C = core.C

--- Every part but the last has the same size, as some stores demand. That is the least that S3 takes,
--- unless the largest object would then come near its limit of 10,000 parts.
local LEAST_PART_BYTES, MOST_PARTS = 5 * 2 ^ 20, 8192

---@class luastream.Upload
---@field object luastream.S3Object
---@field count integer messages
---@field bytes number before compression
---@field opened_at number
---@field flushed_at number?
---@field part string.buffer what is not handed on yet
---@field id string? of a multipart upload, once that has begun
---@field etags string[] of its parts so far
---@field private part_bytes integer
---@field private tickets luastream.Batch
---@field private tallies { counter: any, messages: integer }[]
local Upload = {}
Upload.__index = Upload

local last_millisecond = 0

--- Names sort as they were made. The random part keeps instances and runs apart.
---@param names { bucket: string, stem: string, extension: string }
---@return string
local function new_key(names)
  last_millisecond = math.max(math.floor(C.ls_now() * 1000), last_millisecond + 1)
  return ("%s%s%03dZ-%s%s"):format(
    names.stem,
    time.format(math.floor(last_millisecond / 1000), "%Y%m%dT%H%M%S."),
    last_millisecond % 1000,
    uuid():sub(-12),
    names.extension
  )
end

---@param options { bucket: string, stem: string, extension: string, batch: { bytes: number } }
---@return luastream.Upload
function Upload.new(options)
  local part_bytes = math.max(LEAST_PART_BYTES, math.ceil(options.batch.bytes / MOST_PARTS))
  return setmetatable({
    object = { bucket = options.bucket, key = new_key(options) },
    part_bytes = part_bytes,
    count = 0,
    bytes = 0,
    opened_at = C.ls_clock(),
    part = buffer.new(part_bytes), -- only what is filled takes memory, and growing would leave copies
    etags = {},
    tickets = C.ls_batch_new(nil, 0),
    tallies = {},
  }, Upload)
end

--- Makes some of a parcel's messages wait for this object.
---@param parcel any an `ls_parcel *`
---@param messages integer
function Upload:hold(parcel, messages)
  C.ls_batch_hold_tickets(self.tickets, parcel.batch)
  local last = self.tallies[#self.tallies]
  if not last or last.counter ~= parcel.delivered then
    last = { counter = parcel.delivered, messages = 0 }
    self.tallies[#self.tallies + 1] = last
  end
  last.messages = last.messages + messages
end

--- Adds bytes as they are to be stored. `hand_on` takes over each part that is full.
---@param data any
---@param length integer
---@param hand_on fun(part: string.buffer)
function Upload:put(data, length, hand_on)
  while #self.part + length > self.part_bytes do
    local room = self.part_bytes - #self.part
    local full = self.part:putcdata(data, room)
    self.part, data, length = buffer.new(self.part_bytes), data + room, length - room
    hand_on(full)
  end
  self.part:putcdata(data, length)
end

--- Gives its messages their verdict.
---@param is_stored boolean
function Upload:conclude(is_stored)
  if not is_stored then return C.ls_batch_abandon(self.tickets, 0) end
  for _, tally in ipairs(self.tallies) do
    C.ls_counter_add(tally.counter, tally.messages)
  end
  C.ls_batch_settle(self.tickets)
end

return Upload
