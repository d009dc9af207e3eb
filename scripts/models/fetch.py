"""Put workloads into the cache: NAME.onnx, NAME-calib.h5 and NAME-eval.h5."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from common.paths import ROOT, shared_file
from common.workloads import WORKLOADS
from models import samples

MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WHISPER = "openai/whisper-tiny"


@dataclass(frozen=True)
class Recipe:
    write_model: Callable[[Path], object]
    make_samples: Callable[[str], samples.Datasets]


def copy_shared(name: str) -> Callable[[Path], object]:
    return lambda path: shutil.copyfile(shared_file(f"models/{name}"), path)


def convert(venv: str, module: str, source: object, path: Path, *more: str) -> None:
    command = [ROOT / "scripts/python", venv, "-m", module, source, path, *more]
    subprocess.run(list(map(str, command)), check=True)


def transformer(name: str) -> Callable[[Path], object]:
    return lambda path: convert("torch", "models.export_transformer", name, path)


def same_model_as(name: str) -> Callable[[Path], object]:
    def link(path: Path) -> None:
        fetch(name)
        path.unlink(missing_ok=True)
        path.hardlink_to(WORKLOADS[name].model)

    return link


def timm_classifier(name: str, count: int | None = None) -> Recipe:
    return Recipe(
        lambda path: convert("torch", "models.export_timm", name, path),
        lambda split: samples.photographs(split, samples.centre_crop, count),
    )


def cifar_for_keras(split: str) -> samples.Datasets:
    datasets = samples.cifar(split)
    datasets["image"] = datasets["image"].transpose(0, 2, 3, 1)
    return datasets


def face_detector_input(split: str) -> samples.Datasets:
    images = samples.photographs(split, lambda image: image.resize((320, 240)))["image"]
    return {"input": np.ascontiguousarray(images[::5])}


def utterances(split: str) -> samples.Datasets:
    texts = samples.spread(samples.sentences(split), 12 if split == "calib" else 6)
    with tempfile.NamedTemporaryFile(suffix=".npy") as scratch:
        convert("torch", "models.speech", WHISPER, Path(scratch.name), *texts)
        return {"input_features": np.load(scratch.name)}


RECIPES = {
    "resnet20": Recipe(copy_shared("onnx/cifar10-resnet20.onnx"), samples.cifar),
    "resnet18": timm_classifier("resnet18.a1_in1k"),
    "resnet50": timm_classifier("resnet50.a1_in1k"),
    "mobilenetv2": timm_classifier("mobilenetv2_100.ra_in1k"),
    "tiny-resnet8": Recipe(
        lambda path: convert(
            "keras", "models.export_keras", shared_file("models/keras/tiny-resnet8.h5"), path
        ),
        cifar_for_keras,
    ),
    "ultraface": Recipe(copy_shared("onnx/ultraface.onnx"), face_detector_input),
    "ppocr-angle": Recipe(copy_shared("onnx/ppocr-angle.onnx"), samples.text_lines),
    "minilm": Recipe(
        lambda path: shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path),
        lambda split: samples.token_ids(split, hf_hub_download(MINILM, "tokenizer.json")),
    ),
    "distilbert": Recipe(
        transformer(DISTILBERT),
        lambda split: samples.reviews(split, hf_hub_download(DISTILBERT, "vocab.txt")),
    ),
    "distilbert-long": Recipe(
        same_model_as("distilbert"),
        lambda split: samples.long_reviews(split, hf_hub_download(DISTILBERT, "vocab.txt")),
    ),
    "vit-tiny": timm_classifier("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 256),
    "mobilenetv3-small": timm_classifier("mobilenetv3_small_100.lamb_in1k", 256),
    "efficientnet-b0": timm_classifier("efficientnet_b0.ra_in1k", 256),
    "yolox-nano": Recipe(copy_shared("onnx/yolox-nano.onnx"), samples.scenes),
    "whisper-encoder": Recipe(transformer(WHISPER), utterances),
}


def make_missing(path: Path, write: Callable[[Path], object]) -> None:
    """An interrupted run leaves nothing that a later one would take for finished."""
    if path.exists():
        return
    print(f"making {path}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_stem(f"{path.stem}-unfinished")
    write(unfinished)
    unfinished.rename(path)


def fetch(name: str) -> None:
    workload, recipe = WORKLOADS[name], RECIPES[name]
    make_missing(workload.model, recipe.write_model)
    make_missing(
        workload.calibration,
        lambda path: samples.write_datasets(path, recipe.make_samples("calib")),
    )
    make_missing(
        workload.evaluation, lambda path: samples.write_datasets(path, recipe.make_samples("eval"))
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/fetch-models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(RECIPES)}")
    names = parser.parse_args().names or list(RECIPES)
    if unknown := set(names) - set(RECIPES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    for name in names:
        fetch(name)
        print(WORKLOADS[name].model, *WORKLOADS[name].options)


if __name__ == "__main__":
    main()
