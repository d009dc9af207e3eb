-- A metric: the probability that the model gives to the right class, or without labels to the
-- float model's class.
--   quantscope quantize MODEL DATA --metric likelihood.lua
local function best(scores)
  local index = 1
  for i, score in ipairs(scores) do
    if score > scores[index] then
      index = i
    end
  end
  return index
end

return function(output, float_output, label)
  local class = label and label + 1 or best(float_output)
  local peak, sum = output[best(output)], 0
  for _, score in ipairs(output) do
    sum = sum + math.exp(score - peak)
  end
  return math.exp(output[class] - peak) / sum
end
