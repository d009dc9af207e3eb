"""Rows for the executor: float inference, simulation and threads."""

import filecmp
import json
from collections.abc import Callable
from dataclasses import replace

from benchmarks.harness import Harness, heading, sample_count, show
from common.process import Usage, run_peer, run_quantscope
from common.runtime import read_outputs, sqnr_db

TURNS = 5


def inference(bench: Harness) -> None:
    """Float inference of ResNet-20, ResNet-18, MobileNetV2 and MiniLM."""
    for workload in bench.workloads("resnet20", "resnet18", "mobilenetv2", "minilm"):
        data = bench.samples(workload.evaluation)
        heading(f"{workload.name}: float inference of {sample_count(data)} samples")
        theirs, ours = bench.new_file(".h5"), bench.new_file(".h5")
        peer = run_peer("oracle", "ort_infer", workload.name, data, theirs)
        peer = replace(peer, **json.loads(theirs.with_suffix(".json").read_text()))
        show("ONNX Runtime, without Python's start-up", peer)
        usage = run_quantscope("infer", workload.model, data, *workload.options, "-o", ours)
        show("quantscope", usage, sqnr_db(read_outputs(theirs), read_outputs(ours)))
        bench.at_most("times its time", usage.seconds / peer.seconds, 1.25)


def simulation(bench: Harness) -> None:
    """8-bit simulation against our own float inference."""
    for workload in bench.workloads("resnet20", "mobilenetv2"):
        data = bench.samples(workload.evaluation)
        heading(f"{workload.name}: 8-bit simulation of {sample_count(data)} samples")
        snapshot, exact, simulated = (bench.new_file(".h5") for _ in range(3))
        few = bench.samples(workload.calibration, most=64)
        bench.quantize(workload, "--rounding", "nearest", "-o", snapshot, data=few)
        plain = run_quantscope("infer", workload.model, data, *workload.options, "-o", exact)
        show("float", plain)
        usage = run_quantscope("infer", snapshot, data, "-o", simulated)
        show("quantized", usage, sqnr_db(read_outputs(exact), read_outputs(simulated)))
        bench.at_most("times the float time", usage.seconds / plain.seconds, 1.3)


def compare_threads(bench: Harness, label: str, run: Callable[[int], Usage]) -> None:
    """Such short runs are easily disturbed, so they take turns and the best of each counts."""
    turns = [(run(1), run(2)) for _ in range(TURNS)]
    one, two = (min(runs, key=lambda usage: usage.seconds) for runs in zip(*turns, strict=True))
    show(f"{label}, one thread", one)
    show(f"{label}, two threads", two)
    bench.at_least("times faster", one.seconds / two.seconds, 1.8)


def threads(bench: Harness) -> None:
    """Two threads against one."""
    (workload,) = bench.workloads("resnet20")
    heading(f"{workload.name}: two threads against one, best of {TURNS}")
    exports = {}

    def fit(count: int) -> Usage:
        usage, exports[count] = bench.quantize(workload, "--weights", 4, threads=count)
        return usage

    compare_threads(bench, "AdaRound", fit)
    bench.verdict("the same exported file", filecmp.cmp(exports[1], exports[2], shallow=False))
    command = ("infer", workload.model, bench.samples(workload.evaluation), *workload.options)
    compare_threads(
        bench,
        "float inference",
        lambda count: run_quantscope(*command, "-o", bench.new_file(".h5"), threads=count),
    )
