-- Every calibrator on one model, best first. The statistics are gathered once.
--   quantscope run calibrators.lua MODEL DATA
local qs = require "quantscope"

local s = qs.open(arg[1], arg[2], { weights = "float" })
local results = {}
for _, name in ipairs { "minmax", "absmax", "avg", "percentile", "kl", "mse", "emd", "ptf" } do
  s:option("calibrator", name)
  results[#results + 1] = { name = name, sqnr_db = s:metrics().sqnr_db }
end
table.sort(results, function(a, b) return a.sqnr_db > b.sqnr_db end)
for _, result in ipairs(results) do
  print(("%-10s %6.2f dB"):format(result.name, result.sqnr_db))
end
