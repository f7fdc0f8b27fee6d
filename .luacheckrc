std = "luajit"
max_line_length = false -- stylua decides that
files["spec"] = { std = "+busted" }
files["definitions"] = { unused = false, unused_args = false, ignore = { "241" } }
