"""Shows what calling from Python costs: `ulna bench` beside `run` and both Interpreters."""

import argparse
import json
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import ulna

from .inputs import model_inputs
from .report import table


def median_us(call: Callable[[], object], seconds: float) -> float:
    """Quick calls are timed in batches, so that the clock's own cost does not count."""
    once = min(timeit.repeat(call, number=1, repeat=3))
    batch = max(1, int(1e-4 / once))
    rounds = max(3, int(seconds / once / batch))
    return statistics.median(timeit.repeat(call, number=batch, repeat=rounds)) / batch * 1e6


def interpreter_calls(kind: Any, path: Path, threads: int, x: Any) -> list[Callable[[], object]]:
    interpreter = kind(path, num_threads=threads)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    return [
        partial(interpreter.set_tensor, source["index"], x),
        interpreter.invoke,
        partial(interpreter.get_tensor, result["index"]),
    ]


def measure(path: Path, args: argparse.Namespace, folder: str) -> list[float]:
    """The columns take turns, so that a change in the machine's speed meets them all."""
    model = ulna.load(path, threads=args.threads)
    [x] = model_inputs(path, model.inputs)
    np.save(f"{folder}/x.npy", x)
    command = [args.cli, "bench", path, f"{folder}/x.npy", "--json"]
    command += ["--threads", str(args.threads), "--seconds", str(args.seconds)]
    calls: list[Callable[[], object]] = [partial(model.run, x)]
    for kind in (ulna.Interpreter, LiteRT):
        calls += interpreter_calls(kind, path, args.threads, x)
    rounds = [
        [json.loads(subprocess.check_output(command))["median_ms"] * 1e3]
        + [median_us(call, args.seconds) for call in calls]
        for _ in range(args.rounds)
    ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="TFLite files with one input")
    parser.add_argument("--cli", default="build/ulna")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each column in a round")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    methods = ["set_tensor", "invoke", "get_tensor"]
    heads = ["Microseconds", "ulna bench", "run", *methods, *(f"LiteRT {m}" for m in methods)]
    with tempfile.TemporaryDirectory() as folder:
        rows = [[p.stem, *(f"{t:.2f}" for t in measure(p, args, folder))] for p in args.models]
    print(table([heads, *rows]))


if __name__ == "__main__":
    main()
