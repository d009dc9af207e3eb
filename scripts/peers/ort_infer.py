"""ONNX Runtime's float inference on one thread, from HDF5 to HDF5 like `quantscope infer`.

Beside the output, a JSON file gives the time without Python's start-up and imports.
"""

import json
import time

import h5py

from common.runtime import open_session, run_batches
from peers.arguments import peer_parser


def main() -> None:
    args = peer_parser(__doc__).parse_args()
    start = time.perf_counter()
    session = open_session(args.workload.model)
    outputs = run_batches(session, args.workload.batches(args.data))
    with h5py.File(args.output, "w", track_order=True) as file:
        for description, values in zip(session.get_outputs(), outputs, strict=True):
            file[description.name] = values
    args.output.with_suffix(".json").write_text(
        json.dumps({"seconds": time.perf_counter() - start})
    )


if __name__ == "__main__":
    main()
