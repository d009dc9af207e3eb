"""Calibration and evaluation samples for the workloads."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tokenizers import BertWordPieceTokenizer, Tokenizer

from common.paths import shared_file

Datasets = dict[str, np.ndarray]
Item = TypeVar("Item")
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


def spread(items: list[Item], count: int) -> list[Item]:
    return [items[i * len(items) // count] for i in range(count)]


def photographs(
    split: str, fit: Callable[[Image.Image], Image.Image], count: int | None = None
) -> Datasets:
    """ImageNet photographs; a file's name is its class."""
    paths = sorted(shared_file(f"data/imagenet/{split}").glob("*.jpg"))
    paths = spread(paths, count or len(paths))
    return {
        "image": channels_first([fit(Image.open(path)) for path in paths]),
        "labels": np.array([int(path.stem) for path in paths]),
    }


def letterbox(image: Image.Image, side: int = 416) -> Image.Image:
    """As YOLOX was trained: the whole picture in the top left corner of a grey square."""
    ratio = side / max(image.size)
    size = int(image.width * ratio), int(image.height * ratio)
    square = Image.new("RGB", (side, side), (114,) * 3)
    square.paste(image.resize(size, Image.Resampling.BILINEAR))
    return square


def scenes(split: str) -> Datasets:
    """COCO photographs in BGR order: 64 to calibrate on, and the others."""
    paths = sorted(shared_file("data/coco").glob("*.jpg"))
    paths = paths[:64] if split == "calib" else paths[64:]
    return {"images": channels_first([letterbox(Image.open(path)) for path in paths])[:, ::-1]}


def sentences(split: str) -> list[str]:
    """English from Debian's fortunes-min. The two splits share no sentence."""
    found: dict[str, None] = {}
    for name in ("fortunes", "literature", "riddles"):
        for entry in (FORTUNES / name).read_text().split("\n%\n"):
            text = " ".join(re.split(r"\n\s+-- ", entry)[0].split())
            if len(text.split()) >= 5 and text.isprintable():
                found[text] = None
    return list(found)[0 if split == "calib" else 1 :: 2]


def encode(texts: list[str], tokenizer: Tokenizer, length: int) -> Datasets:
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    encoded = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([item.ids for item in encoded], np.int64),
        "attention_mask": np.array([item.attention_mask for item in encoded], np.int64),
    }


def token_ids(split: str, vocabulary: str) -> Datasets:
    datasets = encode(sentences(split), Tokenizer.from_file(vocabulary), SEQUENCE_LENGTH)
    return datasets | {"token_type_ids": np.zeros_like(datasets["input_ids"])}


def sst2(split: str, count: int) -> list[list[str]]:
    """Sentences of film reviews, each with its label."""
    lines = shared_file(f"data/text/sst2-{split}.tsv").read_text().splitlines()
    return [line.split("\t") for line in spread(lines, count)]


def reviews(split: str, vocabulary: str) -> Datasets:
    texts, labels = zip(*sst2(split, 256), strict=True)
    datasets = encode(list(texts), BertWordPieceTokenizer(vocabulary), 64)
    return datasets | {"labels": np.array(labels, np.int64)}


def long_reviews(split: str, vocabulary: str) -> Datasets:
    """Calibration is on single sentences, and evaluation on 64 texts of seven."""
    if split == "calib":
        return reviews(split, vocabulary)
    parts = [text for text, _ in sst2(split, 64 * 7)]
    texts = [" . ".join(parts[start : start + 7]) for start in range(0, len(parts), 7)]
    return encode(texts, BertWordPieceTokenizer(vocabulary), 256)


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
