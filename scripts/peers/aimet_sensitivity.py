"""AIMET's per-layer sensitivity analysis on one thread, with 8-bit weights and activations.

Writes a JSON file with the processor time of the analysis alone, and its number of variants.
"""

import json
import time

import aimet_onnx
import onnxruntime

from common.runtime import folded_model, open_session, run_batches, sqnr_db
from peers.arguments import peer_parser


def main() -> None:
    args = peer_parser(__doc__).parse_args()
    batches = list(args.workload.batches(args.data))
    reference = run_batches(open_session(args.workload.model, threads=1), batches)
    sim = aimet_onnx.QuantizationSimModel(
        folded_model(args.workload.model), session_options_kwargs={"intra_op_num_threads": 1}
    )
    sim.compute_encodings(batches)

    def judge(session: onnxruntime.InferenceSession) -> float:
        return sqnr_db(reference, run_batches(session, batches))

    start = time.process_time()
    scores = aimet_onnx.analyze_per_layer_sensitivity(sim, judge)
    seconds = time.process_time() - start
    args.output.write_text(json.dumps({"seconds": seconds, "variants": len(scores)}))


if __name__ == "__main__":
    main()
