"""ONNX Runtime runs an export as it was simulated, and in integers where that was promised."""

import collections
import itertools
import json
from types import SimpleNamespace

import h5py
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from common import runtime
from graphs import SHARED_MODELS, Graph, random_samples, real_inputs, shared_samples

INTEGER_KERNELS = ["QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat"]

PLANS = [
    "",
    "--float-weights",
    "--granularity tensor",
    "--weights 4",
    "--weights 3 --activations 6",
    "--weights 4 --activations float",
    "--activations float",
    "--weights float",
    "--weights 16",
    "--activations 4",
    "--activations 12",
    "--activations 16",
    "--symmetric",
    "--no-symmetric",
    "--no-symmetric --granularity tensor",
    "--weights 4 --granularity block --block-size 16",
    "--weights 4 --granularity block --block-size 24 --no-symmetric --float-weights",
    "--weights 6 --granularity block --activations float",
    "--target tensorrt",
    "--target tensorrt --float-weights --activations 5",
    "--target tensorrt --weights 4 --granularity block",
]


@pytest.fixture
def export(quantscope, write_samples, tmp_path):
    """export(model, samples, options) quantizes, and checks the file's form."""
    numbers = itertools.count()

    def run(model, samples, options=""):
        stem = tmp_path / f"export{next(numbers)}"
        path, snapshot = stem.with_suffix(".onnx"), stem.with_suffix(".h5")
        data = write_samples(samples)
        files = "--validation", 0, "--export", path, "-o", snapshot, "--json", "-", "--threads", 1
        report = json.loads(quantscope("quantize", model, data, *options.split(), *files).stdout)
        onnx.checker.check_model(path, full_check=True)
        result = SimpleNamespace(
            path=path, snapshot=snapshot, data=data, report=report, model=onnx.load(path)
        )
        if report["target"] == "tensorrt":
            check_tensorrt_rules(result.model)
        return result

    return run


@pytest.fixture
def confirm(export, infer, sqnr):
    """confirm(model, samples, options) also has ONNX Runtime confirm the report."""

    def run(model, samples, options="", tolerance=0.3):
        result = export(model, samples, options)
        exact = infer(model, result.data)
        for_runtime = result.report["target"] == "onnxruntime"
        # TensorRT keeps biases in float, where this pass would round them.
        disabled = [] if for_runtime else ["WeightBiasQuantization"]
        for optimise in False, True:
            actual = sqnr(exact, run_samples(result.path, samples, optimise, disabled))
            # Past 60 dB it is the order of float sums that shows.
            reported = min(result.report["metrics"]["sqnr_db"], 60)
            assert min(actual, 60) == pytest.approx(reported, abs=tolerance), f"{optimise=}"
        if for_runtime:
            kernels = optimised_ops(result.path)
            promised = sum(layer["integer"] for layer in result.report["layers"])
            assert sum(kernels[op] for op in INTEGER_KERNELS) == promised, kernels
        return result

    return run


def run_samples(path, samples, optimise, disabled):
    options = runtime.open_session(path, optimise=optimise).get_session_options()
    session = ort.InferenceSession(path, options, disabled_optimizers=disabled)
    count = len(next(iter(samples.values())))
    batches = ({name: values[i : i + 1] for name, values in samples.items()} for i in range(count))
    return runtime.run_batches(session, batches)


def optimised_ops(path):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_suffix(".optimised.onnx"))
    ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    return collections.Counter(node.op_type for node in nodes)


def check_tensorrt_rules(model):
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}
    graph = onnx.shape_inference.infer_shapes(model).graph
    declared = [*graph.input, *graph.value_info, *graph.output]
    types = {value.name: value.type.tensor_type.elem_type for value in declared}
    for node in model.graph.node:
        edges = {types.get(name) for name in [*node.input, *node.output]}
        if TensorProto.UINT8 in edges:
            assert node.op_type == "Cast" and edges == {TensorProto.UINT8, TensorProto.FLOAT}
        if node.op_type in ("MatMul", "Gemm"):
            first, weight = (producers.get(name) for name in node.input[:2])
            if weight and "block_size" in {attribute.name for attribute in weight.attribute}:
                assert not first or first.op_type != "DequantizeLinear", "INT4 is weight-only"
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            continue
        scale, zero_point = (constants[name] for name in node.input[1:])
        assert (numpy_helper.to_array(scale) > 0).all()
        assert not numpy_helper.to_array(zero_point).astype(int).any()
        assert zero_point.data_type in (TensorProto.INT8, TensorProto.INT4)
        source = node.input[0]
        if node.op_type == "DequantizeLinear" and source not in constants:
            assert producers[source].op_type == "QuantizeLinear"
            source = producers[source].input[0]
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if scale.dims:
            length = constants[source].dims[attributes["axis"]]
            steps = scale.dims[attributes["axis"] if "block_size" in attributes else 0]
            assert length == steps * attributes.get("block_size", 1)


def convolutional(path):
    """Groups, a residual, a transposed convolution and a head, with every way of joining them."""
    g = Graph()
    same = {"pads": [1, 1, 1, 1]}
    x = g.Relu(g.Conv(g.input("x", [3, 12, 12]), g.normal(8, 3, 3, 3), g.normal(8), **same))
    y = g.Clip(g.Conv(x, 4 * g.normal(8, 1, 3, 3), g.normal(8), group=8, **same), 0.0, 6.0)
    x = g.Relu(g.Add(g.Conv(y, g.normal(8, 8, 1, 1)), x))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = g.Clip(g.Conv(x, g.normal(8, 8, 1, 1), g.normal(8)), 0.25, 1.0)
    x = g.HardSwish(g.Conv(g.Concat(x, y, axis=1), g.normal(8, 16, 3, 3), g.normal(8)))
    x = g.ConvTranspose(x, g.normal(8, 4, 2, 2, deviation=2), g.normal(8), strides=[2, 2], group=2)
    x = g.Gemm(
        g.Flatten(g.Relu(x)), g.normal(128, 512), g.normal(128, deviation=0.01), transB=1, alpha=0.5
    )
    return g.save(
        path, g.Gemm(g.Relu(x), g.normal(128, 128), g.normal(1, 128, deviation=0.01), beta=2.0)
    )


def transformer(path):
    g = Graph(opset=20)

    def dense(x, inputs=128, outputs=128):
        return g.Add(g.MatMul(x, g.normal(inputs, outputs)), g.normal(outputs))

    x = g.Gather(g.normal(10, 128, deviation=1), g.input("tokens", [12], TensorProto.INT32))
    x = g.Add(x, g.normal(12, 128, deviation=1))
    scores = g.MatMul(dense(x), g.Transpose(dense(x), perm=[0, 2, 1]))
    x = g.Add(x, g.MatMul(g.Softmax(g.Mul(scores, 0.09)), dense(x)))
    x = g.LayerNormalization(x, 1 + g.normal(128), g.normal(128))
    x = g.Add(x, dense(g.Gelu(dense(x, 128, 256)), 256))
    return g.save(path, dense(g.ReduceMean(x, [1], keepdims=0)))


@pytest.mark.parametrize("options", PLANS)
@pytest.mark.parametrize("make", [convolutional, transformer])
def test_every_kind_of_plan(make, options, tmp_path, confirm):
    model = make(tmp_path / "model.onnx")
    confirm(model, random_samples(model, 64), f"--rounding nearest {options}")


@pytest.mark.parametrize("options", ["", "--weights 4", "--target tensorrt"])
def test_demo(options, data_folder, confirm):
    with h5py.File(data_folder / "demo-samples.h5") as file:
        samples = {"image": file["image"][:256].astype(np.float32)}
    confirm(data_folder / "demo.h5", samples, options)


def test_resnet20_has_no_float_convolution(shared, confirm):
    model = shared("models/onnx/cifar10-resnet20.onnx")
    with h5py.File(shared("data/cifar10-calib.h5")) as file:
        images = (file["image"][:256] / 255 - 0.45) / 0.225
    result = confirm(model, {real_inputs(model)[0].name: images.astype(np.float32)})
    assert optimised_ops(result.path)["QLinearConv"] == 19


@pytest.mark.parametrize("name", SHARED_MODELS)
def test_shared_models(name, shared, confirm):
    model = shared(f"models/onnx/{name}.onnx")
    samples = shared_samples(model, 64 if name in ("mnist-cntk", "ppocr-angle") else 4)
    # A sum that falls on a tie rounds either way, and the layers after it then diverge. Over so few
    # samples that moves the SQNR by up to 1 dB.
    result = confirm(model, samples, "--rounding nearest", tolerance=1.5)
    assert ports(result.model.graph.input) == ports(real_inputs(model))
    assert ports(result.model.graph.output) == ports(onnx.load(model).graph.output)


def ports(declared):
    return [(port.name, port.type.tensor_type.elem_type) for port in declared]


@pytest.mark.parametrize(
    ("own", "options", "opset"),
    [
        (11, "--granularity tensor", 11),
        (11, "--granularity tensor --activations 6", 12),
        (11, "", 13),
        (17, "--weights 4", 17),
        (17, "--activations 16", 21),
        (17, "--weights 4 --granularity block", 21),
        *((own, "", own) for own in range(19, 28)),
        (28, "", 27),
    ],
)
def test_own_opset_unless_the_quantizers_need_more(own, options, opset, tmp_path, confirm):
    g = Graph(own)
    x = g.Relu(g.Conv(g.input("x", [3, 8, 8]), g.normal(8, 3, 3, 3), g.normal(8)))
    x = g.Flatten(g.MaxPool(g.Conv(x, g.normal(8, 8, 1, 1)), kernel_shape=[2, 2]))
    x = g.Gemm(x, g.normal(64, 200), g.normal(64), transB=1)
    model = g.save(tmp_path / "model.onnx", g.MatMul(x, g.normal(64, 64)))
    result = confirm(model, random_samples(model, 64), f"--rounding nearest {options}")
    assert [entry.version for entry in result.model.opset_import] == [opset]
    assert result.model.ir_version == helper.find_min_ir_version_for(result.model.opset_import)


def test_fused_ops_stay_whole(tmp_path, quantscope, export):
    model = transformer(tmp_path / "model.onnx")
    result = export(model, random_samples(model, 16))
    assert {"Gelu", "LayerNormalization"} <= {node.op_type for node in result.model.graph.node}
    assert ports(result.model.graph.input) == [("tokens", TensorProto.INT32)]
    model = convolutional(tmp_path / "model.onnx")
    result = export(model, random_samples(model, 16))
    quantscope("export", result.snapshot, "-o", tmp_path / "again.onnx")
    again = onnx.load(tmp_path / "again.onnx")
    assert again.opset_import[0].version == 17
    assert "HardSwish" in {node.op_type for node in again.graph.node}


@pytest.mark.parametrize(
    ("shape", "settings", "stored"),
    [
        ([10, 32], "weight_bits = 8", 320),
        ([10, 32], "weight_bits = 8, granularity = 'tensor', symmetric = false", 320),
        ([10, 2, 16], "weight_bits = 16, symmetric = false", 640),
        ([10, 32], "weight_bits = 4, granularity = 'block', block_size = 12", 160),
        ([10, 32], "weight_bits = 3, symmetric = false", 160),
        ([10, 33], "weight_bits = 4, granularity = 'block', block_size = 8", 330),
    ],
)
def test_only_the_gathered_rows_are_dequantized(
    shape, settings, stored, tmp_path, export, infer, run_onnx, sqnr
):
    g = Graph()
    table = g.constant(g.normal(*shape) + 0.1)
    ids = g.input("ids", [7], TensorProto.INT64)
    rows = g.Add(g.Gather(table, ids), g.Gather(table, g.Neg(ids)))
    model = g.save(tmp_path / "model.onnx", rows, g.MatMul(rows, g.normal(shape[-1], 4)))
    policy = tmp_path / "policy.lua"
    policy.write_text(f"return {{ {{ tensor = '{table}', {settings} }} }}")
    samples = random_samples(model, 16)
    result = export(model, samples, f"--policy {policy}")
    simulated = infer(result.snapshot, result.data)[0]
    assert 10 < sqnr(run_onnx(model, samples)[0], simulated) < 110
    for optimise in False, True:
        assert sqnr(simulated, run_onnx(result.path, samples, optimise)[0]) > 120
    graph = result.model.graph
    (codes,) = (t for t in graph.initializer if t.name.startswith(table) and t.name[-5:] == "codes")
    assert len(codes.raw_data) == stored
    assert {node.op_type for node in graph.node if codes.name in node.input} == {"Gather"}


def test_tensorrt_gets_bytes_only_from_and_to_floats(tmp_path, export, run_onnx):
    g = Graph()
    image = g.input("image", [4, 8], TensorProto.UINT8)
    doubled = g.Transpose(g.Add(image, image), perm=[0, 2, 1])
    x = g.MatMul(g.Cast(image, to=TensorProto.FLOAT), g.normal(8, 8))
    path = g.save(tmp_path / "model.onnx", x, doubled)
    model = onnx.load(path)
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(model, path)
    samples = {"image": g.random.integers(0, 256, [16, 4, 8], np.uint8)}
    result = export(path, samples, "--target tensorrt")
    assert (run_onnx(result.path, samples)[1] == run_onnx(path, samples)[1]).all()


def test_odd_widths_are_clipped_on_unseen_values(
    tmp_path, export, infer, run_onnx, write_samples, sqnr
):
    model = convolutional(tmp_path / "model.onnx")
    samples = random_samples(model, 32)
    loud = {"x": 10 * samples["x"]}
    for options in "--activations 5", "--activations 10", "--activations 6 --target tensorrt":
        result = export(model, samples, f"--rounding nearest {options}")
        simulated = infer(result.snapshot, write_samples(loud))
        assert sqnr(simulated, run_onnx(result.path, loud, optimise=False)) > 35


def test_fp8_runs_as_simulated(tmp_path, quantscope, infer, run_onnx, write_samples, sqnr):
    model = convolutional(tmp_path / "model.onnx")
    samples = random_samples(model, 16)
    data, path, snapshot = write_samples(samples), tmp_path / "fp8.onnx", tmp_path / "fp8.h5"
    formats = "--weight-format", "fp8", "--activation-format", "fp8"
    refusal = quantscope("quantize", model, data, *formats, status=1)
    assert "onnxruntime does not take the format fp8" in refusal.stderr
    files = "--export", path, "-o", snapshot
    quantscope("quantize", model, data, *formats, "--target", "tensorrt", *files)
    onnx.checker.check_model(path, full_check=True)
    types = {tensor.data_type for tensor in onnx.load(path).graph.initializer}
    assert TensorProto.FLOAT8E4M3FN in types and TensorProto.INT8 not in types
    assert sqnr(infer(snapshot, data), run_onnx(path, samples, optimise=False)) > 50


def test_tensors_with_settings_of_their_own(tmp_path, confirm):
    g = Graph()
    rows = g.Gather(g.normal(10, 32), g.input("ids", [7], TensorProto.INT64))
    gate = g.Sigmoid(g.MatMul(rows, g.normal(32, 16)))
    model = g.save(tmp_path / "model.onnx", g.MatMul(g.Tanh(gate), g.normal(16, 4)))
    policy = tmp_path / "policy.lua"
    policy.write_text(
        'return { { tensor = "constant0", weight_bits = 4 },'
        ' { tensor = "sigmoid*", activation_bits = 5 } }'
    )
    plain = confirm(model, random_samples(model, 64))
    result = confirm(model, random_samples(model, 64), f"--policy {policy}")
    assert result.report["metrics"]["sqnr_db"] < plain.report["metrics"]["sqnr_db"] - 6
    floats = [t for t in result.model.graph.initializer if t.data_type == TensorProto.FLOAT]
    assert [10, 32] not in [list(tensor.dims) for tensor in floats]


def test_a_layer_too_wide_for_a_hessian_says_so(tmp_path, quantscope, write_samples):
    g = Graph()
    model = g.save(tmp_path / "model.onnx", g.MatMul(g.input("x", [12289]), g.normal(12289, 2)))
    result = quantscope("quantize", model, write_samples(random_samples(model, 8)))
    assert "has 12289 inputs" in result.stderr and "rounded to nearest" in result.stderr


def test_skipped_layer_keeps_its_float_weights(tmp_path, confirm):
    model = convolutional(tmp_path / "model.onnx")
    policy = tmp_path / "policy.lua"
    policy.write_text("return function(layer) return { skip = layer.index % 2 == 0 } end")
    confirm(model, random_samples(model, 64), f"--policy {policy}")


def test_each_layer_is_within_one_step_of_the_runtime(
    tmp_path, export, infer, run_onnx, write_samples
):
    """Rounding differences grow from layer to layer, so each is given the runtime's own input."""
    g = Graph()
    x = g.input("x", [8, 6, 6])
    for _ in range(29):
        y = g.Conv(x, g.normal(8, 8, 3, 3, deviation=0.05), g.normal(8), pads=[1, 1, 1, 1])
        x = g.Add(x, g.Clip(y, 0.0, 6.0))
    model = g.save(tmp_path / "model.onnx", x)
    samples = random_samples(model, 16)
    result = export(model, samples)
    assert optimised_ops(result.path)["QLinearConv"] == 29

    # The codes that go into and come out of each convolution become outputs.
    graph = result.model.graph
    producers = {node.output[0]: node for node in graph.node}
    readers = {node.input[0]: node for node in graph.node}
    layers = [node for node in graph.node if node.op_type == "Conv"]
    for layer in layers:
        for codes in producers[layer.input[0]].input[0], readers[layer.output[0]].output[0]:
            graph.output.append(helper.make_tensor_value_info(codes, TensorProto.UINT8, None))
    onnx.save(result.model, result.path)
    assert optimised_ops(result.path)["QLinearConv"] == 29
    codes = run_onnx(result.path, samples)[1:]

    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}

    def dequantized(name, codes=None):
        stored, scale, zero_point = (constants.get(part) for part in producers[name].input)
        codes = stored if codes is None else codes
        shape = [-1] + [1] * (codes.ndim - 1)
        return (codes.astype(np.float32) - zero_point.reshape(shape)) * scale.reshape(shape)

    for layer, given, got in zip(layers, codes[::2], codes[1::2], strict=True):
        one = Graph()
        parameters = (dequantized(name).astype(np.float32) for name in layer.input[1:])
        y = one.Conv(one.input("x", [8, 6, 6]), *parameters, pads=[1, 1, 1, 1])
        data = write_samples({"x": dequantized(layer.input[0], given)})
        (ours,) = infer(one.save(tmp_path / "layer.onnx", one.Clip(y, 0.0, 6.0)), data)
        scale, zero_point = (constants[name] for name in readers[layer.output[0]].input[1:])
        assert np.abs(np.clip(np.rint(ours / scale) + zero_point, 0, 255) - got).max() <= 1
