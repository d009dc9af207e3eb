"""Fixtures for the tests that take ONNX Runtime as the truth. Run them with `.ci/run oracle`."""

import itertools
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from common import runtime
from common.paths import BINARY, ROOT


def pytest_sessionfinish(session):
    """CI has all that the tests need, so there a skip is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", [])
    if skipped and os.environ.get("CI") == "true":
        for report in skipped:
            reporter.write_line(
                f"\nA test may not skip in CI: {report.nodeid}: {report.longrepr[2]}"
            )
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def quantscope():
    """quantscope(*arguments, status=0) runs the binary and gives the finished process."""

    def run(*arguments, status=0):
        result = subprocess.run(
            [BINARY, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def shared():
    """shared("models/onnx/x.onnx") gives a path under $QS_SHARED, or skips the test."""

    def find(name):
        if "QS_SHARED" not in os.environ:
            pytest.skip("QS_SHARED is not set")
        return Path(os.environ["QS_SHARED"]) / name

    return find


@pytest.fixture(scope="session")
def data_folder():
    """The folder of the demo model and its samples."""
    return ROOT / "data"


@pytest.fixture(scope="session")
def sqnr():
    """sqnr(expected, actual) in dB, for two arrays or two lists of arrays."""

    def as_list(outputs):
        return [outputs] if isinstance(outputs, np.ndarray) else outputs

    return lambda expected, actual: runtime.sqnr_db(as_list(expected), as_list(actual))


@pytest.fixture(scope="session")
def run_onnx():
    """run_onnx(model, {input: array}, optimise=True, batch=None) gives ONNX Runtime's outputs."""

    def run(model, inputs, optimise=True, batch=None):
        count = len(next(iter(inputs.values())))
        step = batch or count
        batches = (
            {name: values[start : start + step] for name, values in inputs.items()}
            for start in range(0, count, step)
        )
        return runtime.run_batches(runtime.open_session(model, optimise=optimise), batches)

    return run


@pytest.fixture
def write_samples(tmp_path):
    """write_samples({name: array}) gives a new HDF5 file with those datasets."""
    numbers = itertools.count()

    def write(datasets):
        path = tmp_path / f"samples{next(numbers)}.h5"
        with h5py.File(path, "w") as file:
            file.update(datasets)
        return path

    return write


@pytest.fixture
def infer(quantscope, tmp_path):
    """infer(model, data, *options) gives the outputs of `quantscope infer`, in order."""
    numbers = itertools.count()

    def run(model, data, *options):
        path = tmp_path / f"outputs{next(numbers)}.h5"
        quantscope("infer", model, data, *options, "-o", path)
        return runtime.read_outputs(path)

    return run
