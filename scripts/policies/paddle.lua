-- The defaults of PaddlePaddle's post-training quantization: symmetric 8-bit grids, KL thresholds
-- for activations, the largest magnitude of each output channel for weights, and nearest rounding.
-- Like Paddle's, such weights can saturate on x86 CPUs without VNNI.
return {
  {
    weight_bits = 8,
    activation_bits = 8,
    symmetric = true,
    calibrator = "kl",
    granularity = "channel",
    weight_range = "absmax",
    rounding = "nearest",
    bias_correction = false,
    equalize = false,
    smooth = false,
    overflow_fix = false,
  },
}
