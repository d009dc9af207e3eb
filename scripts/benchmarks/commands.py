"""The row for the small commands."""

from benchmarks.harness import Harness, heading, show
from common.paths import BINARY
from common.process import measure


def commands(bench: Harness) -> None:
    """info, import, snapshots and export, on a small model and two large ones."""
    for workload in bench.workloads("resnet20", "resnet50", "minilm"):
        heading(f"{workload.name}: commands")
        imported, snapshot = bench.new_file(".h5"), bench.new_file(".h5")
        show("info on ONNX", measure([BINARY, "info", workload.model]))
        show("import", measure([BINARY, "import", workload.model, "-o", imported]))
        show("info on HDF5", measure([BINARY, "info", imported]))
        few = bench.samples(workload.calibration, most=8)
        usage, _ = bench.quantize(workload, "--rounding", "nearest", "-o", snapshot, data=few)
        show("quantize on 8 samples to nearest, save and export", usage)
        show("info on the snapshot", measure([BINARY, "info", snapshot]))
        show("export", measure([BINARY, "export", snapshot, "-o", bench.new_file(".onnx")]))
