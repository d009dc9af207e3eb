"""Rows for 4-bit weights, against AIMET's AdaRound."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.harness import Harness, Result, heading, sample_count, show
from common.paths import CACHE
from common.process import Usage, run_peer
from common.workloads import WORKLOADS, Workload

AIMET_ITERATIONS = 10000
# min_max is AIMET's default; tf_enhanced searches for the grid of least error, as the paper does.
AIMET_SCHEMES = ["min_max", "tf_enhanced"]
FOUR_BITS = ("--weights", 4, "--activations", "float")


def full_run_file(workload: Workload, scheme: str) -> Path:
    return CACHE / "bench" / f"aimet-{workload.name}-{scheme}.onnx"


def run_aimet_in_full(bench: Harness) -> None:
    """AIMET's 10,000 iterations on ResNet-20, kept for `adaround` (about half an hour)."""
    (workload,) = bench.workloads("resnet20")
    heading(f"{workload.name}: AIMET in full")
    for scheme in AIMET_SCHEMES:
        path = full_run_file(workload, scheme)
        path.parent.mkdir(exist_ok=True)
        arguments = (workload.name, workload.calibration, path, "--scheme", scheme)
        usage = run_peer("aimet", "aimet_adaround", *arguments)
        path.with_suffix(".usage").write_text(json.dumps(asdict(usage)))
        show(scheme, usage)


def show_full_runs(bench: Harness, workload: Workload) -> list[Result]:
    results = []
    for scheme in AIMET_SCHEMES:
        path = full_run_file(workload, scheme)
        if path.with_suffix(".usage").exists():
            usage = Usage(**json.loads(path.with_suffix(".usage").read_text()))
            label = f"AIMET AdaRound, {scheme} grid, stored full run (CPU time)"
            results.append(
                show(label, replace(usage, seconds=usage.cpu_seconds), bench.judge(workload, path))
            )
    if not results:
        print("  For AIMET's accuracy, run `scripts/bench aimet-full` once.")
    return results


def show_scaled_run(
    bench: Harness, workload: Workload, data: Path, iterations: int, granularity: str
) -> Result:
    """Only the iterations are scaled up; AIMET's passes over the samples count as they ran."""
    output = bench.new_file(".onnx")
    usage = run_peer(
        *("aimet", "aimet_adaround", workload.name, data, output),
        *("--iterations", iterations, "--granularity", granularity),
    )
    each = json.loads(output.with_suffix(".json").read_text())["iteration_seconds"]
    seconds = usage.seconds + (AIMET_ITERATIONS - iterations) * each
    label = f"AIMET AdaRound, SCALED from {iterations} iterations on {sample_count(data)} samples"
    return show(label, replace(usage, seconds=seconds))


def adaround(bench: Harness) -> None:
    """ResNet-20 with 4-bit weights per tensor, at normal and high effort."""
    (workload,) = bench.workloads("resnet20")
    heading(f"{workload.name}: 4-bit weights per tensor, float activations")
    data = bench.samples(workload.calibration)
    peers = show_full_runs(bench, workload)
    peers.append(show_scaled_run(bench, workload, data, bench.sample_limit or 200, "tensor"))
    peer_seconds = min(peer.usage.seconds for peer in peers)

    grid = (*FOUR_BITS, "--granularity", "tensor")
    bench.show_quantize("quantscope, nearest", workload, *grid, "--rounding", "nearest")
    for effort, speed_up, sqnr in (("normal", 200, 22.0), ("high", 20, 23.2)):
        ours = bench.show_quantize(
            f"quantscope, {effort} effort", workload, *grid, "--effort", effort
        )
        bench.at_least("times faster", peer_seconds / ours.usage.seconds, speed_up)
        if workload == WORKLOADS["resnet20"]:
            bench.at_least("dB", ours.sqnr, sqnr)


def adaround_large(bench: Harness) -> None:
    """ResNet-18 with 4-bit weights per channel, and GPTQ beside it."""
    (workload,) = bench.workloads("resnet18")
    heading(f"{workload.name}: 4-bit weights per channel, float activations")
    one_batch = bench.samples(workload.calibration, most=32)
    peer = show_scaled_run(bench, workload, one_batch, 8, "channel")
    gptq = bench.show_quantize("quantscope, GPTQ", workload, *FOUR_BITS, "--rounding", "gptq")
    ours = bench.show_quantize("quantscope, AdaRound", workload, *FOUR_BITS)
    bench.at_least("times faster", peer.usage.seconds / ours.usage.seconds, 100)
    bench.at_most("GB", ours.usage.megabytes / 1000, 4)
    bench.at_least("dB, against GPTQ's", ours.sqnr, round(gptq.sqnr or 0, 2))
