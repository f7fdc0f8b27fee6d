-- tools/check-definitions tries them with lua-language-server.
local ls = require "luastream"
local steps = require "luastream.steps"
local testing = require "luastream.testing"

describe("the definitions for editors", function()
  local box = require "sandbox"()

  local function definitions(name)
    return box:read(box.executable:match "^.*/" .. "definitions/" .. name)
  end

  --- The functions of a table and of those inside it, by their full names.
  local function functions_of(holder, path, names)
    for name, value in pairs(holder) do
      if type(value) == "function" then names[path .. "." .. name] = true end
      if type(value) == "table" and not value[1] then
        functions_of(value, path .. "." .. name, names)
      end
    end
    return names
  end

  local function declared(text, start)
    local names = {}
    for name in text:gmatch("\nfunction (" .. start .. "[%w_.]+)") do
      names[name] = true
    end
    return names
  end

  it("have just the functions of the library", function()
    assert(ls.http)
    assert.same(functions_of(ls, "ls", {}), declared(definitions "luastream.lua", "ls%."))
    assert.same(
      functions_of(testing, "testing", {}),
      declared(definitions "luastream/testing.lua", "testing%.")
    )
  end)

  it("have every step, and the options of every connector", function()
    local generated, names = definitions "generated.lua", {}
    for _, name in ipairs(steps.names) do
      names["Stream:" .. name] = true
    end
    assert.same(names, declared(generated, "Stream:"))
    assert.matches("@field group%? string # [^\n]*kafka: the consumer group", generated)
    assert.matches('@field method%? "POST"|"PUT"|"PATCH" # http: ', generated)
  end)
end)
