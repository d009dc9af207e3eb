"""ONNX Runtime's static quantizer: QDQ, uint8 activations and int8 weights per channel."""

import onnxruntime as ort
from onnxruntime import quantization

from common.runtime import folded_model
from common.workloads import Batch
from peers.arguments import peer_parser

CALIBRATORS = {
    "minmax": quantization.CalibrationMethod.MinMax,
    "percentile": quantization.CalibrationMethod.Percentile,
    "entropy": quantization.CalibrationMethod.Entropy,
}


class OneThread(ort.SessionOptions):
    """The calibrators make their own sessions and take no thread count."""

    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = 1


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--calibrator", choices=CALIBRATORS, default="minmax")
    parser.add_argument(
        "--every-tensor",
        action="store_true",
        help="also where it would not, and with ReLUs kept, so that quantizers can be taken out",
    )
    args = parser.parse_args()

    batches = args.workload.batches(args.data)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Batch | None:
            return next(batches, None)

    ort.SessionOptions = OneThread
    model = folded_model(args.workload.model)
    quantization.quantize_static(
        model,
        args.output,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        calibrate_method=CALIBRATORS[args.calibrator],
        extra_options={
            "ForceQuantizeNoInputCheck": args.every_tensor,
            "QDQKeepRemovableActivations": args.every_tensor,
        },
    )


if __name__ == "__main__":
    main()
