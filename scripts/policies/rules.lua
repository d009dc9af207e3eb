-- A policy as a list of rules, for the demo. A rule by name beats a rule by op, wherever it stands.
return {
  { op = "Conv", weight_bits = 4 },
  { name = "*.depthwise", weight_bits = 6 },
  { match = "^block[12]%.", calibrator = "percentile", percentile = 99.99 },
  { name = "head", skip = true },
}
