std = "luajit"
max_line_length = false -- stylua decides that
files["spec"] = { std = "+busted" }
