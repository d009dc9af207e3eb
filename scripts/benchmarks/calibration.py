"""Rows for 8-bit calibration, against ONNX Runtime's quantizer and PaddlePaddle's."""

import filecmp

from benchmarks.harness import Harness, Result, heading, sample_count, show
from common.process import run_peer
from common.workloads import Workload

CALIBRATORS = ["mse", "minmax", "absmax", "avg", "percentile", "kl", "emd", "ptf"]
CALIBRATED = ["resnet20", "resnet18", "mobilenetv2", "tiny-resnet8", "ultraface", "ppocr-angle"]


def show_peer(bench: Harness, label: str, workload: Workload, *command: str) -> Result:
    venv, module, *options = command
    output = bench.new_file(".onnx")
    data = bench.samples(workload.calibration)
    usage = run_peer(venv, module, workload.name, data, output, *options)
    return show(label, usage, bench.judge(workload, output))


def calibration(bench: Harness) -> None:
    """KL and percentile calibration of ResNet-20 with nearest rounding, and export."""
    (workload,) = bench.workloads("resnet20")
    heading(f"{workload.name}: 8-bit calibration and export, nearest rounding")
    peers = {
        name: show_peer(
            bench, f"ONNX Runtime, {name}", workload, "oracle", "ort_quantize", "--calibrator", name
        ).usage
        for name in ("minmax", "entropy", "percentile")
    }
    if workload.name == "resnet20":
        show_peer(
            bench, "PaddlePaddle, KL (symmetric activations)", workload, "paddle", "paddle_ptq"
        )
    for name, peer in (("kl", peers["entropy"]), ("percentile", peers["percentile"])):
        options = ("--rounding", "nearest", "--calibrator", name, "--validation", 0)
        ours = bench.show_quantize(f"quantscope, {name}", workload, *options).usage
        bench.at_least("times faster than ONNX Runtime", peer.seconds / ours.seconds, 10)
        bench.at_least("times less memory", peer.megabytes / ours.megabytes, 10)
        bench.at_most("times the time of its minmax", ours.seconds / peers["minmax"].seconds, 1)


def calibrators(bench: Harness) -> None:
    """The 8-bit output SQNR of every calibrator, with nearest rounding on 256 samples."""
    print(f"\n{'':<14}" + "".join(f"{name:>11}" for name in CALIBRATORS))
    for workload in bench.workloads(*CALIBRATED, "minilm"):
        data = bench.samples(workload.calibration, most=256)
        exports = (
            bench.quantize(workload, "--rounding", "nearest", "--calibrator", name, data=data)[1]
            for name in CALIBRATORS
        )
        cells = "".join(f"{bench.judge(workload, path):>11.1f}" for path in exports)
        print(f"{workload.name:<14}{cells}", flush=True)


def scaling(bench: Harness) -> None:
    """Time and memory at ten times the samples, and the same codes under `--memory`."""
    (workload,) = bench.workloads("resnet20")
    heading(f"{workload.name}: ten times the samples, and a memory limit")
    usual = bench.samples(workload.calibration)
    usages = []
    for data in (usual, bench.resized(usual, 10 * sample_count(usual))):
        usage, _ = bench.quantize(
            workload, "--rounding", "nearest", "--calibrator", "kl", data=data
        )
        usages.append(show(f"calibration, {sample_count(data)} samples", usage).usage)
    bench.at_most("times the time", usages[1].seconds / usages[0].seconds, 10)
    bench.at_most("times the memory", usages[1].megabytes / usages[0].megabytes, 1.1)

    free, free_export = bench.quantize(workload, "--weights", 4)
    show("AdaRound", free)
    tight, tight_export = bench.quantize(workload, "--weights", 4, "--memory", "128M")
    show("AdaRound, --memory 128M", tight)
    bench.at_most("MiB", tight.megabytes * 1e6 / 2**20, 128)
    bench.verdict("the same exported file", filecmp.cmp(free_export, tight_export, shallow=False))
