"""Shows how Ulna's time and memory follow the batch, the pixels, the layers and a busy core."""

import argparse
import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ulna

from .report import table
from .worker import Worker

CHANNELS = 32
EXPANDED = 192
STARTS = 3
ROUNDS = 2


def blocks(shape: tuple[int, ...], count: int, quantized: bool) -> ulna.Network:
    """MobileNetV2's residual block, `count` times over."""
    rng = np.random.default_rng(0)
    net = ulna.Network()
    encoding: dict[str, Any] = {"dtype": "int8", "quantization": (0.05, 0)} if quantized else {}

    def conv(x: ulna.Tensor, weights: tuple[int, ...], **options: Any) -> ulna.Tensor:
        values = rng.normal(0, 30, weights).clip(-127, 127)
        scale = 0.03 / np.sqrt(np.prod(weights[1:]))
        if quantized:
            constant = net.constant(values.astype("int8"), quantization=(scale, 0))
        else:
            constant = net.constant((values * scale).astype("float32"))
        result: ulna.Tensor = net.conv(x, constant, padding="same", **encoding, **options)
        return result

    x = net.input(shape, **encoding)
    for _ in range(count):
        y = conv(x, (EXPANDED, 1, 1, CHANNELS), min=0, max=6)
        y = conv(y, (EXPANDED, 3, 3, 1), groups=EXPANDED, min=0, max=6)
        x = net.add(x, conv(y, (CHANNELS, 1, 1, EXPANDED)), **encoding)
    net.outputs = [x]
    return net


def times(run: Callable[[], object], seconds: float) -> list[float]:
    found: list[float] = []
    end = time.perf_counter() + seconds
    while len(found) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        found.append(time.perf_counter() - start)
    return found


class Trial:
    """One network, in a process of its own."""

    def start(self, shape: tuple[int, ...], count: int, quantized: bool, threads: int) -> Any:
        """The seconds to the first result, and the growth of peak memory until then."""
        net = blocks(shape, count, quantized)
        self.input = np.ones(shape, "int8" if quantized else "float32")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start = time.perf_counter()
        self.model = net.build(threads=threads)
        self.model.run(self.input)
        seconds = time.perf_counter() - start
        return seconds, max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, 1)

    def times(self, seconds: float) -> list[float]:
        return times(lambda: self.model.run(self.input), seconds)

    def idle_cpu(self, seconds: float) -> float:
        time.sleep(0.01)
        start = time.process_time()
        time.sleep(seconds)
        return time.process_time() - start


def growth(quantized: bool, seconds: float) -> Iterator[list[str]]:
    cases = {
        "base": ((1, 100, 100, CHANNELS), 8),
        "Batch 8": ((8, 100, 100, CHANNELS), 8),
        "10 times the pixels": ((1, 250, 400, CHANNELS), 8),
        "10 times the layers": ((1, 100, 100, CHANNELS), 80),
    }
    starts: dict[str, list[tuple[float, float]]] = {name: [] for name in cases}
    runs: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(STARTS):
        with contextlib.ExitStack() as stack:
            trials = {name: stack.enter_context(Worker(Trial)) for name in cases}
            for name, case in cases.items():
                starts[name].append(trials[name].call("start", *case, quantized, 1))
            for name in [*cases] * ROUNDS:
                runs[name] += trials[name].call("times", seconds / STARTS / ROUNDS)
    figures = {
        name: list(map(statistics.median, (runs[name], *zip(*starts[name], strict=True))))
        for name in cases
    }
    base = figures.pop("base")
    for name, each in figures.items():
        ratios = (f"{figure / unit:.2f}" for figure, unit in zip(each, base, strict=True))
        yield [f"{name}, {'int8' if quantized else 'float32'}", *ratios]


def sharing(seconds: float) -> Iterator[list[str]]:
    """Means, since a median would hide the runs that wait for a thread."""
    case = (1, 100, 100, CHANNELS), 8, False
    with Worker(Trial) as alone, Worker(Trial) as shared:
        alone.call("start", *case, 1)
        shared.call("start", *case, 0)
        unit = statistics.mean(alone.call("times", seconds))
        yield ["All cores", f"{statistics.mean(shared.call('times', seconds)) / unit:.2f}"]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            os.sched_setaffinity(busy.pid, {max(os.sched_getaffinity(0))})
            try:
                mean = statistics.mean(shared.call("times", 2 * seconds))
            finally:
                busy.kill()
        yield ["All cores, one of them busy", f"{mean / unit:.2f}"]
        yield ["Share of a core while idle", f"{shared.call('idle_cpu', seconds) / seconds:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.scaling", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    seconds = parser.parse_args().seconds
    rows = [*growth(False, seconds), *growth(True, seconds)]
    print(table([["Over the base", "Run", "Load and first run", "Memory"], *rows]), end="\n\n")
    print(table([["Threads", "Time over one thread's"], *sharing(seconds)]))


if __name__ == "__main__":
    main()
