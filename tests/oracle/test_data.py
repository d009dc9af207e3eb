"""Data as h5py, NumPy and Pillow write it. Through an identity model, infer shows what is read."""

import json
import resource
import struct
import zlib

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
        (["cat/in/a", "cat/out/a", "dog/in/a", "dog/out/a"], [0, 0, 1, 1]),
        (["cat/a", "cat/young/a", "dog/a"], [0, 0, 1]),
        (["all/cat/in/a", "all/cat/out/a", "all/dog/in/a"], [0, 0, 1]),
        (["train/cat/a", "train/dog/a", "val/dog/a"], [0, 1, 1]),
        (["a", "b", "c", "small/a", "tiny/a"], None),
        (["007", "012", "300"], [7, 12, 300]),
        ([f"{number:03}" for number in range(1, 1000, 50)], list(range(1, 1000, 50))),
        (["1", "2", "3"], None),
        (["1", "2", "4", "5", "6"], None),
        (["0", "10", "20", "30"], None),
        (["000000000139", "000000000285", "000000000632"], None),
        ([str(number * number // 5) for number in range(5, 25)], None),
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


def save_images(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)
    return folder


@pytest.fixture
def imported(quantscope, tmp_path):
    """imported(data, *options) gives the arrays that import writes, and its notes."""

    def run(data, *options):
        notes = quantscope("import", data, *options, "-o", tmp_path / "imported.h5").stderr
        with h5py.File(tmp_path / "imported.h5") as file:
            return {name: dataset[()] for name, dataset in file.items()}, notes

    return run


def test_what_is_left_out_is_said_and_moves_no_label(imported, tmp_path):
    names = ["ant/a.png", "bee/a.avif", "cow/a.png", "cow/b.tga", "cover.png"]
    folder = save_images(tmp_path / "d", {name: photograph(6, 8) for name in names})
    (folder / "cow" / "a.txt").write_text("0 0.5 0.5 1 1")
    arrays, notes = imported(folder)
    assert list(arrays["labels"]) == [0, 2]
    assert np.array_equal(arrays["image"][1].transpose(1, 2, 0), Image.open(folder / "cow/a.png"))
    assert all(part in notes for part in ("2 files", "bee/a.avif", "cover.png", "'bee'"))


@pytest.mark.parametrize(
    ("names", "top1"),
    [(["0.png", "1.png", "2.png"], None), (["1/a.png", "2/a.png", "3/a.png"], 1)],
)
def test_numbers_that_count_are_no_classes(identity, quantscope, tmp_path, names, top1):
    rows = [Image.fromarray(row[None]) for row in np.eye(3, dtype="u1")]
    folder = save_images(tmp_path / "d", dict(zip(names, rows, strict=True)))
    model = identity(x=[None, 3])
    with h5py.File(model, "r+") as file:
        graph = json.loads(file.pop("graph")[()])
        graph["outputs"][0]["shape"] = [None, 3]
        file["graph"] = json.dumps(graph)
    assert json.loads(quantscope("infer", model, folder, "--json", "-").stdout)["top1"] == top1


@pytest.mark.parametrize("size", [(20, 30), (7, 11), (33, 41)])
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_grey_keeps_its_values(read, tmp_path, size, channels):
    deep = Image.fromarray(random.integers(0, 65536, (20, 30), "u2"))
    plain = photograph(20, 30).convert("L")
    exif = Image.Exif()
    exif[0x112] = 6
    folder = save_images(tmp_path / "d", {"a.png": plain, "b.png": deep})
    deep.transpose(Image.Transpose.ROTATE_90).save(folder / "c.png", exif=exif)
    expected = [
        image.resize(size[::-1], Image.Resampling.BILINEAR) for image in (plain, deep, deep)
    ]
    actual = read(folder, "--resize", "{}x{}".format(*size), shape=[None, channels, *size])
    assert np.array_equal(actual, np.stack(expected)[:, None].repeat(channels, 1))


def test_import_keeps_deep_grey(imported, tmp_path):
    values = [random.integers(0, 256, (4, 5), "u1"), random.integers(0, 65536, (4, 5), "u2")]
    images = {f"s{i}.png": Image.fromarray(v) for i, v in enumerate(values)}
    arrays, notes = imported(save_images(tmp_path / "d", images))
    assert arrays["image"].dtype == np.uint16
    assert np.array_equal(arrays["image"][:, 0], values)
    assert "65535" in notes


@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_deep_colour_as_pillow(read, tmp_path, colour_type, channels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = random.integers(0, 65536, (6, 5, channels)).astype(">u2")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR" + struct.pack(">IIBBBBB", 5, 6, 16, colour_type, 0, 0, 0))
        + chunk(b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
        + chunk(b"IEND")
    )
    expected = as_model_sees(tmp_path / "d/a.png", "RGBA")
    assert np.array_equal(read(tmp_path / "d", shape=[None, 6, 5, 4])[0], expected)


@pytest.mark.parametrize("size", [(20, 30), (7, 11), (20, 11), (33, 41)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_alpha_weights_the_colours(read, tmp_path, size, mode):
    values = random.integers(0, 256, (20, 30, len(mode)), "u1")
    values[:8, :8, -1], values[-8:, -8:, -1] = 0, 255
    image = Image.fromarray(values)
    folder = save_images(tmp_path / "d", {"a.png": image})
    actual = read(folder, "--resize", "{}x{}".format(*size), shape=[None, *size, 4])[0]
    assert np.array_equal(
        actual, image.resize(size[::-1], Image.Resampling.BILINEAR).convert("RGBA")
    )


@pytest.fixture
def read_each(identity, quantscope, tmp_path):
    """read_each(data, *options, x=shape) gives each input's samples, which differ in shape."""

    def run(data, *options, **shapes):
        quantscope("infer", identity(**shapes), data, *options, "-o", tmp_path / "each.h5")
        assert not list(tmp_path.glob(".quantscope*"))
        with h5py.File(tmp_path / "each.h5") as file:
            assert [group.attrs["name"] for group in file.values()] == [f"out/{n}" for n in shapes]
            return [[group[str(i)][0] for i in range(len(group))] for group in file.values()]

    return run


def assert_all_equal(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert np.array_equal(got, wanted)


@pytest.mark.parametrize(
    ("height", "options", "sizes"),
    [
        (None, [], [(8, 12), (8, 12), (16, 10), (8, 20)]),
        (8, [], [(8, 12), (8, 12), (8, 5), (8, 20)]),
        (None, ["--resize", 4], [(4, 6), (4, 6), (6, 4), (4, 10)]),
    ],
)
def test_images_keep_their_own_size(read_each, tmp_path, height, options, sizes):
    images = [photograph(*size) for size in [(8, 12), (8, 12), (16, 10), (8, 20)]]
    folder = save_images(tmp_path / "d", {f"s{i}.png": image for i, image in enumerate(images)})
    expected = [
        image.resize(size[::-1], Image.Resampling.BILINEAR)
        for image, size in zip(images, sizes, strict=True)
    ]
    assert_all_equal(read_each(folder, *options, x=[None, height, None, 3])[0], expected)


def test_a_crop_of_any_image_is_announced(identity, quantscope, tmp_path):
    folder = save_images(tmp_path / "d", {"a.png": photograph(8, 8), "b.png": photograph(8, 9)})
    assert "cropped" in quantscope("infer", identity(x=[None, 3, 8, 8]), folder).stderr
    refused = quantscope("import", folder, "-o", tmp_path / "out.h5", status=1).stderr
    assert all(part in refused for part in ("a.png", "b.png", "--crop"))


def save_one_by_one(form, path, samples):
    """Each sample is a dictionary of arrays."""
    if form in ("npy", "npz"):
        path.mkdir()
    for i, sample in enumerate(samples):
        if form == "npy":
            np.save(path / f"{i}.npy", sample["x"])
        elif form == "npz":
            np.savez_compressed(path / f"{i}.npz", **sample)
        elif form in ("groups", "datasets"):
            with h5py.File(path, "a") as file:
                in_group = {f"take{i}/{name}": values for name, values in sample.items()}
                file.update(in_group if form == "groups" else {f"take{i}": sample["x"]})
    if form == "members":
        with path.open("wb") as file:
            np.savez_compressed(file, *[sample["x"] for sample in samples])
    return path


@pytest.mark.parametrize("form", ["npy", "npz", "members", "datasets", "groups"])
@pytest.mark.parametrize(
    ("shape", "store"),
    [
        ([None, None], lambda x: x),
        ([None, None], lambda x: x[None]),
        ([None, 4, None], lambda x: x.astype(">f8")),
        ([None, 4, None], lambda x: x.T[None]),
    ],
)
def test_arrays_keep_their_own_size(read_each, tmp_path, form, shape, store):
    lengths = [4, 9, 9, 1, 7, 4, 5, 6, 7, 8, 3, 2]
    values = [random.normal(size=(*shape[1:-1], length)).astype("f4") for length in lengths]
    data = save_one_by_one(form, tmp_path / "data", [{"x": store(x)} for x in values])
    assert_all_equal(read_each(data, "--scale", 2, x=shape)[0], [2 * x for x in values])


@pytest.mark.parametrize("form", ["npz", "groups"])
def test_each_sample_has_all_its_inputs(read_each, tmp_path, form):
    samples = [{"x": random.integers(0, 99, n), "mask": np.arange(n) < 3} for n in range(2, 14)]
    data = save_one_by_one(form, tmp_path / "data", samples)
    masks, ids = read_each(data, mask=[None, None], x=[None, None])
    assert_all_equal(ids, [sample["x"] for sample in samples])
    assert_all_equal(masks, [sample["mask"] for sample in samples])


@pytest.mark.parametrize("form", ["npz", "groups"])
def test_each_sample_has_its_label(identity, quantscope, tmp_path, form):
    samples = [{"x": np.eye(10)[label], "label": label} for label in LABELS[:12]]
    data = save_one_by_one(form, tmp_path / "data", samples)
    result = quantscope("infer", identity(x=[None, 10]), data, "--json", "-")
    assert json.loads(result.stdout)["top1"] == 1


def test_samples_of_one_size_give_one_array(read, imported, refusal, tmp_path):
    folder = save_one_by_one("npy", tmp_path / "data", [{"x": x} for x in SAMPLES])
    assert np.array_equal(read(folder), SAMPLES)
    assert np.array_equal(imported(folder)[0]["sample"], SAMPLES)
    np.save(folder / "20.npy", SAMPLES[:2])
    assert "20.npy: it has the shape [2, 3, 6, 5]" in refusal(folder)


def test_an_archive_may_have_more_members_than_files_may_be_open(read, tmp_path):
    values = random.integers(0, 99, (1500, 4))
    np.savez_compressed(tmp_path / "x.npz", *values)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert np.array_equal(read(tmp_path / "x.npz", shape=[None, 4]), values)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(
    ("channels", "scaled"),
    [
        ({"image": 3, "mask": 3}, {"image"}),
        ({"valid_mask": 1, "x": 1}, {"x"}),
        ({"x": 1, "z": 1}, {"x"}),
        ({"depth": 1, "x": 3}, {"x"}),
        ({"state": 1, "audio": 1}, {"audio"}),
        ({"a": 3, "b": 3}, {"a", "b"}),
        ({"left": 1, "right": 1}, {"left", "right"}),
    ],
)
def test_only_the_signal_is_scaled(identity, infer, write_samples, channels, scaled):
    arrays = {name: SAMPLES[:, :count] for name, count in channels.items()}
    model = identity(**{name: [None, *values.shape[1:]] for name, values in arrays.items()})
    actual = infer(model, write_samples(arrays), "--scale", 2, "--mean", 1)
    assert_all_equal(actual, [2 * x - 1 if name in scaled else x for name, x in arrays.items()])


def test_import_scales_no_mask_and_chooses_as_infer(imported, read, write_samples):
    data = write_samples({"x": SAMPLES, "mask": SAMPLES > 9})
    arrays, _ = imported(data, "--scale", 2, "--samples", 9)
    assert np.array_equal(arrays["x"], read(data, "--scale", 2, "--samples", 9))
    assert np.array_equal(arrays["mask"], arrays["x"] > 18)


@pytest.mark.parametrize("version", ["earliest", "v110"])
def test_a_file_that_is_being_written_is_refused(read, refusal, tmp_path, version):
    with h5py.File(tmp_path / "x.h5", "w", libver=(version, "v110")) as file:
        file.create_dataset("x", SAMPLES.shape, "f4")[:8] = SAMPLES[:8]
        file.flush()
        assert "open for writing" in refusal(tmp_path / "x.h5")
        file["x"][8:] = SAMPLES[8:]
    with h5py.File(tmp_path / "x.h5"):
        assert np.array_equal(read(tmp_path / "x.h5"), SAMPLES)


def test_bad_images_are_named(refusal, tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    photograph(40, 40).save(folder / "a.jpg")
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
