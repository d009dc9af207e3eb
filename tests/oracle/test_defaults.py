"""The defaults are right: the file runs as shown on any x86 CPU, and no figure flatters."""

import json
import platform
import subprocess
import sys

import h5py
import numpy as np
import onnx
import pytest

from graphs import Graph

RUN = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
x = numpy.load(sys.argv[1])
for path in sys.argv[2:]:
    numpy.save(path + ".npy", onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0])
"""


@pytest.fixture
def quantize(quantscope, write_samples, tmp_path):
    """quantize(model, x, *options) gives the report, with the export and the messages."""

    def run(model, x, *options, held_out=None, command="quantize"):
        export = tmp_path / f"export{len(list(tmp_path.glob('export*.onnx')))}.onnx"
        if held_out is not None:
            options += ("--eval", write_samples({"x": held_out}))
        data = write_samples({"x": x})
        done = quantscope(command, model, data, *options, "--export", export, "--json", "-")
        return json.loads(done.stdout) | {"export": export, "said": done.stderr}

    return run


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def kinds(report):
    return {alarm["kind"] for alarm in report["alarms"]}


def dense(tmp_path, inputs=16):
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", (inputs,)), g.normal(inputs, 32)))
    return g.save(tmp_path / "dense.onnx", g.MatMul(hidden, g.normal(32, 8)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are x86's")
def test_exports_do_not_saturate_without_vnni(quantize, run_onnx, sqnr, tmp_path):
    g = Graph()
    y = g.Relu(g.Conv(g.input("x", (3, 6, 6)), g.normal(32, 3, 3, 3), pads=[1] * 4))
    y = g.Relu(g.Conv(y, g.normal(32, 1, 3, 3), group=32, pads=[1] * 4))
    y = g.Relu(g.Conv(y, g.normal(64, 1, 3, 3), group=32))
    y = g.Relu(g.Conv(y, g.normal(30, 32, 1, 1), group=2))
    y = g.Conv(y, g.normal(16, 30, 3, 3))
    model = g.save(tmp_path / "model.onnx", g.MatMul(g.Flatten(y), g.normal(64, 10)))
    x = np.random.default_rng(1).uniform(size=(128, 3, 6, 6)).astype(np.float32)
    x, held_out = x[:96], x[96:]
    plans = [
        [],
        ["--rounding", "nearest", "--granularity", "tensor"],
        ["--rounding", "gptq", "--symmetric", "false"],
        ["--effort", "high", "--symmetric", "true"],
    ]
    reports = [quantize(model, x, *plan, held_out=held_out) for plan in plans]
    rough = ("--rounding", "nearest", "--steps", 30, "--learning-rate", 0.5)
    reports.append(quantize(model, x, *rough, held_out=held_out, command="train"))
    unfixed = quantize(model, x, "--no-overflow-fix", held_out=held_out)

    np.save(tmp_path / "x.npy", held_out)
    files = [tmp_path / "x.npy"] + [report["export"] for report in [*reports, unfixed]]
    subprocess.run(
        ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", RUN, *files], check=True
    )
    (exact,) = run_onnx(model, {"x": held_out})

    def lost(report):
        return report["metrics"]["sqnr_db"] - sqnr(exact, np.load(f"{report['export']}.npy"))

    assert [lost(report) for report in reports] == pytest.approx([0] * len(reports), abs=0.2)
    assert lost(unfixed) > 3


def test_figures_are_of_samples_that_no_fit_has_seen(quantize, run_onnx, sqnr, tmp_path):
    """With more inputs than samples, a fit can make its own samples all but exact."""
    model, fresh = dense(tmp_path, 200), normal(2000, 200, seed=2)
    report = quantize(model, normal(64, 200), "--weights", 3, "--activations", "float")
    metrics = report["metrics"]
    true = sqnr(run_onnx(model, {"x": fresh}), run_onnx(report["export"], {"x": fresh}))
    assert (report["samples"], metrics["samples"], metrics["held_out"]) == (48, 16, True)
    assert abs(metrics["sqnr_db"] - true) < metrics["margin_db"] < 4


def test_spare_samples_are_held_out_first(quantize, tmp_path):
    report = quantize(dense(tmp_path), normal(200, 16), "--samples", 40)
    assert (report["samples"], report["metrics"]["samples"]) == (40, 32)
    report = quantize(dense(tmp_path), normal(200, 16), "--validation", 0)
    assert (report["samples"], report["metrics"]["held_out"]) == (200, False)
    assert "not_held_out" in kinds(report)


def test_copies_of_calibration_samples_are_no_held_out_data(quantize, tmp_path):
    x = normal(100, 16)
    mixed = np.concatenate([normal(20, 16, seed=2), x[:30]])
    report = quantize(dense(tmp_path), x, "--validation", 0, held_out=mixed)
    assert report["metrics"]["samples"] == 20
    assert "30 of its 50 samples were calibrated on" in report["said"]
    assert not quantize(dense(tmp_path), x[:10].repeat(10, 0))["metrics"]["held_out"]


@pytest.mark.parametrize("samples", [16, 64, 1024])
def test_the_demo_prints_what_its_test_set_gives(quantscope, data_folder, tmp_path, samples):
    def metrics(*arguments):
        return json.loads(quantscope("quantize", *arguments, "--json", "-").stdout)["metrics"]

    files, saved = (data_folder / "demo.h5", data_folder / "demo-samples.h5"), tmp_path / "s.h5"
    shown = metrics(*files, "--samples", samples, "-o", saved)
    true = metrics(saved, "--eval", data_folder / "demo-test.h5")
    assert abs(shown["sqnr_db"] - true["sqnr_db"]) < max(1.5, shown["margin_db"])


def test_a_fit_that_loses_falls_back_to_nearest(quantscope, write_samples, tmp_path):
    """The weights lie on the grid, so whatever a fit learns from few samples is noise."""
    g = Graph()
    levels = np.random.default_rng(0).integers(-7, 8, (64, 8)).astype(np.float32)
    levels[0] = 7
    model = g.save(tmp_path / "model.onnx", g.MatMul(g.input("x", (64,)), levels / 7))
    options = ("--weights", 4, "--activations", 4, "--no-smooth", "--validation", 200)
    data, saved = write_samples({"x": normal(300, 64)}), tmp_path / "s.h5"

    def report(*arguments):
        return json.loads(quantscope("quantize", *arguments, "--json", "-").stdout)

    fitted = report(model, data, *options, "-o", saved)
    nearest = report(model, data, *options, "--rounding", "nearest")
    assert fitted["layers"][0]["fell_back"]
    assert fitted["layers"][0]["codes_hash"] == nearest["layers"][0]["codes_hash"]
    assert report(saved)["layers"][0]["fell_back"]


def test_a_mask_is_judged_by_its_logits_and_its_equal_share(quantize, run_onnx, tmp_path):
    g = Graph()
    logits = g.Conv(g.input("x", (4, 8, 8)), g.normal(6, 4, 1, 1))
    mask = g.Cast(g.ArgMax(logits, axis=1, keepdims=0), to=onnx.TensorProto.INT32)
    model = g.save(tmp_path / "model.onnx", mask, element_type=onnx.TensorProto.INT32)
    x = normal(32, 4, 8, 8, seed=2)
    report = quantize(model, normal(64, 4, 8, 8), "--weights", 4, held_out=x)
    equal = (run_onnx(model, {"x": x})[0] == run_onnx(report["export"], {"x": x})[0]).mean()
    assert 15 < report["metrics"]["sqnr_db"] < 35
    assert report["metrics"]["agreement"] == pytest.approx(equal, abs=0.003)
    assert equal < 0.98


def detector(g):
    """[1, 64, 5] rows of a box and a score, and the scores alone."""
    x = g.input("x", (64, 8))
    g.inputs[0].type.tensor_type.shape.dim[0].dim_value = 1
    cells = g.random.uniform(0, 300, (64, 4)).astype(np.float32)
    scores = g.Sigmoid(g.MatMul(x, g.normal(8, 1, deviation=0.5)))
    rows = g.Concat(g.Add(g.MatMul(x, g.normal(8, 4)), cells), scores, axis=2)
    return rows, g.Reshape(scores, [64])


def test_goals_hold_for_each_part_of_a_mixed_output(quantize, run_onnx, sqnr, tmp_path):
    g = Graph()
    model, x = g.save(tmp_path / "model.onnx", detector(g)[0]), normal(32, 64, 8, seed=2)
    report = quantize(model, normal(64, 64, 8), "--min-sqnr", 33, held_out=x)
    exact, actual = (run_onnx(m, {"x": x}, batch=1)[0] for m in (model, report["export"]))
    boxes, scores = (part["sqnr_db"] for part in report["metrics"]["outputs"][0]["parts"])
    assert boxes == pytest.approx(sqnr(exact[..., :4], actual[..., :4]), abs=0.2)
    assert scores == pytest.approx(sqnr(exact[..., 4], actual[..., 4]), abs=0.2)
    assert 33 < scores == pytest.approx(report["metrics"]["worst_db"], abs=0.01)


def test_rows_are_matched_after_top_k(quantize, run_onnx, sqnr, tmp_path):
    g = Graph()
    rows, scores = detector(g)
    model = g.save(
        tmp_path / "model.onnx", g.Gather(rows, g.TopK(scores, [30], outputs=2)[1], axis=1)
    )
    x = normal(32, 64, 8, seed=2)
    report = quantize(model, normal(64, 64, 8), held_out=x)
    in_order = sqnr(*(run_onnx(m, {"x": x}, batch=1) for m in (model, report["export"])))
    assert in_order < 20 < 35 < report["metrics"]["worst_db"]


def test_detections_that_are_lost_count_as_errors(quantize, tmp_path):
    def report(least, *options):
        g = Graph()
        rows, scores = detector(g)
        kept = g.Reshape(g.NonZero(g.Greater(scores, least)), [-1])
        model = g.save(tmp_path / "model.onnx", g.Gather(rows, kept, axis=1))
        return quantize(model, normal(64, 64, 8), *options)

    blind = report(0.9, "--threshold", 0.01, "--rounding", "nearest")
    assert blind["metrics"]["sqnr_db"] == pytest.approx(0, abs=0.01)
    assert "poor_output" in kinds(blind)
    empty = report(2.0)
    assert empty["metrics"].get("sqnr_db") is None
    assert "empty_output" in kinds(empty)


def test_cells_of_a_grid_are_no_classes(quantize, tmp_path):
    g = Graph()
    model = g.save(
        tmp_path / "m.onnx", g.Flatten(g.Conv(g.input("x", (4, 8, 8)), g.normal(1, 4, 1, 1)))
    )
    assert quantize(model, normal(64, 4, 8, 8))["metrics"]["agreement"] is None
    assert quantize(dense(tmp_path), normal(64, 16))["metrics"]["agreement"] > 0.8


@pytest.mark.parametrize("tail", ["Sigmoid", "Softmax", "Identity"])
def test_a_rare_logit_is_not_clipped(quantize, run_onnx, tmp_path, tail):
    g = Graph()
    weights = g.normal(40, 4, 1, 1, deviation=2.0)
    weights[:, 0], weights[0, 0] = 0, 25
    logits = g.Conv(g.input("x", (4, 48, 48)), weights, np.full(40, -14, np.float32))
    model = g.save(
        tmp_path / "model.onnx", getattr(g, tail)(g.Transpose(logits, perm=[0, 2, 3, 1]))
    )
    x = np.random.default_rng(1).uniform(-0.5, 0.5, (48, 4, 48, 48)).astype(np.float32)
    x[:, 0] = 0
    x[::8, :, 9, 9] = [1, 0, 0, 0]
    report = quantize(model, x, "--no-smooth")
    exact, actual = (run_onnx(m, {"x": x[:1]})[0][0, 9, 9, 0] for m in (model, report["export"]))
    assert actual == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("op", ["Log", "Sqrt", "Reciprocal"])
def test_no_nan_is_brought_into(quantize, run_onnx, tmp_path, op):
    g = Graph()
    x = g.input("x", (16, 20))
    bank = np.maximum(g.normal(8, 16, 1) - 0.1, 0) + np.float32(1e-4)
    bands = g.Add(g.Conv(g.Mul(x, x), bank), 1e-7)
    model = g.save(tmp_path / "model.onnx", g.Conv(getattr(g, op)(bands), g.normal(4, 8, 1)))
    x = normal(64, 16, 20) * np.exp(normal(64, 1, 20, seed=2))
    report = quantize(model, x)
    assert [layer["weight_bits"] for layer in report["layers"]] == ["float", 8]
    assert np.isfinite(run_onnx(report["export"], {"x": x})[0]).all()


def test_cheap_alarms_need_no_analysis(quantize, data_folder, tmp_path):
    model = dense(tmp_path)
    healthy = quantize(model, normal(256, 16))
    assert not kinds(healthy)
    assert "cannot be checked" in healthy["said"]
    assert kinds(quantize(model, normal(256, 16), "--weights", 2)) == {"poor_output"}
    few = quantize(model, normal(12, 16))
    assert "few_samples" in kinds(few)
    assert "warning: too few samples" in few["said"]
    assert "clipped" in kinds(quantize(model, normal(256, 16), held_out=2 * normal(64, 16, seed=2)))
    with h5py.File(data_folder / "demo-samples.h5") as file:
        (images,) = (values[:200] for name, values in file.items() if name != "labels")
    assert "looks wrong" in quantize(data_folder / "demo.h5", np.float32(0.4) * images)["said"]
