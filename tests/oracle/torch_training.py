"""Trains test_train.py's network in PyTorch, as docs/training.md describes the method.

Usage: torch_training.py START.npz RESULT.npz
"""

import json
import math
import sys

import numpy as np
import torch
from torch.nn import functional

LAYERS = ("stem", "branch", "head")
GRIDS = ("x", "first", "branch", "flat")


def straight_round(x):
    return x + (x.round() - x).detach()


def network(x, weights, biases, quantize):
    """Gives the scores and each layer's input."""
    x = quantize("x", x)
    first = quantize("first", functional.conv2d(x, weights[0], biases[0], 2, 1).clamp(0.01))
    branch = quantize("branch", functional.conv2d(first, weights[1], biases[1], 1, 1))
    flat = quantize("flat", (first + branch).relu().mean((2, 3)))
    return functional.linear(flat, weights[2], biases[2]), (x, first, flat)


class Student:
    def __init__(self, start):
        self.options = json.loads(str(start["options"]))
        self.grids = json.loads(str(start["grids"]))
        self.x, self.labels = torch.tensor(start["x"]), torch.tensor(start["labels"])
        self.weights = [torch.tensor(start[f"{name}.w"]) for name in LAYERS]
        biases = [torch.tensor(start[f"{name}.b"]) for name in LAYERS]
        self.exact, self.inputs = network(self.x, self.weights, biases, lambda _, x: x)
        sizes = [n for w in self.weights for n in (w.numel(), len(w), len(w))] + [1] * len(GRIDS)
        self.parts = [p.clone() for p in torch.tensor(start["parameters"]).split(sizes)]
        self.peaks = {name: [] for name in GRIDS}
        self.seen = {}

    def moved(self, moves, error):
        """The parameters after moves that are given in their units."""
        parts = []
        for i, weight in enumerate(self.weights):
            levels, centres, steps = self.parts[3 * i : 3 * i + 3]
            size = weight.flatten(1).square().mean(1).sqrt() * error
            reach = math.sqrt(weight[0].numel()) * self.inputs[i].square().mean().sqrt()
            shift = moves[3 * i].view(len(weight), -1) * (size / steps)[:, None]
            parts.append(levels + shift.flatten())
            parts.append(centres + moves[3 * i + 1] * size * reach / 8)
            parts.append(steps * (moves[3 * i + 2] * error / 8).exp())
        grids = zip(self.parts[len(parts) :], moves[len(parts) :], strict=True)
        return parts + [step * (move * error / 2).exp() for step, move in grids]

    def grid(self, name, learned):
        """The step and zero point."""
        peaks = torch.tensor(self.peaks[name])
        if not len(peaks):
            return learned, self.grids[name]["zero_point"]
        if self.options["ranges"] == "window":
            below, above = peaks[-self.options["window"] :].amax(0)
        else:
            decay = 0.9 ** torch.arange(len(peaks)).flip(0)
            below, above = decay @ peaks / decay.sum()
        step = ((below + above) / 15).view(1)
        return step, round((below / step).item())

    def loss(self, parts):
        steps = zip(GRIDS, parts[-len(GRIDS) :], strict=True)
        grids = {name: self.grid(name, step) for name, step in steps}
        weights, biases = [], []
        for i, (like, source) in enumerate(zip(self.weights, ("x", "first", "flat"), strict=True)):
            levels, centres, steps = parts[3 * i : 3 * i + 3]
            rows = straight_round(levels).view(len(like), -1, like.shape[1]) * steps[:, None, None]
            means = self.inputs[i].transpose(0, 1).flatten(1).mean(1)
            unit = (steps * grids[source][0]).detach()
            biases.append(straight_round((centres - (rows @ means).sum(1)) / unit) * unit)
            weights.append(rows.transpose(1, 2).reshape(like.shape))

        def quantize(name, x):
            step, zero = grids[name]
            self.seen[name] = [max(-x.min().item(), 0), max(x.max().item(), 0)]
            if self.options["ranges"] == "learned":
                zero = torch.tensor([float(zero)])
                return torch._fake_quantize_learnable_per_tensor_affine(x, step, zero, 0, 15, 1.0)
            rounded = torch.fake_quantize_per_tensor_affine(x, step.item(), zero, 0, 15)
            return x + (rounded - x).detach()

        scores, inputs = network(self.x, weights, biases, quantize)
        error = (scores - self.exact).square().sum() / self.exact.square().sum()
        if self.options["loss"] == "labels":
            return error, functional.cross_entropy(scores, self.labels), 0
        triples = zip((1 / 17, 16 / 17), inputs[1:], self.inputs[1:], strict=True)
        hints = sum(w * (a - b).square().sum() / b.square().sum() for w, a, b in triples)
        return error, error, self.options["hints"] * hints


def main():
    start = np.load(sys.argv[1])
    student = Student(start)
    options = student.options
    error = student.loss(student.parts)[0].sqrt().clamp(1e-3, 0.5).item()
    moves = [torch.zeros_like(part, requires_grad=True) for part in student.parts]
    adam = options["optimizer"] == "adam"
    optimizer = torch.optim.Adam(moves, eps=1e-12) if adam else torch.optim.SGD(moves, momentum=0.9)
    losses = []
    for step in range(int(start["steps"])):
        optimizer.zero_grad()
        _, loss, hints = student.loss(student.moved(moves, error))
        (loss + hints).backward()
        losses.append(loss.item())
        if step == 0:
            size = torch.cat([move.grad for move in moves[0:9:3]]).square().mean().sqrt().item()
        rate = options["learning_rate"] * (1 + math.cos(math.pi * step / options["steps"])) / 2
        optimizer.param_groups[0]["lr"] = rate if adam else rate / size / 10
        optimizer.step()
        with torch.no_grad():
            for move in () if adam else moves:
                move.clamp_(-2 * rate, 2 * rate)
            student.parts = student.moved(moves, error)
            for levels in student.parts[0:9:3]:
                levels.clamp_(-8.49, 7.49)
            for move in moves:
                move.zero_()
        for name in GRIDS if options["ranges"] != "learned" else ():
            student.peaks[name].append(student.seen[name])
    np.savez(sys.argv[2], losses=losses, parameters=torch.cat(student.parts))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
