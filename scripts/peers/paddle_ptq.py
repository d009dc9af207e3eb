"""PaddlePaddle's post-training quantization to 8 bits, of a residual CNN read from ONNX.

Writes a QDQ model, and beside it a JSON file with the input threshold of each layer. The
imperative front end writes only the thresholds.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import paddle
import paddle2onnx
from paddle import quantization
from paddle.static.quantization import PostTrainingQuantization

from common.runtime import folded_model
from common.workloads import Batch
from peers.arguments import peer_parser

STATIC = ["abs_max", "avg", "hist", "KL", "mse", "emd", "ptf"]
IMPERATIVE = {
    "imperative-abs_max": quantization.AbsmaxQuantizer,
    "imperative-hist": quantization.HistQuantizer,
    "imperative-KL": quantization.KLQuantizer,
}


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def weighted_layer(node: onnx.NodeProto, weight: np.ndarray, bias: np.ndarray) -> paddle.nn.Layer:
    settings = attributes(node)
    layer: paddle.nn.Layer
    if node.op_type == "Gemm":
        weight = weight.T if settings.get("transB") else weight
        layer = paddle.nn.Linear(*weight.shape)
    else:
        groups = settings["group"]
        layer = paddle.nn.Conv2D(
            weight.shape[1] * groups,
            weight.shape[0],
            weight.shape[2:],
            stride=settings["strides"],
            padding=settings["pads"][:2],
            groups=groups,
        )
    layer.weight.set_value(weight.copy())
    layer.bias.set_value(bias.copy())
    return layer


def pad_channels(x: paddle.Tensor, pads: list[int]) -> paddle.Tensor:
    # Paddle's exporter converts only spatial padding, so the channels pose as depth.
    widths = [0, 0, 0, 0, pads[1], pads[5]]
    return paddle.nn.functional.pad(x.unsqueeze(1), widths, data_format="NCDHW").squeeze(1)


OPERATIONS = {
    "Add": paddle.add,
    "Flatten": lambda x: paddle.flatten(x, 1),
    "GlobalAveragePool": lambda x: paddle.nn.functional.adaptive_avg_pool2d(x, 1),
    "Pad": lambda x, pads, *_: pad_channels(x, pads),
    "Relu": paddle.nn.functional.relu,
    "Slice": lambda x, starts, ends, axes, steps: paddle.strided_slice(
        x,
        axes,
        starts,
        [min(end, x.shape[axis]) for end, axis in zip(ends, axes, strict=True)],
        steps,
    ),
}


class Network(paddle.nn.Layer):
    """A folded ONNX graph as Paddle layers. It covers the ops of ResNet-20."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        self.nodes = list(graph.node)
        self.input_name = graph.input[0].name
        arrays = {item.name: onnx.numpy_helper.to_array(item) for item in graph.initializer}
        self.constants = {name: array.tolist() for name, array in arrays.items() if array.ndim < 2}
        self.layers = paddle.nn.LayerDict()
        for node in self.nodes:
            if node.op_type in ("Conv", "Gemm"):
                self.layers[node.name] = weighted_layer(node, *(arrays[n] for n in node.input[1:]))

    @paddle.jit.not_to_static
    def interpret(self, x: paddle.Tensor) -> paddle.Tensor:
        values = self.constants | {self.input_name: x}
        for node in self.nodes:
            if node.name in self.layers:
                x = self.layers[node.name](values[node.input[0]])
            else:
                x = OPERATIONS[node.op_type](*(values[name] for name in node.input if name))
            values[node.output[0]] = x
        return x

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.interpret(x)


class Samples(paddle.io.Dataset):
    def __init__(self, batches: list[Batch]) -> None:
        super().__init__()
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Batch:
        return self.batches[index]


def quantize_imperative(network: Network, batches: list[Batch], method: str) -> dict[str, float]:
    config = quantization.PTQConfig(IMPERATIVE[method](), quantization.PerChannelAbsmaxQuantizer())
    quantization.ImperativePTQ(config).quantize(network, inplace=True)
    with paddle.no_grad():
        for batch in batches:
            network(paddle.to_tensor(batch[network.input_name]))
    thresholds = {}
    for name, layer in network.layers.items():
        observer = layer._quant_config.in_act_quantizer
        observer.cal_thresholds()
        thresholds[name] = float(observer.thresholds[0])
    return thresholds


def quantize_static(
    network: Network, batches: list[Batch], method: str, output: Path
) -> dict[str, float]:
    shape = [None, *batches[0][network.input_name].shape[1:]]
    owners = {layer.weight.name: name for name, layer in network.layers.items()}
    with tempfile.TemporaryDirectory() as folder:
        spec = paddle.static.InputSpec(shape, "float32", network.input_name)
        paddle.jit.save(network, f"{folder}/float", [spec])
        paddle.enable_static()
        program = paddle.static.load_inference_model(
            f"{folder}/float", paddle.static.Executor(paddle.CPUPlace())
        )[0]
        inputs = {
            owners[weight]: next(name for name in op.input_arg_names if name != weight)
            for op in program.global_block().ops
            for weight in op.input_arg_names
            if weight in owners
        }
        quantizer = PostTrainingQuantization(
            paddle.static.Executor(paddle.CPUPlace()),
            folder,
            model_filename="float.pdmodel",
            params_filename="float.pdiparams",
            data_loader=paddle.io.DataLoader(Samples(batches), batch_size=None),
            algo=method,
            onnx_format=True,
        )
        quantizer.quantize()
        quantizer.save_quantized_model(f"{folder}/int8")
        paddle2onnx.export(
            f"{folder}/int8/model.pdmodel", f"{folder}/int8/model.pdiparams", str(output), 13
        )
    found = quantizer._quantized_var_threshold or quantizer._quantized_threshold
    return {name: float(found[tensor]) for name, tensor in inputs.items()}


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--method", choices=[*STATIC, *IMPERATIVE], default="KL")
    parser.add_argument("--batch", type=int, default=32)
    args = parser.parse_args()

    network = Network(folded_model(args.workload.model).graph)
    network.eval()
    batches = list(replace(args.workload, batch=args.batch).batches(args.data))
    if args.method in IMPERATIVE:
        thresholds = quantize_imperative(network, batches, args.method)
    else:
        thresholds = quantize_static(network, batches, args.method, args.output)
    args.output.with_suffix(".json").write_text(json.dumps(thresholds, indent=1))


if __name__ == "__main__":
    main()
