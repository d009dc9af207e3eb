"""Writes the first inputs of each fuzzer, from the project's own fixtures and generators.

Usage: python -m fuzzing.seeds FOLDER KERAS_MODELS
"""

import io
import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
from onnx import helper, numpy_helper

from common.paths import ROOT
from fuzzing import graphs

FIXTURES = ROOT / "tests" / "io" / "fixtures"
LARGEST = 30000  # bytes; larger seeds only slow a fuzzer down
UNREAD = ("initializer", "regularizer", "constraint", "build_config", "compile_config", "module")

Outline = dict[str, Any]  # an HDF5 file in the form that tests/fuzz/fuzz_hdf5.c describes


def without_unread(members: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in members.items() if not key.endswith(UNREAD)}


def outline_value(value: Any) -> Any:
    if isinstance(value, bytes | str):
        text = value.decode() if isinstance(value, bytes) else value
        return {"json": json.loads(text, object_hook=without_unread)} if text[:1] == "{" else text
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return [outline_value(item) for item in array.flat]
    values = array.ravel()[: 1 if array.size > 8 else 8].tolist()
    return {"type": array.dtype.name, "shape": array.shape, "values": values}


def outline_hdf5(source: Path | io.BytesIO) -> Outline:
    outline: Outline = {}

    def add(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            outline[path] = {"json": {}} if path == "checksums" else outline_value(item[()])
        if not path.endswith("vars"):
            outline.update({f"{path}@{key}": outline_value(item.attrs[key]) for key in item.attrs})

    with h5py.File(source) as file:
        add("/", file)
        file.visititems(add)
    return outline


def outline_keras(path: Path) -> Outline:
    if not zipfile.is_zipfile(path):
        return outline_hdf5(path)
    with zipfile.ZipFile(path) as archive:
        texts = {name: archive.read(name) for name in ("config.json", "metadata.json")}
        weights = outline_hdf5(io.BytesIO(archive.read("model.weights.h5")))
    return weights | {name: outline_value(text) for name, text in texts.items()}


def outline_onnx(model: onnx.ModelProto) -> Outline:
    def attribute(proto: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(proto)
        return value.decode() if isinstance(value, bytes) else value

    nodes = [
        {
            "op": node.op_type,
            "inputs": [name or None for name in node.input],
            "outputs": list(node.output),
            "attributes": {proto.name: attribute(proto) for proto in node.attribute},
        }
        for node in model.graph.node
    ]
    graph = {"inputs": [{"name": "x", "shape": ["N", 2, 4, 4]}], "outputs": ["y"], "nodes": nodes}
    return {
        "/@format": "quantscope-model",
        "/@version": outline_value(1),
        "graph": {"json": graph},
    } | {
        f"constants/{tensor.name}": outline_value(numpy_helper.to_array(tensor))
        for tensor in model.graph.initializer
    }


def npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def arrays() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in FIXTURES.glob("samples.np?"))
    for dtype in ("u1", "<f2", ">f4", "<f8", "<i8", "?"):
        samples = np.arange(48).reshape(4, 3, 2, 2).astype(dtype)
        yield npy(samples) + npy(np.arange(4))
        yield npy(np.asfortranarray(samples)) + npy(np.eye(4, dtype=dtype))
        yield npy(samples.transpose(0, 2, 3, 1).copy())


def encode(outline: Outline) -> bytes:
    return json.dumps(outline, separators=(",", ":")).encode()


def main() -> None:
    folder, built = map(Path, sys.argv[1:])
    keras = [*FIXTURES.glob("keras*"), *built.glob("*.h5"), *built.glob("*.keras")]
    models = [outline_hdf5(FIXTURES / "model-v1.h5"), *map(outline_onnx, graphs.models())]
    seeds = {
        "onnx": [model.SerializeToString() for model in graphs.models()],
        "arrays": list(arrays()),
        "keras": [encode(outline_keras(path)) for path in keras],
        "model": [encode(outline) for outline in models],
        "snapshot": [encode(outline_hdf5(path)) for path in FIXTURES.glob("snapshot-*.h5")],
    }
    for fuzzer, contents in seeds.items():
        (folder / fuzzer).mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(contents):
            if len(content) <= LARGEST:
                (folder / fuzzer / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main()
