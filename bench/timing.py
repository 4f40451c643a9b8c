"""Timing of calls that take microseconds, beside `ulna bench` on the same inputs."""

import argparse
import json
import statistics
import subprocess
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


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


def columns_us(
    path: Path,
    inputs: list[Any],
    timers: Sequence[timeit.Timer],
    args: argparse.Namespace,
    folder: str,
) -> list[float]:
    """The median of `ulna bench`, and then of each timer.

    They take turns, so that a change in the machine's speed affects them all alike.
    """
    rounds = [
        [bench_us(path, inputs, args, folder)] + [median_us(t, args.seconds) for t in timers]
        for _ in range(args.rounds)
    ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]
