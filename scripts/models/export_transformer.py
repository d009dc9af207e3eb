"""Export a text classifier, or Whisper's encoder: export_transformer NAME OUT.onnx."""

import sys
from pathlib import Path

import torch
import transformers

from common.onnx_export import export


class FirstOutput(torch.nn.Module):
    """Takes the named inputs by position and returns one tensor, as the exporter needs."""

    def __init__(self, network: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.network(**dict(zip(self.names, inputs, strict=True)))[0]


def export_text_classifier(name: str, path: Path) -> None:
    network = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    # The example is padded, so that the trace cannot leave the mask out.
    mask = torch.ones(2, 8, dtype=torch.int64).tril(4)
    inputs = {"input_ids": mask * 100, "attention_mask": mask}
    export(FirstOutput(network, list(inputs)), inputs, "logits", path, ("batch", "length"))


def export_speech_encoder(name: str, path: Path) -> None:
    network = transformers.WhisperModel.from_pretrained(name).encoder
    inputs = {"input_features": torch.zeros(1, network.config.num_mel_bins, 3000)}
    export(FirstOutput(network, list(inputs)), inputs, "last_hidden_state", path)


if __name__ == "__main__":
    is_speech = transformers.AutoConfig.from_pretrained(sys.argv[1]).model_type == "whisper"
    (export_speech_encoder if is_speech else export_text_classifier)(sys.argv[1], Path(sys.argv[2]))
