"""Data as h5py, NumPy and Pillow write it. Through an identity model, infer shows what is read."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image, ImageOps

random = np.random.default_rng(0)
SAMPLES = random.integers(0, 120, (37, 3, 6, 5))
LABELS = random.integers(0, 10, 37)


@pytest.fixture
def identity(tmp_path):
    """identity(x=[None, 3]) gives a model that returns its inputs."""

    def write(kind="float32", **shapes):
        graph = {
            "inputs": [{"name": n, "type": kind, "shape": s} for n, s in shapes.items()],
            "outputs": [{"name": f"out/{name}", "type": kind} for name in shapes],
            "nodes": [{"op": "Identity", "inputs": [n], "outputs": [f"out/{n}"]} for n in shapes],
        }
        with h5py.File(tmp_path / "identity.h5", "w") as file:
            file.attrs.update(format="quantscope-model", version=1)
            file["graph"] = json.dumps(graph)
        return tmp_path / "identity.h5"

    return write


@pytest.fixture
def read(identity, infer):
    return lambda data, *options, shape=(None, 3, 6, 5): infer(identity(x=shape), data, *options)[0]


@pytest.fixture
def refusal(identity, quantscope, tmp_path):
    def run(data, *options, shape=(None, 3, 6, 5)):
        output = tmp_path / "never.h5"
        result = quantscope("infer", identity(x=shape), data, *options, "-o", output, status=1)
        assert not output.exists()
        assert not list(tmp_path.glob(".quantscope*"))
        return result.stderr

    return run


TYPES = [
    "u1",
    "i1",
    "<u2",
    ">i2",
    ">u4",
    "<i4",
    ">i8",
    "<u8",
    "<f2",
    ">f2",
    ">f4",
    "<f8",
    ">f8",
    "?",
]


@pytest.mark.parametrize("kind", TYPES)
def test_types(read, write_samples, tmp_path, kind):
    values = SAMPLES.astype(kind)
    np.save(tmp_path / "x.npy", values)
    assert np.array_equal(read(write_samples({"deep/in/here": values})), values)
    assert np.array_equal(read(tmp_path / "x.npy"), values)


@pytest.mark.parametrize(
    "storage",
    [
        {"compression": "gzip", "chunks": (8, 1, 4, 5), "shuffle": True},
        {"compression": "lzf", "chunks": (5, 3, 6, 5), "fletcher32": True},
        {"compression": "lzf", "chunks": (1, 3, 6, 5), "shuffle": True},
        {"chunks": (64, 2, 2, 2), "maxshape": (None, 3, 6, 5)},
        {"scaleoffset": 0},
    ],
)
@pytest.mark.parametrize("version", ["earliest", "v110"])
def test_hdf5_storage(read, tmp_path, storage, version):
    values = np.tile(SAMPLES, (60, 1, 1, 1))
    with h5py.File(tmp_path / "data", "w", libver=(version, "v110"), userblock_size=512) as file:
        file.create_dataset("images", data=values, **storage)
    assert np.array_equal(read(tmp_path / "data"), values)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(read, tmp_path, save, order):
    save(tmp_path / "x.npz", np.array(SAMPLES, ">f4", order=order), LABELS, np.array(["text"]))
    assert np.array_equal(read(tmp_path / "x.npz"), SAMPLES)


def test_fortran_order_in_several_blocks(read, tmp_path):
    values = np.asfortranarray(random.normal(size=(12000, 3, 6, 5)).astype("f4").astype("f8"))
    np.save(tmp_path / "x.npy", values)
    assert np.array_equal(read(tmp_path / "x.npy"), values)


@pytest.mark.parametrize(
    ("stored", "shape", "expected"),
    [
        (SAMPLES.transpose(0, 2, 3, 1), [None, 3, 6, 5], SAMPLES),
        (SAMPLES.transpose(0, 2, 3, 1), [1, 3, "height", "width"], SAMPLES),
        (SAMPLES, [None, 6, 5, 3], SAMPLES.transpose(0, 2, 3, 1)),
        (SAMPLES[:, 0], [None, 1, None, None], SAMPLES[:, :1]),
        (SAMPLES[:, 0], [None, 6, 5, 1], SAMPLES[:, 0, ..., None]),
        (SAMPLES[:, 0], [None, 30], SAMPLES[:, 0].reshape(-1, 30)),
        (SAMPLES[:, None], [1, 3, 6, 5], SAMPLES),
        (SAMPLES[0], [None, 3, 6, 5], SAMPLES[:1]),
    ],
)
def test_layouts(read, write_samples, stored, shape, expected):
    assert np.array_equal(read(write_samples({"data": stored}), shape=shape), expected)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_preprocessing(read, write_samples, axes):
    options = ["--scale", "1/255", "--mean", "0.1,0.2,0.3", "--std", "1,2,4"]
    expected = (SAMPLES / 255 - np.c_[[0.1, 0.2, 0.3]][..., None]) / np.c_[[1, 2, 4]][..., None]
    expected = expected.transpose(axes)
    actual = read(write_samples({"x": SAMPLES}), *options, shape=[None, *expected.shape[1:]])
    assert np.allclose(actual, expected, atol=1e-6)


def test_inputs_are_matched_by_name_or_choice(identity, infer, write_samples):
    model = identity("int64", z=[None, None], a=[None, None])
    first, second = SAMPLES[:, 0, 0] + 2**40, SAMPLES[:, 1, 0]
    data = write_samples({"a": second.astype("f4"), "z": first})
    assert np.array_equal(infer(model, data), [first, second])
    assert np.array_equal(infer(model, f"{data}:z=/a,a=/z"), [second, first])


def test_ambiguity_lists_the_candidates(read, refusal, write_samples):
    data = write_samples({"train/images": SAMPLES, "test/images": SAMPLES[:4]})
    message = refusal(data)
    assert all(part in message for part in ("/train/images", "/test/images", f"{data}:/"))
    assert np.array_equal(read(f"{data}:/test"), SAMPLES[:4])
    assert np.array_equal(read(f"{data}:/train/images"), SAMPLES)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_non_finite_samples_are_named(refusal, write_samples, bad):
    values = SAMPLES.astype("f8")
    values[[21, 30], 1, 2, 3] = bad
    data = write_samples({"pictures": values})
    message = refusal(data)
    assert all(part in message for part in (data.name, "pictures", "sample 21"))


def test_other_files_are_never_read(refusal, write_samples, tmp_path):
    secret = write_samples({"x": SAMPLES})
    SAMPLES.tofile(tmp_path / "raw")
    layout = h5py.VirtualLayout(SAMPLES.shape, SAMPLES.dtype)
    layout[:] = h5py.VirtualSource(secret, "x", SAMPLES.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with h5py.File(tmp_path / "stored.h5", "w") as file:
        external = [(tmp_path / "raw", 0, SAMPLES.nbytes)]
        file.create_dataset("x", SAMPLES.shape, SAMPLES.dtype, external=external)
    linked = write_samples({"y": h5py.ExternalLink(secret, "/"), "x": h5py.SoftLink("/y/x")})
    assert "virtual datasets" in refusal(tmp_path / "virtual.h5")
    assert "external storage" in refusal(tmp_path / "stored.h5")
    assert "external links" in refusal(linked)


def test_unusable_data_is_explained(refusal, write_samples, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, []], object))
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("x", (2**40, 3, 6, 5), "f4", chunks=(1, 3, 6, 5))
    assert "pickled" in refusal(tmp_path / "objects.npy")
    assert "limit" in refusal(tmp_path / "vast.h5")
    assert "empty" in refusal(write_samples({"x": SAMPLES[:0]}))
    assert "[37, 3, 6, 4]" in refusal(write_samples({"images": SAMPLES[..., :4]}))
    assert "36 labels" in refusal(write_samples({"x": SAMPLES, "labels": LABELS[1:]}))


def photograph(height, width):
    coarse = random.integers(0, 256, (5, 7, 3), "u1")
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def as_model_sees(path, mode="RGB"):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(path)).convert(mode))


@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("L", 1)])
def test_image_kinds(read, tmp_path, mode, channels):
    folder = tmp_path / "images"
    folder.mkdir()
    for kind in ("RGB", "RGBA", "L", "LA", "P", "1"):
        photograph(16, 16).convert(kind).save(folder / f"{kind}.png")
    for kind in ("RGB", "L", "CMYK"):
        photograph(16, 16).convert(kind).save(folder / f"{kind}.JPG", progressive=kind == "L")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        photograph(16, 16).save(folder / f"turned{orientation}.jpeg", exif=exif)
    photograph(16, 16).save(folder / "unnamed", "PNG")
    expected = [as_model_sees(path, mode) for path in sorted(folder.iterdir())]
    (folder / "._RGB.png").write_text("resource fork")
    (folder / "notes.txt").write_text("not an image")
    assert np.abs(read(folder, shape=[None, 16, 16, channels]) - expected).max() <= 1


@pytest.mark.parametrize(
    ("size", "options", "resized", "corner"),
    [
        ((90, 150), ["--resize", "30", "--crop", "24"], (30, 50), (3, 13)),
        ((90, 150), ["--resize", "24x24"], (24, 24), (0, 0)),
        ((90, 150), ["--crop", "24"], (90, 150), (33, 63)),
        ((150, 90), [], (40, 24), (8, 0)),
        ((12, 9), [], (32, 24), (4, 0)),
    ],
)
def test_resize_and_crop_as_pillow(read, tmp_path, size, options, resized, corner):
    (tmp_path / "images").mkdir()
    image = Image.fromarray(random.integers(0, 256, (*size, 3), "u1"))
    image.save(tmp_path / "images" / "noise.png")
    expected = np.array(image.resize(resized[::-1], Image.Resampling.BILINEAR))
    expected = expected[corner[0] :, corner[1] :][:24, :24].transpose(2, 0, 1)
    assert np.array_equal(read(tmp_path / "images", *options, shape=[1, 3, 24, 24])[0], expected)


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (["cat/1", "cat/2", "dog/1", "émeu/1"], [0, 0, 1, 2]),
        (["10/a", "2/a"], [10, 2]),
        (["cat/images/a", "dog/images/a"], [0, 1]),
        (["007", "012", "300"], [7, 12, 300]),
        (["1", "2", "3"], None),
    ],
)
def test_import_takes_labels_from_names(quantscope, tmp_path, files, labels):
    for name in files:
        path = tmp_path / "images" / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        photograph(6, 8).save(path)
    quantscope("import", tmp_path / "images", "-o", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["image"].shape == (len(files), 3, 6, 8)
        assert file["image"].dtype == np.uint8
        assert (list(file["labels"]) if "labels" in file else None) == labels


def test_bad_images_are_named(refusal, tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    photograph(40, 40).save(folder / "a.jpg")
    photograph(40, 50).save(folder / "b.jpg")
    assert "--crop" in refusal(folder, shape=[None, 3, None, None])
    (folder / "b.jpg").write_bytes((folder / "a.jpg").read_bytes()[:-200])
    assert "b.jpg: damaged JPEG" in refusal(folder)


def test_import_keeps_arrays(quantscope, tmp_path):
    arrays = {"x": SAMPLES.astype(">f2"), "mask": SAMPLES > 9, "y": LABELS, "rate": np.float64(0.5)}
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    quantscope("import", tmp_path / "x.npz", "-o", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        for name, values in arrays.items():
            assert np.array_equal(file[name][()], values)
            assert file[name].dtype.name == values.dtype.name
