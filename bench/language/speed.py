"""Times prefill and decoding, in tokens a second, and measures peak memory."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..measure import resident_mb
from ..worker import Worker
from .decoders import DECODERS

CAPACITY = 2048
DECODED = 32  # tokens in one timing
CHUNK = 64  # tokens of a prompt that is not timed, since their logits take memory


class Row(NamedTuple):
    name: str
    depth: int  # the tokens that come before
    prompt: int  # 0 for decoding


ROWS = [Row("decode at 64", 64, 0), Row("decode at 1500", 1500, 0), Row("prefill of 512", 0, 512)]


class Contestant:
    def start(self, engine: str, folder: Path, threads: int) -> None:
        self.decoder = DECODERS[engine](folder, threads, CAPACITY)
        self.tokens = np.random.default_rng(0).integers(1000, 30000, CAPACITY).tolist()

    def rate(self, row: Row) -> float:
        """Tokens a second. The first pass finds the caches cold, and is not counted."""
        decoder = self.decoder
        while decoder.length < row.depth:
            decoder.feed(self.tokens[decoder.length : min(decoder.length + CHUNK, row.depth)])
        tokens = self.tokens[row.depth : row.depth + (row.prompt or DECODED)]
        for _ in range(2):
            decoder.rewind(row.depth)
            start = time.perf_counter()
            for part in [tokens] if row.prompt else ([token] for token in tokens):
                decoder.feed(part)
        return len(tokens) / (time.perf_counter() - start)

    def peak(self) -> float:
        return resident_mb("VmHWM")


def llama_cpp(
    args: argparse.Namespace, threads: int, row: Row, *settings: str
) -> tuple[float, float]:
    """Its tokens a second, and its peak memory in MB."""
    sizes = ["-p", row.prompt, "-n", 0 if row.prompt else DECODED, "-d", row.depth]
    command = [args.llama_bench, "-m", args.gguf, "-t", threads, "-r", 2, "-o", "json", *sizes]
    with subprocess.Popen(
        [*map(str, command), *settings], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return report[0]["samples_ts"][-1], usage.ru_maxrss * 1024 / 1e6


def measure(args: argparse.Namespace, threads: int) -> None:
    """The engines take turns in each round. Memory is the peak after decoding at 1500."""
    rates: dict[tuple[str, Row], list[float]] = defaultdict(list)
    peaks = {}
    attentions = ("on", "off") if args.gguf else ()
    with contextlib.ExitStack() as stack:
        workers = {engine: stack.enter_context(Worker(Contestant)) for engine in args.engines}
        for engine, worker in workers.items():
            worker.call("start", engine, args.folder, threads)
        for row in ROWS:
            for _ in range(args.rounds):
                for engine, worker in workers.items():
                    rates[engine, row].append(worker.call("rate", row))
                for flash in attentions:
                    rates[f"llama.cpp -fa {flash}", row].append(
                        llama_cpp(args, threads, row, "-fa", flash)[0]
                    )
            if row.depth == 1500:
                peaks = {engine: worker.call("peak") for engine, worker in workers.items()}
                # llama.cpp uses the least memory with the file read, not mapped, and small batches.
                for flash in attentions:
                    settings = "-fa", flash, "-lm", "none", "-ub", str(CHUNK)
                    peaks[f"llama.cpp -fa {flash}"] = llama_cpp(args, threads, row, *settings)[1]

    medians = {key: statistics.median(values) for key, values in rates.items()}
    peers = [engine for engine in peaks if not engine.startswith("ulna")]
    print(f"\n| {threads} thread(s) | {' | '.join(row.name for row in ROWS)} | peak MB |")
    print("|---" * (len(ROWS) + 2) + "|")
    for engine, peak in peaks.items():
        cells = []
        for row in ROWS:
            best = max((medians[peer, row] for peer in peers), default=0)
            ratio = f" ({medians[engine, row] / best:.2f})" if best and engine not in peers else ""
            cells.append(f"{medians[engine, row]:.0f}{ratio}")
        print(f"| {engine} | {' | '.join(cells)} | {peak:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as onnxruntime-genai's builder writes it")
    parser.add_argument("--gguf", help="the same weights for llama.cpp")
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--engines", nargs="+", choices=DECODERS, default=list(DECODERS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for threads in args.threads:
        measure(args, threads)


if __name__ == "__main__":
    main()
