"""Keras files against Keras itself, which runs in a venv of its own."""

import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from common.paths import CACHE

KERAS = CACHE / "venv-keras" / "bin" / "python"
BUILT = """convolutions channels_first mobile transposed sequence activations merges nested
transformer masked masked_sequence distributed operators application"""
SAVED_BY_OTHERS = """tiny-resnet8.h5 tiny-visual-wake-words.h5 tiny-autoencoder.h5 tiny-wake-word.h5
mini-xception.hdf5 lane-segmentation.h5 speech-conv1d.h5 mnist-keras3.h5 mnist-keras3.keras"""
FORMS = ["2.h5", "2.keras", "3.h5", "3.keras"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """The folder that keras_models.py has filled."""
    if not KERAS.exists():
        pytest.skip("Keras is not installed: scripts/python keras --version")
    folder = tmp_path_factory.mktemp("keras")
    command = [KERAS, Path(__file__).with_name("keras_models.py"), folder]
    if "QS_SHARED" in os.environ:
        models = Path(os.environ["QS_SHARED"]) / "models" / "keras"
        command += [models / name for name in SAVED_BY_OTHERS.split()]
    subprocess.run(command, check=True, timeout=600)
    corners = [KERAS, Path(__file__).with_name("keras_corners.py"), folder]
    subprocess.run(corners, check=True, timeout=600)
    return folder


@pytest.fixture
def matches_keras(records, infer, sqnr):
    def check(model):
        expected = list(np.load(records / f"{model.name}.out.npz").values())
        actual = infer(model, records / f"{model.name}.in.npz")
        assert [output.shape for output in actual] == [output.shape for output in expected]
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            assert sqnr(*pair) > 80, f"output {index}"

    return check


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", BUILT.split())
def test_layer_types(records, matches_keras, case, form):
    matches_keras(records / f"{case}{form}")


@pytest.mark.parametrize("name", SAVED_BY_OTHERS.split())
def test_models_saved_by_others(shared, matches_keras, name):
    matches_keras(shared(f"models/keras/{name}"))


@pytest.mark.parametrize("case", BUILT.split())
def test_export_matches_the_simulation(records, quantscope, infer, run_onnx, sqnr, tmp_path, case):
    samples = records / f"{case}3.keras.in.npz"
    snapshot, exported = tmp_path / "snapshot.h5", tmp_path / "model.onnx"
    quantscope(
        "quantize", records / f"{case}3.keras", samples, "-o", snapshot, "--export", exported
    )
    expected = run_onnx(exported, dict(np.load(samples)), optimise=False)
    assert sqnr(expected, infer(snapshot, samples)) > 35


@pytest.mark.parametrize("case", ["convolutions", "application"])
def test_no_transposes_between_layers(records, quantscope, tmp_path, case):
    quantscope("import", records / f"{case}3.keras", "-o", tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5") as file:
        assert file["graph"][()].count(b'"op": "Transpose"') == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("case", "layer"), [("lambda_layer", "doubler"), ("recurrent", "memory")])
def test_refusals_name_the_layer_and_the_way_out(records, quantscope, case, layer, form):
    message = quantscope("info", records / f"{case}{form}", status=1).stderr
    assert layer in message
    assert "ONNX" in message


def test_corners_give_the_numbers_of_keras_or_name_the_cause(
    records, quantscope, matches_keras, subtests
):
    corners = json.loads((records / "corners.json").read_text())
    assert len(corners) > 100
    for name, refusal in corners.items():
        with subtests.test(name):
            if refusal:
                message = quantscope("info", records / name, status=1).stderr
                assert refusal in message.partition(name)[2]
            else:
                matches_keras(records / name)


def write_layer(path, version, kind, **config):
    config |= {"name": "only", "trainable": True, "batch_input_shape": [None, 1, 3, 1]}
    layers = [{"class_name": kind, "config": config}]
    with h5py.File(path, "w") as file:
        model = {"class_name": "Sequential", "config": {"name": "model", "layers": layers}}
        file.attrs.update(model_config=json.dumps(model), keras_version=version)
        file.create_group("model_weights")
    return path


@pytest.mark.parametrize(
    ("version", "centres"),
    [("2.2.4", False), ("2.3.1", False), ("2.2.4-tf", True), ("2.3.0-tf", True), ("2.4.0", True)],
)
def test_bilinear_upsampling_of_old_releases(tmp_path, infer, write_samples, version, centres):
    """Worked out from the two conventions; those releases no longer install."""
    options = {"size": [1, 2], "interpolation": "bilinear"}
    model = write_layer(tmp_path / "model.h5", version, "UpSampling2D", **options)
    (actual,) = infer(model, write_samples({"x": np.float32([3, 7, 15]).reshape(1, 1, 3, 1)}))
    expected = [3, 4, 6, 9, 13, 15] if centres else [3, 5, 7, 11, 15, 15]
    np.testing.assert_allclose(actual.ravel(), expected)


def test_a_setting_of_a_later_release_is_refused_unless_it_is_off(tmp_path, quantscope):
    path = tmp_path / "model.h5"
    quantscope("info", write_layer(path, "3.99.0", "ReLU", squared=False, ceiling=None))
    message = quantscope("info", write_layer(path, "3.99.0", "ReLU", squared=True), status=1).stderr
    assert "'only'" in message
    assert "'squared'" in message


def test_weights_alone_are_refused(quantscope, shared):
    message = quantscope("info", shared("models/keras/weights-only.h5"), status=1).stderr
    assert "only weights" in message
    assert "model.save" in message


def test_resnet8_scores_as_in_keras(infer, shared):
    data = shared("data/cifar10-test.h5")
    (scores,) = infer(shared("models/keras/tiny-resnet8.h5"), data)
    with h5py.File(data) as file:
        assert np.sum(scores.argmax(axis=1) == file["labels"][()]) == 7548
