"""Rows that justify the defaults: the fit against nearest rounding, and the overflow fix."""

import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.harness import Harness, heading
from common.runtime import open_session
from common.workloads import Workload

HARD = [
    "mobilenetv3-small",
    "efficientnet-b0",
    "yolox-nano",
    "vit-tiny",
    "distilbert",
    "distilbert-long",
    "whisper-encoder",
]


def defaults(bench: Harness) -> None:
    """The default fit against nearest rounding, on models that lose accuracy."""
    for workload in bench.workloads(*HARD):
        for bits in (8, 4):
            heading(f"{workload.name}: {bits}-bit weights")
            width = ("--weights", bits)
            nearest = bench.show_quantize("nearest", workload, *width, "--rounding", "nearest")
            fitted = bench.show_quantize("default", workload, *width)
            bench.at_least("dB over nearest", (fitted.sqnr or 0) - (nearest.sqnr or 0), -0.3)


def with_unsigned_weights(source: Path, path: Path) -> Path:
    """The same codes and zero points, each 128 higher."""
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            codes = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(codes.astype(np.uint8), tensor.name))
    onnx.save(model, path)
    return path


def milliseconds(workload: Workload, model: Path) -> float:
    session, batch = open_session(model), next(workload.batches(workload.evaluation))
    times = []
    for _ in range(20):
        start = time.perf_counter()
        session.run(None, batch)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def overflow(bench: Harness) -> None:
    """Three ways to keep ONNX Runtime's kernels from saturating on x86 without VNNI."""
    for workload in bench.workloads("resnet20", "tiny-resnet8", "mobilenetv3-small"):
        plain = bench.quantize(workload, "--no-overflow-fix")[1]
        files = {
            "none, which needs VNNI": plain,
            "unsigned weights": with_unsigned_weights(plain, bench.new_file(".onnx")),
            "7-bit weights": bench.quantize(workload, "--weights", 7)[1],
            "bounded pairs (the default)": bench.quantize(workload)[1],
        }
        print(f"\n{workload.name:<32}{'SQNR dB':>9}{'ms a batch':>12}")
        for label, file in files.items():
            sqnr, cost = bench.judge(workload, file), milliseconds(workload, file)
            print(f"  {label:<30}{sqnr:>9.2f}{cost:>12.2f}", flush=True)
