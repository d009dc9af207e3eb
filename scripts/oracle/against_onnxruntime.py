"""Compare our default 8-bit export with ONNX Runtime's quantizer under each of its calibrators.

Both calibrate on the same samples and have the same tensors quantized. The figures are output
SQNR in dB on held-out samples, with ONNX Runtime running every file.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx

from benchmarks.harness import Harness
from common.process import CommandError, run_peer
from common.runtime import folded_model
from common.workloads import WORKLOADS, Workload
from oracle.placement import quantized_tensors, restrict

MODELS = ["resnet20", "resnet18", "tiny-resnet8", "ultraface", "ppocr-angle", "minilm"]
# Its fourth calibrator, Distribution, is meant for float8.
CALIBRATORS = ["minmax", "percentile", "entropy"]


def peer_sqnr(
    bench: Harness, workload: Workload, data: Path, calibrator: str, wanted: dict[str, bool]
) -> float | None:
    output = bench.new_file(".onnx")
    options = ("--calibrator", calibrator, "--every-tensor")
    try:
        run_peer("oracle", "ort_quantize", workload.name, data, output, *options)
    except CommandError as error:
        print(f"{workload.name}: ONNX Runtime's {calibrator} failed: {error}", file=sys.stderr)
        return None
    model = onnx.load(output)
    if missing := set(wanted) - restrict(model, folded_model(workload.model), wanted):
        print(
            f"{workload.name}, {calibrator}: ONNX Runtime leaves {len(missing)} of our "
            f"{len(wanted)} tensors float, such as {min(missing)}",
            file=sys.stderr,
        )
    onnx.save(model, output)
    return bench.judge(workload, output)


def compare(bench: Harness, workload: Workload, samples: int) -> bool:
    data = bench.samples(workload.calibration, most=samples)
    _, exported = bench.quantize(workload, data=data)
    ours = bench.judge(workload, exported)
    wanted = quantized_tensors(
        onnx.load(exported), onnx.load(workload.model), folded_model(workload.model)
    )
    peers = [peer_sqnr(bench, workload, data, name, wanted) for name in CALIBRATORS]
    lead = ours - max(sqnr for sqnr in peers if sqnr is not None)
    cells = " | ".join("failed" if sqnr is None else f"{sqnr:.1f}" for sqnr in peers)
    print(f"| {workload.name} | {len(wanted)} | {cells} | {ours:.1f} | {lead:+.1f} |", flush=True)
    return lead >= 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/compare onnxruntime", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: {' '.join(MODELS)}")
    parser.add_argument(
        "--samples",
        type=int,
        default=128,
        help="for calibration; ONNX Runtime holds every activation of them all (default: 128)",
    )
    parser.add_argument("--limit", type=int, help="use at most this many held-out samples")
    args = parser.parse_args()
    if unknown := set(args.models) - set(WORKLOADS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")

    print(f"| Model | Tensors | {' | '.join(CALIBRATORS)} | quantscope | Lead |")
    print("|---" * (len(CALIBRATORS) + 4) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Harness(Path(scratch), args.limit, None)
        ahead = [compare(bench, w, args.samples) for w in bench.workloads(*args.models or MODELS)]
    return int(not all(ahead))


if __name__ == "__main__":
    sys.exit(main())
