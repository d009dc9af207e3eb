"""Compare the input thresholds of ResNet-20's layers with those that PaddlePaddle chooses.

Ratios are ours over Paddle's, as median (least to greatest) over the layers. Each set of
thresholds is then simulated by quantscope with float weights, for its held-out output SQNR.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Harness, sample_count
from common.process import run_peer, run_quantscope
from common.workloads import Workload

# Paddle's method, and our calibrator for it.
METHODS = {
    "abs_max": "absmax",
    "avg": "avg",
    "hist": "percentile",
    "KL": "kl",
    "mse": "mse",
    "emd": "emd",
    "ptf": "ptf",
    "imperative-abs_max": "absmax",
    "imperative-hist": "percentile",
    "imperative-KL": "kl",
}
# Paddle's grid, on the model's own tensors.
PLAIN = ("--target", "tensorrt", "--weights", "float", "--no-equalize", "--no-smooth")


def our_report(bench: Harness, workload: Workload, data: Path, *options: object) -> dict[str, Any]:
    report = bench.new_file(".json")
    run_quantscope(
        *("quantize", workload.model, data, *workload.options, *PLAIN, *options),
        *("--no-bias-correction", "--samples", "all", "--json", report),
        *("--eval", bench.samples(workload.evaluation, most=1000)),
    )
    return json.loads(report.read_text())


def paddle_thresholds(
    bench: Harness, workload: Workload, data: Path, method: str, batch: int
) -> list[float]:
    """In the order of the layers."""
    output = bench.new_file(".onnx")
    options = ("--method", method, "--batch", batch)
    run_peer("paddle", "paddle_ptq", workload.name, data, output, *options)
    return list(json.loads(output.with_suffix(".json").read_text()).values())


def policy_with(bench: Harness, thresholds: list[float]) -> Path:
    policy = bench.new_file(".lua")
    policy.write_text(
        f"local thresholds = {{ {', '.join(map(repr, thresholds))} }}\n"
        "return function(layer) return { threshold = thresholds[layer.index] } end\n"
    )
    return policy


def spread(ours: list[float], theirs: list[float]) -> str:
    ratios = np.divide(ours, theirs)
    return f"{np.median(ratios):.3f} ({ratios.min():.3f} to {ratios.max():.3f})"


def compare(bench: Harness, workload: Workload, data: Path, method: str, layers: bool) -> None:
    report = our_report(bench, workload, data, "--calibrator", METHODS[method])
    ours = [layer["input_threshold"] for layer in report["layers"]]
    batched = paddle_thresholds(bench, workload, data, method, workload.batch)
    whole = paddle_thresholds(bench, workload, data, method, sample_count(data))
    theirs = our_report(bench, workload, data, "--policy", policy_with(bench, batched))
    print(
        f"| `{method}` | `{METHODS[method]}` | {spread(ours, batched)} | {spread(ours, whole)} "
        f"| {theirs['metrics']['sqnr_db']:.1f} | {report['metrics']['sqnr_db']:.1f} |",
        flush=True,
    )
    if layers:
        for layer, *values in zip(report["layers"], ours, batched, whole, strict=True):
            print(f"| {layer['name']} |", *(f"{value:.4f} |" for value in values), "| |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare paddle", description=__doc__)
    parser.add_argument("methods", nargs="*", help=f"default: {' '.join(METHODS)}")
    parser.add_argument("--samples", type=int, default=256, help="for calibration (default: 256)")
    parser.add_argument("--layers", action="store_true", help="print each layer's thresholds too")
    args = parser.parse_args()
    if unknown := set(args.methods) - set(METHODS):
        parser.error(f"no such method: {', '.join(sorted(unknown))}")

    print("| Paddle | Ours | Ratio, batches of 32 | Ratio, one batch | Paddle's dB | Our dB |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Harness(Path(scratch), None, None)
        (workload,) = bench.workloads("resnet20")
        data = bench.samples(workload.calibration, most=args.samples)
        for method in args.methods or METHODS:
            compare(bench, workload, data, method, args.layers)


if __name__ == "__main__":
    main()
