local metrics = require "luastream.monitor.metrics"

describe("the systemd unit", function()
  local box = require "sandbox"()
  local unit

  -- As it is, but for this build and a script in the sandbox.
  before_each(
    function()
      unit = box
        :read(box.root .. "/deploy/luastream@.service")
        :gsub("\n(Exec%a+)=luastream", "\n%1=" .. box.executable)
        :gsub("/etc/luastream/%%i", box:path "p")
    end
  )

  --- The commands of a setting, for a shell that stops at the first to fail, as systemd does.
  local function commands_of(setting)
    local commands = {}
    for command in unit:gmatch("\n" .. setting .. "=([^\n]*)") do
      commands[#commands + 1] = command
    end
    return table.concat(commands, " && ")
  end

  local has_systemd = os.execute "command -v systemd-analyze >/dev/null" == 0
  local it_with_systemd = has_systemd and it or pending

  it_with_systemd("passes systemd-analyze without a warning", function()
    box:write("luastream@orders.service", unit)
    assert.same(
      { status = 0, out = "", err = "" },
      box:shell "systemd-analyze verify --recursive-errors=no ./luastream@orders.service"
    )
  end)

  it("reloads a script that holds the store, and refuses a wrong one", function()
    local script = [[
      local last = ls.cache "store:last"
      ls.from(function() ls.sleep "10ms" return {} end)
        :map(function() last:set("word", "WORD") return "WORD" end):to "-"]]
    box:script((script:gsub("WORD", "old")))
    local process = box:spawn(commands_of "ExecStart")
    local function reload(body)
      box:script(body)
      return box:shell(("MAINPID=%d; %s"):format(process.pid, commands_of "ExecReload")).status
    end

    box.eventually(function() return process:output():find "old" end)
    assert.equal(2, reload "ls.from('-'):mpa()")
    assert.equal(0, reload((script:gsub("WORD", "new"))))
    box.eventually(function() return process:output():find "new" end)
    assert.equal(0, process:stop())
  end)
end)

describe("the alert rules", function()
  local box = require "sandbox"()
  local path = box.root .. "/deploy/alerts.yml"

  it("pass promtool", function() box:output(("promtool check rules '%s'"):format(path)) end)

  it("name only metrics that exist", function()
    local exists = {}
    for _, family in ipairs(metrics.FAMILIES) do
      exists[family[1]] = true
    end
    for name in box:read(path):gmatch "luastream_([%w_]+)" do
      assert.is_true(exists[name], name)
    end
  end)
end)
