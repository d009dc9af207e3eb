-- Starts at 4-bit weights, widens the layers with the worst channels, and prints the plan as a
-- policy.
--   quantscope run repair.lua MODEL DATA [COUNT] > policy.lua
local qs = require "quantscope"

local s = qs.open(arg[1], arg[2], { weights = 4 })
local before = s:metrics().sqnr_db

local layers = s:layers()
table.sort(layers, function(a, b)
  return a.accumulated.worst_channel_db < b.accumulated.worst_channel_db
end)
for rank = 1, math.min(tonumber(arg[3]) or 3, #layers) do
  s:set(layers[rank].name, { weight_bits = 8 })
end

print(("-- Output SQNR: %.1f dB, up from %.1f."):format(s:metrics().sqnr_db, before))
io.write(s:write_policy())
