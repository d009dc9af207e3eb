"""Export of PyTorch models to ONNX."""

from pathlib import Path

import torch


def export(
    network: torch.nn.Module,
    inputs: dict[str, torch.Tensor],
    output: str,
    path: Path,
    dynamic: tuple[str, ...] = ("batch",),
    fold: bool = True,
) -> None:
    """`dynamic` names the leading axes that every input leaves open."""
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=[output],
        dynamic_axes={name: dict(enumerate(dynamic)) for name in inputs} | {output: {0: "batch"}},
        opset_version=17,
        do_constant_folding=fold,
        dynamo=False,
    )


def export_classifier(network: torch.nn.Module, shape: tuple[int, ...], path: Path) -> None:
    """Write `image` -> `logits` with a dynamic batch and batch norms unfolded.

    `shape` is that of one sample.
    """
    export(network, {"image": torch.zeros(1, *shape)}, "logits", path, fold=False)
