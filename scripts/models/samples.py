"""Calibration and evaluation samples for the workloads."""

import re
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer

from common.paths import shared_file

Datasets = dict[str, np.ndarray]
FORTUNES = Path("/usr/share/games/fortunes")
SEQUENCE_LENGTH = 32


def read_datasets(path: Path, step: int = 1) -> Datasets:
    with h5py.File(path) as file:
        return {name: dataset[::step] for name, dataset in file.items()}


def write_datasets(path: Path, datasets: Datasets) -> None:
    with h5py.File(path, "w") as file:
        file.update(datasets)


def cifar(split: str) -> Datasets:
    """1,024 calibration images spread evenly, or the 10,000 test images."""
    if split == "calib":
        return read_datasets(shared_file("data/cifar10-calib.h5"), step=4)
    return read_datasets(shared_file("data/cifar10-test.h5"))


def channels_first(images: list[Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(image.convert("RGB")).transpose(2, 0, 1) for image in images])


def centre_crop(image: Image.Image, side: int = 224) -> Image.Image:
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side))


def photographs(split: str, fit: Callable[[Image.Image], Image.Image]) -> Datasets:
    """ImageNet photographs; a file's name is its class."""
    paths = sorted(shared_file(f"data/imagenet/{split}").glob("*.jpg"))
    return {
        "image": channels_first([fit(Image.open(path)) for path in paths]),
        "labels": np.array([int(path.stem) for path in paths]),
    }


def sentences(split: str) -> list[str]:
    """English from Debian's fortunes-min. The two splits share no sentence."""
    found: dict[str, None] = {}
    for name in ("fortunes", "literature", "riddles"):
        for entry in (FORTUNES / name).read_text().split("\n%\n"):
            text = " ".join(re.split(r"\n\s+-- ", entry)[0].split())
            if len(text.split()) >= 5 and text.isprintable():
                found[text] = None
    return list(found)[0 if split == "calib" else 1 :: 2]


def token_ids(split: str, vocabulary: str) -> Datasets:
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_truncation(SEQUENCE_LENGTH)
    tokenizer.enable_padding(length=SEQUENCE_LENGTH)
    encoded = tokenizer.encode_batch(sentences(split))
    return {
        "input_ids": np.array([item.ids for item in encoded], np.int64),
        "attention_mask": np.array([item.attention_mask for item in encoded], np.int64),
        "token_type_ids": np.array([item.type_ids for item in encoded], np.int64),
    }


def text_lines(split: str) -> Datasets:
    """Rendered lines of text, 48 x 192; those labelled 1 are upside down."""
    random = np.random.default_rng(0 if split == "calib" else 1)
    images = []
    for index, text in enumerate(sentences(split)):
        paper, ink = (tuple(random.integers(low, low + 100, 3).tolist()) for low in (156, 0))
        image = Image.new("RGB", (192, 48), paper)
        font = ImageFont.load_default(int(random.integers(20, 40)))
        ImageDraw.Draw(image).text((4, 24), text, ink, font, anchor="lm")
        images.append(image.rotate(180 * (index % 2)))
    return {"x": channels_first(images), "labels": np.arange(len(images)) % 2}
