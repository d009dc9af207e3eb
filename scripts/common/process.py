"""Runs quantscope and its peers as whole processes, and measures them."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

from common.paths import BINARY, CACHE, ROOT


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float


class CommandError(Exception):
    """A command failed; the message is the last line that it wrote."""


def measure(command: list[object], threads: int = 1) -> Usage:
    # A child's peak memory starts at its parent's, so the parent must be small: GNU time.
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.perf_counter()
        result = subprocess.run(
            ["time", "--format=%U %S %M", f"--output={report.name}", *map(str, command)],
            env=os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if result.returncode != 0:
            lines = result.stderr.strip().splitlines()
            raise CommandError(lines[-1] if lines else f"exit status {result.returncode}")
        user, system, kilobytes = map(float, report.read().split())
    return Usage(seconds, user + system, kilobytes * 1024 / 1e6)


def run_quantscope(*arguments: object, threads: int = 1) -> Usage:
    return measure([BINARY, *arguments, "--threads", threads], threads)


def run_ranks(count: int, *arguments: object) -> Usage:
    """One thread for each rank. The memory is that of the largest."""
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", count]
    return measure([*launcher, BINARY, *arguments, "--threads", 1])


def run_peer(venv: str, module: str, *arguments: object) -> Usage:
    """Run scripts/peers/MODULE.py on one thread. Installing its venv is not counted."""
    subprocess.run([ROOT / "scripts/python", venv, "-c", ""], check=True)
    return measure([CACHE / f"venv-{venv}/bin/python", "-m", f"peers.{module}", *arguments])
