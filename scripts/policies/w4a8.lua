-- 4-bit weights, except where they are few and precious: at both ends of the network, and in
-- depthwise convolutions.
return function(layer)
  local depthwise = layer.op == "Conv" and layer.shape[2] == 1
  if layer.first or layer.last or depthwise then
    return { weight_bits = 8 }
  end
  return { weight_bits = 4, activation_bits = 8 }
end
