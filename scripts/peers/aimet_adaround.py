"""AIMET's AdaRound on one thread: 4-bit symmetric weights, float activations.

Writes a QDQ model, and beside it a JSON file with the time that one iteration takes over all
layers, from which a short run is scaled to a full one.
"""

import json
import time
from collections import defaultdict

import aimet_onnx
import numpy as np
import onnx
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from common.runtime import folded_model
from peers.arguments import peer_parser


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--iterations", type=int, default=10000)
    parser.add_argument("--granularity", choices=["tensor", "channel"], default="tensor")
    parser.add_argument("--scheme", choices=["min_max", "tf_enhanced"], default="min_max")
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    sim = aimet_onnx.QuantizationSimModel(
        folded_model(args.workload.model),
        param_type=aimet_onnx.int4,
        quant_scheme=args.scheme,
        session_options_kwargs={"intra_op_num_threads": 1},
    )
    for name in sim.activation_names:
        sim.qc_quantize_op_dict[name].enabled = False
    for name in sim.param_names:
        quantizer = sim.qc_quantize_op_dict[name]
        if quantizer.enabled:
            quantizer.enable_per_channel_quantization(args.granularity == "channel")

    # Each layer has an optimizer of its own.
    steps: dict[torch.optim.Optimizer, list[float]] = defaultdict(list)
    register_optimizer_step_post_hook(
        lambda optimizer, *_: steps[optimizer].append(time.perf_counter())
    )
    aimet_onnx.apply_adaround(sim, list(args.workload.batches(args.data)), args.iterations)
    onnx.save(sim.to_onnx_qdq(prequantize_constants=True), args.output)

    iteration = sum(float(np.median(np.diff(times))) for times in steps.values())
    args.output.with_suffix(".json").write_text(
        json.dumps({"layers": len(steps), "iteration_seconds": iteration})
    )


if __name__ == "__main__":
    main()
