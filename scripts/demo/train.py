"""Train the demo network on Fashion-MNIST; write it as ONNX, and its samples as HDF5."""

import argparse
import gzip
from collections import OrderedDict
from pathlib import Path

import h5py
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from common.onnx_export import export_classifier

DATASET = Path("/usr/share/datasets/fashion-mnist")
CALIBRATION_SAMPLES = 1024
TEST_SAMPLES = 1000
BATCH = 128
# Output channels and stride of each block.
BLOCKS = [(16, 1), (16, 1), (24, 2), (24, 1), (24, 1), (32, 2), (32, 1), (32, 1)]


class Block(nn.Module):
    """A depthwise-separable convolution, with a shortcut where the shape allows one."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = stride == 1 and inputs == outputs
        self.depthwise = nn.Conv2d(inputs, inputs, 5, stride, 2, groups=inputs, bias=False)
        self.depthwise_norm = nn.BatchNorm2d(inputs)
        self.pointwise = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.pointwise_norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.depthwise_norm(self.depthwise(x)).relu()
        y = self.pointwise_norm(self.pointwise(y))
        return (x + y if self.residual else y).relu()


def build_network() -> nn.Module:
    """The first batch norm absorbs the scale of the pixels, so they go in raw."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = BLOCKS[0][0]
    layers["stem"] = nn.Conv2d(1, channels, 5, 2, 2, bias=False)
    layers["stem_norm"] = nn.BatchNorm2d(channels)
    layers["stem_relu"] = nn.ReLU()
    for number, (outputs, stride) in enumerate(BLOCKS, 1):
        layers[f"block{number}"] = Block(channels, outputs, stride)
        channels = outputs
    layers["features"] = nn.Conv2d(channels, 64, 1, bias=False)
    layers["features_norm"] = nn.BatchNorm2d(64)
    layers["features_relu"] = nn.ReLU()
    layers["pool"] = nn.AdaptiveAvgPool2d(1)
    layers["flatten"] = nn.Flatten()
    layers["head"] = nn.Linear(64, 10)
    return nn.Sequential(layers)


def read_split(name: str) -> tuple[Tensor, Tensor]:
    """Images as uint8 NCHW, and labels. The offsets skip the IDX headers."""
    images = gzip.decompress((DATASET / f"{name}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATASET / f"{name}-labels-idx1-ubyte.gz").read_bytes())
    return (
        torch.tensor(np.frombuffer(images, np.uint8, offset=16)).reshape(-1, 1, 28, 28),
        torch.tensor(np.frombuffer(labels, np.uint8, offset=8)),
    )


def train(network: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> None:
    steps = len(images) // BATCH
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=epochs * steps)
    for epoch in range(epochs):
        total = 0.0
        for batch in torch.randperm(len(images))[: steps * BATCH].split(BATCH):
            logits = network(images[batch].float())
            loss = nn.functional.cross_entropy(logits, labels[batch].long(), label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps:.3f}", flush=True)


def name_layers(path: Path) -> None:
    """`/block1/expand/Conv` becomes `block1.expand`, and `/block1/Add` `block1.add`."""
    model = onnx.load(path)
    model.graph.name = "demo"
    for node in model.graph.node:
        scope, _, operation = node.name.strip("/").rpartition("/")
        functional = scope.startswith("block") and "/" not in scope
        node.name = f"{scope}.{operation.lower()}" if functional else scope.replace("/", ".")
    renamed = {node.output[0]: f"{node.name}.out" for node in model.graph.node[:-1]}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def write_samples(path: Path, images: Tensor, labels: Tensor) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=images.numpy(), chunks=(64, 1, 28, 28), compression=9)
        file.create_dataset("labels", data=labels.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the ONNX file to write")
    parser.add_argument("folder", type=Path, help="where the sample files go")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    images, labels = read_split("train")
    test_images, test_labels = read_split("t10k")
    network = build_network()
    for parameter in network.parameters():
        if parameter.dim() == 4:
            # Depthwise convolutions train several times faster with channels last.
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    train(network, images, labels, args.epochs)

    network.eval()
    with torch.no_grad():
        guesses = torch.cat([network(part.float()) for part in test_images.split(BATCH)]).argmax(1)
    print(f"top-1 on the test images: {(guesses == test_labels).float().mean():.2%}")
    export_classifier(network, (1, 28, 28), args.model)
    name_layers(args.model)
    write_samples(
        args.folder / "demo-samples.h5", images[:CALIBRATION_SAMPLES], labels[:CALIBRATION_SAMPLES]
    )
    write_samples(
        args.folder / "demo-test.h5", test_images[:TEST_SAMPLES], test_labels[:TEST_SAMPLES]
    )


if __name__ == "__main__":
    main()
