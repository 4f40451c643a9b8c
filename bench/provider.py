"""Shows what ONNX Runtime adds to a run when Ulna is its provider."""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import ulna

from .engines import Job, OnnxRuntime
from .inputs import model_inputs
from .report import table
from .timing import add_timing_arguments, columns_us


def measure(path: Path, args: argparse.Namespace, folder: str) -> list[float]:
    inputs = model_inputs(path, ulna.load(path).inputs)
    own, peer = (OnnxRuntime(Job(path, args.threads), on_ulna=each) for each in (True, False))
    feed, binding = dict(zip(own.names, inputs, strict=True)), own.session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for port in own.session.get_outputs():
        binding.bind_output(port.name)
    calls = [partial(own.session.run_with_iobinding, binding)]
    calls += [partial(engine.session.run, None, feed) for engine in (own, peer)]
    return columns_us(path, inputs, [timeit.Timer(call) for call in calls], args, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files")
    add_timing_arguments(parser)
    args = parser.parse_args()
    heads = ["Microseconds", "ulna bench", "Provider, bound", "Provider, run", "ONNX Runtime alone"]
    with tempfile.TemporaryDirectory() as folder:
        rows = [[p.stem, *(f"{t:.1f}" for t in measure(p, args, folder))] for p in args.models]
    print(table([heads, *rows]))


if __name__ == "__main__":
    main()
