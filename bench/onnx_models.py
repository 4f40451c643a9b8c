"""Checks and times exported ONNX models beside ONNX Runtime.

    python -m bench.export_onnx FOLDER
    python -m bench.onnx_models FOLDER [--only TEXT] [--threads 1 2] [--seconds S]

The exit status is 1 if an output of Ulna's does not match.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .engines import ENGINES, Arrays, Job, Session
from .inputs import model_inputs, read_ports
from .match import consult
from .measure import Case, Result, measure

PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is"
NEW_TOKENS = 32


def sentences(batch: int, length: int) -> Arrays:
    """MiniLM's tokens, mask and segments. The later sentences of a batch are padded more."""
    tokens = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    lengths = length - np.arange(batch) * length // (2 * batch)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return [tokens * mask, mask, np.zeros_like(tokens)]


def generate(session: Session, count: int) -> tuple[list[int], Arrays]:
    """distilgpt2's greedy continuation of the prompt, and the inputs of the next step."""
    tokens = list(PROMPT)
    past = [np.zeros((1, 12, 0, 64), np.float32)] * 12
    while True:
        seen = past[0].shape[2]
        inputs = [np.array([tokens[seen:]]), np.arange(seen, len(tokens))[None], *past]
        if len(tokens) == len(PROMPT) + count:
            return tokens, inputs
        logits, *past = session.run(*inputs)
        tokens.append(int(logits[0, -1].argmax()))


def workloads(path: Path) -> Iterator[tuple[str, Arrays]]:
    if path.stem == "minilm":
        for batch in 1, 8:
            for length in 8, 128, 512:
                yield f"{path.stem} {batch}x{length}", sentences(batch, length)
    elif path.stem == "distilgpt2":
        yield "distilgpt2, one token", generate(ENGINES["ort"].open(Job(path)), NEW_TOKENS)[1]
    else:
        yield path.stem, model_inputs(path, read_ports(path)[0])


def same_tokens(path: Path) -> bool:
    ours, theirs = (
        generate(ENGINES[name].open(Job(path)), NEW_TOKENS)[0] for name in ("ulna", "ort")
    )
    print(f"distilgpt2's {NEW_TOKENS} tokens are {'the same' if ours == theirs else 'DIFFERENT'}.")
    return ours == theirs


def report_new_lengths(path: Path) -> None:
    """The first run at a length over the second, after a longer run."""
    session = ENGINES["ulna"].open(Job(path))
    session.run(*sentences(1, 160))
    for first in 8, 120:
        ratios = []
        for length in range(first, first + 15):
            inputs, stamps = sentences(1, length), [time.perf_counter()]
            for _ in range(2):
                session.run(*inputs)
                stamps.append(time.perf_counter())
            new, again = np.diff(stamps)
            ratios.append(new / again - 1)
        print(
            f"A new length near {first + 7} adds {statistics.median(ratios):.1%} to MiniLM's run."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of the files' names")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2, help="for each engine and model")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    paths = sorted(path for path in options.folder.glob("*.onnx") if options.only in path.name)

    right, speedups = True, dict[int, list[float]]()
    print("| Model | Threads | Ulna, ms | ONNX Runtime, ms | Speed-up |\n|---|---|---|---|---|")
    for path in paths:
        for title, inputs in workloads(path):
            case = Case(Job(path), [inputs], consult(path, [inputs]))
            for threads in options.threads:
                ours, theirs = (Result("onnx", title, name, threads) for name in ("ulna", "ort"))
                measure(case, [ours, theirs], options.seconds, options.rounds)
                right &= ours.right
                if ours.right and ours.median_ms and theirs.median_ms:
                    speedup = theirs.median_ms / ours.median_ms
                    speedups.setdefault(threads, []).append(speedup)
                    cells = f"{ours.median_ms:.2f} | {theirs.median_ms:.2f} | {speedup:.2f}"
                else:
                    cells = f"{ours.error or ours.mismatch} | {theirs.error} |"
                print(f"| {title} | {threads} | {cells} |", flush=True)
    for threads, each in speedups.items():
        print(f"| Geometric mean | {threads} | | | {statistics.geometric_mean(each):.2f} |")
    for path in paths:
        if path.stem == "distilgpt2":
            right &= same_tokens(path)
        elif path.stem == "minilm":
            report_new_lengths(path)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
