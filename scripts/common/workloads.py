"""Models with their samples, as scripts/fetch-models leaves them in the cache.

quantscope and every peer read the same files whole, so all see the same samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from common.paths import CACHE

Batch = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    """Datasets are named after the model's inputs. The model sees (x * scale - mean) / std."""

    name: str
    batch: int = 32
    scale: float = 1.0
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def model(self) -> Path:
        return CACHE / "models" / f"{self.name}.onnx"

    @property
    def calibration(self) -> Path:
        return self.model.with_name(f"{self.name}-calib.h5")

    @property
    def evaluation(self) -> Path:
        return self.model.with_name(f"{self.name}-eval.h5")

    @property
    def options(self) -> list[str]:
        """The preprocessing, as quantscope's options."""
        if not self.mean:
            return []
        mean, std = (",".join(map(str, values)) for values in (self.mean, self.std))
        return ["--scale", repr(self.scale), "--mean", mean, "--std", std]

    def preprocess(self, values: np.ndarray) -> np.ndarray:
        """uint8 datasets are images; the others are already what the model takes."""
        if values.dtype != np.uint8:
            return values
        pixels = values.astype(np.float32)
        if not self.mean:
            return pixels
        mean, std = (np.array(v, np.float32).reshape(-1, 1, 1) for v in (self.mean, self.std))
        return (pixels * np.float32(self.scale) - mean) / std

    def batches(self, data: Path) -> Iterator[Batch]:
        with h5py.File(data) as file:
            inputs = {name: dataset for name, dataset in file.items() if name != "labels"}
            for start in range(0, len(next(iter(inputs.values()))), self.batch):
                yield {
                    name: self.preprocess(dataset[start : start + self.batch])
                    for name, dataset in inputs.items()
                }


def imagenet_style(name: str, batch: int) -> Workload:
    return Workload(name, batch, 1 / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


WORKLOADS = {
    workload.name: workload
    for workload in (
        imagenet_style("resnet20", 32),
        imagenet_style("resnet18", 32),
        imagenet_style("resnet50", 8),
        imagenet_style("mobilenetv2", 8),
        Workload("tiny-resnet8"),
        Workload("ultraface", 1, 1.0, (127.0,) * 3, (128.0,) * 3),
        Workload("ppocr-angle", 8, 1 / 255, (0.5,) * 3, (0.5,) * 3),
        Workload("minilm", 8),
        Workload("distilbert", 8),
        Workload("distilbert-long", 8),
        Workload("vit-tiny", 8, 1 / 255, (0.5,) * 3, (0.5,) * 3),
        imagenet_style("mobilenetv3-small", 8),
        imagenet_style("efficientnet-b0", 8),
        Workload("yolox-nano", 1),
        Workload("whisper-encoder", 1),
    )
}
