"""Times each TFLite operator beside LiteRT, at a small and a large size, on one thread.

    python -m bench.operators [NAME...] [--worst N]

The models are those of the differential tests, with each choice fixed at its most common value.
LiteRT, with XNNPACK, is timed on `invoke` alone, and Ulna from arrays in to arrays out.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ulna

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
from tflite_cases import MAKERS, Draw  # type: ignore[import-not-found]
from tflite_writer import XNNPACK, LiteRT, write  # type: ignore[import-not-found]

TYPES = ("float32", "qint8", "hybrid")
# Tensors by their rank, and pictures by their spatial rank.
SHAPES = {
    "small": {1: [64], 2: [4, 16], 3: [2, 4, 8], 4: [2, 2, 2, 8]},
    "large": {1: [200_000], 2: [64, 256], 3: [64, 56, 56], 4: [8, 28, 28, 32]},
}
PICTURES = {
    "small": {2: [1, 6, 6, 8], 3: [1, 5, 5, 5, 4]},
    "large": {2: [1, 56, 56, 32], 3: [1, 8, 16, 16, 16]},
}


class Typical(Draw):  # type: ignore[misc]
    """Makes the usual choices, and notes the type that the operator took."""

    def __init__(self, name: str, type: str, size: str) -> None:
        super().__init__(name, np.random.default_rng(0), type)
        self.size, self.chosen_type = size, "float32"

    def pick(self, *choices: Any) -> Any:
        return choices[0]

    def type(self, *types: str) -> str:
        self.chosen_type = super().type(*types)
        return str(self.chosen_type)

    def shape(self, least_rank: int = 0, most_rank: int = 4) -> list[int]:
        return list(SHAPES[self.size][min(most_rank, 4)])

    def picture(self, spatial_rank: int = 2, least: int = 1) -> list[int]:
        return list(PICTURES[self.size][spatial_rank])

    def int(self, low: Any, high: Any) -> Any:
        return (low + high) // 2


class Timing(NamedTuple):
    name: str
    type: str
    size: str
    ulna_us: float
    litert_us: float = np.nan

    @property
    def ratio(self) -> float:
        return self.ulna_us / self.litert_us

    def __str__(self) -> str:
        times = f"{self.ulna_us:10.2f} {self.litert_us:10.2f} {self.ratio:7.2f}"
        return f"{self.name:32} {self.type:8} {self.size:6} {times}"


def fastest_us(call: Callable[[], object], seconds: float) -> float:
    """The best of batches that are each long enough for the clock."""
    best, count, deadline = np.inf, 1, time.perf_counter() + seconds
    call()
    while (start := time.perf_counter()) < deadline or best == np.inf:
        for _ in range(count):
            call()
        elapsed = time.perf_counter() - start
        best = min(best, elapsed / count)
        count *= 2 if elapsed < 1e-4 else 1
    return best * 1e6


def time_operator(name: str, seconds: float) -> Iterator[Timing]:
    """LiteRT's time is NaN where it has no kernel."""
    for size in SHAPES:
        for type in TYPES:
            draw = Typical(name, type, size)
            graph = MAKERS[name](draw).graph
            if type not in (TYPES[0], draw.chosen_type):
                continue
            model, arrays = write(graph), graph.arrays
            calls = [partial(ulna.load(model, threads=1).run, *arrays)]
            with contextlib.suppress(RuntimeError, ValueError):
                litert = LiteRT(model, XNNPACK)
                litert.run(*arrays)
                calls.append(litert.invoke)
            rounds = [[fastest_us(call, seconds / 2) for call in calls] for _ in range(2)]
            yield Timing(name, draw.chosen_type, size, *np.min(rounds, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all operators")
    parser.add_argument("--seconds", type=float, default=0.02, help="for each engine and case")
    parser.add_argument("--worst", type=int, default=10, help="how many to list at the end")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(MAKERS)):
        parser.error(f"no such operator: {', '.join(unknown)}")
    print(f"{'operator':32} {'type':8} {'size':6} {'Ulna, us':>10} {'LiteRT, us':>10} {'ratio':>7}")
    timings = []
    for name in arguments.names or sorted(MAKERS):
        for timing in time_operator(name, arguments.seconds):
            print(timing, flush=True)
            timings += [timing] if np.isfinite(timing.ratio) else []
    if not timings:
        sys.exit("LiteRT runs none of these")
    mean = statistics.geometric_mean(timing.ratio for timing in timings)
    print(f"\nOver {len(timings)} cases Ulna takes {mean:.2f} of LiteRT's time. The worst:")
    print(*sorted(timings, key=lambda timing: -timing.ratio)[: arguments.worst], sep="\n")


if __name__ == "__main__":
    main()
