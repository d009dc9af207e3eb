"""Rows for training and for MPI: the time of a step, what the defaults gain, and two ranks."""

import json
from dataclasses import replace

from benchmarks.harness import Harness, heading, sample_count, show
from common.paths import shared_file
from common.process import Usage, run_peer, run_quantscope, run_ranks
from common.workloads import WORKLOADS
from models.fetch import fetch

FOUR_BITS = ("--weights", 4, "--activations", 4)
LIKE_PYTORCH = ("--loss", "labels", "--ranges", "moving", "--weight-steps", "absmax")
STEPS = 100


def step(bench: Harness) -> None:
    """A training step of ResNet-20 against PyTorch's, with a batch of 32."""
    fetch("resnet20")
    workload = WORKLOADS["resnet20"]
    data = bench.samples(workload.calibration, most=256)
    heading(f"{workload.name}: {STEPS} steps of fake-quant training, batch {workload.batch}")
    times = bench.new_file(".json")
    peer = run_peer("torch", "torch_qat", workload.name, data, times)
    peer = replace(peer, **{k: STEPS * v for k, v in json.loads(times.read_text()).items()})
    show("PyTorch, the steps alone", peer)

    fitted = bench.new_file(".h5")
    bench.quantize(workload, *FOUR_BITS, "--rounding", "nearest", "-o", fitted, data=data)

    def train(*options: object) -> Usage:
        length = ("--steps", STEPS, "--batch", workload.batch, "--held-out", 1)
        return run_quantscope("train", fitted, *length, "--no-metrics", *options)

    ours = show("quantscope, the same method, whole process", train(*LIKE_PYTORCH)).usage
    show("quantscope, its defaults, which also run the float model", train())
    bench.at_least("times faster, in processor time", peer.cpu_seconds / ours.cpu_seconds, 1)


def gain(bench: Harness) -> None:
    """`train` with its defaults against `quantize`, at 4 bits, on two threads."""
    (workload,) = bench.workloads("resnet20")
    more = workload.name == "resnet20"  # than the 1,024 that the other rows use
    data = bench.samples(shared_file("data/cifar10-calib.h5") if more else workload.calibration)
    heading(f"{workload.name}: 4-bit weights and activations, {sample_count(data)} samples")
    usage, exported = bench.quantize(workload, *FOUR_BITS, data=data, threads=2)
    before = bench.judge(workload, exported)
    show("quantize", usage, before)
    usage = run_quantscope(
        *("train", workload.model, data, *workload.options, *FOUR_BITS),
        *("--samples", sample_count(data), "--no-metrics", "--export", exported),
        threads=2,
    )
    after = bench.judge(workload, exported)
    show("train", usage, after)
    bench.at_least("dB gained", after - before, 1)
    bench.at_most("seconds", usage.seconds, 600)


def ranks(bench: Harness) -> None:
    """Two MPI ranks against one, for quantize and for train."""
    (workload,) = bench.workloads("resnet20")
    data = bench.samples(workload.calibration)
    heading(f"{workload.name}: two ranks against one, each on one thread")
    job = (workload.model, data, *workload.options, *FOUR_BITS, "--no-metrics")
    for command, *options in (("quantize",), ("train", "--epochs", 12)):
        one, two = (
            show(f"{command}, mpirun -n {count}", run_ranks(count, command, *job, *options)).usage
            for count in (1, 2)
        )
        bench.at_least("times faster", one.seconds / two.seconds, 1.6)
