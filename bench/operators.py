"""Times each operator beside LiteRT or ONNX Runtime, at a small and a large size, on one thread.

    python -m bench.operators [NAME...] [--worst N]

The TFLite models are those of the differential tests, with each choice fixed at its most common
value. Each engine has its inputs and outputs in place beforehand, and is timed on the one native
call that runs the model. Ulna's is in build/libulna.so.
"""

import argparse
import contextlib
import ctypes
import fnmatch
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import onnx_operators
from .engines import Arrays, Job, OnnxRuntime
from .paths import BUILD, ROOT

sys.path.append(str(ROOT / "tests" / "python"))
from onnx_writer import single  # type: ignore[import-not-found]
from tflite_cases import MAKERS, Draw  # type: ignore[import-not-found]
from tflite_writer import XNNPACK, LiteRT, write  # type: ignore[import-not-found]

Call = Callable[[], object]

# ONNX Runtime lacks some operators' forms of opset 22, so only those that are newer ask for more.
OPSET, NEWER = 21, dict.fromkeys(("Attention", "RMSNormalization", "RotaryEmbedding"), 23)
# LiteRT's Python package has no Flex operators to compare with.
TFLITE_NAMES = sorted(name for name in MAKERS if not name.startswith("Flex"))
ROUNDS = 5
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
    peer_us: float = np.nan

    @property
    def ratio(self) -> float:
        return self.ulna_us / self.peer_us

    def __str__(self) -> str:
        times = f"{self.ulna_us:10.2f} {self.peer_us:10.2f} {self.ratio:7.2f}"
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


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, as the buffers that LiteRT makes for itself do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Options(ctypes.Structure):
    """A ulna_options, with room for the fields that stay zero."""

    _fields_ = (("pointers", ctypes.c_void_p * 2), ("threads", ctypes.c_int * 32))


@contextlib.contextmanager
def ulna_call(content: bytes, arrays: Arrays) -> Iterator[Call]:
    library = ctypes.CDLL(str(BUILD / "libulna.so"))
    model, context, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t

    def check(name: str, *arguments: Any) -> None:
        function = getattr(library, f"ulna_{name}")
        function.restype = ctypes.c_void_p
        if function(*arguments):
            sys.exit(f"ulna_{name} failed")

    options = Options(threads=(1,))
    check("model_load_memory", content, size(len(content)), *map(ctypes.byref, (options, model)))
    check("context_create", model, ctypes.byref(context))
    for index, array in enumerate(arrays):
        data = ctypes.c_void_p(array.ctypes.data)
        check("context_bind_input", context, size(index), data, size(array.nbytes))
    check("context_run", context)
    yield partial(library.ulna_context_run, context)
    library.ulna_context_destroy(context)
    library.ulna_model_destroy(model)


def litert_call(content: bytes, arrays: Arrays) -> Call:
    litert = LiteRT(content, XNNPACK)
    litert.run(*arrays)
    return partial(litert._interpreter.Invoke, 0)


def onnx_runtime_call(content: bytes, arrays: Arrays) -> Call:
    peer = OnnxRuntime(Job(content=content))
    binding = peer.session.io_binding()
    for name, array in zip(peer.names, arrays, strict=True):
        binding.bind_cpu_input(name, array)
    for port in peer.session.get_outputs():
        binding.bind_output(port.name)
    return partial(peer.session._sess.run_with_iobinding, binding._iobinding, None)


def time_model(
    content: bytes, arrays: Arrays, peer: Callable[[bytes, Arrays], Call], seconds: float
) -> list[float]:
    """Ulna's time, and the peer's if that has a kernel.

    Tensors of about a cache's size fit it or not by the luck of their pages, so each round gives
    both engines new memory.
    """
    rounds, kept = [], []
    with contextlib.ExitStack() as stack:
        for _ in range(ROUNDS):
            inputs = [aligned(array) for array in arrays]
            calls = [stack.enter_context(ulna_call(content, inputs))]
            with contextlib.suppress(Exception):  # ONNX Runtime's errors have no narrower base
                theirs = peer(content, inputs)
                theirs()
                calls.append(theirs)
            kept.append((inputs, calls))
            rounds.append([fastest_us(call, seconds / ROUNDS) for call in calls])
    return list(np.min(rounds, axis=0))


def time_tflite(name: str, seconds: float) -> Iterator[Timing]:
    for size in SHAPES:
        for type in TYPES:
            draw = Typical(name, type, size)
            graph = MAKERS[name](draw).graph
            if type in (TYPES[0], draw.chosen_type):
                times = time_model(write(graph), graph.arrays, litert_call, seconds)
                yield Timing(name, draw.chosen_type, size, *times)


def time_onnx(name: str, seconds: float) -> Iterator[Timing]:
    for size in SHAPES:
        kind = name.removeprefix("onnx.")
        _, inputs, variable, attributes, outputs = onnx_operators.nodes(size)[kind]
        model, *arrays = single(
            kind, inputs, NEWER.get(kind, OPSET), outputs=outputs, variable=variable, **attributes
        )
        times = time_model(model.SerializeToString(), arrays, onnx_runtime_call, seconds)
        yield Timing(name, arrays[0].dtype.name, size, *times)


def main() -> None:
    timers = dict.fromkeys(TFLITE_NAMES, time_tflite)
    timers |= {f"onnx.{name}": time_onnx for name in sorted(onnx_operators.nodes("small"))}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="as CUMSUM, onnx.Relu or 'onnx.*'")
    parser.add_argument("--seconds", type=float, default=0.04, help="for each engine and case")
    parser.add_argument("--worst", type=int, default=10, help="how many to list at the end")
    arguments = parser.parse_args()
    patterns = arguments.names or ["*"]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(timers, pattern)]:
        parser.error(f"no such operator: {', '.join(unknown)}")
    print(f"{'operator':32} {'type':8} {'size':6} {'Ulna, us':>10} {'peer, us':>10} {'ratio':>7}")
    timings = []
    for name in (name for pattern in patterns for name in fnmatch.filter(timers, pattern)):
        for timing in timers[name](name, arguments.seconds):
            print(timing, flush=True)
            timings += [timing] if np.isfinite(timing.ratio) else []
    if not timings:
        sys.exit("no peer runs any of these")
    mean = statistics.geometric_mean(timing.ratio for timing in timings)
    print(f"\nOver {len(timings)} cases Ulna takes {mean:.2f} of the peer's time. The worst:")
    print(*sorted(timings, key=lambda timing: -timing.ratio)[: arguments.worst], sep="\n")


if __name__ == "__main__":
    main()
