"""Time quantscope beside its peers, as whole processes on one thread unless a row says otherwise.

SQNR is that of the exported file on held-out samples, run by ONNX Runtime, against the float model.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime

from benchmarks import analysis, calibration, commands, defaults, engine, rounding, screen, training
from benchmarks.harness import Harness
from common.paths import BINARY
from common.process import CommandError
from common.workloads import WORKLOADS

TABLE = {
    "adaround": rounding.adaround,
    "adaround-large": rounding.adaround_large,
    "defaults": defaults.defaults,
    "overflow": defaults.overflow,
    "calibration": calibration.calibration,
    "calibrators": calibration.calibrators,
    "inference": engine.inference,
    "simulation": engine.simulation,
    "threads": engine.threads,
    "ranks": training.ranks,
    "train-step": training.step,
    "train": training.gain,
    "sensitivity": analysis.sensitivity,
    "search": analysis.search,
    "startup": screen.startup,
    "scaling": calibration.scaling,
    "commands": commands.commands,
    "screen": screen.screen,
}
ROWS = TABLE | {"aimet-full": rounding.run_aimet_in_full}


def describe_machine() -> None:
    version = subprocess.run(
        [BINARY, "--version"],
        env=os.environ | {"OPENBLAS_VERBOSE": "2"},
        capture_output=True,
        text=True,
        check=True,
    )
    kernels = re.findall(r"Core: (\S+)", version.stderr) or ["fixed when it was built"]
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{version.stdout.splitlines()[0]}, ONNX Runtime {onnxruntime.__version__}")
    print(f"{os.cpu_count()} x {(processors or [os.uname().machine])[0]}", end=", ")
    print(f"load {os.getloadavg()[0]:.1f}, OpenBLAS kernel {kernels[-1]}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:<16}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all but aimet-full")
    parser.add_argument("--model", choices=WORKLOADS, help="in place of each row's own models")
    parser.add_argument(
        "--samples", type=int, metavar="N", help="a trial run: at most N samples and iterations"
    )
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    return args


def main() -> int:
    args = parse_arguments()
    describe_machine()
    if args.samples:
        print(f"Trial run on {args.samples} samples: the targets do not apply.")
    start = time.perf_counter()
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Harness(Path(scratch), args.samples, args.model)
        for name in args.rows or TABLE:
            try:
                ROWS[name](bench)
            except CommandError as error:
                failed += 1
                print(f"    FAILED {name}: {error}")
    seconds = time.perf_counter() - start
    print(f"\n{bench.missed} targets missed, {failed} rows failed, {seconds:.0f} s")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
