"""Cuts ONNX Runtime's QDQ model down to the quantizers that our export has."""

import onnx

LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# ONNX Runtime's name for the float value of a quantized model output.
THEIR_SUFFIX = "_QuantizeLinear_Input"


def quantized_tensors(
    exported: onnx.ModelProto, source: onnx.ModelProto, folded: onnx.ModelProto
) -> dict[str, bool]:
    """The activations that our export quantizes, and whether every reader sees that.

    They are named as in `folded`, which is ONNX Runtime's simplification of `source`.
    """
    producers = {node.output[0]: node for node in exported.graph.node}
    following = {name: node.output[0] for node in source.graph.node for name in node.input}
    known = {name for node in folded.graph.node for name in (*node.input, *node.output)}
    layer_inputs = {
        name for node in folded.graph.node if node.op_type in LAYERS for name in node.input
    }
    found: dict[str, bool] = {}
    for node in exported.graph.node:
        if node.op_type != "DequantizeLinear" or node.input[0] not in producers:
            continue
        # A value that only layers read has a name of its own beside the float one.
        name = node.output[0].removesuffix(".quantized")
        for_all = name == node.output[0]
        if name.endswith(".smoothed"):
            multiplication = producers[producers[node.input[0]].input[0]]
            name, for_all = multiplication.input[0], False
        # A node that has absorbed those after it keeps its own output's name in our export.
        while name not in (known if for_all else layer_inputs) and name in following:
            name = following[name]
        found[name] = found.get(name, False) or for_all
    return found


def restrict(
    model: onnx.ModelProto, original: onnx.ModelProto, wanted: dict[str, bool]
) -> set[str]:
    """Bypass the other activations' quantizers, and those of constants outside layers.

    `original` is the float model that `model` was made from. Gives the tensors still quantized.
    """
    nodes = model.graph.node
    constants = {tensor.name: tensor for tensor in original.graph.initializer}
    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    floats = {
        node.output[0]: sources.get(node.input[0], node.input[0].removesuffix("_quantized"))
        for node in nodes
        if node.op_type == "DequantizeLinear"
    }
    for value in model.graph.output:
        if value.name in floats and value.name not in wanted:
            node = next(node for node in nodes if value.name in node.output)
            node.CopyFrom(onnx.helper.make_node("Identity", [floats.pop(value.name)], [value.name]))

    activations = set(sources.values())
    kept = {value.name for value in model.graph.output if value.name in floats}
    restored = set()
    for node in nodes:
        for index, name in enumerate(node.input):
            if name not in floats:
                continue
            tensor = floats[name].removesuffix(THEIR_SUFFIX)
            if floats[name] not in activations:
                if node.op_type not in LAYERS:
                    node.input[index] = tensor
                    restored.add(tensor)
            elif tensor in wanted and (wanted[tensor] or node.op_type in LAYERS):
                kept.add(tensor)
            else:
                node.input[index] = floats[name]
    present = {tensor.name for tensor in model.graph.initializer}
    model.graph.initializer.extend(constants[name] for name in sorted(restored - present))
    return kept
