"""Our own formats, as h5py users meet them. The examples are those of docs/formats.md."""

import contextlib
import json
import re
import shutil

import h5py
import numpy as np
import pytest

from common.paths import ROOT

FIXTURES = ROOT / "tests" / "io" / "fixtures"
SAMPLES = np.random.default_rng(0).normal(size=(16, 3, 8, 8)).astype("f4")


def run_example(index, folder):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "formats.md").read_text(), re.DOTALL)
    names = {}
    with contextlib.chdir(folder):
        exec(code[index], names)
    return names


def test_documented_model(infer, write_samples, sqnr, tmp_path):
    names = run_example(0, tmp_path)
    windows = np.lib.stride_tricks.sliding_window_view(SAMPLES, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
    sums = np.einsum("nchwij,ocij->nohw", windows, names["weight"]) + names["bias"][:, None, None]
    (actual,) = infer(tmp_path / "model.h5", write_samples({"x": SAMPLES}))
    assert sqnr(np.maximum(sums, 0), actual) > 100


def test_documented_snapshot(quantscope, write_samples, sqnr, tmp_path):
    weight = run_example(0, tmp_path)["weight"]
    data = write_samples({"x": SAMPLES})
    quantscope("quantize", tmp_path / "model.h5", data, "-o", tmp_path / "snapshot.h5")
    names = run_example(1, tmp_path)
    assert sqnr(weight, names["weights"]) > 35
    assert 2 < names["thresholds"]["image"] <= np.abs(SAMPLES).max() * 1.1


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("onnx/cifar10-resnet20.onnx", (3, 32, 32)),
        ("onnx/ppocr-angle.onnx", (3, 48, 96)),
        ("onnx/basic-pitch.onnx", (43844, 1)),
        ("onnx/squeezenet-fp16.onnx", (3, 224, 224)),
        ("keras/mini-xception.hdf5", (64, 64, 1)),
    ],
)
def test_import_changes_no_bit(quantscope, infer, shared, write_samples, tmp_path, name, shape):
    data = write_samples({"x": np.random.default_rng(0).normal(size=(2, *shape))})
    quantscope("import", shared(f"models/{name}"), "-o", tmp_path / "model")
    before, after = infer(shared(f"models/{name}"), data), infer(tmp_path / "model", data)
    assert [output.tobytes() for output in before] == [output.tobytes() for output in after]


def test_outputs_keep_their_order_and_names(quantscope, write_samples, tmp_path):
    names = ["z", "a/b", "a_b", ".", "größe"]
    nodes = [{"op": "Neg", "inputs": ["x"], "outputs": [name]} for name in names]
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.attrs.update(format=np.bytes_("quantscope-model"), version=1)
        file["graph"] = json.dumps({"inputs": ["x"], "outputs": names, "nodes": nodes})
    data = write_samples({"x": SAMPLES})
    quantscope("infer", tmp_path / "model.h5", data, "-o", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert [dataset.attrs["name"] for dataset in file.values()] == names
        assert all(np.array_equal(dataset, -SAMPLES) for dataset in file.values())


@pytest.mark.parametrize("name", ["model-v1.h5", "snapshot-v1.h5"])
def test_newer_version_is_named(quantscope, tmp_path, name):
    shutil.copy(FIXTURES / name, tmp_path)
    with h5py.File(tmp_path / name, "r+") as file:
        file.attrs["version"] = 99
    assert "newer" in quantscope("info", tmp_path / name, status=1).stderr


def test_edited_snapshot_is_refused(quantscope, tmp_path):
    path = shutil.copy(FIXTURES / "snapshot-v1.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["remark"] = "additions do no harm"
    quantscope("export", path, "-o", tmp_path / "model.onnx")
    with h5py.File(path, "r+") as file:
        file["layers/0/codes"][0, 0, 0, 0] += 1
    assert "checksum" in quantscope("export", path, "-o", tmp_path / "model.onnx", status=1).stderr


def test_constant_that_the_file_lacks_is_refused(quantscope, tmp_path):
    run_example(0, tmp_path)
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        del file["constants/weight"]
        file.create_dataset("constants/weight", (2**15, 2**15), "f4", chunks=(64, 64))
    assert "lacks the data" in quantscope("info", tmp_path / "model.h5", status=1).stderr
