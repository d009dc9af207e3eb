"""Times PyTorch's fake-quant training of ResNet-20, on one thread.

The network is the one that quantscope trains: batch norm is folded away, and 4-bit quantizers sit
on the weights, the input, each convolution's result and each sum. The weights are random, which
changes no timing. The output is JSON: the time of one step, in the faster of the two layouts.
"""

import json
import time

import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional

from peers.arguments import peer_parser

WARM_STEPS = 3
STEPS = 20


def activation_quantizer() -> nn.Module:
    return quantization.FusedMovingAvgObsFakeQuantize(quant_min=0, quant_max=15)


def weight_quantizer() -> nn.Module:
    return quantization.FusedMovingAvgObsFakeQuantize(
        quantization.MovingAveragePerChannelMinMaxObserver,
        quant_min=-8,
        quant_max=7,
        dtype=torch.qint8,
        qscheme=torch.per_channel_symmetric,
    )


class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, stride: int, relu: bool) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=1)
        self.round_weight = weight_quantizer()
        self.finish = nn.Sequential(
            nn.ReLU(True) if relu else nn.Identity(), activation_quantizer()
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.round_weight(self.weight)
        return self.finish(functional.conv2d(x, weight, self.bias, self.stride, self.padding))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.extra = (outputs - inputs) // 2
        self.first = Convolution(inputs, outputs, outputs // inputs, relu=True)
        self.second = Convolution(outputs, outputs, 1, relu=False)
        self.round_sum = activation_quantizer()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.second(self.first(x))
        if self.extra:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.extra, self.extra))
        return self.round_sum(functional.relu(x + y, inplace=True))


def resnet20() -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        activation_quantizer(),
        Convolution(3, 16, 1, relu=True),
        *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def time_step(images: torch.Tensor, layout: torch.memory_format) -> dict[str, float]:
    model = resnet20().to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    images = images.contiguous(memory_format=layout)
    labels = torch.arange(len(images)) % 10
    for step in range(WARM_STEPS + STEPS):
        if step == WARM_STEPS:
            start, cpu_start = time.perf_counter(), time.process_time()
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return {
        "seconds": (time.perf_counter() - start) / STEPS,
        "cpu_seconds": (time.process_time() - cpu_start) / STEPS,
    }


def main() -> None:
    args = peer_parser(__doc__).parse_args()
    torch.set_num_threads(1)
    (images,) = next(args.workload.batches(args.data)).values()
    layouts = (torch.contiguous_format, torch.channels_last)
    times = [time_step(torch.from_numpy(images), layout) for layout in layouts]
    args.output.write_text(json.dumps(min(times, key=lambda each: each["cpu_seconds"])))


if __name__ == "__main__":
    main()
