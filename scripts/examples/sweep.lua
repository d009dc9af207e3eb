-- Size and accuracy at each weight width.
--   quantscope run sweep.lua MODEL DATA [SNAPSHOT_PREFIX]
local qs = require "quantscope"

local s = qs.open(arg[1], arg[2])
print("bits", "bytes", "SQNR")
for _, bits in ipairs { 8, 6, 4, 3 } do
  s:policy(function() return { weight_bits = bits } end)
  s:quantize()
  print(bits, s:summary().bytes, ("%.2f"):format(s:metrics().sqnr_db))
  if arg[3] then
    s:save(("%s%d.h5"):format(arg[3], bits))
  end
end
