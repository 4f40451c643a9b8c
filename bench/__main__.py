"""Checks and times Ulna beside LiteRT, ONNX Runtime and OpenVINO, and prints Markdown tables.

Exits with status 1 if Ulna fails on a model or gives a wrong result.
"""

import argparse
import dataclasses
import fnmatch
import json
import os
import platform
import re
import sys
from pathlib import Path

from .engines import ENGINES
from .measure import Result, measure_model
from .paths import BUILD, BUILT_MODELS, MODELS
from .report import cell, markdown
from .suites import RECIPES, SUITES, UNSEEN, build_missing


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parser() -> argparse.ArgumentParser:
    others = [name for name in ENGINES if name != "ulna"]
    peers = [name for name in others if ENGINES[name].is_peer]
    cores = len(os.sched_getaffinity(0))
    result = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = result.add_argument
    add("models", nargs="*", help="model files, or parts of the names in the suites (default: all)")
    add("--suites", nargs="+", choices=SUITES | UNSEEN, default=list(SUITES))
    add("--peers", nargs="*", choices=others, default=peers)
    add("--threads", nargs="+", type=positive, default=sorted({1, cores}), metavar="N")
    add("--seconds", type=float, default=0.4, help="for each engine, model and thread count")
    add("--rounds", type=positive, default=4, help="turns into which those seconds are cut")
    add("--cold-starts", type=positive, default=3, metavar="N", help="at the first thread count")
    add("--models-dir", type=Path, default=MODELS, help="published models ($ULNA_MODELS)")
    add("--built-dir", type=Path, default=BUILT_MODELS, help="large networks ($ULNA_BUILT_MODELS)")
    add("--json", type=Path, metavar="FILE", help="also write every result there")
    add("--steps", action="store_true", help="instead, show Ulna's steps as shares of the peak")
    return result


def choose_models(args: argparse.Namespace) -> list[tuple[str, Path]]:
    """The suite and path of each model, built if need be."""
    files = [Path(name) for name in args.models if Path(name).is_file()]
    patterns = [f"*{name}*" for name in args.models if not Path(name).is_file()]
    folders = dict.fromkeys(RECIPES, args.built_dir)
    folders |= {name: args.built_dir / "unseen" for names in UNSEEN.values() for name in names}
    chosen = [
        (suite, folders.get(name, args.models_dir) / name)
        for suite in args.suites
        for name in (SUITES | UNSEEN)[suite]
        if not args.models or any(fnmatch.fnmatch(name, pattern) for pattern in patterns)
    ]
    build_missing((path for _, path in chosen if path.name in folders), args.built_dir)
    if absent := [path.name for _, path in chosen if not path.exists()]:
        print(f"Left out, since {args.models_dir} lacks them:", *absent, file=sys.stderr)
    return [each for each in chosen if each[1].exists()] + [("files", path) for path in files]


def machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def main() -> int:
    args = parser().parse_args()
    models = choose_models(args)
    if not models:
        parser().error("no model was found")
    if args.steps:
        from .steps import print_steps  # the only part that loads Ulna into this process

        paths = [path for _, path in models]
        return min(1, print_steps(paths, BUILD / "bench" / "peaks", args.seconds))

    results: list[Result] = []
    settings = {
        "seconds": args.seconds,
        "rounds": args.rounds,
        "cold_starts": args.cold_starts,
        "cache": BUILD / "oracle",
    }
    for count, (suite, path) in enumerate(models, 1):
        found = list(measure_model(suite, path, ["ulna", *args.peers], args.threads, **settings))
        figures = (
            f"{r.engine} {cell(r, 'median_ms')}" for r in found if r.threads == args.threads[0]
        )
        print(f"[{count}/{len(models)}] {path.name}:", "; ".join(figures), file=sys.stderr)
        results += found
    print(markdown(results, machine()))
    if args.json:
        document = {"machine": machine(), "results": list(map(dataclasses.asdict, results))}
        args.json.write_text(json.dumps(document, indent=1) + "\n")
    return int(not all(result.right for result in results if result.engine == "ulna"))


if __name__ == "__main__":
    sys.exit(main())
