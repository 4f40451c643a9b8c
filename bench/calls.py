"""Shows what calling from Python costs: `ulna bench` beside `run` and both Interpreters."""

import argparse
import json
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import ulna

from .inputs import model_inputs
from .report import table

METHODS = {"set_tensor": "(source, x)", "invoke": "()", "get_tensor": "(result)"}


def median_us(timer: timeit.Timer, seconds: float) -> float:
    """Quick calls are timed in batches, so that the clock's own cost does not count."""
    once = min(timer.repeat(3, 1))
    batch = max(1, int(1e-4 / once))
    return statistics.median(timer.repeat(max(3, int(seconds / once / batch)), batch)) / batch * 1e6


def bench_us(path: Path, inputs: list[Any], args: argparse.Namespace, folder: str) -> float:
    files = [f"{folder}/{i}.npy" for i in range(len(inputs))]
    for file, array in zip(files, inputs, strict=True):
        np.save(file, array)
    command = [args.cli, "bench", path, *files, "--json"]
    command += ["--threads", str(args.threads), "--seconds", str(args.seconds)]
    return float(json.loads(subprocess.check_output(command))["median_ms"] * 1e3)


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cli", default="build/ulna")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.015, help="for each column in a round")
    parser.add_argument("--rounds", type=int, default=25)


def method_timers(interpreter: Any, x: Any) -> list[timeit.Timer]:
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    names = {"it": interpreter, "x": x, "source": source["index"], "result": result["index"]}
    return [timeit.Timer(f"it.{method}{args}", globals=names) for method, args in METHODS.items()]


def measure(path: Path, args: argparse.Namespace, folder: str) -> list[float]:
    """The columns take turns, so that a change in the machine's speed meets them all."""
    model = ulna.load(path, threads=args.threads)
    [x] = model_inputs(path, model.inputs)
    timers = [timeit.Timer("model.run(x)", globals={"model": model, "x": x})]
    for kind in (ulna.Interpreter, LiteRT):
        timers += method_timers(kind(path, num_threads=args.threads), x)
    rounds = [
        [bench_us(path, [x], args, folder)] + [median_us(timer, args.seconds) for timer in timers]
        for _ in range(args.rounds)
    ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="TFLite files with one input")
    add_timing_arguments(parser)
    args = parser.parse_args()
    heads = ["Microseconds", "ulna bench", "run", *METHODS, *(f"LiteRT {m}" for m in METHODS)]
    with tempfile.TemporaryDirectory() as folder:
        rows = [[p.stem, *(f"{t:.2f}" for t in measure(p, args, folder))] for p in args.models]
    print(table([heads, *rows]))


if __name__ == "__main__":
    main()
