"""Export a pretrained timm classifier: export_timm NAME OUT.onnx."""

import sys
from pathlib import Path

import timm

from common.onnx_export import export_classifier

if __name__ == "__main__":
    network = timm.create_model(sys.argv[1], pretrained=True)
    export_classifier(network, (3, 224, 224), Path(sys.argv[2]))
