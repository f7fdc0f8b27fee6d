-- Copies one address to another, such as a file into a stream.
-- usage: luastream copy.lua FROM TO
local ls = require "luastream"

ls.from(arg[1]):to(arg[2])
