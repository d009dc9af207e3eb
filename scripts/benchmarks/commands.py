"""Rows for the things that a person waits on: the first frame and the small commands."""

import os
import pty
import select
import statistics
import subprocess
import termios
import time

from benchmarks.harness import Harness, heading, show
from common.paths import BINARY
from common.process import CommandError, measure

DEMO_LAYER = b"block1.depthwise"
PATIENCE_SECONDS = 10


def seconds_to_first_frame() -> float:
    """From starting the workbench in a terminal until its layer table has been drawn."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 132))
    start = time.perf_counter()
    process = subprocess.Popen(
        [BINARY],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm-256color"},
    )
    drawn = b""
    try:
        while DEMO_LAYER not in drawn:
            if time.perf_counter() - start > PATIENCE_SECONDS:
                raise CommandError(f"the demo's layers were not drawn: {drawn[-200:]!r}")
            if select.select([screen], [], [], 1)[0]:
                drawn += os.read(screen, 65536)
        return time.perf_counter() - start
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


def startup(bench: Harness) -> None:
    """The demo, from start to first frame."""
    print("\ndemo: from start to first frame, median of 5")
    bench.at_most("seconds", statistics.median(seconds_to_first_frame() for _ in range(5)), 0.2)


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
