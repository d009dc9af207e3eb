"""Rows for the sensitivity scan, against AIMET's, and for the search, against uniform widths."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.harness import Harness, heading, sample_count, show
from common.process import Usage, run_peer, run_quantscope
from common.workloads import Workload

SCAN_SAMPLES = 256
GOALS_DB = [18, 22, 26]
TIMED_SCAN = """
local session = require("quantscope").open(arg[1], nil, { threads = 1 })
if arg[4] == "again" then session:findings() end
local start = os.clock()
session:sensitivity(tonumber(arg[2]))
local file = assert(io.open(arg[3], "w"))
file:write(os.clock() - start)
file:close()
"""


def scan(bench: Harness, workload: Workload, data: Path, rounding: str, *again: str) -> Usage:
    """The scan of a quantized model, without the quantization, as for the peer."""
    snapshot, script, seconds = (bench.new_file(suffix) for suffix in (".h5", ".lua", ".txt"))
    bench.quantize(workload, "--rounding", rounding, "-o", snapshot, data=data)
    script.write_text(TIMED_SCAN)
    usage = run_quantscope("run", script, snapshot, sample_count(data), seconds, *again)
    return replace(usage, seconds=float(seconds.read_text()))


def sensitivity(bench: Harness) -> None:
    """The whole sensitivity scan of ResNet-20, against analyze_per_layer_sensitivity."""
    (workload,) = bench.workloads("resnet20")
    data = bench.samples(workload.calibration, most=SCAN_SAMPLES)
    heading(f"{workload.name}: sensitivity on {sample_count(data)} samples, CPU time of the scan")
    output = bench.new_file(".json")
    usage = run_peer("aimet", "aimet_sensitivity", workload.name, data, output)
    peer = json.loads(output.read_text())
    show(f"AIMET, {peer['variants']} variants", replace(usage, seconds=peer["seconds"]))
    for rounding in ("nearest", "adaround"):
        ours = show(f"quantscope, {rounding}", scan(bench, workload, data, rounding))
        bench.at_least("times faster", peer["seconds"] / ours.usage.seconds, 5)
    again = scan(bench, workload, data, "adaround", "again")
    show("quantscope, adaround, after any other scan", again)
    bench.at_least("times faster", peer["seconds"] / again.seconds, 5)


def sized(bench: Harness, workload: Workload, label: str, *options: object) -> tuple[int, float]:
    """The bytes of the layers, and the SQNR on samples that neither fit nor search has seen."""
    path = bench.new_file(".json")
    usage, exported = bench.quantize(workload, *options, "--json", path)
    report: dict[str, Any] = json.loads(path.read_text())
    size = sum(layer["bytes"] for layer in report["layers"])
    sqnr = bench.judge(workload, exported)
    show(f"{label}: {size} bytes", usage, sqnr)
    return size, sqnr


def search(bench: Harness) -> None:
    """The search on ResNet-20, against the smallest uniform width that meets the same SQNR."""
    (workload,) = bench.workloads("resnet20")
    heading(f"{workload.name}: search")
    uniform = [sized(bench, workload, f"{bits} bits", "--weights", bits) for bits in (3, 4, 5, 6)]
    for goal in GOALS_DB:
        size, sqnr = sized(bench, workload, f"--min-sqnr {goal}", "--min-sqnr", goal)
        bench.at_most("dB from the goal", abs(sqnr - goal), 1)
        if sizes := [uniform_size for uniform_size, reached in uniform if reached >= goal]:
            bench.verdict(f"smaller than the uniform {min(sizes)} bytes", size < min(sizes))
