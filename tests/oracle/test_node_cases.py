"""The node cases of the onnx package, which has newer ops than Debian's copy of them."""

import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from common.paths import BINARY

RUNNER = "tests/io/onnx/test_conformance"
LEAST_PASSED = 1399


def write_case(case: TestCase, folder: Path) -> None:
    """In the layout of Debian's. Sequences and optionals are left out: such a model is refused."""
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    for kind, values in zip(("input", "output"), case.data_sets[0], strict=True):
        for number, value in enumerate(values):
            if isinstance(value, np.ndarray | np.generic):
                value = numpy_helper.from_array(np.asarray(value))
            if isinstance(value, onnx.TensorProto):
                onnx.save_tensor(value, data / f"{kind}_{number}.pb")


def test_node_cases(tmp_path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        cases = load_model_tests(kind="node")
    for case in cases:
        write_case(case, tmp_path / case.name)
    subprocess.run(["make", "-s", RUNNER], cwd=BINARY.parent, check=True)
    subprocess.run([BINARY.parent / RUNNER, tmp_path, str(LEAST_PASSED)], check=True, timeout=600)
