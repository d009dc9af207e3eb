"""Export of PyTorch image classifiers to ONNX."""

from pathlib import Path

import torch


def export_classifier(network: torch.nn.Module, shape: tuple[int, ...], path: Path) -> None:
    """Write `image` -> `logits` with a dynamic batch and batch norms unfolded.

    `shape` is that of one sample.
    """
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, *shape),),
        str(path),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )
