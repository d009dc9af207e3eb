"""What the rows share: samples, scratch files, the judge, and the table that they print."""

import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from common.process import Usage, run_quantscope
from common.runtime import Outputs, open_session, run_batches, sqnr_db
from common.workloads import WORKLOADS, Workload
from models.fetch import fetch
from models.samples import read_datasets, write_datasets


@dataclass(frozen=True)
class Result:
    usage: Usage
    sqnr: float | None = None


@dataclass
class Harness:
    scratch: Path
    sample_limit: int | None
    model: str | None
    missed: int = 0
    references: dict[str, Outputs] = field(default_factory=dict)
    serial: "itertools.count[int]" = field(default_factory=itertools.count)

    def workloads(self, *usual: str) -> list[Workload]:
        """The row's own models, unless the command line names another."""
        names = [self.model] if self.model else usual
        for name in names:
            fetch(name)
        return [WORKLOADS[name] for name in names]

    def new_file(self, suffix: str) -> Path:
        return self.scratch / f"{next(self.serial)}{suffix}"

    def resized(self, data: Path, count: int) -> Path:
        """`count` samples spread evenly over the file, with repeats if it holds fewer."""
        path = self.scratch / f"{data.stem}-{count}.h5"
        if not path.exists():
            datasets = read_datasets(data).items()
            write_datasets(path, {k: v[np.arange(count) * len(v) // count] for k, v in datasets})
        return path

    def samples(self, data: Path, most: int | None = None) -> Path:
        count = min(limit for limit in (sample_count(data), most, self.sample_limit) if limit)
        return data if count == sample_count(data) else self.resized(data, count)

    def run_held_out(self, workload: Workload, model: Path) -> Outputs:
        session = open_session(model, threads=os.cpu_count() or 1)
        return run_batches(session, workload.batches(self.samples(workload.evaluation)))

    def judge(self, workload: Workload, model: Path) -> float:
        """Output SQNR of an exported model on held-out samples, as ONNX Runtime runs it."""
        if workload.name not in self.references:
            self.references[workload.name] = self.run_held_out(workload, workload.model)
        return sqnr_db(self.references[workload.name], self.run_held_out(workload, model))

    def quantize(
        self, workload: Workload, *options: object, data: Path | None = None, threads: int = 1
    ) -> tuple[Usage, Path]:
        """One whole `quantscope quantize` process, and the file that it exported."""
        data = data or self.samples(workload.calibration)
        exported = self.new_file(".onnx")
        usage = run_quantscope(
            *("quantize", workload.model, data, *workload.options, *options),
            *("--samples", sample_count(data), "--no-metrics", "--export", exported),
            threads=threads,
        )
        return usage, exported

    def show_quantize(self, label: str, workload: Workload, *options: object) -> Result:
        usage, exported = self.quantize(workload, *options)
        return show(label, usage, self.judge(workload, exported))

    def at_least(self, what: str, value: float | None, target: float) -> None:
        self.verdict(f"{what}: {value:.2f}, at least {target:g}", (value or 0) >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self.verdict(f"{what}: {value:.2f}, at most {target:g}", value <= target)

    def verdict(self, claim: str, met: bool) -> None:
        self.missed += not met
        print(f"    {'met   ' if met else 'MISSED'} {claim}", flush=True)


def sample_count(data: Path) -> int:
    with h5py.File(data) as file:
        return len(next(iter(file.values())))


def heading(title: str) -> None:
    print(f"\n{title:<72}{'seconds':>10}{'peak MB':>9}{'SQNR dB':>9}", flush=True)


def show(label: str, usage: Usage, sqnr: float | None = None) -> Result:
    accuracy = "" if sqnr is None else f"{sqnr:.2f}"
    print(f"  {label:<70}{usage.seconds:>10.2f}{usage.megabytes:>9.0f}{accuracy:>9}", flush=True)
    return Result(usage, sqnr)
