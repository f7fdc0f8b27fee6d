local random = require "random"

--- The start of each script. Messages are { id, key }. Every step appends its mark to `path`, so the
--- output shows what ran. `fate` is a function of the seed, the step and the message, so a spec knows
--- what must come of each message without running anything.
local PRELUDE = [[
require("luastream.engine.scheduler").skip_time()
ls.configure { memory = MEMORY }
local function fate(step, id) return tonumber(ls.hash.sha256(SEED .. ":" .. step .. ":" .. id):sub(1, 4), 16) % 100 end
local running, loads = {}, ls.state "loads"
loads.count = (loads.count or 0) + 1
local version = loads.count

local function work(step, doc)
  local turn = step .. doc.key
  if running[turn] then io.stderr:write("BUG: two calls of one key\n") end
  if (doc.version or version) ~= version then io.stderr:write("BUG: half of each version\n") end
  running[turn], doc.version = true, version
  if math.random() < 0.3 then ls.sleep(math.random() ^ 4 * 50) end
  running[turn] = nil
  doc.path = doc.path .. step
  return doc
end

local function source(name, first, last)
  local id = first - 1
  local stream = ls.from(function()
    id = id + 1
    if math.random() < 0.1 then ls.sleep(math.random()) end
    if math.random() < RELOADS then
      local core = require "luastream.core"
      core.C.ls_port_send(require("ffi").new("ls_port", core.context.loop, 0), core.C.LS_RELOAD, 0, nil)
    end
    return id <= last and { id = id, key = name .. id % 5, path = "" } or nil
  end)
  local committed = 0
  function stream.node.source.on_commit(count)
    if count < committed then io.stderr:write("BUG: a position moved back\n") end
    committed = count
    io.stderr:write(("commit %s %d\n"):format(name, count))
  end
  return stream:key_by("key"):catch("log")
end

local function report(branch)
  return function(doc) io.stderr:write(("%s out %d %s\n"):format(branch, doc.id, doc.path)) end
end
]]

--- Each gives its code, what it makes of a message (nil drops it), and the order that it keeps.
local STEPS = {
  function(step, how)
    return (":map(function(doc) return work(%q, doc) end, %s)"):format(step, how),
      function(path) return path .. step end
  end,
  function(step, how)
    return (":filter(function(doc) work(%q, doc) return fate(%q, doc.id) > 10 end, %s)"):format(
      step,
      step,
      how
    ),
      function(path, fate) return fate > 10 and path or nil end
  end,
  function(step, how)
    local code = [[:map(function(doc, msg)
      work(%q, doc)
      local fate = fate(%q, doc.id)
      assert(fate > 25 or (fate > 8 and msg.attempt > fate %% 2 + 1))
      return doc
    end, %s):retry({ attempts = 3, delay = 7 }):catch(function(_, doc)
      doc.path = doc.path .. "!"
      return fate(%q, doc.id) > 4 and doc or ls.drop
    end):map(function(doc) return doc end):catch("log")]]
    return ":map(function(doc) return doc end):catch('log')" .. code:format(step, step, how, step),
      function(path, fate) return fate > 8 and path .. step or fate > 4 and path .. "!" or nil end
  end,
  function(step, how, rails)
    local code = [[:batch({ count = %d, period = %s, rails = %s }):flat_map(function(list, msg)
      ls.sleep(math.random() * 5)
      for i, doc in ipairs(list) do
        if fate(%q, doc.id) <= 10 then msg.parts[i]:reject() end
        doc.path = doc.path .. %q
      end
      return list
    end, %s):catch(function() return ls.drop end)]]
    return code:format(
      math.random(8),
      random.pick { "nil", "3" },
      rails or "nil",
      step,
      step,
      how:gsub("false", "true")
    ),
      function(path, fate) return fate > 10 and path .. step or nil end,
      rails
  end,
  function(_, how)
    return (':throttle(2, { key = "key", ordered = %s })'):format(not how:find "false"),
      function(path) return path end
  end,
  function(_, how)
    return (":hold_until(function() return math.random() < 0.05 and ls.now() + 9 end, %s)"):format(
      how
    ),
      function(path) return path end
  end,
}

--- Adds random steps to a branch: its code, its expected paths by id, and whether it keeps all order.
local function extend(branch, seed, names)
  local hash = require "luastream.library.hash"
  local extended = { code = "", paths = {}, is_ordered = branch.is_ordered }
  for id, path in pairs(branch.paths) do
    extended.paths[id] = path
  end
  for _ = 1, math.random(0, 3) do
    local step, is_ordered = table.remove(names), random.chance(0.8)
    local how = random.chance(0.25) and "{}"
      or ("{ concurrency = %d, ordered = %s }"):format(random.pick { 1, 3, 50 }, is_ordered)
    local code, model, rails = random.pick(STEPS)(step, how, random.chance(0.4) and 3 or nil)
    extended.code = extended.code .. "\n" .. code
    extended.is_ordered = extended.is_ordered and not rails and not code:find "ordered = false"
    for id, path in pairs(extended.paths) do
      extended.paths[id] =
        model(path, tonumber(hash.sha256(seed .. ":" .. step .. ":" .. id):sub(1, 4), 16) % 100)
    end
  end
  return extended
end

describe("random graphs on a simulated clock", function()
  local box = require "sandbox"()
  local COUNT = 60

  it(
    "settle each message once, keep the promised order, and commit only what is finished, also through reloads",
    function()
      local commits, reloads = 0, 0
      random.cases(tonumber(os.getenv "LUASTREAM_CASES") or 150, function()
        local seed, names = math.random(1e6), { "a", "b", "c", "d", "e", "f", "g", "h", "i" }
        local start = { paths = {}, is_ordered = true }
        for id = 1, COUNT * 2 do
          start.paths[id] = ""
        end
        local trunk = extend(start, seed, names)
        local branches = { left = extend(trunk, seed, names), right = extend(trunk, seed, names) }
        local script = PRELUDE:gsub("SEED", seed)
          :gsub("MEMORY", random.pick { 1, 20000, 2 ^ 25 })
          :gsub("RELOADS", random.pick { 0, 0.1 }) .. ('local s = ls.merge(source("x", 1, %d), source("y", %d, %d))%s\n'):format(
          COUNT,
          COUNT + 1,
          COUNT * 2,
          trunk.code
        )
        for name, branch in pairs(branches) do
          script = script .. ("s%s:consume(report(%q))\n"):format(branch.code, name)
          branch.seen, branch.last = {}, {}
        end
        box:script(script)
        local result = box:shell("luastream p.lua", 20)
        local function check(holds, what)
          assert(
            holds,
            ("%s\n%s\n%s"):format(what, script:sub(#PRELUDE - 10), result.err:sub(-500))
          )
        end
        check(result.status == 0 and not result.err:find "BUG", "status " .. result.status)
        commits = commits + select(2, result.err:gsub("commit", ""))

        reloads = reloads + select(2, result.err:gsub("reloaded p", ""))

        for line in result.err:gmatch "[^\n]+" do
          local name, id, path = line:match "^(%a+) out (%d+) (.*)"
          local source, count = line:match "^commit (%a) (%d+)"
          if name then
            local branch, number = branches[name], tonumber(id)
            local lane = (number > COUNT and "y" or "x") .. (branch.is_ordered and "" or number % 5)
            check(
              branch.paths[number] == path and not branch.seen[number],
              "wrong or repeated: " .. line
            )
            check(number > (branch.last[lane] or 0), "out of order: " .. line)
            branch.seen[number], branch.last[lane] = true, number
          end
          for position = 1, source and tonumber(count) or 0 do
            local number = position + (source == "y" and COUNT or 0)
            for _, branch in pairs(branches) do
              check(
                branch.seen[number] or not branch.paths[number],
                ("%s passes message %d"):format(line, number)
              )
            end
          end
        end
        for name, branch in pairs(branches) do
          for id in pairs(branch.paths) do
            check(branch.seen[id], ("%s lacks message %d"):format(name, id))
          end
        end
      end)
      assert.is_true(commits > 0 and reloads > 0)
    end
  )
end)
