"""Imported ONNX models compute what ONNX Runtime computes, and bad files get a clear message."""

import itertools
import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from graphs import SHARED_MODELS, Graph, random_samples, shared_samples


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def agreement(infer, run_onnx, write_samples, sqnr):
    """agreement(model) gives the SQNR of the worst output against ONNX Runtime."""

    def measure(model, samples=None):
        samples = samples or random_samples(model, 3)
        expected = run_onnx(model, samples, optimise=False, batch=1)
        actual = infer(model, write_samples(samples))
        return min(sqnr(*pair) for pair in zip(expected, actual, strict=True))

    return measure


@pytest.mark.parametrize("name", SHARED_MODELS)
def test_shared_models(name, shared, agreement):
    model = shared(f"models/onnx/{name}.onnx")
    assert agreement(model, shared_samples(model, 2)) > (35 if "fp16" in name else 60)


def test_control_flow_is_refused_with_every_unsupported_op(shared, quantscope):
    message = quantscope("info", shared("models/onnx/silero-vad.onnx"), status=1).stderr
    assert "If, LSTM" in message


def convolved(graph, shape=(4, 9, 7)):
    """A convolution's result, which the executor keeps channels-last."""
    return graph.Conv(graph.input("x", shape), graph.normal(4, shape[0], 1, 1))


def test_old_opset(path, agreement):
    g = Graph(opset=9)
    x = g.Pad(convolved(g), pads=[0, 0, 1, 2, 0, 0, 2, 1], value=0.5)
    x = g.Upsample(g.Clip(x, min=-1.0, max=1.0), np.float32([1, 1, 2, 3]), mode="linear")
    x = g.Slice(g.Dropout(x), starts=[1], ends=[-2], axes=[3])
    left, right = g.Split(x, outputs=2, axis=1, split=[1, 3])
    mean = g.Unsqueeze(g.ReduceMean(right, axes=[1], keepdims=0), axes=[1])
    outputs = g.Softmax(x), g.Softmax(x, axis=3), g.TopK(g.Add(left, mean), outputs=2, k=2)[0]
    assert agreement(g.save(path, *outputs)) > 100


def test_resize_in_every_mode(path, agreement):
    g = Graph(opset=19)
    x = convolved(g)
    mappings = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    amounts = [(np.float32([1, 1, 2, 1.5]),), (np.float32([1, 1, 0.6, 0.5]),), ("", [1, 4, 5, 16])]
    outputs = [
        g.Resize(x, "", *amount, mode=mode, coordinate_transformation_mode=mapping)
        for mode, mapping, amount in itertools.product(
            ["nearest", "linear", "cubic"], mappings, amounts
        )
    ]
    outputs.append(g.Resize(x, "", "", [4, 3], mode="linear", antialias=1, axes=[2, 3]))
    model = g.save(path, *outputs)
    assert agreement(model, random_samples(model, 1)) > 90


def test_newer_ops(path, agreement):
    g = Graph(opset=24)
    x = convolved(g)
    grid = g.Slice(g.Transpose(x, perm=[0, 2, 3, 1]), [0], [2], [3])
    outputs = [
        g.GroupNormalization(x, g.normal(4), g.normal(4), num_groups=2),
        g.RMSNormalization(x, g.normal(7)),
        g.Gelu(x, approximate="tanh"),
        g.Mish(x),
        g.Swish(x),
        g.Pad(x, [1, 2, 3, 4], "", [-1, 2], mode="wrap"),
        g.AveragePool(x, kernel_shape=[2, 3], dilations=[2, 1], strides=[2, 2], ceil_mode=1),
        g.Split(x, outputs=2, axis=3, num_outputs=2)[1],
        g.GridSample(x, grid, padding_mode="reflection"),
        g.Einsum(x, x, equation="bchw,bdhw->bdc"),
    ]
    assert agreement(g.save(path, *outputs)) > 100


@pytest.mark.parametrize("interleaved", [0, 1])
def test_attention(path, agreement, interleaved):
    g = Graph(opset=23)
    x = g.input("x", [5, 16])
    keys, values = g.MatMul(x, g.normal(16, 8)), g.MatMul(x, g.normal(16, 8))
    tables = g.normal(5, 2), g.normal(5, 2), [[4, 0, 1, 3, 2]]
    queries = g.RotaryEmbedding(x, *tables, num_heads=4, interleaved=interleaved)
    heads = g.Reshape(x, [0, 2, 5, 8])
    outputs = [
        g.Attention(queries, keys, values, q_num_heads=4, kv_num_heads=2, is_causal=1),
        g.Attention(heads, heads, heads, np.tri(5, k=1, dtype=bool), scale=0.3),
        g.Attention(heads, heads, heads, g.normal(5, 5)),
        g.Attention(heads, heads, heads, softcap=2.0),
    ]
    model = g.save(path, *outputs)
    assert agreement(model, random_samples(model, 1)) > 100


def function(name, nodes, attributes=()):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, list(attributes))


def test_functions_are_inlined(path, agreement):
    leak = helper.make_node("LeakyRelu", ["a"], ["b"])
    leak.attribute.append(onnx.AttributeProto(name="alpha", type=1, ref_attr_name="slope"))
    twice = [
        helper.make_node("Leak", ["a"], ["x"], domain="local", slope=0.5),
        helper.make_node("Leak", ["x"], ["b"], domain="local"),
    ]
    functions = [function("Leak", [leak], ["slope"]), function("Twice", twice)]
    g = Graph()
    x = g.Twice(g.Leak(convolved(g), domain="local", slope=3.0), domain="local")
    assert agreement(g.save(path, x, functions=functions)) > 100


def test_recursive_function_is_refused(path, quantscope):
    g = Graph()
    itself = function("Again", [helper.make_node("Again", ["a"], ["b"], domain="local")])
    g.save(path, g.Again(convolved(g), domain="local"), functions=[itself])
    assert "nested" in quantscope("info", path, status=1).stderr


def test_layers_get_their_authors_names(path, quantscope, write_samples):
    g = Graph()
    x = g.input("x", [4, 4])
    g.constants.append(onnx.numpy_helper.from_array(g.normal(4, 4), "encoder.fc.weight"))
    x = g.MatMul(x, g.normal(4, 4), name="/layer2/layer2.1/fc/MatMul")
    x = g.MatMul(g.Relu(x), "encoder.fc.weight", name="MatMul_7")
    x = g.MatMul(g.Relu(x), g.normal(4, 4), name="node_MatMul_9")
    scopes = "['', 'blocks.3', 'blocks.3.proj', 'linear']"
    g.nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    g.save(path, g.MatMul(g.Relu(x), g.normal(4, 4), name="my head"))
    data = write_samples(random_samples(path, 8))
    layers = json.loads(quantscope("quantize", path, data, "--json", "-").stdout)["layers"]
    names = [layer["name"] for layer in layers]
    assert names == ["layer2.1.fc", "encoder.fc", "blocks.3.proj", "my head"]


def with_external_weight(folder, location, **entries):
    """A model in a folder of its own, whose one weight is said to be at `location`."""
    g = Graph()
    x = convolved(g)
    weight = g.constants[0]
    folder.mkdir()
    (folder / "weights.bin").write_bytes(bytes(8) + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": "8", **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return g.save(folder / "model.onnx", x)


def test_external_data(tmp_path, agreement):
    assert agreement(with_external_weight(tmp_path / "model", "weights.bin", length=64)) > 100


@pytest.mark.parametrize("location", ["../outside.bin", "link.bin", "{root}/outside.bin"])
def test_external_data_stays_in_the_folder(tmp_path, quantscope, location):
    model = with_external_weight(tmp_path / "model", location.format(root=tmp_path))
    shutil.copy(model.with_name("weights.bin"), tmp_path / "outside.bin")
    model.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    assert "outside the model's folder" in quantscope("info", model, status=1).stderr


@pytest.mark.parametrize("entries", [{"offset": 9}, {"offset": -1}, {"length": 60}])
def test_external_data_is_bounded(tmp_path, quantscope, entries):
    model = with_external_weight(tmp_path / "model", "weights.bin", **entries)
    assert "weights.bin" in quantscope("info", model, status=1).stderr


def test_quantized_model_is_refused(path, quantscope):
    g = Graph()
    g.save(path, g.DequantizeLinear(g.QuantizeLinear(convolved(g), 0.1), 0.1))
    assert "already quantized" in quantscope("info", path, status=1).stderr


def test_index_from_data_is_checked(path, quantscope, write_samples):
    g = Graph()
    tokens = g.input("tokens", [3], TensorProto.INT64)
    g.save(path, g.Gather(g.normal(10, 4), tokens, name="embedding"))
    data = write_samples({"tokens": np.int64([[1, 2, 10]])})
    message = quantscope("infer", path, data, "-o", path.with_suffix(".h5"), status=1).stderr
    assert "embedding" in message
    assert "index 10" in message


def test_op_without_a_name_is_called_so(quantscope, data_folder):
    model = data_folder.parent / "tests/fuzz/findings/onnx/op-without-name.onnx"
    assert "unsupported op: (no name)" in quantscope("info", model, status=1).stderr


@pytest.mark.parametrize("form", ["raw", "list", "float16", "double", "node", "external"])
def test_large_weights_in_every_form(path, infer, write_samples, form):
    """They bypass the parser, and are read in several chunks."""
    dtype = {"float16": np.float16, "double": np.float64}.get(form, np.float32)
    weight = np.random.default_rng(0).normal(size=(1, 150_001)).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(weight.dtype)
    raw = form != "list"
    tensor = helper.make_tensor("w", kind, weight.shape, weight.tobytes() if raw else weight, raw)
    nodes = [helper.make_node("Constant", [], ["w"], value=tensor)] if form == "node" else []
    nodes.append(helper.make_node("Mul", ["x", "w"], ["y"]))
    x, y = (helper.make_tensor_value_info(name, kind, ["N", None]) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], [] if form == "node" else [tensor])
    onnx.save(helper.make_model(graph), path, save_as_external_data=form == "external")
    (actual,) = infer(path, write_samples({"x": np.ones((1, 1), np.float32)}))
    np.testing.assert_array_equal(actual, weight.astype(np.float32))


@pytest.mark.parametrize("options", [[], ["--weight-bits", "4"]])
def test_new_ops_are_exported_in_their_own_opset(
    path, tmp_path, quantscope, infer, run_onnx, write_samples, sqnr, options
):
    g = Graph(opset=24)
    x = g.input("x", (3, 8))
    outputs = [g.Gelu(x), g.Gelu(x, approximate="tanh"), g.Mish(x), g.HardSwish(x), g.Swish(x)]
    outputs += [g.Swish(x, alpha=1.7), g.RMSNormalization(x, g.normal(8), epsilon=0.1)]
    outputs += [g.LayerNormalization(x, g.normal(8), *bias) for bias in ([], [g.normal(8)])]
    g.save(path, *outputs, g.MatMul(g.input("other", (8,)), g.normal(8, 8)))
    samples, exported = random_samples(path, 16), tmp_path / "exported.onnx"
    data = write_samples(samples)
    quantscope("quantize", path, data, "--rounding", "nearest", *options, "--export", exported)
    assert onnx.load(exported).opset_import[0].version == 24
    pairs = zip(infer(path, data), run_onnx(exported, samples, optimise=False), strict=True)
    assert min(sqnr(*pair) for pair in list(pairs)[:-1]) > 100


@pytest.mark.parametrize("through", ["onnx", "model", "snapshot"])
def test_metadata_and_inputs_reach_the_export(path, tmp_path, quantscope, write_samples, through):
    g = Graph()
    x = g.input("x", (8,))
    g.input("unused", (2,), TensorProto.INT32)
    model = onnx.load(g.save(path, g.Sin(g.MatMul(x, g.normal(8, 8)))))
    graph = model.graph
    helper.set_model_props(model, {"names": "{0: 'café'}\n", "empty": "", "stride": "32"})
    model.doc_string, model.domain, model.model_version = "A detector", "org.example", 2**40 + 7
    graph.name, graph.doc_string, graph.node[1].doc_string = "main", "The graph", "A wave"
    graph.metadata_props.add(key="author", value="nobody")
    graph.input[0].doc_string, graph.output[0].doc_string = "Features", "Scores"
    graph.input[0].metadata_props.add(key="unit", value="volt")
    graph.input[0].type.denotation = "TENSOR"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(model, path)
    data, source = write_samples(random_samples(path, 16)), tmp_path / "between.h5"
    if through == "model":
        quantscope("import", path, "-o", source)
    elif through == "snapshot":
        quantscope("quantize", path, data, "--rounding", "nearest", "-o", source)
    else:
        source = path
    quantscope("quantize", source, data, "--rounding", "nearest", "--export", tmp_path / "q.onnx")

    result = onnx.load(tmp_path / "q.onnx")
    for field in ("metadata_props", "doc_string", "domain", "model_version"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("name", "doc_string", "metadata_props", "input"):
        assert getattr(result.graph, field) == getattr(graph, field)
    assert result.graph.output[0].doc_string == "Scores"
    assert [node.doc_string for node in result.graph.node if node.op_type == "Sin"] == ["A wave"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, np.uint32])
def test_narrow_integers_wrap_around(path, infer, run_onnx, write_samples, dtype):
    limits, kind = np.iinfo(dtype), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    g = Graph(opset=19)
    x, large = g.input("x", (4, 6), kind), dtype(limits.max - 3)
    moved = g.Split(
        g.Concat(g.Transpose(x, perm=[0, 2, 1]), axis=1), outputs=2, num_outputs=2, axis=1
    )
    wide = g.Sub(g.Cast(x, to=TensorProto.INT64), np.int64(300))
    results = [g.Sub(x, large), g.Div(g.Add(x, large), dtype(3)), g.Mul(*moved), g.Abs(x)]
    results += [g.Add(g.Cast(wide, to=kind), x), g.Sub(g.CastLike(wide, x), large), wide]
    results += [g.Add(g.ArgMax(wide, axis=1), 999)]
    g.save(path, *[g.Cast(result, to=TensorProto.FLOAT) for result in results])
    values = np.random.default_rng(0).integers(limits.min, limits.max, (3, 4, 6), dtype)
    expected = run_onnx(path, {"x": values}, optimise=False)
    for pair in zip(infer(path, write_samples({"x": values})), expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize("scales", [(0.6, 2), (2.5, 0.6), (0.6, 1), (1.5, 1)])
def test_nearest_resize_of_opset_10(path, agreement, scales, computed):
    g = Graph(opset=10)
    x, amounts = g.input("x", (3, 10, 7)), np.float32([1, 1, *scales])
    if computed:
        amounts = g.Add(amounts, g.Mul(g.Cast(g.Shape(x), to=TensorProto.FLOAT), 0.0))
    assert agreement(g.save(path, g.Resize(x, amounts, mode="nearest"))) > 140


@pytest.mark.parametrize("boolean", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(path, agreement, boolean):
    visible = np.tril(np.ones((5, 5), bool)) & (np.arange(5) >= 2)
    g = Graph(opset=23)
    x, mask = g.input("x", (2, 5, 8)), np.where(visible, 0, -np.inf).astype(np.float32)
    assert agreement(g.save(path, g.Attention(x, x, x, visible if boolean else mask))) > 100


def test_an_unknown_attribute_is_refused(path, quantscope):
    g = Graph()
    g.save(path, g.Softmax(g.input("x", (4,)), temperature=2.0))
    assert "'temperature' of Softmax" in quantscope("info", path, status=1).stderr
