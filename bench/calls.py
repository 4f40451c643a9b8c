"""Shows what calling from Python costs: `ulna bench` beside `run` and both Interpreters."""

import argparse
import tempfile
import timeit
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter as LiteRT

import ulna

from .inputs import model_inputs
from .report import table
from .timing import add_timing_arguments, columns_us

METHODS = {"set_tensor": "(source, x)", "invoke": "()", "get_tensor": "(result)"}


def method_timers(interpreter: Any, x: Any) -> list[timeit.Timer]:
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    names = {"it": interpreter, "x": x, "source": source["index"], "result": result["index"]}
    return [timeit.Timer(f"it.{method}{args}", globals=names) for method, args in METHODS.items()]


def measure(path: Path, args: argparse.Namespace, folder: str) -> list[float]:
    model = ulna.load(path, threads=args.threads)
    [x] = model_inputs(path, model.inputs)
    timers = [timeit.Timer("model.run(x)", globals={"model": model, "x": x})]
    for kind in (ulna.Interpreter, LiteRT):
        timers += method_timers(kind(path, num_threads=args.threads), x)
    return columns_us(path, [x], timers, args, folder)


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
