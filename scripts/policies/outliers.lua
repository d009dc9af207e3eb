-- 16 bits for inputs whose largest value lies far from the rest. The statistics come from
-- calibration, after which this function is asked again.
return function(layer)
  if layer.input_absmax > 30 * layer.input_std then
    return { activation_bits = 16 }
  end
end
