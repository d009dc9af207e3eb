"""Training from the command line: its steps against PyTorch, its export against ONNX Runtime."""

import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from common.paths import CACHE

TORCH = CACHE / "venv-torch" / "bin" / "python"
SHAPES = {"stem": (16, 3, 3, 3), "branch": (16, 16, 3, 3), "head": (5, 16)}
PLAN = ("--weights", 4, "--activations", 4, "--no-equalize", "--no-smooth")
STEPS = 4


@pytest.fixture
def constants():
    random = np.random.default_rng(0)
    arrays = {"floor": np.array(0.01)}
    for name, shape in SHAPES.items():
        arrays[f"{name}.w"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        arrays[f"{name}.b"] = random.normal(0, 0.1, shape[0])
    return {name: values.astype(np.float32) for name, values in arrays.items()}


@pytest.fixture
def model(constants, tmp_path):
    def layer(op, name, source, **attributes):
        return helper.make_node(op, [source, f"{name}.w", f"{name}.b"], [name], name, **attributes)

    nodes = [
        layer("Conv", "stem", "x", pads=[1] * 4, strides=[2, 2]),
        # Sums of quantized values can be exactly 0, where a ReLU's gradient hangs on the last bit.
        helper.make_node("Clip", ["stem", "floor"], ["first"]),
        layer("Conv", "branch", "first", pads=[1] * 4),
        helper.make_node("Add", ["first", "branch"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["second"]),
        helper.make_node("GlobalAveragePool", ["second"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        layer("Gemm", "head", "flat", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "residual",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3, 8, 8])],
        [helper.make_tensor_value_info("head", onnx.TensorProto.FLOAT, ["n", 5])],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    path = tmp_path / "residual.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def images(count, seed):
    random = np.random.default_rng(seed)
    colours = random.normal(size=(count, 3, 1, 1))
    return (colours + random.normal(size=(count, 3, 8, 8)) / 2).astype(np.float32)


def parameters_in(checkpoint):
    with h5py.File(checkpoint) as file:
        state = json.loads(file["state"][()].tobytes().rstrip(b"\0"))
        return file[state["tensors"]["training_parameters"]][()]


@pytest.mark.parametrize(
    "method",
    [
        "--hints 2",
        "--loss labels --ranges moving --optimizer sgd",
        "--hints 0 --ranges window --window 2",
    ],
)
def test_steps_match_pytorch(method, quantscope, model, constants, write_samples, tmp_path):
    if not TORCH.exists():
        pytest.skip("PyTorch is not installed: scripts/python torch --version")
    # With each sample twice, one of each is held out and one batch holds the others.
    x, labels = images(12, 1), np.arange(12) % 5
    data = write_samples({"x": x.repeat(2, 0), "labels": labels.repeat(2)})
    checkpoint, grids, start, result = (tmp_path / n for n in ("c.h5", "g", "s.npz", "r.npz"))
    length = ("--steps", 8, "--batch", 12, "--held-out", 12, "--learning-rate", 0.05)
    unvaried = ("--jitter", 0, "--shift", 0, "--validation", 0)
    first = (*unvaried, "--stop-at", 0, "-o", checkpoint, "--thresholds", grids)
    quantscope("train", model, data, *PLAN, *length, *method.split(), *first)
    before = parameters_in(checkpoint)
    report = quantscope("train", checkpoint, "--stop-at", STEPS, "-o", checkpoint, "--json", "-")
    ours = json.loads(report.stdout)["train"]

    options = json.dumps(ours["options"])
    grids = json.dumps(json.loads(grids.read_text())["activations"])
    given = {"x": x, "labels": labels, "parameters": before, "steps": STEPS}
    np.savez(start, options=options, grids=grids, **given, **constants)
    script = Path(__file__).with_name("torch_training.py")
    subprocess.run([TORCH, script, start, result], check=True, timeout=600)
    theirs = np.load(result)

    losses = [point["loss"] for point in ours["curve"][1:]]
    np.testing.assert_allclose(losses, theirs["losses"][: len(losses)], rtol=2e-3)
    assert len(losses) >= STEPS - 1
    difference = np.linalg.norm(parameters_in(checkpoint) - theirs["parameters"])
    assert difference < 0.02 * np.linalg.norm(theirs["parameters"] - before)


def test_export_keeps_the_gain(quantscope, model, write_samples, run_onnx, infer, sqnr, tmp_path):
    data, unseen = write_samples({"x": images(256, 1)}), {"x": images(256, 2)}
    fitted, trained, resumed = (tmp_path / f"{n}.onnx" for n in ("fitted", "trained", "resumed"))
    snapshot, checkpoint = tmp_path / "trained.h5", tmp_path / "checkpoint.h5"
    job = (model, data, *PLAN, "--rounding", "nearest")
    quantscope("quantize", *job, "--export", fitted)
    quantscope("train", *job, "--export", trained, "-o", snapshot)
    exact, before, after = (run_onnx(path, unseen) for path in (model, fitted, trained))
    assert sqnr(exact, after) > sqnr(exact, before) + 0.5
    assert sqnr(infer(snapshot, write_samples(unseen)), after) > sqnr(exact, after) + 15

    quantscope("train", *job, "--checkpoint", checkpoint, "--stop-at", 17, "--threads", 1)
    quantscope("train", checkpoint, "--export", resumed, "--threads", 3)
    assert resumed.read_bytes() == trained.read_bytes()
