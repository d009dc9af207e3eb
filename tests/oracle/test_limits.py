"""Files past the limits of docs/formats.md are refused under a cap on memory and processor time."""

import json
import resource
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import onnx
import pytest
from onnx import helper

from common.paths import BINARY
from graphs import Graph

MIB = 1 << 20
IMAGE = [3, 8, 8]


def run_capped(*arguments, memory=1024 * MIB, seconds=10):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, timeout=300)


def save_onnx(path, build, shape=IMAGE, functions=()):
    graph = Graph()
    graph.save(path, build(graph, graph.input("x", shape)), functions=functions)


def calling_functions(path, depth, calls):
    """Each function calls the next so many times."""

    def function(level):
        op, domain = (f"f{level + 1}", "local") if level < depth else ("Relu", "")
        nodes = [
            helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(calls)
        ]
        return helper.make_function("local", f"f{level}", ["v0"], [f"v{calls}"], nodes, [])

    functions = [function(level) for level in range(depth + 1)]
    save_onnx(path, lambda graph, x: graph.f0(x, domain="local"), functions=functions)


def onnx_rank(path):
    save_onnx(path, lambda graph, x: graph.Relu(x), [1] * 8)


def onnx_elements(path):
    graph = Graph()
    graph.constants.append(onnx.TensorProto(name="w", data_type=1, dims=[1 << 20, 1 << 20]))
    graph.save(path, graph.Add(graph.input("x", IMAGE), "w"))


def onnx_nodes(path):
    calling_functions(path, 25, 2)


def onnx_functions(path):
    calling_functions(path, 40, 1)


def onnx_subgraphs(path):
    def field(tag, content):
        size, length = len(content), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([tag << 3 | 2]) + length + bytes([size]) + content

    graph = b""
    for _ in range(20000):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    path.write_bytes(field(7, graph))


def onnx_bytes(path):
    with path.open("wb") as file:
        file.truncate(1 << 31)


def own_model(path, graph, **constant):
    with h5py.File(path, "w") as file:
        file.attrs.update(format="quantscope-model", version=1)
        file["graph"] = graph if isinstance(graph, str) else json.dumps(graph)
        if constant:
            file.create_dataset("constants/w", dtype="float32", chunks=True, **constant)


ADD = {"inputs": ["x"], "outputs": ["y"]}
ADD["nodes"] = [{"op": "Add", "inputs": ["x", "w"], "outputs": ["y"]}]


def hdf5_rank(path):
    own_model(path, ADD, shape=[1] * 9)


def hdf5_elements(path):
    own_model(path, ADD, shape=[1 << 20, 1 << 20])


def hdf5_nodes(path):
    own_model(path, ADD | {"nodes": ADD["nodes"] * 100001})


def hdf5_path(path):
    own_model(path, ADD | {"constants": {"w": "w" * 2048}})


def hdf5_text(path):
    own_model(path, " " * (64 * MIB + 1))


def json_nesting(path):
    own_model(path, "[" * 100000)


def json_values(path):
    own_model(path, "[" + "{}," * (3 * MIB) + "{}]")


def keras_archive(path, config):
    with h5py.File(path.with_name("weights"), "w") as file:
        file.create_group("vars")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("config.json", config)
        archive.writestr("metadata.json", '{"keras_version": "3.0"}')
        archive.write(path.with_name("weights"), "model.weights.h5")


def keras_nesting(path):
    model = {"class_name": "ReLU", "config": {"name": "relu"}}
    for level in range(40):
        model = {"class_name": "Sequential", "config": {"name": f"m{level}", "layers": [model]}}
    keras_archive(path, json.dumps(model))


def keras_text(path):
    keras_archive(path, " " * (64 * MIB + 1))


def npy_rank(path):
    with path.open("wb") as file:
        np.save(file, np.zeros([1] * 9))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (onnx_rank, "limit of 8"),
        (onnx_elements, "limit of 2147483647 elements"),
        (onnx_nodes, "limit of 500000 nodes"),
        (onnx_functions, "more than 32 deep"),
        (onnx_subgraphs, "unsupported op: If"),
        (onnx_bytes, "under 2 GiB"),
        (hdf5_rank, "limit of 8"),
        (hdf5_elements, "limit of 2147483647 elements"),
        (hdf5_nodes, "100000"),
        (hdf5_path, "limit of 2047 bytes"),
        (hdf5_text, "limit of 67108864 bytes"),
        (json_nesting, "depth"),
        (json_values, "limit of 5000000 values"),
        (keras_nesting, "limit of 32"),
        (keras_text, "limit of 64 MiB"),
        (npy_rank, "limit of 8"),
    ],
)
def test_file_past_a_limit(tmp_path, write, cause):
    path = tmp_path / "file"
    write(path)
    result = run_capped("info", path)
    assert result.returncode == 1, result.stderr
    assert cause in result.stderr and str(path) in result.stderr
    path.unlink()


def test_too_many_samples(tmp_path, data_folder):
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("image", (10**8 + 1, 1, 28, 28), "uint8", chunks=True)
    result = run_capped("infer", data_folder / "demo.h5", tmp_path / "vast.h5")
    assert result.returncode == 1 and "limit of 100000000 samples" in result.stderr


def test_weights_larger_than_memory(tmp_path):
    graph = Graph()
    weights = onnx.TensorProto(name="w", data_type=1, dims=[1 << 15, 1 << 14], data_location=1)
    weights.external_data.add(key="location", value="weights")
    graph.constants.append(weights)
    graph.save(tmp_path / "large.onnx", graph.Add(graph.input("x", [1]), "w"))
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(1 << 31)
    result = run_capped("info", tmp_path / "large.onnx")
    assert result.returncode == 1 and "out of memory" in result.stderr


def test_json_larger_than_memory(tmp_path):
    own_model(tmp_path / "model.h5", "[" + "{}," * (2 * MIB) + "{}]")
    result = run_capped("info", tmp_path / "model.h5", memory=384 * MIB)
    assert result.returncode == 1 and "out of memory" in result.stderr


def test_activations_larger_than_memory(tmp_path, write_samples):
    def build(graph, x):
        return graph.GlobalAveragePool(graph.Tile(x, np.array([1, 1, 2048, 1024])))

    save_onnx(tmp_path / "wide.onnx", build)
    samples = write_samples({"x": np.ones([2, *IMAGE], "float32")})
    result = run_capped("infer", tmp_path / "wide.onnx", samples)
    assert result.returncode == 1 and "out of memory" in result.stderr


@pytest.mark.parametrize("threads", [1, 2])
def test_every_cap_ends_in_a_result_or_a_message(data_folder, threads):
    """From the least memory in which the program starts to enough for the work."""
    caps = iter(range(64 * MIB, 2048 * MIB, 24 * MIB))
    next(cap for cap in caps if run_capped("--version", memory=cap, seconds=2).returncode == 0)
    files = [data_folder / "demo.h5", data_folder / "demo-samples.h5"]
    options = ["--samples", 16, "--iterations", 5, "--threads", threads]
    for cap in caps:
        result = run_capped("quantize", *files, *options, memory=cap)
        if result.returncode == 0:
            return
        assert result.returncode == 1 and "out of memory" in result.stderr, (cap, result.stderr)
    pytest.fail("2 GiB were not enough")


def peak_bytes(*arguments):
    """Through a small process in between, as a child's peak starts at the size of its parent."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, BINARY, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return 1024 * int(result.stdout.split()[-1])


@pytest.mark.parametrize(
    "work",
    [
        "quantize --rounding nearest --analyze",
        "quantize --iterations 5",
        "train --rounding nearest --steps 1 --batch 8",
    ],
)
def test_memory_bounds_the_process_whatever_the_threads(work, tmp_path, write_samples):
    def build(g, x):
        x = g.Relu(g.Conv(x, g.normal(16, 3, 1, 1)))
        return g.Conv(g.Relu(g.Conv(x, g.normal(16, 16, 1, 1))), g.normal(16, 16, 1, 1))

    save_onnx(tmp_path / "model.onnx", build, [3, 256, 256])
    samples = write_samples({"x": Graph().normal(8, 3, 256, 256, deviation=1)})
    command, *options = work.split()
    exports = []
    for threads in 1, 8:
        path = tmp_path / f"{threads}.onnx"
        limits = "--threads", threads, "--memory", 200 * MIB, "--export", path
        assert peak_bytes(command, tmp_path / "model.onnx", samples, *options, *limits) < 200 * MIB
        exports.append(path.read_bytes())
    assert exports[0] == exports[1]


def test_default_memory_is_within_the_limits_of_the_process(tmp_path, write_samples):
    """The activations between the two layers take 512 MiB."""

    def build(g, x):
        x = g.MatMul(x, g.normal(1, 16))
        return g.ReduceMean(
            g.MatMul(g.Tanh(g.MatMul(g.Tanh(x), g.normal(16, 16))), g.normal(16, 1))
        )

    save_onnx(tmp_path / "model.onnx", build, [8192, 1])
    samples = write_samples({"x": Graph().normal(512, 8192, 1, deviation=1)})
    options = "--samples", "all", "--rounding", "gptq", "--no-metrics"
    result = run_capped(
        "quantize", tmp_path / "model.onnx", samples, *options, memory=640 * MIB, seconds=60
    )
    assert result.returncode == 0, result.stderr
