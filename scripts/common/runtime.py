"""ONNX Runtime as the judge of every quantizer's output."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np
import onnx
import onnxruntime as ort

Outputs = Sequence[np.ndarray]
PER_CHANNEL_OPSET = 13


def open_session(model: Path, threads: int = 1, optimise: bool = True) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def modernised(model: onnx.ModelProto) -> onnx.ModelProto:
    """Old files list their weights as inputs, and have no per-channel quantization."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    if any(not opset.domain and opset.version < PER_CHANNEL_OPSET for opset in model.opset_import):
        model.ir_version = max(model.ir_version, 7)
        return onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    return model


def folded_model(source: Path) -> onnx.ModelProto:
    """The model with constants and batch norms folded, which the peers expect done for them."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.NamedTemporaryFile(suffix=".onnx") as scratch:
        options.optimized_model_filepath = scratch.name
        # That fusion would put Reshapes around a transformer's layers.
        ort.InferenceSession(
            modernised(onnx.load(source)).SerializeToString(),
            options,
            disabled_optimizers=["MatMulAddFusion"],
        )
        model = onnx.load(scratch.name)
    standard = [opset for opset in model.opset_import if not opset.domain]
    model.ClearField("opset_import")
    model.opset_import.extend(standard)
    return model


def run_batches(session: ort.InferenceSession, batches: Iterable[dict[str, np.ndarray]]) -> Outputs:
    """One array for each output of the model, with the batches joined."""
    results = [session.run(None, batch) for batch in batches]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def read_outputs(path: Path) -> Outputs:
    """What `quantscope infer` wrote, in the order of the model's outputs."""
    with h5py.File(path) as file:
        return [dataset[()] for dataset in file.values()]


def sqnr_db(expected: Outputs, actual: Outputs) -> float:
    """10 log10(sum y^2 / sum (y - y')^2) over all outputs; infinite when they are equal."""
    signal = noise = 0.0
    for wanted, got in zip(expected, actual, strict=True):
        if wanted.shape != got.shape:
            raise ValueError(f"expected an output of shape {wanted.shape}, got {got.shape}")
        exact = wanted.astype(np.float64)
        signal += np.square(exact).sum()
        noise += np.square(exact - got).sum()
    return float("inf") if noise == 0 else float(10 * np.log10(signal / noise))
