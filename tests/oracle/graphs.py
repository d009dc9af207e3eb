"""Small ONNX models and random samples for them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SHARED_MODELS = [
    "basic-pitch",
    "cifar10-resnet20",
    "mnist-cntk",
    "ppocr-angle",
    "ppocr-detect",
    "squeezenet-fp16",
    "super-resolution",
    "ultraface",
]


class Graph:
    """graph.Conv(x, weights, pads=[...]) adds a node; arrays among its inputs become constants."""

    def __init__(self, opset=17):
        self.opset = opset
        self.nodes, self.constants, self.inputs = [], [], []
        self.random = np.random.default_rng(0)

    def input(self, name, shape, element_type=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element_type, ["n", *shape]))
        return name

    def normal(self, *shape, deviation=None):
        deviation = deviation or np.prod(shape[1:] or shape) ** -0.5
        return (deviation * self.random.standard_normal(shape)).astype(np.float32)

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{op.lower()}{len(self.nodes)}_{i}" for i in range(outputs)]
            inputs = [self.constant(value) for value in inputs]
            self.nodes.append(helper.make_node(op, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def save(self, path, *outputs, element_type=onnx.TensorProto.FLOAT, functions=()):
        """The outputs are declared without a shape, as some exporters leave them."""
        ports = [helper.make_tensor_value_info(name, element_type, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid("local", 1)] if functions else []
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)
        onnx.save(model, path)
        return path


def real_inputs(model):
    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    return [port for port in graph.input if port.name not in constants]


def random_samples(model, count, open_size=64):
    """Normal floats, and integers from 0 to 9."""
    random = np.random.default_rng(1)
    samples = {}
    for port in real_inputs(model):
        declared = port.type.tensor_type
        sizes = [dim.dim_value if dim.dim_value > 0 else open_size for dim in declared.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
        shape = [count, *sizes[1:]]
        values = random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 10, shape)
        samples[port.name] = values.astype(dtype)
    return samples


def shared_samples(model, count):
    """As random_samples, but a text detector gets strokes: on noise its output is all but zero."""
    samples = random_samples(model, count)
    if model.stem == "ppocr-detect":
        strokes = np.sign(samples["x"][:, :1, :12:4, :48:2]).repeat(4, 2).repeat(2, 3)
        samples["x"][:] = 1
        samples["x"][:, :, 24:36, 8:56] = strokes
    return samples
