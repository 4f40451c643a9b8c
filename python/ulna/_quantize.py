"""From a float model and sample inputs to a quantised network."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _core
from ._errors import ArgumentError
from ._network import Network
from ._runtime import Runtime
from ._source import Source
from ._tensors import Array, Spec

_MODES = ("static", "dynamic", "4bit")  # in the order of the library's


class QuantizationReport(NamedTuple):
    """Errors are relative RMS errors on the samples that were held aside. Bytes are of weights."""

    error: float
    first_error: float  # with every layer quantised
    held_aside: int
    quantized_layers: int
    float_layers: int
    float_ms: float
    quantized_ms: float
    float_bytes: int
    quantized_bytes: int


def _show_progress(stage: str, done: int, total: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"\r{stage}: {done}/{total}", end="\n" * (done == total), file=sys.stderr, flush=True)


def quantize(
    model: Source | Network,
    samples: Iterable[Any],
    mode: str = "static",
    *,
    max_error: float = 0.1,
    integer_ports: bool = False,
    threads: int | None = None,
    progress: Callable[[str, int, int], object] = _show_progress,
) -> tuple[Network, QuantizationReport]:
    """Gives a new network, to `save` or `build`, and says how it compares with the float one.

    A sample is what `run` takes: an array, a tuple of arrays, or a dict. `mode` is "static" (int8
    weights and activations), "dynamic" (int8 weights) or "4bit". The most harmful layers stay in
    float until the error is at most `max_error`. With `integer_ports`, the inputs and outputs
    become int8 too. `progress` is told each stage's name, and how much of it is done.
    """
    if mode not in _MODES:
        raise ArgumentError(f"the mode is {mode!r}, and must be one of {', '.join(_MODES)}")
    if not max_error > 0:
        raise ArgumentError(f"max_error is {max_error}, and must be above 0")
    network = model if isinstance(model, Network) else Network.load(model)
    runtime = network._runtime or Runtime(threads=threads)
    checker = network.build(runtime=runtime, backends="CpuRef", optimize=False)
    arrays: list[tuple[Array, ...]] = []
    for number, sample in enumerate(samples):
        try:
            inputs = checker._arrange(sample if isinstance(sample, tuple) else (sample,), None)[1]
        except ArgumentError as error:
            raise ArgumentError(f"sample {number}: {error}") from None
        arrays.append(tuple(array.copy() for array in inputs))  # a generator may reuse its arrays
    tensors = [
        Spec(port.type, array.shape, port.quantization)._raw(array.reshape(-1).view("uint8"))
        for inputs in arrays
        for port, array in zip(checker.inputs, inputs, strict=True)
    ]
    del checker
    options = _MODES.index(mode), max_error, integer_ports, progress
    with network._lock:
        handle, report = _core.network_quantize(
            network._whole(), network._runtime, tensors, len(arrays), runtime._handle, *options
        )
    return Network._wrap(handle, network._runtime), QuantizationReport(*report)
