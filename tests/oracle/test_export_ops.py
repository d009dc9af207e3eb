"""Each op between quantized layers: the export runs in ONNX Runtime as it was simulated.

The ops, with their attributes, types and opsets, are the node cases of the onnx package and a few
of our own. A seeded sample of each op's cases is taken; QS_CASES_PER_OP sets its size.
"""

import collections
import os
import random
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, version_converter
from onnx.backend.test.loader import load_model_tests

from common import runtime
from common.paths import BINARY
from graphs import Graph

CASES_PER_OP = int(os.environ.get("QS_CASES_PER_OP", "2"))
SAMPLES = 16
IMAGE = np.random.default_rng(0).normal(size=(1, 4, 8, 8)).astype(np.float32)
INTEGERS = (4 * IMAGE).astype(np.int32)


class Case(NamedTuple):
    name: str
    node: onnx.NodeProto
    opset: int
    inputs: dict[str, np.ndarray]


def own_case(op: str, opset: int, *inputs: np.ndarray | None, **attributes: object) -> Case:
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    node = helper.make_node(op, names, ["out"], **attributes)
    given = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    return Case(f"{op}-{opset}-{given['in0'].dtype}-{'-'.join(attributes)}", node, opset, given)


WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
DOUBLE = np.float32([1, 1, 2, 2])
OWN_CASES = [
    own_case("AveragePool", 19, IMAGE, **WINDOW, ceil_mode=1, count_include_pad=1),
    own_case("AveragePool", 11, IMAGE, **WINDOW, ceil_mode=1, pads=[1, 0, 1, 0]),
    own_case("AveragePool", 19, IMAGE, **WINDOW, dilations=[2, 2]),
    own_case("AveragePool", 17, IMAGE, **WINDOW, auto_pad="SAME_LOWER", count_include_pad=1),
    own_case("MaxPool", 12, IMAGE, **WINDOW, ceil_mode=1, dilations=[2, 1]),
    own_case("Softmax", 13, IMAGE, axis=1),
    own_case("Softmax", 11, IMAGE, axis=1),
    own_case("Softmax", 17, IMAGE.reshape(1, -1) / 8),
    own_case("BatchNormalization", 15, IMAGE, *np.abs(IMAGE[0, :, 0, :4])),
    own_case("IsInf", 20, IMAGE),
    own_case("IsNaN", 13, IMAGE),
    own_case("Mod", 28, IMAGE, np.float32(0.7)),
    own_case("Relu", 17, INTEGERS),
    own_case("Relu", 14, INTEGERS.astype(np.int8)),
    own_case("OneHot", 17, INTEGERS[0, 0].astype(np.int64), np.float32(8), np.int32([0, 1])),
    own_case("OneHot", 11, INTEGERS[0, 0], np.float32(8), np.float32([0, 1])),
    own_case("Resize", 19, IMAGE, None, DOUBLE, mode="cubic"),
    own_case("SpaceToDepth", 28, IMAGE, blocksize=2, mode="CRD"),
    own_case("Log1p", 29, np.abs(IMAGE)),
    own_case("Log1p", 29, IMAGE / 1e8),
    own_case("Expm1", 29, IMAGE / 1e8),
    *(
        own_case(op, opset, INTEGERS, *more)
        for op, opset, *more in [
            ("Abs", 13),
            ("Sign", 13),
            ("ArgMax", 13),
            ("ArgMin", 11),
            ("ReduceMax", 13),
            ("ReduceMean", 13),
            ("ReduceL2", 18),
            ("Clip", 13, np.int32(-2), np.int32(3)),
            ("Pad", 13, np.int64([0, 0, 1, 1] * 2)),
            ("Pow", 15, np.int32(2)),
            ("Trilu", 14),
        ]
    ),
]


def node_cases() -> Iterator[Case]:
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        cases = load_model_tests(kind="node")
    for case in cases:
        graph, values = case.model.graph, case.data_sets[0][0]
        arrays = all(isinstance(v, np.ndarray | np.generic) and v.size for v in values)
        if len(graph.node) != 1 or graph.node[0].domain or not values or not arrays:
            continue
        if all(value.dtype.kind in "fiub" and value.size < 5000 for value in values):
            inputs = {p.name: np.asarray(v) for p, v in zip(graph.input, values, strict=True)}
            yield Case(case.name, graph.node[0], case.model.opset_import[0].version, inputs)


def between_layers(case: Case, path: Path) -> dict[str, np.ndarray]:
    """Saves Conv, the op, MatMul, and gives samples near the case's own first input."""
    g = Graph(case.opset)
    (name, first), *others = case.inputs.items()
    floats = first.dtype == np.float32 and np.isfinite(first).all()
    noise = g.normal(SAMPLES, 1, first.size, 1, deviation=1)
    samples = {"noise": noise}
    x = g.Conv(g.input("noise", noise.shape[1:]), np.ones([1, 1, 1, 1], np.float32))
    source = x
    if floats:
        samples["noise"] = first.reshape(1, 1, -1, 1) * (1 - np.abs(noise) / 8)
    else:
        samples["given"] = np.repeat(first.reshape(1, -1), SAMPLES, 0)
        source = g.input("given", [first.size], helper.np_dtype_to_tensor_dtype(first.dtype))
    for port in g.inputs:
        port.type.tensor_type.shape.dim[0].dim_value = 1
    g.nodes.append(helper.make_node("Reshape", [source, g.constant(np.int64(first.shape))], [name]))
    g.constants += [numpy_helper.from_array(value, key) for key, value in others]
    g.nodes.append(case.node)
    column = np.int64([1, -1, 1])
    result = g.Reshape(g.Cast(case.node.output[0], to=TensorProto.FLOAT), column)
    if case.node.op_type in ("NonZero", "NonMaxSuppression", "Range"):  # whose size varies
        padded = g.Concat(result, np.zeros([1, 8, 1], np.float32), axis=1)
        result = g.Gather(padded, np.arange(8), axis=1)
    if not floats:
        result = g.Concat(result, g.Reshape(x, column), axis=1)
    g.nodes.append(helper.make_node("MatMul", [result, g.constant(g.normal(1, 4))], ["final"]))
    g.save(path, "final")
    return samples


def run_runtime(path: Path, samples: dict[str, np.ndarray], optimise: bool) -> list[np.ndarray]:
    batches = (
        {name: values[i : i + 1] for name, values in samples.items()} for i in range(SAMPLES)
    )
    return runtime.run_batches(runtime.open_session(path, optimise=optimise), batches)


def fault_of(model: Path, samples: dict[str, np.ndarray], folder: Path) -> str | None:
    """None if the model is refused, and otherwise what is wrong with its export, if anything."""
    data, export, snapshot, outputs = (folder / n for n in ("x.h5", "q.onnx", "q.h5", "y.h5"))
    with h5py.File(data, "w") as file:
        file.update(samples)

    def quantscope(*words: object) -> bool:
        command = [BINARY, *map(str, words), "--threads", "1"]
        status = subprocess.run(command, capture_output=True, timeout=300, check=False).returncode
        assert status in (0, 1), command
        return status == 0

    def infer(path: Path) -> list[np.ndarray]:
        assert quantscope("infer", path, data, "-o", outputs)
        return runtime.read_outputs(outputs)

    options = "--rounding", "nearest", "--no-metrics", "--export", export, "-o", snapshot
    if not quantscope("quantize", model, data, *options):
        return None
    exact = infer(model)
    # Past 45 dB it is ties, which may round either way, that show.
    simulated = min(runtime.sqnr_db(exact, infer(snapshot)), 45)
    for optimise in False, True:
        try:
            onnx.checker.check_model(export, full_check=True)
            actual = runtime.sqnr_db(exact, run_runtime(export, samples, optimise))
        except Exception as error:  # the runtime's errors have no common class
            return str(error)
        if actual < simulated - 1.5:
            return f"{actual:.1f} dB with {optimise=}, but {simulated:.1f} dB were simulated"
    return ""


@pytest.mark.parametrize("case", OWN_CASES, ids=lambda case: case.name)
def test_odd_attributes_and_types(case: Case, tmp_path: Path) -> None:
    samples = between_layers(case, tmp_path / "model.onnx")
    assert fault_of(tmp_path / "model.onnx", samples, tmp_path) == ""


def test_node_cases_between_layers(tmp_path: Path) -> None:
    chance = random.Random(0)
    by_op = collections.defaultdict(list)
    for case in node_cases():
        by_op[case.node.op_type].append(case)
    faults, exported = {}, set()
    for op, cases in sorted(by_op.items()):
        for number, case in enumerate(chance.sample(cases, min(CASES_PER_OP, len(cases)))):
            folder = tmp_path / case.name
            folder.mkdir()
            model = folder / "model.onnx"
            samples = between_layers(case, model)
            if number % 2:
                lower_opset(model, chance.choice([11, 13, 17]))
            fault = fault_of(model, samples, folder)
            if fault is not None:
                exported.add(op)
            if fault:
                faults[case.name] = fault
                print(case.name, fault[:300])
    assert not faults
    assert len(exported) >= 125


def lower_opset(path: Path, opset: int) -> None:
    """To the first opset from this one on that the converter can reach."""
    model = onnx.load(path)
    for older in range(opset, model.opset_import[0].version):
        try:
            onnx.save(version_converter.convert_version(model, older), path)
        except (RuntimeError, version_converter.ConvertError):
            continue
        return
