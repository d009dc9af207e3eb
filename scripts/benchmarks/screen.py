"""Rows for the workbench, driven through a pseudo-terminal.

Output is only timestamped while the program runs. A terminal emulator reads it afterwards, so that
it takes no processor time from the fit.
"""

import itertools
import os
import pty
import re
import select
import statistics
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pyte
from onnx import helper, numpy_helper

from benchmarks.harness import Harness
from common.paths import BINARY
from common.process import CommandError
from models.samples import write_datasets

ROWS, COLUMNS = 40, 120
FRAME_GAP = 0.005  # seconds of silence that end a frame
WATCH_SECONDS = 10
KEY_COUNT, KEY_INTERVAL = 60, 0.173
PATIENCE = 600
SPINNER = "[\u2800-\u28ff](?= fitting)"


@dataclass
class Session:
    process: "subprocess.Popen[bytes]"
    terminal: int
    output: list[tuple[float, bytes]] = field(default_factory=list)

    def press(self, key: bytes) -> float:
        now = time.perf_counter()
        os.write(self.terminal, key)
        return now

    def listen(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if select.select([self.terminal], [], [], left)[0]:
                try:
                    self.output.append((time.perf_counter(), os.read(self.terminal, 1 << 16)))
                except OSError as error:
                    raise CommandError("the workbench ended early") from error

    def wait_for(self, text: str) -> None:
        """Ctrl-L repaints the screen, so that the text arrives in one piece."""
        end = time.perf_counter() + PATIENCE
        while time.perf_counter() < end:
            first = len(self.output)
            self.press(b"\f")
            self.listen(0.25)
            if text.encode() in b"".join(data for _, data in self.output[first:]):
                return
        raise CommandError(f"the screen never showed '{text}'")

    def screen_thread_seconds(self) -> float:
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9

    def frames(self) -> Iterator[tuple[float, list[str]]]:
        """Each screen that was shown, with the time at which its last byte came."""
        screen = pyte.Screen(COLUMNS, ROWS)
        stream = pyte.ByteStream(screen)
        following = [when for when, _ in self.output[1:]] + [float("inf")]
        for (when, data), after in zip(self.output, following, strict=True):
            stream.feed(data)
            if after - when > FRAME_GAP:
                yield when, screen.display


@contextmanager
def workbench(bench: Harness, *arguments: object) -> Iterator[Session]:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
    settings = {"TERM": "linux", "LC_ALL": "C.UTF-8", "XDG_STATE_HOME": str(bench.new_file(""))}
    command = [str(argument) for argument in (BINARY, *arguments)]
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | settings
    ) as process:
        os.close(theirs)
        try:
            yield Session(process, ours)
        finally:
            process.kill()
            os.close(ours)


def selected_name(lines: list[str]) -> str:
    return next((line[1:].split()[1] for line in lines if line.startswith("▸")), "")


def key_delays(frames: list[tuple[float, list[str]]], presses: list[float]) -> list[float]:
    """From each key to the first frame that has the cursor on another layer."""
    delays = []
    for pressed in presses:
        before = selected_name([lines for when, lines in frames if when < pressed][-1])
        moved = (
            when for when, lines in frames if when > pressed and selected_name(lines) != before
        )
        delays.append(next(moved, float("inf")) - pressed)
    return delays


def during_a_fit(bench: Harness, title: str, *arguments: object) -> None:
    print(f"\n{title}: the screen at {COLUMNS}x{ROWS} during a fit on one thread", flush=True)
    with workbench(bench, *arguments, "--weights", 4, "--threads", 1) as session:
        session.wait_for("Layers")
        session.press(b"r")
        session.wait_for("fitting")
        start, drawing = time.perf_counter(), session.screen_thread_seconds()
        session.listen(WATCH_SECONDS)
        end, drawing = time.perf_counter(), session.screen_thread_seconds() - drawing
        session.press(b"g")
        session.listen(KEY_INTERVAL)
        presses = []
        for count in range(KEY_COUNT):
            presses.append(session.press(b"j" if count % 20 < 10 else b"k"))
            session.listen(KEY_INTERVAL)
    frames = list(session.frames())
    if "fitting" not in frames[-1][1][-2]:
        raise CommandError("the fit ended before the measurement did")
    delays = key_delays(frames, presses)
    print(f"  key to frame, median of {KEY_COUNT}: {1000 * statistics.median(delays):.1f} ms")
    bench.at_most("key to frame, slowest, ms", 1000 * max(delays), 50)
    watched = [re.sub(SPINNER, "", "".join(lines)) for when, lines in frames if start < when < end]
    bench.at_least("frames a second, with no keys pressed", len(watched) / (end - start), 10)
    news = sum(before != after for before, after in itertools.pairwise(watched))
    print(f"  of which more than the spinner moved: {news / (end - start):.1f} a second")
    bench.at_most("drawing, % of one core", 100 * drawing / (end - start), 5)


def write_deep_model(bench: Harness, blocks: int = 667, channels: int = 16) -> tuple[Path, Path]:
    """A chain of Conv, Relu and Add with random weights, and samples for it."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(blocks):
        weight = random.normal(0, 0.002, (channels, channels, 3, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(weight, f"w{i}"))
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], f"conv{i}", pads=[1] * 4),
            helper.make_node("Add", [f"c{i}", f"x{i}"], [f"a{i}"]),
            helper.make_node("Relu", [f"a{i}"], [f"x{i + 1}"]),
        ]
    shape = (channels, 8, 8)
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["n", *shape])
        for i in (0, blocks)
    )
    graph = helper.make_graph(nodes, "deep", [first], [last], weights)
    model, data = bench.new_file(".onnx"), bench.new_file(".h5")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
    write_datasets(data, {"x0": random.normal(size=(1024, *shape)).astype(np.float32)})
    return model, data


def first_frame_seconds(bench: Harness) -> float:
    start = time.perf_counter()
    with workbench(bench) as session:
        session.listen(1)
    shown = (when for when, lines in session.frames() if selected_name(lines))
    return next(shown, float("inf")) - start


def startup(bench: Harness) -> None:
    """The demo, from start to first frame."""
    print("\ndemo: start to first frame")
    seconds = statistics.median(first_frame_seconds(bench) for _ in range(5))
    bench.at_most("seconds, median of 5", seconds, 0.2)


def screen(bench: Harness) -> None:
    """Key to frame, frame rate and the cost of drawing during a fit."""
    (workload,) = bench.workloads("resnet18")
    during_a_fit(bench, workload.name, workload.model, workload.calibration, *workload.options)
    during_a_fit(bench, "2,001 nodes", *write_deep_model(bench), "--effort", "high")
